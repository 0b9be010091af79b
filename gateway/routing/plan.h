/* plan.h: the part of the configuration that a reload can change: stores, routes and users. */
#pragma once

#include "gateway/ir/store.h"

typedef struct {
    const char *name;
    const kvg_store_type *type;
    const void *settings;       /* From type->configure. */
    const kvg_setting *written; /* Where in the file, for messages. May be NULL. */
} kvg_planned_store;

typedef struct {
    const char *match;
    size_t store;    /* Its position in the plan's stores. */
    uint64_t ttl_us; /* The life of a record whose writer names none; 0 is for ever. */
    const kvg_setting *written;
} kvg_route;

typedef enum {
    KVG_RIGHT_READ = 1 << 0,
    KVG_RIGHT_WRITE = 1 << 1,   /* Also creates the collections that need no definition. */
    KVG_RIGHT_EXECUTE = 1 << 2, /* Calls code that is already on the server. */
    KVG_RIGHT_ADMIN = 1 << 3,   /* Defines collections and users, and sends code. */

    /* The levels that a configuration file grants. */
    KVG_LEVEL_READ = KVG_RIGHT_READ,
    KVG_LEVEL_WRITE = KVG_LEVEL_READ | KVG_RIGHT_WRITE | KVG_RIGHT_EXECUTE,
    KVG_LEVEL_ADMIN = KVG_LEVEL_WRITE | KVG_RIGHT_ADMIN,
} kvg_right;

/* A user's rights on a collection are those of all the grants that cover it. */
typedef struct {
    kvg_bytes pattern;      /* Covers the names that match, unless `collection_id` is set. */
    uint64_t collection_id; /* Covers that collection, whatever it is renamed to. */
    uint32_t rights;
} kvg_grant;

typedef struct {
    const char *name;
    const char *password; /* NULL for none, and then nobody can log in as this user. */
    const kvg_grant *grants;
    size_t grant_count;
} kvg_planned_user;

typedef struct {
    const kvg_planned_store *stores;
    size_t store_count;
    const kvg_route *routes;
    size_t route_count;
    const kvg_planned_user *users;
    size_t user_count;
} kvg_plan;

/* The first of `routes` that matches the collection's name, or NULL. */
const kvg_route *kvg_route_find(const kvg_route *routes, size_t count, kvg_bytes name);
