/* aerospike.c: single-record messages on the set test/bench, whose values are in the bin "v".
 *
 *   | version, type, size: 8 | header: 22 | fields: size, type, bytes | operations on bins | */
#include "protocols/aerospike/model/key.h"
#include "tools/loadgen/person.h"
#include "tools/loadgen/record.h"
#include "tools/loadgen/workload.h"

enum { FRAME_BYTES = 8, HEADER_BYTES = 22, DIGEST_BYTES = 20, KEY_FIELDS = 3 };
enum { AT_RESULT = 5, AT_GENERATION = 6, AT_FIELD_COUNT = 18, AT_OPERATION_COUNT = 20 };
enum { INFO1_READ_ALL = 1 | 2, INFO2_WRITE = 1, OPERATION_WRITE = 2 };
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
    bool has_true_digest;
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

    /* Unless the set is shared, any even spread of bytes stands in for RIPEMD-160's. */
    uint64_t state = request->key, digest[3];
    for (size_t i = 0; i < KVG_COUNT(digest); i++)
        digest[i] = load_random(&state);
    uint8_t stored[KVG_AS_KEY_BYTES];
    const kvg_as_item key = {KVG_AS_INTEGER, .integer = (int64_t)request->key};
    if (message.has_true_digest)
        kvg_as_digest_of_key(kvg_as_key_make(KVG_LITERAL("bench"), key, stored).data,
                             (uint8_t *)digest);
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

static void put_bin(kvg_buffer *out, const char *name, uint8_t type, kvg_bytes value)
{
    const uint8_t head[] = {OPERATION_WRITE, type, 0, (uint8_t)strlen(name)};
    kvg_buffer_put_be32(out, (uint32_t)(sizeof head + strlen(name) + value.size));
    kvg_buffer_put(out, kvg_bytes_of(head, sizeof head));
    kvg_buffer_put(out, kvg_text(name));
    kvg_buffer_put(out, value);
}

static void write_put(const load_request *request, kvg_buffer *out)
{
    load_value value;
    const size_t start = begin(request, (shape){.info2 = INFO2_WRITE, .operations = 1}, out);
    put_bin(out, "v", KVG_AS_BLOB, load_value_make(request->key, request->stamp, &value));
    end(start, out);
}

static void write_person_get(const load_request *request, kvg_buffer *out)
{
    end(begin(request, (shape){.info1 = INFO1_READ_ALL, .has_true_digest = true}, out), out);
}

static void write_person_put(const load_request *request, kvg_buffer *out)
{
    const shape message = {.info2 = INFO2_WRITE, .operations = 3, .has_true_digest = true};
    const uint64_t id = htobe64(request->key), visits = htobe64(LOAD_PERSON_VISITS);
    load_value name;
    const size_t start = begin(request, message, out);
    put_bin(out, "id", KVG_AS_INTEGER, kvg_bytes_of(&id, sizeof id));
    put_bin(out, "name", KVG_AS_TEXT, load_person_name(request->key, &name));
    put_bin(out, "visits", KVG_AS_INTEGER, kvg_bytes_of(&visits, sizeof visits));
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

static bool check_person(const load_request *request, kvg_bytes reply)
{
    return succeeded(reply) && load_person_is_in(request->key, reply);
}

static const load_framing FRAMING = {.measure = measure};

const load_workload load_aerospike_workloads[] = {
    {"aerospike-get", &FRAMING, 0, write_get, check_get},
    {"aerospike-put", &FRAMING, 0, write_put, check_put},
    {"aerospike-udf", &FRAMING, 0, write_udf, check_udf},
    {"aerospike-person-get", &FRAMING, 0, write_person_get, check_person},
    {"aerospike-person-put", &FRAMING, 0, write_person_put, check_put},
    {0},
};
