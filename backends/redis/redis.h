/* redis.h: the `redis` store, for Redis and Valkey. docs/redis.md has its settings and key layout.
 *
 *   redis       one part, or with `spread` a partition of many
 *   part        a store in two Redis keys: get, scan and commit as commands and scripts
 *   client      which server has a part; redirections; what may be sent again
 *   locator     asks the Sentinels or the cluster, in the background
 *   link        keeps one loop connected to one server, logged in and vetted (handshake)
 *   connection  pipelines and merges the calls of many fibers, and reads their replies */
#pragma once

#include "gateway/ir/store.h"

extern const kvg_store_type kvg_redis_store_type;
