/* What keeps the shelf equal to the member.
 *
 *   1. A commit takes its keys off the shelf before it is sent, and nothing is shelved under them
 *      until it has ended. If it succeeds and no other commit overlapped it, it shelves its own.
 *   2. A miss starts a flight, which later misses join. A commit or a fence that begins meanwhile
 *      detaches the flight: those aboard get its answer, but it is not joined again or shelved.
 *   3. A commit whose outcome is unknown may land at any later time, so its keys are in doubt, and
 *      go to the member, until a fence has shut its epoch out. */
#include <stdlib.h>

#include "backends/cache/cache_internal.h"
#include "gateway/net/fiber.h"

typedef struct flight flight;

/* A key that has a commit or a flight in progress. */
typedef struct {
    size_t users; /* Commits and flights, detached ones too. */
    size_t commits;
    bool overlapped; /* Two commits ran at once, so it is not known which came last. */
    bool was_hot;
    flight *flight; /* The one that may be joined. */
    kvg_keyed name; /* The table's id, then the key. */
} busy_key;

/* One for all the passengers, who are on other threads and so cannot share an arena. */
typedef struct {
    _Atomic size_t readers;
    bool ok;
    kvg_error err;
    kvg_record record;
    uint8_t value[];
} shared_answer;

typedef struct passenger {
    kvg_fiber *fiber;
    shared_answer *answer; /* NULL if there was no memory for it. */
    struct passenger *next;
} passenger;

struct flight {
    bool with_value;
    uint64_t fences_begun;
    passenger *passengers;
    size_t passenger_count;
};

static bool is_cacheable(const kvg_table *table, kvg_bytes key)
{
    return table->id != 0 && key.size <= KVG_MAX_KEY_BYTES;
}

/* ---- Busy and doubted keys ---- */

static busy_key *new_busy_key(const kvg_shelf_label *label)
{
    const kvg_bytes id = kvg_bytes_of(&label->table_id, sizeof label->table_id);
    busy_key *made = calloc(1, KVG_KEYED_SIZE(busy_key, name, id.size + label->key.size));
    if (made != NULL)
        kvg_keyed_set(&made->name, id, label->key);
    return made;
}

/* Under the lock. NULL if there is no memory. */
static busy_key *use_key(kvg_cache *self, const kvg_shelf_label *label)
{
    busy_key *key = new_busy_key(label);
    if (key == NULL)
        return NULL;
    kvg_keyed *known = kvg_tree_find(&self->busy_keys, kvg_keyed_bytes(&key->name));
    kvg_error no_memory;
    if (known != NULL || !kvg_tree_insert(&self->busy_keys, &key->name, &no_memory)) {
        free(key);
        if (known == NULL)
            return NULL;
        key = KVG_CONTAINER(known, busy_key, name);
    }
    key->users++;
    return key;
}

static void release_key(kvg_cache *self, busy_key *key)
{
    if (--key->users > 0)
        return;
    kvg_tree_remove(&self->busy_keys, kvg_keyed_bytes(&key->name));
    free(key);
}

static bool is_doubted(const kvg_cache *self, uint64_t hash)
{
    return self->doubts[hash % KVG_CACHE_DOUBT_BITS / 8] >> hash % 8 & 1;
}

static void doubt(kvg_cache *self, uint64_t hash, uint64_t epoch)
{
    self->doubts[hash % KVG_CACHE_DOUBT_BITS / 8] |= 1 << hash % 8;
    /* No fence stops a commit that names no epoch. */
    self->doubted_epoch = KVG_MAX(self->doubted_epoch, epoch == 0 ? UINT64_MAX : epoch);
}

/* ---- Reads ---- */

static void tell_passengers(const flight *landed, const kvg_record *record, const kvg_error *err)
{
    const kvg_bytes value = record != NULL && record->version != 0 ? record->value : (kvg_bytes){0};
    shared_answer *answer = malloc(sizeof *answer + value.size);
    if (answer != NULL) {
        atomic_init(&answer->readers, landed->passenger_count);
        answer->ok = record != NULL;
        if (record != NULL) {
            answer->record = *record;
            answer->record.value = kvg_bytes_of(answer->value, value.size);
            kvg_bytes_copy(answer->value, value);
        } else {
            answer->err = *err;
        }
    }
    for (passenger *waiting = landed->passengers, *next; waiting != NULL; waiting = next) {
        next = waiting->next;
        waiting->answer = answer;
        kvg_fiber_wake(waiting->fiber);
    }
} // NOLINT(clang-analyzer-unix.Malloc): the last passenger frees the answer.

static bool await_answer(const passenger *self, bool with_value, kvg_arena *arena, kvg_record *out,
                         kvg_error *err)
{
    kvg_fiber_park();
    shared_answer *answer = self->answer;
    if (answer == NULL)
        return kvg_fail_memory(err);
    bool ok = answer->ok;
    if (ok) {
        *out = answer->record;
        ok = kvg_arena_copy(arena, with_value ? out->value : (kvg_bytes){0}, &out->value, err);
    } else {
        *err = answer->err;
    }
    if (--answer->readers == 0)
        free(answer);
    return ok;
}

/* `record` is NULL if the read failed. */
static void land(kvg_cache *self, const kvg_shelf_label *label, busy_key *key, const flight *landed,
                 const kvg_record *record, const kvg_error *err)
{
    kvg_shelf_copy *copy =
        record == NULL ? NULL : kvg_shelf_copy_of(&self->shelf, label, record, landed->with_value);
    pthread_mutex_lock(&self->lock);
    if (key->flight == landed) {
        key->flight = NULL;
        if (copy != NULL && landed->fences_begun == self->fences_begun) {
            kvg_shelf_put(&self->shelf, copy, landed->passengers != NULL);
            copy = NULL;
        }
    }
    release_key(self, key);
    pthread_mutex_unlock(&self->lock);
    free(copy);
    if (landed->passengers != NULL)
        tell_passengers(landed, record, err);
}

static bool miss(kvg_table *table, const kvg_shelf_label *label, kvg_get_request request,
                 kvg_arena *arena, kvg_record *out, kvg_error *err)
{
    kvg_cache *self = (kvg_cache *)table->store;
    pthread_mutex_lock(&self->lock);
    /* A flight may have landed since the first look. */
    if (request.epoch == self->epoch &&
        kvg_shelf_read(&self->shelf, label, request.with_value, arena, out)) {
        pthread_mutex_unlock(&self->lock);
        return true;
    }
    busy_key *key =
        request.epoch != self->epoch || is_doubted(self, label->hash) ? NULL : use_key(self, label);
    if (key == NULL || key->commits > 0) {
        if (key != NULL)
            release_key(self, key);
        pthread_mutex_unlock(&self->lock);
        return kvg_partition_get(table, label->key, request, arena, out, err);
    }

    flight *open = key->flight;
    if (open != NULL && open->fences_begun == self->fences_begun &&
        (open->with_value || !request.with_value)) {
        passenger aboard = {kvg_fiber_self(), NULL, open->passengers};
        open->passengers = &aboard;
        open->passenger_count++;
        release_key(self, key);
        pthread_mutex_unlock(&self->lock);
        return await_answer(&aboard, request.with_value, arena, out, err);
    }

    flight own = {.with_value = request.with_value, .fences_begun = self->fences_begun};
    key->flight = &own;
    pthread_mutex_unlock(&self->lock);
    request.may_be_stale = false; /* Others will take this answer for current. */
    const bool ok = kvg_partition_get(table, label->key, request, arena, out, err);
    land(self, label, key, &own, ok ? out : NULL, err);
    return ok;
}

bool kvg_cache_get(kvg_table *table, kvg_bytes key, kvg_get_request request, kvg_arena *arena,
                   kvg_record *out, kvg_error *err)
{
    kvg_cache *self = (kvg_cache *)table->store;
    if (!is_cacheable(table, key) || request.epoch == 0 || request.epoch != self->epoch)
        return kvg_partition_get(table, key, request, arena, out, err);
    const kvg_shelf_label label = kvg_shelf_label_of(table->id, key);
    return kvg_shelf_read(&self->shelf, &label, request.with_value, arena, out) ||
           miss(table, &label, request, arena, out, err);
}

/* ---- Commits ---- */

/* What is being done about one write. */
typedef struct {
    kvg_shelf_label label;
    busy_key *key; /* NULL if it is not cached. */
    kvg_shelf_copy *copy;
} claim;

static bool claim_key(kvg_cache *self, claim *write)
{
    busy_key *key = write->key = use_key(self, &write->label);
    if (key == NULL)
        return false;
    key->overlapped = key->commits++ > 0;
    key->flight = NULL;
    key->was_hot = kvg_shelf_remove(&self->shelf, &write->label);
    return true;
}

static void settle(kvg_cache *self, claim *write, uint64_t epoch, bool unknown, bool fenced_since)
{
    busy_key *key = write->key;
    if (unknown)
        doubt(self, write->label.hash, epoch);
    key->commits--;
    if (write->copy != NULL && !key->overlapped && !fenced_since && epoch != 0 &&
        epoch == self->epoch && !is_doubted(self, write->label.hash))
        kvg_shelf_put(&self->shelf, write->copy, key->was_hot);
    else
        free(write->copy);
    release_key(self, key);
}

static kvg_shelf_copy *copy_of_write(kvg_cache *self, const kvg_write *write, const claim *claimed)
{
    if (claimed->key == NULL || write->kind == KVG_WRITE_REINDEX)
        return NULL;
    return kvg_shelf_copy_of(&self->shelf, &claimed->label,
                             write->kind == KVG_WRITE_PUT ? &write->record : &(kvg_record){0},
                             true);
}

bool kvg_cache_commit(kvg_store *store, kvg_commit *commit, kvg_arena *arena, kvg_error *err)
{
    kvg_cache *self = (kvg_cache *)store;
    const kvg_write *writes = commit->writes;
    const size_t count = commit->write_count;
    claim *claims = KVG_NEW(arena, claim, count, err);
    if (claims == NULL)
        return false;
    for (size_t i = 0; i < count; i++)
        claims[i].label = kvg_shelf_label_of(writes[i].table->id, writes[i].key);

    bool ok = true;
    pthread_mutex_lock(&self->lock);
    const uint64_t fences_begun = self->fences_begun;
    for (size_t i = 0; ok && i < count; i++) {
        if (is_cacheable(writes[i].table, writes[i].key))
            ok = claim_key(self, &claims[i]) || kvg_fail_memory(err);
    }
    pthread_mutex_unlock(&self->lock);

    ok = ok && kvg_partition_commit_to(&self->front, 0, commit, arena, err);
    for (size_t i = 0; ok && i < count; i++)
        claims[i].copy = copy_of_write(self, &writes[i], &claims[i]);

    pthread_mutex_lock(&self->lock);
    for (size_t i = 0; i < count; i++) {
        if (claims[i].key != NULL)
            settle(self, &claims[i], commit->epoch, !ok && err->code == KVG_OUTCOME_UNKNOWN,
                   fences_begun != self->fences_begun);
    }
    pthread_mutex_unlock(&self->lock);
    return ok;
}

/* ---- Fences ---- */

/* Another gateway may have written since the last fence, so nothing from before it is kept. */
bool kvg_cache_fence(kvg_store *store, uint64_t epoch, kvg_error *err)
{
    kvg_cache *self = (kvg_cache *)store;
    pthread_mutex_lock(&self->lock);
    const uint64_t own_number = ++self->fences_begun;
    self->highest_epoch = KVG_MAX(self->highest_epoch, epoch);
    self->epoch = 0;
    kvg_shelf_clear(&self->shelf);
    pthread_mutex_unlock(&self->lock);

    if (!self->member->calls->fence(self->member, epoch, err))
        return false;

    pthread_mutex_lock(&self->lock);
    if (epoch > self->doubted_epoch)
        memset(self->doubts, 0, sizeof self->doubts);
    if (own_number == self->fences_begun && epoch == self->highest_epoch)
        self->epoch = epoch;
    pthread_mutex_unlock(&self->lock);
    return true;
}
