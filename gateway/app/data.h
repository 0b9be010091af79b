/* data.h: the data folder with the engine on top of it, as every command opens them. */
#pragma once

#include "backends/local/local.h"
#include "gateway/config/config.h"

/* Starts as KVG_DATA_INITIALIZER, and stays in place until the last loop that uses `gate` closes.
 */
typedef struct {
    kvg_gate gate;
    kvg_local *local;
    kvg_engine *engine;
    const kvg_model **models;
    uint64_t sample_one_in; /* May be set before an inspection; see kvg_local_options. */
} kvg_data;

#define KVG_DATA_INITIALIZER                                                                       \
    {                                                                                              \
        .gate = KVG_GATE_INITIALIZER                                                               \
    }

typedef enum {
    KVG_DATA_OWN,     /* Locks the folder and recovers it. A failed sync then ends the process. */
    KVG_DATA_INSPECT, /* Reads the catalog, beside a running gateway, and writes nothing. */
} kvg_data_mode;

/* Blocks. The engine has no plan yet. Call kvg_data_close also after a failure. */
bool kvg_data_open(kvg_data *data, const kvg_config *config, kvg_data_mode mode, kvg_error *err);

/* Blocks while `loop` runs the check_none_hidden of the registry's protocol at `position`. */
bool kvg_data_check_section(kvg_data *data, const kvg_config *config, size_t position,
                            kvg_loop *loop, kvg_error *err);

/* `ok` is whether the caller's work went well, with *err its failure. Returns whether both that and
 * the closing did, and keeps the first failure in *err. */
bool kvg_data_close(kvg_data *data, bool ok, kvg_error *err);
