#include "gateway/app/dev_config.h"

#include <stdlib.h>

#include "gateway/app/registry.h"

/* Riak's data types have their bucket types by default. These are the others that applications and
 * the clients' own test suites expect to find. */
static const char FIXED_PART[] =
    "stores: { dev: { type: memory, durability: none } }\n"
    "routes: [{ match: '*', store: dev }]\n"
    "riak:\n"
    "  bucket_types:\n"
    "    plain: {}\n"
    "    siblings: { allow_mult: true }\n"
    "    no_siblings: { allow_mult: false }\n"
    "    write_once: { write_once: true }\n"
    "    lww: { allow_mult: false, last_write_wins: true, dvv_enabled: false }\n"
    "listen:\n";

const kvg_option kvg_dev_options[] = {
    {"listen", "NAME=ADDRESS", "Move a listener, as in admin=9090. Port 0 takes a free one"},
    {"public", NULL, "Listen on every address, and let anyone do anything ($KVGATE_DEV_PUBLIC=1)"},
    {"advertise", "NAME=HOST:PORT", "The address that a listener gives its clients"},
    {0},
};

/* A bare port keeps the listener's host. */
static bool move_listener(kvg_config *config, kvg_config_listener *listener, const char *text,
                          kvg_error *err)
{
    if (config->is_public && strchr(text, ':') == NULL &&
        (text = kvg_arena_printf(&config->arena, err, "0.0.0.0:%s", text)) == NULL)
        return false;
    return kvg_address_parse(text, &listener->address, err);
}

static bool apply_option(kvg_config *config, const char *option, const char *value, kvg_error *err)
{
    const int name_size = (int)strcspn(value, "=");
    const char *name = kvg_arena_printf(&config->arena, err, "%.*s", name_size, value);
    if (name == NULL)
        return false;
    kvg_config_listener *listener = kvg_config_find_listener(config, name);
    if (listener != NULL && value[name_size] == '=')
        return (strcmp(option, "listen") == 0
                    ? move_listener(config, listener, value + name_size + 1, err)
                    : kvg_config_advertise(value + name_size + 1, true, &listener->rules, err)) ||
               kvg_fail(err, KVG_INVALID, "--%s %s: %s", option, value, err->message);

    (void)kvg_fail(err, KVG_INVALID, "--%s %s: write NAME=ADDRESS, where NAME is one of", option,
                   value);
    for (size_t i = 0; i < config->listener_count; i++)
        (void)kvg_fail(err, KVG_INVALID, "%s %s", err->message, config->listeners[i].name);
    return false;
}

bool kvg_dev_config(const kvg_arguments *given, kvg_config **out, kvg_error *err)
{
    const char *variable = getenv("KVGATE_DEV_PUBLIC");
    const bool is_public =
        kvg_argument(given, "public") != NULL || (variable != NULL && strcmp(variable, "1") == 0);
    const char *host = is_public ? "0.0.0.0" : "127.0.0.1";
    kvg_buffer yaml = {0};
    kvg_buffer_put(&yaml, kvg_text(FIXED_PART));
    kvg_buffer_printf(&yaml, "  " KVG_ADMIN_LISTENER ": %s:8080\n", host);
    for (size_t i = 0; i < kvg_app_registry.protocol_count; i++) {
        const kvg_protocol *protocol = kvg_app_registry.protocols[i];
        for (size_t j = 0; j < protocol->endpoint_type_count; j++)
            kvg_buffer_printf(&yaml, "  %s: %s:%u\n", protocol->endpoint_types[j].name, host,
                              protocol->endpoint_types[j].usual_port);
    }
    kvg_bytes text;
    kvg_config *config = NULL;
    bool ok = kvg_buffer_finish(&yaml, &text, err) &&
              kvg_config_parse("kvgate dev", text, &kvg_app_registry, &config, err);
    kvg_buffer_free(&yaml);
    if (ok)
        config->is_public = is_public;
    for (size_t i = 0; ok && i < given->option_count; i++)
        ok = strcmp(given->options[i].name, "public") == 0 ||
             apply_option(config, given->options[i].name, given->options[i].value, err);
    if (!ok) {
        kvg_config_free(config);
        return false;
    }
    if (is_public)
        kvg_log(KVG_LOG_WARNING,
                "anyone who can reach this machine may read, change and run anything");
    config->data_dir = NULL;
    *out = config;
    return true;
}
