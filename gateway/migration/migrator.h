/* migrator.h: runs the migrations that the routes ask for. docs/migration.md is what users see.
 *
 * It looks at the engine's routes and role by itself, so neither a reload nor a promotion need tell
 * it. Only a primary runs migrations. */
#pragma once

#include "gateway/admin/api.h"

typedef struct kvg_migrator kvg_migrator;

/* These block, and are for the main thread. `engine` is configured, and is borrowed until
 * kvg_migrator_close, which accepts NULL. */
bool kvg_migrator_open(kvg_engine *engine, kvg_migrator **out, kvg_error *err);
void kvg_migrator_close(kvg_migrator *migrator);

/* Its endpoints and metrics. The migrator owns the module. */
kvg_api_module *kvg_migrator_api(kvg_migrator *migrator);
