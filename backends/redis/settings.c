#include "backends/redis/settings.h"

#include <inttypes.h>
#include <stdio.h>

#include "backends/partition/partition.h"
#include "gateway/base/clock.h"
#include "gateway/base/text.h"

enum { SERVER_PORT = 6379, SENTINEL_PORT = 26379, SHORTEST_TIMEOUT_US = 10 * 1000 };
#define DEFAULT_TIMEOUT_US (5 * KVG_SECOND_US)
#define LONGEST_TIMEOUT_US (600 * KVG_SECOND_US)

static const char *const MODES[] = {[KVG_REDIS_STANDALONE] = "standalone",
                                    [KVG_REDIS_SENTINEL] = "sentinel",
                                    [KVG_REDIS_CLUSTER] = "cluster",
                                    NULL};

bool kvg_redis_read_endpoint(kvg_bytes text, kvg_endpoint *out)
{
    const uint8_t *colon = text.size == 0 ? NULL : memrchr(text.data, ':', text.size);
    if (colon == NULL)
        return false;
    kvg_bytes host = kvg_bytes_of(text.data, (size_t)(colon - text.data));
    uint64_t port;
    if (!kvg_text_read_number(kvg_bytes_after(text, host.size + 1), &port) || port == 0 ||
        port > UINT16_MAX || host.size >= sizeof out->host ||
        kvg_text_strip_prefix(&host, "[") != kvg_text_strip_suffix(&host, "]"))
        return false;
    *out = (kvg_endpoint){.port = (uint16_t)port};
    kvg_bytes_copy(out->host, host);
    return true;
}

/* Leaves `out`, which is zeroed, alone if the key is not there. */
static bool read_text(const kvg_setting *map, const char *key, char *out, size_t capacity,
                      kvg_error *err)
{
    const kvg_setting *setting = kvg_setting_find(map, key);
    const char *text = NULL;
    if (!kvg_setting_text(setting, &text, err))
        return false;
    if (text == NULL)
        return true;
    if (*text == 0 || strlen(text) >= capacity)
        return kvg_setting_fail(setting, err, "%s takes from 1 to %zu bytes", key, capacity - 1);
    kvg_bytes_copy(out, kvg_text(text));
    return true;
}
#define READ_TEXT(map, key, array, err) read_text(map, key, array, sizeof(array), err)

static bool read_address(const kvg_setting *item, unsigned usual_port, kvg_endpoint *out,
                         kvg_error *err)
{
    const char *text = "";
    if (!kvg_setting_text(item, &text, err))
        return false;
    /* The text is not repeated, as it may hold a password. */
    if (strpbrk(text, "/@") != NULL)
        return kvg_setting_fail(item, err,
                                "an address is HOST:PORT, not a URL or a path; user, password, "
                                "database and tls are settings of their own");
    if (strpbrk(text, ", ") != NULL)
        return kvg_setting_fail(item, err, "write several addresses as a list: [ONE, ANOTHER]");
    char whole[2 * KVG_HOST_BYTES];
    const char *colon = strrchr(text, ':');
    if (text[strspn(text, "0123456789")] == 0)
        snprintf(whole, sizeof whole, "127.0.0.1:%s", text);
    else if (colon == NULL || strchr(colon, ']') != NULL)
        snprintf(whole, sizeof whole, "%s:%u", text, usual_port);
    else
        snprintf(whole, sizeof whole, "%s", text);
    const bool bare_six = *text != '[' && colon != strchr(text, ':');
    return (!bare_six && kvg_redis_read_endpoint(kvg_text(whole), out) && *out->host != 0) ||
           kvg_setting_fail(item, err, "'%s' is not an address: write HOST:PORT or [IPv6]:PORT",
                            text);
}

static bool read_addresses(const kvg_setting *section, kvg_redis_settings *out, kvg_error *err)
{
    const kvg_setting *address = kvg_setting_find(section, "address"), *items = NULL;
    const uint16_t port = out->mode == KVG_REDIS_SENTINEL ? SENTINEL_PORT : SERVER_PORT;
    if (address == NULL) {
        out->addresses[out->address_count++] = (kvg_endpoint){"127.0.0.1", port};
        return true;
    }
    if (!kvg_setting_list(address, &items, &out->address_count, err))
        return false;
    if (out->address_count == 0 || out->address_count > KVG_REDIS_MAX_ADDRESSES)
        return kvg_setting_fail(address, err, "give from 1 to %d addresses",
                                KVG_REDIS_MAX_ADDRESSES);
    if (out->address_count > 1 && out->mode == KVG_REDIS_STANDALONE)
        return kvg_setting_fail(address, err,
                                "several addresses need mode: sentinel or mode: cluster");
    for (size_t i = 0; i < out->address_count; i++) {
        if (!read_address(&items[i], port, &out->addresses[i], err))
            return false;
    }
    return true;
}

static bool read_login(const kvg_setting *section, const char *user_key, const char *password_key,
                       kvg_redis_login *out, kvg_error *err)
{
    return READ_TEXT(section, user_key, out->user, err) &&
           READ_TEXT(section, password_key, out->password, err);
}

static bool read_tls(const kvg_setting *setting, kvg_peer_tls *out, kvg_error *err)
{
    static const char *const KEYS[] = {"ca", "certificate", "key", "server_name", "verify", NULL};
    out->verify = true;
    if (setting == NULL || setting->kind != KVG_SETTING_MAP)
        return kvg_setting_bool(setting, &out->enabled, err);
    out->enabled = true;
    const kvg_setting *key = kvg_setting_find(setting, "key");
    if (!kvg_setting_check_map(setting, KEYS, err) ||
        !kvg_setting_path(kvg_setting_find(setting, "ca"), &out->ca, err) ||
        !kvg_setting_path(kvg_setting_find(setting, "certificate"), &out->certificate, err) ||
        !kvg_setting_path(key, &out->key, err) ||
        !READ_TEXT(setting, "server_name", out->server_name, err) ||
        !kvg_setting_bool(kvg_setting_find(setting, "verify"), &out->verify, err))
        return false;
    if (key != NULL && *out->certificate.text == 0)
        return kvg_setting_fail(key, err, "a key needs its certificate");
    return kvg_peer_check_tls(out, err) || kvg_setting_fail(setting, err, "%s", err->message);
}

static bool only_in(kvg_redis_mode mode, const kvg_setting *section, const char *key,
                    const kvg_redis_settings *read, kvg_error *err)
{
    const kvg_setting *setting = kvg_setting_find(section, key);
    return setting == NULL || read->mode == mode ||
           kvg_setting_fail(setting, err, "%s needs mode: %s", key, MODES[mode]);
}

static bool check_together(const kvg_setting *section, const kvg_redis_settings *read,
                           kvg_error *err)
{
    if (!only_in(KVG_REDIS_SENTINEL, section, "master", read, err) ||
        !only_in(KVG_REDIS_SENTINEL, section, "sentinel_user", read, err) ||
        !only_in(KVG_REDIS_SENTINEL, section, "sentinel_password", read, err) ||
        (read->spread && !only_in(KVG_REDIS_CLUSTER, section, "spread", read, err)))
        return false;
    if (read->mode == KVG_REDIS_SENTINEL && *read->master == 0)
        return kvg_setting_fail(kvg_setting_find(section, "mode"), err,
                                "mode: sentinel needs master, the name that the Sentinels monitor");
    if (read->mode == KVG_REDIS_CLUSTER && read->database != 0)
        return kvg_setting_fail(kvg_setting_find(section, "database"), err,
                                "a cluster has only database 0; use prefix to keep stores apart");
    if (strpbrk(read->prefix, "{}") != NULL)
        return kvg_setting_fail(kvg_setting_find(section, "prefix"), err,
                                "a prefix cannot hold { or }, as kvgate adds its own hash tags");
    return (read->timeout_us >= SHORTEST_TIMEOUT_US && read->timeout_us <= LONGEST_TIMEOUT_US) ||
           kvg_setting_fail(kvg_setting_find(section, "timeout"), err,
                            "a timeout lasts from 10ms to 10m");
}

bool kvg_redis_configure(const kvg_setting *section, kvg_arena *arena, const void **settings,
                         kvg_error *err)
{
    static const char *const KEYS[] = {"type",   "address",    "mode",    "master",
                                       "user",   "password",   "tls",     "timeout",
                                       "prefix", "durability", "sharing", "sentinel_user",
                                       "spread", "database",   "lease",   "sentinel_password",
                                       NULL};
    kvg_redis_settings *read = KVG_NEW(arena, kvg_redis_settings, 1, err);
    unsigned mode = KVG_REDIS_STANDALONE;
    if (read == NULL || !kvg_setting_check_map(section, KEYS, err) ||
        !kvg_setting_keyword(kvg_setting_find(section, "mode"), MODES, &mode, err))
        return false;
    read->mode = mode;
    read->timeout_us = DEFAULT_TIMEOUT_US;
    if (!kvg_durability_configure(section, &read->durability, err) ||
        !kvg_sharing_configure(section, &read->traits, err) ||
        !read_addresses(section, read, err) || !READ_TEXT(section, "master", read->master, err) ||
        !read_login(section, "user", "password", &read->login, err) ||
        !read_login(section, "sentinel_user", "sentinel_password", &read->sentinel_login, err) ||
        !read_tls(kvg_setting_find(section, "tls"), &read->tls, err) ||
        !kvg_setting_duration(kvg_setting_find(section, "timeout"), &read->timeout_us, err) ||
        !READ_TEXT(section, "prefix", read->prefix, err) ||
        !kvg_setting_uint(kvg_setting_find(section, "database"), 0, INT32_MAX, &read->database,
                          err) ||
        !kvg_setting_bool(kvg_setting_find(section, "spread"), &read->spread, err) ||
        !check_together(section, read, err))
        return false;
    if (*read->prefix == 0)
        kvg_bytes_copy(read->prefix, KVG_LITERAL("kvgate"));
    read->traits.abilities =
        read->spread ? KVG_PARTITION_ABILITIES
                     : KVG_CAN_SCAN | KVG_CAN_INDEX | KVG_CAN_UNIQUE | KVG_CAN_COMMIT_MANY;
    *settings = read;
    return true;
}

void kvg_redis_describe(const void *settings, kvg_arena *arena, const char **out)
{
    static const char *const DURABILITIES[] = {
        [KVG_DURABILITY_FSYNC] = "an acknowledged write survives power loss",
        [KVG_DURABILITY_WRITE] = "durability write: power loss can take the latest writes",
        [KVG_DURABILITY_NONE] = "durability none: a restart of Redis can take everything",
    };
    const kvg_redis_settings *chosen = settings;
    const char *where = chosen->mode == KVG_REDIS_STANDALONE ? "in the Redis at"
                        : chosen->mode == KVG_REDIS_SENTINEL
                            ? "in the Redis named by the Sentinel at"
                        : chosen->spread ? "on all shards of the Redis Cluster at"
                                         : "in one slot of the Redis Cluster at";
    const char *text = kvg_arena_printf(
        arena, NULL, "%s %s:%u, under the prefix %s; %s%s%s", where, chosen->addresses[0].host,
        chosen->addresses[0].port, chosen->prefix, DURABILITIES[chosen->durability],
        chosen->mode == KVG_REDIS_STANDALONE
            ? ""
            : "; a failover loses the writes that had not reached the replica",
        chosen->tls.verify ? "" : "; the server's certificate is not verified");
    *out = text != NULL ? text : "in Redis";
}

bool kvg_redis_same_keys(const kvg_redis_settings *running, const kvg_redis_settings *next,
                         kvg_error *err)
{
    static const char WHY[] = "cannot change, as it decides where the records are; write";
    if (strcmp(running->prefix, next->prefix) != 0)
        return kvg_fail(err, KVG_INVALID, "prefix %s prefix: %s", WHY, running->prefix);
    if (running->database != next->database)
        return kvg_fail(err, KVG_INVALID, "database %s database: %" PRIu64, WHY, running->database);
    return running->spread == next->spread || kvg_fail(err, KVG_INVALID, "spread %s spread: %s",
                                                       WHY, running->spread ? "true" : "false");
}

bool kvg_redis_set_apart(void *settings, const char *name, kvg_error *err)
{
    char *prefix = ((kvg_redis_settings *)settings)->prefix;
    const size_t used = strlen(prefix), room = KVG_REDIS_TEXT_BYTES - used;
    return (strpbrk(name, "{}") == NULL &&
            (size_t)snprintf(prefix + used, room, "/%s", name) < room) ||
           kvg_fail(
               err, KVG_INVALID,
               "this name is added to a Redis prefix, which holds at most %d bytes, and no { or }",
               KVG_REDIS_TEXT_BYTES - 1);
}
