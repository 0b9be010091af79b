/* dial.h: reaching a gateway and greeting it. It blocks, and needs no lock. */
#pragma once

#include <sys/types.h>

#include "protocols/fdb/client/tls.h"
#include "protocols/fdb/wire/wire.h"

typedef struct {
    fdb_error_t refusal; /* If 0, the gateway has accepted, and the rest is set. */
    int fd;
    kvg_fdb_tls *tls; /* NULL for a plain connection. */
    kvg_fdb_token token;
    char primary[320]; /* Where a replica has said that its primary is, or empty. */
} kvg_fdb_answer;

/* Tries each of the cluster's addresses once, and then the primary that a replica among them names.
 * False if no gateway answered but replicas. */
bool kvg_fdb_dial(const kvg_fdb_cluster *cluster, const kvg_fdb_hello *hello, kvg_fdb_answer *out);

/* As recv, but it appends to `input`, and is 0 too if TLS or memory fails. `tls` may be NULL. */
ssize_t kvg_fdb_receive(int fd, kvg_fdb_tls *tls, int flags, kvg_buffer *input);
