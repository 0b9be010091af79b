/* Makes a replica the primary. The operator decides that it should be; this makes sure that nothing
 * is lost by it, or says why it cannot.
 *
 *   candidate:  PAUSE                 (catches up, or judges)   STEP_DOWN [reign]          rises
 *   other:            PAUSE [position, reign]                               saves, STEP_DOWN
 *
 * If the primary answers, it alone is paused, and the switchover loses nothing. If not, every
 * replica that answers is, so that none can take part in acknowledging a write that the candidate
 * has not been told of. A node that is paused carries on as before once the connection closes. */
#include <inttypes.h>

#include "gateway/replication/replication_internal.h"

enum { POLL_US = 200, TIMEOUTS_TO_SETTLE = 6, TIMEOUTS_TO_COPY = 3 };

#define FORCE_IT "; to promote it all the same, add --force"

/* A node's last commit. Positions are times, so they order only the commits of one reign. */
typedef struct {
    kvg_reign reign;
    uint64_t position;
} milestone;

static milestone own_milestone(const kvg_replication *self)
{
    kvg_pedigree own;
    kvg_engine_pedigree(self->env.engine, &own);
    return (milestone){kvg_lineage_reign(&own.lineage), own.position};
}

static bool is_ahead(milestone a, milestone b)
{
    return kvg_reign_is_later(a.reign, b.reign) ||
           (!kvg_reign_is_later(b.reign, a.reign) && a.position > b.position);
}

/* ---- The other nodes' side ---- */

/* Replies that wait for copies would fail once it has stepped down. */
static bool flush_to_replicas(kvg_replication *self, uint64_t position, kvg_error *err)
{
    kvg_gate *gate = self->env.data.gate;
    kvg_gate_await_copy(gate, position);
    if (!kvg_journal_sync(self->env.data.journal, err))
        return false;
    const unsigned most = kvg_engine_quorums(self->env.engine).most;
    const uint64_t deadline_us = kvg_monotonic_us() + self->settings->timeout_us / TIMEOUTS_TO_COPY;
    kvg_hold hold = {0};
    kvg_hold_require(&hold, position, KVG_MAX(2U, most));
    while (!kvg_gate_passed(gate, hold) && !kvg_gate_lacks_peers(gate, &hold) &&
           kvg_monotonic_us() < deadline_us)
        kvg_rest(self->stop_fd, POLL_US);
    return true;
}

static bool attend_paused(kvg_replication *self, kvg_meeting *meeting, kvg_error *err)
{
    kvg_stream *stream = &meeting->stream;
    const milestone own = own_milestone(self);
    const uint64_t numbers[] = {own.position, own.reign.epoch, own.reign.promoted_at_us};
    uint64_t reign[2];
    stream->timeout_us = 2 * self->settings->timeout_us;
    if ((self->standing.is_primary && !flush_to_replicas(self, own.position, err)) ||
        !kvg_stream_send_numbers(stream, KVG_MESSAGE_PAUSE, numbers, KVG_COUNT(numbers), err) ||
        !kvg_stream_expect_numbers(stream, KVG_MESSAGE_STEP_DOWN, reign, KVG_COUNT(reign), err))
        return false;
    if (!kvg_reign_is_later((kvg_reign){reign[0], reign[1]}, self->standing.reign))
        return kvg_fail(err, KVG_CONFLICT, "another node has been promoted meanwhile");
    return kvg_standing_yield(self, (kvg_reign){reign[0], reign[1]}, &meeting->roster.lines[0].node,
                              err) &&
           kvg_stream_send(stream, KVG_MESSAGE_STEP_DOWN, NULL, err);
}

bool kvg_promotion_attend(kvg_replication *self, kvg_meeting *meeting, kvg_error *err)
{
    if (!kvg_meeting_is_of_kin(meeting) || !self->started)
        return kvg_fail(err, KVG_UNAVAILABLE, "it is starting, or of another cluster");
    if (atomic_exchange(&self->promoting, true))
        return kvg_fail(err, KVG_CONFLICT, "another promotion is under way");
    pthread_mutex_lock(&self->role_lock);
    pthread_mutex_lock(&self->apply_lock);
    kvg_error lesser;
    const bool ok = (!self->standing.is_primary || kvg_engine_pause(self->env.engine, true, err)) &&
                    attend_paused(self, meeting, err);
    kvg_engine_pause(self->env.engine, false, &lesser);
    pthread_mutex_unlock(&self->apply_lock);
    pthread_mutex_unlock(&self->role_lock);
    self->promoting = false;
    return ok;
}

/* ---- The candidate's ---- */

typedef struct {
    kvg_replication *self;
    bool force;
    kvg_summons others[KVG_MAX_MEMBERS];
    size_t count;
    kvg_meeting *primary;
    kvg_meeting *paused[KVG_MAX_MEMBERS];
    size_t paused_count;
    uint64_t paused_at_us;
} candidacy;

static bool is_anyone(const kvg_replication *self, const kvg_member *member)
{
    return true;
}

static bool catch_up(kvg_replication *self, uint64_t position, uint64_t patience_us)
{
    const uint64_t deadline_us = kvg_monotonic_us() + patience_us;
    while (kvg_engine_last_commit(self->env.engine) < position) {
        if (kvg_monotonic_us() > deadline_us)
            return false;
        kvg_rest(self->stop_fd, POLL_US);
    }
    return true;
}

static bool pause_other(candidacy *bid, kvg_meeting *other, milestone *out, kvg_error *err)
{
    uint64_t numbers[3];
    kvg_stream *stream = &other->stream;
    stream->timeout_us = bid->self->settings->timeout_us;
    if (!kvg_stream_send(stream, KVG_MESSAGE_PAUSE, NULL, err) ||
        !kvg_stream_expect_numbers(stream, KVG_MESSAGE_PAUSE, numbers, KVG_COUNT(numbers), err))
        return kvg_fail(err, KVG_CONFLICT, "%s would not pause: %s", stream->name, err->message);
    *out = (milestone){{numbers[1], numbers[2]}, numbers[0]};
    bid->paused[bid->paused_count++] = other;
    return true;
}

static bool fail_lagging(const kvg_replication *self, const char *whom, uint64_t position,
                         kvg_error *err)
{
    return kvg_fail(err, KVG_CONFLICT,
                    "this replica lags behind %s (position %" PRIu64 " against its own %" PRIu64
                    "), so promoting it would lose writes" FORCE_IT,
                    whom, position, kvg_engine_last_commit(self->env.engine));
}

/* It catches up before the pause too, so that clients wait only for the last moment's writes. */
static bool take_over(candidacy *bid, kvg_error *err)
{
    kvg_replication *self = bid->self;
    kvg_meeting *primary = bid->primary;
    const uint64_t patience_us = self->settings->timeout_us;
    bool is_level = kvg_pedigree_fork(&primary->own, &primary->pedigree) ==
                        KVG_MIN(primary->own.position, primary->pedigree.position) &&
                    catch_up(self, primary->pedigree.position, patience_us / 2);
    milestone goal = {.position = primary->pedigree.position};
    if (is_level || bid->force) {
        bid->paused_at_us = kvg_monotonic_us();
        if (!pause_other(bid, primary, &goal, err))
            return false;
        is_level = is_level && catch_up(self, goal.position, patience_us);
    }
    return is_level || fail_lagging(self, "the primary", goal.position, err);
}

static bool judge_by_what_is_known(kvg_replication *self, size_t unreached, kvg_error *err)
{
    const kvg_quorums quorums = kvg_engine_quorums(self->env.engine);
    if (quorums.most > 1 && unreached >= quorums.least)
        return kvg_fail(err, KVG_CONFLICT,
                        "%zu nodes cannot be reached, and with `copies: %u` they may have "
                        "acknowledged writes that this replica lacks" FORCE_IT,
                        unreached, quorums.least);
    /* Every acknowledged write is then on a node that has answered, and none of them is ahead. */
    if (quorums.most > 1 && quorums.cover_all)
        return true;
    pthread_mutex_lock(&self->lock);
    const uint64_t known = self->known_position;
    const bool has_heard = self->has_heard;
    pthread_mutex_unlock(&self->lock);
    if (known > kvg_engine_last_commit(self->env.engine))
        return fail_lagging(self, "what it last heard of the primary", known, err);
    return has_heard || kvg_fail(err, KVG_CONFLICT,
                                 "this replica has not heard from the primary since it started, so "
                                 "it cannot tell how far it lags" FORCE_IT);
}

/* What was on its way when the primary failed may still be coming in. */
static void let_it_settle(candidacy *bid)
{
    kvg_replication *self = bid->self;
    const uint64_t patience_us = self->settings->timeout_us / TIMEOUTS_TO_SETTLE;
    for (const uint64_t deadline_us = kvg_monotonic_us() + patience_us;
         kvg_monotonic_us() < deadline_us; kvg_rest(self->stop_fd, POLL_US)) {
        pthread_mutex_lock(&self->lock);
        const bool is_over = self->state != KVG_FOLLOWING && self->state != KVG_CATCHING_UP;
        pthread_mutex_unlock(&self->lock);
        if (is_over)
            return;
    }
}

/* Under the apply lock. */
static bool fail_over(candidacy *bid, kvg_error *err)
{
    const milestone own = own_milestone(bid->self);
    milestone furthest = own, its;
    const char *ahead = NULL;
    for (size_t i = 0; i < bid->count; i++) {
        kvg_meeting *other = bid->others[i].meeting;
        if (other != NULL && pause_other(bid, other, &its, err) && is_ahead(its, furthest)) {
            furthest = its;
            ahead = other->address.text;
        }
    }
    if (kvg_reign_is_later(furthest.reign, own.reign))
        return kvg_fail(err, KVG_CONFLICT,
                        "this replica lags behind %s, which has writes of epoch %" PRIu64
                        ", so promoting it would lose them" FORCE_IT,
                        ahead, furthest.reign.epoch);
    if (ahead != NULL)
        return fail_lagging(bid->self, ahead, furthest.position, err);
    return judge_by_what_is_known(bid->self, bid->count - bid->paused_count, err);
}

static bool depose(candidacy *bid, kvg_reign reign, kvg_error *err)
{
    const uint64_t numbers[] = {reign.epoch, reign.promoted_at_us};
    for (size_t i = 0; i < bid->paused_count; i++) {
        kvg_stream *stream = &bid->paused[i]->stream;
        kvg_bytes nothing;
        if (!(kvg_stream_send_numbers(stream, KVG_MESSAGE_STEP_DOWN, numbers, KVG_COUNT(numbers),
                                      err) &&
              kvg_stream_expect(stream, KVG_MESSAGE_STEP_DOWN, &nothing, err)) &&
            !bid->force)
            return kvg_fail(err, KVG_CONFLICT,
                            "%s has not confirmed the promotion, so there may be no primary just "
                            "now; promote this node again (%s)",
                            stream->name, err->message);
    }
    return true;
}

static bool check_candidate(const kvg_replication *self, kvg_error *err)
{
    if (self->standing.is_primary)
        return kvg_fail(err, KVG_EXISTS, "this node is the primary already, in epoch %" PRIu64,
                        self->standing.reign.epoch);
    if (!self->started || self->wants_restart)
        return kvg_fail(err, KVG_UNAVAILABLE, "this replica is starting");
    return kvg_engine_last_commit(self->env.engine) != 0 ||
           kvg_fail(err, KVG_CONFLICT, "this replica has no data yet");
}

/* Under the role lock. */
static bool bid_for_office(candidacy *bid, kvg_promotion *out, kvg_error *err)
{
    kvg_replication *self = bid->self;
    if (!check_candidate(self, err))
        return false;
    for (size_t i = 0; i < bid->count; i++) {
        kvg_meeting *other = bid->others[i].meeting;
        if (other != NULL && other->roster.primary_id == bid->others[i].id &&
            !kvg_reign_is_later(self->standing.reign, other->roster.reign))
            bid->primary = other;
    }
    bool ok = bid->primary == NULL || take_over(bid, err);
    if (bid->primary == NULL)
        let_it_settle(bid);
    pthread_mutex_lock(&self->apply_lock);
    ok = ok && (bid->primary != NULL || fail_over(bid, err));
    out->planned = ok && bid->primary != NULL;
    if (!ok && bid->force)
        kvg_log(KVG_LOG_WARNING, "the promotion is forced, though %s", err->message);
    const kvg_reign reign = {self->standing.reign.epoch + 1, kvg_time_of_day_us()};
    /* What was compared must outlast a power cut, once others have stepped down for it. Writes
     * that the old primary turns this way wait for the moment that it takes. */
    ok = (ok || bid->force) && check_candidate(self, err) &&
         kvg_journal_sync(self->env.data.journal, err) &&
         kvg_engine_pause(self->env.engine, true, err) && depose(bid, reign, err) &&
         kvg_standing_rise(self, reign, err);
    kvg_error lesser;
    if (!ok)
        kvg_engine_pause(self->env.engine, false, &lesser);
    pthread_mutex_unlock(&self->apply_lock);
    out->epoch = reign.epoch;
    out->pause_us = out->planned ? kvg_monotonic_us() - bid->paused_at_us : 0;
    return ok && kvg_journal_sync(self->env.data.journal, err);
}

bool kvg_promote(kvg_replication *self, bool force, kvg_promotion *out, kvg_error *err)
{
    if (!self->settings->enabled)
        return kvg_fail(err, KVG_INVALID, "this gateway has no `replication` section");
    if (atomic_exchange(&self->promoting, true))
        return kvg_fail(err, KVG_CONFLICT, "another promotion is under way");
    candidacy bid = {.self = self, .force = force};
    bid.count = kvg_meetings_call(self, is_anyone, self->settings->timeout_us, bid.others);
    pthread_mutex_lock(&self->role_lock);
    const bool ok = bid_for_office(&bid, out, err);
    pthread_mutex_unlock(&self->role_lock);
    kvg_meetings_close(bid.others, bid.count);
    self->promoting = false;
    if (ok)
        kvg_log(KVG_LOG_WARNING, "this node is now the primary, in epoch %" PRIu64, out->epoch);
    return ok;
}
