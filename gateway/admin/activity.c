/* Who is connected, and what they do. Keys and values are shown only to a caller who may read their
 * collection. */
#include "gateway/admin/console_internal.h"
#include "gateway/engine/access.h"
#include "gateway/net/fiber.h"

enum {
    USUAL_CLIENTS = 200,
    MOST_CLIENTS = 10000,
    HOT_KEYS_SHOWN = 20,
    TRACE_POLL_US = 50 * 1000,
    TRACE_HEARTBEAT_POLLS = 20, /* Writing is the only way to notice that the reader has gone. */
};

static json_t *text(const char *value)
{
    return kvg_json_text(kvg_text(value));
}

/* ---- Clients ---- */

typedef struct {
    json_t *shown;
    const char *listener;
    uint64_t room;
} client_list;

static void show_client(void *context, const kvg_client *client)
{
    client_list *list = context;
    if (list->room == 0)
        return;
    list->room--;
    kvg_json_append(
        &list->shown,
        json_pack("{ss,ss,so,sb,sI,sI,sI,sI}", "listener", list->listener, "address",
                  client->address.text, "user", text(client->user), "tls", (int)client->secure,
                  "connected_seconds",
                  (json_int_t)((kvg_monotonic_us() - client->arrived_us) / KVG_SECOND_US),
                  "operations", (json_int_t)client->operations, "received_bytes",
                  (json_int_t)client->received_bytes, "sent_bytes",
                  (json_int_t)client->sent_bytes));
}

bool kvg_console_clients(kvg_api_call *call, kvg_error *err)
{
    const kvg_console_env *env = &((kvg_console *)call->context)->env;
    uint64_t limit = USUAL_CLIENTS, total = 0;
    if (!kvg_api_query_number(call, "limit", 1, MOST_CLIENTS, &limit, err))
        return false;
    client_list list = {.shown = json_array()};
    for (size_t i = 0; i < env->config->listener_count; i++) {
        list.listener = env->endpoints[i].name;
        list.room = limit;
        if (env->config->listeners[i].protocol != NULL)
            total += kvg_lobby_visit(env->endpoints[i].lobby, show_client, &list).connections;
    }
    call->reply = json_pack("{sI,so}", "total", (json_int_t)total, "clients", list.shown);
    return true;
}

/* ---- Hot keys ---- */

/* A name that was cut short could match a grant that the whole does not. */
static bool take_sight(kvg_api_call *call, const kvg_excerpt *collection, kvg_sight *out)
{
    kvg_error denied;
    return collection->size <= sizeof collection->data &&
           kvg_sight_take(call, kvg_excerpt_bytes(collection), out, &denied);
}

static json_t *show_hot_key(kvg_api_call *call, const kvg_hot_key *hot)
{
    kvg_sight sight;
    const bool visible = take_sight(call, &hot->collection, &sight);
    const kvg_bytes key = kvg_excerpt_bytes(&hot->key);
    const kvg_bytes value = visible && sight.info != NULL && sight.lens->keys_are_one_way
                                ? kvg_survey_peek(call->session, sight.info, key, call->arena)
                                : (kvg_bytes){0};
    return json_pack(
        "{so,so,so,so,so,so}", "collection", kvg_json_text(kvg_excerpt_bytes(&hot->collection)),
        "key", visible ? kvg_sight_key(&sight, key, value) : json_null(), "id",
        visible && key.size == hot->key.size ? kvg_json_hex(key) : json_null(), "operations",
        kvg_json_figure(hot->operations), "share", kvg_json_figure(hot->share), "write_share",
        kvg_json_figure(hot->writes / hot->operations));
}

bool kvg_console_hot_keys(kvg_api_call *call, kvg_error *err)
{
    kvg_hot_key *keys = KVG_NEW(call->arena, kvg_hot_key, KVG_HOT_KEYS, err);
    if (keys == NULL)
        return false;
    const size_t count = kvg_meter_read_hot(kvg_session_engine(call->session), keys);
    call->reply = json_array();
    kvg_session_enter(call->session);
    for (size_t i = 0; i < KVG_MIN(count, (size_t)HOT_KEYS_SHOWN); i++) {
        const kvg_arena_mark mark = kvg_arena_save(call->arena);
        kvg_json_append(&call->reply, show_hot_key(call, &keys[i]));
        kvg_arena_rewind(call->arena, mark);
    }
    kvg_session_leave(call->session);
    return true;
}

/* ---- Single operations ---- */

static json_t *show_op(const kvg_noted_op *op, const kvg_sight *sight, bool with_value)
{
    static const char *const GUARDS[] = {[KVG_GUARD_ABSENT] = "absent",
                                         [KVG_GUARD_PRESENT] = "present",
                                         [KVG_GUARD_VERSION] = "version"};
    const bool is_scan = op->kind == KVG_OP_SCAN, is_commit = op->kind == KVG_OP_COMMIT;
    const kvg_bytes key = kvg_excerpt_bytes(&op->key);
    const kvg_bytes value =
        kvg_bytes_of(op->value, op->value_size <= sizeof op->value ? op->value_size : 0);
    const bool has_key = sight != NULL && !is_commit && !(is_scan && (op->index != 0 || !key.size));
    return json_pack("{so,so,sI,ss,so,so,ss,so,ss,ss*,so*,so*,so*,so*,so*,so*,so*,so*}", "at",
                     kvg_json_time(op->at_us), "seconds", kvg_json_seconds(op->duration_us),
                     "batch", (json_int_t)op->batch_size, "operation", kvg_op_kind_name(op->kind),
                     "collection", kvg_json_text(kvg_excerpt_bytes(&op->collection)), "key",
                     has_key ? kvg_sight_key(sight, key, value) : json_null(), "outcome",
                     kvg_code_name(op->outcome), "user", text(op->user), "client", op->client,
                     "guard", GUARDS[op->guard], "edit", op->edit[0] != 0 ? text(op->edit) : NULL,
                     "found", op->kind == KVG_OP_GET ? json_boolean(op->found) : NULL, "index",
                     is_scan && op->index != 0 ? json_integer(op->index) : NULL, "rows",
                     is_scan ? json_integer((json_int_t)op->count) : NULL, "writes",
                     is_commit ? json_integer((json_int_t)op->count) : NULL, "in_commit",
                     op->in_commit ? json_true() : NULL, "value_bytes",
                     op->value_size > 0 ? json_integer((json_int_t)op->value_size) : NULL, "value",
                     with_value && sight != NULL && value.size > 0 ? kvg_sight_value(sight, value)
                                                                   : NULL);
}

bool kvg_console_slow(kvg_api_call *call, kvg_error *err)
{
    kvg_noted_op *ops = KVG_NEW(call->arena, kvg_noted_op, KVG_SLOW_OPS, err);
    if (ops == NULL)
        return false;
    const size_t count = kvg_meter_read_slow(kvg_session_engine(call->session), ops);
    call->reply = json_array();
    kvg_session_enter(call->session);
    for (size_t i = 0; i < count; i++) {
        kvg_sight sight;
        const bool visible = take_sight(call, &ops[i].collection, &sight);
        kvg_json_append(&call->reply, show_op(&ops[i], visible ? &sight : NULL, false));
    }
    kvg_session_leave(call->session);
    return true;
}

bool kvg_console_unsupported(kvg_api_call *call, kvg_error *err)
{
    kvg_unsupported *kinds = KVG_NEW(call->arena, kvg_unsupported, KVG_UNSUPPORTED_KINDS, err);
    if (kinds == NULL)
        return false;
    const size_t count = kvg_meter_read_unsupported(kvg_session_engine(call->session), kinds);
    call->reply = json_array();
    for (const kvg_unsupported *kind = kinds; kind < kinds + count; kind++)
        kvg_json_append(&call->reply,
                        json_pack("{ss,so,sI,so,ss}", "protocol", kind->protocol, "message",
                                  text(kind->message), "count", (json_int_t)kind->count, "last_at",
                                  kvg_json_time(kind->last_at_us), "last_client", kind->client));
    return true;
}

/* ---- Tracing ---- */

/* Appends a line for each operation that waits, up to *room. False if the right has been lost. */
static bool put_traced(kvg_api_call *call, kvg_trace *trace, bool with_values, uint64_t *room,
                       kvg_buffer *lines)
{
    kvg_noted_op op;
    kvg_session_enter(call->session);
    const bool may = kvg_session_operator_rights(call->session) & KVG_RIGHT_ADMIN;
    for (size_t i = 0; may && *room > 0 && i < KVG_TRACED_OPS && kvg_trace_next(trace, &op); i++) {
        kvg_sight sight;
        const kvg_arena_mark mark = kvg_arena_save(call->arena);
        if (take_sight(call, &op.collection, &sight)) {
            kvg_api_put_json(lines, show_op(&op, &sight, with_values));
            --*room;
        }
        kvg_arena_rewind(call->arena, mark);
    }
    kvg_session_leave(call->session);
    const uint64_t dropped = kvg_trace_take_dropped(trace);
    if (dropped > 0 && *room > 0)
        kvg_api_put_json(lines, json_pack("{sI}", "dropped", (json_int_t)dropped));
    return may;
}

bool kvg_console_trace(kvg_api_call *call, kvg_error *err)
{
    kvg_bytes pattern;
    uint64_t with_values = 0, room = UINT64_MAX;
    kvg_trace *trace;
    if (!kvg_api_query(call, "collection", &pattern, err) ||
        !kvg_api_query_number(call, "values", 0, 1, &with_values, err) ||
        !kvg_api_query_number(call, "limit", 1, UINT32_MAX, &room, err) ||
        !kvg_trace_open(kvg_session_engine(call->session),
                        pattern.size > 0 ? pattern : KVG_LITERAL("*"), &trace, err))
        return false;
    kvg_session_audit(call->session, NULL, "begin a trace of %.*s",
                      KVG_PRINT(pattern.size > 0 ? pattern : KVG_LITERAL("*")));
    kvg_buffer lines = {0};
    bool open = true;
    for (size_t poll = 0; open && room > 0 && !call->admin->stopping; poll++) {
        if (poll > 0)
            kvg_fiber_sleep(TRACE_POLL_US);
        lines.size = 0;
        if (!put_traced(call, trace, with_values, &room, &lines) || lines.failed)
            break;
        if (lines.size == 0 && poll % TRACE_HEARTBEAT_POLLS == 0)
            kvg_buffer_put_byte(&lines, '\n');
        /* A traced write may not be on the disk yet, and no client is shown one that is not. */
        kvg_session_enter(call->session);
        const bool held = lines.size <= 1 || kvg_session_hold_all(call->session, err);
        kvg_session_leave(call->session);
        if (!held)
            break;
        open = kvg_http_stream(call->http, "application/x-ndjson", kvg_buffer_bytes(&lines));
    }
    kvg_buffer_free(&lines);
    kvg_trace_close(trace);
    if (open)
        kvg_http_reply(call->http, 200, "application/x-ndjson", (kvg_bytes){0});
    return call->answered = true;
}
