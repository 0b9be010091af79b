#include "protocols/tarantool/box/statement.h"

#include <stdio.h>

#include "gateway/base/text.h"
#include "gateway/ir/key.h"
#include "protocols/tarantool/box/search.h"
#include "protocols/tarantool/box/sequence.h"
#include "protocols/tarantool/box/system.h"
#include "protocols/tarantool/box/transaction.h"
#include "protocols/tarantool/box/views.h"
#include "protocols/tarantool/model/key.h"
#include "protocols/tarantool/model/terms.h"
#include "protocols/tarantool/model/tuple.h"
#include "protocols/tarantool/model/update.h"

enum { QUOTED_TUPLE_BYTES = 300 };

static bool deny(const kvg_tnt_context *context, const kvg_tnt_request *request, const char *space,
                 kvg_error *err)
{
    return kvg_tnt_deny(context->session, request->type == KVG_TNT_SELECT ? "Read" : "Write",
                        "space", space, err);
}

static uint32_t right_for(const kvg_tnt_request *request)
{
    return request->type == KVG_TNT_SELECT ? KVG_RIGHT_READ : KVG_RIGHT_WRITE;
}

bool kvg_tnt_find_target(const kvg_tnt_context *context, const kvg_tnt_request *request,
                         kvg_tnt_target *out, kvg_error *err)
{
    kvg_session *session = context->session;
    const bool named = request->space_name.data != NULL;
    kvg_bytes name = {0};
    if (named && !kvg_tnt_full_name(request->space_name, context->arena, &name, err))
        return false;
    out->info = named                    ? kvg_catalog_find(session, name)
                : request->space_id != 0 ? kvg_catalog_find_number(session, request->space_id)
                                         : NULL;
    out->space = out->info != NULL ? kvg_tnt_space_of(out->info->schema)
                                   : kvg_tnt_find_system_space(context->box, request->space_id,
                                                               request->space_name);
    if (out->space != NULL)
        return true;

    if (named ? !kvg_catalog_confirm(session, name, err)
              : !kvg_catalog_check_whole(session, KVG_LITERAL(KVG_TNT_PREFIX), err))
        return false;
    kvg_tnt_label label = kvg_tnt_label_of(request->space_name);
    if (!named)
        snprintf(label.text, sizeof label.text, "%u", request->space_id);
    const uint32_t rights =
        named ? kvg_session_rights(session, name) : kvg_session_rights_everywhere(session);
    return (rights & right_for(request)) != 0 ? kvg_tnt_fail(err, NO_SUCH_SPACE, label.text)
                                              : deny(context, request, label.text, err);
}

static bool resume_scan(const kvg_tnt_context *context, const kvg_tnt_space *space,
                        const kvg_tnt_index *index, const kvg_tnt_request *request,
                        kvg_tnt_read_mode mode, kvg_scan *scan, kvg_error *err)
{
    kvg_bytes position = request->after_position;
    if (request->after_tuple.size > 0 &&
        !kvg_tnt_tuple_position(space, index, request->after_tuple, context->arena, &position, err))
        return false;
    const bool encoded = request->after_tuple.size == 0 && mode != KVG_TNT_READ_ON;
    if ((encoded && !kvg_text_read_base64(position, context->arena, &position, err)) ||
        !kvg_range_contains(&scan->range, position))
        return kvg_tnt_fail(err, ITERATOR_POSITION);
    return kvg_range_resume(&scan->range, scan->reverse, position, context->arena, err);
}

static bool prepare_select(const kvg_tnt_context *context, const kvg_tnt_target *target,
                           const kvg_tnt_index *index, const kvg_tnt_request *request,
                           kvg_tnt_read_mode mode, kvg_op *op, kvg_error *err)
{
    const bool resumes = request->after_position.size > 0 || request->after_tuple.size > 0;
    const bool pages = resumes || request->fetch_position;
    if (mode == KVG_TNT_READ_EXACT ||
        (index->id == 0 && request->iterator == KVG_TNT_EQ && request->offset == 0 && !pages &&
         kvg_tnt_key_is_exact(index, request->key))) {
        if (!kvg_tnt_exact_key(index, request->key, context->arena, &op->key, err))
            return false;
        if (index->id == 0 && target->info != NULL)
            return true;
    }
    if (pages && index->kind == KVG_TNT_HASH && mode != KVG_TNT_READ_ON)
        return kvg_tnt_index_lacks(target->space, index, "pagination", err);

    op->kind = KVG_OP_SCAN;
    op->scan = (kvg_scan){.index = index->number, .offset = request->offset};
    if (mode == KVG_TNT_READ_COUNT) {
        op->flags = KVG_OP_COUNT | KVG_OP_NO_VALUES;
    } else {
        /* With a limit of 0 the row is dropped, but the right to read has been checked. */
        op->scan.max_rows = KVG_MAX(request->limit, 1);
        op->scan.max_bytes = KVG_TNT_MAX_REPLY_BYTES - KVG_MAX_VALUE_BYTES;
    }
    return kvg_tnt_key_range(target->space, index, request->iterator, request->key, context->arena,
                             &op->scan.range, &op->scan.reverse, err) &&
           (!resumes || resume_scan(context, target->space, index, request, mode, &op->scan, err));
}

static bool prepare_edit(const kvg_tnt_context *context, const kvg_tnt_space *space,
                         const kvg_tnt_request *request, kvg_bytes initial, kvg_op *op,
                         kvg_error *err)
{
    kvg_tnt_update *update = kvg_arena_alloc(context->arena, sizeof *update, err);
    if (update == NULL)
        return false;
    *update = (kvg_tnt_update){
        .edit = kvg_tnt_update_edit,
        .space = space,
        .operations = request->operations,
        .index_base = request->index_base,
        .max_tuple_bytes = context->box->max_tuple_bytes,
        .lenient = request->type == KVG_TNT_UPSERT,
        .initial = initial,
    };
    op->kind = KVG_OP_EDIT;
    op->edit = &update->edit;
    return true;
}

/* INSERT, REPLACE and UPSERT, which bring a tuple. */
static bool prepare_store(const kvg_tnt_context *context, const kvg_tnt_target *target,
                          const kvg_tnt_request *request, kvg_op *op, kvg_error *err)
{
    const kvg_tnt_space *space = target->space;
    kvg_arena *arena = context->arena;
    kvg_bytes tuple = request->tuple;
    if ((space->defaulted_field_count > 0 && !kvg_tnt_fill_defaults(space, &tuple, arena, err)) ||
        !kvg_tnt_check_size(tuple.size, context->box->max_tuple_bytes, err) ||
        !kvg_tnt_tuple_key(space, &space->indexes[0], tuple, arena, &op->key, err))
        return false;
    /* The engine has the model check what is stored, but an upsert's tuple may not be. */
    if (request->type == KVG_TNT_UPSERT)
        return kvg_tnt_check_format(space, tuple, arena, err) &&
               prepare_edit(context, space, request, tuple, op, err);
    op->kind = KVG_OP_PUT;
    op->put.value = tuple;
    op->guard.kind = request->type == KVG_TNT_INSERT ? KVG_GUARD_ABSENT : KVG_GUARD_NONE;
    return true;
}

static bool prepare(const kvg_tnt_context *context, const kvg_tnt_target *target,
                    const kvg_tnt_index *index, const kvg_tnt_request *request,
                    kvg_tnt_read_mode mode, kvg_op *op, kvg_error *err)
{
    *op = (kvg_op){.kind = KVG_OP_GET,
                   .collection = target->info != NULL ? target->info->collection : NULL,
                   .schema = &target->space->base};
    switch (request->type) {
    case KVG_TNT_SELECT:
        return prepare_select(context, target, index, request, mode, op, err);
    case KVG_TNT_DELETE:
        op->kind = KVG_OP_DELETE;
        op->flags = KVG_OP_RETURN_OLD;
        return kvg_tnt_exact_key(index, request->key, context->arena, &op->key, err);
    case KVG_TNT_UPDATE:
        return kvg_tnt_exact_key(index, request->key, context->arena, &op->key, err) &&
               prepare_edit(context, target->space, request, (kvg_bytes){0}, op, err);
    default:
        return prepare_store(context, target, request, op, err);
    }
}

bool kvg_tnt_prepare(const kvg_tnt_context *context, const kvg_tnt_target *target,
                     const kvg_tnt_request *request, kvg_op *op, kvg_error *err)
{
    const kvg_tnt_index *index =
        kvg_tnt_find_index(target->space, request->index_id, request->index_name, err);
    return index != NULL && index->kind < KVG_TNT_BITSET &&
           prepare(context, target, index, request, KVG_TNT_READ_ROWS, op, err);
}

static bool fail_taken(const kvg_tnt_context *context, const kvg_tnt_space *space, uint32_t number,
                       kvg_bytes holder, kvg_bytes refused, kvg_error *err)
{
    const char *name = "?"; /* One that is being built is not in this schema yet. */
    for (uint32_t i = 0; i < space->index_count; i++)
        if (space->indexes[i].number == number)
            name = space->indexes[i].name;
    kvg_buffer tuples = kvg_buffer_in(context->arena);
    if (holder.size > 0) {
        kvg_buffer_printf(&tuples, " with old tuple - ");
        kvg_tnt_print(&tuples, holder, '"', QUOTED_TUPLE_BYTES);
        kvg_buffer_printf(&tuples, " and new tuple - ");
        kvg_tnt_print(&tuples, refused, '"', QUOTED_TUPLE_BYTES);
    }
    kvg_buffer_put_byte(&tuples, '\0');
    return kvg_tnt_fail(err, TUPLE_FOUND, name, space->name,
                        tuples.failed ? "" : (const char *)tuples.data);
}

bool kvg_tnt_fail_duplicate(const kvg_tnt_context *context, const kvg_tnt_space *space,
                            kvg_collection *collection, const kvg_result *result, kvg_error *err)
{
    kvg_op holder = {.kind = KVG_OP_GET, .collection = collection, .key = result->duplicate_key};
    const bool found = kvg_run(context->session, &holder, context->arena) && holder.result.found;
    return fail_taken(context, space, result->duplicate_index,
                      found ? holder.result.record.value : (kvg_bytes){0}, result->refused_value,
                      err);
}

/* For an update that gave its tuple another key: Tarantool names the tuple that has that key, if
 * there is one. */
static void blame_holder(const kvg_tnt_context *context, const kvg_tnt_space *space,
                         const kvg_op *update, kvg_error *err)
{
    kvg_op holder = {KVG_OP_GET, .collection = update->collection};
    kvg_bytes moved;
    kvg_error unexplained;
    if (update->kind == KVG_OP_EDIT && update->collection != NULL &&
        kvg_tnt_apply((const kvg_tnt_update *)update->edit, update->result.old.value,
                      context->arena, &moved, &unexplained) &&
        kvg_tnt_tuple_key(space, &space->indexes[0], moved, context->arena, &holder.key,
                          &unexplained) &&
        kvg_run(context->session, &holder, context->arena) && holder.result.found)
        fail_taken(context, space, KVG_PRIMARY_INDEX, holder.result.record.value, moved, err);
}

static bool explain(const kvg_tnt_context *context, const kvg_tnt_target *target,
                    const kvg_tnt_request *request, const kvg_op *op, kvg_error *err)
{
    switch (op->result.error->code) {
    case KVG_EXISTS:
        return kvg_tnt_check_format(target->space, op->put.value, context->arena, err) &&
               fail_taken(context, target->space, KVG_PRIMARY_INDEX, op->result.old.value,
                          op->put.value, err);
    case KVG_DUPLICATE:
        return kvg_tnt_fail_duplicate(context, target->space, op->collection, &op->result, err);
    case KVG_DENIED:
        return deny(context, request, target->space->name, err);
    default:
        *err = *op->result.error;
        if (err->protocol_code == KVG_TNT_ER_CANT_UPDATE_PRIMARY_KEY)
            blame_holder(context, target->space, op, err);
        return false;
    }
}

static bool encode_position(kvg_bytes position, kvg_arena *arena, kvg_bytes *out, kvg_error *err)
{
    kvg_buffer text = kvg_buffer_in(arena);
    kvg_text_put_base64(&text, position);
    return kvg_buffer_finish(&text, out, err);
}

bool kvg_tnt_conclude(const kvg_tnt_context *context, const kvg_tnt_target *target,
                      const kvg_tnt_request *request, const kvg_op *op, kvg_tnt_answer *out,
                      kvg_error *err)
{
    const kvg_result *result = &op->result;
    *out = (kvg_tnt_answer){.written = result->written};
    if (result->error != NULL)
        return explain(context, target, request, op, err);
    switch (op->kind) {
    case KVG_OP_SCAN:
        if (result->more && result->count < request->limit)
            return kvg_tnt_fail_too_many(err);
        out->rows = result->rows;
        out->count =
            op->flags & KVG_OP_COUNT ? result->count : KVG_MIN(result->count, request->limit);
        return !request->fetch_position || out->count == 0 ||
               encode_position(out->rows[out->count - 1].position, context->arena, &out->position,
                               err);
    case KVG_OP_GET:
        out->count = result->found && request->limit > 0;
        out->tuple = result->record.value;
        break;
    case KVG_OP_PUT:
        out->count = 1;
        out->tuple = op->put.value;
        break;
    default:
        out->count = result->found && request->type != KVG_TNT_UPSERT &&
                     !(request->type == KVG_TNT_DELETE && target->space->vinyl);
        out->tuple = op->kind == KVG_OP_DELETE ? result->old.value : result->record.value;
    }
    return true;
}

/* Runs an update or a delete whose key is a term of a secondary index, on the record that holds
 * the term, provided that it has not changed since. */
static void run_by_term(const kvg_tnt_context *context, const kvg_tnt_index *index, kvg_op *op,
                        kvg_range term)
{
    kvg_op find = {.kind = KVG_OP_SCAN,
                   .flags = KVG_OP_NO_VALUES,
                   .collection = op->collection,
                   .schema = op->schema,
                   .scan = {.index = index->number, .range = term, .max_rows = 1}};
    if (!kvg_run(context->session, &find, context->arena) || find.result.count == 0) {
        op->result.error = find.result.error;
        return;
    }
    const kvg_row *row = &find.result.rows[0];
    op->key = row->key;
    op->guard = (kvg_guard){.kind = KVG_GUARD_VERSION, .version = row->record.version};
    kvg_run(context->session, op, context->arena);
}

static bool is_keyed(const kvg_tnt_request *request)
{
    return request->type == KVG_TNT_UPDATE || request->type == KVG_TNT_DELETE;
}

static bool in_transaction(const kvg_tnt_context *context)
{
    return context->transaction != NULL && kvg_txn_is_open(context->session);
}

/* The checks that come before any effect, so that a stranger takes no lock and moves no sequence.
 * Returns the index that the statement goes by, or NULL. */
static inline const kvg_tnt_index *admit(const kvg_tnt_context *context,
                                         const kvg_tnt_request *request, kvg_tnt_target *target,
                                         kvg_error *err)
{
    if ((in_transaction(context) && !kvg_tnt_check_transaction(context, err)) ||
        !kvg_tnt_find_target(context, request, target, err))
        return NULL;
    const kvg_tnt_space *space = target->space;
    const bool writes = request->type != KVG_TNT_SELECT;
    bool ok =
        target->info == NULL ||
        (kvg_session_rights(context->session, target->info->name) & right_for(request)) != 0 ||
        deny(context, request, space->name, err);
    if (ok && writes && context->box->read_only && !space->unreplicated)
        ok = kvg_fail_protocol(err, KVG_TNT_ER_READONLY, "%s - box.cfg.read_only is true",
                               KVG_TNT_FORMAT_READONLY);
    if (ok && space->rekeying)
        ok = context->locks ? kvg_fail(err, KVG_UNAVAILABLE,
                                       "space '%s' is being given another primary key", space->name)
                            : kvg_tnt_leave_to_lua(err);
    if (!ok || (context->locks && target->info != NULL &&
                !kvg_session_lock(context->session, target->info->collection, err)))
        return NULL;
    return writes && !is_keyed(request)
               ? kvg_tnt_find_index(space, 0, (kvg_bytes){0}, err)
               : kvg_tnt_find_index(space, request->index_id, request->index_name, err);
}

static inline bool draw_from_sequence(const kvg_tnt_context *context, const kvg_tnt_space *space,
                                      kvg_tnt_request *request, kvg_error *err)
{
    return space->sequence.name == NULL || request->type == KVG_TNT_SELECT || is_keyed(request) ||
           kvg_tnt_sequence_tuple(context, space, &request->tuple, err);
}

/* Fails only if it did not get as far as op->result. */
static inline bool run(const kvg_tnt_context *context, const kvg_tnt_target *target,
                       const kvg_tnt_index *index, kvg_op *op, kvg_error *err)
{
    kvg_range term;
    if (target->info == NULL)
        return kvg_tnt_run_on_system_space(context, target->space, index, op, err);
    if (index->id == 0 || op->kind == KVG_OP_SCAN)
        kvg_run(context->session, op, context->arena);
    else if (kvg_range_of_prefix(op->key, context->arena, &term, err))
        run_by_term(context, index, op, term);
    else
        return false;
    if (op->result.written && in_transaction(context))
        kvg_tnt_note_change(context, target->space->id, op->result.old.value,
                            op->kind == KVG_OP_DELETE ? (kvg_bytes){0} : op->result.record.value);
    return true;
}

static bool attempt(const kvg_tnt_context *context, kvg_tnt_request request, kvg_tnt_read_mode mode,
                    kvg_tnt_answer *out, kvg_error *err)
{
    kvg_tnt_target target;
    const kvg_tnt_index *index = admit(context, &request, &target, err);
    if (index == NULL)
        return false;
    if (request.type == KVG_TNT_SELECT && index->kind >= KVG_TNT_BITSET)
        return kvg_tnt_search(context, &target, index, &request, mode, out, err);
    if (request.type != KVG_TNT_SELECT && target.info != NULL &&
        kvg_tnt_is_scripted(context->box, target.space))
        return kvg_tnt_leave_to_lua(err);
    kvg_op op;
    return draw_from_sequence(context, target.space, &request, err) &&
           prepare(context, &target, index, &request, mode, &op, err) &&
           run(context, &target, index, &op, err) &&
           kvg_tnt_conclude(context, &target, &request, &op, out, err);
}

static bool keep_as_it_is(const kvg_edit *edit, kvg_edit_call *call, kvg_error *err)
{
    return true;
}

bool kvg_tnt_preview(const kvg_tnt_context *context, const kvg_tnt_request *request,
                     kvg_tnt_change *out, kvg_error *err)
{
    /* An edit, since the writer may have no right to read. */
    static const kvg_edit LOOK = {"tarantool preview", keep_as_it_is};
    kvg_tnt_request filled = *request;
    kvg_tnt_target target;
    const kvg_tnt_index *index = admit(context, request, &target, err);
    kvg_op op;
    if (index == NULL || !draw_from_sequence(context, target.space, &filled, err) ||
        !prepare(context, &target, index, &filled, KVG_TNT_READ_ROWS, &op, err))
        return false;
    kvg_op look = {KVG_OP_EDIT, 0, op.collection, op.schema, .key = op.key, .edit = &LOOK};
    if (!run(context, &target, index, &look, err) ||
        !kvg_tnt_conclude(context, &target, request, &look, &(kvg_tnt_answer){0}, err))
        return false;

    *out = (kvg_tnt_change){.old = look.result.old.value};
    kvg_edit_call call = {look.key, look.result.found ? &look.result.old : NULL,
                          .arena = context->arena};
    if (op.kind == KVG_OP_EDIT && !op.edit->apply(op.edit, &call, err))
        return false;
    if (op.kind != KVG_OP_DELETE)
        out->new = op.kind == KVG_OP_PUT         ? op.put.value
                   : call.action == KVG_EDIT_PUT ? call.value
                                                 : out->old;
    return true;
}

bool kvg_tnt_make_change(const kvg_tnt_context *context, uint32_t space_id, kvg_tnt_change change,
                         kvg_error *err)
{
    const kvg_tnt_request request = {
        .type = change.old.size > 0 ? KVG_TNT_REPLACE : KVG_TNT_INSERT,
        .space_id = space_id,
        .tuple = change.new.size > 0 ? change.new : change.old,
    };
    kvg_tnt_target target;
    const kvg_tnt_index *index = admit(context, &request, &target, err);
    kvg_op op;
    kvg_bytes old_key;
    if (index == NULL || !prepare(context, &target, index, &request, KVG_TNT_READ_ROWS, &op, err))
        return false;
    if (change.old.size > 0 &&
        !(kvg_tnt_tuple_key(target.space, index, change.old, context->arena, &old_key, err) &&
          (kvg_bytes_equal(old_key, op.key) ||
           kvg_tnt_fail(err, CANT_UPDATE_PRIMARY_KEY, target.space->name))))
        return false;
    if (change.new.size == 0)
        op.kind = KVG_OP_DELETE;
    return run(context, &target, index, &op, err) &&
           kvg_tnt_conclude(context, &target, &request, &op, &(kvg_tnt_answer){0}, err);
}

bool kvg_tnt_execute(const kvg_tnt_context *context, const kvg_tnt_request *request,
                     kvg_tnt_read_mode mode, kvg_tnt_answer *out, kvg_error *err)
{
    /* Each retry follows someone else's commit, so the bound is only for bad luck. */
    enum { MAX_ATTEMPTS = 1000 };
    const kvg_arena_mark mark = kvg_arena_save(context->arena);
    for (unsigned tries = 1; !attempt(context, *request, mode, out, err); tries++) {
        if (tries == MAX_ATTEMPTS ||
            (err->code != KVG_SCHEMA_CHANGED && err->code != KVG_OTHER_VERSION))
            return false;
        kvg_arena_rewind(context->arena, mark);
    }
    return true;
}
