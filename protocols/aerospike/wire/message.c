#include "protocols/aerospike/wire/message.h"

enum { COUNTS_BYTES = 4 };

/* The Go client counts a batch's filter in the size of the field that holds its rows. That field
 * ends the message, and its rows say where they end, so the original does not mind. */
static bool next_field(kvg_bytes *in, uint8_t *type, kvg_bytes *data)
{
    enum { HEAD_BYTES = 5 };
    if (kvg_as_field_next(in, type, data))
        return true;
    if (in->size < HEAD_BYTES)
        return false;
    *type = in->data[HEAD_BYTES - 1];
    *data = kvg_bytes_after(*in, HEAD_BYTES);
    *in = kvg_bytes_after(*in, in->size);
    return *type == KVG_AS_FIELD_BATCH || *type == KVG_AS_FIELD_BATCH_WITH_SETS;
}

bool kvg_as_message_read_contents(kvg_bytes *in, kvg_as_message *out, kvg_error *err)
{
    if (in->size < COUNTS_BYTES)
        return kvg_fail(err, KVG_INVALID, "the message is cut short");
    const unsigned field_count = kvg_load_be16(in->data);
    out->op_count = kvg_load_be16(in->data + 2);
    *in = kvg_bytes_after(*in, COUNTS_BYTES);

    out->fields = *in;
    for (unsigned i = 0; i < field_count; i++) {
        uint8_t type;
        kvg_bytes data;
        if (!next_field(in, &type, &data))
            return kvg_fail(err, KVG_INVALID, "field %u runs past the end of the message", i + 1);
        if (type < 64)
            out->present |= UINT64_C(1) << type;
        if (type == KVG_AS_FIELD_NAMESPACE)
            out->namespace = data;
        else if (type == KVG_AS_FIELD_SET)
            out->set = data;
        else if (type == KVG_AS_FIELD_KEY)
            out->key = data;
        else if (type == KVG_AS_FIELD_DIGEST)
            out->digest = data;
    }
    out->fields.size -= in->size;

    out->ops = *in;
    for (unsigned i = 0; i < out->op_count; i++) {
        kvg_as_op op;
        if (!kvg_as_op_next(in, &op))
            return kvg_fail(err, KVG_INVALID, "op %u runs past the end of the message", i + 1);
    }
    out->ops.size -= in->size;
    return true;
}

bool kvg_as_message_read(kvg_bytes body, kvg_as_message *out, kvg_error *err)
{
    *out = (kvg_as_message){0};
    if (body.size < KVG_AS_MESSAGE_HEAD_BYTES || body.data[0] != KVG_AS_MESSAGE_HEAD_BYTES)
        return kvg_fail(err, KVG_INVALID, "the message has no valid header");
    out->flags = kvg_load_le32(body.data + 1);
    out->generation = kvg_load_be32(body.data + 6);
    out->ttl = kvg_load_be32(body.data + 10);
    out->timeout_ms = kvg_load_be32(body.data + 14);
    body = kvg_bytes_after(body, KVG_AS_MESSAGE_HEAD_BYTES - COUNTS_BYTES);
    return kvg_as_message_read_contents(&body, out, err);
}

kvg_bytes kvg_as_message_field(const kvg_as_message *message, kvg_as_field_type type)
{
    kvg_bytes rest = message->fields, data;
    uint8_t found;
    while (next_field(&rest, &found, &data))
        if (found == type)
            return data;
    return (kvg_bytes){0};
}

uint64_t kvg_as_message_number(const kvg_as_message *message, kvg_as_field_type type)
{
    const kvg_bytes field = kvg_as_message_field(message, type);
    return field.size == 8   ? kvg_load_be64(field.data)
           : field.size == 4 ? kvg_load_be32(field.data)
           : field.size == 1 ? field.data[0]
                             : 0;
}

bool kvg_as_message_check_distinct(const kvg_as_message *message, kvg_error *err)
{
    kvg_bytes rest = message->fields, data;
    uint64_t seen = 0;
    for (uint8_t type; next_field(&rest, &type, &data); seen |= (uint64_t)(type < 64) << type % 64)
        if (type < 64 && seen >> type & 1)
            return kvg_fail(err, KVG_INVALID, "the request has two fields of type %d", type);
    return true;
}

bool kvg_as_message_check_features(const kvg_as_message *message, kvg_error *err)
{
    if (message->flags & KVG_AS_TRANSACTION_STEP ||
        kvg_as_message_has(message, KVG_AS_FIELD_TRANSACTION) ||
        kvg_as_message_has(message, KVG_AS_FIELD_RECORD_VERSION))
        return kvg_as_fail_unsupported(err, "multi-record transactions");
    return true;
}

void kvg_as_reply_end(kvg_buffer *out, size_t start, const kvg_as_reply *reply)
{
    if (out->failed)
        return;
    uint8_t *head = out->data + start;
    head[0] = KVG_AS_MESSAGE_HEAD_BYTES;
    kvg_store_le32(head + 1, reply->flags);
    head[KVG_AS_RESULT_AT] = (uint8_t)reply->result;
    kvg_store_be32(head + 6, reply->generation);
    kvg_store_be32(head + 10, reply->void_time);
    kvg_store_be32(head + KVG_AS_ROW_AT, reply->row);
    kvg_store_be16(head + 18, (uint16_t)reply->field_count);
    kvg_store_be16(head + 20, (uint16_t)reply->op_count);
}
