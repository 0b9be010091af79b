/* reload.c: finds what two configurations differ in that only a restart can change. */
#include "gateway/config/config.h"

static bool has_no_content(const kvg_setting *setting)
{
    return setting == NULL || (setting->kind != KVG_SETTING_SCALAR && setting->count == 0);
}

/* Layout, quotes and the order of a map's keys do not count. */
static bool same_setting(const kvg_setting *a, const kvg_setting *b)
{
    if (has_no_content(a) || has_no_content(b))
        return has_no_content(a) && has_no_content(b);
    if (a->kind != b->kind || a->count != b->count)
        return false;
    if (a->kind == KVG_SETTING_SCALAR)
        return strcmp(a->text, b->text) == 0;
    for (size_t i = 0; i < a->count; i++) {
        const kvg_setting *mine = &a->items[i], *theirs = &b->items[i];
        if (a->kind == KVG_SETTING_MAP && strcmp(mine->key->text, theirs->key->text) != 0)
            theirs = kvg_setting_find(b, mine->key->text);
        if (theirs == NULL || !same_setting(mine, theirs))
            return false;
    }
    return true;
}

/* The name of a listener that `a` has, and that `b` lacks or has elsewhere; or NULL. Clients and
 * cluster files know whether it has TLS, so that counts as part of where it is. */
static const char *unmatched_listener(const kvg_config *a, const kvg_config *b)
{
    for (size_t i = 0; i < a->listener_count; i++) {
        const kvg_config_listener *mine = &a->listeners[i];
        const kvg_config_listener *theirs = kvg_config_find_listener(b, mine->name);
        if (theirs == NULL || strcmp(mine->address.text, theirs->address.text) != 0 ||
            (mine->rules.tls == NULL) != (theirs->rules.tls == NULL))
            return mine->name;
    }
    return NULL;
}

static bool fail_restart(const kvg_config *next, const char *parent, const char *key,
                         kvg_error *err)
{
    return kvg_fail(err, KVG_INVALID, "%s: %s%s has changed, which takes a restart", next->file,
                    parent, key);
}

/* A key of `replication`, other than `primary`, that `a` has and `b` has otherwise; or NULL. */
static const char *unmatched_replication_key(const kvg_config *a, const kvg_config *b)
{
    const kvg_setting *mine = kvg_setting_find(a->written, "replication");
    const kvg_setting *theirs = kvg_setting_find(b->written, "replication");
    for (size_t i = 0; mine != NULL && i < mine->count; i++) {
        const char *key = mine->items[i].key->text;
        if ((theirs == NULL || strcmp(key, "primary") != 0) &&
            !same_setting(&mine->items[i], kvg_setting_find(theirs, key)))
            return key;
    }
    return NULL;
}

bool kvg_config_check_reload(const kvg_config *running, const kvg_config *next, kvg_error *err)
{
    if (strcmp(running->data_dir, next->data_dir) != 0)
        return fail_restart(next, "", "data_dir", err);
    if (running->threads != next->threads)
        return fail_restart(next, "", "threads", err);

    const char *listener = unmatched_listener(running, next);
    if (listener == NULL)
        listener = unmatched_listener(next, running);
    if (listener != NULL)
        return fail_restart(next, "listen.", listener, err);

    if (!same_setting(kvg_setting_find(kvg_setting_find(running->written, "admin"), "hosts"),
                      kvg_setting_find(kvg_setting_find(next->written, "admin"), "hosts")))
        return fail_restart(next, "admin.", "hosts", err);

    const char *key = unmatched_replication_key(running, next);
    if (key != NULL || (key = unmatched_replication_key(next, running)) != NULL)
        return fail_restart(next, "replication.", key, err);
    if (!same_setting(kvg_setting_find(running->written, "archive"),
                      kvg_setting_find(next->written, "archive")))
        return fail_restart(next, "the section ", "archive", err);

    const kvg_registry *registry = running->registry;
    for (size_t i = 0; i < registry->protocol_count; i++) {
        if (!same_setting(running->sections[i].written, next->sections[i].written))
            return fail_restart(next, "the section ", registry->protocols[i]->model->name, err);
    }
    return true;
}
