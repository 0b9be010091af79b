#include "protocols/riak/query.h"

#include <unicode/uregex.h>

#include "gateway/engine/access.h"
#include "gateway/ir/key.h"
#include "gateway/net/fiber.h"
#include "protocols/riak/model/index.h"

enum {
    PAGE_ROWS = 500,
    PAGE_BYTES = 256 * 1024,
    /* In ICU's ticks of 10,000 steps, for one term. PCRE's limit is as many steps. */
    MAX_MATCH_TICKS = 1000,
};

kvg_riak_query kvg_riak_query_all(kvg_riak_bucket *bucket)
{
    return (kvg_riak_query){.bucket = bucket, .range = KVG_WHOLE_RANGE, .wanted = UINT64_MAX};
}

void kvg_riak_query_close(kvg_riak_query *query)
{
    uregex_close(query->pattern);
    kvg_buffer_free(&query->position);
}

bool kvg_riak_query_index(kvg_riak_query *query, kvg_bytes index, kvg_bytes first, kvg_bytes last,
                          kvg_error *err)
{
    kvg_arena *arena = query->bucket->arena;
    if (kvg_bytes_equal(index, KVG_LITERAL("$bucket")))
        return true;
    if (kvg_bytes_equal(index, KVG_LITERAL("$key"))) {
        query->range = (kvg_range){.begin = first};
        return kvg_key_successor(last, arena, &query->range.end, err);
    }
    query->index = index;
    kvg_riak_entry ends[] = {{index, first}, {index, last}};
    for (size_t i = 0; i < KVG_COUNT(ends); i++) {
        const kvg_bytes given = ends[i].value;
        if (kvg_riak_entry_check(&ends[i], arena, err))
            continue;
        if (err->code != KVG_INVALID)
            return false;
        if (!kvg_riak_index_is_integer(index))
            return kvg_fail(err, KVG_INVALID, "Invalid query: {unknown_field_type,<<\"%.*s\">>}",
                            KVG_PRINT(index));
        return kvg_fail(err, KVG_INVALID,
                        "Invalid query: {field_parsing_failed,{<<\"%.*s\">>,<<\"%.*s\">>}}",
                        KVG_PRINT(index), KVG_PRINT(given));
    }
    return kvg_riak_index_range(ends[0], ends[1], arena, &query->range, err);
}

bool kvg_riak_query_resume(kvg_riak_query *query, kvg_bytes position, kvg_error *err)
{
    return kvg_bytes_compare(position, query->range.begin) < 0 ||
           kvg_key_successor(position, query->bucket->arena, &query->range.begin, err);
}

/* ---- Regular expressions ---- */

/* A character for each byte, since Riak matches bytes. */
static UChar *widen(kvg_bytes text, kvg_arena *arena, kvg_error *err)
{
    UChar *wide = KVG_NEW(arena, UChar, text.size + 1, err);
    for (size_t i = 0; wide != NULL && i < text.size; i++)
        wide[i] = text.data[i];
    return wide;
}

static UBool on_match_tick(const void *context, int32_t ticks)
{
    kvg_fiber_yield();
    return (UBool)(ticks < MAX_MATCH_TICKS);
}

bool kvg_riak_query_match(kvg_riak_query *query, kvg_bytes pattern, kvg_error *err)
{
    if (kvg_riak_index_is_integer(query->index))
        return kvg_fail(err, KVG_INVALID,
                        "Can not use term regular expressions on integer queries");
    if (pattern.size > KVG_RIAK_MAX_PATTERN_BYTES)
        return kvg_fail(err, KVG_TOO_LARGE, "a term regular expression may have %d bytes",
                        KVG_RIAK_MAX_PATTERN_BYTES);
    const UChar *wide = widen(pattern, query->bucket->arena, err);
    if (wide == NULL)
        return false;
    UErrorCode status = U_ZERO_ERROR;
    query->pattern = uregex_open(wide, (int32_t)pattern.size, UREGEX_UNIX_LINES, NULL, &status);
    uregex_setMatchCallback(query->pattern, on_match_tick, NULL, &status);
    return U_SUCCESS(status) ||
           kvg_fail(err, KVG_INVALID, "Invalid term regular expression \"%.*s\" : %s",
                    KVG_PRINT(pattern), u_errorName(status));
}

static bool matches(const kvg_riak_query *query, kvg_bytes text, bool *found, kvg_error *err)
{
    const UChar *wide = widen(text, query->bucket->arena, err);
    if (wide == NULL)
        return false;
    UErrorCode status = U_ZERO_ERROR;
    uregex_setText(query->pattern, wide, (int32_t)text.size, &status);
    *found = uregex_find(query->pattern, 0, &status);
    return U_SUCCESS(status) ||
           kvg_fail(err, KVG_INVALID, "the term regular expression takes too many steps");
}

/* ---- Pages ---- */

typedef struct {
    kvg_riak_hit *hits;
    size_t count;
} page;

static bool note_position(kvg_riak_query *query, kvg_bytes position, kvg_error *err)
{
    query->position.size = 0;
    kvg_buffer_put(&query->position, position);
    return kvg_buffer_finish(&query->position, &position, err);
}

/* Scans go without values, which a log store would fetch from the disk. But a deleted key is about
 * to expire, so only such a record needs a look at its value. */
static bool is_live(const kvg_riak_bucket *bucket, kvg_collection *collection, const kvg_row *row,
                    bool *live, kvg_error *err)
{
    kvg_session *session = bucket->client->session;
    *live = row->record.expires_at_us == 0 ||
            row->record.expires_at_us >
                kvg_engine_now_us(kvg_session_engine(session)) + KVG_RIAK_TOMBSTONE_US;
    if (*live)
        return true;
    const kvg_arena_mark mark = kvg_arena_save(bucket->arena);
    kvg_op op = {.kind = KVG_OP_GET, .collection = collection, .key = row->key};
    kvg_riak_object object = {0};
    const bool ok = kvg_riak_run(session, &op, bucket->arena, err) &&
                    (!op.result.found ||
                     kvg_riak_object_read(op.result.record.value, bucket->arena, &object, err));
    *live = ok && kvg_riak_object_is_live(&object);
    kvg_arena_rewind(bucket->arena, mark);
    return ok;
}

static bool take_row(kvg_riak_query *query, kvg_collection *collection, const kvg_row *row,
                     page *out, kvg_error *err)
{
    kvg_riak_hit hit = {row->key, row->key};
    bool wanted = true;
    if (query->index.size > 0 ? !kvg_riak_index_value(query->index, row->position,
                                                      query->bucket->arena, &hit.term, err)
                              : !is_live(query->bucket, collection, row, &wanted, err))
        return false;
    if (wanted && query->pattern != NULL && !matches(query, hit.term, &wanted, err))
        return false;
    if (wanted) {
        out->hits[out->count++] = hit;
        query->wanted--;
    }
    return true;
}

static bool next_keys(kvg_riak_query *query, page *out, kvg_error *err)
{
    const kvg_riak_bucket *bucket = query->bucket;
    kvg_op op = {
        .kind = KVG_OP_SCAN,
        .flags = KVG_OP_NO_VALUES,
        .scan = {.index = query->index.size > 0 ? KVG_RIAK_INDEX : KVG_PRIMARY_INDEX,
                 .range = query->range,
                 .max_rows = query->started ? PAGE_ROWS : KVG_MIN(query->wanted, PAGE_ROWS),
                 .max_bytes = PAGE_BYTES}};
    if (query->started && !kvg_range_resume(&op.scan.range, false,
                                            kvg_buffer_bytes(&query->position), bucket->arena, err))
        return false;
    if (!kvg_riak_bucket_find(bucket, &op.collection, err) ||
        (op.collection != NULL && !kvg_riak_run(bucket->client->session, &op, bucket->arena, err)))
        return false;
    out->hits = KVG_NEW(bucket->arena, kvg_riak_hit, op.result.count, err);
    if (out->hits == NULL)
        return false;
    size_t taken = 0;
    while (taken < op.result.count && query->wanted > 0)
        if (!take_row(query, op.collection, &op.result.rows[taken++], out, err))
            return false;
    query->started = true;
    query->done = query->wanted == 0 || !op.result.more;
    return taken == 0 || note_position(query, op.result.rows[taken - 1].position, err);
}

static bool has_live_key(const kvg_riak_bucket *type, kvg_bytes collection, bool *found,
                         kvg_error *err)
{
    kvg_riak_bucket bucket = *type;
    bucket.collection = collection;
    kvg_riak_query probe = kvg_riak_query_all(&bucket);
    probe.wanted = 1;
    bool ok = true;
    while (ok && !probe.done) {
        const kvg_arena_mark mark = kvg_arena_save(bucket.arena);
        ok = next_keys(&probe, &(page){0}, err);
        kvg_arena_rewind(bucket.arena, mark);
    }
    *found = probe.wanted == 0;
    kvg_riak_query_close(&probe);
    return ok;
}

static bool next_buckets(kvg_riak_query *query, page *out, kvg_error *err)
{
    const kvg_riak_bucket *type = query->bucket;
    kvg_session *session = type->client->session;
    const kvg_collection_info **infos;
    size_t count;
    if (!kvg_catalog_list(session, type->collection, kvg_buffer_bytes(&query->position), PAGE_ROWS,
                          type->arena, &infos, &count, err) ||
        !kvg_catalog_check_whole(session, type->collection, err))
        return false;
    out->hits = KVG_NEW(type->arena, kvg_riak_hit, count, err);
    if (out->hits == NULL)
        return false;
    for (size_t i = 0; i < count; i++) {
        bool shown = kvg_session_rights(session, infos[i]->name) & KVG_RIGHT_READ;
        if (shown && !has_live_key(type, infos[i]->name, &shown, err))
            return false;
        if (shown &&
            !kvg_arena_copy(type->arena, kvg_bytes_after(infos[i]->name, type->collection.size),
                            &out->hits[out->count++].key, err))
            return false;
    }
    query->done = count < PAGE_ROWS;
    return count == 0 || note_position(query, infos[count - 1]->name, err);
}

bool kvg_riak_query_next(kvg_riak_query *query, kvg_riak_hit **hits, size_t *count, kvg_error *err)
{
    page found = {0};
    if (!(query->bucket->name.size > 0 ? next_keys : next_buckets)(query, &found, err))
        return false;
    *hits = found.hits;
    *count = found.count;
    return true;
}
