#include "protocols/fdb/fdb.h"

static const kvg_model model = {.name = "fdb", .undo_window_us = 5 * KVG_SECOND_US};

static bool configure(const kvg_setting *section, kvg_arena *arena, const void **settings,
                      kvg_error *err)
{
    *settings = NULL;
    return true;
}

static bool start(const kvg_service_env *env, const void *settings, void **service, kvg_error *err)
{
    return kvg_fail(err, KVG_UNSUPPORTED, "the fdb listener is not built yet");
}

static const kvg_endpoint_type endpoint_type = {.name = "fdb", .usual_port = 4500};

const kvg_protocol kvg_fdb_protocol = {
    .model = &model,
    .endpoint_types = &endpoint_type,
    .endpoint_type_count = 1,
    .configure = configure,
    .start = start,
};
