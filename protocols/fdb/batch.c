#include "protocols/fdb/batch.h"

#include "protocols/fdb/commit.h"
#include "protocols/fdb/model/stored.h"

typedef struct {
    uint32_t id;
    kvg_fdb_kind kind;
    bool measures;
    uint64_t version;
    size_t end; /* Of its frame, in the input. */
} pending;

typedef struct {
    kvg_fdb_scope scope;
    size_t count;
    pending requests[KVG_BATCH_OPS];
    kvg_op ops[KVG_BATCH_OPS];
} batch;

static uint64_t capped(uint64_t asked, uint64_t most)
{
    return asked == 0 ? most : KVG_MIN(asked, most);
}

/* Makes the operation that answers the request. *needed is false if the batch need not run it: for
 * a version, a collection that has never been written, or a range that spans collections, which is
 * read here if the batch is empty. */
static bool translate(batch *work, kvg_fdb_request *request, kvg_op *op, bool *needed,
                      kvg_error *err)
{
    kvg_fdb_scope *scope = &work->scope;
    *op = (kvg_op){0};
    *needed = request->kind == KVG_FDB_COMMIT;
    if (request->kind == KVG_FDB_COMMIT) {
        op->kind = KVG_OP_COMMIT;
        return kvg_fdb_commit_build(scope, request, &op->commit, err);
    }
    /* The version comes first: a collection that is missing after it was missing at it. */
    if (request->version == 0 && !kvg_fdb_scope_version(scope, &request->version, err))
        return false;
    if (request->kind == KVG_FDB_VERSION)
        return true;

    const kvg_fdb_piece *piece;
    op->at_version = request->version;
    if (request->kind == KVG_FDB_GET) {
        op->kind = KVG_OP_GET;
        op->key = kvg_fdb_shorten_key(request->key);
        piece = kvg_fdb_keymap_at(scope->map, op->key);
    } else {
        op->kind = KVG_OP_SCAN;
        op->flags = request->keys_only ? KVG_OP_NO_VALUES : 0;
        op->scan = (kvg_scan){.range = {.begin = kvg_fdb_shorten_key(request->range.begin),
                                        .end = kvg_fdb_shorten_key(request->range.end)},
                              .reverse = request->reverse,
                              .max_rows = capped(request->max_rows, KVG_FDB_MAX_PAGE_ROWS),
                              .max_bytes = capped(request->max_bytes, KVG_FDB_MAX_PAGE_BYTES)};
        size_t count;
        piece = kvg_fdb_keymap_across(scope->map, op->scan.range, &count);
        if (count > 1)
            return work->count > 0 || kvg_fdb_scope_scan(scope, op, err);
        op->scan.range = kvg_fdb_piece_clip(piece, op->scan.range);
    }
    if (!kvg_fdb_scope_find(scope, piece, request->version, &op->collection, err))
        return false;
    *needed = op->collection != NULL;
    return true;
}

static bool put_rows(kvg_buffer *out, const kvg_op *op, bool measures, kvg_error *err)
{
    uint64_t total_bytes = 0;
    for (size_t i = 0; i < op->result.count; i++) {
        const kvg_row *row = &op->result.rows[i];
        kvg_fdb_value value = {0};
        uint8_t total[sizeof total_bytes];
        if (!(op->flags & KVG_OP_NO_VALUES) && !kvg_fdb_stored_decode(&row->record, &value, err))
            return false;
        if (measures) {
            total_bytes += row->key.size + value.bytes.size;
            kvg_store_le64(total, total_bytes);
            value.bytes = kvg_bytes_of(total, sizeof total);
        }
        if (!measures || i + 1 == op->result.count)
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
    return request->kind != KVG_FDB_RANGE || put_rows(out, op, request->measures, err);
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
        *entry = (pending){frame.id, request.kind, request.measures, request.version,
                           input.size - rest.size};
        if (ok && needed) {
            work->count++;
            continue;
        }
        if (work->count > 0)
            break;
        op->result.error = ok ? NULL : &err;
        answer(work->scope.peer, entry, op);
        op->result.error = NULL;
        return entry->end;
    }
    return 0;
}

static size_t serve(batch *work, kvg_fdb_pass *pass, kvg_bytes input)
{
    const kvg_fdb_peer *peer = work->scope.peer;
    const size_t answered_bytes = gather(work, input);
    if (work->count == 0)
        return answered_bytes;

    if (!kvg_fdb_pass_enter(pass)) {
        kvg_conn_abort(peer->conn);
        return input.size;
    }
    const size_t ran = kvg_run_batch(peer->session, work->ops, work->count, work->scope.arena);
    kvg_fdb_pass_leave(pass);
    for (size_t i = 0; i < ran; i++)
        answer(peer, &work->requests[i], &work->ops[i]);
    return work->requests[ran - 1].end;
}

size_t kvg_fdb_batch_serve(const kvg_fdb_peer *peer, kvg_fdb_pass *pass, kvg_bytes input,
                           kvg_arena *arena)
{
    kvg_bytes rest = input;
    kvg_fdb_frame frame;
    if (!next_request(&rest, &frame, &(kvg_fdb_request){0}))
        return 0;
    batch work; /* Not zeroed: it is large, and usually holds one request. */
    work.count = 0;
    kvg_error err;
    if (!kvg_fdb_scope_open(&work.scope, peer, peer->session, arena, &err)) {
        kvg_fdb_peer_refuse(peer, frame.id, &err);
        return input.size - rest.size;
    }
    const size_t taken = serve(&work, pass, input);
    kvg_fdb_scope_close(&work.scope);
    return taken;
}
