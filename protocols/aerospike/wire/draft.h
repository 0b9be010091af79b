/* draft.h: the client's side of messages: writing requests, and reading what a server answers. */
#pragma once

#include "protocols/aerospike/wire/message.h"

/* A frame that is being appended to `out`: fields first, and then ops. */
typedef struct {
    kvg_buffer *out;
    size_t start;
    kvg_as_reply head; /* A request's has the layout of a reply's. */
} kvg_as_draft;

/* Takes the flags, generation, TTL and time-out of `like`. */
kvg_as_draft kvg_as_draft_begin(kvg_buffer *out, const kvg_as_message *like);
void kvg_as_draft_field(kvg_as_draft *draft, kvg_as_field_type type, kvg_bytes data);
/* A field of 8 bytes. */
void kvg_as_draft_number(kvg_as_draft *draft, kvg_as_field_type type, uint64_t number);
/* A scan's id, which is new each time, and a run of partitions for it to read. */
void kvg_as_draft_task(kvg_as_draft *draft);
void kvg_as_draft_partitions(kvg_as_draft *draft, unsigned first, unsigned count);
/* The fields of `from`, but for the types that have a bit in `left_out`. */
void kvg_as_draft_copy_fields(kvg_as_draft *draft, const kvg_as_message *from, uint64_t left_out);
/* Appends the ops of `from`, unless that is NULL, and lends the frame. */
bool kvg_as_draft_end(kvg_as_draft *draft, const kvg_as_message *from, kvg_bytes *frame,
                      kvg_error *err);

/* The frame of a request about one record, which may be a batch's row. `filter`, unless it is
 * empty, is added to it. */
bool kvg_as_draft_single(const kvg_as_message *request, kvg_bytes filter, kvg_arena *arena,
                         kvg_bytes *frame, kvg_error *err);

void kvg_as_op_put(kvg_buffer *out, const kvg_as_op *op);

#define KVG_AS_FIELD_BIT(type) (UINT64_C(1) << (type))

/* In a scan's answer: the message is about the partition that its generation names. A server
 * refuses a scan that lacks it, as that client would wait for one about every partition. */
enum { KVG_AS_PARTITION_DONE = 1 << 18 };

/* One message from a server. It borrows from the frame. */
typedef struct {
    kvg_bytes whole;
    kvg_as_result result;
    uint32_t row;
    uint32_t void_time;
    kvg_as_message message; /* Its flags, generation, fields and ops. */
} kvg_as_answer;

/* Takes the first message from a frame's body. Fails with KVG_INVALID. */
bool kvg_as_answer_next(kvg_bytes *body, kvg_as_answer *out, kvg_error *err);

/* A frame of the reply to a batch or a scan. */
typedef struct {
    kvg_bytes rows;      /* The messages before `end`. */
    size_t record_count; /* Those of them that are not about a partition. */
    /* The one that is marked as the last, or at which a scan's client stops. Zeroed for none. */
    kvg_as_answer end;
} kvg_as_rows;

bool kvg_as_rows_read(kvg_bytes frame, bool is_batch, kvg_as_rows *out, kvg_error *err);
