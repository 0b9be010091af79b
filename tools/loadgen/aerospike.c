/* aerospike.c: single-record messages on the set test/bench, whose values are in the bin "v".
 *
 *   | version, type, size: 8 | header: 22 | fields: size, type, bytes | operations on bins | */
#include "tools/loadgen/record.h"
#include "tools/loadgen/workload.h"

enum { FRAME_BYTES = 8, HEADER_BYTES = 22, DIGEST_BYTES = 20, KEY_FIELDS = 3 };
enum { AT_RESULT = 5, AT_GENERATION = 6, AT_FIELD_COUNT = 18, AT_OPERATION_COUNT = 20 };
enum { INFO1_READ_ALL = 1 | 2, INFO2_WRITE = 1, OPERATION_WRITE = 2, PARTICLE_BLOB = 4 };
enum {
    FIELD_NAMESPACE = 0,
    FIELD_SET = 1,
    FIELD_DIGEST = 4,
    FIELD_MODULE = 30,
    FIELD_FUNCTION = 31,
    FIELD_ARGUMENTS = 32,
};
#define MESSAGE_FRAME (UINT64_C(0x0203) << 48)
#define FRAME_SIZE_MASK ((UINT64_C(1) << 48) - 1)

static void put_field(kvg_buffer *out, uint8_t type, kvg_bytes bytes)
{
    kvg_buffer_put_be32(out, (uint32_t)bytes.size + 1);
    kvg_buffer_put_byte(out, type);
    kvg_buffer_put(out, bytes);
}

typedef struct {
    uint8_t info1, info2;
    uint16_t more_fields, operations;
} shape;

/* Writes up to the key's fields, and returns where the message starts. */
static size_t begin(const load_request *request, shape message, kvg_buffer *out)
{
    const size_t start = out->size;
    uint8_t head[FRAME_BYTES + HEADER_BYTES] = {
        [FRAME_BYTES] = HEADER_BYTES, message.info1, message.info2};
    kvg_store_be16(head + FRAME_BYTES + AT_FIELD_COUNT, KEY_FIELDS + message.more_fields);
    kvg_store_be16(head + FRAME_BYTES + AT_OPERATION_COUNT, message.operations);
    kvg_buffer_put(out, kvg_bytes_of(head, sizeof head));
    put_field(out, FIELD_NAMESPACE, KVG_LITERAL("test"));
    put_field(out, FIELD_SET, KVG_LITERAL("bench"));

    /* A server sees only the digest, so any even spread of bytes stands in for RIPEMD-160's. */
    uint64_t state = request->key, digest[3];
    for (size_t i = 0; i < KVG_COUNT(digest); i++)
        digest[i] = load_random(&state);
    put_field(out, FIELD_DIGEST, kvg_bytes_of(digest, DIGEST_BYTES));
    return start;
}

static void end(size_t start, kvg_buffer *out)
{
    if (!out->failed)
        kvg_store_be64(out->data + start, MESSAGE_FRAME | (out->size - start - FRAME_BYTES));
}

static void write_get(const load_request *request, kvg_buffer *out)
{
    end(begin(request, (shape){.info1 = INFO1_READ_ALL}, out), out);
}

static void write_put(const load_request *request, kvg_buffer *out)
{
    static const uint8_t OPERATION[] = {OPERATION_WRITE, PARTICLE_BLOB, 0, 1, 'v'};
    load_value value;
    const size_t start = begin(request, (shape){.info2 = INFO2_WRITE, .operations = 1}, out);
    kvg_buffer_put_be32(out, sizeof OPERATION + LOAD_VALUE_BYTES);
    kvg_buffer_put(out, kvg_bytes_of(OPERATION, sizeof OPERATION));
    kvg_buffer_put(out, load_value_make(request->key, request->stamp, &value));
    end(start, out);
}

static void write_udf(const load_request *request, kvg_buffer *out)
{
    const size_t start = begin(request, (shape){.info2 = INFO2_WRITE, .more_fields = 3}, out);
    put_field(out, FIELD_MODULE, KVG_LITERAL("bench"));
    put_field(out, FIELD_FUNCTION, KVG_LITERAL("bump"));
    put_field(out, FIELD_ARGUMENTS, KVG_LITERAL("\x90")); /* An empty list. */
    end(start, out);
}

static size_t measure(kvg_bytes input)
{
    return input.size < FRAME_BYTES ? 0
                                    : FRAME_BYTES + (kvg_load_be64(input.data) & FRAME_SIZE_MASK);
}

static bool succeeded(kvg_bytes reply)
{
    return reply.size >= FRAME_BYTES + HEADER_BYTES &&
           (kvg_load_be64(reply.data) & ~FRAME_SIZE_MASK) == MESSAGE_FRAME &&
           reply.data[FRAME_BYTES + AT_RESULT] == 0;
}

/* Takes a field or an operation. */
static bool take_item(kvg_bytes *in, kvg_bytes *out)
{
    if (in->size < 4 || kvg_load_be32(in->data) > in->size - 4)
        return false;
    *out = kvg_bytes_of(in->data + 4, kvg_load_be32(in->data));
    *in = kvg_bytes_after(*in, 4 + out->size);
    return true;
}

static bool has_value(const load_request *request, kvg_bytes reply, kvg_bytes bin)
{
    if (!succeeded(reply))
        return false;
    const size_t fields = kvg_load_be16(reply.data + FRAME_BYTES + AT_FIELD_COUNT);
    kvg_bytes rest = kvg_bytes_after(reply, FRAME_BYTES + HEADER_BYTES), item;
    for (size_t i = 0; take_item(&rest, &item); i++) {
        /* Operation, particle type, version, the name's size, the name, the value. */
        if (i >= fields && item.size >= 4 && item.data[3] == bin.size &&
            kvg_bytes_start_with(kvg_bytes_after(item, 4), bin))
            return load_value_fits(request->key, kvg_bytes_after(item, 4 + bin.size));
    }
    return false;
}

static bool check_get(const load_request *request, kvg_bytes reply)
{
    return has_value(request, reply, KVG_LITERAL("v"));
}

static bool check_put(const load_request *request, kvg_bytes reply)
{
    return succeeded(reply) && kvg_load_be32(reply.data + FRAME_BYTES + AT_GENERATION) > 0;
}

static bool check_udf(const load_request *request, kvg_bytes reply)
{
    return has_value(request, reply, KVG_LITERAL("SUCCESS"));
}

static const load_framing FRAMING = {.measure = measure};

const load_workload load_aerospike_workloads[] = {
    {"aerospike-get", &FRAMING, 0, write_get, check_get},
    {"aerospike-put", &FRAMING, 0, write_put, check_put},
    {"aerospike-udf", &FRAMING, 0, write_udf, check_udf},
    {0},
};
