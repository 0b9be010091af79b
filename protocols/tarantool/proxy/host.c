#include "protocols/tarantool/proxy/host.h"

#include <stdlib.h>

#include "gateway/base/clock.h"
#include "gateway/base/hash_set.h"
#include "gateway/base/log.h"
#include "gateway/net/link.h"
#include "protocols/tarantool/proxy/proxy.h"
#include "protocols/tarantool/proxy/sample.h"
#include "protocols/tarantool/wire/agent.h"

enum {
    /* Another server, or this one restarted, may count to the same version. */
    TRUST_VERSION_US = 10 * 1000 * 1000,
    SLOW_CALLS_US = 60 * 1000 * 1000,
    WARN_EVERY_US = 5 * 1000 * 1000,
    MOST_READINGS = 5,
};

/* The system spaces that lua/script/host_upstream_model.lua reads, in its order. The first few
 * change only with the schema's version. */
static const uint32_t PARTS[] = {281, 289, 272, 284, 296, 304, 312, 340};
enum { VERSIONED_PARTS = 2 };

/* What was last read of a server. */
typedef struct kvg_tnt_mirror {
    const kvg_store *store;
    struct kvg_tnt_mirror *next;
    kvg_buffer versioned;
    uint64_t schema_version, read_us;
    uint32_t server_version;
    uint64_t pulled_digest; /* Of what the catalog has followed, and of the catalog then. */
} mirror;

static mirror *mirror_of(kvg_tnt_host *host, const kvg_store *store, kvg_error *err)
{
    mirror *found = host->mirrors;
    while (found != NULL && found->store != store)
        found = found->next;
    if (found == NULL && (found = calloc(1, sizeof *found)) != NULL) {
        *found = (mirror){store, .next = host->mirrors};
        host->mirrors = found;
    }
    if (found == NULL)
        kvg_fail_memory(err);
    return found;
}

/* ---- Reading the server's schema ---- */

/* Appends its tuples as a string, or nil if the store's user may not read them. */
static bool read_part(kvg_upstream_job *job, uint32_t space, kvg_buffer *out, uint64_t *version,
                      kvg_error *err)
{
    kvg_buffer request = kvg_buffer_in(job->arena);
    kvg_tnt_put_select(
        &request,
        &(kvg_tnt_request){.space_id = space, .limit = UINT32_MAX, .iterator = KVG_TNT_ALL});
    kvg_tnt_packet reply;
    kvg_bytes tuples;
    if (!kvg_tnt_ask(job->upstream, &request, job->arena, &reply, err))
        return false;
    *version = reply.schema_version;
    if (kvg_tnt_read_data(&reply, &tuples, err))
        kvg_mp_put_str(out, tuples);
    else if (err->protocol_code == KVG_TNT_ER_ACCESS_DENIED && space != PARTS[0] &&
             space != PARTS[1])
        kvg_mp_put_bool(out, false);
    else
        return kvg_fail(err, KVG_UNAVAILABLE, "cannot read the server's schema: %s", err->message);
    return true;
}

/* No system space has the numbers that a space's sequence has given. Only a migration needs them.
 */
static bool read_values(kvg_upstream_job *job, bool is_migrating, kvg_buffer *out, kvg_error *err)
{
    kvg_bytes values = KVG_LITERAL("\x90");
    if (is_migrating &&
        !kvg_tnt_ask_agent(job->upstream, "sequences", &(kvg_buffer){0}, job->arena, &values, err))
        return false;
    kvg_buffer_put(out, values);
    return true;
}

static bool learn_version(kvg_tnt_host *host, mirror *known, kvg_upstream_job *job, kvg_error *err)
{
    kvg_link *link;
    if (!job->upstream->upstream->dial(job->upstream, &link, err))
        return false;
    known->server_version = ((kvg_tnt_handshake *)kvg_link_notes(link)->data)->version;
    kvg_link_free(link);
    host->box->upstream_version = known->server_version;
    return true;
}

/* Sets *is_whole unless the schema changed meanwhile. */
static bool read_parts(mirror *known, kvg_upstream_job *job, kvg_buffer *out, bool *is_whole,
                       kvg_error *err)
{
    kvg_buffer rest = kvg_buffer_in(job->arena);
    uint64_t first = 0, version = 0;
    for (size_t i = VERSIONED_PARTS; i < KVG_COUNT(PARTS); i++) {
        if (!read_part(job, PARTS[i], &rest, i == VERSIONED_PARTS ? &first : &version, err))
            return false;
    }
    if (version != known->schema_version ||
        kvg_monotonic_us() - known->read_us > TRUST_VERSION_US) {
        kvg_buffer_free(&known->versioned);
        known->read_us = 0;
        for (size_t i = 0; i < VERSIONED_PARTS; i++) {
            if (!read_part(job, PARTS[i], &known->versioned, &version, err))
                return false;
        }
    }
    *is_whole = first == version;
    known->schema_version = version;
    known->read_us = !*is_whole ? 0 : known->read_us != 0 ? known->read_us : kvg_monotonic_us();
    out->size = 0;
    kvg_mp_put_array(out, 2 + KVG_COUNT(PARTS));
    kvg_mp_put_uint(out, known->server_version);
    kvg_buffer_put(out, kvg_buffer_bytes(&known->versioned));
    kvg_buffer_put(out, kvg_buffer_bytes(&rest));
    return !(out->failed || rest.failed || known->versioned.failed) || kvg_fail_memory(err);
}

static mirror *read_schema(kvg_tnt_host *host, kvg_upstream_job *job, bool is_migrating,
                           kvg_buffer *out, kvg_error *err)
{
    mirror *known = mirror_of(host, job->upstream, err);
    bool is_whole = false,
         ok = known != NULL && (known->server_version != 0 || learn_version(host, known, job, err));
    for (int reading = 0; ok && !is_whole; reading++)
        ok = reading < MOST_READINGS
                 ? read_parts(known, job, out, &is_whole, err)
                 : kvg_fail(err, KVG_UNAVAILABLE, "the server's schema keeps changing");
    if (!ok && known != NULL)
        known->server_version = 0;
    return ok && read_values(job, is_migrating, out, err) && (!out->failed || kvg_fail_memory(err))
               ? known
               : NULL;
}

/* ---- The schema, both ways ---- */

static uint64_t digest_of(kvg_upstream_job *job, const kvg_buffer *schema)
{
    return kvg_hash(kvg_buffer_bytes(schema), kvg_catalog_version(job->session) << 24 ^
                                                  kvg_catalog_routes_version(job->session));
}

/* On a busy machine any call is slow once in a while. */
static void forget_slow_calls(kvg_tnt_host *host)
{
    if (kvg_monotonic_us() - host->slow_calls_cleared_us > SLOW_CALLS_US) {
        host->slow_calls_cleared_us = kvg_monotonic_us();
        for (size_t i = 0; i < KVG_TNT_SLOW_CALL_SLOTS; i++)
            host->box->slow_calls[i] = false;
    }
}

static bool pull(kvg_upstream_host *base, kvg_upstream_job *job, kvg_error *err)
{
    kvg_tnt_host *host = (kvg_tnt_host *)base;
    forget_slow_calls(host);
    kvg_buffer schema = kvg_buffer_in(job->arena);
    mirror *known = read_schema(host, job, kvg_upstream_is_proving(job->session), &schema, err);
    if (known == NULL || known->pulled_digest == digest_of(job, &schema))
        return known != NULL;
    known->pulled_digest = 0;
    if (!kvg_tnt_lua_ask(host->lua, "pull", kvg_buffer_bytes(&schema), job->upstream, NULL, err))
        return false;
    known->pulled_digest = digest_of(job, &schema);
    return true;
}

/* Calls `visit` for each of the agent's findings on the spaces that are being migrated, and have
 * switched or else have not. */
static bool ask_for_findings(kvg_upstream_job *job, bool switched, uint64_t quiet_us,
                             void (*visit)(kvg_upstream_job *, kvg_bytes kind, kvg_bytes text),
                             kvg_error *err)
{
    kvg_buffer quiet = kvg_buffer_in(job->arena);
    kvg_mp_put_double(&quiet, (double)quiet_us / KVG_SECOND_US);
    kvg_bytes in, kind, space, text;
    uint32_t count = 0;
    if (!kvg_tnt_ask_agent(job->upstream, "inspect", &quiet, job->arena, &in, err))
        return false;
    for (kvg_mp_read_array(&in, &count);
         count-- > 0 && kvg_mp_read_array(&in, &(uint32_t){0}) && kvg_mp_read_str(&in, &kind) &&
         kvg_mp_read_str(&in, &space) && kvg_mp_read_str(&in, &text);) {
        if (!kvg_tnt_full_name(space, job->arena, &space, err))
            return false;
        const bool has_switched = kvg_upstream_following(job->session, space) != NULL;
        if (kvg_upstream_is_migrating(job->session, space) && has_switched == switched)
            visit(job, kind, text);
    }
    return true;
}

static void warn(kvg_upstream_job *job, kvg_bytes kind, kvg_bytes text)
{
    if (kvg_bytes_equal(kind, KVG_LITERAL("writes")))
        kvg_log(KVG_LOG_ERROR, "tarantool: after the switch, %.*s; the flow back undoes that",
                KVG_PRINT(text));
}

static bool push(kvg_upstream_host *base, kvg_upstream_job *job, kvg_error *err)
{
    kvg_tnt_host *host = (kvg_tnt_host *)base;
    forget_slow_calls(host);
    kvg_buffer schema = kvg_buffer_in(job->arena), steps = schema;
    mirror *known = read_schema(host, job, true, &schema, err);
    if (known == NULL)
        return false;
    known->pulled_digest = 0;
    if (!kvg_tnt_lua_ask(host->lua, "push", kvg_buffer_bytes(&schema), job->upstream, &steps,
                         err) ||
        (steps.size > 0 &&
         !kvg_tnt_ask_agent(job->upstream, "apply", &steps, job->arena, &(kvg_bytes){0}, err)))
        return false;
    if (kvg_monotonic_us() - host->warned_us < WARN_EVERY_US)
        return true;
    host->warned_us = kvg_monotonic_us();
    return ask_for_findings(job, true, WARN_EVERY_US, warn, err);
}

/* ---- The proof ---- */

static bool answer(kvg_upstream_host *base, kvg_upstream_job *job, const kvg_sample *sample,
                   bool from_upstream, kvg_buffer *out, kvg_error *err)
{
    const kvg_tnt_host *host = (kvg_tnt_host *)base;
    return kvg_tnt_answer_sample(host->box, host->lua, job, sample, from_upstream, out, err);
}

static void block(kvg_upstream_job *job, kvg_bytes kind, kvg_bytes text)
{
    job->block(job,
               kvg_bytes_equal(kind, KVG_LITERAL("writes"))     ? KVG_BLOCKER_WRITES
               : kvg_bytes_equal(kind, KVG_LITERAL("triggers")) ? KVG_BLOCKER_TRIGGERS
                                                                : KVG_BLOCKER_UNSERVED,
               "%.*s", KVG_PRINT(text));
}

static bool inspect(kvg_upstream_host *base, kvg_upstream_job *job, kvg_error *err)
{
    const kvg_tnt_host *host = (kvg_tnt_host *)base;
    kvg_buffer lacks = kvg_buffer_in(job->arena);
    if (!ask_for_findings(job, false, job->quiet_us, block, err) ||
        !kvg_tnt_lua_ask(host->lua, "list_lacks", kvg_text(job->takes_system ? "with_system" : ""),
                         job->upstream, &lacks, err))
        return false;
    kvg_bytes in = kvg_buffer_bytes(&lacks), text;
    while (kvg_mp_read_str(&in, &text))
        block(job, KVG_LITERAL("unserved"), text);
    if (host->box->has_passed_calls && !(job->takes_system && job->takes_the_rest))
        job->block(job, KVG_BLOCKER_UNSERVED,
                   "clients call procedures, which need every space on one side; migrate "
                   "\"tarantool/*\" as one route");
    return true;
}

/* ---- The switch ---- */

typedef struct {
    const kvg_store *store;
    kvg_buffer ids;
    size_t count;
} releasing;

static void release_clients(void *argument)
{
    releasing *self = argument;
    kvg_tnt_proxies_release(self->store, &self->ids, &self->count);
}

static void watch_here(void *unused)
{
    kvg_tnt_proxies_watch_here();
}

static void take_leave(void *unused)
{
    kvg_tnt_proxies_take_leave();
}

static bool on_each_worker(const kvg_tnt_host *host, kvg_fiber_body *body, void *argument,
                           kvg_error *err)
{
    for (size_t i = 0; i < host->env->worker_count; i++) {
        if (!kvg_fiber_call(host->env->workers[i], body, argument, err))
            return false;
    }
    return true;
}

/* What on_disconnect triggers write, such as tasks that go back to their queue, has to come along.
 */
static bool release(kvg_upstream_host *base, kvg_upstream_job *job, kvg_error *err)
{
    releasing self = {job->upstream, kvg_buffer_in(job->arena), 0};
    kvg_buffer ids = kvg_buffer_in(job->arena);
    if (!on_each_worker((kvg_tnt_host *)base, release_clients, &self, err))
        return false;
    kvg_mp_put_array(&ids, self.count);
    kvg_buffer_put(&ids, kvg_buffer_bytes(&self.ids));
    ids.failed |= self.ids.failed;
    return kvg_tnt_ask_agent(job->upstream, "await_gone", &ids, job->arena, &(kvg_bytes){0}, err);
}

static bool take_over(kvg_upstream_host *base, kvg_upstream_job *job, kvg_error *err)
{
    const kvg_tnt_host *host = (kvg_tnt_host *)base;
    return (!job->takes_system ||
            kvg_tnt_lua_ask(host->lua, "start_application", (kvg_bytes){0}, NULL, NULL, err)) &&
           on_each_worker(host, watch_here, NULL, err);
}

static bool hand_back(kvg_upstream_host *base, kvg_upstream_job *job, kvg_error *err)
{
    const kvg_tnt_host *host = (kvg_tnt_host *)base;
    return !job->takes_system ||
           (on_each_worker(host, take_leave, NULL, err) &&
            kvg_tnt_lua_ask(host->lua, "stop_application", (kvg_bytes){0}, NULL, NULL, err));
}

/* ---- Its life ---- */

void kvg_tnt_host_open(kvg_tnt_host *host, kvg_tnt_box *box, kvg_tnt_lua *lua,
                       const kvg_service_env *env)
{
    *host = (kvg_tnt_host){{.pull = pull,
                            .push = push,
                            .defines_collections = true,
                            .answer = answer,
                            .inspect = inspect,
                            .release = release,
                            .take_over = take_over,
                            .hand_back = hand_back},
                           box,
                           lua,
                           .env = env};
    kvg_upstream_set_host(env->engine, &kvg_tnt_model, &host->base);
}

void kvg_tnt_host_close(kvg_tnt_host *host)
{
    if (host->env != NULL)
        kvg_upstream_set_host(host->env->engine, &kvg_tnt_model, NULL);
    for (mirror *at = host->mirrors, *next; at != NULL; at = next) {
        next = at->next;
        kvg_buffer_free(&at->versioned);
        free(at);
    }
    *host = (kvg_tnt_host){0};
}
