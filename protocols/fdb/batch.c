#include "protocols/fdb/batch.h"

#include "protocols/fdb/commit.h"
#include "protocols/fdb/model/stored.h"

typedef struct {
    uint32_t id;
    kvg_fdb_kind kind;
    uint64_t version;
    size_t end; /* Of its frame, in the input. */
} pending;

typedef struct {
    const kvg_fdb_peer *peer;
    kvg_arena *arena;
    uint64_t fresh_version; /* Taken after all the requests were sent, so it suits each of them. */
    size_t count;
    pending requests[KVG_BATCH_OPS];
    kvg_op ops[KVG_BATCH_OPS];
} batch;

static bool take_fresh_version(batch *work, kvg_error *err)
{
    return work->fresh_version != 0 ||
           kvg_session_read_version(work->peer->session, &work->fresh_version, err);
}

/* Judges a read of a collection that does not exist as the engine would, if it did. */
static bool check_window(batch *work, uint64_t version, kvg_error *err)
{
    if (!take_fresh_version(work, err))
        return false;
    if (version > work->fresh_version)
        return kvg_fdb_fail(err, KVG_FDB_FUTURE_VERSION);
    return work->fresh_version - version <= KVG_FDB_WINDOW_US || kvg_fdb_fail(err, KVG_FDB_TOO_OLD);
}

static uint64_t capped(uint64_t asked, uint64_t most)
{
    return asked == 0 ? most : KVG_MIN(asked, most);
}

/* Makes the operation that answers the request. *needed is false if the answer needs none: a
 * version, or a read of a database that has never been written. */
static bool translate(batch *work, kvg_fdb_request *request, kvg_op *op, bool *needed,
                      kvg_error *err)
{
    *op = (kvg_op){0};
    *needed = false;
    const bool is_commit = request->kind == KVG_FDB_COMMIT;
    /* The version comes first: a collection that is missing after it was missing at it. */
    if (request->version == 0 && !is_commit) {
        if (!take_fresh_version(work, err))
            return false;
        request->version = work->fresh_version;
    }
    kvg_collection *collection;
    if (!kvg_fdb_peer_collection(work->peer, work->peer->session, request->kind, work->arena,
                                 &collection, err))
        return false;
    if (request->kind == KVG_FDB_VERSION)
        return true;
    if (collection == NULL)
        return check_window(work, request->version, err);

    *needed = true;
    if (is_commit) {
        op->kind = KVG_OP_COMMIT;
        if (!kvg_fdb_commit_build(request->mutations, collection, work->arena, &op->commit, err))
            return false;
        op->commit.read_version = request->version;
        /* With no read version, the client has read nothing that could have changed. */
        if (request->version == 0)
            op->commit.read_count = 0;
        return true;
    }
    op->collection = collection;
    op->at_version = request->version;
    if (request->kind == KVG_FDB_GET) {
        op->kind = KVG_OP_GET;
        op->key = kvg_fdb_shorten_key(request->key);
        return true;
    }
    op->kind = KVG_OP_SCAN;
    op->flags = request->keys_only ? KVG_OP_NO_VALUES : 0;
    op->scan = (kvg_scan){.range = {.begin = kvg_fdb_shorten_key(request->range.begin),
                                    .end = kvg_fdb_shorten_key(request->range.end)},
                          .reverse = request->reverse,
                          .max_rows = capped(request->max_rows, KVG_FDB_MAX_PAGE_ROWS),
                          .max_bytes = capped(request->max_bytes, KVG_FDB_MAX_PAGE_BYTES)};
    return true;
}

static bool put_rows(kvg_buffer *out, const kvg_op *op, kvg_error *err)
{
    for (size_t i = 0; i < op->result.count; i++) {
        const kvg_row *row = &op->result.rows[i];
        kvg_fdb_value value = {0};
        if (!(op->flags & KVG_OP_NO_VALUES) && !kvg_fdb_stored_decode(&row->record, &value, err))
            return false;
        kvg_fdb_row_put(out, (kvg_fdb_row){row->key, value.bytes});
    }
    return true;
}

static bool put_result(kvg_buffer *out, const pending *request, const kvg_op *op, kvg_error *err)
{
    const kvg_result *result = &op->result;
    kvg_fdb_reply reply = {.version = request->version};
    if (request->kind == KVG_FDB_GET) {
        kvg_fdb_value value;
        if (!kvg_fdb_stored_decode(result->found ? &result->record : NULL, &value, err))
            return false;
        reply.flag = value.present;
        reply.data = value.bytes;
    } else if (request->kind == KVG_FDB_RANGE) {
        reply.flag = result->more;
    } else if (request->kind == KVG_FDB_COMMIT) {
        reply.version = result->version;
    }
    kvg_fdb_reply_put(out, &reply);
    return request->kind != KVG_FDB_RANGE || put_rows(out, op, err);
}

static void answer(const kvg_fdb_peer *peer, const pending *request, const kvg_op *op)
{
    if (op->result.error != NULL) {
        kvg_fdb_peer_refuse(peer, request->id, op->result.error);
        return;
    }
    kvg_error err;
    kvg_buffer *out = kvg_conn_output(peer->conn);
    const size_t start = kvg_fdb_frame_begin(out, request->id, 0);
    if (put_result(out, request, op, &err)) {
        kvg_fdb_frame_end(out, start);
    } else {
        out->size = start;
        kvg_fdb_peer_refuse(peer, request->id, &err);
    }
}

static bool next_request(kvg_bytes *input, kvg_fdb_frame *frame, kvg_fdb_request *request)
{
    return kvg_fdb_frame_next(input, KVG_FDB_MAX_BODY_BYTES, frame) == KVG_FDB_FRAME_WHOLE &&
           frame->code >= KVG_FDB_VERSION && frame->code <= KVG_FDB_COMMIT &&
           kvg_fdb_request_parse(*frame, request);
}

/* Fills the batch. A request that needs no operation is answered at once, so it is taken only as
 * the first; this returns the bytes of such a one, or 0. */
static size_t gather(batch *work, kvg_bytes input)
{
    kvg_bytes rest = input;
    kvg_fdb_frame frame;
    kvg_fdb_request request;
    while (work->count < KVG_BATCH_OPS && next_request(&rest, &frame, &request)) {
        kvg_op *op = &work->ops[work->count];
        pending *entry = &work->requests[work->count];
        kvg_error err;
        bool needed;
        const bool ok = translate(work, &request, op, &needed, &err);
        *entry = (pending){frame.id, request.kind, request.version, input.size - rest.size};
        if (ok && needed) {
            work->count++;
            continue;
        }
        if (work->count > 0)
            break;
        op->result.error = ok ? NULL : &err;
        answer(work->peer, entry, op);
        op->result.error = NULL;
        return entry->end;
    }
    return 0;
}

size_t kvg_fdb_batch_serve(const kvg_fdb_peer *peer, kvg_fdb_pass *pass, kvg_bytes input,
                           kvg_arena *arena)
{
    batch work; /* Not zeroed: it is large, and usually holds one request. */
    work.peer = peer;
    work.arena = arena;
    work.fresh_version = 0;
    work.count = 0;
    const size_t answered_bytes = gather(&work, input);
    if (work.count == 0)
        return answered_bytes;

    if (!kvg_fdb_pass_enter(pass)) {
        kvg_conn_abort(peer->conn);
        return input.size;
    }
    const size_t ran = kvg_run_batch(peer->session, work.ops, work.count, arena);
    kvg_fdb_pass_leave(pass);
    for (size_t i = 0; i < ran; i++)
        answer(peer, &work.requests[i], &work.ops[i]);
    return work.requests[ran - 1].end;
}
