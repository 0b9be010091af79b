/* local_store.h: the store that `memory` and `log` both are, apart from where its values live. */
#pragma once

#include "gateway/ir/store.h"

/* A kvg_store_type's `configure`, for the keys that the two share. */
bool kvg_local_store_configure(const kvg_setting *section, kvg_arena *arena, const void **settings,
                               kvg_error *err);
/* Its `describe`, after a phrase on where the values are. */
const char *kvg_local_store_describe(const char *keeping, const void *settings, kvg_arena *arena);
typedef enum { KVG_VALUES_IN_MEMORY, KVG_VALUES_ON_DISK } kvg_value_home;

/* Its `open`. */
bool kvg_local_store_open(const kvg_store_env *env, kvg_value_home values, const void *settings,
                          kvg_store **out, kvg_error *err);
