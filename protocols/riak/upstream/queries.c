/* Listings and index queries. See translate.h. */
#include "gateway/engine/access.h"
#include "protocols/riak/upstream/relay.h"
#include "protocols/riak/upstream/translate.h"

enum { PAGE_HITS = 500 };

/* Riak sends a frame for each few hits, and they are gathered into pages. */
typedef struct {
    kvg_execution execution;
    kvg_riak_query *query;
    kvg_riak_reader *reader;
    kvg_store *upstream;
    kvg_arena_mark mark;
    kvg_riak_hit *hits;
    size_t count;
} pager;

static bool give_page(pager *self, kvg_error *err)
{
    const kvg_riak_bucket *bucket = self->query->bucket;
    if (!self->reader->take(self->reader, self->hits, self->count, err))
        return false;
    if (self->query->done)
        return true;
    const bool ok = kvg_riak_reader_pause(self->reader, bucket->client, err) &&
                    kvg_riak_client_check_time(bucket->client, 0, 0, err);
    if (ok)
        kvg_arena_rewind(bucket->arena, self->mark);
    self->hits = NULL;
    self->count = 0;
    return ok;
}

static bool add_hit(pager *self, kvg_riak_hit hit, kvg_error *err)
{
    kvg_arena *arena = self->query->bucket->arena;
    if (self->count == PAGE_HITS && !give_page(self, err))
        return false;
    self->hits = kvg_arena_extend(arena, self->hits, self->count, sizeof hit, err);
    if (self->hits == NULL)
        return false;
    kvg_riak_hit *kept = &self->hits[self->count++];
    return kvg_arena_copy(arena, hit.key, &kept->key, err) &&
           kvg_arena_copy(arena, hit.term, &kept->term, err) &&
           kvg_riak_query_count_hit(self->query, hit, err);
}

static bool take_frame(kvg_execution *execution, kvg_bytes frame, kvg_error *err)
{
    enum { KEYS = 1, PAIRS };
    pager *self = (pager *)execution;
    const kvg_riak_query *query = self->query;
    kvg_riak_pb_message page, pair;
    if (!kvg_riak_pb_read_reply(frame, query->by_index ? "bb" : "b", &page, err))
        return kvg_riak_fail_as_upstream(false, err);
    for (kvg_bytes rest = page.encoded, key; kvg_riak_pb_next(&rest, KEYS, &key);)
        if (!add_hit(self, (kvg_riak_hit){key, query->asked.first}, err))
            return false;
    for (kvg_bytes rest = page.encoded, item;
         query->by_index && kvg_riak_pb_next(&rest, PAIRS, &item);)
        if (!kvg_riak_pb_read(item, "an index entry", "BB", &pair, err) ||
            !add_hit(self, (kvg_riak_hit){kvg_riak_pb_bytes(&pair, 2), kvg_riak_pb_bytes(&pair, 1)},
                     err))
            return false;
    return true;
}

static void put_index_query(const kvg_riak_query *query, kvg_buffer *out)
{
    enum { INDEX = 2, IS_RANGE, EQUAL, FIRST, LAST, RETURN_TERMS, STREAM, MOST, CONTINUATION };
    enum { PATTERN = 13, SORTED };
    const bool is_range = !kvg_bytes_equal(query->asked.index, KVG_LITERAL("$bucket"));
    kvg_riak_pb_put_bytes(out, INDEX, query->asked.index);
    kvg_riak_pb_put_number(out, IS_RANGE, is_range);
    kvg_riak_pb_put_bytes(out, is_range ? FIRST : EQUAL, query->asked.first);
    if (is_range)
        kvg_riak_pb_put_bytes(out, LAST, query->asked.last);
    kvg_riak_pb_put_number(out, RETURN_TERMS, query->index.size > 0);
    kvg_riak_pb_put_number(out, STREAM, true);
    if (query->wanted <= UINT32_MAX)
        kvg_riak_pb_put_number(out, MOST, query->wanted);
    if (query->asked.continuation.size > 0)
        kvg_riak_pb_put_bytes(out, CONTINUATION, query->asked.continuation);
    if (query->asked.pattern.size > 0)
        kvg_riak_pb_put_bytes(out, PATTERN, query->asked.pattern);
    if (query->asked.sorted)
        kvg_riak_pb_put_number(out, SORTED, true);
}

bool kvg_riak_upstream_query(kvg_riak_query *query, uint64_t timeout_ms, kvg_riak_reader *reader,
                             kvg_error *err)
{
    enum { KEYS_TIMEOUT = 2, INDEX_TIMEOUT = 11 };
    const kvg_riak_bucket *bucket = query->bucket;
    const unsigned code = query->by_index ? KVG_RIAK_PB_INDEX : KVG_RIAK_PB_LIST_KEYS;
    kvg_buffer request =
        kvg_riak_pb_begin_request(code, bucket->collection, (kvg_bytes){0}, bucket->arena);
    if (query->by_index)
        put_index_query(query, &request);
    if (timeout_ms != 0)
        kvg_riak_pb_put_number(&request, query->by_index ? INDEX_TIMEOUT : KEYS_TIMEOUT,
                               KVG_MIN(timeout_ms, (uint64_t)UINT32_MAX));
    kvg_bytes frame;
    if (!kvg_riak_relay_check(bucket, code, false, err) ||
        !kvg_riak_pb_end_request(&request, &frame, err))
        return false;
    pager self = {kvg_riak_pb_execution(frame, take_frame), query, reader,
                  .mark = kvg_arena_save(bucket->arena)};
    if (!kvg_riak_relay(bucket, (kvg_bytes){0}, &self.execution, err))
        return false;
    query->done = true;
    return give_page(&self, err);
}

static bool take_bucket(void *context, kvg_bytes name, kvg_error *err)
{
    pager *self = context;
    const kvg_riak_bucket *type = self->query->bucket;
    kvg_session *session = type->client->session;
    kvg_buffer whole = {0};
    kvg_buffer_put(&whole, type->collection);
    kvg_buffer_put(&whole, name);
    kvg_bytes collection;
    const bool ok = kvg_buffer_finish(&whole, &collection, err) &&
                    (kvg_upstream_leading(session, collection) != self->upstream ||
                     !(kvg_session_rights(session, collection) & KVG_RIGHT_READ) ||
                     add_hit(self, (kvg_riak_hit){.key = name}, err));
    kvg_buffer_free(&whole);
    return ok;
}

bool kvg_riak_upstream_buckets(kvg_riak_query *query, kvg_riak_reader *reader, kvg_error *err)
{
    const kvg_riak_bucket *type = query->bucket;
    kvg_session *session = type->client->session;
    pager self = {.query = query, .reader = reader, .mark = kvg_arena_save(type->arena)};
    kvg_arena requests = {0}; /* The bucket's own is rewound between pages. */
    bool ok = true;
    for (size_t i = 0; ok && (self.upstream = kvg_upstream_at(session, i)) != NULL; i++)
        ok =
            !kvg_upstream_leads_any(session, self.upstream) ||
            kvg_riak_pb_list(self.upstream, type->collection, take_bucket, &self, &requests, err) ||
            kvg_riak_fail_as_upstream(false, err);
    kvg_arena_free(&requests);
    return ok && (self.count == 0 || give_page(&self, err));
}
