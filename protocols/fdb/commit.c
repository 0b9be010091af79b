#include "protocols/fdb/commit.h"

#include "gateway/ir/key.h"
#include "protocols/fdb/model/stored.h"

/* A range is cut where the collection changes. Ranges that are apart, as the library's are, need
 * far fewer cuts than this. */
enum { MAX_CUTS = 65536 };

/* A run of atomic operations on one key. As one edit, it copies the value once and not each time.
 */
typedef struct {
    kvg_edit edit;
    kvg_bytes mutations;
} atomic_run;

typedef struct {
    kvg_fdb_scope *scope;
    kvg_arena *arena;
    uint64_t read_version;
    kvg_collection *collection; /* Of the key or the range that is being added. */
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

/* The stamp is not known yet, so every one that the commit might get has to lead to one place. */
static bool place_stamped_key(builder *commit, kvg_op *put, kvg_error *err)
{
    const uint64_t longest_commit_us = 3600 * KVG_SECOND_US;
    const kvg_fdb_keymap *map = commit->scope->map;
    uint8_t *stamp = (uint8_t *)put->key.data + put->put.stamp.offset;
    uint64_t now = 0;
    if (map->count > 1 && !kvg_fdb_scope_version(commit->scope, &now, err))
        return false;
    kvg_store_be64(stamp, now);
    const kvg_fdb_piece *piece = kvg_fdb_keymap_at(map, put->key);
    kvg_store_be64(stamp, now + longest_commit_us);
    if (piece != kvg_fdb_keymap_at(map, put->key))
        return kvg_fail(err, KVG_UNAVAILABLE, "a versionstamped key lies at the edge of %.*s",
                        KVG_PRINT(piece->owner));
    return kvg_fdb_scope_ensure(commit->scope, piece, 0, &put->collection, err);
}

static bool add_put(builder *commit, const kvg_fdb_mutation *mutation, kvg_error *err)
{
    kvg_op *op = add_op(commit, KVG_OP_PUT, mutation);
    kvg_stamp *stamp = &op->put.stamp;
    kvg_bytes value = mutation->param;
    if (mutation->type != KVG_FDB_SET) {
        const bool in_key = mutation->type == KVG_FDB_SET_STAMPED_KEY;
        stamp->target = in_key ? KVG_STAMP_KEY : KVG_STAMP_VALUE;
        if (!prepare_stamp(in_key ? &op->key : &value, &stamp->offset, commit->arena, err) ||
            (in_key && !place_stamped_key(commit, op, err)))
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

    kvg_op *last = &commit->ops[KVG_MAX(commit->op_count, (size_t)1) - 1];
    if (commit->op_count > 0 && last->kind == KVG_OP_EDIT &&
        kvg_bytes_equal(last->key, mutation->key)) {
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

static kvg_range range_of(const kvg_fdb_mutation *mutation)
{
    return (kvg_range){.begin = kvg_fdb_shorten_key(mutation->key),
                       .end = kvg_fdb_shorten_key(mutation->param)};
}

static bool add_range(builder *commit, const kvg_fdb_mutation *mutation, kvg_error *err)
{
    const bool is_read = mutation->type == KVG_FDB_READ_CONFLICT;
    /* With no read version, the client has read nothing that could have changed. */
    if (is_read && commit->read_version == 0)
        return true;
    size_t count;
    for (const kvg_fdb_piece *piece =
             kvg_fdb_keymap_across(commit->scope->map, range_of(mutation), &count);
         count > 0; piece++, count--) {
        const kvg_range part = kvg_fdb_piece_clip(piece, range_of(mutation));
        if (!kvg_fdb_scope_ensure(commit->scope, piece, is_read ? commit->read_version : 0,
                                  &commit->collection, err))
            return false;
        if (mutation->type == KVG_FDB_CLEAR_RANGE)
            add_op(commit, KVG_OP_CLEAR, mutation)->clear = part;
        else if (!add_span(commit, is_read ? &commit->reads : &commit->writes,
                           is_read ? &commit->read_count : &commit->write_count, part, err))
            return false;
    }
    return true;
}

/* This is how `advanceversion` works in FoundationDB. It stands even if the commit then fails. */
static bool advance_version(builder *commit, const kvg_fdb_mutation *mutation, kvg_error *err)
{
    if (mutation->type != KVG_FDB_SET || mutation->param.size != sizeof(uint64_t))
        return kvg_fail(err, KVG_INVALID, "the least commit version is set as 8 bytes");
    commit->scope->fresh_version = 0;
    return kvg_session_advance_version(commit->scope->session, kvg_load_le64(mutation->param.data),
                                       err);
}

static bool add_mutation(builder *commit, const kvg_fdb_mutation *mutation, kvg_bytes encoded,
                         kvg_error *err)
{
    if (kvg_fdb_names_range(mutation->type))
        return add_range(commit, mutation, err);
    if (mutation->type == KVG_FDB_SET_STAMPED_KEY)
        return add_put(commit, mutation, err);
    if (!kvg_fdb_scope_ensure(commit->scope, kvg_fdb_keymap_at(commit->scope->map, mutation->key),
                              0, &commit->collection, err))
        return false;
    if (mutation->type == KVG_FDB_CLEAR) {
        add_op(commit, KVG_OP_DELETE, mutation);
        return true;
    }
    if (kvg_bytes_equal(mutation->key, KVG_FDB_LEAST_VERSION_KEY) &&
        !advance_version(commit, mutation, err))
        return false;
    return kvg_fdb_is_atomic(mutation->type) ? add_atomic(commit, mutation, encoded, err)
                                             : add_put(commit, mutation, err);
}

/* Checks every mutation, and counts those that may need an operation. */
static bool survey(const kvg_fdb_keymap *map, kvg_bytes mutations, size_t *op_count, kvg_error *err)
{
    size_t size_bytes = 0, cuts = 0;
    kvg_fdb_value edited = {0}; /* The key of the last atomic operation. */
    kvg_fdb_mutation mutation, previous = {0};
    for (; kvg_fdb_mutation_next(&mutations, &mutation); previous = mutation) {
        const int code = kvg_fdb_mutation_check(&mutation);
        if (code != 0)
            return kvg_fdb_fail(err, code);
        size_bytes += kvg_fdb_mutation_size(&mutation);
        size_t parts = 1;
        if (kvg_fdb_names_range(mutation.type))
            kvg_fdb_keymap_across(map, range_of(&mutation), &parts);
        cuts += parts - 1;
        if (size_bytes > KVG_FDB_MAX_TRANSACTION_BYTES || cuts > MAX_CUTS)
            return kvg_fdb_fail(err, KVG_FDB_TRANSACTION_TOO_LARGE);
        *op_count += mutation.type < KVG_FDB_READ_CONFLICT ? parts : 0;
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

bool kvg_fdb_commit_build(kvg_fdb_scope *scope, const kvg_fdb_request *request,
                          kvg_commit_request *out, kvg_error *err)
{
    kvg_bytes mutations = request->mutations;
    size_t op_count = 0;
    if (!survey(scope->map, mutations, &op_count, err))
        return false;
    builder commit = {.scope = scope, .arena = scope->arena, .read_version = request->version};
    if ((commit.ops = KVG_NEW(commit.arena, kvg_op, op_count, err)) == NULL)
        return false;

    kvg_bytes rest = mutations;
    for (kvg_fdb_mutation mutation; kvg_fdb_mutation_next(&rest, &mutation); mutations = rest) {
        const kvg_bytes encoded = kvg_bytes_of(mutations.data, mutations.size - rest.size);
        if (!add_mutation(&commit, &mutation, encoded, err))
            return false;
    }
    *out = (kvg_commit_request){.ops = commit.ops,
                                .op_count = commit.op_count,
                                .read_version = request->version,
                                .reads = commit.reads,
                                .read_count = commit.read_count,
                                .writes = commit.writes,
                                .write_count = commit.write_count};
    return true;
}
