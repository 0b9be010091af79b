/* The commits that wait on one loop go as one call of commit_batch, and so share a transaction.
 * postgres_schema.sql has that procedure, and says why its locks cannot deadlock. */
#include <stdlib.h>

#include "backends/postgres/postgres_internal.h"

enum {
    MOST_COMMIT_BYTES = 128 * 1024 * 1024,
    ROW_WEIGHT_BYTES = 1024, /* What one more row costs the server, whatever its size. */
    STRIPES = 32,
    INDEX_BYTES = sizeof(uint32_t),
    TERM_HEADER_BYTES = sizeof(uint8_t) + sizeof(uint16_t) + INDEX_BYTES,
};

_Static_assert(KVG_WRITE_PUT == 0 && KVG_WRITE_DELETE == 1 && KVG_WRITE_REINDEX == 2,
               "write_record knows these numbers");

typedef struct {
    kvg_pg_call call;
    kvg_commit *commit;
    kvg_arena *arena;
    uint64_t stripes;
    bool tangled;
} commit_call;

/* Table 0 has a stripe to itself, so that a lease is not renewed behind other gateways' records. */
static uint64_t stripe_bit(uint64_t table_id)
{
    return UINT64_C(1) << (table_id == 0 ? 0 : 1 + table_id % (STRIPES - 1));
}

static size_t kept_term_count(const kvg_write *write)
{
    return write->kind == KVG_WRITE_DELETE ? 0 : write->term_count;
}

static kvg_bytes kept_value(const kvg_write *write)
{
    return write->kind == KVG_WRITE_PUT ? write->record.value : (kvg_bytes){0};
}

static size_t packed_terms_bytes(const kvg_write *write)
{
    size_t bytes = 0;
    for (size_t i = 0; i < kept_term_count(write); i++)
        bytes += TERM_HEADER_BYTES + write->terms[i].bytes.size;
    return bytes;
}

static void put_terms(kvg_buffer *array, const kvg_write *write)
{
    kvg_buffer_put_be32(array, (uint32_t)packed_terms_bytes(write));
    for (size_t i = 0; i < kept_term_count(write); i++) {
        const kvg_term *term = &write->terms[i];
        kvg_buffer_put_byte(array, term->unique);
        kvg_buffer_put_be16(array, (uint16_t)(INDEX_BYTES + term->bytes.size));
        kvg_buffer_put_be32(array, term->index);
        kvg_buffer_put(array, term->bytes);
    }
}

static int in_lock_order(const void *a, const void *b)
{
    const commit_call *left = *(commit_call *const *)a, *right = *(commit_call *const *)b;
    if (left->tangled || right->tangled)
        return left->tangled - right->tangled;
    const kvg_write *first = left->commit->writes, *second = right->commit->writes;
    if (first->table->id != second->table->id)
        return first->table->id < second->table->id ? -1 : 1;
    return kvg_bytes_compare(first->key, second->key);
}

static void encode_writes(kvg_pg_call **calls, size_t count, size_t total, kvg_pg_params *params)
{
    kvg_buffer *table_ids = kvg_pg_add_number_array(params, total),
               *kinds = kvg_pg_add_number_array(params, total),
               *expected = kvg_pg_add_number_array(params, total),
               *versions = kvg_pg_add_number_array(params, total),
               *expiries = kvg_pg_add_number_array(params, total),
               *generations = kvg_pg_add_number_array(params, total),
               *keys = kvg_pg_add_bytes_array(params, total),
               *values = kvg_pg_add_bytes_array(params, total),
               *terms = kvg_pg_add_bytes_array(params, total);
    for (size_t i = 0; i < count; i++) {
        const kvg_commit *commit = ((commit_call *)calls[i])->commit;
        for (size_t at = 0; at < commit->write_count; at++) {
            const kvg_write *write = &commit->writes[at];
            kvg_pg_put_number(table_ids, write->table->id);
            kvg_pg_put_number(kinds, write->kind);
            kvg_pg_put_number(expected, write->expected_version);
            kvg_pg_put_number(versions, write->record.version);
            kvg_pg_put_number(expiries, write->record.expires_at_us);
            kvg_pg_put_number(generations, write->record.generation);
            kvg_pg_put_bytes(keys, write->key);
            kvg_pg_put_bytes(values, kept_value(write));
            put_terms(terms, write);
        }
    }
}

static void encode(kvg_pg_call **calls, size_t count, kvg_pg_params *params)
{
    qsort(calls, count, sizeof *calls, in_lock_order);
    uint64_t used = 0, alone = 0;
    for (size_t i = 0; i < count; i++) {
        const commit_call *call = (commit_call *)calls[i];
        used |= call->stripes;
        alone |= call->tangled ? call->stripes : 0;
    }
    kvg_pg_add_number(params, used);
    kvg_pg_add_number(params, alone);
    kvg_buffer *write_counts = kvg_pg_add_number_array(params, count),
               *epochs = kvg_pg_add_number_array(params, count),
               *nows = kvg_pg_add_number_array(params, count),
               *tangled = kvg_pg_add_number_array(params, count);
    size_t total_writes = 0;
    for (size_t i = 0; i < count; i++) {
        const commit_call *call = (commit_call *)calls[i];
        kvg_pg_put_number(write_counts, call->commit->write_count);
        kvg_pg_put_number(epochs, call->commit->epoch);
        kvg_pg_put_number(nows, call->commit->now_us);
        kvg_pg_put_number(tangled, call->tangled);
        total_writes += call->commit->write_count;
    }
    encode_writes(calls, count, total_writes, params);
}

static bool take_u32(kvg_bytes *from, uint32_t *out)
{
    if (from->size < sizeof *out)
        return false;
    *out = kvg_load_be32(from->data);
    *from = kvg_bytes_after(*from, sizeof *out);
    return true;
}

static bool fail_unreadable(kvg_error *err)
{
    return kvg_fail(err, KVG_OUTCOME_UNKNOWN, "PostgreSQL's commit_batch is not kvgate's own");
}

static bool take_verdict(commit_call *self, kvg_bytes *verdicts)
{
    kvg_commit *commit = self->commit;
    kvg_error *err = self->call.err;
    uint32_t size, write;
    if (!take_u32(verdicts, &size) || size > verdicts->size)
        return fail_unreadable(err);
    if (size == 0)
        return true;
    const uint8_t reason = verdicts->data[0];
    kvg_bytes detail = kvg_bytes_of(verdicts->data + 1, size - 1);
    *verdicts = kvg_bytes_after(*verdicts, size);
    if (reason == 'F')
        return kvg_pg_fail_fenced(err);
    if (!take_u32(&detail, &write) || write >= commit->write_count)
        return fail_unreadable(err);
    commit->refused_write = write;
    if (reason == 'V')
        return kvg_fail(err, KVG_OTHER_VERSION, "the record has changed");
    if (!take_u32(&detail, &commit->duplicate_index))
        return fail_unreadable(err);
    return kvg_arena_copy(self->arena, detail, &commit->duplicate_key, err) &&
           kvg_fail(err, KVG_DUPLICATE, "another record has that key in a unique index");
}

static void decode(kvg_pg_call **calls, size_t count, const PGresult *result)
{
    kvg_bytes verdicts = kvg_pg_cell_bytes(result, 0, 0);
    for (size_t i = 0; i < count; i++)
        calls[i]->failed = !take_verdict((commit_call *)calls[i], &verdicts);
}

bool kvg_pg_commit(kvg_store *store, kvg_commit *commit, kvg_arena *arena, kvg_error *err)
{
    static const kvg_pg_statement COMMIT = {
        "CALL commit_batch($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, '')",
        true, encode, decode};
    commit_call self = {
        {&COMMIT, err, .epoch = commit->epoch}, commit, arena, .tangled = commit->write_count != 1};
    size_t bytes = 0, rows = 0;
    for (size_t i = 0; i < commit->write_count; i++) {
        const kvg_write *write = &commit->writes[i];
        const size_t term_count = kept_term_count(write);
        if (!kvg_record_check_limits(write->key, kept_value(write), write->terms, term_count, err))
            return false;
        /* Each posting repeats the key. */
        bytes +=
            write->key.size * (1 + term_count) + kept_value(write).size + packed_terms_bytes(write);
        rows += 1 + term_count;
        self.stripes |= stripe_bit(write->table->id);
        for (size_t term = 0; term < term_count; term++)
            self.tangled |= write->terms[term].unique;
    }
    if (bytes > MOST_COMMIT_BYTES)
        return kvg_fail(err, KVG_TOO_LARGE,
                        "the commit has %zu bytes, and a postgres store takes at most %d", bytes,
                        MOST_COMMIT_BYTES);
    self.call.weight_bytes = bytes + rows * ROW_WEIGHT_BYTES;
    self.call.vital = self.stripes == stripe_bit(0);
    return kvg_pg_run(store, KVG_PG_COMMITS, &self.call);
}
