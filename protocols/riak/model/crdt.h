/* crdt.h: counters, sets, grow-only sets, HyperLogLogs and maps, as one state-based CRDT.
 *
 * A state is a clock and a tree. A node is alive while it has marks, each left by the write whose
 * dot it bears:
 *
 *   map ---- counter    a mark for each actor, holding that actor's total
 *        |-- register   marks hold values, and the latest counts
 *        |-- flag       enabled while it has its one, nameless member
 *        |-- set ------ members
 *        '-- map ...
 *   hll                 marks hold sketches (hll.h), and their union counts
 *
 * A dot that the clock covers but no node bears was removed. So a merge keeps a mark if both sides
 * have it or one has never seen it, and nothing is kept of what is gone. A write marks every node
 * on its path anew, which is why it outlives a removal that had not seen it.
 *
 * States never change once made, and share what they have in common. */
#pragma once

#include "protocols/riak/model/clock.h"
#include "protocols/riak/model/hll.h"

enum { KVG_RIAK_MAX_DEPTH = 128 }; /* Of nodes below the root. */

/* These numbers are stored. */
typedef enum {
    KVG_RIAK_NO_DATATYPE = 0,
    KVG_RIAK_COUNTER = 1,
    KVG_RIAK_SET = 2,
    KVG_RIAK_GSET = 3,
    KVG_RIAK_MAP = 4,
    KVG_RIAK_HLL = 5,
    KVG_RIAK_REGISTER = 6,
    KVG_RIAK_FLAG = 7,
    KVG_RIAK_MEMBER = 8,
} kvg_riak_kind;

/* "counter", "set" and so on; "undefined" for no datatype. */
const char *kvg_riak_kind_name(kvg_riak_kind kind);
/* The name of the Erlang module that Riak has for a map's field of this kind. */
const char *kvg_riak_field_module(kvg_riak_kind kind);
bool kvg_riak_kind_may_hold(kvg_riak_kind parent, kvg_riak_kind child);

/* Children are sorted by this, and no two of a node have the same. */
typedef struct {
    kvg_bytes name;
    kvg_riak_kind kind;
} kvg_riak_label;

int kvg_riak_label_compare(const kvg_riak_label *a, const kvg_riak_label *b);

typedef struct {
    kvg_riak_dot dot;
    kvg_bytes payload;
} kvg_riak_mark;

typedef struct kvg_riak_node kvg_riak_node;
struct kvg_riak_node {
    kvg_riak_label label;
    const kvg_riak_mark *marks; /* By rising actor, one for each at most. */
    const kvg_riak_node *children;
    uint32_t mark_count;
    uint32_t child_count;
};

/* For qsort, on what starts with a label. */
int kvg_riak_compare_by_label(const void *left, const void *right);

/* Empty is zeroed but for root.label.kind. */
typedef struct {
    kvg_riak_clock clock;
    kvg_riak_node root;
} kvg_riak_crdt;

/* What a client asks of a node. */
typedef struct kvg_riak_change kvg_riak_change;
struct kvg_riak_change {
    kvg_riak_label label;
    bool remove;        /* Remove the node. Otherwise create or update it. */
    kvg_bytes payload;  /* A counter's step (integer.h), or a register's value. */
    unsigned precision; /* The most that a HyperLogLog is to keep. Its members are children. */
    /* Sorted by kvg_riak_change_sort. One child may be both removed and updated. */
    kvg_riak_change *children;
    size_t child_count;
};

/* A new child, which is valid until the next is added. NULL without memory. */
kvg_riak_change *kvg_riak_change_add(kvg_riak_change *parent, kvg_riak_label label, bool remove,
                                     kvg_arena *arena, kvg_error *err);
/* For a field that lies `depth` below the root. Fails with KVG_TOO_LARGE. */
bool kvg_riak_change_check_depth(unsigned depth, kvg_error *err);
void kvg_riak_change_sort(kvg_riak_change *change); /* Its children, and not theirs. */

/* Associative, commutative and idempotent. Both states are of one kind. `out` may be either. */
bool kvg_riak_crdt_merge(const kvg_riak_crdt *a, const kvg_riak_crdt *b, kvg_arena *arena,
                         kvg_riak_crdt *out, kvg_error *err);

/* Applies the removals, and then the rest as one write of `actor`. With a context, a removal takes
 * only what that had seen. With NULL it takes all, and fails with KVG_RIAK_FAILED if there is
 * nothing. After a failure `state` is as it was. */
bool kvg_riak_crdt_update(kvg_riak_crdt *state, const kvg_riak_change *change,
                          const kvg_riak_clock *context, uint64_t actor, uint64_t now_us,
                          kvg_arena *arena, kvg_error *err);

bool kvg_riak_counter_value(const kvg_riak_node *counter, kvg_arena *arena, kvg_bytes *out,
                            kvg_error *err);
/* The union of its marks, at the lowest precision among theirs and `precision`. */
bool kvg_riak_hll_sketch(const kvg_riak_node *hll, unsigned precision, kvg_arena *arena,
                         kvg_riak_sketch *out, kvg_error *err);
bool kvg_riak_hll_value(const kvg_riak_node *hll, kvg_arena *arena, uint64_t *out, kvg_error *err);
kvg_bytes kvg_riak_register_value(const kvg_riak_node *node);

/* Whether clients are given a context with the value, as they need one to remove anything. */
static inline bool kvg_riak_kind_has_context(kvg_riak_kind kind)
{
    return kind == KVG_RIAK_SET || kind == KVG_RIAK_MAP;
}

/*   state = [clock, node]
 *   node  = [kind, name, [actor's position, age, payload, ...], child, child ...]
 *
 * A client may store a state that it has read, so reading trusts nothing. The state points into
 * `encoded`. Fails with KVG_INVALID. */
void kvg_riak_crdt_write(kvg_buffer *out, const kvg_riak_crdt *state);
bool kvg_riak_crdt_read(kvg_bytes encoded, kvg_riak_kind kind, kvg_arena *arena, kvg_riak_crdt *out,
                        kvg_error *err);
