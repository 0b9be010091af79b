#include "protocols/fdb/client/database.h"

#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#include "protocols/fdb/client/future.h"

enum { USUAL_MAX_WATCHES = 10000 };

static const char *find_cluster_file(const char *path)
{
    if (path == NULL || path[0] == '\0')
        path = getenv("FDB_CLUSTER_FILE");
    if (path != NULL && path[0] != '\0')
        return path;
    return access("fdb.cluster", F_OK) == 0 ? "fdb.cluster" : "/etc/foundationdb/fdb.cluster";
}

static fdb_error_t explain_cluster(const kvg_error *err)
{
    const fdb_error_t code = err->code == KVG_ABSENT        ? KVG_FDB_NO_CLUSTER_FILE
                             : err->code == KVG_IO          ? KVG_FDB_FILE_NOT_READABLE
                             : err->code == KVG_UNSUPPORTED ? KVG_FDB_UNSUPPORTED
                             : err->code == KVG_NO_MEMORY   ? KVG_FDB_NO_MEMORY
                                                            : KVG_FDB_CONNECTION_STRING_INVALID;
    return kvg_fdb_explain(code, "%s", err->message);
}

/* From the file at `path`, or else from `text`. */
static bool read_cluster(const char *path, const char *text, kvg_arena *arena,
                         kvg_fdb_cluster *cluster, const char **file, kvg_error *err)
{
    *file = "";
    if (path == NULL)
        return kvg_fdb_cluster_parse(kvg_text(text), arena, cluster, err) ||
               kvg_fail(err, err->code, "connection string: %s", err->message);
    char absolute[PATH_MAX];
    *file = kvg_arena_printf(arena, err, "%s", realpath(path, absolute) != NULL ? absolute : path);
    return *file != NULL && kvg_fdb_cluster_load(path, arena, cluster, err);
}

static fdb_error_t open_database(const char *path, const char *text, FDBDatabase **out)
{
    kvg_fdb_lock();
    fdb_error_t error = kvg_fdb_unlock_with(kvg_fdb_network_check());
    FDBDatabase *database = error == 0 ? malloc(sizeof *database) : NULL;
    if (database == NULL)
        return error != 0 ? error : KVG_FDB_NO_MEMORY;
    *database = (FDBDatabase){
        .references = 1, .defaults = kvg_fdb_default_options(), .max_watches = USUAL_MAX_WATCHES};

    kvg_arena arena = {0};
    kvg_fdb_cluster cluster;
    kvg_error err;
    if (read_cluster(path, text, &arena, &cluster, &database->cluster_file, &err)) {
        error = kvg_fdb_link_open(&cluster, &arena, &database->link);
    } else {
        error = explain_cluster(&err);
        kvg_arena_free(&arena);
    }
    if (error == 0)
        *out = database;
    else
        free(database);
    return error;
}

fdb_error_t fdb_create_database(const char *cluster_file_path, FDBDatabase **out)
{
    return open_database(find_cluster_file(cluster_file_path), NULL, out);
}

fdb_error_t fdb_create_database_from_connection_string(const char *connection_string,
                                                       FDBDatabase **out)
{
    return open_database(NULL, connection_string != NULL ? connection_string : "", out);
}

void kvg_fdb_database_release(FDBDatabase *database)
{
    if (--database->references == 0) {
        kvg_fdb_link_close(database->link);
        free(database);
    }
}

void fdb_database_destroy(FDBDatabase *database)
{
    kvg_fdb_lock();
    kvg_fdb_database_release(database);
    kvg_fdb_unlock();
}

FDBFuture *fdb_database_get_client_status(FDBDatabase *database)
{
    FDBFuture *future = kvg_fdb_future_new(sizeof *future);
    kvg_fdb_lock();
    kvg_buffer_printf(&future->bytes, "{\"Healthy\":%s}",
                      kvg_fdb_link_is_up(database->link) ? "true" : "false");
    kvg_fdb_future_finish(future, 0);
    kvg_fdb_unlock();
    return future;
}

/* ---- Before API 610. A cluster is the path of its file, which its two futures carry too. ---- */

static FDBFuture *future_of_path(const char *path)
{
    FDBFuture *future = kvg_fdb_future_ready(0);
    kvg_buffer_printf(&future->bytes, "%s", path != NULL ? path : "");
    if (future->bytes.failed)
        kvg_fdb_out_of_memory();
    return future;
}

FDBFuture *fdb_create_cluster(const char *cluster_file_path)
{
    return future_of_path(cluster_file_path);
}

fdb_error_t fdb_future_get_cluster(FDBFuture *future, FDBCluster **out)
{
    const fdb_error_t error = fdb_future_get_error(future);
    if (error != 0)
        return error;
    *out = (FDBCluster *)strdup((const char *)future->bytes.data);
    return *out != NULL ? 0 : KVG_FDB_NO_MEMORY;
}

void fdb_cluster_destroy(FDBCluster *cluster)
{
    free(cluster);
}

fdb_error_t fdb_cluster_set_option(FDBCluster *cluster, FDBClusterOption option,
                                   const uint8_t *value, int value_length)
{
    return KVG_FDB_INVALID_OPTION; /* There never were any. */
}

FDBFuture *fdb_cluster_create_database(FDBCluster *cluster, const uint8_t *name, int name_length)
{
    if (!kvg_bytes_equal(kvg_bytes_of(name, (size_t)name_length), KVG_LITERAL("DB")))
        return kvg_fdb_future_ready(KVG_FDB_INVALID_DATABASE_NAME);
    return future_of_path((const char *)cluster);
}

fdb_error_t fdb_future_get_database(FDBFuture *future, FDBDatabase **out)
{
    const fdb_error_t error = fdb_future_get_error(future);
    return error != 0 ? error : fdb_create_database((const char *)future->bytes.data, out);
}
