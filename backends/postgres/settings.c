#include "backends/postgres/settings.h"

#include <stdio.h>

#include "gateway/base/clock.h"
#include "gateway/base/text.h"

enum { DEFAULT_PORT = 5432 };

#define DEFAULT_TIMEOUT_US (5 * KVG_SECOND_US)
#define SHORTEST_TIMEOUT_US (KVG_SECOND_US / 100)
#define LONGEST_TIMEOUT_US (3600 * KVG_SECOND_US)

static bool read_address(const kvg_setting *setting, kvg_pg_address *out, kvg_error *err)
{
    const char *text = "";
    if (!kvg_setting_text(setting, &text, err))
        return false;
    /* Not echoed: a connection string may hold a password. */
    if (strpbrk(text, "/@=, ") != NULL)
        return kvg_setting_fail(setting, err,
                                "an address is HOST:PORT, and several go in a list; the database, "
                                "user and password have keys of their own");
    kvg_bytes host = kvg_text(text);
    uint64_t port = DEFAULT_PORT;
    const char *colon = strrchr(text, ':');
    bool ok = true;
    if (colon != NULL && strchr(colon, ']') == NULL) {
        host.size = colon - text;
        ok = kvg_text_read_number(kvg_text(colon + 1), &port);
    } else if (host.size > 0 && text[strspn(text, "0123456789")] == 0) {
        ok = kvg_text_read_number(host, &port);
        host = KVG_LITERAL("127.0.0.1");
    }
    if (kvg_text_strip_prefix(&host, "["))
        ok = ok && kvg_text_strip_suffix(&host, "]");
    else
        ok = ok && strchr(text, ':') == colon;
    if (!ok || host.size == 0 || host.size >= sizeof out->host || port == 0 || port > UINT16_MAX)
        return kvg_setting_fail(setting, err,
                                "'%s' is not an address: write HOST, HOST:PORT or [IPv6]:PORT, "
                                "with a port from 1 to 65535",
                                text);
    kvg_bytes_copy(out->host, host);
    out->port = (uint16_t)port;
    return true;
}

static bool read_addresses(const kvg_setting *setting, kvg_pg_settings *out, kvg_error *err)
{
    const kvg_setting *items;
    if (setting == NULL) {
        strcpy(out->addresses->host, "127.0.0.1");
        out->addresses->port = DEFAULT_PORT;
        out->address_count = 1;
        return true;
    }
    if (!kvg_setting_list(setting, &items, &out->address_count, err))
        return false;
    if (out->address_count == 0 || out->address_count > KVG_PG_MOST_ADDRESSES)
        return kvg_setting_fail(setting, err, "give from 1 to %d addresses", KVG_PG_MOST_ADDRESSES);
    for (size_t i = 0; i < out->address_count; i++) {
        if (!read_address(&items[i], &out->addresses[i], err))
            return false;
    }
    return true;
}

static bool read_text(const kvg_setting *section, const char *key, const char *text, char *out,
                      size_t room, kvg_error *err)
{
    const kvg_setting *setting = kvg_setting_find(section, key);
    if (!kvg_setting_text(setting, &text, err))
        return false;
    if (setting != NULL && (*text == 0 || strlen(text) >= room))
        return kvg_setting_fail(setting, err, "a %s has from 1 to %zu bytes", key, room - 1);
    kvg_bytes_copy(out, kvg_text(text));
    return true;
}

static bool read_names(const kvg_setting *section, kvg_pg_settings *out, kvg_error *err)
{
    if (!read_text(section, "database", "kvgate", out->database, sizeof out->database, err) ||
        !read_text(section, "schema", "kvgate", out->schema, sizeof out->schema, err) ||
        !read_text(section, "user", "kvgate", out->user, sizeof out->user, err) ||
        !read_text(section, "password", "", out->password, sizeof out->password, err))
        return false;
    return (strncmp(out->schema, "pg_", 3) != 0 && strcmp(out->schema, "$user") != 0) ||
           kvg_setting_fail(kvg_setting_find(section, "schema"), err,
                            "PostgreSQL keeps the name '%s' for itself", out->schema);
}

static bool read_tls(const kvg_setting *tls, kvg_pg_settings *out, kvg_error *err)
{
    static const char *const KEYS[] = {"ca", "certificate", "key", NULL};
    if (tls == NULL)
        return true;
    bool wanted = true;
    if (tls->kind != KVG_SETTING_MAP) {
        const bool ok = kvg_setting_bool(tls, &wanted, err);
        out->tls = wanted ? KVG_PG_TLS_ALWAYS : KVG_PG_TLS_NEVER;
        return ok;
    }
    out->tls = KVG_PG_TLS_ALWAYS;
    if (!kvg_setting_check_map(tls, KEYS, err) ||
        !kvg_setting_path(kvg_setting_find(tls, "ca"), &out->ca, err) ||
        !kvg_setting_path(kvg_setting_find(tls, "certificate"), &out->certificate, err) ||
        !kvg_setting_path(kvg_setting_find(tls, "key"), &out->key, err))
        return false;
    return (*out->certificate.text == 0) == (*out->key.text == 0) ||
           kvg_setting_fail(tls, err, "certificate and key go together");
}

bool kvg_pg_configure(const kvg_setting *section, kvg_arena *arena, const void **settings,
                      kvg_error *err)
{
    static const char *const KEYS[] = {"type",       "address",  "database", "schema",
                                       "user",       "password", "tls",      "timeout",
                                       "durability", "sharing",  "lease",    NULL};
    kvg_pg_settings *read = KVG_NEW(arena, kvg_pg_settings, 1, err);
    if (read == NULL || !kvg_setting_check_map(section, KEYS, err))
        return false;
    const kvg_setting *timeout = kvg_setting_find(section, "timeout");
    read->traits.abilities = KVG_PG_ABILITIES;
    read->timeout_us = DEFAULT_TIMEOUT_US;
    *settings = read;
    if (!read_addresses(kvg_setting_find(section, "address"), read, err) ||
        !read_names(section, read, err) || !read_tls(kvg_setting_find(section, "tls"), read, err) ||
        !kvg_durability_configure(section, &read->durability, err) ||
        !kvg_sharing_configure(section, &read->traits, err) ||
        !kvg_setting_duration(timeout, &read->timeout_us, err))
        return false;
    return (read->timeout_us >= SHORTEST_TIMEOUT_US && read->timeout_us <= LONGEST_TIMEOUT_US) ||
           kvg_setting_fail(timeout, err, "a timeout is from 10ms to 1h");
}

kvg_pg_address_text kvg_pg_spell(const kvg_pg_address *address)
{
    kvg_pg_address_text spelled;
    const bool six = strchr(address->host, ':') != NULL;
    snprintf(spelled.text, sizeof spelled.text, "%s%s%s:%u", six ? "[" : "", address->host,
             six ? "]" : "", address->port);
    return spelled;
}

void kvg_pg_describe(const void *settings, kvg_arena *arena, const char **out)
{
    static const char *const DURABILITIES[] = {
        [KVG_DURABILITY_FSYNC] = "an acknowledged write survives power loss",
        [KVG_DURABILITY_WRITE] = "durability write: the server may run without fsync, and then "
                                 "power loss can ruin the database",
        [KVG_DURABILITY_NONE] = "durability none: a crash of the server can take the last second "
                                "of writes",
    };
    const kvg_pg_settings *chosen = settings;
    kvg_buffer text = kvg_buffer_in(arena);
    kvg_buffer_printf(&text, "schema %s of the PostgreSQL database %s", chosen->schema,
                      chosen->database);
    for (size_t i = 0; i < chosen->address_count; i++)
        kvg_buffer_printf(&text, " %s %s", i == 0 ? "at" : "or",
                          kvg_pg_spell(&chosen->addresses[i]).text);
    kvg_buffer_printf(&text, "; %s", DURABILITIES[chosen->durability]);
    if (chosen->address_count > 1)
        kvg_buffer_printf(&text, "; a failover loses what the new primary had not received");
    *out = text.failed ? "in PostgreSQL" : (const char *)text.data;
}

bool kvg_pg_check_reload(const kvg_pg_settings *old, const kvg_pg_settings *new, kvg_error *err)
{
    bool moved = old->address_count != new->address_count;
    for (size_t i = 0; i < old->address_count; i++)
        moved = moved || old->addresses[i].port != new->addresses[i].port ||
                strcmp(old->addresses[i].host, new->addresses[i].host) != 0;
    const char *key = moved                                       ? "address"
                      : strcmp(old->database, new->database) != 0 ? "database"
                      : strcmp(old->schema, new->schema) != 0     ? "schema"
                                                                  : NULL;
    return key == NULL || kvg_fail(err, KVG_INVALID, "changing its `%s` takes a restart", key);
}

bool kvg_pg_set_apart(void *settings, const char *name, kvg_error *err)
{
    char *schema = ((kvg_pg_settings *)settings)->schema;
    const size_t used = strlen(schema), room = KVG_PG_NAME_BYTES - used;
    return (size_t)snprintf(schema + used, room, "/%s", name) < room ||
           kvg_fail(err, KVG_INVALID,
                    "this name is added to that of a PostgreSQL schema, which has at most %d bytes",
                    KVG_PG_NAME_BYTES - 1);
}
