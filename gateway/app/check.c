/* check.c: `kvgate check`, which explains a configuration and judges it against the data. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "gateway/app/advice.h"
#include "gateway/app/command.h"
#include "gateway/app/data.h"
#include "gateway/app/registry.h"
#include "gateway/engine/access.h"
#include "gateway/engine/shared.h"
#include "gateway/routing/pattern.h"

static void print_duration(uint64_t duration_us)
{
    static const struct {
        const char *name;
        uint64_t us;
    } UNITS[] = {{"d", 86400 * KVG_SECOND_US},
                 {"h", 3600 * KVG_SECOND_US},
                 {"m", 60 * KVG_SECOND_US},
                 {"s", KVG_SECOND_US},
                 {"ms", 1000},
                 {"us", 1}};
    for (size_t i = 0; i < KVG_COUNT(UNITS); i++) {
        if (duration_us >= UNITS[i].us)
            printf("%" PRIu64 "%s", duration_us / UNITS[i].us, UNITS[i].name);
        duration_us %= UNITS[i].us;
    }
}

static void print_routes(const kvg_config *config)
{
    const kvg_plan *plan = &config->plan;
    int width = 0;
    for (size_t i = 0; i < plan->route_count; i++)
        width = KVG_MAX(width, (int)strnlen(plan->routes[i].match, 40));

    puts("Routes (the first match wins):");
    for (size_t i = 0; i < plan->route_count; i++) {
        const kvg_route *route = &plan->routes[i];
        const kvg_planned_store *store = &plan->stores[route->store];
        printf("  %-*s -> %s (%s)", width, route->match, store->name, store->type->name);
        if (route->ttl_us != 0) {
            fputs(", ttl ", stdout);
            print_duration(route->ttl_us);
        }
        if (route->history_us != 0)
            fputs(", with history", stdout);
        if (route->history_us != 0 && route->history_us != UINT64_MAX) {
            fputs(" for ", stdout);
            print_duration(route->history_us);
        }
        if (route->migrate.wanted)
            printf(", migrating to %s until %s", plan->stores[route->migrate.to].name,
                   KVG_PHASE_NAMES[route->migrate.until]);
        if (route->migrate.rate != 0)
            printf(", at %" PRIu64 " %s a second", route->migrate.rate,
                   route->migrate.rate_is_bytes ? "bytes" : "records");
        for (size_t kind = 0; KVG_BLOCKER_NAMES[kind] != NULL; kind++) {
            if (route->migrate.overrides >> kind & 1)
                printf(", overriding %s", KVG_BLOCKER_NAMES[kind]);
        }
        if (route->copies > 1)
            printf(", on %u nodes before a write is answered", route->copies);
        if (route->evicts)
            fputs(", records that expire may be evicted", stdout);
        puts(route->reads_stale ? ", gets may be stale" : "");
    }
    for (size_t i = 0; i < config->registry->protocol_count; i++) {
        const kvg_protocol *protocol = config->registry->protocols[i];
        char all[64];
        snprintf(all, sizeof all, "%s/*", protocol->model->name);
        if (kvg_config_serves(config, protocol) &&
            kvg_route_find(plan->routes, plan->route_count, kvg_text(all)) == NULL)
            printf("  A %s collection that no route matches cannot be created.\n",
                   protocol->model->name);
    }
}

static void print_shared(const kvg_plan *plan)
{
    if (plan->shared_count > 0)
        puts("Shared collections:");
    for (const kvg_planned_shared *at = plan->shared; at < plan->shared + plan->shared_count;
         at++) {
        const kvg_route *route = kvg_route_find(plan->routes, plan->route_count, at->name);
        printf("  %.*s -> %s, as", KVG_PRINT(at->name), plan->stores[route->store].name);
        for (size_t i = 0; i < at->facet_count; i++)
            printf("%s %.*s", i > 0 ? "," : "", KVG_PRINT(at->facets[i]));
        putchar('\n');
    }
}

static void print_sharing(const kvg_plan *plan, const kvg_planned_store *store)
{
    const kvg_store_traits *traits = kvg_planned_traits(store);
    const kvg_planned_store *whole = kvg_plan_find_whole(plan, store);
    const uint32_t abilities = kvg_plan_abilities(plan, store);
    if (kvg_planned_is_upstream(store))
        puts("    only its own protocol reaches it; refuses cache, history and shared collections");
    if (!kvg_planned_is_remote(store))
        return;
    if (whole != NULL) {
        printf("    part of %s\n", whole->name);
        return;
    }
    if (traits->shared) {
        puts("    shared by any number of gateways; a long scan is not as of one moment");
    } else {
        fputs("    one gateway holds it, and a standby takes over after ", stdout);
        print_duration(traits->lease_us);
        putchar('\n');
    }
    if (traits->shared || !(abilities & KVG_CAN_COMMIT_MANY))
        puts("    refuses transactions across records, and so FoundationDB");
    if (!(abilities & KVG_CAN_UNIQUE))
        puts("    refuses unique secondary indexes");
}

static void print_stores(kvg_config *config)
{
    printf("Stores, in %s%s:\n", config->data_dir,
           access(config->data_dir, F_OK) != 0 && errno == ENOENT
               ? ", which does not exist yet, so they will start empty"
               : "");
    for (size_t i = 0; i < config->plan.store_count; i++) {
        const kvg_planned_store *store = &config->plan.stores[i];
        const char *phrase = NULL;
        store->type->describe(store->settings, &config->arena, &phrase);
        printf("  %s (%s): %s\n", store->name, store->type->name, phrase != NULL ? phrase : "");
        print_sharing(&config->plan, store);
    }
}

/* Here and below, a `protocol` that is NULL stands for the admin listener. */
static bool grant_reaches(const kvg_grant *grant, const kvg_protocol *protocol)
{
    if (protocol == NULL)
        return kvg_pattern_matches(grant->pattern, KVG_LITERAL(KVG_ADMIN_RESOURCE));
    char prefix[64];
    snprintf(prefix, sizeof prefix, "%s/", protocol->model->name);
    return kvg_pattern_reaches(grant->pattern, kvg_text(prefix)) ||
           (protocol->model->facet != NULL &&
            kvg_pattern_reaches(grant->pattern, KVG_LITERAL(KVG_SHARED_PREFIX)));
}

/* The first user who has an account for `protocol`, by the rule in access.h; or NULL. */
static const kvg_planned_user *find_account(const kvg_plan *plan, const kvg_protocol *protocol)
{
    for (size_t i = 0; i < plan->user_count; i++) {
        const kvg_planned_user *user = &plan->users[i];
        bool counts = user->grant_count == 0;
        for (size_t j = 0; j < user->grant_count; j++)
            counts |= grant_reaches(&user->grants[j], protocol);
        if (counts)
            return user;
    }
    return NULL;
}

/* False if `anonymous` has no grant for `protocol`. */
static bool print_anonymous_grants(const kvg_plan *plan, const kvg_protocol *protocol)
{
    bool any = false;
    for (size_t i = 0; i < plan->user_count; i++) {
        const kvg_planned_user *user = &plan->users[i];
        if (!kvg_bytes_equal(kvg_text(user->name), KVG_ANONYMOUS))
            continue;
        for (size_t j = 0; j < user->grant_count; j++) {
            const kvg_grant *grant = &user->grants[j];
            if (!grant_reaches(grant, protocol))
                continue;
            const char *level = grant->rights == KVG_LEVEL_ADMIN   ? "admin"
                                : grant->rights == KVG_LEVEL_WRITE ? "write"
                                                                   : "read";
            printf("%s %s on %.*s", any ? "," : "anyone who reaches it has", level,
                   KVG_PRINT(grant->pattern));
            any = true;
        }
    }
    return any;
}

static void print_access(const kvg_plan *plan, const kvg_config_listener *listener)
{
    const char *least = listener->protocol != NULL ? "nothing" : "only /healthz and /readyz";
    if (print_anonymous_grants(plan, listener->protocol))
        return;
    const kvg_planned_user *account = find_account(plan, listener->protocol);
    if (!kvg_address_is_loopback(&listener->address))
        printf("%s, as it is not on loopback", least);
    else if (account != NULL)
        printf("%s, as %s has an account for it", least, account->name);
    else if (listener->protocol == NULL)
        fputs("anyone on this machine can watch, reload, and read what needs no login", stdout);
    else
        fputs("anyone on this machine can do anything, unless an account was made through it",
              stdout);
}

static void print_listeners(const kvg_config *config)
{
    puts("Listeners, and what each allows without a login:");
    for (size_t i = 0; i < config->listener_count; i++) {
        const kvg_config_listener *listener = &config->listeners[i];
        printf("  %-9s %-15s ", listener->name, listener->address.text);
        print_access(&config->plan, listener);
        puts(listener->rules.tls != NULL ? "; over TLS" : "");
    }
}

static void print_replication(const kvg_replication_settings *settings)
{
    if (settings->listens)
        printf("  replication %-13s %s%s\n", settings->listen.text,
               *settings->password != '\0' ? "nothing"
                                           : "anyone on this machine can copy all the data; once "
                                             "it has users, only this user can",
               settings->tls ? "; over TLS" : "");
    if (*settings->primary.text != '\0')
        printf(
            "It is a replica of %s, unless a promotion has changed that. Its reads may be stale.\n",
            settings->primary.text);
    if (settings->archive.folder != NULL) {
        printf("Writes are archived in %s, for ", settings->archive.folder);
        print_duration(settings->archive.retention_us);
        puts(".");
    }
}

static void print_advice(const char *sentence)
{
    printf("warning: %s\n", sentence);
}

static bool check_sections(kvg_data *data, const kvg_config *config, kvg_loop *loop, kvg_error *err)
{
    for (size_t i = 0; i < config->registry->protocol_count; i++) {
        if (kvg_config_serves(config, config->registry->protocols[i]) &&
            !kvg_data_check_section(data, config, i, loop, err))
            return false;
    }
    return true;
}

static bool run_check(const kvg_arguments *given, kvg_error *err)
{
    const char *file = given->operands[0];
    kvg_config *config;
    if (!kvg_config_load(file, &kvg_app_registry, &config, err))
        return false;
    print_routes(config);
    print_shared(&config->plan);
    print_stores(config);
    print_listeners(config);
    print_replication(&config->replication);
    kvg_advice_give(config, print_advice);

    kvg_data data = KVG_DATA_INITIALIZER;
    kvg_loop *loop = NULL;
    bool ok = kvg_data_open(&data, config, KVG_DATA_INSPECT, err) &&
              kvg_engine_check(data.engine, &config->plan, err) &&
              kvg_loop_open("kvg-check", &data.gate, &loop, err) &&
              check_sections(&data, config, loop, err);
    ok = kvg_data_close(&data, ok, err);
    kvg_loop_close(loop);
    if (ok)
        printf("%s is valid, and hides nothing that its data_dir holds.\n", file);
    kvg_config_free(config);
    return ok;
}

const kvg_command kvg_check_commands[] = {
    {"check", "CONFIG", "Validate a file, and say where each route leads",
     "It also judges the file against the existing data, which a running gateway may be using.",
     .run = run_check},
    {0},
};
