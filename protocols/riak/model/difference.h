/* difference.h: how what one key holds differs between two servers. Dates, vtags, dots and
 * tombstones are each server's own, and do not count. */
#pragma once

#include "protocols/riak/model/edit.h"

/* The data type of the object's first state, if it has one. */
kvg_riak_kind kvg_riak_object_kind(const kvg_riak_object *object);

/* A hash of the live siblings, in any order, but for the states of this kind. */
uint64_t kvg_riak_siblings_digest(const kvg_riak_object *object, kvg_riak_kind but);

/* A hash of a data type's value. For a HyperLogLog, that is its sketch. */
bool kvg_riak_value_digest(const kvg_riak_node *node, kvg_arena *arena, uint64_t *out,
                           kvg_error *err);

typedef struct {
    kvg_riak_change change; /* To be applied with no context. */
    bool differs;
    bool removes; /* Something that the root holds. */
} kvg_riak_difference;

/* The change that gives `from` the value of `to`. Both are of one kind, and no HyperLogLog.
 *
 * If `to` began as a copy of `from`, the change also adds again what `to` alone has added again, so
 * that a context which had seen the original cannot remove it. It does so only once. */
bool kvg_riak_crdt_difference(const kvg_riak_crdt *from, const kvg_riak_crdt *to, kvg_arena *arena,
                              kvg_riak_difference *out, kvg_error *err);
