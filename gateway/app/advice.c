#include "gateway/app/advice.h"

static bool is_routed_to(const kvg_plan *plan, size_t store)
{
    for (size_t i = 0; i < plan->route_count; i++) {
        const kvg_route *route = &plan->routes[i];
        if (route->store == store || (route->migrate.wanted && route->migrate.to == store))
            return true;
    }
    return false;
}

void kvg_advice_give(const kvg_config *config, void (*tell)(const char *sentence))
{
    const kvg_plan *plan = &config->plan;
    kvg_error sentence;
    for (size_t i = 0; i < plan->route_count; i++) {
        /* Read as a name, a pattern's stars can only be matched by stars. So an earlier pattern
         * matches that name exactly when it matches every name that this one does. */
        const kvg_route *route = &plan->routes[i];
        const kvg_route *earlier = kvg_route_find(plan->routes, i, kvg_text(route->match));
        if (earlier == NULL)
            continue;
        kvg_setting_error(route->written, &sentence,
                          "the route \"%s\" can never match, as \"%s\" on line %u comes first",
                          route->match, earlier->match, earlier->written->line);
        tell(sentence.message);
    }
    for (size_t i = 0; i < plan->store_count; i++) {
        if (is_routed_to(plan, i) || kvg_plan_find_whole(plan, &plan->stores[i]) != NULL)
            continue;
        kvg_setting_error(plan->stores[i].written->key, &sentence, "no route leads to the store %s",
                          plan->stores[i].name);
        tell(sentence.message);
    }
    for (size_t i = 0; i < config->registry->protocol_count; i++) {
        const kvg_protocol *protocol = config->registry->protocols[i];
        const kvg_setting *section = config->sections[i].written;
        if (protocol->advise != NULL)
            protocol->advise(config->sections[i].settings, tell);
        if (section == NULL || kvg_config_serves(config, protocol))
            continue;
        kvg_setting_error(section->key, &sentence,
                          "this section has no effect, as %s has no listener", section->key->text);
        tell(sentence.message);
    }
}

void kvg_advice_log(const char *sentence)
{
    kvg_log(KVG_LOG_WARNING, "%s", sentence);
}
