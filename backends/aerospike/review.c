/* What the cluster's configuration does, and the gateway's would not. */
#include <inttypes.h>

#include "backends/aerospike/aerospike_internal.h"
#include "gateway/base/clock.h"
#include "protocols/aerospike/model/set_name.h"
#include "protocols/aerospike/wire/info.h"

typedef struct {
    kvg_as_upstream *upstream;
    kvg_review *review;
    kvg_arena *arena;
} survey;

static bool ask(const survey *s, const char *command, kvg_bytes name, kvg_bytes *answer,
                kvg_error *err)
{
    const char *text = kvg_arena_printf(s->arena, err, "%s%.*s", command, KVG_PRINT(name));
    return text != NULL &&
           kvg_as_ask_cluster(s->upstream, kvg_text(text), true, s->arena, answer, err) &&
           kvg_as_info_check(*answer, err);
}

static bool is_configured(const kvg_review *review, kvg_bytes namespace)
{
    const kvg_setting *list = kvg_setting_find(review->section, "namespaces"), *items = NULL;
    size_t count = 0;
    if (list == NULL || !kvg_setting_list(list, &items, &count, &(kvg_error){0}))
        return kvg_bytes_equal(namespace, KVG_LITERAL("test"));
    for (size_t i = 0; i < count; i++)
        if (items[i].text != NULL && kvg_bytes_equal(kvg_text(items[i].text), namespace))
            return true;
    return false;
}

static void review_ttl(kvg_review *review, const char *pattern, uint64_t ttl_s)
{
    if (ttl_s > 0 && ttl_s != review->ttl_us / KVG_SECOND_US)
        review->flag(review,
                     "%s has a default-ttl of %" PRIu64 " s. Give it a route with `ttl: %" PRIu64
                     "s`",
                     pattern, ttl_s, ttl_s);
    else if (ttl_s == 0 && review->ttl_us > 0)
        review->flag(
            review,
            "%s has no default-ttl, but its route has a `ttl`, by which new records would expire",
            pattern);
}

/* The setting by which it evicts, or NULL. */
static const char *eviction_in(kvg_bytes config)
{
    static const char *const THRESHOLDS[] = {
        "storage-engine.evict-used-pct", "evict-indexes-memory-pct", "evict-sys-memory-pct",
        "index-type.evict-mounts-pct",   "high-water-memory-pct",    "high-water-disk-pct",
    };
    for (size_t i = 0; i < KVG_COUNT(THRESHOLDS); i++)
        if (kvg_as_info_number(config, ';', THRESHOLDS[i]) > 0)
            return THRESHOLDS[i];
    return NULL;
}

/* Settings that a namespace and a set may both have, and that no YAML stands for. */
static void review_unmatched(kvg_review *review, const char *pattern, kvg_bytes config,
                             char separator)
{
    static const struct {
        const char *name, *consequence;
    } SETTINGS[] = {
        {"default-read-touch-ttl-pct",
         "Reads will renew a TTL only if the client's policy says so"},
        {"stop-writes-count", "kvgate limits only a store's size, by `max_memory`"},
        {"stop-writes-size", "kvgate limits only a store's size, by `max_memory`"},
    };
    for (size_t i = 0; i < KVG_COUNT(SETTINGS); i++)
        if (kvg_as_info_number(config, separator, SETTINGS[i].name) > 0)
            review->flag(review, "%s has a %s. %s", pattern, SETTINGS[i].name,
                         SETTINGS[i].consequence);
}

typedef struct {
    size_t moving, staying;
    bool shares_ttl; /* A set that moves has the namespace's default. */
} tally;

static bool review_sets(const survey *s, kvg_bytes namespace, kvg_bytes config, tally *out,
                        kvg_error *err)
{
    kvg_review *review = s->review;
    kvg_bytes sets;
    if (!ask(s, "sets/", namespace, &sets, err))
        return false;
    /* The last item is empty, and stands for the records that have no set. */
    for (bool more = true; more;) {
        more = sets.size > 0;
        const kvg_bytes item = kvg_text_cut(&sets, ';');
        const kvg_bytes set = kvg_as_info_value(item, ':', "set");
        const char *name = kvg_arena_printf(s->arena, err, KVG_AS_PREFIX "%.*s/%.*s",
                                            KVG_PRINT(namespace), KVG_PRINT(set));
        if (name == NULL)
            return false;
        if (!review->moves(review, kvg_text(name))) {
            out->staying++;
            continue;
        }
        out->moving++;
        const kvg_bytes ttl = kvg_as_info_value(item, ':', "default-ttl");
        const uint64_t ttl_s = kvg_as_info_number(item, ':', "default-ttl");
        if (ttl_s == 0 && !kvg_text_is(ttl, "-1"))
            out->shares_ttl = true;
        else
            review_ttl(review, name, ttl_s == KVG_AS_TTL_NEVER ? 0 : ttl_s);
        if (review->evicts && eviction_in(config) != NULL &&
            kvg_text_is(kvg_as_info_value(item, ':', "disable-eviction"), "true"))
            review->flag(review, "%s is spared from eviction. Give it a route without `evict`",
                         name);
        review_unmatched(review, name, item, ':');
    }
    return true;
}

static bool review_namespace(const survey *s, kvg_bytes namespace, kvg_error *err)
{
    kvg_review *review = s->review;
    const char *pattern =
        kvg_arena_printf(s->arena, err, KVG_AS_PREFIX "%.*s/*", KVG_PRINT(namespace));
    kvg_bytes config;
    tally sets = {0};
    if (pattern == NULL || !ask(s, "namespace/", namespace, &config, err) ||
        !review_sets(s, namespace, config, &sets, err))
        return false;
    if (sets.moving == 0)
        return true;

    if (!is_configured(review, namespace))
        review->flag(
            review, "Clients will not see the namespace \"%.*s\". Add it to `aerospike.namespaces`",
            KVG_PRINT(namespace));
    if (sets.staying > 0)
        review->flag(review,
                     "The route has only a part of %s. After its switch, requests that name no set "
                     "are refused until the rest has switched",
                     pattern);
    if (sets.shares_ttl)
        review_ttl(review, pattern, kvg_as_info_number(config, ';', "default-ttl"));
    const char *eviction = eviction_in(config);
    if (eviction != NULL && !review->evicts)
        review->flag(review,
                     "%s evicts records, by %s. Give its route `evict: true`, and the target a "
                     "`max_memory`",
                     pattern, eviction);
    if (kvg_text_is(kvg_as_info_value(config, ';', "strong-consistency"), "true"))
        review->flag(
            review,
            "%s has strong consistency. See that the route's `copies` keeps as many as it does",
            pattern);
    review_unmatched(review, pattern, config, ';');
    return true;
}

bool kvg_as_upstream_review(kvg_store *store, kvg_review *review, kvg_arena *arena, kvg_error *err)
{
    const survey s = {(kvg_as_upstream *)store, review, arena};
    kvg_bytes namespaces, name, shipping;
    if (!ask(&s, "namespaces", (kvg_bytes){0}, &namespaces, err) ||
        !ask(&s, "cluster-name", (kvg_bytes){0}, &name, err))
        return false;
    while (namespaces.size > 0)
        if (!review_namespace(&s, kvg_text_cut(&namespaces, ';'), err))
            return false;

    const kvg_setting *own_name = kvg_setting_find(review->section, "cluster_name");
    if (name.size > 0 && !kvg_text_is(name, "null") &&
        (own_name == NULL || !kvg_bytes_equal(kvg_text(own_name->text), name)))
        review->flag(review,
                     "Clients that check the cluster's name need `aerospike.cluster_name: %.*s`",
                     KVG_PRINT(name));
    /* An edition without XDR may refuse the question. */
    if (ask(&s, "get-config:context=xdr", (kvg_bytes){0}, &shipping, &(kvg_error){0}) &&
        kvg_as_info_value(shipping, ';', "dcs").size > 0)
        review->flag(review, "The cluster ships its writes to other data centres, by XDR. That "
                             "ends with the flow back");
    return true;
}
