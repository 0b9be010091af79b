#include "gateway/migration/transfer.h"

#include "gateway/engine/commit.h"
#include "gateway/engine/remote.h"

enum {
    CALLS_AT_ONCE = 64, /* To a remote store, which sends them together. */
    BYTES_AT_ONCE = 4 * 1024 * 1024,
};

/* ---- Reading ---- */

typedef struct {
    kvg_remote *remote;
    kvg_table *table;
} place;

static place place_of(const kvg_twin *twin, const kvg_layout *layout, kvg_side side)
{
    return side == KVG_SIDE_LEAD ? (place){layout->home->remote, layout->table}
                                 : (place){twin->store->remote, twin->table};
}

static bool begin_read(kvg_session *session, place from, uint64_t *epoch, kvg_error *err)
{
    return from.remote == NULL || kvg_remote_epoch(session, from.remote, epoch, err);
}

static bool end_read(kvg_session *session, place from, uint64_t epoch, bool ok, kvg_error *err)
{
    if (!ok && from.remote != NULL)
        kvg_remote_failed(session, from.remote, epoch, err);
    return ok;
}

bool kvg_transfer_scan(kvg_session *session, const kvg_twin *twin, const kvg_layout *layout,
                       kvg_side side, kvg_page_request request, kvg_arena *arena, kvg_page *out,
                       kvg_error *err)
{
    const place from = place_of(twin, layout, side);
    if (!begin_read(session, from, &request.epoch, err))
        return false;
    const bool ok = from.table->store->calls->scan(from.table, &request, arena, out, err);
    return end_read(session, from, request.epoch, ok, err);
}

typedef struct {
    kvg_session *session;
    kvg_side side;
    kvg_parcel *parcels;
    kvg_arena *arena;
    size_t begun, bytes;
} reading;

static bool read_one(void *context, size_t position, kvg_error *err)
{
    reading *self = context;
    if (self->bytes >= BYTES_AT_ONCE)
        return true;
    self->begun++;
    kvg_parcel *parcel = &self->parcels[position];
    const place from = place_of(parcel->twin, parcel->layout, self->side);
    kvg_get_request request = {.with_value = true};
    if (!begin_read(self->session, from, &request.epoch, err))
        return false;
    const bool ok = from.table->store->calls->get(from.table, parcel->key, request, self->arena,
                                                  &parcel->record, err);
    if (ok && parcel->record.version != 0)
        self->bytes += parcel->record.value.size;
    return end_read(self->session, from, request.epoch, ok, err);
}

static void prefetch(const kvg_parcel *parcels, size_t count, kvg_side side)
{
    kvg_lookup lookups[KVG_BATCH_OPS];
    for (size_t first = 0, size; first < count; first += size) {
        const kvg_parcel *at = &parcels[first];
        kvg_table *table = place_of(at->twin, at->layout, side).table;
        for (size = 0;
             size < KVG_COUNT(lookups) && first + size < count && at[size].twin == at->twin; size++)
            lookups[size] = (kvg_lookup){table, at[size].key};
        if (table->store->calls->prefetch != NULL)
            table->store->calls->prefetch(table->store, lookups, size);
    }
}

bool kvg_transfer_read(kvg_session *session, kvg_side side, kvg_parcel *parcels, size_t *count,
                       kvg_arena *arena, kvg_error *err)
{
    reading self = {session, side, parcels, arena, 0, 0};
    prefetch(parcels, *count, side);
    const bool ok = kvg_fiber_each(*count, CALLS_AT_ONCE, read_one, &self, err);
    *count = self.begun;
    return ok;
}

/* ---- Writing ---- */

/* No term is unique here. Twins get their records in another order than they were written in, so
 * two may hold one term for a moment, and the side that leads has kept the rule already. */
static bool spell_out(const kvg_engine *engine, const kvg_parcel *parcel, kvg_arena *arena,
                      kvg_write *out, kvg_error *err)
{
    *out = (kvg_write){KVG_WRITE_DELETE, parcel->twin->table, parcel->key,
                       .expected_version = KVG_ANY_VERSION};
    if (parcel->record.version == 0)
        return true;
    kvg_layout settled = *parcel->layout;
    settled.is_building = false;
    kvg_change change = {.layout = &settled,
                         .key = parcel->key,
                         .kind = KVG_WRITE_REINDEX,
                         .record = parcel->record,
                         .exists = !kvg_record_expired(&parcel->record, engine->time_floor_us)};
    if (!kvg_change_index(&change, false, arena, err))
        return settled.info.collection->layout != parcel->layout &&
               kvg_fail(err, KVG_FENCED, "%.*s has just been redefined",
                        KVG_PRINT(settled.info.name));
    for (size_t i = 0; i < change.terms.count; i++)
        change.terms.items[i].unique = false;
    out->kind = KVG_WRITE_PUT;
    out->record = parcel->record;
    out->terms = change.terms.items;
    out->term_count = change.terms.count;
    return true;
}

typedef struct {
    kvg_known_store *store;
    size_t first, count, bytes;
    bool has_puts;
} shipment;

typedef struct {
    kvg_session *session;
    const kvg_write *writes;
    const shipment *shipments;
    kvg_arena *arena;
} writing;

static bool ship(void *context, size_t position, kvg_error *err)
{
    const writing *self = context;
    const shipment *next = &self->shipments[position];
    kvg_store *store = next->store->store;
    if ((!next->has_puts || store->calls->has_room == NULL || store->calls->has_room(store, err)) &&
        kvg_twin_commit(self->session, next->store, self->writes + next->first, next->count,
                        self->arena, err))
        return true;
    return err->code == KVG_FULL && kvg_fail(err, KVG_FULL, "'%s' has no room: %s",
                                             next->store->identity.name, err->message);
}

bool kvg_transfer_write(kvg_session *session, const kvg_parcel *parcels, size_t count,
                        kvg_arena *arena, kvg_error *err)
{
    kvg_write *writes = kvg_arena_alloc(arena, count * sizeof *writes, err);
    shipment *shipments = kvg_arena_alloc(arena, count * sizeof *shipments, err), *last = NULL;
    if (writes == NULL || shipments == NULL)
        return false;
    size_t shipment_count = 0;
    for (size_t i = 0; i < count; i++) {
        kvg_known_store *store = parcels[i].twin->store;
        if (!spell_out(session->engine, &parcels[i], arena, &writes[i], err))
            return false;
        if (last == NULL || last->store != store || last->bytes >= BYTES_AT_ONCE ||
            !(store->store->abilities & KVG_CAN_COMMIT_MANY))
            *(last = &shipments[shipment_count++]) = (shipment){store, .first = i};
        last->count++;
        last->has_puts |= writes[i].kind == KVG_WRITE_PUT;
        last->bytes += writes[i].record.value.size;
    }
    prefetch(parcels, count, KVG_SIDE_TWIN);
    return kvg_fiber_each(shipment_count, CALLS_AT_ONCE, ship,
                          &(writing){session, writes, shipments, arena}, err);
}
