#include "protocols/aerospike/wire/draft.h"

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
