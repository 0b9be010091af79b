/* params.h: a statement's parameters and a result's cells, in PostgreSQL's binary form. Every value
 * that kvgate sends goes through here, and never into a statement's text. */
#pragma once

#include <postgresql/libpq-fe.h>

#include "gateway/base/buffer.h"

enum { KVG_PG_MOST_PARAMS = 16 };

/* Start one as {.arena = ...}. A parameter is a bigint, a bytea or an array of either. */
typedef struct {
    kvg_arena *arena;
    int count;
    kvg_buffer values[KVG_PG_MOST_PARAMS];
} kvg_pg_params;

void kvg_pg_add_number(kvg_pg_params *params, uint64_t number);
void kvg_pg_add_bytes(kvg_pg_params *params, kvg_bytes bytes);
void kvg_pg_add_null(kvg_pg_params *params);

/* Each adds an array, and returns it for exactly `count` items to be put in. */
kvg_buffer *kvg_pg_add_number_array(kvg_pg_params *params, size_t count);
kvg_buffer *kvg_pg_add_bytes_array(kvg_pg_params *params, size_t count);
void kvg_pg_put_number(kvg_buffer *array, uint64_t number);
void kvg_pg_put_bytes(kvg_buffer *array, kvg_bytes bytes);

/* Whether there was memory for all of them. */
bool kvg_pg_params_whole(const kvg_pg_params *params);
/* PQsendQueryPrepared, asking for a binary result. */
bool kvg_pg_params_send(const kvg_pg_params *params, PGconn *conn, const char *statement_name);

/* A NULL reads as no bytes, or 0. The bytes belong to the result. */
kvg_bytes kvg_pg_cell_bytes(const PGresult *result, int row, int column);
uint64_t kvg_pg_cell_number(const PGresult *result, int row, int column);
