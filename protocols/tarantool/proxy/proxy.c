/* Which side a request is for, and as whom. See proxy.h. */
#include "protocols/tarantool/proxy/proxy.h"

#include <openssl/crypto.h>
#include <stdlib.h>

#include "gateway/base/clock.h"
#include "protocols/tarantool/box/login.h"
#include "protocols/tarantool/proxy/line.h"
#include "protocols/tarantool/proxy/procedures.h"

enum {
    NO_SLOT = KVG_TNT_SLOW_CALL_SLOTS,
    MOST_REQUESTS_AT_ONCE = 256,
    REFRESH_EVERY_US = 100 * 1000
};

struct kvg_tnt_proxy {
    kvg_tnt_client *client;
    LIST_ENTRY(kvg_tnt_proxy) link;
    kvg_tnt_line *lines;
    kvg_tnt_procedures procedures;

    /* The last user who proved a password, and the SHA-1 of that. */
    uint8_t user[KVG_MAX_USER_NAME_BYTES], secret[KVG_TNT_SCRAMBLE_BYTES];
    size_t user_size;

    kvg_visit visit;      /* Of the request in hand. */
    kvg_visit busy_visit; /* While requests are in Lua or in streams. */
    kvg_timer busy_timer;
    uint32_t slot, busy_slot; /* Of the call in hand, and of the only one in Lua; or NO_SLOT. */
    uint64_t refreshed_us;
    bool watches_here; /* Keys of the application's. */
};

static _Thread_local LIST_HEAD(, kvg_tnt_proxy) proxies;

/* Where a request goes. */
typedef struct {
    kvg_store *store; /* NULL if the gateway answers. */
    kvg_tnt_identity who;
    bool translates;
    uint32_t space_id; /* Of a statement that it translates. */
} course;

/* ---- Users ---- */

static kvg_tnt_identity identity_on(const kvg_tnt_proxy *proxy, const kvg_store *store)
{
    kvg_session *session = proxy->client->context.session;
    const kvg_bytes name = kvg_session_user(session);
    const kvg_user *user = kvg_user_find(session, name);
    const bool is_servers =
        kvg_upstream_leading(session, KVG_TNT_SYSTEM) == store &&
        (user == NULL ||
         (!user->configured && kvg_bytes_equal(user->protocol, kvg_text(kvg_tnt_model.name))));
    if (is_servers && kvg_bytes_equal(name, KVG_ANONYMOUS))
        return (kvg_tnt_identity){KVG_LITERAL("guest"), NULL};
    const kvg_bytes proved = kvg_bytes_of(proxy->user, proxy->user_size);
    return is_servers && kvg_bytes_equal(name, proved) ? (kvg_tnt_identity){proved, proxy->secret}
                                                       : (kvg_tnt_identity){{0}, NULL};
}

/* ---- Courses ---- */

static bool is_sql(uint32_t type)
{
    return type == KVG_TNT_EXECUTE || type == KVG_TNT_PREPARE;
}

static bool is_applications_key(const kvg_tnt_request *request)
{
    return !kvg_bytes_start_with(request->text, KVG_LITERAL("box."));
}

static bool is_about_a_watch(uint32_t type)
{
    return type == KVG_TNT_WATCH || type == KVG_TNT_UNWATCH || type == KVG_TNT_WATCH_ONCE;
}

/* One that is wrong is left to the gateway, which words its refusal. */
static bool choose_for_statement(const kvg_tnt_context *context, const kvg_tnt_request *request,
                                 course *out, kvg_error *err)
{
    kvg_session *session = context->session;
    const bool reads = request->type == KVG_TNT_SELECT;
    kvg_tnt_target target;
    out->store = NULL;
    if (!kvg_tnt_find_target(context, request, &target, err))
        return true;
    if (target.info == NULL)
        return reads || kvg_upstream_leading(session, KVG_TNT_SYSTEM) == NULL ||
               kvg_tnt_refuse(err, "writing to the server's system spaces without `admin`");
    out->store = kvg_upstream_leading(session, target.info->name);
    out->space_id = target.space->id;
    return out->store == NULL ||
           (kvg_session_rights(session, target.info->name) &
            (reads ? KVG_RIGHT_READ : KVG_RIGHT_WRITE)) ||
           kvg_tnt_deny(session, reads ? "Read" : "Write", "space", target.space->name, err);
}

/* For a user whom the server does not check. */
static bool authorize(const kvg_tnt_context *context, const kvg_tnt_request *request, course *out,
                      kvg_error *err)
{
    kvg_session *session = context->session;
    if (kvg_tnt_is_statement(request->type))
        return choose_for_statement(context, request, out, err);
    if (request->type == KVG_TNT_EVAL || is_sql(request->type))
        return kvg_tnt_deny(session, "Execute", "universe", "", err);
    if (kvg_tnt_is_call(request->type))
        return kvg_tnt_authorize_call(context, request, err);
    if (request->type == KVG_TNT_PING || request->type == KVG_TNT_NOP ||
        kvg_tnt_is_stranger(session))
        out->store = NULL;
    return true;
}

static bool choose_among_sides(const kvg_tnt_proxy *proxy, const kvg_tnt_request *request,
                               course *out, kvg_error *err)
{
    const kvg_tnt_context *context = &proxy->client->context;
    if ((request->type == KVG_TNT_CALL || request->type == KVG_TNT_CALL_16) &&
        kvg_upstream_leading(context->session, KVG_TNT_SYSTEM) != NULL)
        return kvg_tnt_refuse(err, "calls while a Tarantool server has the application, and routes "
                                   "send some of its spaces elsewhere");
    if (!kvg_tnt_is_statement(request->type) || request->stream_id != 0 ||
        !kvg_upstream_leads_some(context->session))
        return true;
    if (!choose_for_statement(context, request, out, err))
        return false;
    if (out->store != NULL)
        out->who = identity_on(proxy, out->store);
    return true;
}

static bool choose(const kvg_tnt_proxy *proxy, const kvg_tnt_request *request, course *out,
                   kvg_error *err)
{
    const kvg_tnt_client *client = proxy->client;
    kvg_session *session = client->context.session;
    kvg_store *store = kvg_upstream_leading_all(session);
    *out = (course){.translates = true};
    /* What is left of a transaction that began here must fail here. */
    if (request->type == KVG_TNT_AUTH || request->type == KVG_TNT_ID ||
        (is_about_a_watch(request->type) && !is_applications_key(request)) ||
        (request->stream_id != 0 &&
         kvg_tree_find(&client->streams, kvg_bytes_of(&request->stream_id, sizeof(uint64_t)))))
        return true;
    if (store == NULL)
        return choose_among_sides(proxy, request, out, err);
    *out = (course){store, identity_on(proxy, store), .translates = false};
    out->translates =
        out->who.user.size == 0 && !(kvg_session_rights_everywhere(session) & KVG_RIGHT_ADMIN);
    return !out->translates || authorize(&client->context, request, out, err);
}

/* ---- Lines ---- */

static kvg_tnt_line *line_to(kvg_tnt_proxy *proxy, kvg_store *store, kvg_error *err)
{
    kvg_tnt_line *line = proxy->lines;
    while (line != NULL && line->store != store)
        line = line->next;
    if (line == NULL && (line = kvg_tnt_line_new(proxy->client, store, err)) != NULL) {
        line->next = proxy->lines;
        proxy->lines = line;
    }
    return line;
}

static void drop_lines(const kvg_tnt_proxy *proxy)
{
    for (kvg_tnt_line *line = proxy->lines; line != NULL; line = line->next)
        kvg_tnt_line_drop(line, false);
}

static void await_replies(const kvg_tnt_proxy *proxy)
{
    for (kvg_tnt_line *line = proxy->lines; line != NULL; line = line->next)
        kvg_tnt_await_at_most(proxy->client, &line->pending_count, 0);
}

/* ---- Logins and the features ---- */

/* The server may have got the user, or the password, just now. */
static void prepare_login(kvg_tnt_proxy *proxy, const kvg_tnt_request *request)
{
    const kvg_tnt_client *client = proxy->client;
    kvg_session *session = client->context.session;
    uint8_t secret[KVG_TNT_SCRAMBLE_BYTES];
    await_replies(proxy);
    bool is_proved = kvg_tnt_login_secret(session, request, client->salt, secret);
    if (!is_proved && kvg_upstream_leading(session, KVG_TNT_SYSTEM) != NULL &&
        !kvg_bytes_equal(request->text, KVG_LITERAL("guest"))) {
        kvg_upstream_refresh(session, &(kvg_error){0});
        is_proved = kvg_tnt_login_secret(session, request, client->salt, secret);
    }
    if (is_proved) {
        proxy->user_size = (size_t)(kvg_bytes_copy(proxy->user, request->text) - proxy->user);
        memcpy(proxy->secret, secret, sizeof secret);
    }
    if (is_proved || kvg_bytes_equal(request->text, KVG_LITERAL("guest")))
        drop_lines(proxy);
    OPENSSL_cleanse(secret, sizeof secret);
}

/* The server has the last word, if it can be asked. */
static bool log_in(kvg_tnt_proxy *proxy, const kvg_tnt_request *request, kvg_store *store,
                   kvg_error *err)
{
    kvg_tnt_client *client = proxy->client;
    kvg_session *session = client->context.session;
    kvg_tnt_line *line = line_to(proxy, store, err);
    if (line == NULL || !kvg_tnt_login(session, request, client->salt, err))
        return false;
    const kvg_tnt_identity who = identity_on(proxy, store);
    if (who.user.size > 0 && !kvg_tnt_line_connect(line, who, err) && err->code == KVG_PROTOCOL) {
        kvg_session_become(session, KVG_ANONYMOUS, &(kvg_error){0});
        return false;
    }
    const uint64_t version = who.user.size > 0 ? line->schema_version : 0;
    kvg_tnt_put_ok(kvg_conn_output(client->conn),
                   (kvg_tnt_reply_to){request->sync, (uint32_t)version});
    return true;
}

/* A client is offered what both the server and the gateway have. */
static bool offer(const kvg_tnt_proxy *proxy, const kvg_tnt_request *request, kvg_error *err)
{
    kvg_tnt_client *client = proxy->client;
    const uint32_t version = kvg_tnt_proxy_version(client);
    if (version < KVG_TNT_FIRST_WITH_STREAMS)
        return kvg_tnt_fail(err, UNKNOWN_REQUEST_TYPE, KVG_TNT_ID);
    if (client->takes_errors != kvg_tnt_offers_errors(request))
        drop_lines(proxy);
    client->takes_errors = kvg_tnt_offers_errors(request);
    kvg_tnt_put_id(kvg_conn_output(client->conn), (kvg_tnt_reply_to){.sync = request->sync},
                   version);
    return true;
}

uint32_t kvg_tnt_proxy_version(const kvg_tnt_client *client)
{
    kvg_session *session = client->context.session;
    const uint32_t version = client->context.box->upstream_version;
    kvg_session_enter(session);
    const bool is_servers = version != 0 && kvg_upstream_leading_all(session) != NULL;
    kvg_session_leave(session);
    return is_servers ? KVG_MIN(version, KVG_TNT_OWN_VERSION) : KVG_TNT_OWN_VERSION;
}

/* ---- Requests ---- */

static kvg_visit_kind kind_of_visit(const kvg_tnt_proxy *proxy, const kvg_tnt_request *request)
{
    const kvg_tnt_client *client = proxy->client;
    bool has_transaction = client->streams.count > 0 && request->stream_id != 0;
    for (const kvg_tnt_line *line = proxy->lines; line != NULL; line = line->next)
        has_transaction |= line->transactions > 0;
    if (has_transaction) /* Its end may be behind this request. */
        return KVG_VISIT_NESTED;
    const bool may_be_long = kvg_tnt_is_call(request->type) &&
                             client->context.box->slow_calls[kvg_tnt_slow_slot(request->text)];
    return may_be_long || request->type == KVG_TNT_BEGIN ? KVG_VISIT_LONG : KVG_VISIT_BRIEF;
}

/* A user whom the gateway checks is checked against its copy of the schema. */
static void catch_catalog_up(kvg_tnt_proxy *proxy, const kvg_tnt_request *request)
{
    const kvg_tnt_context *context = &proxy->client->context;
    kvg_store *all = kvg_upstream_leading_all(context->session);
    if (!kvg_tnt_is_statement(request->type) || !kvg_upstream_leads_some(context->session) ||
        (all != NULL && (identity_on(proxy, all).user.size > 0 ||
                         kvg_session_rights_everywhere(context->session) & KVG_RIGHT_ADMIN)))
        return;
    bool is_behind =
        !kvg_tnt_find_target(context, request, &(kvg_tnt_target){0}, &(kvg_error){0}) &&
        !kvg_tnt_is_stranger(context->session);
    for (kvg_tnt_line *line = proxy->lines; line != NULL; line = line->next) {
        is_behind |= line->schema_version != line->pulled_version && line->pulled_version != 0;
        line->pulled_version = line->schema_version;
    }
    if (is_behind && kvg_monotonic_us() - proxy->refreshed_us >= REFRESH_EVERY_US) {
        kvg_upstream_refresh(context->session, &(kvg_error){0});
        proxy->refreshed_us = kvg_monotonic_us();
    }
}

static bool send_one(kvg_tnt_line *line, const kvg_tnt_request *request, kvg_bytes packet,
                     const course *way, kvg_visit *visit, kvg_error *err)
{
    if (!way->translates)
        return kvg_tnt_line_send(line, request, packet, false, visit, err);
    kvg_tnt_request resolved = *request;
    resolved.space_id = way->space_id;
    return kvg_tnt_check_schema_version(
               request, kvg_tnt_schema_version(line->client->context.session), err) &&
           kvg_tnt_line_send(line, &resolved, packet, true, visit, err);
}

static bool check_callee(kvg_tnt_proxy *proxy, const kvg_tnt_request *request, const course *way,
                         bool may_ask, kvg_error *err)
{
    return !way->translates || !kvg_tnt_is_call(request->type) ||
           kvg_tnt_procedures_check(&proxy->procedures, &proxy->client->context,
                                    may_ask ? way->store : NULL, request->text, err);
}

static bool decode(kvg_bytes packet, kvg_tnt_request *out)
{
    kvg_error told_by_the_gateway;
    return kvg_tnt_decode(packet, out, &told_by_the_gateway) || is_sql(out->type);
}

/* Those that go the same way as the first, with no waiting, leave with it. */
static void send_followers(kvg_tnt_proxy *proxy, kvg_tnt_line *line, kvg_bytes *input)
{
    for (int sent = 1; sent < MOST_REQUESTS_AT_ONCE && kvg_tnt_line_has_room(line); sent++) {
        kvg_bytes rest = *input, packet;
        kvg_tnt_request request;
        course way;
        kvg_error told_in_its_turn;
        kvg_visit visit;
        if (kvg_tnt_frame(&rest, &packet) != KVG_TNT_WHOLE || !decode(packet, &request) ||
            packet.size > KVG_TNT_MAX_STRANGER_PACKET_BYTES ||
            kind_of_visit(proxy, &request) == KVG_VISIT_LONG ||
            !choose(proxy, &request, &way, &told_in_its_turn) || way.store != line->store ||
            !kvg_tnt_line_is_ready(line, way.who) ||
            !check_callee(proxy, &request, &way, false, &told_in_its_turn))
            return;
        kvg_upstream_enter(proxy->client->context.session, KVG_VISIT_NESTED, &visit,
                           &told_in_its_turn);
        const bool is_sent = send_one(line, &request, packet, &way, &visit, &told_in_its_turn);
        kvg_upstream_leave(&visit);
        if (!is_sent)
            return;
        *input = rest;
    }
}

static bool pass_on(kvg_tnt_proxy *proxy, const kvg_tnt_request *request, kvg_bytes packet,
                    const course *way, kvg_bytes *rest, kvg_error *err)
{
    kvg_tnt_line *line = line_to(proxy, way->store, err);
    if (line == NULL || !check_callee(proxy, request, way, true, err) ||
        !(kvg_tnt_line_is_ready(line, way->who) || kvg_tnt_line_connect(line, way->who, err)) ||
        !send_one(line, request, packet, way, &proxy->visit, err))
        return false;
    send_followers(proxy, line, rest);
    kvg_tnt_line_flush(line);
    return true;
}

/* The application has started since the client came, so its triggers hear of the client now. */
static void introduce(kvg_tnt_client *client)
{
    const kvg_tnt_box *box = client->context.box;
    client->application = box->application;
    const kvg_tnt_request login = {.type = KVG_TNT_LOGGED_IN,
                                   .text = kvg_tnt_user_name(client->context.session)};
    if ((box->has_connect_triggers &&
         !kvg_tnt_await_lua(client, &client->context, &(kvg_tnt_request){.type = KVG_TNT_CONNECTED},
                            NULL)) ||
        (box->has_auth_triggers && client->proxy->user_size > 0 &&
         !kvg_tnt_await_lua(client, &client->context, &login, NULL))) {
        client->is_cut_off = true;
        kvg_conn_finish(client->conn);
    }
}

static bool open_proxy(kvg_tnt_client *client, kvg_error *err)
{
    if ((client->proxy = calloc(1, sizeof *client->proxy)) == NULL)
        return kvg_fail_memory(err);
    client->proxy->client = client;
    LIST_INSERT_HEAD(&proxies, client->proxy, link);
    return true;
}

/* Sets *is_ours if the gateway is to answer, in proxy->visit. */
static bool serve(kvg_tnt_proxy *proxy, const kvg_tnt_request *request, kvg_bytes packet,
                  kvg_bytes *rest, bool *is_ours, kvg_error *err)
{
    kvg_tnt_client *client = proxy->client;
    kvg_session *session = client->context.session;
    if (request->type == KVG_TNT_AUTH)
        prepare_login(proxy, request);
    catch_catalog_up(proxy, request);
    for (kvg_tnt_line *line = proxy->lines; line != NULL; line = line->next)
        kvg_tnt_line_await_room(line);
    course way;
    if (!kvg_upstream_enter(session, kind_of_visit(proxy, request), &proxy->visit, err))
        return false;
    if (client->application != client->context.box->application)
        introduce(client);
    if (client->is_cut_off || client->has_left)
        return true;
    if (!choose(proxy, request, &way, err))
        return false;
    if (way.store != NULL)
        return pass_on(proxy, request, packet, &way, rest, err);
    kvg_store *all = kvg_upstream_leading_all(session);
    if (all != NULL && request->type == KVG_TNT_AUTH)
        return log_in(proxy, request, all, err);
    if (all != NULL && request->type == KVG_TNT_ID)
        return offer(proxy, request, err);
    proxy->watches_here |= request->type == KVG_TNT_WATCH && is_applications_key(request);
    proxy->slot = kvg_tnt_is_call(request->type) ? kvg_tnt_slow_slot(request->text) : NO_SLOT;
    return *is_ours = true;
}

size_t kvg_tnt_proxy_serve(kvg_tnt_client *client, kvg_bytes input)
{
    kvg_bytes rest = input, packet;
    kvg_tnt_request request;
    kvg_error err;
    bool is_ours = false;
    kvg_tnt_frame(&rest, &packet);
    if (!decode(packet, &request))
        return 0;
    if ((client->proxy == NULL && !open_proxy(client, &err)) ||
        !serve(client->proxy, &request, packet, &rest, &is_ours, &err))
        kvg_tnt_refuse_request(client, client->context.session, request.sync, &err);
    if (!is_ours && client->proxy != NULL)
        kvg_upstream_leave(&client->proxy->visit);
    return is_ours ? 0 : input.size - rest.size;
}

static bool is_busy(const kvg_tnt_client *client)
{
    return client->in_flight > 0 || client->streams.count > 0;
}

static void prolong(kvg_timer *timer)
{
    kvg_tnt_proxy *proxy = KVG_CONTAINER(timer, kvg_tnt_proxy, busy_timer);
    const kvg_tnt_context *context = &proxy->client->context;
    kvg_upstream_prolong(context->session, &proxy->busy_visit);
    if (proxy->busy_slot != NO_SLOT)
        context->box->slow_calls[proxy->busy_slot] = true;
}

void kvg_tnt_proxy_served(kvg_tnt_client *client)
{
    kvg_tnt_proxy *proxy = client->proxy;
    if (proxy->visit.counted_in == NULL)
        return;
    const bool begins = is_busy(client) && proxy->busy_visit.counted_in == NULL;
    proxy->busy_slot = begins ? proxy->slot : NO_SLOT;
    if (!begins) {
        kvg_upstream_leave(&proxy->visit);
        return;
    }
    proxy->busy_visit = proxy->visit;
    proxy->visit = (kvg_visit){0};
    proxy->busy_timer.fire = prolong;
    kvg_timer_start(&proxy->busy_timer, KVG_TNT_SLOW_US);
}

static void end_busy_visit(kvg_tnt_proxy *proxy)
{
    kvg_timer_stop(&proxy->busy_timer);
    kvg_upstream_leave(&proxy->busy_visit);
}

void kvg_tnt_proxy_review(kvg_tnt_client *client)
{
    if (client->proxy != NULL && !is_busy(client))
        end_busy_visit(client->proxy);
}

void kvg_tnt_proxy_hang_up(kvg_tnt_client *client)
{
    if (client->proxy != NULL)
        drop_lines(client->proxy);
}

void kvg_tnt_proxy_free(kvg_tnt_client *client)
{
    kvg_tnt_proxy *proxy = client->proxy;
    if (proxy == NULL)
        return;
    for (kvg_tnt_line *line = proxy->lines, *next; line != NULL; line = next) {
        next = line->next;
        kvg_tnt_line_free(line);
    }
    end_busy_visit(proxy);
    kvg_tnt_procedures_forget(&proxy->procedures);
    LIST_REMOVE(proxy, link);
    OPENSSL_cleanse(proxy->secret, sizeof proxy->secret);
    free(proxy);
}

/* ---- The switch ---- */

void kvg_tnt_proxies_release(const kvg_store *store, kvg_buffer *ids, size_t *count)
{
    const kvg_tnt_proxy *proxy;
    LIST_FOREACH (proxy, &proxies, link) {
        for (kvg_tnt_line *line = proxy->lines; line != NULL; line = line->next) {
            if (line->store != store || line->link == NULL)
                continue;
            kvg_mp_put_uint(ids,
                            ((kvg_tnt_handshake *)kvg_link_notes(line->link)->data)->session_id);
            ++*count;
            kvg_tnt_line_drop(line, true);
        }
    }
}

static void watch_here(kvg_tnt_proxy *proxy, kvg_tnt_line *line)
{
    kvg_tnt_client *client = proxy->client;
    kvg_tree_cursor cursor = kvg_tree_seek(&line->watches, (kvg_bytes){0});
    for (const kvg_keyed *key; kvg_conn_is_open(client->conn) && (key = kvg_tree_next(&cursor));) {
        proxy->watches_here = true;
        if (!kvg_tnt_watch(&client->context.box->events, client->conn, &client->watcher,
                           kvg_keyed_bytes(key), &(kvg_error){0}))
            kvg_conn_finish(client->conn);
    }
    kvg_tnt_line_forget_watches(line);
}

void kvg_tnt_proxies_watch_here(void)
{
    kvg_tnt_proxy *proxy;
    LIST_FOREACH (proxy, &proxies, link) {
        for (kvg_tnt_line *line = proxy->lines; line != NULL; line = line->next)
            watch_here(proxy, line);
    }
}

/* A driver that watches a key does so again when it has reconnected. */
void kvg_tnt_proxies_take_leave(void)
{
    for (kvg_tnt_proxy *proxy = LIST_FIRST(&proxies), *next; proxy != NULL; proxy = next) {
        kvg_tnt_client *client = proxy->client;
        const kvg_tnt_box *box = client->context.box;
        kvg_conn_retain(client->conn);
        if (!client->has_left && client->application == box->application &&
            box->has_disconnect_triggers)
            kvg_tnt_await_lua(client, &client->context,
                              &(kvg_tnt_request){.type = KVG_TNT_DISCONNECTED}, NULL);
        if (proxy->watches_here && box->upstream_version >= KVG_TNT_FIRST_WITH_STREAMS &&
            kvg_conn_is_open(client->conn))
            kvg_conn_finish(client->conn);
        next = LIST_NEXT(proxy, link);
        kvg_conn_release(client->conn);
    }
}
