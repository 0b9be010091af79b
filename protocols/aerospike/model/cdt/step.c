#include "protocols/aerospike/model/cdt/step.h"

/* A step's kind: | 0x200 narrow | 0x100 keep an index | 0xc0 create | 0x20 map, 0x10 list | 0x0f
 * how | */
enum {
    STEP_EXPRESSION = 0x04,
    STEP_LIST_INDEX = 0x10,
    STEP_LIST_RANK = 0x11,
    STEP_LIST_VALUE = 0x13,
    STEP_MAP_INDEX = 0x20,
    STEP_MAP_RANK = 0x21,
    STEP_MAP_KEY = 0x22,
    STEP_MAP_VALUE = 0x23,
    STEP_MAP_KEYS = 0x2a,
    STEP_KEEPS_INDEX = 0x100,
    STEP_NARROWS = 0x200,
    STEP_KIND_BITS = 0x3f,
    STEP_CREATE_SHIFT = 6,
};

bool kvg_as_step_read(kvg_bytes *steps, kvg_as_step *out, kvg_error *err)
{
    uint64_t kind;
    kvg_bytes argument;
    if (!kvg_mp_read_uint(steps, &kind) || !kvg_mp_read_raw(steps, &argument))
        return kvg_fail(err, KVG_INVALID, "a context is malformed");
    *out = (kvg_as_step){
        .type = kind & STEP_MAP_INDEX ? KVG_AS_MAP : KVG_AS_LIST,
        .creates = kind >> STEP_CREATE_SHIFT & 3,
        .keeps_index = kind & STEP_KEEPS_INDEX,
        .narrows = kind == (STEP_NARROWS | STEP_EXPRESSION),
    };
    switch (kind &= STEP_KIND_BITS) {
    case STEP_LIST_INDEX:
    case STEP_MAP_INDEX:
    case STEP_LIST_RANK:
    case STEP_MAP_RANK:
        out->selector = kind & 1 ? KVG_AS_AT_RANK : KVG_AS_AT_INDEX;
        return kvg_mp_read_int(&argument, &out->arguments.position) ||
               kvg_fail(err, KVG_INVALID, "a context's index or rank must be an integer");
    case STEP_MAP_KEY:
    case STEP_LIST_VALUE:
    case STEP_MAP_VALUE:
        out->selector = kind == STEP_MAP_KEY ? KVG_AS_AT_KEY : KVG_AS_EQUAL_VALUE;
        out->arguments.operand = argument;
        return true;
    case STEP_MAP_KEYS:
        out->selector = KVG_AS_KEY_LIST;
        out->arguments.operand = argument;
        return true;
    case STEP_EXPRESSION:
        out->filter = argument;
        return true;
    default:
        return kvg_fail(err, KVG_INVALID, "a context has an unknown kind of step");
    }
}
