/* props.h: the properties of buckets and bucket types.
 *
 * They come in layers, each of which overrides those before it:
 *
 *   Riak's defaults -> the type in the configuration -> set on the type -> set on the bucket
 *
 * A layer is a MessagePack map from each name to its value, as JSON text. Most properties only tune
 * a cluster, so they are checked, kept and shown, and no more. */
#pragma once

#include <jansson.h>

#include "protocols/riak/model/crdt.h"
#include "protocols/riak/model/object.h"
#include "protocols/riak/model/quorum.h"

#define KVG_RIAK_NODE "riak@127.0.0.1" /* The one node that clients are shown: Riak's default. */

enum { KVG_RIAK_MAX_LAYER_BYTES = 1024 * 1024 };

/* The properties that change what a request does. */
typedef struct {
    kvg_riak_kind datatype;
    uint32_t n_val;
    kvg_riak_quorum quorums[KVG_RIAK_WRITE_QUORUMS];
    uint8_t hll_precision;
    bool allow_mult;
    bool last_write_wins;
    bool dvv_enabled;
    bool write_once;
    bool precommit; /* There are such hooks. */
    bool postcommit;
} kvg_riak_props;

/* Overrides `props` with a layer, which may be empty. */
void kvg_riak_props_apply(kvg_riak_props *props, kvg_bytes layer);

kvg_riak_policy kvg_riak_props_policy(const kvg_riak_props *props);

/* Names of the properties that Riak knows, ending with NULL. */
extern const char *const kvg_riak_property_names[];

/* A new JSON object of the default type's properties, or a named type's. NULL without memory. */
json_t *kvg_riak_props_defaults(bool named_type);

/* Checks each member of `changes`, and puts it in its usual form. Fails with
 * KVG_RIAK_BAD_PROPERTIES or KVG_INVALID, or with KVG_UNSUPPORTED for a feature that is not
 * implemented. */
bool kvg_riak_props_check(json_t *changes, kvg_error *err);
/* Only the last of those. */
bool kvg_riak_props_check_implemented(const json_t *changes, kvg_error *err);
/* Checks that the properties agree with each other, and that `after` keeps what cannot change from
 * `before`. Fails with KVG_RIAK_BAD_PROPERTIES. */
bool kvg_riak_props_check_change(const kvg_riak_props *before, const kvg_riak_props *after,
                                 kvg_error *err);

/* For properties in any encoding. Fails with KVG_TOO_LARGE past KVG_RIAK_MAX_LAYER_BYTES. */
bool kvg_riak_props_check_size(size_t size, kvg_error *err);

/* Sets the layer's properties in a JSON object. */
bool kvg_riak_layer_read(kvg_bytes layer, json_t *into, kvg_error *err);
/* Fails as kvg_riak_props_check_size does. */
bool kvg_riak_layer_write(json_t *props, kvg_arena *arena, kvg_bytes *out, kvg_error *err);

/* Adds checked changes to a stored layer, which lies over `base`. */
typedef struct {
    kvg_edit edit;
    kvg_riak_props base;
    kvg_bytes changes; /* A layer. */
} kvg_riak_props_update;

extern const kvg_edit kvg_riak_props_edit;

/* Appends compact JSON. */
void kvg_riak_put_json(kvg_buffer *out, const json_t *value);
