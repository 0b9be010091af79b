#include "gateway/app/dev_config.h"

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
    "    lww: { allow_mult: false, last_write_wins: true, dvv_enabled: false }\n"
    "listen:\n"
    "  " KVG_ADMIN_LISTENER ": 8080\n";

const kvg_option kvg_dev_options[] = {
    {"listen", "NAME=ADDRESS", "Move a listener, as in admin=9090. Port 0 takes a free one"},
    {0},
};

static bool move_listener(kvg_config *config, const char *option, kvg_error *err)
{
    const int name_size = (int)strcspn(option, "=");
    const char *name = kvg_arena_printf(&config->arena, err, "%.*s", name_size, option);
    if (name == NULL)
        return false;
    kvg_config_listener *listener = kvg_config_find_listener(config, name);
    if (listener != NULL && option[name_size] == '=')
        return kvg_address_parse(option + name_size + 1, &listener->address, err) ||
               kvg_fail(err, KVG_INVALID, "--listen %s: %s", option, err->message);

    (void)kvg_fail(err, KVG_INVALID, "--listen %s: write NAME=ADDRESS, where NAME is one of",
                   option);
    for (size_t i = 0; i < config->listener_count; i++)
        (void)kvg_fail(err, KVG_INVALID, "%s %s", err->message, config->listeners[i].name);
    return false;
}

bool kvg_dev_config(const kvg_arguments *given, kvg_config **out, kvg_error *err)
{
    kvg_buffer yaml = {0};
    kvg_buffer_put(&yaml, kvg_text(FIXED_PART));
    for (size_t i = 0; i < kvg_app_registry.protocol_count; i++) {
        const kvg_protocol *protocol = kvg_app_registry.protocols[i];
        for (size_t j = 0; j < protocol->endpoint_type_count; j++)
            kvg_buffer_printf(&yaml, "  %s: %u\n", protocol->endpoint_types[j].name,
                              protocol->endpoint_types[j].usual_port);
    }
    kvg_bytes text;
    kvg_config *config = NULL;
    bool ok = kvg_buffer_finish(&yaml, &text, err) &&
              kvg_config_parse("kvgate dev", text, &kvg_app_registry, &config, err);
    kvg_buffer_free(&yaml);
    for (size_t i = 0; ok && i < given->option_count; i++)
        ok = move_listener(config, given->options[i].value, err);
    if (!ok) {
        kvg_config_free(config);
        return false;
    }
    config->data_dir = NULL;
    *out = config;
    return true;
}
