/* object.h: what a Riak key holds, and how a write changes it.
 *
 * A record's key is the Riak key as it is. Its value is MessagePack:
 *
 *   object  = [clock, sibling, sibling ...]
 *   sibling = [actor's position, age, value or nil, type, charset, encoding,
 *              metadata, links, indexes]            fields that are empty at the end are left out
 *
 * A common type is a number: its place in a list in object.c.
 *
 * A sibling's dot is also its vtag and, since counters are times, its date. A sibling with no value
 * is a tombstone. */
#pragma once

#include "gateway/ir/op.h"
#include "protocols/riak/model/clock.h"

enum {
    KVG_RIAK_MAX_VALUE_BYTES = 16 * 1024 * 1024,
    KVG_RIAK_MAX_SIBLINGS = 100,
    KVG_RIAK_TOMBSTONE_US = 3000000, /* How long an object of nothing but tombstones is kept. */
};

/* The last three are runs of MessagePack `bin` items. */
typedef struct {
    bool deleted;
    kvg_bytes value;
    kvg_bytes type;
    kvg_bytes charset;
    kvg_bytes encoding;
    kvg_bytes metadata; /* Name, value. */
    kvg_bytes links;    /* Bucket, key, tag. */
    kvg_bytes indexes;  /* Name, term; made by kvg_riak_index_pack. */
} kvg_riak_content;

typedef struct {
    kvg_riak_dot dot;
    kvg_riak_content content;
    kvg_bytes vtag; /* An upstream's own, in what it has just sent. Never stored. */
} kvg_riak_sibling;

static inline void kvg_riak_put_vtag(kvg_buffer *out, const kvg_riak_sibling *sibling)
{
    if (sibling->vtag.size > 0)
        kvg_buffer_put(out, sibling->vtag);
    else
        kvg_riak_put_token(out, sibling->dot.counter, sibling->dot.actor);
}

typedef struct {
    kvg_bytes bucket, key, tag;
} kvg_riak_link;

/* Takes the first of a content's `links`. False at their end. */
bool kvg_riak_link_next(kvg_bytes *links, kvg_riak_link *out);

/* Zeroed is a key that does not exist. */
typedef struct {
    kvg_riak_clock clock;
    kvg_riak_sibling *siblings; /* Oldest first. */
    size_t count;
    kvg_bytes token; /* An upstream's own vclock, in what it has just sent. Never stored. */
} kvg_riak_object;

/* The object points into `value`. Fails with KVG_CORRUPT. */
bool kvg_riak_object_read(kvg_bytes value, kvg_arena *arena, kvg_riak_object *out, kvg_error *err);

/* Appends the value of an object whose clock is the dot of its one sibling. */
void kvg_riak_object_write_one(kvg_buffer *out, const kvg_riak_sibling *only);

/* For an object that has a sibling. Fails with KVG_TOO_LARGE. */
bool kvg_riak_object_write(const kvg_riak_object *object, kvg_arena *arena, kvg_bytes *out,
                           kvg_error *err);

/* Whether it has a sibling that is not a tombstone. */
bool kvg_riak_object_is_live(const kvg_riak_object *object);

/* The links of all its siblings, sorted and without repeats, that have this bucket and this tag.
 * "_" stands for any. */
bool kvg_riak_object_links(const kvg_riak_object *object, kvg_bytes bucket, kvg_bytes tag,
                           kvg_arena *arena, kvg_riak_link **out, size_t *count, kvg_error *err);
/* Sorts them, drops the repeats, and returns how many are left. */
size_t kvg_riak_links_settle(kvg_riak_link *links, size_t count);

/* What becomes of the siblings that a write's clock does not cover. */
typedef enum {
    KVG_RIAK_KEEP_NONE,   /* The last write wins. */
    KVG_RIAK_KEEP_UNSEEN, /* Dotted version vectors: exactly those stay. */
    KVG_RIAK_KEEP_ALL,    /* Plain vector clocks: if there is one, every sibling stays. */
} kvg_riak_policy;

/* Drops the siblings that a writer who has seen `seen` replaces. */
void kvg_riak_object_supersede(kvg_riak_object *object, kvg_riak_clock seen,
                               kvg_riak_policy policy);

/* Narrows the object to its latest sibling, as a bucket without allow_mult shows it. */
void kvg_riak_object_pick_latest(kvg_riak_object *object);

/* ---- For edits ---- */

/* The object that the edit starts from. */
bool kvg_riak_object_load(const kvg_edit_call *call, kvg_riak_object *out, kvg_error *err);
/* The actor of the edit's write: the one that wrote here last, or else a new one. */
uint64_t kvg_riak_object_actor(const kvg_riak_object *object, const kvg_edit_call *call);
/* Adds a sibling with a new dot, and makes the object the edit's outcome. Fails with
 * KVG_RIAK_FAILED past KVG_RIAK_MAX_SIBLINGS, or KVG_TOO_LARGE. */
bool kvg_riak_object_store(const kvg_riak_object *object, const kvg_riak_content *content,
                           kvg_edit_call *call, kvg_error *err);
