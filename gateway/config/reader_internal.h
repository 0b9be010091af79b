/* reader_internal.h: what the readers of the configuration's sections share. Each fills its part of
 * `config`, in that configuration's arena. */
#pragma once

#include "gateway/config/config.h"

/* The member `key` of `map`. If it is missing or has no content, fails and shows `example`. */
bool kvg_config_require(const kvg_setting *map, const char *key, const char *example,
                        const kvg_setting **out, kvg_error *err);

/* Reads `stores`, `routes` and `users`. */
bool kvg_config_read_plan(kvg_config *config, const kvg_setting *root, kvg_error *err);
/* `listener` is its member of `listen`. */
bool kvg_config_read_rules(const kvg_setting *root, const kvg_setting *listener,
                           kvg_lobby_rules *out, kvg_error *err);

/* shared_reader.c. After the plan and the protocols' sections. Accepts NULL. */
bool kvg_config_read_shared(kvg_config *config, const kvg_setting *written, kvg_error *err);

/* migrate_reader.c. Leaves *out alone if `written` is NULL. */
bool kvg_config_read_migrate(const kvg_setting *written, const char *const *store_names,
                             kvg_migrate *out, kvg_error *err);

/* upstream_rules.c. Refuses what the routes ask of an upstream that it cannot do. */
bool kvg_config_check_upstreams(const kvg_config *config, const kvg_setting *root, kvg_error *err);

/* members.c. Replaces the plan's stores, as they were written, with those that kvgate opens. */
bool kvg_config_set_members_apart(kvg_config *config, const kvg_setting *routes, kvg_error *err);
