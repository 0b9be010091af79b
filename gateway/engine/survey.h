/* survey.h: the routes and stores that are in force, for the operator. Nothing here checks a right.
 * What it lends lasts until the session leaves. */
#pragma once

#include "gateway/engine/catalog.h"

typedef struct {
    const char *name, *type;
    const char *whole; /* The store that it is a member of, or NULL. */
    bool is_local, is_shared;
    const char *trouble;     /* Why it is out of service, or NULL. */
    kvg_store_report report; /* Zeroed if it is not local. */
} kvg_surveyed_store;

typedef struct {
    const kvg_route *routes; /* Their `store` is a position in `stores`. */
    size_t route_count;
    kvg_surveyed_store *stores;
    size_t store_count;
    kvg_upkeep_report upkeep;
    uint64_t evicted_records;
} kvg_survey;

/* Asks no server. */
bool kvg_survey_take(kvg_session *session, kvg_arena *arena, kvg_survey *out, kvg_error *err);

/* The name of the store that answers for the collection. */
const char *kvg_survey_home(const kvg_collection *collection);
/* The record's value, or nothing, by a read that the meter does not count. May park. */
kvg_bytes kvg_survey_peek(kvg_session *session, const kvg_collection_info *info, kvg_bytes key,
                          kvg_arena *arena);
