/* server.h: a running gateway: its workers, listeners, data and protocols.
 *
 *   start: workers -> bind all -> admin answers -> recover -> plan -> protocols -> accept -> ready
 *   stop:  not ready -> listeners -> interrupt -> drain -> protocols -> data -> workers
 *
 * Binding comes before recovery so that a port in use is reported at once. Every call blocks, and
 * is for the main thread. */
#pragma once

#include "gateway/config/config.h"

typedef struct kvg_server kvg_server;

/* `config` is borrowed until the server stops. A failure leaves nothing running. */
bool kvg_server_start(const kvg_config *config, kvg_server **out, kvg_error *err);

/* Prints each listener on standard output, with a command that tries it. */
void kvg_server_print_listeners(const kvg_server *server, const char *python);
/* From here on /readyz says yes. */
void kvg_server_set_ready(kvg_server *server);

/* Takes on the plan and the log level of `next`, which is not kept, or changes nothing. */
bool kvg_server_reload(kvg_server *server, const kvg_config *next, kvg_error *err);

/* Finishes the requests in flight and frees the server. False if the disk refused the last writes.
 */
bool kvg_server_stop(kvg_server *server, kvg_error *err);
