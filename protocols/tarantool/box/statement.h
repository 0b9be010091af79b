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
    KVG_TNT_READ_ON,    /* `after_tuple` works in a HASH index too. */
} kvg_tnt_read_mode;

typedef struct {
    uint64_t count;
    const kvg_row *rows; /* NULL if there is at most the one `tuple`. */
    kvg_bytes tuple;
    kvg_bytes position; /* Of the last row, if the request asked for it. */
} kvg_tnt_answer;

static inline kvg_bytes kvg_tnt_answer_tuple(const kvg_tnt_answer *answer, size_t at)
{
    return answer->rows != NULL ? answer->rows[at].record.value : answer->tuple;
}

/* The space that the request names. A missing one is reported only to a user who could have used
 * it. */
bool kvg_tnt_find_target(const kvg_tnt_context *context, const kvg_tnt_request *request,
                         kvg_tnt_target *out, kvg_error *err);

static inline bool kvg_tnt_is_single(const kvg_tnt_target *target, const kvg_tnt_request *request)
{
    return target->info != NULL &&
           (request->type == KVG_TNT_SELECT ||
            (request->index_id == 0 && request->index_name.data == NULL &&
             (target->space->sequence.name == NULL || request->type == KVG_TNT_UPDATE ||
              request->type == KVG_TNT_DELETE)));
}

/* Has no effects. `op` borrows from the request's packet. */
bool kvg_tnt_prepare(const kvg_tnt_context *context, const kvg_tnt_target *target,
                     const kvg_tnt_request *request, kvg_op *op, kvg_error *err);

/* Turns the result into tuples, or into Tarantool's error. May park to word an error. */
bool kvg_tnt_conclude(const kvg_tnt_context *context, const kvg_tnt_target *target,
                      const kvg_tnt_request *request, const kvg_op *op, kvg_tnt_answer *out,
                      kvg_error *err);

bool kvg_tnt_execute(const kvg_tnt_context *context, const kvg_tnt_request *request,
                     kvg_tnt_read_mode mode, kvg_tnt_answer *out, kvg_error *err);

/* Fails with the error for a result of KVG_DUPLICATE. */
bool kvg_tnt_fail_duplicate(const kvg_tnt_context *context, const kvg_tnt_space *space,
                            kvg_collection *collection, const kvg_result *result, kvg_error *err);
