/* call.h: one list or map operation, once its target has been found. Private to this folder. */
#pragma once

#include "protocols/aerospike/model/members.h"
#include "protocols/aerospike/model/outcome.h"

/* Write flags. A list has the first two in place of a map's, which are in outcome.h. */
enum {
    KVG_AS_LIST_UNIQUE = 1,
    KVG_AS_LIST_BOUNDED = 2,
    KVG_AS_PARTIAL = 8, /* With NO_FAIL, only the members at fault are skipped. */
};

/* The arguments, decoded as the operation's signature says. Each is zero if it was left out. */
typedef struct {
    int64_t position; /* An index or a rank; below zero it counts from the end. */
    uint64_t count;   /* UINT64_MAX if it was left out. */
    uint64_t order;   /* For a list or map that the operation creates. */
    uint64_t flags;
    uint64_t returns;  /* What to tell of the selected members. */
    kvg_bytes operand; /* A value, a key, or a list or map of them. */
    kvg_bytes second;  /* The key's value, or the end of a range. */
} kvg_as_arguments;

typedef struct {
    kvg_as_arguments arguments;
    kvg_as_members target;
    unsigned depth; /* How many lists and maps the target lies in. */
    kvg_arena *arena;
    kvg_bytes changed;     /* For the operation to set, if it changes the target. */
    kvg_buffer result;     /* For the operation to append to. */
    size_t sorted_members; /* For the operation to raise by those of the target that it sorts. */
} kvg_as_cdt_call;

typedef bool kvg_as_cdt_action(kvg_as_cdt_call *call, kvg_error *err);

/* list.c */
kvg_as_cdt_action kvg_as_list_append, kvg_as_list_append_items, kvg_as_list_insert,
    kvg_as_list_insert_items, kvg_as_list_set, kvg_as_list_increment, kvg_as_list_sort,
    kvg_as_list_set_order;

/* map.c */
kvg_as_cdt_action kvg_as_map_put, kvg_as_map_put_items, kvg_as_map_increment, kvg_as_map_decrement;

/* call.c */
kvg_as_cdt_action kvg_as_cdt_size, kvg_as_cdt_clear;
/* Gives the target the order of the arguments, which its members must lie in already. */
kvg_as_cdt_action kvg_as_cdt_relabel;

/* The normal form of `value`, as a member of the target. */
bool kvg_as_cdt_member(const kvg_as_cdt_call *call, kvg_bytes value, kvg_bytes *out,
                       kvg_error *err);
/* The operand in normal form, which must be a list or map as the target is. */
bool kvg_as_cdt_items(const kvg_as_cdt_call *call, kvg_as_members *out, kvg_error *err);
/* Appends `number` plus or minus `step` to `out`. Left empty, they are 0 and 1. */
bool kvg_as_cdt_sum(kvg_bytes number, kvg_bytes step, bool subtracts, kvg_buffer *out,
                    kvg_error *err);

/* For a write that its flags forbid: fails with `result`, unless they also say not to. */
static inline bool kvg_as_cdt_forbid(const kvg_as_cdt_call *call, kvg_as_result result,
                                     const char *why, kvg_error *err)
{
    return call->arguments.flags & KVG_AS_NO_FAIL || kvg_fail_protocol(err, result, "%s", why);
}
