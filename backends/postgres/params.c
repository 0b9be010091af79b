#include "backends/postgres/params.h"

#include <assert.h>

enum { BYTEA_OID = 17, BIGINT_OID = 20, BINARY = 1 };

/* It stands for NULL until something is written to it. */
static kvg_buffer *add(kvg_pg_params *params)
{
    assert(params->count < KVG_PG_MOST_PARAMS);
    params->values[params->count] = kvg_buffer_in(params->arena);
    return &params->values[params->count++];
}

void kvg_pg_add_number(kvg_pg_params *params, uint64_t number)
{
    kvg_buffer_put_be64(add(params), number);
}

void kvg_pg_add_bytes(kvg_pg_params *params, kvg_bytes bytes)
{
    kvg_buffer_put(add(params), bytes);
}

void kvg_pg_add_null(kvg_pg_params *params)
{
    add(params);
}

static kvg_buffer *add_array(kvg_pg_params *params, uint32_t item_type, size_t count)
{
    /* One dimension, no NULLs, the type, the length, and the first subscript. */
    const uint32_t header[] = {htobe32(1), 0, htobe32(item_type), htobe32(count), htobe32(1)};
    kvg_buffer *array = add(params);
    kvg_buffer_reserve(array, sizeof header + count * (sizeof(uint32_t) + sizeof(uint64_t)));
    kvg_buffer_put(array, kvg_bytes_of(header, sizeof header));
    return array;
}

kvg_buffer *kvg_pg_add_number_array(kvg_pg_params *params, size_t count)
{
    return add_array(params, BIGINT_OID, count);
}

kvg_buffer *kvg_pg_add_bytes_array(kvg_pg_params *params, size_t count)
{
    return add_array(params, BYTEA_OID, count);
}

void kvg_pg_put_number(kvg_buffer *array, uint64_t number)
{
    kvg_buffer_put_be32(array, sizeof number);
    kvg_buffer_put_be64(array, number);
}

void kvg_pg_put_bytes(kvg_buffer *array, kvg_bytes bytes)
{
    kvg_buffer_put_be32(array, (uint32_t)bytes.size);
    kvg_buffer_put(array, bytes);
}

bool kvg_pg_params_whole(const kvg_pg_params *params)
{
    for (int i = 0; i < params->count; i++) {
        if (params->values[i].failed)
            return false;
    }
    return true;
}

bool kvg_pg_params_send(const kvg_pg_params *params, PGconn *conn, const char *statement_name)
{
    const char *values[KVG_PG_MOST_PARAMS];
    int sizes[KVG_PG_MOST_PARAMS], formats[KVG_PG_MOST_PARAMS];
    for (int i = 0; i < params->count; i++) {
        values[i] = (const char *)params->values[i].data;
        sizes[i] = (int)params->values[i].size;
        formats[i] = BINARY;
    }
    return PQsendQueryPrepared(conn, statement_name, params->count, values, sizes, formats, BINARY);
}

kvg_bytes kvg_pg_cell_bytes(const PGresult *result, int row, int column)
{
    return kvg_bytes_of(PQgetvalue(result, row, column), PQgetlength(result, row, column));
}

uint64_t kvg_pg_cell_number(const PGresult *result, int row, int column)
{
    const kvg_bytes cell = kvg_pg_cell_bytes(result, row, column);
    return cell.size == sizeof(uint64_t) ? kvg_load_be64(cell.data) : 0;
}
