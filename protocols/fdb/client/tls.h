/* tls.h: TLS to a gateway whose address ends in ":tls", set up by FoundationDB's own options and
 * FDB_TLS_* variables.
 *
 * OpenSSL is loaded at the first such address, so other applications need only libc. It never
 * touches the socket, where it would raise SIGPIPE in the application. A session is used by one
 * thread at a time, and nothing here needs the lock. */
#pragma once

#include "protocols/fdb/client/errors.h"
#include "protocols/fdb/wire/cluster.h"

/* False if `option` is not about TLS. */
bool kvg_fdb_tls_set_option(int option, kvg_bytes value, fdb_error_t *error);
/* Whether the application has forbidden connections without it. */
bool kvg_fdb_tls_is_required(void);

typedef struct kvg_fdb_tls kvg_fdb_tls;

/* Reads the files, and shakes hands on the blocking socket. NULL if it could not, with
 * *refusal set as by kvg_fdb_tls_refusal. */
kvg_fdb_tls *kvg_fdb_tls_connect(int fd, const char *host, fdb_error_t *refusal);
void kvg_fdb_tls_close(kvg_fdb_tls *tls); /* Accepts NULL. */

/* Both append to `out`, and are false if the session is of no more use. */
bool kvg_fdb_tls_seal(kvg_fdb_tls *tls, kvg_bytes plain, kvg_buffer *out);
bool kvg_fdb_tls_unseal(kvg_fdb_tls *tls, kvg_bytes sealed, kvg_buffer *out);
/* After a failure: KVG_FDB_TLS_ERROR, explained, if TLS was the cause; 0 if the connection was. */
fdb_error_t kvg_fdb_tls_refusal(const kvg_fdb_tls *tls);
