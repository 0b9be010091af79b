/* The store's type, its settings, and logging in. */
#include "backends/aerospike/aerospike.h"

#include "backends/aerospike/aerospike_internal.h"
#include "gateway/base/credential.h"
#include "protocols/aerospike/wire/info.h"

/* ---- Connections ---- */

static size_t measure_frame(kvg_bytes input)
{
    kvg_as_frame_type type;
    uint64_t body_bytes;
    if (input.size < KVG_AS_FRAME_HEAD_BYTES)
        return 0;
    return kvg_as_frame_read_head(input.data, &type, &body_bytes) &&
                   type != KVG_AS_FRAME_COMPRESSED && body_bytes <= KVG_AS_MAX_FRAME_BYTES
               ? KVG_AS_FRAME_HEAD_BYTES + body_bytes
               : SIZE_MAX;
}

static bool show(const kvg_upstream_settings *settings, kvg_link *link, kvg_as_admin_field kind,
                 kvg_bytes proof, kvg_as_admin *reply, kvg_error *err)
{
    kvg_as_admin request = {.command = kind == KVG_AS_ADMIN_TOKEN ? KVG_AS_ADMIN_SHOW_TOKEN
                                                                  : KVG_AS_ADMIN_LOGIN};
    request.fields[KVG_AS_ADMIN_USER] = kvg_text(settings->user);
    request.fields[kind] = proof;
    kvg_as_admin_put(kvg_link_output(link), &request);
    kvg_bytes frame;
    return kvg_link_receive(link, measure_frame, settings->timeout_us, &frame, err) &&
           (kvg_as_admin_read(kvg_as_frame_body(frame), reply) ||
            kvg_fail(err, KVG_UNAVAILABLE, "its reply to a login is cut short"));
}

static bool admits(const kvg_as_admin *reply)
{
    enum { SECURITY_NOT_SUPPORTED = 51 }; /* The Community Edition's answer. */
    return reply->result == KVG_AS_OK || reply->result == KVG_AS_SECURITY_OFF ||
           reply->result == SECURITY_NOT_SUPPORTED;
}

/* A login costs the server tens of milliseconds, so connections share its token. */
static bool greet(kvg_upstream *upstream, kvg_link *link, kvg_error *err)
{
    kvg_as_upstream *self = (kvg_as_upstream *)upstream;
    const kvg_upstream_settings *settings = upstream->settings;
    if (*settings->user == '\0')
        return true;
    uint8_t token[sizeof self->token];
    pthread_mutex_lock(&self->lock);
    const size_t token_bytes = self->token_settings == settings ? self->token_bytes : 0;
    memcpy(token, self->token, token_bytes);
    pthread_mutex_unlock(&self->lock);

    kvg_as_admin reply = {.result = KVG_AS_EXPIRED_SESSION};
    if (token_bytes > 0 &&
        !show(settings, link, KVG_AS_ADMIN_TOKEN, kvg_bytes_of(token, token_bytes), &reply, err))
        return false;
    if (admits(&reply))
        return true;
    const uint8_t *credential = ((const kvg_as_upstream_settings *)settings)->credential;
    if (!show(settings, link, KVG_AS_ADMIN_CREDENTIAL,
              kvg_bytes_of(credential, KVG_AS_CREDENTIAL_BYTES), &reply, err))
        return false;

    const kvg_bytes given = reply.fields[KVG_AS_ADMIN_TOKEN];
    pthread_mutex_lock(&self->lock);
    self->token_settings = settings;
    self->token_bytes = given.size <= sizeof self->token ? given.size : 0;
    kvg_bytes_copy(self->token, kvg_bytes_of(given.data, self->token_bytes));
    pthread_mutex_unlock(&self->lock);
    return admits(&reply) ||
           kvg_fail(err, KVG_INVALID, "it refuses the `user` and `password`, with result %d",
                    reply.result);
}

static bool probe(kvg_upstream *upstream, kvg_arena *arena, kvg_error *err)
{
    return kvg_as_map_tend((kvg_as_upstream *)upstream, arena, err);
}

static void close_store(kvg_upstream *upstream)
{
    kvg_as_map_release(((kvg_as_upstream *)upstream)->map);
}

/* ---- Requests ---- */

static bool execute(kvg_store *store, kvg_execution *execution, kvg_arena *arena, kvg_error *err)
{
    kvg_as_upstream *self = (kvg_as_upstream *)store;
    /* Another node would hold a write for the master that is away, and leave it in doubt. */
    if (execution->request.data[1] != KVG_AS_FRAME_INFO)
        return kvg_as_dispatch(self, execution->reads_only ? KVG_AS_ANY_COPY : KVG_AS_MASTERS_ONLY,
                               execution, arena, err);
    kvg_bytes commands = kvg_as_frame_body(execution->request), answer, frame;
    const kvg_bytes command = kvg_text_cut(&commands, '\n');
    return kvg_as_ask_cluster(self, command, execution->reads_only, arena, &answer, err) &&
           kvg_as_info_frame(command, &answer, arena, &frame, err) &&
           execution->take(execution, frame, err);
}

static const kvg_upstream_calls CALLS = {
    .execute = execute,
    .dial = kvg_upstream_dial,
    .census = kvg_as_upstream_census,
    .list = kvg_as_upstream_list,
    .read = kvg_as_upstream_read,
    .write = kvg_as_upstream_write,
    .review = kvg_as_upstream_review,
};

static const kvg_dialect DIALECT = {
    .name = "aerospike",
    .usual_port = 3000,
    .settings_bytes = sizeof(kvg_as_upstream_settings),
    .store_bytes = sizeof(kvg_as_upstream),
    .calls = &CALLS,
    .framer = measure_frame,
    .is_last = kvg_as_is_last_frame,
    .greet = greet,
    .probe = probe,
    .close = close_store,
};

/* ---- The type ---- */

static bool configure(const kvg_setting *section, kvg_arena *arena, const void **out,
                      kvg_error *err)
{
    static const char *const KEYS[] = {KVG_UPSTREAM_KEYS, "alternate_addresses", NULL};
    kvg_as_upstream_settings *settings = KVG_NEW(arena, kvg_as_upstream_settings, 1, err);
    kvg_bytes credential = {0};
    if (settings == NULL || !kvg_setting_check_map(section, KEYS, err) ||
        !kvg_upstream_configure(&DIALECT, section, &settings->base, err) ||
        !kvg_setting_bool(kvg_setting_find(section, "alternate_addresses"),
                          &settings->alternate_addresses, err) ||
        (*settings->base.user != '\0' &&
         !kvg_password_credential(kvg_text(settings->base.password), arena, &credential, err)))
        return false;
    kvg_bytes_copy(settings->credential, credential);
    *out = settings;
    return true;
}

static bool open_store(const kvg_store_env *env, const void *settings, kvg_store **out,
                       kvg_error *err)
{
    if (!kvg_upstream_open(&DIALECT, env, settings, out, err))
        return false;
    kvg_as_upstream *self = (kvg_as_upstream *)*out;
    self->tending = KVG_FIBER_MUTEX_INITIALIZER;
    pthread_mutex_init(&self->lock, NULL);
    return true;
}

const kvg_store_type kvg_aerospike_store_type = {
    .name = "aerospike",
    .configure = configure,
    .describe = kvg_upstream_describe,
    .open = open_store,
    /* A record has an entry of 64 bytes in the primary index. */
    .costs = {.ram = {.a_record = 64}, .records_a_second = 30e3, .bytes_a_second = 100e6},
};
