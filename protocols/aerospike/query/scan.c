/* scan.c: streams a scan's or a query's records to its client, or what a stream UDF makes of them.
 * Pages are read one at a time, as fast as the client takes them. */
#include "protocols/aerospike/client.h"
#include "protocols/aerospike/model/operate.h"
#include "protocols/aerospike/model/particle.h"
#include "protocols/aerospike/query/walk.h"

typedef struct {
    kvg_as_client *client;
    kvg_as_message request;
    kvg_as_walk walk;
    uint64_t rows_left;
    size_t frame; /* As in kvg_as_client_end_frame. */
    kvg_as_stream stream;
} scan;

/* Sends the rows so far. The session is left meanwhile, so that a slow client keeps nothing of the
 * engine's alive. */
static bool send_rows(scan *s, kvg_error *err)
{
    kvg_as_client_end_frame(s->client, &s->frame, s->request.flags);
    kvg_session_leave(s->client->session);
    const bool open = kvg_as_client_drain(
        s->client, (uint32_t)kvg_as_message_number(&s->request, KVG_AS_FIELD_SOCKET_TIMEOUT));
    kvg_session_enter(s->client->session);
    return open || kvg_fail(err, KVG_UNAVAILABLE, "the connection has closed");
}

/* *out is NULL after the last. */
static bool next_record(scan *s, const kvg_as_visit **out, kvg_error *err)
{
    kvg_as_walk *walk = &s->walk;
    if (kvg_conn_backlogged(s->client->conn) && !send_rows(s, err))
        return false;
    while (kvg_as_walk_next(walk, out, err)) {
        if (*out != NULL || walk->done)
            return true;
        if ((walk->has_turned && !(send_rows(s, err) && kvg_as_walk_rest(walk, err))) ||
            !kvg_as_walk_turn(walk, s->rows_left, err))
            return false;
    }
    return false;
}

/* Appends nothing for a record that has none of the bins asked for. */
static bool put_row(scan *s, const kvg_as_visit *visit, kvg_error *err)
{
    const kvg_as_subject *subject = &visit->subject;
    const kvg_bytes key = subject->record->key;
    const bool by_index = s->walk.predicate != NULL;
    kvg_as_reply reply = {
        .generation = kvg_as_generation(subject->header),
        .void_time = kvg_as_void_time(subject->header),
        .field_count = 2 + (subject->set.size > 0) + (key.size > 0) + by_index,
    };
    kvg_buffer *out = kvg_as_client_begin_frame(s->client, &s->frame);
    const size_t start = kvg_as_reply_begin(out);
    uint8_t digest[KVG_AS_DIGEST_BYTES];
    kvg_as_field_put(out, KVG_AS_FIELD_NAMESPACE, s->request.namespace);
    kvg_as_field_put(out, KVG_AS_FIELD_DIGEST, kvg_as_digest_of_key(subject->key, digest));
    if (subject->set.size > 0)
        kvg_as_field_put(out, KVG_AS_FIELD_SET, subject->set);
    if (key.size > 0)
        kvg_as_particle_put_key(out, key);
    if (by_index) {
        kvg_as_field_put_head(out, KVG_AS_FIELD_INDEX_VALUES, sizeof visit->number);
        kvg_buffer_put_le64(out, (uint64_t)visit->number);
    }

    const bool ok = kvg_as_operate_read(&s->request, subject, out, &reply.op_count, err);
    if (ok && (reply.op_count > 0 || !kvg_as_operate_needs_value(&s->request))) {
        kvg_as_reply_end(out, start, &reply);
        kvg_as_walk_note_sent(&s->walk);
        s->rows_left--;
    } else {
        out->size = start;
    }
    return ok;
}

static bool stream_records(scan *s, kvg_error *err)
{
    while (s->rows_left > 0) {
        const kvg_as_visit *visit;
        if (!next_record(s, &visit, err))
            return false;
        if (visit == NULL)
            break;
        if (!put_row(s, visit, err))
            return false;
    }
    if (s->rows_left == 0)
        kvg_as_walk_bookmark(&s->walk);
    /* A rate holds from one page of a client's to the next. */
    return s->walk.job.records_per_second == 0 ||
           (send_rows(s, err) && kvg_as_walk_rest(&s->walk, err));
}

/* ---- Aggregations ---- */

static bool read_for_udf(kvg_as_stream *stream, const kvg_as_subject **out, kvg_error *err)
{
    scan *s = KVG_CONTAINER(stream, scan, stream);
    const kvg_as_visit *visit = NULL;
    if (s->rows_left > 0 && !next_record(s, &visit, err))
        return false;
    *out = visit != NULL ? &visit->subject : NULL;
    if (visit != NULL) {
        kvg_as_walk_note_sent(&s->walk);
        s->rows_left--;
    }
    return true;
}

/* Lua may park at any time, so each value has a frame of its own. */
static void put_udf_row(scan *s, void (*put_bin)(kvg_buffer *, kvg_bytes, kvg_bytes),
                        kvg_bytes name, kvg_bytes value)
{
    kvg_buffer *out = kvg_as_client_begin_frame(s->client, &s->frame);
    const size_t start = kvg_as_reply_begin(out);
    put_bin(out, name, value);
    kvg_as_reply_end(out, start, &(kvg_as_reply){.op_count = 1});
    kvg_as_client_end_frame(s->client, &s->frame, s->request.flags);
}

static void write_for_udf(kvg_as_stream *stream, kvg_bytes value)
{
    put_udf_row(KVG_CONTAINER(stream, scan, stream), kvg_as_particle_put_bin,
                KVG_LITERAL("SUCCESS"), value);
}

static bool aggregate(scan *s, kvg_arena *arena, kvg_error *err)
{
    kvg_as_library *library =
        kvg_as_modules_acquire(&s->client->service->modules, s->walk.hold, arena, err);
    s->stream = (kvg_as_stream){read_for_udf, write_for_udf};
    const bool ok = library != NULL && kvg_as_udf_aggregate(&s->request, library, &s->stream, err);
    kvg_as_library_release(library);
    /* Clients look for the text in a row, and not in the last message. */
    if (!ok && kvg_as_result_of(err) == KVG_AS_UDF_FAILED)
        put_udf_row(s, kvg_as_particle_put_text_bin, KVG_LITERAL("FAILURE"),
                    kvg_text(err->message));
    return ok;
}

void kvg_as_serve_scan(kvg_as_client *client, const kvg_as_message *request, kvg_arena *arena)
{
    const uint64_t max_rows = kvg_as_message_number(request, KVG_AS_FIELD_MAX_RECORDS);
    const bool aggregates = kvg_as_message_has(request, KVG_AS_FIELD_MODULE);
    scan s = {
        .client = client,
        .request = *request,
        .walk = {client->service, client->session, kvg_conn_hold(client->conn), &s.request,
                 .job.kind = aggregates ? KVG_AS_JOB_AGGREGATION : KVG_AS_JOB_BASIC},
        .rows_left = max_rows > 0 ? max_rows : UINT64_MAX,
        .frame = KVG_AS_NO_FRAME,
    };
    s.request.flags |= KVG_AS_READ;
    s.request.ttl = KVG_AS_TTL_DEFAULT;

    kvg_error err;
    const bool ok = kvg_as_operate_check(&s.request, &err) &&
                    kvg_as_walk_open(&s.walk, KVG_RIGHT_READ, &err) &&
                    (aggregates ? aggregate(&s, arena, &err) : stream_records(&s, &err));
    kvg_as_walk_close(&s.walk, !ok);
    kvg_as_client_end_frame(client, &s.frame, request->flags);
    kvg_as_client_end_reply(client, request->flags, ok ? NULL : &err);
}
