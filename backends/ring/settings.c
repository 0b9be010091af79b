/* A ring's section of the configuration. */
#include <stdlib.h>

#include "backends/ring/ring_internal.h"
#include "gateway/base/buffer.h"

typedef struct {
    const char *name; /* First, so that it sorts as a name does. */
    const char *replicas[KVG_RING_MOST_REPLICAS];
    size_t replica_count;
} member;

typedef struct {
    const char *names[KVG_RING_MOST_MEMBERS * (1 + KVG_RING_MOST_REPLICAS)];
    size_t count;
} names_seen;

static int by_name(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static bool read_name(const kvg_setting *setting, names_seen *seen, const char **out,
                      kvg_error *err)
{
    if (!kvg_setting_text(setting, out, err))
        return false;
    for (size_t i = 0; i < seen->count; i++) {
        if (strcmp(seen->names[i], *out) == 0)
            return kvg_setting_fail(setting, err, "'%s' is in this ring already", *out);
    }
    seen->names[seen->count++] = *out;
    return true;
}

static bool read_member(const kvg_setting *setting, names_seen *seen, member *out, kvg_error *err)
{
    static const char *const KEYS[] = {"store", "replicas", NULL};
    *out = (member){0};
    if (setting->kind != KVG_SETTING_MAP)
        return read_name(setting, seen, &out->name, err);
    const kvg_setting *store = kvg_setting_find(setting, "store"),
                      *replicas = kvg_setting_find(setting, "replicas"), *items = NULL;
    if (!kvg_setting_check_map(setting, KEYS, err))
        return false;
    if (store == NULL)
        return kvg_setting_fail(setting, err, "a member needs `store`, the name of a store");
    if (!read_name(store, seen, &out->name, err) ||
        !kvg_setting_list(replicas, &items, &out->replica_count, err))
        return false;
    if (out->replica_count > KVG_RING_MOST_REPLICAS)
        return kvg_setting_fail(replicas, err, "a member has at most %d replicas",
                                KVG_RING_MOST_REPLICAS);
    for (size_t i = 0; i < out->replica_count; i++) {
        if (!read_name(&items[i], seen, &out->replicas[i], err))
            return false;
    }
    qsort(out->replicas, out->replica_count, sizeof *out->replicas, by_name);
    return true;
}

bool kvg_ring_configure(const kvg_setting *section, kvg_arena *arena, const void **settings,
                        kvg_error *err)
{
    static const char *const KEYS[] = {"type", "members", "sharing", "lease", NULL};
    if (section == NULL)
        return kvg_fail(err, KVG_INVALID, "a ring needs `members`");
    kvg_ring_settings *read = KVG_NEW(arena, kvg_ring_settings, 1, err);
    const kvg_setting *list = kvg_setting_find(section, "members"), *items = NULL;
    if (read == NULL || !kvg_setting_check_map(section, KEYS, err) ||
        !kvg_sharing_configure(section, &read->traits, err) ||
        !kvg_setting_list(list, &items, &read->member_count, err))
        return false;
    const size_t count = read->member_count;
    if (count == 0 || count > KVG_RING_MOST_MEMBERS)
        return kvg_setting_fail(list != NULL ? list : section, err,
                                "a ring needs `members`: the names of 1 to %d other stores",
                                KVG_RING_MOST_MEMBERS);
    member members[KVG_RING_MOST_MEMBERS];
    names_seen seen = {0};
    for (size_t i = 0; i < count; i++) {
        if (!read_member(&items[i], &seen, &members[i], err))
            return false;
    }
    qsort(members, count, sizeof *members, by_name);

    const char **names = KVG_NEW(arena, const char *, seen.count, err);
    if (names == NULL)
        return false;
    size_t next = read->replicas_at[0] = count;
    for (size_t i = 0; i < count; i++) {
        names[i] = members[i].name;
        for (size_t replica = 0; replica < members[i].replica_count; replica++)
            names[next++] = members[i].replicas[replica];
        read->replicas_at[i + 1] = next;
    }
    read->traits.abilities = KVG_PARTITION_ABILITIES;
    read->traits.has_own_members = true;
    read->traits.members = names;
    read->traits.member_count = seen.count;
    *settings = read;
    return true;
}

void kvg_ring_describe(const void *settings, kvg_arena *arena, const char **out)
{
    const kvg_ring_settings *ring = settings;
    const char *const *names = ring->traits.members;
    kvg_buffer text = kvg_buffer_in(arena);
    kvg_buffer_printf(&text, "records spread over");
    for (size_t i = 0; i < ring->member_count; i++) {
        kvg_buffer_printf(&text, "%s %s", i == 0 ? "" : ",", names[i]);
        for (size_t at = ring->replicas_at[i]; at < ring->replicas_at[i + 1]; at++)
            kvg_buffer_printf(&text, " %s %s",
                              at == ring->replicas_at[i] ? "with stale reads from" : "and",
                              names[at]);
    }
    kvg_buffer_printf(&text, "; a scan is not as of one moment");
    *out = text.failed ? "records spread over its members" : (const char *)text.data;
}

static bool same_names(const kvg_ring_settings *a, const kvg_ring_settings *b, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (strcmp(a->traits.members[i], b->traits.members[i]) != 0)
            return false;
    }
    return true;
}

bool kvg_ring_check_reload(const kvg_ring_settings *old, const kvg_ring_settings *new,
                           kvg_error *err)
{
    if (old->member_count != new->member_count || !same_names(old, new, old->member_count))
        return kvg_fail(err, KVG_INVALID,
                        "other `members` would hide records that are spread over the present ones; "
                        "define a second ring, and `migrate` the routes to it");
    return (memcmp(old->replicas_at, new->replicas_at, sizeof old->replicas_at) == 0 &&
            same_names(old, new, old->traits.member_count)) ||
           kvg_fail(err, KVG_INVALID, "changing its `replicas` takes a restart");
}
