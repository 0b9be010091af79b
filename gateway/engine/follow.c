/* A replica's side of the commit path. Commits are stored as they came, terms and headers included,
 * and the engine then does what its primary's did: notes undo, fires watches, and takes in changes
 * to the catalog. Nothing else writes on a replica, so what is read ahead of a commit still holds.
 */
#include <inttypes.h>
#include <stdlib.h>

#include "gateway/engine/catalog_store.h"
#include "gateway/engine/commit.h"
#include "gateway/engine/history.h"
#include "gateway/journal/entry.h"

enum { MOST_UNDO_BYTES = 64 * 1024 * 1024 }; /* Of one commit. */

/* Commits whose records are prefetched together, and that take the commit lock once. */
typedef struct {
    kvg_engine *engine;
    kvg_session session;
    kvg_arena *arena;
    kvg_buffer writes;  /* Of kvg_write. */
    kvg_buffer commits; /* Of kvg_commit, whose `writes` are set last. */
    kvg_table *table;   /* Of the last entry; the next often has the same. */
    uint32_t store_number;
    uint64_t position; /* With the group applied. */
} group;

static kvg_activity *activity_of(const kvg_write *write)
{
    const kvg_collection *owner = write->table->owner;
    return owner == NULL || write->kind == KVG_WRITE_REINDEX ? NULL : owner->activity;
}

static bool keeps_undo(const kvg_write *write)
{
    const kvg_activity *activity = activity_of(write);
    return activity != NULL && activity->keeps_undo;
}

/* Whether a collection keeps undo that `changes`, which may be NULL, was not read for. */
static bool lacks_undo(const kvg_commit *commit, const kvg_change *changes)
{
    for (size_t i = 0; i < commit->write_count; i++) {
        if (keeps_undo(&commit->writes[i]) && (changes == NULL || changes[i].layout == NULL))
            return true;
    }
    return false;
}

/* May park. A change that is left without undo ends its collection's snapshots. */
static void read_for_undo(group *self, const kvg_commit *commit, kvg_change *changes)
{
    size_t bytes = 0;
    for (size_t i = 0; i < commit->write_count; i++) {
        const kvg_write *write = &commit->writes[i];
        kvg_change *change = &changes[i];
        if (!keeps_undo(write))
            continue;
        const kvg_collection *owner = write->table->owner;
        const kvg_view view = {.session = &self->session, .layout = owner->layout};
        kvg_error forgone;
        bool ok = bytes < MOST_UNDO_BYTES &&
                  kvg_change_read(&view, write->key, true, self->arena, change, &forgone);
        change->layout = view.layout;
        change->kind = KVG_WRITE_DELETE; /* Its new terms came with it. */
        ok = ok && kvg_change_index(change, true, self->arena, &forgone);
        change->has_undo = ok;
        change->terms = (kvg_terms){NULL, (kvg_term *)write->terms, write->term_count};
        bytes += change->old.value.size;
    }
}

/* Under the commit lock, which it releases while it reads. */
static bool store_commit(group *self, kvg_commit *commit, kvg_error *err)
{
    kvg_engine *engine = self->engine;
    kvg_change *changes = NULL;
    while (lacks_undo(commit, changes)) {
        if ((changes = KVG_NEW(self->arena, kvg_change, commit->write_count, err)) == NULL)
            return false;
        pthread_mutex_unlock(&engine->commit_lock);
        read_for_undo(self, commit, changes);
        pthread_mutex_lock(&engine->commit_lock);
    }
    if (!engine->options.home->calls->commit(engine->options.home, commit, self->arena, err))
        return false;
    for (size_t i = 0; i < commit->write_count; i++) {
        kvg_activity *activity = activity_of(&commit->writes[i]);
        if (activity != NULL && changes != NULL && activity->keeps_undo)
            kvg_change_note_undo(engine, activity, &changes[i], commit->version);
        if (activity != NULL && activity->watches.count > 0)
            kvg_watches_fire(activity, commit->writes[i].key);
        const kvg_write *write = &commit->writes[i];
        const kvg_collection *owner = write->table->owner;
        if (engine->observer != NULL && owner != NULL && write->kind != KVG_WRITE_REINDEX)
            kvg_observer_tell(engine, owner->layout, write->key,
                              write->kind == KVG_WRITE_PUT ? write->record.value : (kvg_bytes){0},
                              commit->version);
    }
    return true;
}

static bool writes_catalog(const kvg_engine *engine, const kvg_commit *commit)
{
    for (size_t i = 0; i < commit->write_count; i++) {
        if (commit->writes[i].table == engine->catalog)
            return true;
    }
    return false;
}

/* Under the commit lock, which it releases meanwhile. */
static bool apply_to_catalog(group *self, kvg_commit *commit, kvg_error *err)
{
    kvg_engine *engine = self->engine;
    kvg_collection **concerned;
    pthread_mutex_unlock(&engine->commit_lock);
    bool ok = kvg_catalog_foresee(engine, commit, self->arena, &concerned, err);
    pthread_mutex_lock(&engine->commit_lock);
    if (!ok || !store_commit(self, commit, err))
        return false;
    ok = kvg_catalog_take_in(&self->session, commit, concerned, self->arena, err);
    return ok || kvg_fail(err, KVG_OUTCOME_UNKNOWN, "cannot take in a change to the catalog: %s",
                          err->message);
}

static void prefetch(const kvg_write *writes, size_t count)
{
    kvg_lookup lookups[2 * KVG_BATCH_OPS];
    size_t gathered = 0;
    for (size_t i = 0; i < count && gathered < KVG_COUNT(lookups); i++) {
        if (writes[i].table->store == writes[0].table->store)
            lookups[gathered++] = (kvg_lookup){writes[i].table, writes[i].key};
    }
    if (gathered > 1)
        writes[0].table->store->calls->prefetch(writes[0].table->store, lookups, gathered);
}

static bool apply_group(group *self, kvg_error *err)
{
    kvg_engine *engine = self->engine;
    if (self->writes.failed || self->commits.failed)
        return kvg_fail_memory(err);
    const kvg_write *writes = (const kvg_write *)self->writes.data;
    kvg_commit *commits = (kvg_commit *)self->commits.data;
    prefetch(writes, self->writes.size / sizeof *writes);
    bool ok = true;
    pthread_mutex_lock(&engine->commit_lock);
    for (size_t i = 0, done = 0; ok && i < self->commits.size / sizeof *commits; i++) {
        kvg_commit *commit = &commits[i];
        commit->writes = commit->write_count == 0 ? NULL : &writes[done];
        done += commit->write_count;
        ok = writes_catalog(engine, commit) ? apply_to_catalog(self, commit, err)
                                            : store_commit(self, commit, err);
        if (ok)
            atomic_store_explicit(&engine->last_version, commit->version, memory_order_release);
    }
    pthread_mutex_unlock(&engine->commit_lock);
    engine->options.home->calls->relieve(engine->options.home);
    self->writes.size = self->commits.size = 0;
    kvg_arena_reset(self->arena);
    return ok;
}

static kvg_store *store_numbered(kvg_engine *engine, uint32_t number, kvg_error *err)
{
    const kvg_known_store *known = kvg_known_store_numbered(engine, number);
    if (known != NULL && known->store != NULL && known->remote == NULL && known->whole == NULL)
        return known->store;
    kvg_fail(err, KVG_CORRUPT, "a commit names the unknown store %" PRIu32, number);
    return NULL;
}

static bool add_write(group *self, const kvg_entry *entry, kvg_error *err)
{
    if (self->table == NULL || self->table->id != entry->table ||
        self->store_number != entry->store) {
        kvg_store *store = store_numbered(self->engine, entry->store, err);
        if (store == NULL || !store->calls->open_table(store, entry->table, &self->table, err))
            return false;
        self->store_number = entry->store;
        self->engine->last_id = KVG_MAX(self->engine->last_id, entry->table);
    }
    kvg_write *write = (kvg_write *)kvg_buffer_extend(&self->writes, sizeof *write);
    if (write == NULL || self->commits.failed)
        return kvg_fail_memory(err);
    *write = (kvg_write){entry->kind == KVG_ENTRY_DELETE    ? KVG_WRITE_DELETE
                         : entry->kind == KVG_ENTRY_REINDEX ? KVG_WRITE_REINDEX
                                                            : KVG_WRITE_PUT,
                         self->table,
                         entry->key,
                         KVG_ANY_VERSION,
                         entry->record,
                         entry->terms,
                         entry->term_count};
    ((kvg_commit *)(self->commits.data + self->commits.size))[-1].write_count++;
    return true;
}

typedef struct {
    kvg_store *store;
    uint64_t id;
} doomed_table;

static void purge_table(void *object)
{
    const doomed_table *doomed = object;
    doomed->store->calls->purge_table(doomed->store, doomed->id);
    free(object);
}

/* Only the primary knows when a table is no longer wanted. Readers here may still be in it. */
static bool drop_table(group *self, const kvg_entry *entry, kvg_error *err)
{
    kvg_engine *engine = self->engine;
    const kvg_known_store *known = kvg_known_store_numbered(engine, entry->store);
    if (known == NULL || known->store == NULL || known->store->calls->doom_table == NULL)
        return true;
    doomed_table *doomed = malloc(sizeof *doomed);
    if (doomed == NULL)
        return kvg_fail_memory(err);
    *doomed = (doomed_table){known->store, entry->table};
    if (!doomed->store->calls->doom_table(doomed->store, doomed->id, err)) {
        free(doomed);
        return false;
    }
    self->table = NULL;
    pthread_mutex_lock(&engine->commit_lock);
    kvg_reclaimer_retire(&engine->reclaimer, doomed, purge_table);
    pthread_mutex_unlock(&engine->commit_lock);
    return true;
}

static bool apply_entries(group *self, kvg_bytes rest, kvg_error *err)
{
    uint64_t version = 0;
    bool wanted = false, ends_group = false;
    while (rest.size > 0) {
        kvg_entry entry;
        if (!kvg_entry_decode(&rest, &version, self->arena, &entry, err))
            return false;
        if (entry.kind == KVG_ENTRY_COMMIT) {
            if ((ends_group || self->writes.size >= KVG_BATCH_OPS * sizeof(kvg_write)) &&
                !apply_group(self, err))
                return false;
            const kvg_commit commit = {.version = version, .time_us = entry.time_us};
            ends_group = false;
            wanted = version > self->position;
            if (wanted)
                kvg_buffer_put(&self->commits, kvg_bytes_of(&commit, sizeof commit));
            self->position = KVG_MAX(self->position, version);
        } else if (entry.kind == KVG_ENTRY_POINTER || (entry.kind == KVG_ENTRY_DROP && version)) {
            return kvg_fail(err, KVG_CORRUPT, "misplaced entry");
        } else if (entry.kind == KVG_ENTRY_DROP) {
            if (!apply_group(self, err) || !drop_table(self, &entry, err))
                return false;
        } else if (wanted) {
            if (!add_write(self, &entry, err))
                return false;
            /* The next commit may be for a store that this one makes known. */
            ends_group |= self->table == self->engine->catalog;
        }
    }
    return apply_group(self, err);
}

void kvg_tables_set_owners(kvg_engine *engine, bool owned)
{
    kvg_tree_cursor cursor = {0};
    for (const kvg_layout *layout;
         engine->tables_have_owners != owned && (layout = kvg_catalog_next(engine, &cursor));)
        layout->table->owner = owned ? layout->info.collection : NULL;
    engine->tables_have_owners = owned;
}

static bool apply(kvg_engine *engine, void *commits, kvg_arena *arena, kvg_error *err)
{
    if (kvg_cluster_is_primary(engine))
        return kvg_fail(err, KVG_INVALID, "this node is the primary");
    kvg_hold told_to_nobody = {0};
    kvg_arena group_arena = {0};
    kvg_fiber_mutex_lock(&engine->catalog_mutex);
    group self = {engine, kvg_own_session(engine, &told_to_nobody), &group_arena,
                  .position = kvg_engine_position(engine)};
    kvg_session_enter(&self.session);
    kvg_tables_set_owners(engine, true);
    const bool ok = apply_entries(&self, *(kvg_bytes *)commits, err);
    kvg_session_leave(&self.session);
    kvg_fiber_mutex_unlock(&engine->catalog_mutex);
    kvg_buffer_free(&self.writes);
    kvg_buffer_free(&self.commits);
    kvg_arena_free(&group_arena);
    return ok;
}

bool kvg_engine_apply(kvg_engine *engine, kvg_bytes commits, kvg_error *err)
{
    return kvg_engine_run_job(engine, apply, &commits, err);
}
