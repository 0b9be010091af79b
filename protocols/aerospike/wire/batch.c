#include "protocols/aerospike/wire/batch.h"

#include "protocols/aerospike/wire/draft.h"

enum { BATCH_HEAD_BYTES = 5, ROW_HEAD_BYTES = 4 + KVG_AS_DIGEST_BYTES + 1 };
enum { OPTION_INLINE = 0x01, OPTION_ANSWER_ALL = 0x04 };
enum {
    SHAPE_REPEAT = 0x01,
    SHAPE_THREE_FLAGS = 0x02,
    SHAPE_GENERATION = 0x04,
    SHAPE_TTL = 0x08,
    SHAPE_FOURTH_FLAG = 0x10,
};

static kvg_as_field_type field_type_of(const kvg_as_message *message)
{
    return kvg_as_message_has(message, KVG_AS_FIELD_BATCH) ? KVG_AS_FIELD_BATCH
                                                           : KVG_AS_FIELD_BATCH_WITH_SETS;
}

bool kvg_as_batch_open(const kvg_as_message *message, kvg_as_batch *out, kvg_error *err)
{
    const kvg_bytes field = kvg_as_message_field(message, field_type_of(message));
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
    if (!(shape & SHAPE_REPEAT)) {
        const size_t size = 1 + batch->rest.size;
        if (!read_request(&batch->rest, shape, &batch->request, err))
            return false;
        batch->form = kvg_bytes_of(head + ROW_HEAD_BYTES - 1, size - batch->rest.size);
    }
    batch->row = kvg_load_be32(head);
    batch->request.digest = kvg_bytes_of(head + 4, KVG_AS_DIGEST_BYTES);
    batch->rows_left--;
    return true;
}

void kvg_as_batch_add(kvg_as_batch_draft *draft, uint32_t row, kvg_bytes digest, kvg_bytes form)
{
    if (draft->row_count++ == 0)
        kvg_buffer_extend(&draft->field, BATCH_HEAD_BYTES);
    kvg_buffer_put_be32(&draft->field, row);
    kvg_buffer_put(&draft->field, digest);
    if (form.data == draft->last_form)
        kvg_buffer_put_byte(&draft->field, SHAPE_REPEAT);
    else
        kvg_buffer_put(&draft->field, form);
    draft->last_form = form.data;
}

bool kvg_as_batch_form(const kvg_as_message *request, kvg_arena *arena, kvg_bytes *out,
                       kvg_error *err)
{
    const bool writes = request->flags & KVG_AS_WRITE;
    kvg_buffer form = kvg_buffer_in(arena);
    kvg_buffer_put_byte(&form, SHAPE_THREE_FLAGS | SHAPE_TTL | (writes ? SHAPE_GENERATION : 0));
    for (unsigned i = 0; i < 3; i++)
        kvg_buffer_put_byte(&form, (uint8_t)(request->flags >> 8 * i));
    if (writes)
        kvg_buffer_put_be16(&form, 0);
    kvg_buffer_put_be32(&form, request->ttl);
    kvg_buffer_put_be16(&form, 2 + (request->key.size > 0));
    kvg_buffer_put_be16(&form, (uint16_t)request->op_count);
    kvg_as_field_put(&form, KVG_AS_FIELD_NAMESPACE, request->namespace);
    kvg_as_field_put(&form, KVG_AS_FIELD_SET, request->set);
    if (request->key.size > 0)
        kvg_as_field_put(&form, KVG_AS_FIELD_KEY, request->key);
    kvg_buffer_put(&form, request->ops);
    return kvg_buffer_finish(&form, out, err);
}

bool kvg_as_batch_finish(kvg_as_batch_draft *draft, const kvg_as_message *like, kvg_bytes *frame,
                         kvg_error *err)
{
    kvg_bytes rows;
    if (!kvg_buffer_finish(&draft->field, &rows, err))
        return false;
    const kvg_as_field_type type = like != NULL ? field_type_of(like) : KVG_AS_FIELD_BATCH;
    kvg_store_be32(draft->field.data, draft->row_count);
    draft->field.data[4] =
        like != NULL ? kvg_as_message_field(like, type).data[4] : OPTION_INLINE | OPTION_ANSWER_ALL;
    kvg_buffer out = kvg_buffer_in(draft->field.arena);
    kvg_as_draft message =
        kvg_as_draft_begin(&out, like != NULL ? like : &(kvg_as_message){.flags = KVG_AS_BATCH});
    message.head.flags &= ~(uint32_t)KVG_AS_WANTS_COMPRESSION;
    if (like != NULL && kvg_as_message_has(like, KVG_AS_FIELD_FILTER))
        kvg_as_draft_field(&message, KVG_AS_FIELD_FILTER,
                           kvg_as_message_field(like, KVG_AS_FIELD_FILTER));
    kvg_as_draft_field(&message, type, rows);
    return kvg_as_draft_end(&message, NULL, frame, err);
}
