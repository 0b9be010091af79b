/* statement.h: SELECT, INSERT, REPLACE, UPDATE, UPSERT and DELETE, as operations of the engine.
 *
 * kvg_tnt_execute does any statement. Most are a single operation, and a caller with many of those
 * on one space takes the steps itself, to run them as a batch:
 *
 *   find_target -> is_single? -> prepare -> (kvg_run_batch) -> conclude */
#pragma once

#include "protocols/tarantool/box/box.h"

typedef struct {
    const kvg_tnt_space *space;
    const kvg_collection_info *info; /* NULL for a system space. */
} kvg_tnt_target;

/* What Lua's methods ask of a SELECT, beyond what the wire can say. */
typedef enum {
    KVG_TNT_READ_ROWS,
    KVG_TNT_READ_EXACT, /* The key must name one tuple. */
    KVG_TNT_READ_COUNT, /* Only answer.count is set. */
    KVG_TNT_READ_ON,    /* A position works in a HASH index too, and is not in base64. */
} kvg_tnt_read_mode;

typedef struct {
    uint64_t count;
    const kvg_row *rows; /* NULL if there is at most the one `tuple`. */
    kvg_bytes tuple;
    kvg_bytes position; /* Of the last row, if the request asked for it. */
    bool written;
} kvg_tnt_answer;

static inline kvg_bytes kvg_tnt_answer_tuple(const kvg_tnt_answer *answer, size_t at)
{
    return answer->rows != NULL ? answer->rows[at].record.value : answer->tuple;
}

static inline void kvg_tnt_put_answer(kvg_buffer *out, kvg_tnt_reply_to to,
                                      const kvg_tnt_answer *answer)
{
    size_t size = 0;
    for (size_t i = 0; i < answer->count; i++)
        size += kvg_tnt_answer_tuple(answer, i).size;
    uint8_t *at = kvg_tnt_put_data(out, to, answer->count, size, answer->position);
    for (size_t i = 0; at != NULL && i < answer->count; i++)
        at = kvg_bytes_copy(at, kvg_tnt_answer_tuple(answer, i));
}

/* The failure of a statement that has done nothing, as only Lua can do it. No statement has a
 * guard's filter, so that code is free. */
#define kvg_tnt_leave_to_lua(err) kvg_fail(err, KVG_FILTERED, "the statement needs Lua")
static inline bool kvg_tnt_needs_lua(const kvg_error *err)
{
    return err->code == KVG_FILTERED;
}

#define kvg_tnt_fail_too_many(err)                                                                 \
    kvg_fail(err, KVG_TOO_LARGE, "a select may return at most %d bytes", KVG_TNT_MAX_REPLY_BYTES)

/* Whether Lua takes part in its writes. */
static inline bool kvg_tnt_is_scripted(const kvg_tnt_box *box, const kvg_tnt_space *space)
{
    return space->scripted || box->has_triggers[space->id % KVG_TNT_TRIGGER_SLOTS];
}

/* The space that the request names. A missing one is reported only to a user who could have used
 * it. */
bool kvg_tnt_find_target(const kvg_tnt_context *context, const kvg_tnt_request *request,
                         kvg_tnt_target *out, kvg_error *err);

static inline bool kvg_tnt_is_single(const kvg_tnt_box *box, const kvg_tnt_target *target,
                                     const kvg_tnt_request *request)
{
    return target->info != NULL && !target->space->rekeying &&
           (request->type == KVG_TNT_SELECT ||
            (request->index_id == 0 && request->index_name.data == NULL && !box->read_only &&
             !kvg_tnt_is_scripted(box, target->space) &&
             (target->space->sequence.name == NULL || request->type == KVG_TNT_UPDATE ||
              request->type == KVG_TNT_DELETE)));
}

/* Has no effects. `op` borrows from the request's packet. It also fails for a search (search.h). */
bool kvg_tnt_prepare(const kvg_tnt_context *context, const kvg_tnt_target *target,
                     const kvg_tnt_request *request, kvg_op *op, kvg_error *err);

/* Turns the result into tuples, or into Tarantool's error. May park to word an error. */
bool kvg_tnt_conclude(const kvg_tnt_context *context, const kvg_tnt_target *target,
                      const kvg_tnt_request *request, const kvg_op *op, kvg_tnt_answer *out,
                      kvg_error *err);

bool kvg_tnt_execute(const kvg_tnt_context *context, const kvg_tnt_request *request,
                     kvg_tnt_read_mode mode, kvg_tnt_answer *out, kvg_error *err);

/* A write to a scripted space is these two, in a transaction, with Lua's say in between. An absent
 * tuple is empty. */
typedef struct {
    kvg_bytes old, new;
} kvg_tnt_change;

bool kvg_tnt_preview(const kvg_tnt_context *context, const kvg_tnt_request *request,
                     kvg_tnt_change *out, kvg_error *err);
bool kvg_tnt_make_change(const kvg_tnt_context *context, uint32_t space_id, kvg_tnt_change change,
                         kvg_error *err);

/* Fails with the error for a result of KVG_DUPLICATE. */
bool kvg_tnt_fail_duplicate(const kvg_tnt_context *context, const kvg_tnt_space *space,
                            kvg_collection *collection, const kvg_result *result, kvg_error *err);
