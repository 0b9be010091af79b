/* select.h: picking members of a list or map, for the "get by" and "remove by" operations.
 *
 * A member's index is its place; a map's members lie in order of key. Its rank is its place in
 * order of value. */
#pragma once

#include "protocols/aerospike/model/cdt/call.h"

typedef enum {
    KVG_AS_SELECT_NOTHING,
    /* One member. */
    KVG_AS_AT_INDEX,
    KVG_AS_AT_KEY,
    KVG_AS_AT_RANK,
    /* A run of indexes. */
    KVG_AS_INDEX_RANGE,
    KVG_AS_KEY_RANGE,
    KVG_AS_NEAR_KEY,
    /* A run of ranks. */
    KVG_AS_RANK_RANGE,
    KVG_AS_NEAR_VALUE,
    KVG_AS_VALUE_RANGE,
    KVG_AS_EQUAL_VALUE,
    /* Scattered members. */
    KVG_AS_KEY_LIST,
    KVG_AS_VALUE_LIST,
} kvg_as_selector;

/* For kvg_as_arguments.returns. */
enum {
    KVG_AS_RETURN_NONE = 0,
    KVG_AS_RETURN_INDEX = 1,
    KVG_AS_RETURN_REVERSE_INDEX = 2,
    KVG_AS_RETURN_RANK = 3,
    KVG_AS_RETURN_REVERSE_RANK = 4,
    KVG_AS_RETURN_COUNT = 5,
    KVG_AS_RETURN_KEY = 6,
    KVG_AS_RETURN_VALUE = 7,
    KVG_AS_RETURN_PAIRS = 8,
    KVG_AS_RETURN_EXISTS = 13,
    KVG_AS_RETURN_UNORDERED_MAP = 16,
    KVG_AS_RETURN_ORDERED_MAP = 17,
    KVG_AS_INVERTED = 0x10000, /* Selects all the other members. */
};

enum { KVG_AS_WORK_PER_SORTED_MEMBER = 512 }; /* As in kvg_as_outcome. */

typedef struct {
    const kvg_as_members *members;
    kvg_as_selector selector;
    bool inverted;
    uint32_t *indexes; /* In the order found. Only a list of values can repeat one. */
    uint32_t count;
    const uint32_t *by_rank; /* The members' indexes in order of value, if that was needed. */
    size_t sorted_members;   /* How many have been through a sort. */
    kvg_arena *arena;
} kvg_as_selection;

static inline bool kvg_as_selects_one(kvg_as_selector selector)
{
    return selector <= KVG_AS_AT_RANK;
}

/* An index or rank that no member has fails; a key or value that none has selects nothing. */
bool kvg_as_select(const kvg_as_members *members, kvg_as_selector selector,
                   const kvg_as_arguments *arguments, kvg_arena *arena, kvg_as_selection *out,
                   kvg_error *err);

/* Fills selection->by_rank. */
bool kvg_as_selection_rank(kvg_as_selection *selection, kvg_error *err);
/* For each member, whether it is selected. NULL on failure. */
bool *kvg_as_selection_mask(const kvg_as_selection *selection, kvg_error *err);
/* Makes the list or map of the members that are not selected. */
bool kvg_as_selection_remove(const kvg_as_selection *selection, kvg_bytes *out, kvg_error *err);

/* report.c: appends what `returns`, without KVG_AS_INVERTED, asks about the selection. */
bool kvg_as_selection_report(kvg_as_selection *selection, uint64_t returns, kvg_buffer *out,
                             kvg_error *err);
