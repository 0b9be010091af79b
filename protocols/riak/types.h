/* types.h: the bucket types that exist: those of the configuration, and those that an operator has
 * created since.
 *
 * `system/riak/declared` has a record for each. That of a created type is its layer
 * (model/props.h). That of a configured type is the name of its datatype, which lets a later start
 * tell that a new configuration would hide its buckets. A configuration that names a created type
 * takes it over. */
#pragma once

#include "protocols/riak/client.h"

/* *out is NULL if there is no such type. It lasts as long as `arena`. One that only an upstream
 * has is created here. Checks no right. */
bool kvg_riak_type_find(kvg_riak_client *client, kvg_bytes name, kvg_arena *arena,
                        const kvg_riak_type **out, kvg_error *err);

/* All of them, the configured ones first. Checks no right. */
bool kvg_riak_type_list(kvg_riak_client *client, kvg_arena *arena, kvg_riak_type **out,
                        size_t *count, kvg_error *err);

/* For a trusted client. Fails with KVG_EXISTS, or as kvg_riak_type_define does. */
bool kvg_riak_type_create(kvg_riak_client *client, kvg_bytes name, json_t *props, kvg_arena *arena,
                          kvg_error *err);

/* Records the configured types. A replica leaves that to its primary. */
bool kvg_riak_types_declare(kvg_riak_client *client, kvg_arena *arena, kvg_error *err);

/* A kvg_protocol's `check_none_hidden`. */
bool kvg_riak_types_check(kvg_session *session, const void *settings, kvg_arena *arena,
                          kvg_error *err);
