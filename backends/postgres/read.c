/* Gets and scans. Each is one statement, so it sees the epoch and the rows as of one moment. */
#include "backends/postgres/postgres_internal.h"
#include "gateway/ir/key.h"

enum { MOST_PAGE_ROWS = 1024, MOST_PAGE_BYTES = 16 * 1024 * 1024, INDEX_BYTES = sizeof(uint32_t) };

/* Of both kinds of statement. Where there is no record, all but the epoch are NULL. */
enum { EPOCH, VERSION, EXPIRY, GENERATION, VALUE, POSITION, TERM_SIZE };

static bool check_epoch(const PGresult *result, uint64_t epoch, kvg_error *err)
{
    const bool current = PQntuples(result) > 0 && !PQgetisnull(result, 0, EPOCH) &&
                         kvg_pg_cell_number(result, 0, EPOCH) <= epoch;
    return epoch == 0 || current || kvg_pg_fail_fenced(err);
}

static bool read_record(const PGresult *result, int row, kvg_arena *arena, kvg_record *out,
                        kvg_error *err)
{
    *out = (kvg_record){.version = kvg_pg_cell_number(result, row, VERSION),
                        .expires_at_us = kvg_pg_cell_number(result, row, EXPIRY),
                        .generation = (uint32_t)kvg_pg_cell_number(result, row, GENERATION)};
    return kvg_arena_copy(arena, kvg_pg_cell_bytes(result, row, VALUE), &out->value, err);
}

/* The limit keeps the planner from making a join of it. */
#define FIND_RECORD(table_id, key)                                                                 \
    "LATERAL (SELECT version, expires_at_us, generation, value FROM records"                       \
    "  WHERE table_id = " table_id " AND head = head_of(" key ") AND digest = digest_of(" key ")"  \
    "  LIMIT 1) AS record"

/* ---- Gets: those of one turn are one statement ---- */

typedef struct {
    kvg_pg_call call;
    uint64_t table_id;
    kvg_bytes key;
    bool with_value;
    kvg_arena *arena;
    kvg_record *out;
} get_call;

static void encode_gets(kvg_pg_call **calls, size_t count, kvg_pg_params *params)
{
    kvg_buffer *table_ids = kvg_pg_add_number_array(params, count),
               *keys = kvg_pg_add_bytes_array(params, count),
               *with_values = kvg_pg_add_number_array(params, count);
    for (size_t i = 0; i < count; i++) {
        const get_call *get = (get_call *)calls[i];
        kvg_pg_put_number(table_ids, get->table_id);
        kvg_pg_put_bytes(keys, get->key);
        kvg_pg_put_number(with_values, get->with_value);
    }
}

static void decode_gets(kvg_pg_call **calls, size_t count, const PGresult *result)
{
    for (size_t i = 0; i < count; i++) {
        get_call *get = (get_call *)calls[i];
        get->call.failed = !check_epoch(result, get->call.epoch, get->call.err) ||
                           !read_record(result, (int)i, get->arena, get->out, get->call.err);
    }
}

bool kvg_pg_get(kvg_table *table, kvg_bytes key, kvg_get_request request, kvg_arena *arena,
                kvg_record *out, kvg_error *err)
{
    static const kvg_pg_statement GET = {
        .sql = "SELECT (SELECT epoch FROM store WHERE sole), version, expires_at_us, generation,"
               "  CASE WHEN with_value = 1 THEN value END "
               "FROM unnest($1::bigint[], $2::bytea[], $3::bigint[]) WITH ORDINALITY"
               "  AS wanted (id, key, with_value, place) "
               "LEFT JOIN " FIND_RECORD("id", "key") " ON true ORDER BY place",
        .encode = encode_gets,
        .decode = decode_gets};
    get_call get = {{&GET, err, request.epoch, key.size, .vital = table->id == 0},
                    table->id,
                    key,
                    request.with_value,
                    arena,
                    out};
    return kvg_pg_run(table->store, request.may_be_stale ? KVG_PG_STALE_READS : KVG_PG_READS,
                      &get.call);
}

/* ---- Scans ---- */

/* $1 is the table, $2 the beginning and $3 the end or NULL, $4 the most rows, $5 the most bytes,
 * and $6 is 1 for values. The index narrows and orders by head, and the tail does the rest. */
#define WALK(table, columns, direction)                                                            \
    "(SELECT " columns " FROM " table " WHERE table_id = $1::bigint"                               \
    "  AND head BETWEEN head_of($2::bytea) AND coalesce(head_of($3::bytea), last_head())"          \
    "  AND head || tail >= $2 AND ($3 IS NULL OR head || tail < $3)"                               \
    "  ORDER BY head " direction ", tail " direction " LIMIT $4::bigint) AS walk"

/* A value's length is known without fetching it, so those past the page's end cost little. */
#define ROW_BYTES "(length(place) + CASE WHEN $6::bigint = 1 THEN length(value) ELSE 0 END)"
#define PAGE(rows)                                                                                 \
    "SELECT epoch, version, expires_at_us, generation, CASE WHEN $6 = 1 THEN value END, place,"    \
    "  term_size "                                                                                 \
    "FROM store LEFT JOIN (SELECT *, sum" ROW_BYTES " OVER (ROWS UNBOUNDED PRECEDING) AS total"    \
    "  FROM " rows ") AS page ON total - " ROW_BYTES " < $5::bigint WHERE sole"

#define BY_KEY(direction)                                                                          \
    PAGE(WALK("records",                                                                           \
              "head || tail AS place, 0::bigint AS term_size, version, expires_at_us,"             \
              "generation, value",                                                                 \
              direction))

/* A posting starts with its index's four bytes, which are no part of its position. */
#define BY_TERM(direction)                                                                         \
    PAGE(WALK("postings",                                                                          \
              "substr(head || tail, 5) AS place, term_size - 4::bigint AS term_size,"              \
              "substr(head || tail, term_size + 1) AS key",                                        \
              direction) ", " FIND_RECORD("$1", "key"))

static bool read_page(const PGresult *result, size_t max_rows, size_t max_bytes, kvg_arena *arena,
                      kvg_page *out, kvg_error *err)
{
    const int count =
        PQntuples(result) == 0 || PQgetisnull(result, 0, VERSION) ? 0 : PQntuples(result);
    *out = (kvg_page){.rows = KVG_NEW(arena, kvg_row, count, err), .count = count};
    size_t bytes = 0;
    for (int i = 0; out->rows != NULL && i < count; i++) {
        kvg_row *row = &out->rows[i];
        if (!read_record(result, i, arena, &row->record, err) ||
            !kvg_arena_copy(arena, kvg_pg_cell_bytes(result, i, POSITION), &row->position, err))
            return false;
        const uint64_t term_size = kvg_pg_cell_number(result, i, TERM_SIZE);
        if (term_size > row->position.size)
            return kvg_fail(err, KVG_CORRUPT,
                            "a row of PostgreSQL's postings has a wrong term_size");
        row->key = kvg_bytes_after(row->position, term_size);
        bytes += row->position.size + row->record.value.size;
    }
    out->more = out->count == max_rows || bytes >= max_bytes;
    return out->rows != NULL;
}

bool kvg_pg_scan(kvg_table *table, const kvg_page_request *request, kvg_arena *arena, kvg_page *out,
                 kvg_error *err)
{
    static const kvg_pg_statement SCANS[2][2] = {
        {{.sql = BY_KEY("ASC")}, {.sql = BY_KEY("DESC")}},
        {{.sql = BY_TERM("ASC")}, {.sql = BY_TERM("DESC")}}};
    const bool by_term = request->index != KVG_PRIMARY_INDEX;
    const uint32_t index = htobe32(request->index);
    kvg_range range = request->range;
    if (by_term &&
        !kvg_range_under(kvg_bytes_of(&index, INDEX_BYTES), &request->range, arena, &range, err))
        return false;
    const size_t max_rows = KVG_MIN(request->max_rows, (size_t)MOST_PAGE_ROWS);
    const size_t max_bytes =
        KVG_MIN(KVG_MAX(request->max_bytes, (size_t)1), (size_t)MOST_PAGE_BYTES);

    kvg_pg_params params = {.arena = arena};
    kvg_pg_add_number(&params, table->id);
    kvg_pg_add_bytes(&params, range.begin);
    if (range.endless)
        kvg_pg_add_null(&params);
    else
        kvg_pg_add_bytes(&params, range.end);
    kvg_pg_add_number(&params, max_rows);
    kvg_pg_add_number(&params, max_bytes);
    kvg_pg_add_number(&params, request->with_values);
    kvg_pg_call call = {&SCANS[by_term][request->reverse], err, request->epoch,
                        .vital = table->id == 0, .params = &params};
    const bool ok = kvg_pg_run(table->store, KVG_PG_READS, &call) &&
                    check_epoch(call.result, request->epoch, err) &&
                    read_page(call.result, max_rows, max_bytes, arena, out, err);
    PQclear(call.result);
    return ok;
}
