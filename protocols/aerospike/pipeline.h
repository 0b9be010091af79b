/* pipeline.h: requests about one record each, gathered so that the engine runs them together.
 *
 * They are answered in the order that they were added. A pipeline lives on its fiber's stack, for
 * one call of serve(). */
#pragma once

#include "protocols/aerospike/client.h"
#include "protocols/aerospike/model/key.h"
#include "protocols/aerospike/model/operate.h"

/* What an operation borrows, and what its reply needs. */
typedef struct {
    kvg_as_message request;
    const kvg_as_exp *filter;
    uint32_t row;
    uint8_t key[KVG_AS_KEY_BYTES];
    union {
        kvg_as_operate operate;
        kvg_as_udf udf;
    };
} kvg_as_command;

/* Makes `op` the edit that runs the command's UDF, or without a library its ops. */
static inline bool kvg_as_command_plan_edit(kvg_as_command *command, const kvg_as_library *library,
                                            kvg_as_udf_pool *pool, kvg_op *op, kvg_error *err)
{
    op->kind = KVG_OP_EDIT;
    op->edit = library != NULL ? &command->udf.edit : &command->operate.edit;
    if (library != NULL)
        return kvg_as_udf_edit(&command->request, command->filter, library, pool, &command->udf,
                               err);
    command->operate = kvg_as_operate_edit(&command->request, command->filter);
    return true;
}

typedef struct {
    kvg_as_client *client;
    kvg_arena *arena;
    kvg_arena_mark mark; /* The arena goes back to this at each flush. */

    bool in_batch;          /* Replies share frames. */
    bool stops_at_error;    /* As in kvg_as_batch. */
    kvg_error *stopped_for; /* Where to keep that error. */
    bool stopped;
    kvg_bytes batch_filter; /* For the rows that have none of their own. */
    size_t frame;           /* As in kvg_as_client_begin_frame, */
    uint32_t frame_flags;   /* and kvg_as_client_end_frame. */

    /* About the gathered commands. */
    size_t count;
    bool searches_sets;  /* One of them may turn out to be about another set's record. */
    bool set_is_settled; /* The last one's digest did not have to be looked for in other sets. */
    bool wants_all_copies;
    uint64_t now_us;         /* When they ran. */
    kvg_bytes filter_source; /* The last that was compiled, which a batch's rows share. */
    const kvg_as_exp *filter;
    kvg_as_library *library; /* Held for their UDFs. */
    kvg_as_command commands[KVG_BATCH_OPS];
    kvg_op ops[KVG_BATCH_OPS];
} kvg_as_pipeline;

void kvg_as_pipeline_init(kvg_as_pipeline *pipeline, kvg_as_client *client, kvg_arena *arena);

/* `request` has a digest, and its bytes last until the next flush. `row` goes in its reply. */
void kvg_as_pipeline_add(kvg_as_pipeline *pipeline, const kvg_as_message *request, uint32_t row);

/* Runs and answers all that was added. */
void kvg_as_pipeline_flush(kvg_as_pipeline *pipeline);

/* batch.c: answers a batch. The pipeline is empty before and after. */
void kvg_as_pipeline_serve_batch(kvg_as_pipeline *pipeline, const kvg_as_message *request);
