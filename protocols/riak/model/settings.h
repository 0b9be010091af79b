/* settings.h: the `riak` section of the configuration. */
#pragma once

#include "gateway/base/setting.h"
#include "protocols/riak/model/props.h"

enum { KVG_RIAK_MAX_TYPE_NAME_BYTES = 255 };

#define KVG_RIAK_PREFIX KVG_LITERAL("riak/")
#define KVG_RIAK_DEFAULT_TYPE KVG_LITERAL("default")

typedef struct {
    kvg_bytes name;
    kvg_bytes layer;      /* Riak's defaults, under what its definition says. */
    kvg_riak_props props; /* Of that layer. */
    bool created;         /* By an operator's command, and not by the configuration. */
} kvg_riak_type;

typedef struct {
    kvg_riak_type *types; /* The default type comes first. */
    size_t type_count;
    const char *const *hosts; /* For kvg_http_site. */
} kvg_riak_settings;

/* Reads all of the section, which may be NULL, but its `hosts`. */
bool kvg_riak_configure_types(const kvg_setting *section, kvg_arena *arena,
                              kvg_riak_settings *settings, kvg_error *err);

/* NULL if there is no such type. */
kvg_riak_type *kvg_riak_configured_type(const kvg_riak_settings *settings, kvg_bytes name);

/* `riak/TYPE/BUCKET`. Without a bucket it stands for the type as a whole. */
bool kvg_riak_collection_name(kvg_bytes type, kvg_bytes bucket, kvg_arena *arena, kvg_bytes *out,
                              kvg_error *err);
bool kvg_riak_names_type(kvg_bytes collection);

/* Fails with KVG_INVALID. */
bool kvg_riak_type_check_name(kvg_bytes name, kvg_error *err);

/* Fails with KVG_UNSUPPORTED, and what to do, unless kvgate can serve the type, or a bucket of it,
 * as does a Riak where `collection` has these properties. */
bool kvg_riak_type_check_serves(const kvg_riak_type *type, kvg_bytes collection,
                                const json_t *theirs, kvg_error *err);

/* Makes a type, in `arena`, of properties that have passed kvg_riak_props_check. Fails with
 * KVG_INVALID for the name, or KVG_RIAK_BAD_PROPERTIES. */
bool kvg_riak_type_define(kvg_bytes name, json_t *given, kvg_arena *arena, kvg_riak_type *out,
                          kvg_error *err);
