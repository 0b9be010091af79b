/* Following the server's log, as an anonymous replica that keeps nothing but the keys.
 *
 * A row names a key, which the migration then reads: updates come as operations, which must not be
 * replayed. The log leaves out temporary and local spaces, whose changes the agent's triggers
 * gather. While the agent knows this feed, the server has been the same one, and has not restarted.
 */
#include <stdlib.h>

#include "backends/tarantool/server.h"
#include "gateway/base/clock.h"

enum { REPLICAS = 32, POLL_EVERY_US = 100 * 1000, ROWS_A_CALL = 16384, FIRST_USER_SPACE = 512 };
enum { SPACE = 280, INDEX = 288, TRUNCATE = 330 };
enum { VERSION = 0x06, INSTANCE_UUID = 0x24, SET_UUID, VCLOCK, IS_ANONYMOUS = 0x50 };

typedef struct {
    uint64_t lsns[REPLICAS];
} vclock;

typedef struct {
    uint32_t id;
    bool has_polled;
    uint64_t polled_us;
    kvg_link *link;
    vclock reached;
    bool is_catalog_behind;
} feed;

/* One call's arguments. */
typedef struct {
    kvg_tnt_server *server;
    feed *feed;
    kvg_change_sink *sink;
    kvg_arena *arena;
} following;

void kvg_tnt_end_feed(void *state)
{
    if (state != NULL)
        kvg_link_free(((feed *)state)->link);
    free(state);
}

/* ---- Rows ---- */

static bool catch_catalog_up(const following *self, kvg_error *err)
{
    if (self->feed->is_catalog_behind && !self->sink->redefined(self->sink, err))
        return false;
    self->feed->is_catalog_behind = false;
    return true;
}

static void note_all(const following *self, uint64_t space)
{
    kvg_subject subject;
    if (self->sink->find(self->sink, (uint32_t)space, &subject))
        self->sink->written(self->sink, subject.name, NULL);
}

/* A key that does not fit was written under another definition than the catalog's. */
static void note_key(const following *self, uint64_t space, kvg_bytes spelt, bool is_tuple)
{
    kvg_subject subject;
    if (!self->sink->find(self->sink, (uint32_t)space, &subject) ||
        kvg_tnt_primary_of(&subject) == NULL)
        return;
    const kvg_arena_mark mark = kvg_arena_save(self->arena);
    kvg_bytes key;
    kvg_error does_not_fit;
    const bool fits = kvg_tnt_is_array(spelt) &&
                      (is_tuple ? kvg_tnt_key_of_tuple : kvg_tnt_key_of_spelling)(
                          self->server, &subject, spelt, self->arena, &key, &does_not_fit);
    self->sink->written(self->sink, subject.name, fits ? &key : NULL);
    kvg_arena_rewind(self->arena, mark);
}

static bool take_row(const following *self, const kvg_tnt_packet *row, kvg_error *err)
{
    const bool has_key = row->type == KVG_TNT_UPDATE || row->type == KVG_TNT_DELETE;
    kvg_bytes number = kvg_tnt_body_member(row->body, KVG_TNT_KEY_SPACE),
              spelt = kvg_tnt_body_member(row->body, has_key ? KVG_TNT_KEY_KEY : KVG_TNT_KEY_TUPLE);
    uint64_t space, concerned;
    if (!kvg_tnt_is_statement(row->type) || !kvg_mp_read_uint(&number, &space))
        return true;
    if (space >= FIRST_USER_SPACE) {
        if (!catch_catalog_up(self, err))
            return false;
        note_key(self, space, spelt, !has_key);
        return true;
    }
    /* A space that is dropped and made again may look the same to the catalog. */
    const bool empties = space == TRUNCATE || ((space == SPACE || space == INDEX) && has_key);
    if (empties && kvg_mp_read_numbers(spelt, &concerned, 1))
        note_all(self, concerned);
    self->feed->is_catalog_behind |= space == SPACE || space == INDEX;
    return true;
}

static bool take_frame(const following *self, kvg_bytes frame, kvg_error *err)
{
    kvg_tnt_packet row;
    if (!kvg_tnt_read_packet(frame, &row, err))
        return false;
    if (!kvg_tnt_read_data(&row, NULL, err)) {
        /* It may no longer have the log from there on, so the next feed starts from now. */
        self->feed->id = arc4random();
        self->feed->polled_us = 0;
        return kvg_fail(err, KVG_UNAVAILABLE, "cannot follow the Tarantool server's log: %s",
                        err->message);
    }
    if (row.type != 0 && !take_row(self, &row, err))
        return false;
    uint64_t *lsn = &self->feed->reached.lsns[row.replica_id % REPLICAS];
    *lsn = KVG_MAX(*lsn, row.lsn);
    return true;
}

/* ---- The subscription ---- */

static void put_vclock(kvg_buffer *out, const vclock *clock)
{
    size_t count = 0;
    for (size_t id = 1; id < REPLICAS; id++)
        count += clock->lsns[id] != 0;
    kvg_mp_put_uint(out, VCLOCK);
    kvg_mp_put_map(out, count);
    for (size_t id = 1; id < REPLICAS; id++) {
        if (clock->lsns[id] != 0) {
            kvg_mp_put_uint(out, id);
            kvg_mp_put_uint(out, clock->lsns[id]);
        }
    }
}

static bool subscribe(const following *self, kvg_bytes set_uuid, kvg_error *err)
{
    feed *state = self->feed;
    if (!kvg_upstream_dial(&self->server->base.store, &state->link, err))
        return false;
    const kvg_tnt_handshake *handshake = (kvg_tnt_handshake *)kvg_link_notes(state->link)->data;
    if (handshake->version < KVG_TNT_VERSION_ID(2, 4, 1))
        return kvg_fail(err, KVG_UNSUPPORTED, "a migration needs Tarantool 2.4.1 or later");
    kvg_buffer *out = kvg_link_output(state->link);
    const size_t start = kvg_tnt_open_packet(out, KVG_TNT_SUBSCRIBE, 0, 0);
    kvg_mp_put_map(out, 5);
    kvg_mp_put_uint(out, INSTANCE_UUID);
    kvg_mp_put_str_head(out, sizeof "6b766761-7465-4000-8000-0000" - 1 + 8);
    kvg_buffer_printf(out, "6b766761-7465-4000-8000-0000%08x", arc4random());
    kvg_mp_put_uint(out, SET_UUID);
    kvg_mp_put_str(out, set_uuid);
    put_vclock(out, &state->reached);
    kvg_mp_put_uint(out, VERSION);
    kvg_mp_put_uint(out, KVG_MIN(handshake->version, KVG_TNT_OWN_VERSION));
    kvg_mp_put_uint(out, IS_ANONYMOUS);
    kvg_mp_put_bool(out, true);
    kvg_tnt_close_packet(out, start);
    kvg_bytes frame;
    return kvg_link_receive(state->link, kvg_tnt_frame_size, handshake->timeout_us, &frame, err) &&
           take_frame(self, frame, err);
}

/* A follower that stays silent is dropped. */
static void acknowledge(const feed *state)
{
    kvg_buffer *out = kvg_link_output(state->link);
    const size_t start = kvg_tnt_open_packet(out, 0, 0, 0);
    kvg_mp_put_map(out, 1);
    put_vclock(out, &state->reached);
    kvg_tnt_close_packet(out, start);
    kvg_link_flush(state->link);
}

/* ---- The agent ---- */

static bool read_vclock(kvg_bytes *in, vclock *out)
{
    uint32_t count = 0;
    uint64_t id;
    bool ok = kvg_mp_read_map(in, &count);
    while (ok && count-- > 0)
        ok = kvg_mp_read_uint(in, &id) && id < REPLICAS && kvg_mp_read_uint(in, &out->lsns[id]);
    return ok;
}

/* {space: true, or tuples} */
static void note_unlogged(const following *self, kvg_bytes in)
{
    uint32_t spaces = 0, count;
    uint64_t space;
    for (kvg_mp_read_map(&in, &spaces); spaces-- > 0 && kvg_mp_read_uint(&in, &space);) {
        if (kvg_mp_read_bool(&in, &(bool){false}) || !kvg_mp_read_array(&in, &count)) {
            note_all(self, space);
            continue;
        }
        for (kvg_bytes tuple; count-- > 0 && kvg_mp_read_raw(&in, &tuple);)
            note_key(self, space, tuple, true);
    }
}

static bool poll_agent(const following *self, bool with_barrier, vclock *end, kvg_error *err)
{
    feed *state = self->feed;
    kvg_buffer asked = kvg_buffer_in(self->arena);
    kvg_mp_put_array(&asked, 3);
    kvg_mp_put_uint(&asked, self->server->mark);
    kvg_mp_put_uint(&asked, state->id);
    kvg_mp_put_bool(&asked, with_barrier);
    kvg_bytes in, set_uuid;
    bool is_new;
    if (!kvg_tnt_ask_agent(&self->server->base.store, "poll", &asked, self->arena, &in, err)) {
        /* An answer that is lost may have had changes in it. */
        if (err->code == KVG_OUTCOME_UNKNOWN)
            state->id = arc4random();
        return false;
    }
    if (!kvg_mp_read_array(&in, &(uint32_t){0}) || !kvg_mp_read_bool(&in, &is_new) ||
        !read_vclock(&in, end) || !kvg_mp_read_str(&in, &set_uuid))
        return kvg_fail(err, KVG_UNAVAILABLE, "the Tarantool server's position is malformed");
    if (is_new && state->has_polled)
        self->sink->lost_track(self->sink);
    if (is_new || !kvg_link_is_open(state->link)) {
        kvg_link_free(state->link);
        state->link = NULL;
    }
    if (is_new) {
        state->reached = *end;
        state->is_catalog_behind = true;
    }
    state->has_polled = true;
    state->polled_us = kvg_monotonic_us();
    note_unlogged(self, in);
    if (state->link == NULL && !subscribe(self, set_uuid, err))
        return false;
    acknowledge(state);
    return true;
}

/* ---- The call ---- */

/* Those of another migration's spaces stay. */
static void note_owed(const following *self)
{
    kvg_buffer *owed = &self->server->owed, kept = {0};
    kvg_bytes in = kvg_buffer_bytes(owed), key;
    kvg_subject subject;
    for (uint64_t space; kvg_mp_read_uint(&in, &space) && kvg_mp_read_bin(&in, &key);) {
        if (self->sink->find(self->sink, (uint32_t)space, &subject)) {
            self->sink->written(self->sink, subject.name, &key);
        } else {
            kvg_mp_put_uint(&kept, space);
            kvg_mp_put_bin(&kept, key);
        }
    }
    if (owed->failed)
        self->sink->lost_track(self->sink);
    kvg_buffer_free(owed);
    *owed = kept;
}

static bool is_behind(const vclock *clock, const vclock *end)
{
    for (size_t id = 1; id < REPLICAS; id++) {
        if (clock->lsns[id] < end->lsns[id])
            return true;
    }
    return false;
}

static bool follow(const following *self, bool to_the_end, kvg_error *err)
{
    feed *state = self->feed;
    vclock end = {0};
    if ((to_the_end || !kvg_link_is_open(state->link) ||
         kvg_monotonic_us() - state->polled_us >= POLL_EVERY_US) &&
        !poll_agent(self, to_the_end, &end, err))
        return false;
    note_owed(self);
    kvg_bytes frame;
    while (to_the_end && is_behind(&state->reached, &end)) {
        if (!kvg_link_receive(state->link, kvg_tnt_frame_size,
                              self->server->base.settings->timeout_us, &frame, err) ||
            !take_frame(self, frame, err))
            return false;
    }
    for (int rows = 0; rows < ROWS_A_CALL && kvg_link_poll(state->link, kvg_tnt_frame_size, &frame);
         rows++) {
        if (!take_frame(self, frame, err))
            return false;
    }
    return catch_catalog_up(self, err);
}

bool kvg_tnt_changes(kvg_store *store, void **state, kvg_change_sink *sink, bool to_the_end,
                     kvg_arena *arena, kvg_error *err)
{
    if (*state == NULL) {
        if ((*state = calloc(1, sizeof(feed))) == NULL)
            return kvg_fail_memory(err);
        ((feed *)*state)->id = arc4random();
    }
    const following self = {(kvg_tnt_server *)store, *state, sink, arena};
    if (follow(&self, to_the_end, err))
        return true;
    /* A row that was not taken in comes again. */
    kvg_link_free(self.feed->link);
    self.feed->link = NULL;
    return false;
}
