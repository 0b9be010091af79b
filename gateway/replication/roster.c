/* A roster is [epoch, promoted at, the primary's id, [[node, position, lag, is below] ...]], and a
 * node is [id, is in touch, [[name, host, port, has TLS] ...]]. */
#include <stdio.h>

#include "gateway/base/msgpack.h"
#include "gateway/replication/replication_internal.h"

enum { ROSTER_FIELDS = 4, LINE_FIELDS = 4, NODE_FIELDS = 3, LISTENER_FIELDS = 4 };

void kvg_node_encode(const kvg_node *node, kvg_buffer *out)
{
    kvg_mp_put_array(out, NODE_FIELDS);
    kvg_mp_put_uint(out, node->id);
    kvg_mp_put_bool(out, node->in_touch);
    kvg_mp_put_array(out, node->listener_count);
    for (size_t i = 0; i < node->listener_count; i++) {
        const kvg_node_listener *listener = &node->listeners[i];
        kvg_mp_put_array(out, LISTENER_FIELDS);
        kvg_mp_put_str(out, kvg_text(listener->name));
        kvg_mp_put_str(out, kvg_text(listener->host));
        kvg_mp_put_uint(out, listener->port);
        kvg_mp_put_bool(out, listener->tls);
    }
}

/* A later kvgate may add fields, so each array is read as a whole, and then taken apart. */
static bool enter(kvg_bytes *in, kvg_bytes *fields)
{
    uint32_t count;
    return kvg_mp_read_raw(in, fields) && kvg_mp_read_array(fields, &count);
}

/* These go into protocols' replies, so they have only what a name or an address has. */
static bool read_word(kvg_bytes *in, char *out, size_t size)
{
    kvg_bytes text;
    if (!kvg_mp_read_str(in, &text) || text.size >= size)
        return false;
    kvg_bytes_copy(out, text);
    return strspn(out, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.:-_%") ==
           text.size;
}

bool kvg_node_decode(kvg_bytes *in, kvg_node *out)
{
    memset(out, 0, sizeof *out);
    kvg_bytes node, fields;
    uint32_t count;
    if (!enter(in, &node) || !kvg_mp_read_uint(&node, &out->id) ||
        !kvg_mp_read_bool(&node, &out->in_touch) || !kvg_mp_read_array(&node, &count))
        return false;
    while (out->listener_count < KVG_MIN(count, (uint32_t)KVG_NODE_LISTENERS)) {
        kvg_node_listener *listener = &out->listeners[out->listener_count++];
        uint64_t port;
        if (!enter(&node, &fields) || !read_word(&fields, listener->name, sizeof listener->name) ||
            !read_word(&fields, listener->host, sizeof listener->host) ||
            !kvg_mp_read_uint(&fields, &port) || !kvg_mp_read_bool(&fields, &listener->tls))
            return false;
        listener->port = (uint16_t)port;
    }
    return true;
}

static void put_line(const kvg_node *node, uint64_t position, uint64_t lag_us, bool is_below,
                     kvg_buffer *out)
{
    kvg_mp_put_array(out, LINE_FIELDS);
    kvg_node_encode(node, out);
    kvg_mp_put_uint(out, position);
    kvg_mp_put_uint(out, lag_us);
    kvg_mp_put_bool(out, is_below);
}

void kvg_roster_put(kvg_replication *self, uint64_t position, kvg_buffer *out)
{
    const kvg_standing *standing = &self->standing;
    pthread_mutex_lock(&self->lock);
    kvg_mp_put_array(out, ROSTER_FIELDS);
    kvg_mp_put_uint(out, standing->reign.epoch);
    kvg_mp_put_uint(out, standing->reign.promoted_at_us);
    kvg_mp_put_uint(out, standing->primary_id);
    kvg_mp_put_array(out, 1 + standing->member_count);
    put_line(&self->node, position, self->own_lag_us, false, out);
    for (const kvg_member *at = standing->members; at < standing->members + standing->member_count;
         at++)
        put_line(&at->node, at->position, at->lag_us, at->via != NULL, out);
    pthread_mutex_unlock(&self->lock);
}

bool kvg_roster_send(kvg_replication *self, kvg_stream *to, uint64_t position, kvg_error *err)
{
    kvg_buffer payload = {0};
    kvg_roster_put(self, position, &payload);
    const bool ok = kvg_stream_send(to, KVG_MESSAGE_ROSTER, &payload, err);
    kvg_buffer_free(&payload);
    return ok;
}

/* A listener on every address is reached where its node was. One on another machine's loopback
 * cannot be reached at all, and to try would reach this machine's. */
static void localize(kvg_node *node, const kvg_address *sender, bool is_sender)
{
    kvg_node_listener seen_as = {0};
    kvg_node_address_split(sender->text, &seen_as);
    size_t kept = 0;
    for (size_t i = 0; i < node->listener_count; i++) {
        kvg_node_listener listener = node->listeners[i];
        if (is_sender &&
            (strcmp(listener.host, "0.0.0.0") == 0 || strcmp(listener.host, "::") == 0))
            memcpy(listener.host, seen_as.host, sizeof listener.host);
        const bool is_loopback = strncmp(listener.host, "127.", strlen("127.")) == 0 ||
                                 strcmp(listener.host, "::1") == 0;
        memset(&node->listeners[i], 0, sizeof listener);
        if (!is_loopback || kvg_address_is_loopback(sender))
            memcpy(&node->listeners[kept++], &listener, sizeof listener);
    }
    node->listener_count = kept;
}

bool kvg_roster_read(const kvg_meeting *from, kvg_bytes *in, kvg_roster *out, kvg_error *err)
{
    kvg_bytes roster, fields;
    uint32_t count = 0;
    bool ok = enter(in, &roster) && kvg_mp_read_uint(&roster, &out->reign.epoch) &&
              kvg_mp_read_uint(&roster, &out->reign.promoted_at_us) &&
              kvg_mp_read_uint(&roster, &out->primary_id) && kvg_mp_read_array(&roster, &count) &&
              count > 0 && count <= KVG_MAX_NODES;
    for (out->count = 0; ok && out->count < count; out->count++) {
        kvg_roster_line *line = &out->lines[out->count];
        ok = enter(&roster, &fields) && kvg_node_decode(&fields, &line->node) &&
             kvg_mp_read_uint(&fields, &line->position) &&
             kvg_mp_read_uint(&fields, &line->lag_us) && kvg_mp_read_bool(&fields, &line->is_below);
        if (ok)
            localize(&line->node, &from->socket, out->count == 0);
    }
    return ok || kvg_stream_fail_malformed(&from->stream, err);
}

static const kvg_roster_line *find_line(const kvg_roster *roster, uint64_t id)
{
    for (size_t i = 0; i < roster->count; i++) {
        if (roster->lines[i].node.id == id)
            return &roster->lines[i];
    }
    return NULL;
}

static bool is_later(kvg_replication *self, kvg_reign reign)
{
    pthread_mutex_lock(&self->lock);
    const bool later = kvg_reign_is_later(reign, self->standing.reign);
    pthread_mutex_unlock(&self->lock);
    return later;
}

static void take_line(kvg_replication *self, const kvg_roster_line *line, bool is_sender,
                      kvg_roster_source source)
{
    kvg_member *member = kvg_member_find(self, line->node.id);
    /* Its own word, which comes up through this node, is fresher. */
    if (member == NULL || member->via == NULL || source != KVG_FROM_ABOVE)
        member = kvg_member_note(self, &line->node);
    if (member == NULL)
        return;
    if (member->via == NULL)
        member->position = line->position;
    if (is_sender || line->node.in_touch)
        member->seen_at_us = kvg_time_of_day_us();
    if (source == KVG_FROM_ABOVE) {
        self->news += member->node.in_touch != line->node.in_touch;
        member->node.in_touch = line->node.in_touch;
        member->lag_us = line->lag_us;
    }
}

/* The node above knows of all that this one does, but for those below that have just come. */
static void forget_unlisted(kvg_replication *self, const kvg_roster *roster)
{
    for (size_t i = self->standing.member_count; i-- > 0;) {
        kvg_member *member = &self->standing.members[i];
        if (member->via == NULL && find_line(roster, member->node.id) == NULL)
            kvg_member_forget(self, member);
    }
}

static void take_in(kvg_replication *self, const kvg_roster *roster, kvg_roster_source source)
{
    kvg_standing *standing = &self->standing;
    const bool is_current = !kvg_reign_is_later(standing->reign, roster->reign);
    const kvg_roster_line *own = find_line(roster, standing->id);
    if (source == KVG_FROM_ABOVE && (!is_current || standing->is_primary))
        return;
    for (const kvg_roster_line *line = roster->lines; line < roster->lines + roster->count;
         line++) {
        const bool is_primary = is_current && line->node.id == roster->primary_id;
        if (line == roster->lines || is_primary || source == KVG_FROM_ABOVE ||
            (source == KVG_FROM_BELOW && line->is_below))
            take_line(self, line, line == roster->lines, source);
        if (is_primary && line != own && !standing->is_primary) {
            self->news += standing->primary_id != line->node.id;
            standing->primary_id = line->node.id;
            self->known_position = KVG_MAX(self->known_position, line->position);
        }
    }
    if (source == KVG_FROM_ABOVE) {
        forget_unlisted(self, roster);
        self->is_counted = own != NULL && own->node.in_touch;
        self->own_lag_us = own == NULL ? 0 : own->lag_us;
    }
    kvg_members_publish(self);
}

void kvg_roster_heed(kvg_replication *self, const kvg_roster *roster, kvg_roster_source source)
{
    if (is_later(self, roster->reign)) {
        const kvg_roster_line *primary = find_line(roster, roster->primary_id);
        kvg_error err;
        pthread_mutex_lock(&self->role_lock);
        if (is_later(self, roster->reign) &&
            !kvg_standing_yield(self, roster->reign, primary == NULL ? NULL : &primary->node, &err))
            kvg_log(KVG_LOG_ERROR, "cannot record a promotion: %s", err.message);
        pthread_mutex_unlock(&self->role_lock);
    }
    pthread_mutex_lock(&self->lock);
    const size_t known = self->standing.member_count;
    take_in(self, roster, source);
    const bool has_grown = self->standing.member_count > known;
    pthread_mutex_unlock(&self->lock);
    /* A promotion after a crash must reckon with the newcomer. */
    if (has_grown)
        kvg_standing_try_save(self);
}
