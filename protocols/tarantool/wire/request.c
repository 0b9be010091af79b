#include "protocols/tarantool/wire/iproto.h"

enum { HEADER_TYPE = 0x00, HEADER_SYNC = 0x01, HEADER_SCHEMA = 0x05, HEADER_STREAM = 0x0a };

typedef enum { UNKNOWN, NUMBER, REAL, FLAG, ARRAY, STRING } field_kind;

/* The fields that some request must have, in the order that their absence is reported. */
enum { SPACE = 1, LIMIT = 2, KEY = 4, TUPLE = 8, FUNCTION = 16, USER = 32, EXPR = 64, OPS = 128 };
static const char *const MANDATORY_NAMES[] = {"SPACE_ID",      "LIMIT",     "KEY",  "TUPLE",
                                              "FUNCTION_NAME", "USER_NAME", "EXPR", "OPS"};

#define AT(member) offsetof(kvg_tnt_request, member)
static const struct {
    uint8_t kind, offset, satisfies;
} BODY[] = {
    [0x10] = {NUMBER, AT(space_id), SPACE}, [0x11] = {NUMBER, AT(index_id), 0},
    [0x12] = {NUMBER, AT(limit), LIMIT},    [0x13] = {NUMBER, AT(offset), 0},
    [0x14] = {NUMBER, AT(iterator), 0},     [0x15] = {NUMBER, AT(index_base), 0},
    [0x1f] = {FLAG, AT(fetch_position), 0}, [0x20] = {ARRAY, AT(key), KEY},
    [0x21] = {ARRAY, AT(tuple), TUPLE},     [0x22] = {STRING, AT(text), FUNCTION},
    [0x23] = {STRING, AT(text), USER},      [0x27] = {STRING, AT(text), EXPR},
    [0x28] = {ARRAY, AT(operations), OPS},  [0x2e] = {STRING, AT(after_position), 0},
    [0x2f] = {ARRAY, AT(after_tuple), 0},   [0x5e] = {STRING, AT(space_name), SPACE},
    [0x5f] = {STRING, AT(index_name), 0},   [0x55] = {ARRAY, AT(tuple), 0},
    [0x56] = {REAL, AT(timeout_s), 0},      [0x57] = {STRING, AT(text), 0},
    [0x59] = {NUMBER, AT(isolation), 0},    [0x61] = {FLAG, AT(is_sync), 0},
};

static const struct {
    bool served;
    uint8_t mandatory;
    const char *refused_feature;
    const char *streamless_name; /* If it cannot be in a stream. */
} TYPES[] = {
    [KVG_TNT_SELECT] = {true, .mandatory = SPACE | LIMIT | KEY},
    [KVG_TNT_INSERT] = {true, .mandatory = SPACE | TUPLE},
    [KVG_TNT_REPLACE] = {true, .mandatory = SPACE | TUPLE},
    [KVG_TNT_UPDATE] = {true, .mandatory = SPACE | KEY | TUPLE},
    [KVG_TNT_DELETE] = {true, .mandatory = SPACE | KEY},
    [KVG_TNT_UPSERT] = {true, .mandatory = SPACE | TUPLE | OPS},
    [KVG_TNT_CALL_16] = {true, .mandatory = FUNCTION},
    [KVG_TNT_CALL] = {true, .mandatory = FUNCTION},
    [KVG_TNT_EVAL] = {true, .mandatory = EXPR},
    [KVG_TNT_AUTH] = {true, USER | TUPLE, .streamless_name = "AUTH"},
    [KVG_TNT_NOP] = {.served = true},
    [KVG_TNT_BEGIN... KVG_TNT_ROLLBACK] = {.served = true},
    [KVG_TNT_PING] = {.served = true},
    [KVG_TNT_ID] = {true, .streamless_name = "ID"},
    [KVG_TNT_WATCH] = {true, .streamless_name = "WATCH"},
    [KVG_TNT_UNWATCH] = {true, .streamless_name = "UNWATCH"},
    [KVG_TNT_WATCH_ONCE] = {true, .streamless_name = "WATCH_ONCE"},
    [11] = {.refused_feature = "SQL"},
    [13] = {.refused_feature = "SQL"},
    [17] = {.refused_feature = "Arrow"},
    [65 ... 70] = {.refused_feature = "Tarantool's replication"},
};

static bool is_map(uint8_t first)
{
    return first >> 4 == 0x8 || first == 0xde || first == 0xdf;
}

kvg_tnt_framing kvg_tnt_frame(kvg_bytes *input, kvg_bytes *packet)
{
    *packet = (kvg_bytes){0};
    kvg_bytes rest = *input;
    uint64_t size;
    if (!kvg_mp_read_uint(&rest, &size))
        return rest.size == 0 || (rest.data[0] >= 0xcc && rest.data[0] <= 0xcf) ? KVG_TNT_PARTIAL
                                                                                : KVG_TNT_MALFORMED;
    *packet = kvg_bytes_of(rest.data, size);
    /* A letter reads as a length too, so without this a web page could have its request line and
     * headers skipped, and its body run. */
    if (size > 0 && rest.size > 0 && !is_map(rest.data[0]))
        return KVG_TNT_MALFORMED;
    if (size > rest.size)
        return size > KVG_TNT_MAX_PACKET_BYTES ? KVG_TNT_MALFORMED : KVG_TNT_PARTIAL;
    *input = kvg_bytes_after(rest, size);
    return KVG_TNT_WHOLE;
}

static bool read_header(kvg_bytes *in, kvg_tnt_request *out)
{
    uint32_t count;
    if (!kvg_mp_read_map(in, &count))
        return false;
    while (count-- > 0) {
        uint64_t key, value;
        if (!kvg_mp_read_uint(in, &key))
            return false;
        if (!kvg_mp_read_uint(in, &value)) {
            if (key <= HEADER_SYNC || key == HEADER_SCHEMA || key == HEADER_STREAM ||
                !kvg_mp_skip(in, 1))
                return false;
        } else if (key == HEADER_TYPE) {
            out->type = (uint32_t)KVG_MIN(value, INT32_MAX);
        } else if (key == HEADER_SYNC) {
            out->sync = value;
        } else if (key == HEADER_SCHEMA) {
            out->schema_version = value;
        } else if (key == HEADER_STREAM) {
            out->stream_id = value;
        }
    }
    return true;
}

static bool read_real(kvg_bytes *in, double *out)
{
    kvg_mp_item item;
    if (!kvg_mp_next(in, &item) || item.type < KVG_MP_UINT || item.type > KVG_MP_DOUBLE)
        return false;
    *out = item.type == KVG_MP_UINT ? (double)item.uint : item.type == KVG_MP_INT ? -1 : item.real;
    return true;
}

static inline bool read_field(kvg_bytes *in, field_kind kind, void *member)
{
    uint64_t number;
    switch (kind) {
    case NUMBER:
        if (!kvg_mp_read_uint(in, &number))
            return false;
        *(uint32_t *)member = (uint32_t)KVG_MIN(number, UINT32_MAX);
        return true;
    case REAL:
        return read_real(in, member);
    case FLAG:
        return kvg_mp_read_bool(in, member);
    case ARRAY:
        return kvg_tnt_is_array(*in) && kvg_mp_read_raw(in, member);
    case STRING:
        return kvg_mp_read_str(in, member);
    default:
        return kvg_mp_skip(in, 1);
    }
}

static bool read_body(kvg_bytes in, kvg_tnt_request *out, unsigned *present)
{
    uint32_t count = 0;
    if (in.size > 0 && !kvg_mp_read_map(&in, &count))
        return false;
    while (count-- > 0) {
        uint64_t key;
        if (!kvg_mp_read_uint(&in, &key))
            return false;
        if (key >= KVG_COUNT(BODY))
            key = 0;
        if (!read_field(&in, BODY[key].kind, (char *)out + BODY[key].offset))
            return false;
        *present |= BODY[key].satisfies;
    }
    return in.size == 0;
}

bool kvg_tnt_decode(kvg_bytes packet, kvg_tnt_request *out, kvg_error *err)
{
    *out = (kvg_tnt_request){0};
    if (!read_header(&packet, out))
        return kvg_tnt_fail(err, INVALID_MSGPACK, "packet header");
    const size_t type = out->type < KVG_COUNT(TYPES) ? out->type : 0;
    if (TYPES[type].refused_feature != NULL)
        return kvg_tnt_refuse(err, TYPES[type].refused_feature);
    if (!TYPES[type].served)
        return kvg_tnt_fail(err, UNKNOWN_REQUEST_TYPE, (int)out->type);
    if (out->stream_id != 0 && TYPES[type].streamless_name != NULL)
        return kvg_tnt_fail(err, UNABLE_TO_PROCESS_IN_STREAM, TYPES[type].streamless_name);

    unsigned present = 0;
    if (!read_body(packet, out, &present))
        return kvg_tnt_fail(err, INVALID_MSGPACK, "packet body");
    const unsigned missing = TYPES[type].mandatory & ~present;
    if (missing != 0)
        return kvg_tnt_fail(err, MISSING_REQUEST_FIELD, MANDATORY_NAMES[__builtin_ctz(missing)]);
    if (type == KVG_TNT_UPDATE) /* It sends its operations under the tuple's key. */
        out->operations = out->tuple;
    return true;
}

bool kvg_tnt_offers_errors(const kvg_tnt_request *request)
{
    enum { ERROR_EXTENSION = 2 };
    kvg_bytes features = request->tuple;
    uint64_t feature = 0;
    if (kvg_mp_read_array(&features, &(uint32_t){0}))
        while (feature != ERROR_EXTENSION && kvg_mp_read_uint(&features, &feature))
            continue;
    return feature == ERROR_EXTENSION;
}
