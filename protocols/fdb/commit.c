#include "protocols/fdb/commit.h"

#include "gateway/ir/key.h"
#include "protocols/fdb/model/stored.h"
#include "protocols/fdb/peer.h"

/* A run of atomic operations on one key. As one edit, it copies the value once and not each time.
 */
typedef struct {
    kvg_edit edit;
    kvg_bytes mutations;
} atomic_run;

typedef struct {
    kvg_collection *collection;
    kvg_arena *arena;
    kvg_op *ops;
    kvg_span *reads, *writes;
    size_t op_count, read_count, write_count;
} builder;

static bool apply_run(const kvg_edit *edit, kvg_edit_call *call, kvg_error *err)
{
    kvg_fdb_value old;
    if (!kvg_fdb_stored_decode(call->old, &old, err))
        return false;
    bool present = old.present;
    kvg_buffer value = kvg_buffer_in(call->arena);
    kvg_buffer_put(&value, old.bytes);
    kvg_bytes rest = ((const atomic_run *)edit)->mutations;
    for (kvg_fdb_mutation mutation; kvg_fdb_mutation_next(&rest, &mutation);)
        kvg_fdb_apply_atomic(mutation.type, mutation.param, &present, &value);

    kvg_bytes bytes;
    call->action = present ? KVG_EDIT_PUT : KVG_EDIT_DELETE;
    return kvg_buffer_finish(&value, &bytes, err) &&
           kvg_fdb_stored_encode(bytes, call->arena, &call->value, err);
}

static bool add_span(builder *commit, kvg_span **spans, size_t *count, kvg_range range,
                     kvg_error *err)
{
    *spans = kvg_arena_extend(commit->arena, *spans, *count, sizeof **spans, err);
    if (*spans == NULL)
        return false;
    (*spans)[(*count)++] = (kvg_span){commit->collection, range};
    return true;
}

static kvg_op *add_op(builder *commit, kvg_op_kind kind, const kvg_fdb_mutation *mutation)
{
    kvg_op *op = &commit->ops[commit->op_count++];
    op->kind = kind;
    op->flags = mutation->no_conflict ? KVG_OP_NO_CONFLICT : 0;
    op->collection = commit->collection;
    op->key = mutation->key;
    return op;
}

/* Replaces a versionstamped key or value with a copy that lacks only the commit's version. */
static bool prepare_stamp(kvg_bytes *stamped, uint32_t *offset, kvg_arena *arena, kvg_error *err)
{
    kvg_fdb_split_stamped(*stamped, stamped, offset);
    if (!kvg_arena_copy(arena, *stamped, stamped, err))
        return false;
    memset((uint8_t *)stamped->data + *offset, 0, KVG_FDB_STAMP_BYTES);
    return true;
}

static bool add_put(builder *commit, const kvg_fdb_mutation *mutation, kvg_error *err)
{
    kvg_op *op = add_op(commit, KVG_OP_PUT, mutation);
    kvg_stamp *stamp = &op->put.stamp;
    kvg_bytes value = mutation->param;
    if (mutation->type != KVG_FDB_SET) {
        const bool in_key = mutation->type == KVG_FDB_SET_STAMPED_KEY;
        stamp->target = in_key ? KVG_STAMP_KEY : KVG_STAMP_VALUE;
        if (!prepare_stamp(in_key ? &op->key : &value, &stamp->offset, commit->arena, err))
            return false;
    }
    if (!kvg_fdb_stored_encode(value, commit->arena, &op->put.value, err))
        return false;
    if (stamp->target == KVG_STAMP_VALUE)
        stamp->offset += (uint32_t)(op->put.value.size - value.size);
    return true;
}

static bool add_atomic(builder *commit, const kvg_fdb_mutation *mutation, kvg_bytes encoded,
                       kvg_error *err)
{
    /* It conflicts even if it finds nothing to clear. */
    if (mutation->type == KVG_FDB_COMPARE_AND_CLEAR && !mutation->no_conflict) {
        kvg_range key = {.begin = mutation->key};
        if (!kvg_key_successor(key.begin, commit->arena, &key.end, err) ||
            !add_span(commit, &commit->writes, &commit->write_count, key, err))
            return false;
    }

    kvg_op *last = commit->op_count == 0 ? NULL : &commit->ops[commit->op_count - 1];
    if (last != NULL && last->kind == KVG_OP_EDIT && kvg_bytes_equal(last->key, mutation->key)) {
        ((atomic_run *)last->edit)->mutations.size += encoded.size;
        if (!mutation->no_conflict)
            last->flags = 0;
        return true;
    }
    atomic_run *run = KVG_NEW(commit->arena, atomic_run, 1, err);
    if (run == NULL)
        return false;
    *run = (atomic_run){{"fdb atomic operations", apply_run}, encoded};
    add_op(commit, KVG_OP_EDIT, mutation)->edit = &run->edit;
    return true;
}

static bool add_mutation(builder *commit, const kvg_fdb_mutation *mutation, kvg_bytes encoded,
                         kvg_error *err)
{
    const kvg_range range = {.begin = kvg_fdb_shorten_key(mutation->key),
                             .end = kvg_fdb_shorten_key(mutation->param)};
    switch (mutation->type) {
    case KVG_FDB_READ_CONFLICT:
        return add_span(commit, &commit->reads, &commit->read_count, range, err);
    case KVG_FDB_WRITE_CONFLICT:
        return add_span(commit, &commit->writes, &commit->write_count, range, err);
    case KVG_FDB_CLEAR_RANGE:
        add_op(commit, KVG_OP_CLEAR, mutation)->clear = range;
        return true;
    case KVG_FDB_CLEAR:
        add_op(commit, KVG_OP_DELETE, mutation);
        return true;
    default:
        return kvg_fdb_is_atomic(mutation->type) ? add_atomic(commit, mutation, encoded, err)
                                                 : add_put(commit, mutation, err);
    }
}

/* Checks every mutation, and counts those that may need an operation. */
static bool survey(kvg_bytes mutations, size_t *op_count, kvg_error *err)
{
    size_t size_bytes = 0;
    kvg_fdb_value edited = {0}; /* The key of the last atomic operation. */
    kvg_fdb_mutation mutation, previous = {0};
    for (; kvg_fdb_mutation_next(&mutations, &mutation); previous = mutation) {
        const int code = kvg_fdb_mutation_check(&mutation);
        if (code != 0)
            return kvg_fdb_fail(err, code);
        size_bytes += kvg_fdb_mutation_size(&mutation);
        if (size_bytes > KVG_FDB_MAX_TRANSACTION_BYTES)
            return kvg_fdb_fail(err, KVG_FDB_TRANSACTION_TOO_LARGE);
        *op_count += mutation.type < KVG_FDB_READ_CONFLICT;
        if (!kvg_fdb_is_atomic(mutation.type))
            continue;
        /* Were keys edited in turns, a small commit could copy gigabytes. */
        const int order = edited.present ? kvg_bytes_compare(mutation.key, edited.bytes) : 1;
        if (order < 0 || (order == 0 && !kvg_fdb_is_atomic(previous.type)))
            return kvg_fail(err, KVG_INVALID, "a commit's atomic operations are not in key order");
        edited = (kvg_fdb_value){true, mutation.key};
    }
    return mutations.size == 0 || kvg_fail(err, KVG_INVALID, "a commit's last mutation is cut");
}

bool kvg_fdb_commit_build(kvg_bytes mutations, kvg_collection *collection, kvg_arena *arena,
                          kvg_commit_request *out, kvg_error *err)
{
    size_t op_count = 0;
    if (!survey(mutations, &op_count, err))
        return false;
    builder commit = {.collection = collection, .arena = arena};
    if ((commit.ops = KVG_NEW(arena, kvg_op, op_count, err)) == NULL)
        return false;

    kvg_bytes rest = mutations;
    for (kvg_fdb_mutation mutation; kvg_fdb_mutation_next(&rest, &mutation); mutations = rest) {
        const kvg_bytes encoded = kvg_bytes_of(mutations.data, mutations.size - rest.size);
        if (!add_mutation(&commit, &mutation, encoded, err))
            return false;
    }
    *out = (kvg_commit_request){.ops = commit.ops,
                                .op_count = commit.op_count,
                                .reads = commit.reads,
                                .read_count = commit.read_count,
                                .writes = commit.writes,
                                .write_count = commit.write_count};
    return true;
}
