/* server.h: a running gateway: its workers, listeners, data and protocols.
 *
 *   start: workers -> bind all -> admin answers -> recover -> plan -> protocols -> accept -> ready
 *   stop:  not ready -> listeners -> interrupt -> drain -> protocols -> data -> workers
 *
 * Binding comes before recovery so that a port in use is reported at once. Every call blocks, and
 * is for the main thread. */
#pragma once

#include "gateway/admin/admin.h"
#include "gateway/config/config.h"

typedef struct kvg_server kvg_server;

/* `config` is borrowed until the server stops. A failure leaves nothing running. */
bool kvg_server_start(const kvg_config *config, kvg_server **out, kvg_error *err);

/* The same in steps, for a protocol that has to run before there is a configuration. Its own loop
 * uses the server's gate. After a failure to open, the server is only to be stopped. */
kvg_server *kvg_server_new(kvg_error *err);
kvg_gate *kvg_server_gate(kvg_server *server);
bool kvg_server_open(kvg_server *server, const kvg_config *config, kvg_error *err);
/* Takes a service that has no listener in the configuration, and its loop, to stop them later. */
const kvg_service_env *kvg_server_adopt(kvg_server *server, const kvg_protocol *protocol,
                                        void *service, kvg_loop *own_loop);

/* A protocol keeps its own records beside its collections, so it waits to start while a remote
 * store that has them is down, or is held by another gateway. The second call starts those that now
 * can. */
bool kvg_server_is_waiting(const kvg_server *server);
bool kvg_server_start_waiting(kvg_server *server, kvg_error *err);

/* A replica that has taken a new copy of the data is stopped and started again, to serve that. */
bool kvg_server_wants_restart(const kvg_server *server);

/* Prints each listener on standard output, with a command that tries it. */
void kvg_server_print_listeners(const kvg_server *server, const char *python);
/* From here on /readyz says yes. */
void kvg_server_set_ready(kvg_server *server);
/* Afterwards: makes it say no while a protocol has lost the store that it would wait for. */
void kvg_server_review_readiness(kvg_server *server);

/* Reads the file again, and takes on its plan, its logging and its listeners' rules, or changes
 * nothing. It logs which. */
bool kvg_server_reload(kvg_server *server, kvg_error *err);
/* Call it several times a second. It does what /api has left for the main thread. */
void kvg_server_tick(kvg_server *server);

/* Finishes the requests in flight and frees the server. `ok` is whether all has gone well so far;
 * if so, it is false, with *err, if the disk refused the last writes. */
bool kvg_server_stop(kvg_server *server, bool ok, kvg_error *err);
