/* Sends one replica the journal, or first a copy of the data, and takes its acknowledgements.
 *
 * While some reply waits for copies, each sync is sent at once, with an URGE that has the replica
 * sync at once too. Otherwise commits gather for two milliseconds, which compresses better and
 * costs both sides less. */
#include <inttypes.h>

#include "gateway/base/msgpack.h"
#include "gateway/engine/upstream.h"
#include "gateway/replication/replication_internal.h"

enum { GATHER_US = 2 * 1000, NEWS_US = 20 * 1000, TIMEOUTS_TO_GIVE_UP = 10 };

struct kvg_feed {
    kvg_image_watcher watcher;
    kvg_replication *self;
    const kvg_meeting *meeting;
    kvg_stream *stream;
    uint64_t id;
    kvg_volume traffic;
    uint64_t counted_plain_bytes, counted_packed_bytes;
    kvg_cursor *cursor;
    kvg_bell bell;
    kvg_buffer scratch;
    uint64_t urged, told_news;
    uint64_t batch_end; /* The last commit of the batch that is being synced, or was. */
    bool is_behind;
    uint64_t heard_at_us, batched_at_us, told_at_us;
};

/* Under the lock. */
static kvg_member *own_member(kvg_feed *feed)
{
    kvg_replication *self = feed->self;
    const uint64_t plain = feed->traffic.plain_bytes, packed = feed->traffic.packed_bytes;
    kvg_member *member = kvg_member_find(self, feed->id);
    self->sent.plain_bytes += plain - feed->counted_plain_bytes;
    self->sent.packed_bytes += packed - feed->counted_packed_bytes;
    if (member != NULL) {
        member->plain_bytes += plain - feed->counted_plain_bytes;
        member->packed_bytes += packed - feed->counted_packed_bytes;
    }
    feed->counted_plain_bytes = plain;
    feed->counted_packed_bytes = packed;
    return member;
}

/* Pairs of a node's id and its position, the sender's first. */
static bool take_acknowledgement(kvg_feed *feed, kvg_bytes payload, kvg_error *err)
{
    kvg_replication *self = feed->self;
    uint32_t count = 0;
    bool ok = kvg_mp_read_array(&payload, &count);
    const uint64_t now_us = kvg_monotonic_us();
    pthread_mutex_lock(&self->lock);
    for (uint32_t i = 0; ok && i < count / 2; i++) {
        uint64_t id, position;
        ok = kvg_mp_read_uint(&payload, &id) && kvg_mp_read_uint(&payload, &position) &&
             position <= kvg_engine_last_commit(self->env.engine);
        kvg_member *member = ok ? kvg_member_find(self, id) : NULL;
        if (member == NULL || (member->is_direct && member->via != feed))
            continue;
        kvg_member_acknowledge(member, feed, position);
    }
    kvg_members_detach(self, feed, now_us);
    kvg_members_review(self);
    if (self->follower_bell != NULL)
        kvg_bell_ring(self->follower_bell);
    pthread_mutex_unlock(&self->lock);
    return ok || kvg_stream_fail_malformed(feed->stream, err);
}

static bool listen_for(kvg_feed *feed, uint64_t patience_us, kvg_error *err)
{
    for (;; patience_us = 0) {
        bool has_input;
        kvg_message message;
        kvg_roster roster;
        if (!kvg_stream_await(feed->stream, feed->bell.fd, patience_us, &has_input, err))
            return false;
        if (!has_input)
            return true;
        if (!kvg_stream_receive(feed->stream, &message, err))
            return false;
        feed->heard_at_us = kvg_monotonic_us();
        if (message.kind == KVG_MESSAGE_ACKNOWLEDGE &&
            !take_acknowledgement(feed, message.payload, err))
            return false;
        if (message.kind != KVG_MESSAGE_ROSTER)
            continue;
        if (!kvg_roster_read(feed->meeting, &message.payload, &roster, err))
            return false;
        kvg_roster_heed(feed->self, &roster, KVG_FROM_BELOW);
    }
}

static bool note_copying(kvg_image_watcher *watcher, kvg_error *err)
{
    kvg_feed *feed = (kvg_feed *)watcher;
    pthread_mutex_lock(&feed->self->lock);
    kvg_member *member = own_member(feed);
    if (member != NULL)
        member->position = watcher->progress.position;
    pthread_mutex_unlock(&feed->self->lock);
    return listen_for(feed, 0, err);
}

/* A replica that has been sent all there is must not be told of what has come since, or it would
 * always seem to lag. */
static bool tell(kvg_feed *feed, kvg_error *err)
{
    kvg_replication *self = feed->self;
    pthread_mutex_lock(&self->lock);
    own_member(feed);
    pthread_mutex_unlock(&self->lock);
    feed->told_news = self->news;
    feed->told_at_us = kvg_monotonic_us();
    return kvg_roster_send(
        self, feed->stream,
        feed->is_behind ? self->env.data.gate->synced : kvg_cursor_position(feed->cursor), err);
}

static bool urge(kvg_feed *feed, uint64_t awaited, kvg_error *err)
{
    kvg_mp_put_array(&feed->scratch, 1);
    kvg_mp_put_uint(&feed->scratch, feed->urged = awaited);
    kvg_bytes payload;
    const bool ok = kvg_buffer_finish(&feed->scratch, &payload, err) &&
                    kvg_stream_put(feed->stream, KVG_MESSAGE_URGE, payload, err);
    feed->scratch.size = 0;
    return ok;
}

/* Only what is synced is sent, and with a weaker durability nobody else may ask for a sync. */
static void close_batch(kvg_feed *feed, uint64_t sent, uint64_t now_us)
{
    kvg_gate *gate = feed->self->env.data.gate;
    const uint64_t last = kvg_engine_last_commit(feed->self->env.engine);
    if (last <= sent || feed->batch_end > sent || now_us - feed->batched_at_us < GATHER_US)
        return;
    feed->batch_end = last;
    feed->batched_at_us = now_us;
    gate->request(gate, (kvg_hold){.synced = last});
}

static bool send_due(kvg_feed *feed, uint64_t awaited, kvg_error *err)
{
    const uint64_t now_us = kvg_monotonic_us(), sent = kvg_cursor_position(feed->cursor);
    close_batch(feed, sent, now_us);
    const uint64_t synced = feed->self->env.data.gate->synced;
    const bool tells =
        now_us - feed->told_at_us >= KVG_HEARTBEAT_US || feed->told_news != feed->self->news;
    const bool sends = feed->is_behind || tells ||
                       (synced > sent &&
                        (awaited > sent || (feed->batch_end > sent && synced >= feed->batch_end)));
    return (awaited <= feed->urged || (awaited > sent && !sends) || urge(feed, awaited, err)) &&
           (!sends ||
            kvg_commits_send(feed->cursor, feed->stream, &feed->scratch, &feed->is_behind, err)) &&
           (!tells || tell(feed, err)) && kvg_stream_flush(feed->stream, err);
}

/* Sets the bell for what comes next, and gives how long to wait for it. The gate's figures are from
 * before the last look at the journal, so nothing can have come unseen. */
static uint64_t set_bell(kvg_feed *feed, uint64_t awaited, uint64_t written)
{
    const uint64_t sent = kvg_cursor_position(feed->cursor);
    const uint64_t gathered_us = kvg_monotonic_us() - feed->batched_at_us;
    const bool is_syncing = feed->batch_end > sent;
    const bool is_idle = !is_syncing && kvg_engine_last_commit(feed->self->env.engine) <= sent;
    kvg_bell_arm(&feed->bell,
                 awaited > sent ? sent
                 : is_syncing   ? feed->batch_end - 1
                                : UINT64_MAX,
                 is_idle ? written : UINT64_MAX, awaited > sent ? UINT64_MAX : awaited);
    if (feed->is_behind)
        return 0;
    return is_syncing || is_idle ? NEWS_US : GATHER_US - KVG_MIN(gathered_us, (uint64_t)GATHER_US);
}

/* A replica could not tell which side answers, and would serve a copy that is not yet whole. */
static bool check_no_upstream(const kvg_replication *self, kvg_error *err)
{
    return !kvg_upstream_is_in_use(self->env.engine) ||
           kvg_fail(err, KVG_UNSUPPORTED,
                    "a gateway takes no replicas while a route of its names an upstream");
}

static bool stream_journal(kvg_feed *feed, kvg_error *err)
{
    feed->heard_at_us = kvg_monotonic_us();
    for (const kvg_gate *gate = feed->self->env.data.gate;;) {
        const uint64_t awaited = gate->awaited_copy, written = gate->written;
        if (!check_no_upstream(feed->self, err) || !send_due(feed, awaited, err) ||
            !listen_for(feed, set_bell(feed, awaited, written), err))
            return false;
        if (kvg_monotonic_us() - feed->heard_at_us > feed->stream->timeout_us)
            return kvg_fail(err, KVG_TIMEOUT, "it has stopped answering");
    }
}

static bool attach(kvg_feed *feed, bool is_copying, uint64_t position, kvg_error *err)
{
    kvg_replication *self = feed->self;
    pthread_mutex_lock(&self->lock);
    kvg_member *member = own_member(feed);
    if (member != NULL) {
        /* What it has may not be on its disk yet, so it counts only once it says so. */
        kvg_member_acknowledge(member, feed, 0);
        member->position = position;
        member->is_direct = true;
        member->is_copying = is_copying;
        self->news++;
    }
    pthread_mutex_unlock(&self->lock);
    return member != NULL ||
           kvg_fail(err, KVG_TOO_LARGE, "a cluster has at most %d nodes", KVG_MAX_NODES);
}

static bool check_fit(kvg_replication *self, const kvg_meeting *meeting, kvg_error *err)
{
    if (!kvg_meeting_is_of_kin(meeting))
        return kvg_fail(err, KVG_INVALID, "it belongs to another cluster");
    return (self->started && meeting->own.lineage.count > 0 && !self->wants_restart &&
            (self->serving || !kvg_cluster_is_primary(self->env.engine))) ||
           kvg_fail(err, KVG_UNAVAILABLE, "it is starting");
}

static bool run(kvg_feed *feed, bool wants_copy, kvg_error *err)
{
    const kvg_meeting *meeting = feed->meeting;
    kvg_replication *self = feed->self;
    const uint64_t position = meeting->pedigree.position;
    if (!check_fit(self, meeting, err) || !check_no_upstream(self, err) ||
        !kvg_bell_open(&feed->bell, self->env.data.gate, err))
        return false;
    wants_copy |= position == 0 || kvg_pedigree_fork(&meeting->own, &meeting->pedigree) != position;
    if (!wants_copy && !kvg_cursor_open(self->env.data.journal, position, &feed->cursor, err) &&
        err->code != KVG_TOO_OLD)
        return false;
    if (!attach(feed, feed->cursor == NULL, position, err))
        return false;
    kvg_log(KVG_LOG_INFO, "the replica %016" PRIx64 " at %s %s", feed->id, meeting->address.text,
            feed->cursor != NULL ? "resumes from its position" : "takes a copy of the data");
    if (feed->cursor == NULL)
        return kvg_image_send(&self->env.data, feed->stream, &feed->watcher, NULL, err);
    return kvg_stream_send_numbers(feed->stream, KVG_MESSAGE_SEQUEL, &position, 1, err) &&
           stream_journal(feed, err);
}

bool kvg_feed_run(kvg_replication *self, kvg_meeting *meeting, kvg_bytes request, kvg_error *err)
{
    kvg_feed feed = {.watcher.progressed = note_copying,
                     .self = self,
                     .meeting = meeting,
                     .stream = &meeting->stream,
                     .id = meeting->roster.lines[0].node.id};
    meeting->stream.traffic = &feed.traffic;
    meeting->stream.timeout_us = TIMEOUTS_TO_GIVE_UP * self->settings->timeout_us;
    uint64_t wants_copy;
    const bool ok = kvg_stream_read_numbers(feed.stream, request, &wants_copy, 1, err) &&
                    run(&feed, wants_copy, err);
    /* Closing with its heartbeats unread would reset the connection, and cut the copy's end off. */
    kvg_error it_has_hung_up;
    for (kvg_message ignored; ok && kvg_stream_receive(feed.stream, &ignored, &it_has_hung_up);)
        continue;
    meeting->stream.traffic = NULL;
    pthread_mutex_lock(&self->lock);
    own_member(&feed);
    kvg_members_detach(self, &feed, UINT64_MAX);
    kvg_members_review(self);
    pthread_mutex_unlock(&self->lock);
    kvg_bell_close(&feed.bell);
    kvg_cursor_close(feed.cursor);
    kvg_buffer_free(&feed.scratch);
    return ok;
}
