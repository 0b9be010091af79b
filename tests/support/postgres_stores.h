/* postgres_stores.h: a real PostgreSQL server for a C test, and stores opened from lines of YAML.
 */
#pragma once

#include <postgresql/libpq-fe.h>

#include "gateway/ir/store.h"
#include "tests/support/on_fiber.h"

/* The server also ends when the program dies. */
void postgres_start(void);
void postgres_stop(void);

/* Two loops that last from postgres_start to postgres_stop. */
extern kvg_loop *store_loops[2];
/* A cmocka test that runs `body`, a kvg_fiber_body, on the first. */
#define STORE_TEST(body) ((struct CMUnitTest){#body, run_store_test, NULL, NULL, (void *)(body)})
void run_store_test(void **body);

/* A superuser's connection. */
PGconn *postgres_connect(void);
/* Runs statements that must succeed, on `conn` or, if that is NULL, on a connection kept for this.
 * Returns the last one's first cell as a number, or 0. */
int64_t postgres_sql(PGconn *conn, const char *format, ...) KVG_PRINTF(2);

/* Checks `yaml`, a store's section. The settings live in `arena`. */
bool store_configure(const kvg_store_type *type, const char *yaml, kvg_arena *arena,
                     const void **settings, kvg_error *err);
/* On a fiber, as are the rest. `members` is in the order of the settings' traits. */
kvg_store *store_open(const kvg_store_type *type, const char *yaml, kvg_store *const *members);
/* `more` is further lines of its section. With `empty` the schema is dropped first. */
kvg_store *postgres_open(const char *schema, bool empty, const char *more);
/* Probes and fences. */
void store_make_ready(kvg_store *store, uint64_t epoch);
void store_close(kvg_store *store);

kvg_table *store_table(kvg_store *store, uint64_t id);
/* A put with no check. */
kvg_write store_put_of(kvg_table *table, kvg_bytes key, kvg_bytes value);
/* Gives the writes a new version, and commits them. */
bool store_commit(kvg_write *writes, size_t count, uint64_t epoch, kvg_error *err);
/* These two must succeed. */
void store_put(kvg_table *table, kvg_bytes key, const char *text, uint64_t epoch);
kvg_record store_get(kvg_table *table, kvg_bytes key, uint64_t epoch);
/* A key that sorts by `number`, in the fiber's arena. */
kvg_bytes store_key(size_t number);

/* Runs `count` fibers side by side, dealt out over the first `loop_count` of those loops, and parks
 * until they end. The argument of each is a pointer to its position, a size_t. */
void side_by_side(kvg_fiber_body *body, size_t count, size_t loop_count);
