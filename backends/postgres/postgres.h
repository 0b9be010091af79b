/* postgres.h: the store type `postgres`, which keeps records in one schema of a PostgreSQL
 * database. postgres_schema.sql is that schema, and the half of the store that the server runs. */
#pragma once

#include "gateway/ir/store.h"

extern const kvg_store_type kvg_postgres_store_type;
