/* relay.c: the info commands that an upstream answers while it has what they are about. No other is
 * passed on, as many would tell its addresses. */
#include "gateway/engine/access.h"
#include "protocols/aerospike/info/command.h"
#include "protocols/aerospike/sets.h"
#include "protocols/aerospike/upstream/place.h"

typedef struct {
    const kvg_as_info_call *call;
    kvg_session *session;
    bool is_answered; /* Otherwise the gateway's own handler runs. */
    bool changed_schema;
} relay;

typedef bool relayer(relay *r, kvg_error *err);

static bool pass_on(relay *r, kvg_store *upstream, bool reads_only, kvg_error *err)
{
    kvg_bytes answer;
    if (upstream == NULL)
        return true;
    if (!kvg_as_upstream_ask(upstream, r->call->line, reads_only, r->call->arena, &answer, err))
        return false;
    kvg_buffer_put(r->call->out, answer);
    r->is_answered = true;
    return true;
}

/* The upstreams that lead some route, for *position 0 and on; then NULL. */
static kvg_store *next_leader(const relay *r, size_t *position)
{
    kvg_store *upstream;
    while ((upstream = kvg_upstream_at(r->session, (*position)++)) != NULL &&
           !kvg_upstream_leads_any(r->session, upstream)) {
    }
    return upstream;
}

static bool find(const relay *r, kvg_bytes namespace, kvg_bytes set, uint32_t rights,
                 kvg_as_place *out, kvg_error *err)
{
    return kvg_as_place_find(r->call->client, namespace, set, true, rights, r->call->arena, out,
                             err) &&
           (out->upstream != NULL ||
            kvg_as_place_check_whole(r->session, out, r->call->arena, err));
}

/* Rights are judged by one namespace, set and index, so the server must not be able to read another
 * from the same arguments. */
static bool check_arguments(const kvg_as_info_call *call, kvg_error *err)
{
    static const char *const KEYS[][4] = {
        {"namespace", "ns", "id", "trid"}, {"set"}, {"indexname"}, {"context"}};
    for (size_t i = 0; i < call->line.size; i++)
        if (call->line.data[i] < ' ')
            return kvg_fail(err, KVG_INVALID, "the command has a control character");
    for (size_t group = 0; group < KVG_COUNT(KEYS); group++) {
        size_t count = 0;
        for (kvg_bytes rest = call->arguments; rest.size > 0;) {
            kvg_bytes pair = kvg_text_cut(&rest, ';');
            const kvg_bytes key = kvg_text_cut(&pair, '=');
            for (size_t i = 0; i < KVG_COUNT(KEYS[group]) && KEYS[group][i] != NULL; i++)
                count += kvg_text_is(key, KEYS[group][i]);
        }
        if (count > 1)
            return kvg_fail(err, KVG_INVALID, "the argument %s is given twice", KEYS[group][0]);
    }
    return true;
}

static void audit(const relay *r, kvg_bytes subject, bool ok, const kvg_error *err)
{
    kvg_session_audit(r->session, ok ? NULL : err, "pass on the Aerospike command %.*s, for %.*s",
                      KVG_PRINT(r->call->name), KVG_PRINT(subject));
}

/* ---- The server ---- */

/* Clients spell their requests by the version. They can connect while the upstream is away. */
static bool relay_version(relay *r, kvg_error *err)
{
    pass_on(r, next_leader(r, &(size_t){0}), true, err);
    return true;
}

static bool relay_config(relay *r, kvg_error *err)
{
    kvg_as_place place;
    return !kvg_text_is(kvg_as_info_argument(r->call->arguments, "context"), "namespace") ||
           (check_arguments(r->call, err) &&
            kvg_as_place_find(r->call->client, kvg_as_info_namespace_argument(r->call),
                              (kvg_bytes){0}, false, 0, r->call->arena, &place, err) &&
            pass_on(r, place.upstream, true, err));
}

static bool relay_truncate(relay *r, kvg_error *err)
{
    const kvg_bytes set = kvg_text_is(r->call->name, "truncate")
                              ? kvg_as_info_argument(r->call->arguments, "set")
                              : (kvg_bytes){0};
    kvg_as_place place;
    if (!check_arguments(r->call, err) ||
        !find(r, kvg_as_info_namespace_argument(r->call), set, KVG_RIGHT_WRITE, &place, err))
        return false;
    if (place.upstream == NULL)
        return true;
    const bool ok = pass_on(r, place.upstream, false, err);
    kvg_as_place_note_write(r->session, &place, NULL, r->call->arena);
    audit(r, kvg_as_set_name_bytes(&place.name), ok, err);
    return ok;
}

/* ---- Modules ---- */

static bool relay_module_change(relay *r, kvg_error *err)
{
    const kvg_as_info_call *call = r->call;
    const bool is_all_there = kvg_upstream_leading_all(r->session) != NULL;
    if (!kvg_as_info_require_everywhere(call, KVG_RIGHT_ADMIN, "admin", err))
        return false;
    kvg_store *upstream;
    for (size_t position = 0; !r->is_answered && (upstream = next_leader(r, &position)) != NULL;) {
        kvg_bytes answer;
        const bool ok = kvg_as_upstream_ask(upstream, call->line, false, call->arena, &answer, err);
        audit(r, kvg_as_info_argument(call->arguments, "filename"), ok, err);
        if (!ok)
            return false;
        r->is_answered = is_all_there || !kvg_as_info_check(answer, &(kvg_error){0});
        if (r->is_answered)
            kvg_buffer_put(call->out, answer);
    }
    r->changed_schema = is_all_there;
    return true;
}

static bool relay_module_list(relay *r, kvg_error *err)
{
    return pass_on(r, kvg_upstream_leading_all(r->session), true, err);
}

/* The gateway's own handler refuses a client, or shows it its share. */
static bool relay_to_readers_of_all(relay *r, kvg_error *err)
{
    return !(kvg_session_rights_everywhere(r->session) & KVG_RIGHT_READ) ||
           relay_module_list(r, err);
}

/* ---- Indexes ---- */

/* The gateway's list follows the upstream's, and tells an index's set. To ask about one that it
 * lacks takes the rights on them all. */
static bool find_index(const relay *r, kvg_bytes namespace, kvg_bytes name, uint32_t rights,
                       kvg_as_place *out, kvg_error *err)
{
    kvg_as_client *client = r->call->client;
    kvg_as_named_index *all = NULL;
    size_t count = 0;
    if (kvg_as_has_namespace(client->service->settings, namespace) &&
        !kvg_as_indexes_list(&client->service->indexes, namespace, kvg_conn_hold(client->conn),
                             r->call->arena, &all, &count, err))
        return false;
    for (size_t i = 0; i < count; i++)
        if (kvg_bytes_equal(all[i].name, name))
            return kvg_as_place_find(client, namespace, all[i].set, true, rights, r->call->arena,
                                     out, err);
    if (!find(r, namespace, (kvg_bytes){0}, rights, out, err))
        out->upstream = NULL;
    return true;
}

static bool relay_index_change(relay *r, kvg_error *err)
{
    const kvg_bytes namespace = kvg_as_info_namespace_argument(r->call);
    const kvg_bytes name = kvg_as_info_argument(r->call->arguments, "indexname");
    kvg_as_place place;
    if (!check_arguments(r->call, err) ||
        !(kvg_text_is(r->call->name, "sindex-create")
              ? find(r, namespace, kvg_as_info_argument(r->call->arguments, "set"),
                     KVG_RIGHT_DEFINE, &place, err)
              : find_index(r, namespace, name, KVG_RIGHT_DEFINE, &place, err)))
        return false;
    if (place.upstream == NULL)
        return true;
    r->changed_schema = true;
    const bool ok = pass_on(r, place.upstream, false, err);
    audit(r, name, ok, err);
    return ok;
}

static bool relay_index_question(relay *r, kvg_error *err)
{
    kvg_bytes name = r->call->arguments, namespace = kvg_text_cut(&name, '/');
    if (!kvg_text_is(r->call->name, "sindex")) {
        namespace = kvg_as_info_namespace_argument(r->call);
        name = kvg_as_info_argument(r->call->arguments, "indexname");
    } else if (name.size == 0) {
        return relay_to_readers_of_all(r, err);
    }
    kvg_as_place place;
    if (!check_arguments(r->call, err))
        return false;
    return find_index(r, namespace, name, KVG_RIGHT_READ, &place, err)
               ? pass_on(r, place.upstream, true, err)
               : err->code == KVG_DENIED;
}

/* ---- Jobs ---- */

/* Appends those of the upstream's jobs that `arguments` ask for, and the client has `right` to. */
static bool list_jobs(const relay *r, kvg_store *upstream, uint32_t right, kvg_buffer *out,
                      kvg_error *err)
{
    const kvg_as_info_call *call = r->call;
    const char *command =
        kvg_arena_printf(call->arena, err, "query-show%s%.*s", call->arguments.size > 0 ? ":" : "",
                         KVG_PRINT(call->arguments));
    kvg_bytes list;
    if (command == NULL ||
        !kvg_as_upstream_ask(upstream, kvg_text(command), true, call->arena, &list, err))
        return false;
    /* A client takes a job that is not found for one that is done. */
    if (!kvg_as_info_check(list, err))
        return err->protocol_code == KVG_AS_NOT_FOUND;
    while (list.size > 0) {
        const kvg_bytes item = kvg_text_cut(&list, ';');
        kvg_as_place place;
        if (kvg_as_place_find(call->client, kvg_as_info_value(item, ':', "ns"),
                              kvg_as_info_value(item, ':', "set"), true, right, call->arena, &place,
                              &(kvg_error){0}) &&
            place.upstream == upstream)
            kvg_buffer_printf(out, "%s%.*s", out->size > 0 ? ";" : "", KVG_PRINT(item));
    }
    return !out->failed || kvg_fail_memory(err);
}

static bool relay_job_show(relay *r, kvg_error *err)
{
    kvg_buffer jobs = kvg_buffer_in(r->call->arena), *out = r->call->out;
    kvg_store *upstream;
    for (size_t position = 0; (upstream = next_leader(r, &position)) != NULL;)
        if (!list_jobs(r, upstream, KVG_RIGHT_READ, &jobs, err))
            return false;
    if (jobs.size == 0)
        return true;
    r->is_answered = true;
    const size_t start = out->size;
    if (r->call->arguments.size == 0 && !kvg_as_info_job_show(r->call, err))
        return false;
    kvg_buffer_printf(out, "%s%.*s", out->size > start ? ";" : "",
                      KVG_PRINT(kvg_buffer_bytes(&jobs)));
    return true;
}

static bool relay_job_abort(relay *r, kvg_error *err)
{
    kvg_store *upstream;
    for (size_t position = 0;
         r->call->arguments.size > 0 && (upstream = next_leader(r, &position));) {
        kvg_buffer jobs = kvg_buffer_in(r->call->arena);
        if (!check_arguments(r->call, err) || !list_jobs(r, upstream, KVG_RIGHT_WRITE, &jobs, err))
            return false;
        if (jobs.size > 0)
            return pass_on(r, upstream, false, err);
    }
    return true;
}

static bool relay_job_abort_all(relay *r, kvg_error *err)
{
    kvg_store *upstream;
    kvg_bytes answer;
    for (size_t position = 0; (upstream = next_leader(r, &position)) != NULL;)
        if (!kvg_as_info_require_everywhere(r->call, KVG_RIGHT_WRITE, "write", err) ||
            !(upstream == kvg_upstream_leading_all(r->session)
                  ? pass_on(r, upstream, false, err)
                  : kvg_as_upstream_ask(upstream, r->call->line, false, r->call->arena, &answer,
                                        err)))
            return false;
    return true;
}

/* ---- The choice ---- */

static const struct {
    const char *name;
    relayer *relay;
    bool changes; /* So no switch may come while it runs. */
} RELAYED[] = {
    {"build", relay_version, false},
    {"edition", relay_version, false},
    {"version", relay_version, false},
    {"release", relay_version, false},
    {"features", relay_version, false},
    {"get-config", relay_config, false},
    {"truncate", relay_truncate, true},
    {"truncate-namespace", relay_truncate, true},
    {"udf-put", relay_module_change, true},
    {"udf-remove", relay_module_change, true},
    {"udf-list", relay_module_list, false},
    {"udf-get", relay_to_readers_of_all, false},
    {"sindex-create", relay_index_change, true},
    {"sindex-delete", relay_index_change, true},
    {"sindex-list", relay_to_readers_of_all, false},
    {"sindex", relay_index_question, false},
    {"sindex-exists", relay_index_question, false},
    {"sindex-stat", relay_index_question, false},
    {"query-show", relay_job_show, false},
    {"scan-show", relay_job_show, false},
    {"query-abort", relay_job_abort, false},
    {"scan-abort", relay_job_abort, false},
    {"query-abort-all", relay_job_abort_all, false},
};

bool kvg_as_info_relay(const kvg_as_info_call *call, kvg_as_info_handler *own, kvg_error *err)
{
    size_t at = 0;
    while (at < KVG_COUNT(RELAYED) && !kvg_bytes_equal(kvg_text(RELAYED[at].name), call->name))
        at++;
    if (at == KVG_COUNT(RELAYED))
        return own(call, err);

    relay r = {.call = call, .session = call->client->session};
    kvg_visit visit = {0};
    const bool ok =
        (!RELAYED[at].changes || kvg_upstream_enter(r.session, KVG_VISIT_BRIEF, &visit, err)) &&
        RELAYED[at].relay(&r, err) && (r.is_answered || own(call, err));
    kvg_upstream_leave(&visit);
    kvg_error left_to_the_next_pull;
    if (r.changed_schema)
        kvg_upstream_refresh(r.session, &left_to_the_next_pull);
    return ok;
}
