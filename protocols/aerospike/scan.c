/* scan.c: streams the records of some partitions, of one set or of a whole namespace.
 *
 * A client resumes a partition after the last digest that it got, so each partition's records go
 * out in key order even when they come from several sets. Pages are read one at a time, as fast as
 * the client takes them; a record that is there throughout is sent exactly once. */
#include <stdlib.h>

#include "protocols/aerospike/client.h"
#include "protocols/aerospike/model/key.h"
#include "protocols/aerospike/model/operate.h"
#include "protocols/aerospike/model/particle.h"
#include "protocols/aerospike/sets.h"

enum { PAGE_ROWS = 512, PAGE_BYTES = 256 * 1024 };

typedef struct {
    bool wanted;
    const uint8_t *resume_after; /* A digest, or NULL. */
} partition;

typedef struct {
    kvg_as_client *client;
    const kvg_as_message *request;
    kvg_arena *arena;
    kvg_as_set_name name;
    partition *partitions;
    uint64_t rows_left;
    uint64_t rows_per_second; /* 0 is no limit. */
    uint32_t patience_ms;
    uint64_t started_us;
    uint64_t rows_read;
    uint64_t rows_at_last_pause;
} scan;

typedef struct {
    const kvg_row *row;
    kvg_bytes set;
} found_row;

typedef struct {
    found_row *rows;
    size_t count;
    const uint8_t *horizon; /* The key up to which it is complete; NULL for the whole range. */
} page;

/* ---- The request ---- */

static uint64_t number_in(const kvg_as_message *request, kvg_as_field_type type)
{
    const kvg_bytes field = kvg_as_message_field(request, type);
    return field.size == 8   ? kvg_load_be64(field.data)
           : field.size == 4 ? kvg_load_be32(field.data)
                             : 0;
}

static bool want(scan *s, unsigned number, const uint8_t *resume_after, kvg_error *err)
{
    if (number >= KVG_AS_PARTITIONS || s->partitions[number].wanted)
        return kvg_fail(err, KVG_INVALID, "partition %u is unknown or named twice", number);
    s->partitions[number] = (partition){true, resume_after};
    return true;
}

static bool read_partitions(scan *s, kvg_error *err)
{
    const kvg_bytes numbers = kvg_as_message_field(s->request, KVG_AS_FIELD_PARTITIONS);
    const kvg_bytes digests = kvg_as_message_field(s->request, KVG_AS_FIELD_RESUME_DIGESTS);
    if (numbers.size + digests.size == 0)
        return kvg_as_fail_unsupported(err, "scans that list no partitions");
    if (numbers.size % 2 != 0 || digests.size % KVG_AS_DIGEST_BYTES != 0)
        return kvg_fail(err, KVG_INVALID, "the list of partitions is cut short");
    if ((s->partitions = KVG_NEW(s->arena, partition, KVG_AS_PARTITIONS, err)) == NULL)
        return false;
    for (size_t at = 0; at < numbers.size; at += 2)
        if (!want(s, kvg_load_le16(numbers.data + at), NULL, err))
            return false;
    for (size_t at = 0; at < digests.size; at += KVG_AS_DIGEST_BYTES)
        if (!want(s, kvg_as_partition_of(digests.data + at), digests.data + at, err))
            return false;
    return true;
}

static bool check_features(const kvg_as_message *request, kvg_error *err)
{
    if (kvg_as_message_has(request, KVG_AS_FIELD_INDEX_RANGE))
        return kvg_as_fail_unsupported(err, "secondary index queries");
    if (request->flags & KVG_AS_WRITE)
        return kvg_as_fail_unsupported(err, "background jobs");
    if (kvg_as_message_has(request, KVG_AS_FIELD_MODULE))
        return kvg_as_fail_unsupported(err, "stream UDFs");
    if (kvg_as_message_has(request, KVG_AS_FIELD_QUERY_BINS))
        return kvg_as_fail_unsupported(err, "queries in the form from before Aerospike 6");
    return kvg_as_message_check_features(request, err);
}

/* ---- Pages ---- */

static int compare_rows(const void *a, const void *b)
{
    return kvg_bytes_compare(((const found_row *)a)->row->key, ((const found_row *)b)->row->key);
}

/* Reads a share of a page from each set. A set that has more brings the horizon nearer. */
static bool read_page(scan *s, kvg_range range, page *out, kvg_error *err)
{
    kvg_session *session = s->client->session;
    kvg_as_sets sets;
    *out = (page){0};
    if (!kvg_as_sets_claim(session, &s->name, KVG_RIGHT_READ, s->arena, &sets, err))
        return false;
    uint64_t max_rows = KVG_MIN(s->rows_left, (uint64_t)PAGE_ROWS);
    if (s->rows_per_second > 0)
        max_rows = KVG_MIN(max_rows, 1 + s->rows_per_second / 10);

    for (size_t i = 0; i < sets.count; i++) {
        /* The values are needed even without bins, since they hold the stored keys. */
        kvg_op op = {
            .kind = KVG_OP_SCAN,
            .collection = sets.items[i]->collection,
            .scan = {.range = range,
                     .max_rows = max_rows,
                     .max_bytes = 1 + PAGE_BYTES / sets.count},
        };
        if (!kvg_as_run(session, &op, s->arena, err))
            return false;
        const kvg_bytes set = kvg_bytes_after(sets.items[i]->name, s->name.set_at);
        for (size_t j = 0; j < op.result.count; j++) {
            out->rows = kvg_arena_extend(s->arena, out->rows, out->count, sizeof *out->rows, err);
            if (out->rows == NULL)
                return false;
            out->rows[out->count++] = (found_row){&op.result.rows[j], set};
        }
        if (op.result.more) {
            range.end = op.result.rows[op.result.count - 1].key;
            out->horizon = range.end.data;
        }
    }
    if (sets.count > 1 && out->count > 1)
        qsort(out->rows, out->count, sizeof *out->rows, compare_rows);
    while (out->horizon != NULL && out->count > 0 &&
           kvg_bytes_compare(out->rows[out->count - 1].row->key, range.end) > 0)
        out->count--;
    return true;
}

/* Appends nothing for a record that has none of the bins asked for. */
static bool put_row(scan *s, const found_row *found, kvg_buffer *out, kvg_error *err)
{
    const kvg_record *stored = &found->row->record;
    kvg_as_record record;
    if (!kvg_as_record_open(stored->value, s->arena, &record, err))
        return false;
    kvg_as_reply reply = {
        .generation = kvg_as_generation(stored),
        .void_time = kvg_as_void_time(stored),
        .field_count = 2 + (found->set.size > 0) + (record.key.size > 0),
    };
    const size_t start = kvg_as_reply_begin(out);
    uint8_t digest[KVG_AS_DIGEST_BYTES];
    kvg_as_field_put(out, KVG_AS_FIELD_NAMESPACE, s->request->namespace);
    kvg_as_field_put(out, KVG_AS_FIELD_DIGEST, kvg_as_digest_of_key(found->row->key.data, digest));
    if (found->set.size > 0)
        kvg_as_field_put(out, KVG_AS_FIELD_SET, found->set);
    if (record.key.size > 0)
        kvg_as_particle_put_key(out, record.key);

    const bool ok = kvg_as_operate_read(s->request, &record, out, &reply.op_count, err);
    if (ok && (reply.op_count > 0 || !kvg_as_operate_needs_value(s->request))) {
        kvg_as_reply_end(out, start, &reply);
        s->rows_left--;
    } else {
        out->size = start;
    }
    return ok;
}

/* Stops early once the connection is backlogged, and brings the horizon back to match. */
static bool put_page(scan *s, page *rows, kvg_error *err)
{
    kvg_buffer *out = kvg_conn_output(s->client->conn);
    const size_t frame = kvg_as_frame_begin(out);
    bool ok = true;
    for (size_t i = 0; ok && i < rows->count && s->rows_left > 0; i++) {
        const kvg_arena_mark mark = kvg_arena_save(s->arena);
        ok = put_row(s, &rows->rows[i], out, err);
        kvg_arena_rewind(s->arena, mark);
        s->rows_read++;
        if (out->size - frame > KVG_CONN_BACKLOG_BYTES) {
            rows->horizon = rows->rows[i].row->key.data;
            break;
        }
    }
    if (out->size == frame + KVG_AS_FRAME_HEAD_BYTES)
        out->size = frame;
    else
        kvg_as_frame_end(out, frame, KVG_AS_FRAME_MESSAGE);
    return ok;
}

/* Lets the client catch up and other clients work. The session is left meanwhile, so that a slow
 * client keeps nothing of the engine's alive. */
static bool pause_scan(scan *s, kvg_error *err)
{
    kvg_session_leave(s->client->session);
    const bool open = kvg_as_client_drain(s->client, s->patience_ms);
    const uint64_t elapsed_us = kvg_monotonic_us() - s->started_us;
    const uint64_t due_us =
        s->rows_per_second > 0 ? s->rows_read * KVG_SECOND_US / s->rows_per_second : 0;
    if (open && due_us > elapsed_us)
        kvg_fiber_sleep(due_us - elapsed_us);
    else
        kvg_fiber_yield();
    kvg_session_enter(s->client->session);
    s->rows_at_last_pause = s->rows_read;
    return open || kvg_fail(err, KVG_UNAVAILABLE, "the connection has closed");
}

/* Sends the partitions from `first` up to but excluding `end`. */
static bool stream(scan *s, unsigned first, unsigned end, kvg_error *err)
{
    uint8_t from[KVG_AS_KEY_BYTES + 1], to[KVG_AS_PARTITION_BYTES];
    kvg_store_be16(from, (uint16_t)first);
    kvg_store_be16(to, (uint16_t)end);
    kvg_range range = {kvg_bytes_of(from, KVG_AS_PARTITION_BYTES), kvg_bytes_of(to, sizeof to),
                       false};
    const uint8_t *resume_after = s->partitions[first].resume_after;
    if (resume_after != NULL)
        range.begin = kvg_as_key_after(kvg_as_key_of_digest(resume_after, from).data, from);

    const kvg_arena_mark mark = kvg_arena_save(s->arena);
    for (bool more = true; more && s->rows_left > 0;) {
        page rows;
        if (!read_page(s, range, &rows, err) || !put_page(s, &rows, err))
            return false;
        more = rows.horizon != NULL;
        if (more)
            range.begin = kvg_as_key_after(rows.horizon, from);
        kvg_arena_rewind(s->arena, mark);
        if ((more || s->rows_per_second > 0 || s->rows_read - s->rows_at_last_pause >= PAGE_ROWS ||
             kvg_conn_backlogged(s->client->conn)) &&
            !pause_scan(s, err))
            return false;
    }
    return true;
}

static bool stream_all(scan *s, kvg_error *err)
{
    for (unsigned first = 0, end = 1; first < KVG_AS_PARTITIONS; first = end++) {
        if (!s->partitions[first].wanted)
            continue;
        while (end < KVG_AS_PARTITIONS && s->partitions[end].wanted &&
               s->partitions[end].resume_after == NULL)
            end++;
        if (!stream(s, first, end, err))
            return false;
    }
    return true;
}

void kvg_as_serve_scan(kvg_as_client *client, const kvg_as_message *request, kvg_arena *arena)
{
    const uint64_t max_rows = number_in(request, KVG_AS_FIELD_MAX_RECORDS);
    kvg_as_message read = *request;
    read.flags |= KVG_AS_READ;
    read.ttl = KVG_AS_TTL_DEFAULT;
    scan s = {
        .client = client,
        .request = &read,
        .arena = arena,
        .rows_left = max_rows > 0 ? max_rows : UINT64_MAX,
        .rows_per_second = number_in(request, KVG_AS_FIELD_RECORDS_PER_SECOND),
        .patience_ms = (uint32_t)number_in(request, KVG_AS_FIELD_SOCKET_TIMEOUT),
        .started_us = kvg_monotonic_us(),
    };
    kvg_error err;
    const bool ok = kvg_as_set_name_make(client->service->settings, request->namespace,
                                         request->set, &s.name, &err) &&
                    check_features(request, &err) && kvg_as_operate_check(&read, &err) &&
                    read_partitions(&s, &err) && stream_all(&s, &err);
    kvg_as_client_end_reply(client, request->flags, ok ? NULL : &err);
}
