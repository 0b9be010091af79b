#include "protocols/aerospike/wire/batch.h"

enum { BATCH_HEAD_BYTES = 5, ROW_HEAD_BYTES = 4 + KVG_AS_DIGEST_BYTES + 1 };
enum { OPTION_ANSWER_ALL = 0x04 };
enum {
    SHAPE_REPEAT = 0x01,
    SHAPE_THREE_FLAGS = 0x02,
    SHAPE_GENERATION = 0x04,
    SHAPE_TTL = 0x08,
    SHAPE_FOURTH_FLAG = 0x10,
};

bool kvg_as_batch_open(const kvg_as_message *message, kvg_as_batch *out, kvg_error *err)
{
    const kvg_bytes field = kvg_as_message_field(
        message, kvg_as_message_has(message, KVG_AS_FIELD_BATCH) ? KVG_AS_FIELD_BATCH
                                                                 : KVG_AS_FIELD_BATCH_WITH_SETS);
    if (field.size < BATCH_HEAD_BYTES || kvg_load_be32(field.data) == 0)
        return kvg_fail(err, KVG_INVALID, "the batch has no rows");
    *out = (kvg_as_batch){
        .rows_left = kvg_load_be32(field.data),
        .stops_at_error = !(field.data[4] & OPTION_ANSWER_ALL),
        .request = {.timeout_ms = message->timeout_ms},
        .rest = kvg_bytes_after(field, BATCH_HEAD_BYTES),
    };
    return true;
}

static bool read_request(kvg_bytes *in, uint8_t shape, kvg_as_message *out, kvg_error *err)
{
    const size_t flag_bytes = shape & SHAPE_THREE_FLAGS ? (shape & SHAPE_FOURTH_FLAG ? 4 : 3) : 1;
    const size_t generation_bytes = shape & SHAPE_GENERATION ? 2 : 0;
    const size_t ttl_bytes = shape & SHAPE_TTL ? 4 : 0;
    if (in->size < flag_bytes + generation_bytes + ttl_bytes)
        return kvg_fail(err, KVG_INVALID, "a batch row is cut short");

    *out = (kvg_as_message){.timeout_ms = out->timeout_ms};
    for (size_t i = 0; i < flag_bytes; i++)
        out->flags |= (uint32_t)in->data[i] << 8 * i;
    if (generation_bytes > 0)
        out->generation = kvg_load_be16(in->data + flag_bytes);
    if (ttl_bytes > 0)
        out->ttl = kvg_load_be32(in->data + flag_bytes + generation_bytes);
    *in = kvg_bytes_after(*in, flag_bytes + generation_bytes + ttl_bytes);
    return kvg_as_message_read_contents(in, out, err);
}

bool kvg_as_batch_next(kvg_as_batch *batch, kvg_error *err)
{
    if (batch->rest.size < ROW_HEAD_BYTES)
        return kvg_fail(err, KVG_INVALID, "the batch has fewer rows than it announces");
    const uint8_t *head = batch->rest.data;
    const uint8_t shape = head[ROW_HEAD_BYTES - 1];
    batch->rest = kvg_bytes_after(batch->rest, ROW_HEAD_BYTES);
    if (!(shape & SHAPE_REPEAT) && !read_request(&batch->rest, shape, &batch->request, err))
        return false;
    batch->row = kvg_load_be32(head);
    batch->request.digest = kvg_bytes_of(head + 4, KVG_AS_DIGEST_BYTES);
    batch->rows_left--;
    return true;
}
