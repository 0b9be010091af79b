#include "protocols/fdb/client/draft.h"

#include "protocols/fdb/wire/wire.h"

/* A key's writes form a chain, and the map points at its end:
 *
 *   origin (a set, a clear, or the stored value) -> atomic -> atomic -> ...
 *
 * A link's value is worked out when it is read, from the nearest link that has one. */
struct kvg_fdb_write {
    kvg_fdb_mutation mutation;
    kvg_fdb_write *origin, *previous, *next;
    bool is_stored; /* An origin that stands for what the database has. */
    bool has_value;
    kvg_fdb_value value;
};

/* These two are never changed. */
static kvg_fdb_write range_clear = {
    .mutation.type = KVG_FDB_CLEAR_RANGE, .origin = &range_clear, .has_value = true};
static char member; /* The value of a map that is only a set. */

static fdb_error_t memory_error(bool ok)
{
    return ok ? 0 : KVG_FDB_NO_MEMORY;
}

static bool assign(kvg_fdb_draft *draft, kvg_fdb_spans *spans, kvg_range range, void *value)
{
    return kvg_fdb_spans_assign(spans, draft->arena, range, value);
}

static bool occupy(kvg_fdb_draft *draft, kvg_range range)
{
    return assign(draft, &draft->vacant[0], range, NULL) &&
           assign(draft, &draft->vacant[1], range, NULL);
}

static kvg_range range_of(const kvg_fdb_span *span)
{
    return (kvg_range){.begin = span->begin, .end = span->end};
}

static kvg_fdb_write *write_at(const kvg_fdb_spans *spans, kvg_bytes key)
{
    const kvg_fdb_span *span = kvg_fdb_spans_at(spans->root, key);
    return span == NULL ? NULL : span->value;
}

/* A write that is its own origin, with a copy of the mutation's parameter. */
static kvg_fdb_write *new_write(kvg_fdb_draft *draft, const kvg_fdb_mutation *mutation,
                                kvg_bytes key)
{
    kvg_fdb_write *write = kvg_arena_alloc(draft->arena, sizeof *write, NULL);
    if (write == NULL)
        return NULL;
    *write = (kvg_fdb_write){.mutation = *mutation, .origin = write};
    write->mutation.key = key;
    return kvg_arena_copy(draft->arena, mutation->param, &write->mutation.param, NULL) ? write
                                                                                       : NULL;
}

static bool collect_key_conflicts(kvg_fdb_draft *draft, kvg_range range, kvg_fdb_spans *out)
{
    KVG_FDB_EACH_SPAN (span, draft->writes.root, range) {
        const kvg_fdb_write *write = span->value;
        if (write != &range_clear && !write->mutation.no_conflict &&
            !assign(draft, out, range_of(span), &member))
            return false;
    }
    return true;
}

/* A write that makes no conflict must not take away those of the writes that it replaces. */
static bool keep_conflicts(kvg_fdb_draft *draft, kvg_range range)
{
    return collect_key_conflicts(draft, range, &draft->write_conflicts);
}

bool kvg_fdb_draft_write_conflicts(kvg_fdb_draft *draft, kvg_fdb_spans *out)
{
    const kvg_fdb_span *const ranges[] = {draft->write_conflicts.root, draft->unreadable.root};
    for (size_t i = 0; i < KVG_COUNT(ranges); i++) {
        KVG_FDB_EACH_SPAN (span, ranges[i], KVG_WHOLE_RANGE)
            if (!assign(draft, out, range_of(span), &member))
                return false;
    }
    return collect_key_conflicts(draft, KVG_WHOLE_RANGE, out);
}

static bool add_range(kvg_fdb_draft *draft, const kvg_fdb_mutation *mutation)
{
    kvg_range range = {0};
    if (!kvg_arena_copy(draft->arena, mutation->key, &range.begin, NULL) ||
        !kvg_arena_copy(draft->arena, mutation->param, &range.end, NULL))
        return false;
    if (mutation->no_conflict ? !keep_conflicts(draft, range)
                              : !assign(draft, &draft->write_conflicts, range, &member))
        return false;
    return mutation->type == KVG_FDB_WRITE_CONFLICT ||
           (assign(draft, &draft->writes, range, &range_clear) &&
            assign(draft, &draft->cleared, range, &member) &&
            assign(draft, &draft->stamped_keys, range, NULL) &&
            assign(draft, &draft->unreadable, range, NULL));
}

static bool add_stamped_key(kvg_fdb_draft *draft, const kvg_fdb_mutation *mutation,
                            uint64_t read_version)
{
    kvg_bytes whole, key;
    uint32_t offset;
    kvg_range least, greatest;
    kvg_fdb_split_stamped(mutation->key, &key, &offset);
    if (!kvg_arena_copy(draft->arena, mutation->key, &whole, NULL) ||
        !kvg_fdb_range_of_key(key, draft->arena, &least) ||
        !kvg_fdb_range_of_key(key, draft->arena, &greatest))
        return false;
    memset((uint8_t *)greatest.begin.data + offset, 0xff, KVG_FDB_STAMP_BYTES);
    memset((uint8_t *)least.begin.data + offset, 0, KVG_FDB_STAMP_BYTES);
    if (read_version != 0)
        kvg_store_be64((uint8_t *)least.begin.data + offset, read_version + 1);

    /* Keys with one least form may still differ, so they are chained and all sent. */
    kvg_fdb_write *write = new_write(draft, mutation, whole);
    kvg_fdb_write *previous = write_at(&draft->stamped_keys, least.begin);
    if (write == NULL)
        return false;
    write->mutation.no_conflict = false;
    if (previous != NULL) {
        write->origin = previous->origin;
        previous->next = write;
    }
    const kvg_range landing = {.begin = least.begin, .end = greatest.end};
    return assign(draft, &draft->stamped_keys, least, write) &&
           assign(draft, &draft->unreadable, landing, &member) && occupy(draft, landing);
}

static fdb_error_t chain_atomic(kvg_fdb_draft *draft, kvg_fdb_write *write)
{
    kvg_fdb_write *previous = write_at(&draft->writes, write->mutation.key);
    if (previous != NULL && kvg_fdb_write_is_unreadable(previous))
        return kvg_fdb_unsupported("an atomic operation on a value that awaits its versionstamp");
    if (previous == NULL || previous == &range_clear) {
        const bool is_stored = previous == NULL;
        if ((previous = kvg_arena_alloc(draft->arena, sizeof *previous, NULL)) == NULL)
            return KVG_FDB_NO_MEMORY;
        *previous =
            (kvg_fdb_write){.origin = previous, .is_stored = is_stored, .has_value = !is_stored};
    }
    write->origin = previous->origin;
    write->previous = previous;
    previous->next = write;
    return 0;
}

static fdb_error_t add_key(kvg_fdb_draft *draft, const kvg_fdb_mutation *mutation)
{
    kvg_range range;
    kvg_fdb_write *write;
    if (!kvg_fdb_range_of_key(mutation->key, draft->arena, &range) ||
        (write = new_write(draft, mutation, range.begin)) == NULL ||
        (mutation->no_conflict && !keep_conflicts(draft, range)))
        return KVG_FDB_NO_MEMORY;
    if (kvg_fdb_is_atomic(mutation->type)) {
        const fdb_error_t error = chain_atomic(draft, write);
        if (error != 0)
            return error;
    } else {
        write->has_value = true;
        write->value = (kvg_fdb_value){mutation->type != KVG_FDB_CLEAR, write->mutation.param};
    }
    return memory_error(assign(draft, &draft->writes, range, write) &&
                        (mutation->type == KVG_FDB_CLEAR
                             ? assign(draft, &draft->unreadable, range, NULL)
                             : occupy(draft, range)));
}

fdb_error_t kvg_fdb_draft_add(kvg_fdb_draft *draft, const kvg_fdb_mutation *mutation,
                              uint64_t read_version)
{
    draft->approximate_bytes += kvg_fdb_mutation_size(mutation);
    draft->write_count++;
    switch (mutation->type) {
    case KVG_FDB_CLEAR_RANGE:
    case KVG_FDB_WRITE_CONFLICT:
        return memory_error(add_range(draft, mutation));
    case KVG_FDB_SET_STAMPED_KEY:
        return memory_error(add_stamped_key(draft, mutation, read_version));
    default:
        return add_key(draft, mutation);
    }
}

static bool add_read_conflict(kvg_fdb_draft *draft, kvg_bytes begin, kvg_bytes end)
{
    if (kvg_bytes_compare(begin, end) >= 0)
        return true;
    draft->approximate_bytes +=
        kvg_fdb_mutation_size(&(kvg_fdb_mutation){KVG_FDB_READ_CONFLICT, false, begin, end});
    return assign(draft, &draft->read_conflicts, (kvg_range){.begin = begin, .end = end}, &member);
}

fdb_error_t kvg_fdb_draft_add_read(kvg_fdb_draft *draft, kvg_fdb_view view, kvg_range range)
{
    kvg_bytes begin = range.begin;
    KVG_FDB_EACH_SPAN (span, view.writes, range) {
        const kvg_fdb_write *write = span->value;
        if (write->origin->is_stored)
            continue;
        if (!add_read_conflict(draft, begin, span->begin))
            return KVG_FDB_NO_MEMORY;
        begin = span->end;
    }
    return memory_error(add_read_conflict(draft, begin, range.end));
}

kvg_fdb_view kvg_fdb_draft_view(const kvg_fdb_draft *draft)
{
    return (kvg_fdb_view){draft->writes.root, draft->unreadable.root};
}

kvg_fdb_view kvg_fdb_draft_freeze(kvg_fdb_draft *draft)
{
    return (kvg_fdb_view){kvg_fdb_spans_freeze(&draft->writes),
                          kvg_fdb_spans_freeze(&draft->unreadable)};
}

void kvg_fdb_draft_thaw(kvg_fdb_draft *draft)
{
    kvg_fdb_spans_thaw(&draft->writes);
    kvg_fdb_spans_thaw(&draft->unreadable);
}

bool kvg_fdb_write_needs_stored(const kvg_fdb_write *write)
{
    return !write->origin->has_value;
}

bool kvg_fdb_write_is_unreadable(const kvg_fdb_write *write)
{
    return write->mutation.type == KVG_FDB_SET_STAMPED_VALUE;
}

fdb_error_t kvg_fdb_write_value(kvg_fdb_write *write, kvg_fdb_value stored, kvg_arena *arena,
                                kvg_fdb_value *out)
{
    kvg_fdb_write *origin = write->origin;
    if (!origin->has_value) {
        if (!kvg_arena_copy(arena, stored.bytes, &origin->value.bytes, NULL))
            return KVG_FDB_NO_MEMORY;
        origin->value.present = stored.present;
        origin->has_value = true;
    }
    if (!write->has_value) {
        const kvg_fdb_write *link = write;
        while (!link->has_value)
            link = link->previous;
        bool present = link->value.present;
        kvg_buffer value = kvg_buffer_in(arena);
        kvg_buffer_put(&value, link->value.bytes);
        while (link != write) {
            link = link->next;
            kvg_fdb_apply_atomic(link->mutation.type, link->mutation.param, &present, &value);
        }
        if (value.failed)
            return KVG_FDB_NO_MEMORY;
        write->value = (kvg_fdb_value){present, kvg_buffer_bytes(&value)};
        write->has_value = true;
    }
    *out = write->value;
    return 0;
}

/* ---- The commit ---- */

typedef struct {
    kvg_buffer *body;
    size_t room_bytes;
    fdb_error_t error;
} encoder;

static void emit(encoder *out, kvg_fdb_mutation mutation)
{
    const size_t size_bytes = kvg_fdb_mutation_size(&mutation);
    if (size_bytes > out->room_bytes)
        out->error = KVG_FDB_TRANSACTION_TOO_LARGE;
    if (out->error != 0)
        return;
    out->room_bytes -= size_bytes;
    kvg_fdb_mutation_put(out->body, &mutation);
}

/* Spans that touch go as one range. */
static void emit_ranges(encoder *out, const kvg_fdb_spans *spans, kvg_fdb_mutation_type type)
{
    kvg_fdb_mutation range = {.type = type, .no_conflict = type == KVG_FDB_CLEAR_RANGE};
    KVG_FDB_EACH_SPAN (span, spans->root, KVG_WHOLE_RANGE) {
        if (!kvg_bytes_equal(range.param, span->begin)) {
            if (range.param.size > 0)
                emit(out, range);
            range.key = span->begin;
        }
        range.param = span->end;
    }
    if (range.param.size > 0)
        emit(out, range);
}

/* Only the end of a chain says whether the key conflicts, and it alone is charged for that. */
static void emit_atomics(encoder *out, const kvg_fdb_write *origin)
{
    for (const kvg_fdb_write *link = origin->next; link != NULL; link = link->next) {
        kvg_fdb_mutation mutation = link->mutation;
        mutation.no_conflict |= link->next != NULL;
        emit(out, mutation);
    }
}

static void emit_write(encoder *out, kvg_fdb_write *write, kvg_arena *arena)
{
    if (write->origin->is_stored) {
        emit_atomics(out, write->origin);
        return;
    }
    kvg_fdb_mutation mutation = write->mutation;
    if (kvg_fdb_is_atomic(mutation.type)) {
        kvg_fdb_value value = {0};
        if (kvg_fdb_write_value(write, value, arena, &value) != 0)
            out->error = KVG_FDB_NO_MEMORY;
        mutation.type = value.present ? KVG_FDB_SET : KVG_FDB_CLEAR;
        mutation.param = value.bytes;
    }
    emit(out, mutation);
}

bool kvg_fdb_draft_has_writes(const kvg_fdb_draft *draft)
{
    return draft->writes.root != NULL || draft->stamped_keys.root != NULL ||
           draft->write_conflicts.root != NULL;
}

void kvg_fdb_draft_encode_reads(const kvg_fdb_draft *draft, kvg_buffer *body)
{
    KVG_FDB_EACH_SPAN (span, draft->read_conflicts.root, KVG_WHOLE_RANGE)
        kvg_fdb_mutation_put(
            body, &(kvg_fdb_mutation){KVG_FDB_READ_CONFLICT, false, span->begin, span->end});
}

fdb_error_t kvg_fdb_draft_encode(kvg_fdb_draft *draft, size_t limit_bytes, kvg_buffer *body)
{
    encoder out = {.body = body, .room_bytes = limit_bytes};
    emit_ranges(&out, &draft->read_conflicts, KVG_FDB_READ_CONFLICT);
    emit_ranges(&out, &draft->write_conflicts, KVG_FDB_WRITE_CONFLICT);
    emit_ranges(&out, &draft->cleared, KVG_FDB_CLEAR_RANGE);
    KVG_FDB_EACH_SPAN (span, draft->writes.root, KVG_WHOLE_RANGE)
        if (span->value != &range_clear)
            emit_write(&out, span->value, draft->arena);
    KVG_FDB_EACH_SPAN (span, draft->stamped_keys.root, KVG_WHOLE_RANGE) {
        const kvg_fdb_write *last = span->value;
        for (const kvg_fdb_write *write = last->origin; write != NULL; write = write->next)
            emit(&out, write->mutation);
    }
    return out.error;
}
