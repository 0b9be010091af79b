/* node.h: a compiled expression, and its evaluation. Private to this folder. */
#pragma once

#include "protocols/aerospike/model/cdt/step.h"
#include "protocols/aerospike/model/exp/exp.h"
#include "protocols/aerospike/model/exp/regex.h"
#include "protocols/aerospike/model/geo/shape.h"

/* As on the wire, but for the last. */
typedef enum {
    EXP_UNKNOWN,
    EXP_EQUAL,
    EXP_UNEQUAL,
    EXP_GREATER,
    EXP_NOT_LESS,
    EXP_LESS,
    EXP_NOT_GREATER,
    EXP_REGEX,
    EXP_GEO,
    EXP_IN_LIST,
    EXP_AND = 16,
    EXP_OR,
    EXP_NOT,
    EXP_EXCLUSIVE,
    EXP_ADD,
    EXP_SUBTRACT,
    EXP_MULTIPLY,
    EXP_DIVIDE,
    EXP_POWER,
    EXP_LOGARITHM,
    EXP_MODULO,
    EXP_ABSOLUTE,
    EXP_FLOOR,
    EXP_CEILING,
    EXP_TO_INTEGER,
    EXP_TO_FLOAT,
    EXP_BIT_AND,
    EXP_BIT_OR,
    EXP_BIT_XOR,
    EXP_BIT_NOT,
    EXP_SHIFT_LEFT,
    EXP_SHIFT_RIGHT,
    EXP_SHIFT_RIGHT_SIGNED,
    EXP_BIT_COUNT,
    EXP_FIRST_BIT,
    EXP_LAST_BIT,
    EXP_MIN = 50,
    EXP_MAX,
    EXP_DIGEST_MODULO = 64,
    EXP_DEVICE_SIZE,
    EXP_LAST_UPDATE,
    EXP_SINCE_UPDATE,
    EXP_VOID_TIME,
    EXP_TTL,
    EXP_SET_NAME,
    EXP_HAS_KEY,
    EXP_IS_TOMBSTONE,
    EXP_MEMORY_SIZE,
    EXP_RECORD_SIZE,
    EXP_KEY = 80,
    EXP_BIN,
    EXP_BIN_TYPE,
    EXP_REMOVE = 100,
    EXP_MAP_KEYS,
    EXP_MAP_VALUES,
    EXP_LOOP_VARIABLE = 122,
    EXP_COND,
    EXP_VARIABLE,
    EXP_LET,
    EXP_LITERAL,
    EXP_CALL,
    EXP_PATH,
} kvg_as_exp_code;

typedef enum {
    KVG_AS_LOOP_KEY,
    KVG_AS_LOOP_VALUE,
    KVG_AS_LOOP_INDEX,
    KVG_AS_LOOP_PARTS
} kvg_as_loop_part;

typedef struct {
    enum {
        KVG_AS_UNKNOWN,
        KVG_AS_KNOWN,
        KVG_AS_AS_SENT, /* Known, but perhaps not normal. */
        KVG_AS_REMOVAL, /* Asks a path to remove its member. */
    } state;
    kvg_as_item item;
    kvg_bytes encoded; /* Empty for a scalar that was computed. */
} kvg_as_exp_value;

typedef struct kvg_as_node kvg_as_node;

typedef struct {
    kvg_as_step pick;          /* With no selector, it picks every member of a list or map. */
    const kvg_as_node *filter; /* Narrows that. May be NULL. */
} kvg_as_path_step;

typedef struct {
    kvg_as_path_step *steps;
    size_t count;
    uint64_t flags;
    const kvg_as_node *replacement;
} kvg_as_path;

struct kvg_as_node {
    kvg_as_exp_code code;
    kvg_as_exp_type type;
    kvg_as_node *operands; /* Of a call or a path, the last is what it works on. */
    uint32_t count;
    union {
        struct {
            kvg_as_exp_value value;
            const kvg_as_shape *shape; /* Of GeoJSON that is compared. */
        } literal;
        kvg_bytes bin;
        uint32_t slot; /* Of a variable or a let's first; or a kvg_as_loop_part. */
        const kvg_as_regex *regex;
        const kvg_as_path *path;
        struct {
            kvg_as_operation *run;
            bool modifies;
            kvg_bytes head; /* Of the request, which the other operands complete. */
        } call;
    };
};

typedef struct {
    const kvg_as_subject *subject;
    kvg_arena *arena;
    kvg_as_exp_value *variables;
    kvg_as_exp_value loop[KVG_AS_LOOP_PARTS]; /* About the member that a path is looking at. */
    size_t work_bytes;
    kvg_error *err;
    bool failed; /* Then *err says why, and every value from here on is unknown. */
} kvg_as_evaluation;

/* Unknown if `encoded` is empty. */
static inline kvg_as_exp_value kvg_as_exp_value_of(kvg_bytes encoded)
{
    return (kvg_as_exp_value){encoded.size > 0 ? KVG_AS_KNOWN : KVG_AS_UNKNOWN,
                              kvg_as_peek(encoded), encoded};
}

static inline kvg_as_exp_value kvg_as_exp_integer(int64_t integer)
{
    return (kvg_as_exp_value){.state = KVG_AS_KNOWN,
                              .item = {.type = KVG_AS_INTEGER, .integer = integer}};
}

static inline bool kvg_as_exp_is_known(const kvg_as_exp_value *value)
{
    return value->state == KVG_AS_KNOWN || value->state == KVG_AS_AS_SENT;
}

/* evaluate.c */
bool kvg_as_evaluation_start(const kvg_as_exp *exp, const kvg_as_subject *subject,
                             kvg_as_evaluation *out, kvg_error *err);
kvg_as_exp_value kvg_as_evaluate(kvg_as_evaluation *e, const kvg_as_node *node);
/* The same, and false unless the value is known and has the node's type. */
bool kvg_as_evaluate_item(kvg_as_evaluation *e, const kvg_as_node *node, kvg_as_item *out);
void kvg_as_exp_put(kvg_buffer *out, const kvg_as_exp_value *known);

/* arithmetic.c: the codes from EXP_ADD to EXP_MAX. */
kvg_as_exp_value kvg_as_evaluate_arithmetic(kvg_as_evaluation *e, const kvg_as_node *node);

/* path.c. A failure is in *e->err, and sets e->failed only if it is not the path's own. */
bool kvg_as_path_follow(kvg_as_evaluation *e, const kvg_as_path *path, kvg_bytes value,
                        kvg_as_outcome *out);
