/* The conformance suite on `memory` and `log`, with real files, and on `log` again with every read
 * cold. Small segments make snapshots and compaction run throughout. */
#include <ftw.h>
#include <stdio.h>

#include "backends/local/local.h"
#include "backends/log/log.h"
#include "backends/memory/memory.h"
#include "tests/backends/conformance.h"
#include "tests/support/check.h"

static const kvg_store_type *type;
static kvg_fs fs;
static kvg_local *local;
static char folder[] = "/tmp/kvgate-test-XXXXXX";

static int remove_file(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
    return remove(path);
}

static kvg_store *open_store(kvg_gate *gate, bool empty)
{
    if (empty)
        nftw(folder, remove_file, 4, FTW_DEPTH);
    const kvg_local_options options = {folder, &fs, gate, .segment_bytes = 64 * 1024};
    kvg_arena arena = {0};
    const void *settings;
    kvg_store *store;
    assert_ok(kvg_local_open(&options, &local, &err));
    assert_ok(type->configure(NULL, &arena, &settings, &err));
    assert_ok(type->open(&(kvg_store_env){"test", 1, kvg_local_home(local), NULL}, settings, &store,
                         &err));
    kvg_arena_free(&arena);
    return store;
}

static void close_store(kvg_store *store)
{
    store->calls->close(store);
    assert_ok(kvg_local_close(local, &err));
}

static void maintain(void)
{
    assert_ok(kvg_local_maintain(local, &err));
}

static bool never_cached(kvg_file *file, uint64_t offset, void *into, size_t size)
{
    return false;
}

static int run_as(const char *name, const kvg_store_type *tested)
{
    type = tested;
    return conformance_run(&(conformance_subject){name, open_store, close_store, maintain});
}

int main(void)
{
    if (mkdtemp(folder) == NULL)
        return EXIT_FAILURE;
    fs = *kvg_system_fs();
    int failures = run_as("memory", &kvg_memory_store_type) + run_as("log", &kvg_log_store_type);
    fs.read_cached = never_cached;
    failures += run_as("log, cold", &kvg_log_store_type);
    nftw(folder, remove_file, 4, FTW_DEPTH);
    return failures;
}
