#include "protocols/aerospike/pipeline.h"

#include "gateway/engine/access.h"
#include "protocols/aerospike/sets.h"

#define NO_FRAME SIZE_MAX

static const kvg_error NO_RECORD = {.code = KVG_ABSENT, .message = "there is no such record"};

void kvg_as_pipeline_init(kvg_as_pipeline *pipeline, kvg_as_client *client, kvg_arena *arena)
{
    memset(pipeline, 0, offsetof(kvg_as_pipeline, commands));
    pipeline->client = client;
    pipeline->arena = arena;
    pipeline->mark = kvg_arena_save(arena);
    pipeline->frame = NO_FRAME;
}

static bool is_udf(const kvg_as_message *request)
{
    return kvg_as_message_has(request, KVG_AS_FIELD_MODULE);
}

static bool writes(const kvg_as_message *request)
{
    return request->flags & KVG_AS_WRITE || is_udf(request);
}

/* Whether it can only act on a record that exists. */
static bool needs_record(const kvg_as_message *request)
{
    return !is_udf(request) && (!(request->flags & KVG_AS_WRITE) || request->flags & KVG_AS_DELETE);
}

/* A digest alone identifies a record, so a client may leave the set out of a read or a delete. */
static bool may_search_sets(const kvg_as_message *request)
{
    return request->set.size == 0 && needs_record(request);
}

/* ---- Answering ---- */

static void end_frame(kvg_as_pipeline *pipeline)
{
    if (pipeline->frame != NO_FRAME)
        kvg_as_frame_end(kvg_conn_output(pipeline->client->conn), pipeline->frame,
                         KVG_AS_FRAME_MESSAGE);
    pipeline->frame = NO_FRAME;
}

static bool is_missing(const kvg_result *result)
{
    return result->error != NULL ? result->error->code == KVG_ABSENT : !result->found;
}

/* Runs `op` on the namespace's named sets that the client may use, until one has the record. */
static bool search_sets(kvg_as_pipeline *pipeline, const kvg_as_message *request, kvg_op *op,
                        kvg_error *err)
{
    kvg_session *session = pipeline->client->session;
    const uint32_t right = writes(request) ? KVG_RIGHT_WRITE : KVG_RIGHT_READ;
    kvg_as_set_name name;
    kvg_as_sets sets;
    if (!kvg_as_set_name_make(pipeline->client->service->settings, request->namespace, request->set,
                              &name, err) ||
        !kvg_as_sets_find(session, &name, pipeline->arena, &sets, err))
        return false;
    for (size_t i = 0; i < sets.count && is_missing(&op->result); i++) {
        const kvg_collection_info *set = sets.items[i];
        if (set->name.size == name.size || !(kvg_session_rights(session, set->name) & right))
            continue;
        end_frame(pipeline);
        op->collection = set->collection;
        op->result = (kvg_result){0};
        kvg_run(session, op, pipeline->arena);
    }
    return !is_missing(&op->result) ||
           kvg_catalog_check_whole(session, kvg_as_set_name_bytes(&name), err);
}

static bool put_bins(const kvg_as_message *request, const kvg_op *op, kvg_arena *arena,
                     kvg_buffer *out, uint32_t *count, kvg_error *err)
{
    if (op->kind == KVG_OP_GET) {
        const kvg_arena_mark mark = kvg_arena_save(arena);
        kvg_as_record record;
        const bool ok = kvg_as_record_open(op->result.record.value, arena, &record, err) &&
                        kvg_as_record_adopt_key(&record, request, err) &&
                        kvg_as_operate_read(request, &record, out, count, err);
        kvg_arena_rewind(arena, mark);
        return ok;
    }
    kvg_bytes ops = op->result.reply;
    kvg_buffer_put(out, ops);
    for (kvg_as_op each; kvg_as_op_next(&ops, &each);)
        ++*count;
    return true;
}

static bool put_success(kvg_as_pipeline *pipeline, const kvg_as_command *command, const kvg_op *op,
                        kvg_error *err)
{
    const kvg_result *result = &op->result;
    kvg_as_reply reply = {.generation = kvg_as_generation(&result->record), .row = command->row};
    if (reply.generation != 0)
        reply.void_time = kvg_as_void_time(&result->record);
    else if (result->written && is_udf(&command->request)) /* Its delete counts as a write. */
        reply.generation = kvg_as_generation(&result->old) % UINT16_MAX + 1;

    kvg_buffer *out = kvg_conn_output(pipeline->client->conn);
    const size_t start = kvg_as_reply_begin(out);
    if (!put_bins(&command->request, op, pipeline->arena, out, &reply.op_count, err)) {
        out->size = start;
        return false;
    }
    kvg_as_reply_end(out, start, &reply);
    return true;
}

static void answer(kvg_as_pipeline *pipeline, const kvg_as_command *command, kvg_op *op)
{
    kvg_as_client *client = pipeline->client;
    const kvg_as_message *request = &command->request;
    if (pipeline->stopped)
        return;
    kvg_error err;
    if (may_search_sets(request) && is_missing(&op->result) &&
        !search_sets(pipeline, request, op, &err))
        op->result.error = &err;
    const kvg_error *failure = op->result.error;
    if (failure == NULL && !op->result.found && needs_record(request))
        failure = &NO_RECORD;

    if (pipeline->frame == NO_FRAME)
        pipeline->frame = kvg_as_frame_begin(kvg_conn_output(client->conn));
    if (failure == NULL && !put_success(pipeline, command, op, &err))
        failure = &err;
    if (failure != NULL)
        kvg_as_client_put_outcome(client, request->flags, (kvg_as_reply){.row = command->row},
                                  failure);
    if (failure != NULL && failure->code != KVG_ABSENT && pipeline->stops_at_error) {
        *pipeline->stopped_for = *failure;
        pipeline->stopped = true;
    }
    op->result.error = NULL;

    const bool backlogged = kvg_conn_backlogged(client->conn);
    if (backlogged || !pipeline->in_batch)
        end_frame(pipeline);
    if (backlogged && !kvg_conn_drain(client->conn))
        pipeline->stopped = true;
}

void kvg_as_pipeline_flush(kvg_as_pipeline *pipeline)
{
    for (size_t done = 0; done < pipeline->count && !pipeline->stopped;) {
        const size_t end = done + kvg_run_batch(pipeline->client->session, pipeline->ops + done,
                                                pipeline->count - done, pipeline->arena);
        for (; done < end; done++)
            answer(pipeline, &pipeline->commands[done], &pipeline->ops[done]);
        end_frame(pipeline);
        kvg_arena_rewind(pipeline->arena, pipeline->mark);
    }
    kvg_arena_rewind(pipeline->arena, pipeline->mark);
    kvg_as_library_release(pipeline->library);
    pipeline->library = NULL;
    pipeline->count = 0;
    pipeline->searches_sets = false;
}

/* ---- Gathering ---- */

static bool plan_udf(kvg_as_pipeline *pipeline, kvg_as_command *command, kvg_bytes set, kvg_op *op,
                     kvg_error *err)
{
    kvg_as_client *client = pipeline->client;
    if (!kvg_session_require(client->session, set, KVG_RIGHT_EXECUTE, err))
        return false;
    if (pipeline->library == NULL)
        pipeline->library = kvg_as_modules_acquire(
            &client->service->modules, kvg_conn_hold(client->conn), pipeline->arena, err);
    if (pipeline->library == NULL)
        return false;
    op->kind = KVG_OP_EDIT;
    op->edit = &command->udf.edit;
    return kvg_as_udf_edit(&command->request, pipeline->library, &client->worker->udfs,
                           &command->udf, err);
}

static bool plan_ops(kvg_as_command *command, kvg_op *op, kvg_error *err)
{
    const kvg_as_message *request = &command->request;
    const bool unconditional =
        !(request->flags & (KVG_AS_GENERATION_EQUAL | KVG_AS_GENERATION_GREATER)) &&
        request->key.size == 0;
    if (!(request->flags & KVG_AS_WRITE)) {
        op->kind = KVG_OP_GET;
        op->flags = kvg_as_operate_needs_value(request) ? 0 : KVG_OP_NO_VALUES;
    } else if (request->flags & KVG_AS_DELETE && unconditional) {
        op->kind = KVG_OP_DELETE;
    } else {
        command->operate = kvg_as_operate_edit(request);
        op->kind = KVG_OP_EDIT;
        op->edit = &command->operate.edit;
    }
    return kvg_as_operate_check(request, err);
}

/* Leaves op->collection NULL if the set does not exist, and the request would not create it. */
static bool plan(kvg_as_pipeline *pipeline, kvg_as_command *command, kvg_op *op, kvg_error *err)
{
    kvg_session *session = pipeline->client->session;
    const kvg_as_message *request = &command->request;
    kvg_as_set_name name;
    *op = (kvg_op){0};
    if (!kvg_as_set_name_make(pipeline->client->service->settings, request->namespace, request->set,
                              &name, err) ||
        !kvg_as_message_check_features(request, err))
        return false;
    if (request->digest.size != KVG_AS_DIGEST_BYTES)
        return kvg_fail(err, KVG_INVALID, "a digest has %d bytes", KVG_AS_DIGEST_BYTES);
    op->key = kvg_as_key_of_digest(request->digest.data, command->key);

    const kvg_bytes set = kvg_as_set_name_bytes(&name);
    if (!(is_udf(request) ? plan_udf(pipeline, command, set, op, err) : plan_ops(command, op, err)))
        return false;
    const kvg_collection_info *info = kvg_catalog_find(session, set);
    if (info == NULL && needs_record(request))
        return kvg_session_require(session, set, writes(request) ? KVG_RIGHT_WRITE : KVG_RIGHT_READ,
                                   err);
    if (info == NULL && !kvg_catalog_ensure(session, set, pipeline->arena, &info, err))
        return false;
    op->collection = info->collection;
    return true;
}

void kvg_as_pipeline_add(kvg_as_pipeline *pipeline, const kvg_as_message *request, uint32_t row)
{
    /* A search of the sets, like a batch's stop at an error, happens only once the whole group has
     * run. A write that could overtake either, or be overtaken, runs alone. */
    const bool alone = writes(request) && (pipeline->searches_sets || pipeline->stops_at_error ||
                                           may_search_sets(request));
    if (alone)
        kvg_as_pipeline_flush(pipeline);

    kvg_as_command *command = &pipeline->commands[pipeline->count];
    kvg_op *op = &pipeline->ops[pipeline->count];
    command->request = *request;
    command->row = row;
    kvg_error err;
    const bool planned = plan(pipeline, command, op, &err);
    if (!planned || op->collection == NULL) {
        kvg_as_pipeline_flush(pipeline);
        op->result.error = planned ? NULL : &err;
        answer(pipeline, command, op);
        end_frame(pipeline);
        return;
    }
    pipeline->searches_sets |= may_search_sets(request);
    if (++pipeline->count == KVG_BATCH_OPS || alone)
        kvg_as_pipeline_flush(pipeline);
}
