/* A replica is timed in laps: from when a commit is on this node's disk until it is on the
 * replica's. One whose laps are within the time-out is *in touch*, and counts toward `copies`. One
 * within a sixth of that *keeps up*, and only those are waited for by a write that merely wishes
 * for copies, so that a stalled replica delays such a write once, and briefly. */
#include <inttypes.h>
#include <stdlib.h>

#include "gateway/replication/replication_internal.h"

enum { TIMEOUTS_TO_KEEP_UP = 6, FORGOTTEN_AFTER_HOURS = 24 };

kvg_member *kvg_member_find(kvg_replication *self, uint64_t id)
{
    for (size_t i = 0; i < self->standing.member_count; i++) {
        if (self->standing.members[i].node.id == id)
            return &self->standing.members[i];
    }
    return NULL;
}

void kvg_member_forget(kvg_replication *self, kvg_member *member)
{
    kvg_standing *standing = &self->standing;
    memmove(member, member + 1,
            (size_t)(&standing->members[--standing->member_count] - member) * sizeof *member);
    self->is_unsaved = true;
    self->news++;
}

static bool have_same_listeners(const kvg_node *a, const kvg_node *b)
{
    return a->listener_count == b->listener_count &&
           memcmp(a->listeners, b->listeners, a->listener_count * sizeof *a->listeners) == 0;
}

static void make_room(kvg_replication *self)
{
    kvg_standing *standing = &self->standing;
    kvg_member *oldest = NULL;
    for (kvg_member *at = standing->members; at < standing->members + standing->member_count;
         at++) {
        if (at->via == NULL && (oldest == NULL || at->seen_at_us < oldest->seen_at_us))
            oldest = at;
    }
    if (standing->member_count == KVG_MAX_MEMBERS && oldest != NULL)
        kvg_member_forget(self, oldest);
}

kvg_member *kvg_member_note(kvg_replication *self, const kvg_node *node)
{
    kvg_standing *standing = &self->standing;
    kvg_member *member = kvg_member_find(self, node->id);
    if (member != NULL && have_same_listeners(&member->node, node))
        return member;
    if (member == NULL) {
        if (node->id == standing->id)
            return NULL;
        make_room(self);
        if (standing->member_count == KVG_MAX_MEMBERS)
            return NULL;
        member = memset(&standing->members[standing->member_count++], 0, sizeof *member);
        member->node.id = node->id;
        member->seen_at_us = kvg_time_of_day_us();
    }
    member->node.listener_count = node->listener_count;
    memcpy(member->node.listeners, node->listeners, sizeof node->listeners);
    self->is_unsaved = true;
    self->news++;
    return member;
}

void kvg_member_acknowledge(kvg_member *member, const kvg_feed *via, uint64_t position)
{
    if (member->via != via) {
        member->via = via;
        member->goal = 0;
        member->last_lap_us = UINT64_MAX;
    }
    member->acknowledged = member->position = position;
    member->heard_at_us = kvg_monotonic_us();
}

void kvg_members_detach(kvg_replication *self, const kvg_feed *via, uint64_t since_us)
{
    for (size_t i = 0; i < self->standing.member_count; i++) {
        kvg_member *member = &self->standing.members[i];
        if (member->via == via && member->heard_at_us < since_us) {
            member->via = NULL;
            member->is_direct = member->is_copying = false;
        }
    }
}

/* Returns how far behind it is for the purpose of waiting for it. */
static uint64_t time_lap(kvg_member *member, uint64_t synced, uint64_t now_us)
{
    if (member->acknowledged >= member->goal) {
        if (member->goal != 0 || member->acknowledged >= synced)
            member->last_lap_us = member->goal == 0 || member->goal_set_at_us == 0
                                      ? 0
                                      : now_us - member->goal_set_at_us;
        member->goal = synced;
        member->goal_set_at_us = member->acknowledged < synced ? now_us : 0;
    }
    const uint64_t lap_us = member->goal_set_at_us == 0 ? 0 : now_us - member->goal_set_at_us;
    member->lag_us =
        member->acknowledged >= synced
            ? 0
            : KVG_MAX(lap_us, member->last_lap_us == UINT64_MAX ? 0 : member->last_lap_us);
    return member->acknowledged >= synced ? 0 : KVG_MAX(lap_us, member->last_lap_us);
}

static int descending(const void *a, const void *b)
{
    return (*(const uint64_t *)a < *(const uint64_t *)b) -
           (*(const uint64_t *)a > *(const uint64_t *)b);
}

static void set_in_touch(kvg_replication *self, kvg_member *member, bool in_touch)
{
    if (member->node.in_touch == in_touch)
        return;
    member->node.in_touch = in_touch;
    self->news++;
    kvg_log(in_touch ? KVG_LOG_INFO : KVG_LOG_WARNING, "the replica %016" PRIx64 " %s",
            member->node.id, in_touch ? "is in touch" : "is out of touch");
}

static kvg_peer_progress judge(kvg_replication *self)
{
    const uint64_t now_us = kvg_monotonic_us(), timeout_us = self->settings->timeout_us;
    const uint64_t synced = self->env.data.gate->synced;
    uint64_t copied[KVG_MAX_MEMBERS] = {0}, keeping_up[KVG_MAX_MEMBERS];
    size_t keeping_up_count = 0;
    kvg_peer_progress progress = {0};
    for (size_t i = 0; i < self->standing.member_count; i++) {
        kvg_member *member = &self->standing.members[i];
        const bool follows = member->via != NULL && !member->is_copying;
        const uint64_t behind_us = follows ? time_lap(member, synced, now_us) : UINT64_MAX;
        set_in_touch(self, member,
                     behind_us < timeout_us && now_us - member->heard_at_us < timeout_us);
        copied[i] = follows ? member->acknowledged : 0;
        progress.in_touch += member->node.in_touch;
        if (member->node.in_touch && behind_us < timeout_us / TIMEOUTS_TO_KEEP_UP)
            keeping_up[keeping_up_count++] = member->acknowledged;
    }
    qsort(copied, self->standing.member_count, sizeof *copied, descending);
    qsort(keeping_up, keeping_up_count, sizeof *keeping_up, descending);
    for (size_t i = 0; i < KVG_MAX_PEER_COPIES; i++) {
        progress.copied[i] = copied[i];
        if (keeping_up_count > 0)
            progress.awaited[i] = keeping_up[KVG_MIN(i, keeping_up_count - 1)] + 1;
    }
    return progress;
}

/* A node that is given a new disk has a new id. Its former self may have been the only other to
 * have some write, so a promotion has to reckon with it until the new one has caught up. */
static bool is_replaced(const kvg_standing *standing, const kvg_node *former)
{
    for (size_t i = 0; former->listener_count > 0 && i < standing->member_count; i++) {
        const kvg_node *node = &standing->members[i].node;
        if (node->in_touch && have_same_listeners(node, former))
            return true;
    }
    return false;
}

static void forget_the_gone(kvg_replication *self)
{
    const uint64_t now_us = kvg_time_of_day_us();
    for (size_t i = self->standing.member_count; i-- > 0;) {
        kvg_member *member = &self->standing.members[i];
        if (member->via == NULL &&
            (now_us > member->seen_at_us + KVG_SECOND_US * 60 * 60 * FORGOTTEN_AFTER_HOURS ||
             is_replaced(&self->standing, &member->node)))
            kvg_member_forget(self, member);
    }
}

void kvg_members_review(kvg_replication *self)
{
    const uint64_t news = self->news;
    const bool is_primary = self->standing.is_primary;
    const kvg_peer_progress progress = is_primary ? judge(self) : (kvg_peer_progress){0};
    kvg_gate_move_peers(self->env.data.gate, &progress);
    if (is_primary && self->serving)
        forget_the_gone(self);
    if (self->news != news)
        kvg_members_publish(self);
}

void kvg_members_publish(kvg_replication *self)
{
    const kvg_standing *standing = &self->standing;
    /* While it rises, writes that are being passed on must still find some primary to try. */
    if (standing->is_primary && !kvg_cluster_is_primary(self->env.engine))
        return;
    kvg_cluster cluster;
    memset(&cluster, 0, offsetof(kvg_cluster, nodes));
    cluster.epoch = standing->reign.epoch;
    cluster.trust = &self->settings->trust;
    cluster.node_count = 1 + standing->member_count;
    memcpy(&cluster.nodes[0], &self->node, sizeof self->node);
    cluster.nodes[0].is_primary = kvg_cluster_is_primary(self->env.engine);
    for (size_t i = 0; i < standing->member_count; i++) {
        kvg_node *node = memcpy(&cluster.nodes[1 + i], &standing->members[i].node, sizeof *node);
        node->is_primary = node->id == standing->primary_id;
    }
    kvg_cluster_publish(self->env.engine, &cluster);
}
