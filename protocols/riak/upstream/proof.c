/* Samples: a read is sent to the upstream, and to our own handlers on the copy, and each reply is
 * summed up without what is a server's own: the order and framing of results, vclocks, contexts,
 * vtags, dates, continuations, the words of a refusal, and a HyperLogLog's estimator. */
#include <xxhash.h>

#include "protocols/riak/model/difference.h"
#include "protocols/riak/pb/connection.h"
#include "protocols/riak/upstream/host.h"
#include "protocols/riak/wire/client_pb.h"
#include "protocols/riak/wire/datatype_pb.h"
#include "protocols/riak/wire/native_state.h"
#include "protocols/riak/wire/object_pb.h"
#include "protocols/riak/wire/term_codec.h"

enum { MOST_SAMPLED_HITS = 1000, MOST_SAMPLE_BYTES = 64 * 1024, SAMPLE_TIMEOUT_MS = 60 * 1000 };
enum { INDEX = 2, MOST_HITS = 9, TIMEOUT = 11 }; /* RpbIndexReq */
enum { MOST_OBJECTS = 7 };                       /* RpbCSBucketReq */

#define INDEX_SHAPE "bbnbbbnnnbnbbnbn"

static uint64_t hash(kvg_bytes bytes, uint64_t seed)
{
    return XXH3_64bits_withSeed(bytes.data, bytes.size, seed);
}

/* NULL for a request that is not sampled. A list of keys costs Riak a pass over its cluster, and
 * each round of verification compares the same. */
static const char *label_of(unsigned code)
{
    switch (code) {
    case KVG_RIAK_PB_GET:
        return "a get";
    case KVG_RIAK_PB_FETCH_DATATYPE:
    case KVG_RIAK_PB_GET_COUNTER:
        return "a fetch of a data type";
    case KVG_RIAK_PB_INDEX:
        return "a query of ";
    case KVG_RIAK_PB_FOLD_OBJECTS:
        return "a range of objects";
    case KVG_RIAK_PB_MAPREDUCE:
        return "a MapReduce job";
    default:
        return NULL;
    }
}

void kvg_riak_offer_sample(kvg_session *session, kvg_bytes collection, kvg_bytes key,
                           kvg_bytes request, kvg_arena *arena)
{
    const unsigned code = kvg_riak_pb_code_of(request);
    const char *what = label_of(code);
    if (what == NULL || request.size > MOST_SAMPLE_BYTES ||
        !kvg_upstream_is_migrating(session, collection))
        return;
    /* A bucket that the next census has yet to find is not in the copy. */
    if (kvg_bytes_start_with(collection, KVG_RIAK_PREFIX) &&
        kvg_catalog_find(session, collection) == NULL)
        return;
    kvg_riak_pb_message query = {.present = 0};
    kvg_error unread;
    if (code == KVG_RIAK_PB_INDEX &&
        !kvg_riak_pb_read(kvg_riak_pb_body_of(request), "", INDEX_SHAPE, &query, &unread))
        return;
    const kvg_bytes index = kvg_riak_pb_bytes(&query, INDEX);
    const uint64_t shape = hash(code == KVG_RIAK_PB_MAPREDUCE ? request : index,
                                hash(collection, (uint64_t)query.present << 8 | code));
    if (!kvg_upstream_wants_sample(session, collection, shape))
        return;
    kvg_buffer label = kvg_buffer_in(arena);
    kvg_buffer_printf(&label, "%s%.*s in %.*s", what, KVG_PRINT(index), KVG_PRINT(collection));
    /* Riak goes on listing a deleted key until it has reaped the tombstone. */
    const bool lists_keys =
        code == KVG_RIAK_PB_FOLD_OBJECTS || kvg_bytes_start_with(index, KVG_LITERAL("$"));
    kvg_upstream_sample(session, &(kvg_sample){collection, key, request, kvg_buffer_bytes(&label),
                                               .is_compared = !lists_keys});
}

/* ---- Summing up ---- */

typedef struct {
    kvg_execution execution;
    kvg_arena *arena;
    uint64_t sum, count;
    bool was_refused;
} summary;

static void add(summary *self, uint64_t digest)
{
    self->sum += digest;
    self->count++;
}

static bool add_object(summary *self, kvg_bytes encoded, kvg_error *err)
{
    kvg_riak_pb_message reply;
    kvg_riak_object object;
    if (!kvg_riak_pb_read(encoded, "RpbGetResp", "bb", &reply, err) ||
        !kvg_riak_object_from_pb(&reply, self->arena, &object, err) ||
        !kvg_riak_object_adopt(&object, self->arena, err))
        return false;
    const kvg_riak_kind kind = kvg_riak_object_kind(&object);
    kvg_riak_crdt state;
    uint64_t value = 0;
    if (kind != KVG_RIAK_NO_DATATYPE &&
        !(kvg_riak_object_state(&object, kind, self->arena, &state, &(bool){0}, err) &&
          kvg_riak_value_digest(&state.root, self->arena, &value, err)))
        return false;
    if (kvg_riak_object_is_live(&object))
        add(self, value + kvg_riak_siblings_digest(&object, kind));
    return true;
}

static bool add_value(summary *self, kvg_bytes encoded, kvg_error *err)
{
    enum { KIND = 2, VALUE };
    kvg_riak_pb_message reply;
    if (!kvg_riak_pb_read(encoded, "DtFetchResp", "bNb", &reply, err))
        return false;
    const kvg_riak_kind kind = kvg_riak_kind_from_pb(kvg_riak_pb_number(&reply, KIND));
    kvg_riak_node value;
    uint64_t digest = kind;
    if (kind != KVG_RIAK_HLL && kind != KVG_RIAK_NO_DATATYPE &&
        !(kvg_riak_value_from_pb(kvg_riak_pb_bytes(&reply, VALUE), kind, 0, self->arena, &value,
                                 err) &&
          kvg_riak_value_digest(&value, self->arena, &digest, err)))
        return false;
    if (kvg_riak_pb_has(&reply, VALUE))
        add(self, digest);
    return true;
}

static bool add_results(summary *self, kvg_bytes encoded, kvg_error *err)
{
    enum { PHASE = 1, RESULTS };
    kvg_riak_pb_message reply;
    if (!kvg_riak_pb_read(encoded, "RpbMapRedResp", "nb", &reply, err))
        return false;
    const kvg_bytes given = kvg_riak_pb_bytes(&reply, RESULTS);
    kvg_riak_term results = {0};
    kvg_error unread;
    if (given.size > 0 && !(given.data[0] == '[' || given.data[0] == '{'
                                ? kvg_riak_term_from_json
                                : kvg_riak_term_from_erlang)(given, self->arena, &results, &unread))
        add(self, hash(given, 0));
    for (kvg_riak_term result;
         kvg_riak_term_has_parts(results) && kvg_riak_term_next(&results.body, &result);)
        add(self, hash(result.body, kvg_riak_pb_number(&reply, PHASE) << 8 | result.kind));
    return true;
}

static bool add_body(summary *self, kvg_bytes body, kvg_error *err)
{
    enum { KEYS = 1, PAIRS };
    switch (kvg_riak_pb_code_of(self->execution.request)) {
    case KVG_RIAK_PB_GET:
        return add_object(self, body, err);
    case KVG_RIAK_PB_FETCH_DATATYPE:
        return add_value(self, body, err);
    case KVG_RIAK_PB_MAPREDUCE:
        return add_results(self, body, err);
    case KVG_RIAK_PB_INDEX:
        for (unsigned field = KEYS; field <= PAIRS; field++)
            for (kvg_bytes rest = body, hit; kvg_riak_pb_next(&rest, field, &hit);)
                add(self, hash(hit, field));
        return true;
    default:
        add(self, hash(body, 0));
        return true;
    }
}

static bool add_frame(kvg_execution *execution, kvg_bytes frame, kvg_error *err)
{
    summary *self = (summary *)execution;
    self->was_refused = kvg_riak_pb_code_of(frame) == KVG_RIAK_PB_ERROR;
    const kvg_arena_mark mark = kvg_arena_save(self->arena);
    const bool ok = self->was_refused || add_body(self, kvg_riak_pb_body_of(frame), err);
    kvg_arena_rewind(self->arena, mark);
    self->was_refused |= !ok; /* Such as for a counter beyond 64 bits. */
    return ok || err->code != KVG_NO_MEMORY;
}

/* ---- Answering ---- */

/* Takes out what depends on the client's own vclock, and bounds the work. */
static bool make_comparable(kvg_bytes given, kvg_arena *arena, kvg_bytes *out, kvg_error *err)
{
    enum { IF_MODIFIED = 7, HEAD };
    const unsigned code = kvg_riak_pb_code_of(given);
    kvg_buffer request = kvg_buffer_in(arena);
    kvg_riak_pb_begin_frame(&request, code);
    if (code == KVG_RIAK_PB_INDEX || code == KVG_RIAK_PB_FOLD_OBJECTS)
        kvg_riak_pb_put_number(&request, code == KVG_RIAK_PB_INDEX ? MOST_HITS : MOST_OBJECTS,
                               MOST_SAMPLED_HITS);
    kvg_buffer_put(&request, kvg_riak_pb_body_of(given));
    if (code == KVG_RIAK_PB_INDEX)
        kvg_riak_pb_put_number(&request, TIMEOUT, SAMPLE_TIMEOUT_MS);
    if (code == KVG_RIAK_PB_GET) {
        kvg_riak_pb_put_bytes(&request, IF_MODIFIED, (kvg_bytes){0});
        kvg_riak_pb_put_number(&request, HEAD, false);
        kvg_riak_pb_ask_for_all(&request);
    }
    return kvg_riak_pb_end_request(&request, out, err);
}

static bool ask_copy(kvg_riak_client *client, summary *self, kvg_error *err)
{
    kvg_buffer frames = {0};
    kvg_bytes rest;
    bool ok =
        kvg_riak_pb_answer_aside(client, self->execution.request, self->arena, &frames, err) &&
        kvg_buffer_finish(&frames, &rest, err);
    for (size_t size; ok && (size = kvg_riak_pb_frame_size(rest)) > 0;
         rest = kvg_bytes_after(rest, size))
        ok = add_frame(&self->execution, kvg_bytes_of(rest.data, size), err);
    kvg_buffer_free(&frames);
    self->was_refused = !ok && (err->code == KVG_INVALID || err->code == KVG_PROTOCOL ||
                                err->code == KVG_TOO_LARGE || err->code == KVG_TIMEOUT);
    return ok || self->was_refused;
}

bool kvg_riak_answer_sample(kvg_riak_client *client, kvg_store *upstream, kvg_bytes request,
                            kvg_arena *arena, kvg_buffer *out, kvg_error *err)
{
    if (!make_comparable(request, arena, &request, err))
        return false;
    summary self = {kvg_riak_pb_execution(request, add_frame), .arena = arena};
    if (upstream != NULL ? !upstream->upstream->execute(upstream, &self.execution, arena, err)
                         : !ask_copy(client, &self, err))
        return false;
    if (self.was_refused)
        kvg_buffer_printf(out, "a refusal");
    else
        kvg_buffer_printf(out, "%" PRIu64 " results, with the checksum %016" PRIx64, self.count,
                          self.sum);
    return true;
}
