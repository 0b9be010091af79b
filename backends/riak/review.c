/* What `kvgate migrate plan` flags: what the cluster does that the YAML does not say. */
#include "backends/riak/riak_internal.h"
#include "protocols/riak/model/settings.h"

enum { MOST_FLAGGED_BUCKETS = 20 };

typedef struct {
    kvg_store *store;
    kvg_review *review;
    kvg_arena *arena;
    size_t flagged_buckets;
    bool has_bitcask;
} reviewing;

/* *flagged is whether it has flagged anything. */
static bool review_props(const reviewing *self, const kvg_riak_type *type, kvg_bytes name,
                         bool *flagged, kvg_error *err)
{
    json_t *props = kvg_riak_pb_fetch_props(self->store, name, self->arena, err);
    *flagged = false;
    if (props == NULL)
        return kvg_riak_pb_lacks_type(err);
    kvg_error obstacle;
    *flagged = !kvg_riak_type_check_serves(type, name, props, &obstacle);
    if (*flagged)
        self->review->flag(self->review, "%s", obstacle.message);
    json_decref(props);
    return true;
}

static bool review_type(reviewing *self, const kvg_riak_type *type, kvg_error *err)
{
    kvg_review *review = self->review;
    kvg_bytes whole;
    bool type_flagged = false, has_looked = false;
    if (!kvg_riak_collection_name(type->name, (kvg_bytes){0}, self->arena, &whole, err) ||
        (review->moves(review, whole) && !review_props(self, type, whole, &type_flagged, err)))
        return false;
    for (size_t i = 0; i < review->entry_count; i++) {
        const kvg_bytes name = review->entries[i].name;
        bool flagged = false, has_indexes = true;
        if (!kvg_bytes_start_with(name, whole) || !review->moves(review, name))
            continue;
        if ((!has_looked &&
             !kvg_riak_upstream_has_indexes(self->store, name, self->arena, &has_indexes, err)) ||
            (!type_flagged && self->flagged_buckets < MOST_FLAGGED_BUCKETS &&
             !review_props(self, type, name, &flagged, err)))
            return false;
        has_looked = true;
        self->has_bitcask |= !has_indexes;
        self->flagged_buckets += flagged;
    }
    return true;
}

bool kvg_riak_upstream_review(kvg_store *store, kvg_review *review, kvg_arena *arena,
                              kvg_error *err)
{
    kvg_riak_settings settings;
    if (!kvg_riak_configure_types(review->section, arena, &settings, err) ||
        !kvg_riak_pb_census(store, settings.types, settings.type_count, arena, &review->entries,
                            &review->entry_count, err))
        return false;
    reviewing self = {store, review, arena, 0, false};
    kvg_buffer named = kvg_buffer_in(arena);
    for (size_t i = 0; i < settings.type_count; i++) {
        kvg_buffer_printf(&named, "%s%.*s", i > 0 ? ", " : "", KVG_PRINT(settings.types[i].name));
        if (!review_type(&self, &settings.types[i], err))
            return false;
    }
    review->flag(review,
                 "Riak tells neither its buckets' sizes, so the estimates above are void, nor its "
                 "bucket types. The YAML has: %.*s. Name each other "
                 "that `riak admin bucket-type list` shows under riak.bucket_types, or its buckets "
                 "may stay behind.",
                 KVG_PRINT(kvg_buffer_bytes(&named)));
    if (self.has_bitcask)
        review->flag(review,
                     "The backend is Bitcask, so each comparison of a bucket lists every key of "
                     "the cluster.%s",
                     review->ttl_us != 0 ? ""
                                         : " If riak.conf sets bitcask.expiry, give the route the "
                                           "same `ttl`: no client is told of it.");
    return !named.failed || kvg_fail_memory(err);
}
