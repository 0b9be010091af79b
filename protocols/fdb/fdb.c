#include "protocols/fdb/fdb.h"

#include <stdlib.h>

#include "protocols/fdb/cluster_file.h"
#include "protocols/fdb/connection.h"
#include "protocols/fdb/model/facet.h"
#include "protocols/fdb/model/subspace.h"
#include "protocols/fdb/mover.h"

typedef struct {
    kvg_path cluster_file; /* Empty for the default. */
    uint64_t window_us;
} fdb_settings;

typedef struct {
    kvg_fdb_listener listener;
    kvg_fdb_mover mover;
    kvg_arena arena;
    const char *cluster_file;
    const char *library_dir;
} fdb_service;

static const kvg_model model = {.name = "fdb",
                                .undo_window_us = 5 * KVG_SECOND_US,
                                .names_nest = true,
                                .check_route = kvg_fdb_check_route,
                                .facet = &kvg_fdb_facet};

static bool configure(const kvg_setting *section, kvg_arena *arena, const void **out,
                      kvg_error *err)
{
    static const char *const keys[] = {"cluster_file", "transaction_window", NULL};
    fdb_settings *settings = KVG_NEW(arena, fdb_settings, 1, err);
    *out = settings;
    if (settings == NULL || !kvg_setting_check_map(section, keys, err))
        return false;
    const kvg_setting *window = kvg_setting_find(section, "transaction_window");
    settings->window_us = model.undo_window_us;
    return kvg_setting_path(kvg_setting_find(section, "cluster_file"), &settings->cluster_file,
                            err) &&
           kvg_setting_duration(window, &settings->window_us, err) &&
           ((settings->window_us >= KVG_SECOND_US &&
             settings->window_us <= KVG_LONGEST_UNDO_WINDOW_US) ||
            kvg_setting_fail(window, err, "it must be from 1s to %ds",
                             (int)(KVG_LONGEST_UNDO_WINDOW_US / KVG_SECOND_US)));
}

static void free_service(fdb_service *service)
{
    kvg_fdb_keyspaces_free(&service->listener.keyspaces);
    kvg_arena_free(&service->arena);
    free(service);
}

static void stop(void *state)
{
    kvg_fdb_mover_stop(&((fdb_service *)state)->mover);
    free_service(state);
}

static bool start(const kvg_service_env *env, const void *settings, void **out, kvg_error *err)
{
    const uint64_t window_us = ((const fdb_settings *)settings)->window_us;
    fdb_service *service = malloc(sizeof *service);
    if (service == NULL)
        return kvg_fail_memory(err);
    *service = (fdb_service){
        .listener = {.keyspaces = {env->engine, &model, window_us, PTHREAD_MUTEX_INITIALIZER, {0}},
                     .fence.lock = PTHREAD_MUTEX_INITIALIZER},
        .library_dir = env->library_dir};
    kvg_engine_set_undo_window(env->engine, &model, window_us);

    const char *path = ((const fdb_settings *)settings)->cluster_file.text;
    if (path[0] == '\0')
        path = kvg_arena_printf(&service->arena, err, "%s/fdb.cluster",
                                env->data_dir != NULL ? env->data_dir : ".");
    if (path == NULL ||
        !kvg_fdb_cluster_file_publish(path, &env->endpoints[0], env->data_dir, &service->arena,
                                      &service->cluster_file, err) ||
        !kvg_fdb_mover_start(&service->mover, &service->listener.keyspaces, env->workers[0], err)) {
        free_service(service);
        return false;
    }
    *out = service;
    return true;
}

static void accept_client(void *context, int fd)
{
    const kvg_endpoint *endpoint = context;
    fdb_service *service = endpoint->service;
    kvg_fdb_connection_open(&service->listener, endpoint->origin, fd);
}

static void put_shell_variable(kvg_buffer *out, const char *name, const char *value)
{
    kvg_buffer_printf(out, "%s='", name);
    for (; *value != '\0'; value++)
        kvg_buffer_put(out, *value == '\'' ? KVG_LITERAL("'\\''") : kvg_bytes_of(value, 1));
    kvg_buffer_printf(out, "' ");
}

static void suggest(const kvg_endpoint *endpoint, const char *python, kvg_buffer *out)
{
    const fdb_service *service = endpoint->service;
    put_shell_variable(out, "LD_LIBRARY_PATH", service->library_dir);
    put_shell_variable(out, "FDB_CLUSTER_FILE", service->cluster_file);
    kvg_buffer_printf(out,
                      "%s -c 'import fdb; fdb.api_version(730); db = fdb.open(); "
                      "db[b\"hello\"] = b\"world\"; print(db[b\"hello\"])'",
                      python);
}

static const kvg_endpoint_type endpoint_type = {
    .name = "fdb", .usual_port = 4500, .accept = accept_client, .suggest = suggest};

const kvg_protocol kvg_fdb_protocol = {
    .model = &model,
    .endpoint_types = &endpoint_type,
    .endpoint_type_count = 1,
    .configure = configure,
    .start = start,
    .stop = stop,
};
