/* tarantool.h: Tarantool's binary protocol and its Lua.
 *
 * It has one endpoint, `tarantool`, and one section: `tarantool: { init: FILE }`. It can also run
 * with neither, as the program `tarantool`, where a script comes first and opens the rest. */
#pragma once

#include "gateway/engine/protocol.h"

extern const kvg_protocol kvg_tarantool_protocol;

typedef struct kvg_tnt_program kvg_tnt_program;
struct kvg_tnt_program {
    char **arguments; /* All of the command line, up to a NULL. */
    /* Opens the data in `folder`, or with NULL keeps none, and takes the service over. It is called
     * once, on a thread that may block. `durability` is a store's. It ends the process if it fails.
     */
    const kvg_service_env *(*open)(kvg_tnt_program *program, const char *folder,
                                   const char *durability);
    void *service;
    _Atomic int exit_status; /* Set before the script asks for a SIGTERM. */
};

/* Sets program->service, and starts the script on `loop`. One that ends without having opened any
 * data ends the process. */
bool kvg_tnt_launch(kvg_tnt_program *program, kvg_loop *loop, kvg_error *err);
