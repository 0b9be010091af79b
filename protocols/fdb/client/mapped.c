/* A mapped range read is a range read, and then one more for each of its rows. Those go out
 * together, so it takes two round trips, and each adds its own conflict range. */
#include <stdlib.h>

#include "protocols/fdb/client/range.h"
#include "protocols/fdb/client/walk.h"
#include "protocols/fdb/model/mapper.h"

typedef struct mapped_read mapped_read;

typedef struct {
    kvg_fdb_observer observer;
    mapped_read *whole;
    kvg_range range;
    FDBFuture *future;
} part;

struct mapped_read {
    kvg_fdb_read read;
    kvg_bytes mapper; /* In the attempt's arena, as are the lookups. */
    part index, *lookups;
    size_t lookup_count;
    size_t awaited; /* Parts that have not ended, and callers that are still starting some. */
    fdb_error_t error;
};

/* The future's bytes have room, so they do not move. */
static FDBKey keep(FDBFuture *future, const uint8_t *data, size_t size)
{
    const FDBKey kept = {future->bytes.data + future->bytes.size, (int)size};
    kvg_buffer_put(&future->bytes, kvg_bytes_of(data, size));
    return kept;
}

static FDBKeyValue keep_row(FDBFuture *future, const FDBFuture *from, size_t position)
{
    const FDBKeyValue row = ((const FDBKeyValue *)from->array)[position];
    const FDBKey key = keep(future, row.key, (size_t)row.key_length);
    const FDBKey value = keep(future, row.value, (size_t)row.value_length);
    return (FDBKeyValue){key.key, key.key_length, value.key, value.key_length};
}

static FDBKeySelector keep_bound(FDBFuture *future, kvg_bytes key)
{
    return (FDBKeySelector){keep(future, key.data, key.size), false, 1};
}

static fdb_error_t gather(mapped_read *self)
{
    FDBFuture *future = &self->read.operation.future;
    size_t size_bytes = self->index.future->bytes.size, inner_count = 0;
    for (const part *at = self->lookups; at < self->lookups + self->lookup_count; at++) {
        size_bytes += at->range.begin.size + at->range.end.size + at->future->bytes.size;
        inner_count += (size_t)at->future->number;
    }
    FDBMappedKeyValue *rows = future->array =
        malloc((self->lookup_count + 1) * sizeof *rows + inner_count * sizeof(FDBKeyValue));
    if (rows == NULL || kvg_buffer_reserve(&future->bytes, size_bytes + 1) == NULL)
        return KVG_FDB_NO_MEMORY;

    FDBKeyValue *inner = (FDBKeyValue *)(rows + self->lookup_count);
    for (size_t i = 0; i < self->lookup_count; i++) {
        const part *lookup = &self->lookups[i];
        const FDBKeyValue row = keep_row(future, self->index.future, i);
        const int found = (int)lookup->future->number;
        rows[i] = (FDBMappedKeyValue){.key = {row.key, row.key_length},
                                      .value = {row.value, row.value_length},
                                      .getRange = {keep_bound(future, lookup->range.begin),
                                                   keep_bound(future, lookup->range.end), inner,
                                                   found, found}};
        for (int n = 0; n < found; n++)
            *inner++ = keep_row(future, lookup->future, (size_t)n);
    }
    future->number = (int64_t)self->lookup_count;
    future->flag = self->index.future->flag;
    return 0;
}

/* A part that the database has failed has doomed the commit by itself. A bad mapper does not. */
static void count_down(mapped_read *self, fdb_error_t error)
{
    FDBFuture *future = &self->read.operation.future;
    if (self->error == 0)
        self->error = error;
    if (--self->awaited == 0 && !future->ready)
        kvg_fdb_future_finish(future, self->error != 0 ? self->error : gather(self));
}

static void start_part(mapped_read *self, part *next, kvg_fdb_query query)
{
    query.refuses_own_writes = true;
    next->whole = self;
    self->awaited++;
    next->future = kvg_fdb_range(self->read.operation.tr, &query, &next->observer);
}

static void lookup_read(kvg_fdb_observer *observer, FDBFuture *rows)
{
    count_down(((part *)observer)->whole, rows->error);
}

static fdb_error_t start_lookups(mapped_read *self, const FDBFuture *index)
{
    FDBTransaction *tr = self->read.operation.tr;
    if ((self->lookups = KVG_NEW(&tr->arena, part, (size_t)index->number, NULL)) == NULL)
        return KVG_FDB_NO_MEMORY;
    kvg_bytes rest = kvg_buffer_bytes(&index->bytes);
    for (kvg_fdb_row row; kvg_fdb_row_next(&rest, &row); self->lookup_count++) {
        part *next = &self->lookups[self->lookup_count];
        const fdb_error_t error =
            kvg_fdb_mapper_apply(self->mapper, row.key, row.value, &tr->arena, &next->range);
        if (error != 0)
            return error;
        next->observer.read = lookup_read;
        start_part(self, next,
                   (kvg_fdb_query){.begin = {next->range.begin, false, 1},
                                   .end = {next->range.end, false, 1},
                                   .max_rows = KVG_FDB_NO_LIMIT,
                                   .max_bytes = KVG_FDB_NO_LIMIT});
    }
    return 0;
}

static void index_read(kvg_fdb_observer *observer, FDBFuture *rows)
{
    mapped_read *self = ((part *)observer)->whole;
    count_down(self, rows->error != 0 ? rows->error : start_lookups(self, rows));
}

static void end_part(const part *self)
{
    kvg_fdb_future_finish(self->future, KVG_FDB_OPERATION_CANCELLED);
    kvg_fdb_future_release(self->future);
}

/* The last to start ends first, so that none is sent in place of one that has been cancelled. */
static void ended(kvg_fdb_read *read)
{
    mapped_read *self = (mapped_read *)read;
    while (self->lookup_count > 0)
        end_part(&self->lookups[--self->lookup_count]);
    end_part(&self->index);
}

static fdb_error_t admit(FDBTransaction *tr, const kvg_fdb_query *query, kvg_bytes *mapper)
{
    fdb_error_t error = kvg_fdb_transaction_admit(tr);
    if (error != 0)
        return error;
    if (kvg_bytes_start_with(query->begin.key, KVG_FDB_SPECIAL_KEYS))
        return KVG_FDB_INVALID_OPERATION;
    if (!kvg_fdb_transaction_may_read(tr, query->begin.key, query->end.key))
        return KVG_FDB_KEY_OUTSIDE_RANGE;
    if (query->snapshot || tr->options.hide_own_writes)
        return kvg_fdb_unsupported(
            "a mapped range in a snapshot read, or without read-your-writes");
    if ((error = kvg_fdb_mapper_check(*mapper)) != 0)
        return error;
    return kvg_arena_copy(&tr->arena, *mapper, mapper, NULL) ? 0 : KVG_FDB_NO_MEMORY;
}

FDBFuture *fdb_transaction_get_mapped_range(FDBTransaction *tr, const uint8_t *begin_key,
                                            int begin_length, fdb_bool_t begin_or_equal,
                                            int begin_offset, const uint8_t *end_key,
                                            int end_length, fdb_bool_t end_or_equal, int end_offset,
                                            const uint8_t *mapper, int mapper_length, int limit,
                                            int target_bytes, FDBStreamingMode mode, int iteration,
                                            fdb_bool_t snapshot, fdb_bool_t reverse)
{
    static const kvg_fdb_read_kind kind = {.ended = ended};
    kvg_fdb_query query = {
        {kvg_fdb_argument(begin_key, begin_length), begin_or_equal, begin_offset},
        {kvg_fdb_argument(end_key, end_length), end_or_equal, end_offset},
        .snapshot = snapshot,
        .reverse = reverse};
    kvg_bytes template = kvg_fdb_argument(mapper, mapper_length);
    fdb_error_t error = kvg_fdb_query_limit(&query, limit, target_bytes, mode, iteration);
    kvg_fdb_lock();
    if (error != 0 || (error = admit(tr, &query, &template)) != 0)
        return kvg_fdb_unlock_with_future(kvg_fdb_future_ready(error));
    mapped_read *self = kvg_fdb_read_new(sizeof *self, tr, &kind);
    self->mapper = template;
    self->index.observer.read = index_read;
    self->awaited = 1;
    start_part(self, &self->index, query);
    count_down(self, 0);
    return kvg_fdb_unlock_with_future(&self->read.operation.future);
}
