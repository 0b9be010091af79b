/* settings.h: the `riak` section of the configuration. */
#pragma once

#include "gateway/base/setting.h"
#include "protocols/riak/model/props.h"

typedef struct {
    kvg_bytes name;
    kvg_bytes layer;      /* Riak's defaults, under what the configuration says. */
    kvg_riak_props props; /* Of that layer. */
} kvg_riak_type;

typedef struct {
    kvg_riak_type *types; /* The default type comes first. */
    size_t type_count;
    const char *const *hosts; /* For kvg_http_site. */
} kvg_riak_settings;

/* A kvg_protocol's `configure`. */
bool kvg_riak_configure(const kvg_setting *section, kvg_arena *arena, const void **settings,
                        kvg_error *err);

/* NULL if there is no such type. */
kvg_riak_type *kvg_riak_find_type(const kvg_riak_settings *settings, kvg_bytes name);
