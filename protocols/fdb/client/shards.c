/* What an application can ask of where its keys lie and how much they hold: sizes, split points and
 * addresses. As in FoundationDB, these take no notice of the transaction's snapshot or its writes.
 *
 * The gateway adds up a page of keys at a time, and sends only the sum and the last key. */
#include <stdlib.h>

#include "protocols/fdb/client/transaction.h"

typedef struct {
    kvg_fdb_operation operation;
    kvg_fdb_call call;
    kvg_range rest;     /* In the attempt's arena. */
    kvg_bytes last_cut; /* Likewise. */
    bool splits;
    uint64_t chunk_bytes, splits_left;
    uint64_t counted_bytes; /* Since the last cut. */
} survey;

static void cut_at(survey *self, kvg_bytes key)
{
    kvg_fdb_row_put(&self->operation.future.bytes, (kvg_fdb_row){.key = key});
    self->operation.future.number++;
    self->last_cut = key;
    self->counted_bytes = 0;
}

static fdb_error_t conclude(survey *self)
{
    FDBFuture *future = &self->operation.future;
    if (!self->splits) {
        future->number = (int64_t)self->counted_bytes;
        return 0;
    }
    cut_at(self, self->rest.end);
    FDBKey *keys = future->array = malloc((size_t)future->number * sizeof *keys);
    if (keys == NULL)
        return KVG_FDB_NO_MEMORY;
    kvg_bytes rest = kvg_buffer_bytes(&future->bytes);
    for (kvg_fdb_row row; kvg_fdb_row_next(&rest, &row);)
        *keys++ = (FDBKey){row.key.data, (int)row.key.size};
    return 0;
}

static void go_on(survey *self, bool more)
{
    fdb_error_t error;
    if (more && self->splits_left > 0) {
        const uint64_t wanted_bytes = self->chunk_bytes - self->counted_bytes;
        kvg_fdb_call_prepare(&self->call, &(kvg_fdb_request){.kind = KVG_FDB_RANGE,
                                                             .range = self->rest,
                                                             .measures = true,
                                                             .max_bytes = (uint32_t)KVG_MIN(
                                                                 wanted_bytes, UINT32_MAX)});
        if ((error = kvg_fdb_call_start(&self->call, self->operation.tr->database->link)) == 0)
            return;
    } else {
        error = conclude(self);
    }
    kvg_fdb_future_finish(&self->operation.future, error);
}

static void answered(kvg_fdb_call *call, fdb_error_t error, const kvg_fdb_reply *reply)
{
    survey *self = KVG_CONTAINER(call, survey, call);
    kvg_bytes rows = reply->data;
    kvg_fdb_row sum;
    kvg_range last;
    const bool has_sum = kvg_fdb_row_next(&rows, &sum) && sum.value.size == sizeof(uint64_t);
    if (has_sum && !kvg_fdb_range_of_key(sum.key, &self->operation.tr->arena, &last))
        error = KVG_FDB_NO_MEMORY;
    if (error != 0) {
        kvg_fdb_future_finish(&self->operation.future, error);
        return;
    }
    if (has_sum) {
        self->rest.begin = last.end;
        self->counted_bytes += kvg_load_le64(sum.value.data);
        /* The key that fills a chunk starts the next, as the one after it is not known. */
        if (self->counted_bytes >= self->chunk_bytes) {
            self->counted_bytes = 0;
            if (!kvg_bytes_equal(last.begin, self->last_cut)) {
                cut_at(self, last.begin);
                self->splits_left--;
            }
        }
    }
    go_on(self, has_sum && reply->flag);
}

static void ended(FDBFuture *future)
{
    survey *self = (survey *)future;
    kvg_fdb_call_end(&self->call);
    kvg_fdb_operation_move(&self->operation, NULL);
}

/* `plan` has the range and what to find. */
static FDBFuture *start(FDBTransaction *tr, survey plan)
{
    kvg_fdb_lock();
    kvg_range *range = &plan.rest;
    fdb_error_t error = kvg_fdb_transaction_admit(tr);
    if (error == 0 && kvg_bytes_compare(range->begin, range->end) > 0)
        error = KVG_FDB_INVERTED_RANGE;
    if (error == 0 && plan.splits && !kvg_fdb_transaction_may_read(tr, range->begin, range->end))
        error = KVG_FDB_KEY_OUTSIDE_RANGE;
    if (error == 0 &&
        (!kvg_arena_copy(&tr->arena, kvg_fdb_shorten_key(range->begin), &range->begin, NULL) ||
         !kvg_arena_copy(&tr->arena, kvg_fdb_shorten_key(range->end), &range->end, NULL)))
        error = KVG_FDB_NO_MEMORY;
    if (error != 0)
        return kvg_fdb_unlock_with_future(kvg_fdb_future_ready(error));

    survey *self = kvg_fdb_operation_new(sizeof *self, tr, &tr->others, ended);
    self->call.answered = answered;
    self->rest = *range;
    self->splits = plan.splits;
    self->chunk_bytes = plan.chunk_bytes;
    self->splits_left = plan.splits_left;
    if (self->splits)
        cut_at(self, range->begin);
    go_on(self, true);
    return kvg_fdb_unlock_with_future(&self->operation.future);
}

FDBFuture *fdb_transaction_get_estimated_range_size_bytes(FDBTransaction *tr,
                                                          const uint8_t *begin_key,
                                                          int begin_length, const uint8_t *end_key,
                                                          int end_length)
{
    return start(tr, (survey){.rest = {.begin = kvg_fdb_argument(begin_key, begin_length),
                                       .end = kvg_fdb_argument(end_key, end_length)},
                              .chunk_bytes = UINT64_MAX,
                              .splits_left = UINT64_MAX});
}

FDBFuture *fdb_transaction_get_range_split_points_with_limit(FDBTransaction *tr,
                                                             const uint8_t *begin_key,
                                                             int begin_length,
                                                             const uint8_t *end_key, int end_length,
                                                             int64_t chunk_size, int limit)
{
    return start(tr, (survey){.rest = {.begin = kvg_fdb_argument(begin_key, begin_length),
                                       .end = kvg_fdb_argument(end_key, end_length)},
                              .splits = true,
                              .chunk_bytes = (uint64_t)KVG_MAX(chunk_size, 1),
                              .splits_left = limit < 0 ? UINT64_MAX : (uint64_t)limit});
}

FDBFuture *fdb_transaction_get_range_split_points(FDBTransaction *tr, const uint8_t *begin_key,
                                                  int begin_length, const uint8_t *end_key,
                                                  int end_length, int64_t chunk_size)
{
    return fdb_transaction_get_range_split_points_with_limit(tr, begin_key, begin_length, end_key,
                                                             end_length, chunk_size, -1);
}

/* Every key is at the cluster file's addresses. */
static fdb_error_t list_addresses(const FDBTransaction *tr, FDBFuture *future)
{
    const kvg_fdb_cluster *cluster = kvg_fdb_link_cluster(tr->database->link);
    const bool with_port = kvg_fdb_api_version() >= 630 || tr->options.port_in_address;
    for (size_t i = 0; i < cluster->address_count; i++) {
        const kvg_fdb_address *address = &cluster->addresses[i];
        const char *format = !with_port                           ? "%s"
                             : strchr(address->host, ':') != NULL ? "[%s]:%s%s"
                                                                  : "%s:%s%s";
        kvg_buffer_printf(&future->bytes, format, address->host, address->port,
                          address->tls ? ":tls" : "");
        kvg_buffer_put_byte(&future->bytes, 0);
    }
    const char **strings = future->array = malloc((cluster->address_count + 1) * sizeof *strings);
    if (strings == NULL || future->bytes.failed)
        return KVG_FDB_NO_MEMORY;
    const char *next = (const char *)future->bytes.data;
    for (size_t i = 0; i < cluster->address_count; i++, next += strlen(next) + 1)
        strings[future->number++] = next;
    return 0;
}

FDBFuture *fdb_transaction_get_addresses_for_key(FDBTransaction *tr, const uint8_t *key,
                                                 int key_length)
{
    FDBFuture *future = kvg_fdb_future_new(sizeof *future);
    kvg_fdb_lock();
    const fdb_error_t error = kvg_fdb_transaction_admit(tr);
    kvg_fdb_future_finish(future, error != 0 ? error : list_addresses(tr, future));
    return kvg_fdb_unlock_with_future(future);
}
