/* protocol.h: what a protocol gives the gateway, which lists them all in gateway/app/registry.c.
 *
 *   configure -> (listeners are bound) -> check_none_hidden -> start -> accept ... -> stop */
#pragma once

#include "gateway/engine/session.h"
#include "gateway/net/lobby.h"

/* One of a protocol's listeners, once it is bound. It outlives the protocol's service. */
typedef struct {
    const char *name; /* Its key under `listen`. */
    kvg_address address;
    kvg_origin origin;
    kvg_lobby *lobby; /* Knows whether it has TLS, and the address to advertise. */
    void *service;    /* What `start` made. */
} kvg_endpoint;

typedef struct {
    const char *name;
    uint16_t usual_port; /* For `kvgate dev`. */
    /* Takes a client's socket, on the worker loop that will serve it. `context` is the endpoint. */
    kvg_accept *accept;
    /* Appends one shell command that stores or reads something there, for a newcomer to paste.
     * `python` is the command for an interpreter that has the official clients. */
    void (*suggest)(const kvg_endpoint *endpoint, const char *python, kvg_buffer *out);
} kvg_endpoint_type;

/* All borrowed until `stop` returns. */
typedef struct {
    kvg_engine *engine;
    kvg_gate *gate;
    kvg_loop *const *workers;
    size_t worker_count;
    kvg_loop *own_loop;            /* If the protocol asked for one. */
    const kvg_endpoint *endpoints; /* This protocol's, as many as the configuration names. */
    size_t endpoint_count;
    const char *data_dir;    /* NULL under `kvgate dev`. */
    const char *library_dir; /* Where libfdb_c.so is. */
} kvg_service_env;

typedef struct {
    const kvg_model *model; /* Its name is also that of the protocol's configuration section. */
    const kvg_endpoint_type *endpoint_types;
    size_t endpoint_type_count;
    /* Optional: the one of those whose clients start in the clear, and ask for TLS. */
    const kvg_endpoint_type *tls_on_request;
    /* Set if it needs a loop beside the workers. The gateway owns it, since stores keep connections
     * on every loop that has used them, until they close. */
    const char *own_loop_name;

    /* Checks the section, which is NULL if there is none, and puts the settings in `arena`, which
     * outlives the service. Has no effects: `kvgate check` calls it too. */
    bool (*configure)(const kvg_setting *section, kvg_arena *arena, const void **settings,
                      kvg_error *err);

    /* Optional, and with no effects: tells of what is valid in the settings but may not work. */
    void (*advise)(const void *settings, void (*tell)(const char *sentence));

    /* Optional, and with no effects. Fails if the settings leave no place for a facet of this name.
     */
    bool (*accepts_facet)(const void *settings, kvg_bytes name, kvg_error *err);

    /* Optional. Fails, with the lines to write instead, if the settings would hide data. Called on
     * a fiber before `start`, with a trusted session that has entered, and by `kvgate check`, whose
     * engine is not configured. */
    bool (*check_none_hidden)(kvg_session *session, const void *settings, kvg_arena *arena,
                              kvg_error *err);

    /* Both are called on the main thread, which is not a loop's, so they may block; to run
     * operations they use kvg_fiber_call. A protocol starts only if it has a listener. */
    bool (*start)(const kvg_service_env *env, const void *settings, void **service, kvg_error *err);
    void (*stop)(void *service);
    /* Optional, on the main thread after a reload: reads again the files that its settings name. */
    bool (*reload)(void *service, kvg_error *err);
    /* Optional, on the main thread before connections are drained: ends, with an error that its
     * client is told, each request that is still running after `grace_us`. */
    void (*interrupt)(void *service, uint64_t grace_us);
} kvg_protocol;
