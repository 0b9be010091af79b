#include "backends/riak/riak.h"

#include "backends/riak/riak_internal.h"

static size_t frame_size(kvg_bytes input)
{
    const size_t size = kvg_riak_pb_frame_size(input);
    return size == KVG_RIAK_PB_SIZE_BYTES ? SIZE_MAX : size;
}

/* Sends the frame that the link's output has begun. A refusal is KVG_INVALID. */
static bool ask(const kvg_upstream *upstream, kvg_link *link, const char *what, kvg_error *err)
{
    kvg_bytes reply;
    kvg_riak_pb_message message;
    kvg_riak_pb_end_frame(kvg_link_output(link), 0);
    return kvg_link_receive(link, frame_size, upstream->settings->timeout_us, &reply, err) &&
           (kvg_riak_pb_read_reply(reply, "", &message, err) ||
            kvg_fail(err, KVG_INVALID, "it refuses %s: %s", what, err->message));
}

static bool greet(kvg_upstream *upstream, kvg_link *link, kvg_error *err)
{
    enum { USER = 1, PASSWORD };
    const kvg_upstream_settings *settings = upstream->settings;
    if (settings->tls.enabled) {
        kvg_riak_pb_begin_frame(kvg_link_output(link), KVG_RIAK_PB_START_TLS);
        if (!ask(upstream, link, "TLS", err) ||
            !kvg_link_start_tls(link, settings->timeout_us, err))
            return false;
    }
    /* A node that is starting, or wants a login, accepts connections all the same. */
    const bool logs_in = settings->user[0] != '\0';
    kvg_buffer *out = kvg_link_output(link);
    kvg_riak_pb_begin_frame(out, logs_in ? KVG_RIAK_PB_LOGIN : KVG_RIAK_PB_PING);
    if (logs_in) {
        kvg_riak_pb_put_bytes(out, USER, kvg_text(settings->user));
        kvg_riak_pb_put_bytes(out, PASSWORD, kvg_text(settings->password));
    }
    return ask(upstream, link, logs_in ? "the login" : "a client with no `user`", err);
}

static bool probe(kvg_upstream *upstream, kvg_arena *arena, kvg_error *err)
{
    kvg_buffer ping =
        kvg_riak_pb_begin_request(KVG_RIAK_PB_PING, (kvg_bytes){0}, (kvg_bytes){0}, arena);
    const bool ok = kvg_riak_pb_ask(&upstream->store, &ping, "", &(kvg_riak_pb_message){0}, err);
    /* It may have come back without its last writes, so a migration compares everything again. */
    if (atomic_exchange(&((kvg_riak_upstream *)upstream)->was_away, !ok) && ok)
        kvg_upstream_forget_links(upstream);
    return ok || (err->code == KVG_PROTOCOL && kvg_fail(err, KVG_UNAVAILABLE, "%s", err->message));
}

static void close_spools(kvg_upstream *upstream)
{
    for (size_t i = 0; i < KVG_RIAK_SPOOLS; i++)
        kvg_riak_spool_close(&((kvg_riak_upstream *)upstream)->spools[i]);
}

static const kvg_upstream_calls CALLS = {
    .execute = kvg_upstream_execute,
    .dial = kvg_upstream_dial,
    .list = kvg_riak_upstream_list,
    .read = kvg_riak_upstream_read,
    .write = kvg_riak_upstream_write,
    .review = kvg_riak_upstream_review,
};

static const kvg_dialect DIALECT = {
    .name = "riak",
    .usual_port = 8087,
    .settings_bytes = sizeof(kvg_upstream_settings),
    .store_bytes = sizeof(kvg_riak_upstream),
    .calls = &CALLS,
    .framer = frame_size,
    .is_last = kvg_riak_pb_is_last,
    .starts_tls_itself = true,
    .greet = greet,
    .probe = probe,
    .close = close_spools,
};

static bool configure(const kvg_setting *section, kvg_arena *arena, const void **out,
                      kvg_error *err)
{
    kvg_upstream_settings *settings = KVG_NEW(arena, kvg_upstream_settings, 1, err);
    *out = settings;
    return settings != NULL &&
           kvg_setting_check_map(section, (const char *const[]){KVG_UPSTREAM_KEYS, NULL}, err) &&
           kvg_upstream_configure(&DIALECT, section, settings, err);
}

static bool open_store(const kvg_store_env *env, const void *settings, kvg_store **out,
                       kvg_error *err)
{
    return kvg_upstream_open(&DIALECT, env, settings, out, err);
}

const kvg_store_type kvg_riak_store_type = {
    .name = "riak",
    .configure = configure,
    .describe = kvg_upstream_describe,
    .open = open_store,
    /* Each record takes a read of every replica. */
    .costs = {.records_a_second = 2000, .bytes_a_second = 50e6},
};
