/* A select is tried on both sides, and its sample is a packet. A call or an EVAL must not run
 * twice, so Lua only reads whether the application has what it names. Its sample is its type, as a
 * byte, and its text. */
#include "protocols/tarantool/proxy/sample.h"

#include <stdlib.h>

#include "gateway/base/hash_set.h"
#include "protocols/tarantool/box/statement.h"
#include "protocols/tarantool/proxy/line.h"
#include "protocols/tarantool/wire/agent.h"

enum { MOST_ROWS = 1000, MOST_TEXT_BYTES = 1024 * 1024 };

struct kvg_tnt_candidate {
    kvg_buffer collection, request, label;
    bool is_compared, is_sql;
};

static kvg_tnt_candidate *new_candidate(kvg_bytes collection)
{
    kvg_tnt_candidate *candidate = calloc(1, sizeof *candidate);
    if (candidate != NULL)
        kvg_buffer_put(&candidate->collection, collection);
    return candidate;
}

static kvg_tnt_candidate *propose_select(const kvg_tnt_context *context, kvg_tnt_request select)
{
    static const char *const ITERATORS[] = {"EQ",           "REQ",
                                            "ALL",          "LT",
                                            "LE",           "GE",
                                            "GT",           "BITS_ALL_SET",
                                            "BITS_ANY_SET", "BITS_ALL_NOT_SET",
                                            "OVERLAPS",     "NEIGHBOR",
                                            "NP",           "PP"};
    kvg_tnt_target target;
    kvg_error not_in_the_copy;
    const kvg_tnt_index *index;
    uint32_t parts = 0;
    kvg_mp_read_array(&(kvg_bytes){select.key.data, select.key.size}, &parts);
    if ((select.space_name.data == NULL && select.space_id < KVG_TNT_FIRST_USER_SPACE) ||
        select.iterator >= KVG_COUNT(ITERATORS) ||
        !kvg_tnt_find_target(context, &select, &target, &not_in_the_copy) || target.info == NULL ||
        (index = kvg_tnt_find_index(target.space, select.index_id, select.index_name,
                                    &not_in_the_copy)) == NULL ||
        !kvg_upstream_wants_sample(context->session, target.info->name,
                                   (uint64_t)parts << 32 | index->id << 8 | select.iterator))
        return NULL;
    kvg_tnt_candidate *candidate = new_candidate(target.info->name);
    if (candidate == NULL)
        return NULL;
    select.space_id = target.space->id;
    select.index_id = index->id;
    select.limit = KVG_MIN(select.limit, (uint32_t)MOST_ROWS);
    kvg_tnt_put_select(&candidate->request, &select);
    kvg_buffer_printf(&candidate->label, "a select with %s on the index '%s' of '%s'",
                      ITERATORS[select.iterator], index->name, target.space->name);
    candidate->is_compared = true;
    return candidate;
}

kvg_tnt_candidate *kvg_tnt_propose_sample(const kvg_tnt_context *context,
                                          const kvg_tnt_request *request)
{
    const bool is_sql = request->type == KVG_TNT_EXECUTE || request->type == KVG_TNT_PREPARE;
    if (request->type == KVG_TNT_SELECT && kvg_upstream_is_proving(context->session))
        return propose_select(context, *request);
    if (!is_sql && !kvg_tnt_is_call(request->type))
        return NULL;
    if (!context->box->has_passed_calls)
        context->box->has_passed_calls = true;
    kvg_tnt_candidate *candidate =
        request->text.size <= MOST_TEXT_BYTES &&
                (is_sql || kvg_upstream_wants_sample(context->session, KVG_TNT_SYSTEM,
                                                     kvg_hash(request->text, 0)))
            ? new_candidate(KVG_TNT_SYSTEM)
            : NULL;
    if (candidate == NULL)
        return NULL;
    candidate->is_sql = is_sql;
    kvg_buffer_put_byte(&candidate->request, (uint8_t)request->type);
    kvg_buffer_put(&candidate->request, request->text);
    if (request->type == KVG_TNT_EVAL)
        kvg_buffer_printf(&candidate->label, "an EVAL");
    else
        kvg_buffer_printf(&candidate->label, "a call of '%s'",
                          kvg_tnt_label_of(request->text).text);
    return candidate;
}

void kvg_tnt_conclude_sample(kvg_session *session, kvg_tnt_candidate *candidate, kvg_code outcome)
{
    if (candidate == NULL)
        return;
    const kvg_sample sample = {.collection = kvg_buffer_bytes(&candidate->collection),
                               .request = kvg_buffer_bytes(&candidate->request),
                               .label = kvg_buffer_bytes(&candidate->label),
                               .is_compared = candidate->is_compared};
    if (candidate->is_sql && outcome == KVG_OK)
        kvg_upstream_unserved(session, KVG_TNT_SYSTEM, "clients send SQL, which kvgate lacks");
    else if (!candidate->is_sql && outcome != KVG_DENIED && outcome != KVG_ABSENT &&
             !candidate->collection.failed && !candidate->request.failed)
        kvg_upstream_sample(session, &sample);
    kvg_buffer_free(&candidate->collection);
    kvg_buffer_free(&candidate->request);
    kvg_buffer_free(&candidate->label);
    free(candidate);
}

/* ---- Answers ---- */

static bool select_there(kvg_upstream_job *job, const kvg_sample *sample, kvg_bytes *tuples,
                         size_t *count, kvg_error *err)
{
    kvg_buffer request = kvg_buffer_in(job->arena);
    kvg_buffer_put(&request, sample->request);
    kvg_tnt_packet reply;
    kvg_bytes data;
    if (!kvg_tnt_ask(job->upstream, &request, job->arena, &reply, err) ||
        !kvg_tnt_read_data(&reply, &data, err))
        return false;
    for (kvg_mp_read_array(&data, &(uint32_t){0});
         *count < MOST_ROWS && kvg_mp_read_raw(&data, &tuples[*count]);)
        ++*count;
    return true;
}

static bool select_here(const kvg_tnt_context *context, const kvg_tnt_request *select,
                        kvg_bytes *tuples, size_t *count, kvg_error *err)
{
    kvg_tnt_answer answer = {0};
    if (!kvg_tnt_execute(context, select, KVG_TNT_READ_ROWS, &answer, err))
        return false;
    for (; *count < KVG_MIN(answer.count, (uint64_t)MOST_ROWS); ++*count)
        tuples[*count] = kvg_tnt_answer_tuple(&answer, *count);
    return true;
}

static int by_bytes(const void *a, const void *b)
{
    return kvg_bytes_compare(*(const kvg_bytes *)a, *(const kvg_bytes *)b);
}

/* Only a TREE promises an order, so of another's first rows only the number is known. Going on from
 * a key in a HASH does depend on its order. */
static bool answer_select(const kvg_tnt_context *context, kvg_upstream_job *job,
                          const kvg_sample *sample, bool from_upstream, kvg_buffer *out,
                          kvg_error *err)
{
    kvg_bytes frame = sample->request, packet;
    kvg_tnt_request select;
    kvg_tnt_target target;
    const kvg_tnt_index *index;
    kvg_bytes *tuples = KVG_NEW(job->arena, kvg_bytes, MOST_ROWS, err);
    size_t count = 0;
    kvg_tnt_frame(&frame, &packet);
    if (tuples == NULL || !kvg_tnt_decode(packet, &select, err))
        return false;
    if (!kvg_tnt_find_target(context, &select, &target, err) ||
        (index = kvg_tnt_find_index(target.space, select.index_id, (kvg_bytes){0}, err)) == NULL)
        return true; /* It has been dropped since. */
    if (!(from_upstream ? select_there(job, sample, tuples, &count, err)
                        : select_here(context, &select, tuples, &count, err))) {
        kvg_buffer_printf(out, "error %u", err->protocol_code);
        return err->code == KVG_PROTOCOL;
    }
    const bool is_ordered = index->kind == KVG_TNT_TREE || select.iterator == KVG_TNT_GT;
    kvg_mp_put_array(out, count);
    if (!is_ordered && count > 0)
        qsort(tuples, count, sizeof *tuples, by_bytes);
    const bool is_whole = select.offset == 0 && (count < select.limit ||
                                                 (index->unique && select.iterator == KVG_TNT_EQ));
    for (size_t i = 0; (is_ordered || is_whole) && i < count; i++)
        kvg_buffer_put(out, tuples[i]);
    return true;
}

bool kvg_tnt_answer_sample(kvg_tnt_box *box, kvg_tnt_lua *lua, kvg_upstream_job *job,
                           const kvg_sample *sample, bool from_upstream, kvg_buffer *out,
                           kvg_error *err)
{
    const kvg_tnt_context context = {box, job->session, job->hold, .arena = job->arena};
    if (sample->is_compared)
        return answer_select(&context, job, sample, from_upstream, out, err);
    kvg_buffer lack = kvg_buffer_in(job->arena);
    return kvg_tnt_lua_ask(lua, sample->request.data[0] == KVG_TNT_EVAL ? "vet_code" : "vet_call",
                           kvg_bytes_after(sample->request, 1), NULL, &lack, err) &&
           (lack.size == 0 ||
            kvg_fail(err, KVG_UNSUPPORTED, "%.*s", KVG_PRINT(kvg_buffer_bytes(&lack))));
}
