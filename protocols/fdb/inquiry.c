#include "protocols/fdb/inquiry.h"

#include "gateway/base/text.h"
#include "gateway/base/version.h"
#include "gateway/engine/access.h"
#include "gateway/engine/cluster.h"
#include "gateway/engine/survey.h"
#include "protocols/fdb/scope.h"

#include <inttypes.h>

enum { RANGES_A_TURN = 1024 };

static bool range_conflicts(kvg_fdb_scope *scope, kvg_range range, uint64_t version, bool *out,
                            kvg_error *err)
{
    size_t count;
    const kvg_fdb_piece *piece = kvg_fdb_keymap_across(scope->map, range, &count);
    for (*out = false; !*out && count > 0; piece++, count--) {
        kvg_span span = {.range = kvg_fdb_piece_clip(piece, range)};
        if (!kvg_fdb_scope_find(scope, piece, version, &span.collection, err) ||
            (span.collection != NULL &&
             !kvg_session_span_conflicts(scope->session, span, version, scope->arena, out, err)))
            return false;
    }
    return true;
}

static bool put_conflicts(kvg_fdb_scope *scope, const kvg_fdb_request *request, kvg_buffer *out,
                          kvg_error *err)
{
    kvg_bytes rest = request->mutations, passed = {0};
    kvg_fdb_mutation read;
    for (size_t count = 1; kvg_fdb_mutation_next(&rest, &read); count++) {
        if (read.type != KVG_FDB_READ_CONFLICT || kvg_bytes_compare(read.key, passed) < 0 ||
            kvg_bytes_compare(read.key, read.param) >= 0)
            return kvg_fail(err, KVG_INVALID, "CONFLICTS takes read conflict ranges, in order");
        passed = read.param;
        const kvg_range range = {.begin = kvg_fdb_shorten_key(read.key),
                                 .end = kvg_fdb_shorten_key(read.param)};
        bool conflicts;
        if (!range_conflicts(scope, range, request->version, &conflicts, err))
            return false;
        if (conflicts)
            kvg_fdb_row_put(out, (kvg_fdb_row){read.key, read.param});
        if (count % RANGES_A_TURN == 0)
            kvg_fiber_yield();
    }
    return rest.size == 0 || kvg_fail(err, KVG_INVALID, "the last range is cut");
}

static bool is_first_of_its_owner(const kvg_fdb_keymap *map, const kvg_fdb_piece *piece)
{
    const kvg_fdb_piece *first = map->pieces;
    while (!kvg_bytes_equal(first->owner, piece->owner))
        first++;
    return first == piece;
}

/* Those that the user may read. */
static bool put_collections(kvg_fdb_scope *scope, kvg_buffer *out, uint64_t *total_bytes,
                            kvg_error *err)
{
    const char *separator = "";
    const kvg_fdb_keymap *map = scope->map;
    for (const kvg_fdb_piece *piece = map->pieces; piece < map->pieces + map->count; piece++) {
        kvg_collection *collection;
        kvg_table_size size;
        if (!is_first_of_its_owner(map, piece) ||
            !(kvg_session_rights(scope->session, piece->owner) & KVG_RIGHT_READ))
            continue;
        if (!kvg_fdb_scope_find(scope, piece, 0, &collection, err))
            return false;
        if (collection == NULL)
            continue;
        if (!kvg_catalog_measure(scope->session, collection, &size, err))
            return false;
        kvg_buffer_printf(out, "%s{\"name\":", separator);
        kvg_text_put_json_string(out, piece->owner);
        kvg_buffer_printf(out, ",\"store\":");
        kvg_text_put_json_string(out, kvg_text(kvg_survey_home(collection)));
        kvg_buffer_printf(out, ",\"keys\":%" PRIu64 ",\"bytes\":%" PRIu64 "}", size.records,
                          size.bytes);
        *total_bytes += size.bytes;
        separator = ",";
    }
    return true;
}

/* The `cluster` member of FoundationDB's status, as far as it has a meaning here. */
static bool put_status(kvg_fdb_scope *scope, kvg_buffer *out, kvg_error *err)
{
    kvg_engine *engine = kvg_session_engine(scope->session);
    uint64_t version, total_bytes = 0;
    if (!kvg_fdb_scope_version(scope, &version, err))
        return false;
    kvg_buffer_printf(out,
                      "{\"kvgate\":{\"release\":\"" KVG_VERSION "\",\"read_version\":%" PRIu64
                      ",\"transaction_window_seconds\":%g,\"copies\":%u,\"collections\":[",
                      version, (double)scope->peer->window_us / KVG_SECOND_US,
                      kvg_cluster_copies(engine));
    if (!put_collections(scope, out, &total_bytes, err))
        return false;
    kvg_buffer_printf(out,
                      "]},\"cluster_controller_timestamp\":%" PRIu64 ",\"database_available\":true,"
                      "\"database_lock_state\":{\"locked\":false},\"messages\":[],"
                      "\"recovery_state\":{\"name\":\"fully_recovered\"},"
                      "\"data\":{\"state\":{\"healthy\":true,\"name\":\"healthy\"},"
                      "\"partitions_count\":1,\"total_kv_size_bytes\":%" PRIu64 "}}",
                      kvg_engine_now_us(engine) / KVG_SECOND_US, total_bytes);
    return true;
}

void kvg_fdb_inquiry_serve(const kvg_fdb_peer *peer, uint32_t id, const kvg_fdb_request *request,
                           kvg_arena *arena)
{
    /* Not straight to the connection, where a watch may be answered while this is parked. */
    kvg_buffer body = kvg_buffer_in(arena);
    kvg_fdb_reply_put(&body, &(kvg_fdb_reply){.version = request->version});
    kvg_fdb_frame reply = {.id = id};
    kvg_fdb_scope scope;
    kvg_error err;
    bool ok = kvg_fdb_scope_open(&scope, peer, peer->session, arena, &err);
    if (ok) {
        ok = request->kind == KVG_FDB_STATUS ? put_status(&scope, &body, &err)
                                             : put_conflicts(&scope, request, &body, &err);
        kvg_fdb_scope_close(&scope);
    }
    if (ok && kvg_buffer_finish(&body, &reply.body, &err))
        kvg_fdb_frame_put(kvg_conn_output(peer->conn), reply);
    else
        kvg_fdb_peer_refuse(peer, id, &err);
}
