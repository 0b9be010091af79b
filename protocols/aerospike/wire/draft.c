#include "protocols/aerospike/wire/draft.h"

#include <stdlib.h>

kvg_as_draft kvg_as_draft_begin(kvg_buffer *out, const kvg_as_message *like)
{
    const size_t start = kvg_as_frame_begin(out);
    kvg_as_reply_begin(out);
    return (kvg_as_draft){out,
                          start,
                          {.flags = like->flags,
                           .generation = like->generation,
                           .void_time = like->ttl,
                           .row = like->timeout_ms}};
}

void kvg_as_draft_field(kvg_as_draft *draft, kvg_as_field_type type, kvg_bytes data)
{
    kvg_as_field_put(draft->out, (uint8_t)type, data);
    draft->head.field_count++;
}

void kvg_as_draft_number(kvg_as_draft *draft, kvg_as_field_type type, uint64_t number)
{
    uint8_t data[sizeof number];
    kvg_store_be64(data, number);
    kvg_as_draft_field(draft, type, kvg_bytes_of(data, sizeof data));
}

void kvg_as_draft_task(kvg_as_draft *draft)
{
    uint64_t id;
    arc4random_buf(&id, sizeof id);
    kvg_as_draft_number(draft, KVG_AS_FIELD_TASK, id >> 1 | 1);
}

void kvg_as_draft_partitions(kvg_as_draft *draft, unsigned first, unsigned count)
{
    kvg_as_field_put_head(draft->out, KVG_AS_FIELD_PARTITIONS, count * sizeof(uint16_t));
    for (unsigned i = 0; i < count; i++)
        kvg_buffer_put_le16(draft->out, (uint16_t)(first + i));
    draft->head.field_count++;
}

void kvg_as_draft_copy_fields(kvg_as_draft *draft, const kvg_as_message *from, uint64_t left_out)
{
    uint8_t type;
    for (kvg_bytes rest = from->fields, data; kvg_as_field_next(&rest, &type, &data);)
        if (type >= 64 || !(left_out >> type & 1))
            kvg_as_draft_field(draft, type, data);
}

bool kvg_as_draft_end(kvg_as_draft *draft, const kvg_as_message *from, kvg_bytes *frame,
                      kvg_error *err)
{
    if (draft->head.field_count > UINT16_MAX)
        return kvg_fail(err, KVG_INVALID, "the request has too many fields");
    if (from != NULL) {
        kvg_buffer_put(draft->out, from->ops);
        draft->head.op_count = from->op_count;
    }
    kvg_as_reply_end(draft->out, draft->start + KVG_AS_FRAME_HEAD_BYTES, &draft->head);
    kvg_as_frame_end(draft->out, draft->start, KVG_AS_FRAME_MESSAGE);
    if (!kvg_buffer_finish(draft->out, frame, err))
        return false;
    *frame = kvg_bytes_after(*frame, draft->start);
    return true;
}

bool kvg_as_draft_single(const kvg_as_message *request, kvg_bytes filter, kvg_arena *arena,
                         kvg_bytes *frame, kvg_error *err)
{
    kvg_buffer out = kvg_buffer_in(arena);
    kvg_as_draft draft = kvg_as_draft_begin(&out, request);
    draft.head.flags &= ~(uint32_t)(KVG_AS_WANTS_COMPRESSION | KVG_AS_BATCH);
    kvg_as_draft_field(&draft, KVG_AS_FIELD_DIGEST, request->digest);
    if (filter.size > 0)
        kvg_as_draft_field(&draft, KVG_AS_FIELD_FILTER, filter);
    kvg_as_draft_copy_fields(&draft, request, KVG_AS_FIELD_BIT(KVG_AS_FIELD_DIGEST));
    return kvg_as_draft_end(&draft, request, frame, err);
}

void kvg_as_op_put(kvg_buffer *out, const kvg_as_op *op)
{
    const uint8_t head[] = {op->code, op->particle_type, 0, (uint8_t)op->name.size};
    kvg_buffer_put_be32(out, (uint32_t)(sizeof head + op->name.size + op->particle.size));
    kvg_buffer_put(out, kvg_bytes_of(head, sizeof head));
    kvg_buffer_put(out, op->name);
    kvg_buffer_put(out, op->particle);
}

bool kvg_as_answer_next(kvg_bytes *body, kvg_as_answer *out, kvg_error *err)
{
    const kvg_as_message *message = &out->message;
    if (!kvg_as_message_read(*body, &out->message, err))
        return false;
    out->whole = kvg_bytes_of(body->data,
                              KVG_AS_MESSAGE_HEAD_BYTES + message->fields.size + message->ops.size);
    out->result = body->data[KVG_AS_RESULT_AT];
    out->row = message->timeout_ms;
    out->void_time = message->ttl;
    *body = kvg_bytes_after(*body, out->whole.size);
    return true;
}

bool kvg_as_rows_read(kvg_bytes frame, bool is_batch, kvg_as_rows *out, kvg_error *err)
{
    kvg_bytes rest = kvg_as_frame_body(frame);
    *out = (kvg_as_rows){.rows = kvg_bytes_of(rest.data, 0)};
    for (kvg_as_answer next; rest.size > 0; out->rows.size += next.whole.size) {
        if (!kvg_as_answer_next(&rest, &next, err))
            return false;
        const bool is_record = !(next.message.flags & KVG_AS_PARTITION_DONE);
        if (next.message.flags & KVG_AS_LAST ||
            (!is_batch && is_record && next.result != KVG_AS_OK)) {
            out->end = next;
            break;
        }
        out->record_count += is_record;
    }
    return true;
}
