/* message.h: requests about records, and their replies.
 *
 *   message   | 22 | flags: 4 | result | generation: 4 | TTL, or void-time: 4 |
 *             | time-out, or batch row: 4 | field count: 2 | op count: 2 | fields | ops |
 *   op        | size of the rest: 4 | code | particle type | 0 | name size | bin name | particle |
 *
 * All that is decoded borrows from the input. */
#pragma once

#include "protocols/aerospike/wire/frame.h"
#include "protocols/aerospike/wire/result.h"

enum { KVG_AS_MESSAGE_HEAD_BYTES = 22, KVG_AS_DIGEST_BYTES = 20, KVG_AS_PARTITIONS = 4096 };

enum { KVG_AS_RESULT_AT = 5, KVG_AS_ROW_AT = 14 }; /* In a message. */

/* Void-times count seconds from the start of 2010. */
#define KVG_AS_EPOCH_S UINT64_C(1262304000)

/* The four flag bytes, read as one little-endian number. Those not named here choose among
 * replicas or queues, which is done by the time a request gets here. */
enum {
    KVG_AS_READ = 1 << 0,
    KVG_AS_ALL_BINS = 1 << 1,
    KVG_AS_SHORT_QUERY = 1 << 2,
    KVG_AS_BATCH = 1 << 3,
    KVG_AS_NO_BINS = 1 << 5,
    KVG_AS_WANTS_COMPRESSION = 1 << 7,
    KVG_AS_WRITE = 1 << 8,
    KVG_AS_DELETE = 1 << 9,
    KVG_AS_GENERATION_EQUAL = 1 << 10,
    KVG_AS_GENERATION_GREATER = 1 << 11,
    KVG_AS_CREATE_ONLY = 1 << 13,
    KVG_AS_RESPOND_ALL = 1 << 15,
    KVG_AS_LAST = 1 << 16,
    KVG_AS_COMMIT_MASTER = 1 << 17,
    KVG_AS_UPDATE_ONLY = 1 << 19,
    KVG_AS_REPLACE = 1 << 20,
    KVG_AS_REPLACE_ONLY = 1 << 21,
    KVG_AS_TRANSACTION_STEP = 0x1f << 24,
    KVG_AS_WANTS_ERROR_TEXT = 1 << 30,
};

/* kvgate's own flag, on a request that a replica has passed on. */
#define KVG_AS_FORWARDED (UINT32_C(1) << 31)

/* Besides a number of seconds. */
#define KVG_AS_TTL_DEFAULT UINT32_C(0)
#define KVG_AS_TTL_NEVER UINT32_MAX
#define KVG_AS_TTL_KEEP (UINT32_MAX - 1)

typedef enum {
    KVG_AS_FIELD_NAMESPACE = 0,
    KVG_AS_FIELD_SET = 1,
    KVG_AS_FIELD_KEY = 2,
    KVG_AS_FIELD_RECORD_VERSION = 3,
    KVG_AS_FIELD_DIGEST = 4,
    KVG_AS_FIELD_TRANSACTION = 5,
    KVG_AS_FIELD_TASK = 7,
    KVG_AS_FIELD_SOCKET_TIMEOUT = 9,
    KVG_AS_FIELD_RECORDS_PER_SECOND = 10,
    KVG_AS_FIELD_PARTITIONS = 11,
    KVG_AS_FIELD_RESUME_DIGESTS = 12,
    KVG_AS_FIELD_MAX_RECORDS = 13,
    KVG_AS_FIELD_INDEX_VALUES = 15,
    KVG_AS_FIELD_INDEX_NAME = 21,
    KVG_AS_FIELD_INDEX_RANGE = 22,
    KVG_AS_FIELD_INDEX_CONTEXT = 23,
    KVG_AS_FIELD_INDEX_EXPRESSION = 24,
    KVG_AS_FIELD_INDEX_PARTS = 26,
    KVG_AS_FIELD_MODULE = 30,
    KVG_AS_FIELD_FUNCTION = 31,
    KVG_AS_FIELD_ARGUMENTS = 32,

    KVG_AS_FIELD_UDF_KIND = 33,
    KVG_AS_FIELD_QUERY_BINS = 40,
    KVG_AS_FIELD_BATCH = 41,
    KVG_AS_FIELD_BATCH_WITH_SETS = 42,
    KVG_AS_FIELD_FILTER = 43,
    KVG_AS_FIELD_ERROR_DETAILS = 45,
} kvg_as_field_type;

typedef enum {
    KVG_AS_OP_READ = 1,
    KVG_AS_OP_WRITE = 2,
    KVG_AS_OP_CDT_READ = 3,
    KVG_AS_OP_CDT_MODIFY = 4,
    KVG_AS_OP_ADD = 5,
    KVG_AS_OP_EXPRESSION_READ = 7,
    KVG_AS_OP_EXPRESSION_MODIFY = 8,
    KVG_AS_OP_APPEND = 9,
    KVG_AS_OP_PREPEND = 10,
    KVG_AS_OP_TOUCH = 11,
    KVG_AS_OP_BIT_READ = 12,
    KVG_AS_OP_BIT_MODIFY = 13,
    KVG_AS_OP_DELETE = 14,
    KVG_AS_OP_HLL_READ = 15,
    KVG_AS_OP_HLL_MODIFY = 16,
} kvg_as_op_code;

typedef struct {
    uint32_t flags;
    uint32_t generation;
    uint32_t ttl;
    uint32_t timeout_ms;
    uint32_t op_count;
    uint64_t present; /* A bit for each type of field that it has. */
    kvg_bytes namespace;
    kvg_bytes set;
    kvg_bytes key; /* A particle type, then the particle. */
    kvg_bytes digest;
    kvg_bytes fields; /* All of them, for kvg_as_message_field. */
    kvg_bytes ops;    /* Whole ops, for kvg_as_op_next. */
} kvg_as_message;

/* Checks the framing of every field and op. Fails with KVG_INVALID. */
bool kvg_as_message_read(kvg_bytes body, kvg_as_message *out, kvg_error *err);
/* Reads the two counts and all that they announce, which a batch row ends with too. */
bool kvg_as_message_read_contents(kvg_bytes *in, kvg_as_message *out, kvg_error *err);

static inline bool kvg_as_message_has(const kvg_as_message *message, kvg_as_field_type type)
{
    return message->present >> type & 1;
}

/* The field's data; empty if there is none. */
kvg_bytes kvg_as_message_field(const kvg_as_message *message, kvg_as_field_type type);

/* A field of 1, 4 or 8 bytes as a number; 0 if there is none. */
uint64_t kvg_as_message_number(const kvg_as_message *message, kvg_as_field_type type);

static inline bool kvg_as_message_is_udf(const kvg_as_message *request)
{
    return kvg_as_message_has(request, KVG_AS_FIELD_MODULE);
}

static inline bool kvg_as_message_writes(const kvg_as_message *request)
{
    return request->flags & KVG_AS_WRITE || kvg_as_message_is_udf(request);
}

/* Whether it can only act on a record that exists. */
static inline bool kvg_as_message_needs_record(const kvg_as_message *request)
{
    return !kvg_as_message_is_udf(request) &&
           (!(request->flags & KVG_AS_WRITE) || request->flags & KVG_AS_DELETE);
}

/* For a read: whether it may renew the TTL. */
static inline bool kvg_as_message_renews(const kvg_as_message *request)
{
    return request->ttl != KVG_AS_TTL_DEFAULT && request->ttl != KVG_AS_TTL_NEVER;
}

/* Whether it is about one record. */
static inline bool kvg_as_message_is_single(const kvg_as_message *message)
{
    return !(message->flags & KVG_AS_BATCH) && kvg_as_message_has(message, KVG_AS_FIELD_DIGEST);
}

/* For a scan or query. If not, it is sent to every node, for the partitions that are its own. */
static inline bool kvg_as_message_lists_partitions(const kvg_as_message *message)
{
    return kvg_as_message_field(message, KVG_AS_FIELD_PARTITIONS).size > 0 ||
           kvg_as_message_field(message, KVG_AS_FIELD_RESUME_DIGESTS).size > 0;
}

/* For a scan or query. One client marks a UDF's by its kind alone. */
static inline bool kvg_as_message_is_background(const kvg_as_message *message)
{
    enum { BACKGROUND = 2 };
    return message->flags & KVG_AS_WRITE ||
           kvg_as_message_number(message, KVG_AS_FIELD_UDF_KIND) == BACKGROUND;
}

/* Fails with KVG_INVALID if it has two fields of one type, of which a server might heed another
 * than kvg_as_message_read has. */
bool kvg_as_message_check_distinct(const kvg_as_message *message, kvg_error *err);

/* Fails with KVG_UNSUPPORTED if any kind of request is changed by a field or flag that it has. */
bool kvg_as_message_check_features(const kvg_as_message *message, kvg_error *err);

typedef struct {
    uint8_t code;
    uint8_t particle_type;
    kvg_bytes name;
    kvg_bytes particle;
} kvg_as_op;

static inline bool kvg_as_op_writes(const kvg_as_op *op)
{
    const uint32_t reads = 1 << KVG_AS_OP_READ | 1 << KVG_AS_OP_CDT_READ |
                           1 << KVG_AS_OP_EXPRESSION_READ | 1 << KVG_AS_OP_BIT_READ |
                           1 << KVG_AS_OP_HLL_READ;
    return !(reads >> op->code % 32 & 1);
}

/* False if `in` does not start with a whole op. */
static inline bool kvg_as_op_next(kvg_bytes *in, kvg_as_op *out)
{
    if (in->size < 8)
        return false;
    const size_t size = kvg_load_be32(in->data), name_bytes = in->data[7];
    if (size < 4 + name_bytes || size > in->size - 4)
        return false;
    *out = (kvg_as_op){
        .code = in->data[4],
        .particle_type = in->data[5],
        .name = kvg_bytes_of(in->data + 8, name_bytes),
        .particle = kvg_bytes_of(in->data + 8 + name_bytes, size - 4 - name_bytes),
    };
    *in = kvg_bytes_after(*in, 4 + size);
    return true;
}

typedef struct {
    uint32_t flags;
    kvg_as_result result;
    uint32_t generation;
    uint32_t void_time;
    uint32_t row;
    uint32_t field_count;
    uint32_t op_count;
} kvg_as_reply;

/* Returns where the reply starts, for kvg_as_reply_end once its fields and ops are appended. */
static inline size_t kvg_as_reply_begin(kvg_buffer *out)
{
    const size_t start = out->size;
    kvg_buffer_extend(out, KVG_AS_MESSAGE_HEAD_BYTES);
    return start;
}

void kvg_as_reply_end(kvg_buffer *out, size_t start, const kvg_as_reply *reply);
