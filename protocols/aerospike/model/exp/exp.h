/* exp.h: expressions, which filter records, compute bins and define indexes.
 *
 *   expression   a value that is no list   or   [code, operands...]
 *
 * Types are checked when one is compiled. What cannot be known until then, such as a missing bin or
 * a division by zero, makes its value "unknown", which spreads to all that depends on it. A
 * compiled expression borrows its source, never changes, and may be used by any number of threads.
 */
#pragma once

#include "protocols/aerospike/model/outcome.h"
#include "protocols/aerospike/model/record.h"

enum {
    KVG_AS_MAX_EXPRESSION_PARTS = 65536,
    KVG_AS_MAX_VARIABLES = 1024, /* In scope at once. */
};

typedef enum {
    KVG_AS_EXP_NIL,
    KVG_AS_EXP_BOOLEAN,
    KVG_AS_EXP_INTEGER,
    KVG_AS_EXP_TEXT,
    KVG_AS_EXP_LIST,
    KVG_AS_EXP_MAP,
    KVG_AS_EXP_BLOB,
    KVG_AS_EXP_FLOAT,
    KVG_AS_EXP_GEOJSON,
    KVG_AS_EXP_HLL,
    KVG_AS_EXP_ANY, /* Of one that is always unknown. Never on the wire. */
} kvg_as_exp_type;

kvg_as_exp_type kvg_as_exp_type_of(kvg_as_type type);

typedef struct {
    const struct kvg_as_node *root;
    kvg_as_exp_type type;
    size_t part_count;
    uint32_t variable_count;
    bool reads_header; /* It depends on more of a record than its digest, key and bins. */
} kvg_as_exp;

/* These fail with KVG_INVALID, KVG_TOO_LARGE or KVG_UNSUPPORTED. A filter is a boolean. */
bool kvg_as_exp_compile(kvg_bytes source, kvg_arena *arena, kvg_as_exp *out, kvg_error *err);
bool kvg_as_filter_compile(kvg_bytes source, kvg_arena *arena, const kvg_as_exp **out,
                           kvg_error *err);

/* out->result is the value, in the record's arena, and is empty if it is unknown. It is normal if
 * `for_storing`. Fails only for lack of memory, past a limit, or for a value that cannot be stored.
 */
bool kvg_as_exp_evaluate(const kvg_as_exp *exp, const kvg_as_subject *subject, bool for_storing,
                         kvg_as_outcome *out, kvg_error *err);

/* A record passes if the filter is true. With none, all do. */
bool kvg_as_filter_test(const kvg_as_exp *filter, const kvg_as_subject *subject, bool *passes,
                        kvg_error *err);

/* ---- Paths: list and map operations on all the members that some steps lead to ----
 *
 *   request   [254, [step, argument, ...], flags]   and, to replace those members, an expression */

enum {
    KVG_AS_PATH_CODE = 0xfe,
    /* Flags. With neither of the first two, the result is the bin without its other members. */
    KVG_AS_PATH_VALUES = 1,
    KVG_AS_PATH_KEYS = 2,
    KVG_AS_PATH_REPLACES = 4,
    KVG_AS_PATH_NO_FAIL = 0x10, /* Pass over members of the wrong type. */
};

bool kvg_as_is_path(kvg_bytes request);
bool kvg_as_path_compile(kvg_bytes request, bool may_modify, kvg_arena *arena, kvg_as_exp *out,
                         kvg_error *err);

/* Runs a compiled path as a kvg_as_operation would. */
bool kvg_as_path_run(const kvg_as_exp *path, const kvg_as_subject *subject, kvg_bytes value,
                     kvg_as_outcome *out, kvg_error *err);
