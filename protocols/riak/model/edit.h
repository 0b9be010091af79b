/* edit.h: Riak's writes, as edits that the engine applies atomically.
 *
 * A data type lives in an ordinary object, as the value of a sibling whose content type is
 * `application/riak_set` or the like. So it is listed, deleted and copied as any object is, and
 * where a copy has made several such siblings, they are merged. */
#pragma once

#include "protocols/riak/model/crdt.h"
#include "protocols/riak/model/object.h"

/* The data type that its content type names, if any. */
kvg_riak_kind kvg_riak_content_kind(const kvg_riak_content *content);

/* A pure test of the object as a read would show it. It fails to refuse the write. */
typedef struct kvg_riak_condition kvg_riak_condition;
struct kvg_riak_condition {
    bool (*check)(const kvg_riak_condition *condition, const kvg_riak_object *object,
                  kvg_arena *arena, kvg_error *err);
};

/* A put, or with content.deleted a delete, which fails with KVG_ABSENT if nothing is live. */
typedef struct {
    kvg_edit edit;
    kvg_riak_content content;
    /* The clock that the writer read. Without one a put has seen nothing, and a delete all. */
    const kvg_riak_clock *seen;
    kvg_bytes token; /* The same, as the writer gave it. */
    kvg_riak_policy policy;
    const kvg_riak_condition *condition; /* Optional. */
} kvg_riak_put;

extern const kvg_edit kvg_riak_put_edit;

typedef struct {
    kvg_edit edit;
    kvg_riak_change *change;       /* Its kind is the data type's. */
    const kvg_riak_clock *context; /* Optional. */
    kvg_bytes token;               /* The same, as the writer gave it. */
} kvg_riak_update;

extern const kvg_edit kvg_riak_update_edit;

/* The merge of the object's states of that kind; the empty state if it has none. */
bool kvg_riak_object_state(const kvg_riak_object *object, kvg_riak_kind kind, kvg_arena *arena,
                           kvg_riak_crdt *out, bool *found, kvg_error *err);
