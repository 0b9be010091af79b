/* Takes a message to the nodes that have its records. */
#include "backends/aerospike/aerospike_internal.h"
#include "protocols/aerospike/model/key.h"
#include "protocols/aerospike/wire/batch.h"

typedef struct {
    kvg_as_upstream *upstream;
    const kvg_as_map *map;
    kvg_as_choice choice;
    kvg_execution *whole;
    kvg_arena *arena;
    bool prefers_copies; /* A master has just been found to be away. */
} trip;

/* One node's part of a request. */
typedef struct {
    kvg_execution base;
    kvg_execution *whole;
    bool has_answered;
    /* Of a scan. */
    uint64_t records;
    bool has_failed, was_left;
} share;

bool kvg_as_is_last_frame(kvg_bytes request, kvg_bytes frame)
{
    kvg_as_message asked;
    kvg_as_rows rows;
    kvg_error malformed;
    if (request.data[1] != KVG_AS_FRAME_MESSAGE ||
        !kvg_as_message_read(kvg_as_frame_body(request), &asked, &malformed) ||
        kvg_as_message_is_single(&asked))
        return true;
    return kvg_as_rows_read(frame, true, &rows, &malformed) && rows.end.whole.size > 0;
}

static bool fail_masterless(const trip *t, kvg_error *err)
{
    return kvg_fail(err, KVG_UNAVAILABLE, "the store '%s' has a partition whose master is away",
                    t->upstream->base.name);
}

/* Any node can refuse an unknown namespace, and passes on a request that is not its own. */
static bool choose_node(const trip *t, const kvg_as_owners *owners, unsigned partition,
                        uint8_t *out, kvg_error *err)
{
    *out = owners != NULL ? owners->master[partition] : 0;
    if (*out == KVG_AS_NO_NODE && t->choice == KVG_AS_MASTERS_ONLY)
        return fail_masterless(t, err);
    if (owners != NULL && (*out == KVG_AS_NO_NODE || t->prefers_copies) &&
        owners->copy[partition] != KVG_AS_NO_NODE)
        *out = owners->copy[partition];
    if (*out == KVG_AS_NO_NODE)
        *out = 0;
    return true;
}

static bool pass_frame(kvg_execution *execution, kvg_bytes frame, kvg_error *err)
{
    share *self = (share *)execution;
    self->has_answered = true;
    return self->whole->take(self->whole, frame, err);
}

static share share_of(const trip *t, kvg_bytes frame)
{
    share part = {.base = *t->whole, .whole = t->whole};
    part.base.request = frame;
    part.base.take = pass_frame;
    return part;
}

static bool dispatch(const trip *t, kvg_bytes frame, kvg_error *err);

/* What a node has certainly not done goes to the nodes that have the other copies. */
static bool send_or_fail_over(const trip *t, uint8_t node, kvg_bytes frame, kvg_error *err)
{
    share part = share_of(t, frame);
    if (kvg_upstream_exchange(&t->upstream->base, &t->map->nodes[node], &part.base, err))
        return true;
    trip detour = *t;
    detour.prefers_copies = true;
    return err->code == KVG_UNAVAILABLE && !part.has_answered && !t->prefers_copies &&
           t->choice == KVG_AS_ANY_COPY && t->map->node_count > 1 && dispatch(&detour, frame, err);
}

static bool send_single(const trip *t, const kvg_as_message *request, kvg_bytes frame,
                        kvg_error *err)
{
    uint8_t node = 0;
    return (request->digest.size != KVG_AS_DIGEST_BYTES ||
            choose_node(t, kvg_as_map_owners(t->map, request->namespace),
                        kvg_as_partition_of(request->digest.data), &node, err)) &&
           send_or_fail_over(t, node, frame, err);
}

/* ---- Batches, whose shares run side by side ---- */

typedef struct {
    const trip *trip;
    const kvg_as_message *request;
    kvg_as_batch_draft *drafts; /* One for each node. */
    bool is_in_doubt;
} split_batch;

static bool send_rows(void *context, size_t node, kvg_error *err)
{
    split_batch *split = context;
    kvg_bytes frame;
    if (split->drafts[node].row_count == 0 ||
        (kvg_as_batch_finish(&split->drafts[node], split->request, &frame, err) &&
         send_or_fail_over(split->trip, (uint8_t)node, frame, err)))
        return true;
    split->is_in_doubt |= err->code == KVG_OUTCOME_UNKNOWN;
    return false;
}

static bool send_batch(const trip *t, const kvg_as_message *request, kvg_error *err)
{
    const size_t count = t->map->node_count;
    split_batch split = {t, request, KVG_NEW(t->arena, kvg_as_batch_draft, count, err), false};
    kvg_as_batch batch;
    if (split.drafts == NULL || !kvg_as_batch_open(request, &batch, err))
        return false;
    for (size_t i = 0; i < count; i++)
        split.drafts[i].field = kvg_buffer_in(t->arena);
    while (batch.rows_left > 0) {
        uint8_t node;
        if (!kvg_as_batch_next(&batch, err) ||
            !choose_node(t, kvg_as_map_owners(t->map, batch.request.namespace),
                         kvg_as_partition_of(batch.request.digest.data), &node, err))
            return false;
        kvg_as_batch_add(&split.drafts[node], batch.row, batch.request.digest, batch.form);
    }
    if (kvg_fiber_each(count, count, send_rows, &split, err))
        return true;
    if (split.is_in_doubt)
        err->code = KVG_OUTCOME_UNKNOWN;
    return false;
}

/* ---- Scans, whose shares run in turn, so that one limit on records holds for them all ---- */

/* A server may go on after an error at which clients stop, so the connection is left there. */
static bool pass_scan_frame(kvg_execution *execution, kvg_bytes frame, kvg_error *err)
{
    share *self = (share *)execution;
    kvg_as_rows rows;
    if (!kvg_as_rows_read(frame, false, &rows, err) || !pass_frame(execution, frame, err))
        return false;
    self->records += rows.record_count;
    if (rows.end.whole.size == 0)
        return true;
    self->has_failed = rows.end.result != KVG_AS_OK && rows.end.result != KVG_AS_NOT_FOUND;
    self->was_left = !(rows.end.message.flags & KVG_AS_LAST);
    return !self->was_left || kvg_fail(err, KVG_INVALID, "the scan has failed");
}

static bool send_scan_share(const trip *t, size_t node, kvg_bytes frame, share *out, kvg_error *err)
{
    *out = share_of(t, frame);
    out->base.take = pass_scan_frame;
    return kvg_upstream_exchange(&t->upstream->base, &t->map->nodes[node], &out->base, err) ||
           out->was_left;
}

/* Each node takes it for the partitions that it is the master of. */
static bool send_everywhere(const trip *t, const kvg_as_owners *owners, kvg_bytes frame,
                            kvg_error *err)
{
    if (owners != NULL && memchr(owners->master, KVG_AS_NO_NODE, KVG_AS_PARTITIONS) != NULL)
        return fail_masterless(t, err);
    share part = {0};
    for (size_t node = 0; node < t->map->node_count && !part.has_failed; node++) {
        if (send_scan_share(t, node, frame, &part, err))
            continue;
        if (node > 0 && !t->whole->reads_only)
            err->code = KVG_OUTCOME_UNKNOWN;
        return false;
    }
    return true;
}

/* The fields that say which partitions to read, and where to resume in some. */
enum { WHOLE, DIGESTS, NUMBERS, SCOPE_FIELDS };
static const kvg_as_field_type SCOPE_TYPES[SCOPE_FIELDS] = {
    KVG_AS_FIELD_PARTITIONS, KVG_AS_FIELD_RESUME_DIGESTS, KVG_AS_FIELD_INDEX_VALUES};

typedef struct {
    kvg_buffer fields[SCOPE_FIELDS];
} scope;

static void move_bytes(kvg_bytes *from, size_t size, kvg_buffer *to)
{
    size = KVG_MIN(size, from->size);
    kvg_buffer_put(to, kvg_bytes_of(from->data, size));
    *from = kvg_bytes_after(*from, size);
}

static bool split_scope(const trip *t, const kvg_as_owners *owners, const kvg_as_message *request,
                        scope *scopes, kvg_error *err)
{
    kvg_bytes asked[SCOPE_FIELDS];
    for (size_t field = 0; field < SCOPE_FIELDS; field++) {
        asked[field] = kvg_as_message_field(request, SCOPE_TYPES[field]);
        for (size_t node = 0; node < t->map->node_count; node++)
            scopes[node].fields[field] = kvg_buffer_in(t->arena);
    }
    if (asked[WHOLE].size % KVG_AS_PARTITION_BYTES != 0 ||
        asked[DIGESTS].size % KVG_AS_DIGEST_BYTES != 0)
        return kvg_fail(err, KVG_INVALID, "the list of partitions is cut short");
    for (uint8_t node; asked[WHOLE].size > 0;) {
        if (!choose_node(t, owners, kvg_load_le16(asked[WHOLE].data) % KVG_AS_PARTITIONS, &node,
                         err))
            return false;
        move_bytes(&asked[WHOLE], KVG_AS_PARTITION_BYTES, &scopes[node].fields[WHOLE]);
    }
    for (uint8_t node; asked[DIGESTS].size > 0;) {
        if (!choose_node(t, owners, kvg_as_partition_of(asked[DIGESTS].data), &node, err))
            return false;
        move_bytes(&asked[DIGESTS], KVG_AS_DIGEST_BYTES, &scopes[node].fields[DIGESTS]);
        move_bytes(&asked[NUMBERS], sizeof(int64_t), &scopes[node].fields[NUMBERS]);
    }
    return true;
}

static bool narrow(const kvg_as_message *request, const scope *to, uint64_t max_records,
                   kvg_arena *arena, kvg_bytes *frame, kvg_error *err)
{
    kvg_buffer out = kvg_buffer_in(arena);
    kvg_as_draft draft = kvg_as_draft_begin(&out, request);
    uint64_t replaced = KVG_AS_FIELD_BIT(KVG_AS_FIELD_MAX_RECORDS);
    for (size_t field = 0; field < SCOPE_FIELDS; field++) {
        kvg_bytes data;
        if (!kvg_buffer_finish(&to->fields[field], &data, err))
            return false;
        if (data.size > 0)
            kvg_as_draft_field(&draft, SCOPE_TYPES[field], data);
        replaced |= KVG_AS_FIELD_BIT(SCOPE_TYPES[field]);
    }
    if (max_records > 0)
        kvg_as_draft_number(&draft, KVG_AS_FIELD_MAX_RECORDS, max_records);
    kvg_as_draft_copy_fields(&draft, request, replaced);
    return kvg_as_draft_end(&draft, request, frame, err);
}

static bool send_scan(const trip *t, const kvg_as_message *request, kvg_bytes frame, kvg_error *err)
{
    const kvg_as_owners *owners = kvg_as_map_owners(t->map, request->namespace);
    if (!kvg_as_message_lists_partitions(request))
        return send_everywhere(t, owners, frame, err);
    scope *scopes = KVG_NEW(t->arena, scope, t->map->node_count, err);
    if (scopes == NULL || !split_scope(t, owners, request, scopes, err))
        return false;
    const uint64_t limit = kvg_as_message_number(request, KVG_AS_FIELD_MAX_RECORDS);
    uint64_t records = 0;
    for (size_t node = 0; node < t->map->node_count && (limit == 0 || records < limit); node++) {
        const scope *own = &scopes[node];
        share part;
        if (own->fields[WHOLE].size + own->fields[DIGESTS].size == 0)
            continue;
        if (!narrow(request, own, limit > 0 ? limit - records : 0, t->arena, &frame, err) ||
            !send_scan_share(t, node, frame, &part, err))
            return false;
        if (part.has_failed)
            break;
        records += part.records;
    }
    return true;
}

static bool dispatch(const trip *t, kvg_bytes frame, kvg_error *err)
{
    kvg_as_message request;
    if (!kvg_as_message_read(kvg_as_frame_body(frame), &request, err))
        return false;
    return request.flags & KVG_AS_BATCH         ? send_batch(t, &request, err)
           : kvg_as_message_is_single(&request) ? send_single(t, &request, frame, err)
                                                : send_scan(t, &request, frame, err);
}

bool kvg_as_dispatch(kvg_as_upstream *upstream, kvg_as_choice choice, kvg_execution *execution,
                     kvg_arena *arena, kvg_error *err)
{
    kvg_as_map *map = kvg_as_map_acquire(upstream, arena, err);
    const bool ok = map != NULL && dispatch(&(trip){upstream, map, choice, execution, arena, false},
                                            execution->request, err);
    kvg_as_map_release(map);
    return ok;
}
