/* The conformance suite on `redis`: standalone, in one slot of a cluster, and spread over it. */
#include <stdio.h>

#include "backends/redis/redis.h"
#include "gateway/config/document.h"
#include "tests/backends/conformance.h"
#include "tests/support/check.h"
#include "tests/support/keeper.h"

static const char *address, *more_settings;
static unsigned prefix;

static kvg_store *open_store(kvg_gate *gate, bool empty)
{
    kvg_arena arena = {0};
    const kvg_setting *section;
    const void *settings;
    kvg_store *store;
    prefix += empty;
    const char *text = kvg_arena_printf(
        &arena, NULL, "{address: '%s', prefix: p%u, durability: none, timeout: 60s, %s}", address,
        prefix, more_settings);
    assert_ok(kvg_document_parse("test", kvg_text(text), &arena, &section, &err));
    assert_ok(kvg_redis_store_type.configure(section, &arena, &settings, &err));
    assert_ok(kvg_redis_store_type.open(&(kvg_store_env){.name = "test", .number = 1}, settings,
                                        &store, &err));
    kvg_arena_free(&arena);
    return store;
}

static void close_store(kvg_store *store)
{
    store->calls->close(store);
}

static int run_as(const char *port, const char *settings)
{
    address = port;
    more_settings = settings;
    return conformance_run(&(conformance_subject){settings, open_store, close_store, NULL});
}

int main(void)
{
    static char server[16], node[16];
    require(sscanf(keeper_start("tests/support/redis_servers.py"), "%15s %15s", server, node) == 2);
    const int failures = run_as(server, "mode: standalone") + run_as(node, "mode: cluster") +
                         run_as(node, "mode: cluster, spread: true");
    keeper_stop();
    return failures;
}
