/* call.h: one request to the things listener, as its resources see it. */
#pragma once

#include "gateway/engine/protocol.h"
#include "gateway/engine/revision.h"
#include "protocols/things/feed.h"

typedef struct {
    kvg_engine *engine;
    const char *const *hosts;
    kvg_feed *feed;
} kvg_things_service;

typedef struct {
    const kvg_things_service *service;
    kvg_http_request *http;
    kvg_session *session; /* Has entered, and has the right that the resource's route names. */
    kvg_arena *arena;
    kvg_error *err;
    kvg_bytes collection;            /* things/SITE */
    const kvg_collection_info *site; /* NULL until its first save. */
    kvg_bytes name;                  /* Of the thing that the path names. */
    /* The members of the body and the parameters of the query, as one object. NULL for none. */
    const json_t *given;

    /* For the resource to set, unless it has `answered` by itself. */
    int status; /* Starts as 200. */
    kvg_buffer reply;
    bool answered;
} kvg_things_call;

typedef bool kvg_things_resource(kvg_things_call *call);

/* ---- router.c ---- */

/* For a kvg_endpoint_type. */
void kvg_things_accept(void *context, int fd);

/* ---- call.c ---- */

/* `known` ends with NULL. */
bool kvg_things_expect(kvg_things_call *call, const char *const *known);
/* A string of at most so many bytes. out->data is NULL if it is absent. */
bool kvg_things_text(kvg_things_call *call, const char *name, size_t most_bytes, kvg_bytes *out);
/* Leaves *out alone if it is absent. */
bool kvg_things_number(kvg_things_call *call, const char *name, uint64_t most, uint64_t *out);
/* `creator` and `comment`, or for the first another member. The creator is the account by default.
 */
bool kvg_things_attribution(kvg_things_call *call, const char *creator, kvg_attribution *out);
/* Makes `value`, which it takes, the reply. */
bool kvg_things_reply_json(kvg_things_call *call, json_t *value);
bool kvg_things_put_thing(kvg_things_call *call, kvg_bytes name, const kvg_record *record);
/* An object, which the caller goes on with and closes. */
void kvg_things_put_revision(kvg_buffer *out, const kvg_revision *revision);

/* ---- one_thing.c ---- */

kvg_things_resource kvg_things_get, kvg_things_save, kvg_things_create, kvg_things_delete;
kvg_things_resource kvg_things_versions, kvg_things_revert;

/* ---- whole_site.c ---- */

kvg_things_resource kvg_things_query, kvg_things_changes, kvg_things_revert_creator;
kvg_things_resource kvg_things_indexes, kvg_things_declare, kvg_things_invalidations;
