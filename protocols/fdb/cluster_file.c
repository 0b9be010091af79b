#include "protocols/fdb/cluster_file.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "gateway/base/log.h"
#include "protocols/fdb/wire/cluster.h"

static const char *absolute(const char *path, kvg_arena *arena, kvg_error *err)
{
    char resolved[PATH_MAX];
    if (realpath(path, resolved) != NULL)
        return kvg_arena_printf(arena, err, "%s", resolved);
    kvg_fail_system(err, errno, "cannot find %s", path);
    return NULL;
}

/* The connection string of this gateway. Its ID is the same at each start. */
static bool describe_self(const kvg_endpoint *endpoint, const char *data_dir, kvg_arena *arena,
                          kvg_fdb_cluster *out, kvg_error *err)
{
    const char *home = data_dir == NULL ? "" : absolute(data_dir, arena, err);
    if (home == NULL)
        return false;
    /* Nobody can connect to "every address", so such a listener goes by its loopback one. */
    const kvg_advertised address = kvg_lobby_advertised(endpoint->lobby, &endpoint->address);
    const char *port = strrchr(address.text, ':');
    kvg_bytes host = kvg_bytes_of(address.text, (size_t)(port - address.text));
    if (kvg_bytes_equal(host, KVG_LITERAL("0.0.0.0")))
        host = KVG_LITERAL("127.0.0.1");
    else if (kvg_bytes_equal(host, KVG_LITERAL("[::]")))
        host = KVG_LITERAL("[::1]");
    const char *text = kvg_arena_printf(arena, err, "kvgate:%016" PRIx64 "@%.*s%s%s",
                                        XXH3_64bits(home, strlen(home)), KVG_PRINT(host), port,
                                        kvg_lobby_has_tls(endpoint->lobby) ? ":tls" : "");
    return text != NULL && kvg_fdb_cluster_parse(kvg_text(text), arena, out, err);
}

static bool names_address(const kvg_fdb_cluster *cluster, const kvg_fdb_address *address)
{
    for (size_t i = 0; i < cluster->address_count; i++)
        if (strcmp(cluster->addresses[i].host, address->host) == 0 &&
            strcmp(cluster->addresses[i].port, address->port) == 0 &&
            cluster->addresses[i].tls == address->tls)
            return true;
    return false;
}

/* By a rename, so that an application never reads half of it. */
static bool write_file(const char *path, kvg_bytes description, const kvg_fdb_cluster *self,
                       kvg_arena *arena, kvg_error *err)
{
    const char *draft = kvg_arena_printf(arena, err, "%s.kvgate-draft", path);
    if (draft == NULL)
        return false;
    FILE *file = fopen(draft, "we");
    if (file != NULL) {
        fprintf(file, "%.*s%.*s\n", KVG_PRINT(description),
                KVG_PRINT(kvg_bytes_after(self->text, self->description.size)));
        if (fclose(file) == 0 && rename(draft, path) == 0)
            return true;
    }
    kvg_fail_system(err, errno, "cannot write the cluster file %s", path);
    remove(draft);
    return false;
}

/* Fails with KVG_EXISTS if the file is someone else's. */
static bool claim(const char *path, const kvg_fdb_cluster *self, kvg_arena *arena, kvg_error *err)
{
    kvg_fdb_cluster found;
    struct stat status;
    if (!kvg_fdb_cluster_load(path, arena, &found, err)) {
        /* Power loss just after an earlier start can leave it empty. */
        if (err->code == KVG_ABSENT ||
            (lstat(path, &status) == 0 && S_ISREG(status.st_mode) && status.st_size == 0))
            return write_file(path, self->description, self, arena, err);
        return kvg_fail(err, KVG_EXISTS, "%s", err->message);
    }
    if (names_address(&found, self->addresses))
        return true;
    /* The description names the collection, so one that the user has changed is kept. */
    if (kvg_bytes_equal(found.id, self->id))
        return write_file(path, found.description, self, arena, err);
    return kvg_fail(err, KVG_EXISTS, "%s names another cluster", path);
}

bool kvg_fdb_cluster_file_publish(const char *path, const kvg_endpoint *endpoint,
                                  const char *data_dir, kvg_arena *arena, const char **out,
                                  kvg_error *err)
{
    kvg_fdb_cluster self;
    if (!describe_self(endpoint, data_dir, arena, &self, err))
        return false;
    if (!claim(path, &self, arena, err)) {
        if (err->code != KVG_EXISTS)
            return false;
        if ((path = kvg_arena_printf(arena, err, "%s.kvgate", path)) == NULL)
            return false;
        kvg_log(KVG_LOG_WARNING, "fdb: %s. It is left alone: set FDB_CLUSTER_FILE to %s",
                err->message, path);
        if (!claim(path, &self, arena, err))
            return false;
    }
    return (*out = absolute(path, arena, err)) != NULL;
}
