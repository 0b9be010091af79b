#include "protocols/things/feed.h"

#include <inttypes.h>
#include <stdlib.h>

#include "gateway/base/text.h"
#include "gateway/engine/access.h"
#include "gateway/engine/observer.h"
#include "gateway/net/fiber.h"
#include "protocols/things/model/index.h"

enum {
    KEPT_LINES = 65536,
    KEPT_BYTES = 16 * 1024 * 1024,
    MOST_TAGS = 64,
    MOST_STREAMS = 4096,
    STREAM_BYTES = 24 * 1024,
    PIECE_BYTES = 8 * 1024,
    HEARTBEAT_US = 1000 * 1000,
    LONGEST_SETTLING_US = 5 * 1000 * 1000,
};

typedef struct {
    size_t collection_size, size;
    uint8_t bytes[]; /* The collection's name, then the line. */
} line;

/* A fiber that waits under the feed's lock. */
typedef struct {
    kvg_timer timer;
    kvg_feed *feed;
    kvg_fiber *parked;
    bool is_late;
} sleeper;

typedef struct stream {
    sleeper sleeper;
    kvg_bytes collection;
    uint64_t taken, sent; /* The positions up to which lines are. */
    uint64_t due;         /* The position after its collection's last line. */
    size_t sent_bytes;
    bool is_awaited; /* By writers, since its client takes it to be up to date. */
    bool must_end;
    LIST_ENTRY(stream) link;
} stream;

typedef struct writer {
    sleeper sleeper;
    LIST_ENTRY(writer) link;
} writer;

struct kvg_feed {
    kvg_observer observer;
    kvg_engine *engine;
    uint32_t epoch;        /* Tells its positions from those of any other gateway, or run. */
    atomic_bool is_wanted; /* Someone has asked for a stream. */

    pthread_mutex_t lock; /* For all below. It is taken under the commit lock. */
    uint64_t first, end;  /* The positions of `lines`, which is a ring. */
    size_t bytes;
    LIST_HEAD(, stream) streams;
    size_t stream_count;
    LIST_HEAD(, writer) writers;
    bool is_stopping;
    kvg_buffer text, scratch;
    line *lines[KEPT_LINES];
};

/* ---- Waiting, under the lock ---- */

static void wake(sleeper *self)
{
    if (self->parked != NULL)
        kvg_fiber_wake(self->parked);
    self->parked = NULL;
}

static void ring(kvg_timer *timer)
{
    sleeper *self = (sleeper *)timer;
    pthread_mutex_lock(&self->feed->lock);
    self->is_late = true;
    wake(self);
    pthread_mutex_unlock(&self->feed->lock);
}

static void set_alarm(sleeper *self, kvg_feed *feed, uint64_t delay_us)
{
    self->timer.fire = ring;
    self->feed = feed;
    self->is_late = false;
    kvg_timer_start(&self->timer, delay_us);
}

static void doze(sleeper *self)
{
    self->parked = kvg_fiber_self();
    pthread_mutex_unlock(&self->feed->lock);
    kvg_fiber_park();
    pthread_mutex_lock(&self->feed->lock);
}

static void wake_writers(kvg_feed *feed)
{
    for (writer *at = LIST_FIRST(&feed->writers); at != NULL; at = LIST_NEXT(at, link))
        wake(&at->sleeper);
}

/* ---- The writers' side ---- */

static void forget_first(kvg_feed *feed)
{
    line *oldest = feed->lines[feed->first++ % KEPT_LINES];
    feed->bytes -= oldest->size;
    free(oldest);
}

/* With an empty name, for all. */
static void stir_streams(kvg_feed *feed, kvg_bytes collection)
{
    for (stream *at = LIST_FIRST(&feed->streams); at != NULL; at = LIST_NEXT(at, link)) {
        if (collection.size == 0 || kvg_bytes_equal(at->collection, collection)) {
            at->due = feed->end;
            wake(&at->sleeper);
        }
    }
}

static void forget_all(kvg_feed *feed)
{
    while (feed->first < feed->end)
        forget_first(feed);
    feed->first = ++feed->end;
    stir_streams(feed, (kvg_bytes){0});
}

static void lost_track(kvg_observer *observer)
{
    kvg_feed *feed = (kvg_feed *)observer;
    pthread_mutex_lock(&feed->lock);
    forget_all(feed);
    pthread_mutex_unlock(&feed->lock);
}

typedef struct {
    kvg_buffer *out;
    size_t count;
} tag_list;

static void put_tag(void *context, kvg_bytes field_and_value)
{
    tag_list *tags = context;
    if (tags->count++ > 0)
        kvg_buffer_put_byte(tags->out, ',');
    kvg_text_put_number(tags->out, kvg_equality_tag(field_and_value));
}

/* A thing with too many tags has none, and may then match any query. */
static void put_change(kvg_feed *feed, kvg_bytes name, kvg_bytes value, uint64_t version)
{
    kvg_buffer *out = &feed->text;
    kvg_buffer_put(out, KVG_LITERAL("{\"name\":"));
    kvg_text_put_json_string(out, name);
    kvg_buffer_put(out, KVG_LITERAL(",\"version\":"));
    kvg_text_put_number(out, version);
    kvg_thing thing;
    kvg_error is_deleted;
    if (value.size > 0 && kvg_thing_read(value, &thing, &is_deleted)) {
        kvg_buffer_put(out, KVG_LITERAL(",\"date\":"));
        kvg_text_put_number(out, thing.date_us);
        const size_t untagged = out->size;
        tag_list tags = {out, 0};
        kvg_buffer_put(out, KVG_LITERAL(",\"tags\":["));
        kvg_thing_each_equality(&thing, &feed->scratch, put_tag, &tags);
        kvg_buffer_put_byte(out, ']');
        if (tags.count > MOST_TAGS)
            out->size = untagged;
    }
    kvg_buffer_put(out, KVG_LITERAL("}\n"));
}

static void changed(kvg_observer *observer, kvg_bytes collection, kvg_bytes key, kvg_bytes value,
                    uint64_t version)
{
    kvg_feed *feed = (kvg_feed *)observer;
    /* If no stream is seen here, any that begins later sees the write in what its client reads. */
    atomic_thread_fence(memory_order_seq_cst);
    if (!feed->is_wanted)
        return;
    pthread_mutex_lock(&feed->lock);
    feed->text.size = 0;
    kvg_buffer_put(&feed->text, collection);
    put_change(feed, key, value, version);
    const size_t size = feed->text.size;
    line *added = feed->text.failed || feed->scratch.failed ? NULL : malloc(sizeof *added + size);
    if (added == NULL) {
        kvg_buffer_free(&feed->text);
        kvg_buffer_free(&feed->scratch);
        forget_all(feed);
    } else {
        *added = (line){collection.size, size};
        kvg_bytes_copy(added->bytes, kvg_buffer_bytes(&feed->text));
        while (feed->end - feed->first == KEPT_LINES || feed->bytes + size > KEPT_BYTES)
            forget_first(feed);
        feed->lines[feed->end++ % KEPT_LINES] = added;
        feed->bytes += size;
        stir_streams(feed, collection);
    }
    pthread_mutex_unlock(&feed->lock);
}

static stream *find_laggard(kvg_feed *feed, kvg_bytes collection, uint64_t position)
{
    stream *at = LIST_FIRST(&feed->streams);
    while (at != NULL && !(at->is_awaited && at->sent < KVG_MIN(at->due, position) &&
                           kvg_bytes_equal(at->collection, collection)))
        at = LIST_NEXT(at, link);
    return at;
}

static void settle(kvg_observer *observer, kvg_bytes collection)
{
    kvg_feed *feed = (kvg_feed *)observer;
    if (!feed->is_wanted)
        return;
    writer self = {0};
    pthread_mutex_lock(&feed->lock);
    const uint64_t position = feed->end;
    LIST_INSERT_HEAD(&feed->writers, &self, link);
    for (stream *laggard; (laggard = find_laggard(feed, collection, position)) != NULL;) {
        if (self.sleeper.feed == NULL)
            set_alarm(&self.sleeper, feed, LONGEST_SETTLING_US);
        /* By now its client has missed heartbeats too, and trusts it no longer. */
        if (self.sleeper.is_late) {
            laggard->is_awaited = false;
            laggard->must_end = true;
        } else {
            doze(&self.sleeper);
        }
    }
    LIST_REMOVE(&self, link);
    pthread_mutex_unlock(&feed->lock);
    kvg_timer_stop(&self.sleeper.timer);
}

/* ---- A stream ---- */

/* Under the lock. Returns whether this piece is the last. */
static bool take_piece(kvg_feed *feed, stream *self, kvg_buffer *out)
{
    if (self->taken < feed->first || self->taken > feed->end) {
        kvg_buffer_put(out, KVG_LITERAL("{\"reset\":true}\n"));
        self->taken = feed->end;
    }
    for (; self->taken < feed->end && out->size < PIECE_BYTES; self->taken++) {
        const line *next = feed->lines[self->taken % KEPT_LINES];
        const kvg_bytes bytes = kvg_bytes_of(next->bytes, next->size);
        if (kvg_bytes_equal(kvg_bytes_of(next->bytes, next->collection_size), self->collection))
            kvg_buffer_put(out, kvg_bytes_after(bytes, next->collection_size));
    }
    const bool is_behind = self->taken < feed->end;
    const bool ends = self->must_end || feed->is_stopping ||
                      (is_behind ? self->is_awaited : self->sent_bytes + out->size > STREAM_BYTES);
    if (ends || !is_behind) {
        kvg_buffer_printf(out, "{\"position\":\"%" PRIu32 "-%" PRIu64 "\",", feed->epoch,
                          self->taken);
        if (ends)
            kvg_buffer_put(out, KVG_LITERAL("\"end\":true}\n"));
        else
            kvg_buffer_printf(out, "\"clock\":%" PRIu64 "}\n", kvg_monotonic_us() / 1000);
        self->is_awaited |= !ends;
    }
    self->sent_bytes += out->size;
    return ends;
}

static bool check_access(kvg_session *session, kvg_bytes collection, kvg_error *err)
{
    kvg_session_enter(session);
    const bool ok = kvg_session_require(session, collection, KVG_RIGHT_READ, err) &&
                    kvg_session_check_observed(session, collection, err);
    kvg_session_leave(session);
    return ok;
}

/* Entered and left with the lock. */
static void send_pieces(kvg_feed *feed, stream *self, kvg_session *session,
                        kvg_http_request *request)
{
    kvg_buffer piece = {0};
    set_alarm(&self->sleeper, feed, HEARTBEAT_US);
    for (bool goes_on = true; goes_on;) {
        piece.size = 0;
        goes_on = !take_piece(feed, self, &piece);
        pthread_mutex_unlock(&feed->lock);
        goes_on &= !piece.failed &&
                   kvg_http_stream(request, "application/x-ndjson", kvg_buffer_bytes(&piece));
        pthread_mutex_lock(&feed->lock);
        self->sent = self->taken;
        wake_writers(feed);
        while (goes_on && self->is_awaited && self->due <= self->taken && !self->sleeper.is_late &&
               !feed->is_stopping)
            doze(&self->sleeper);
        /* Other sites' lines are passed over unread, and may be gone by now. */
        if (self->is_awaited && self->due <= self->taken)
            self->taken = feed->end;
        if (goes_on && self->sleeper.is_late) {
            set_alarm(&self->sleeper, feed, HEARTBEAT_US);
            pthread_mutex_unlock(&feed->lock);
            const bool may_go_on = check_access(session, self->collection, &(kvg_error){0});
            pthread_mutex_lock(&feed->lock);
            goes_on = may_go_on;
        }
    }
    kvg_timer_stop(&self->sleeper.timer);
    kvg_buffer_free(&piece);
}

/* 0, which no line has, for one that is not this feed's. */
static uint64_t read_position(const kvg_feed *feed, kvg_bytes text)
{
    uint64_t epoch, position;
    return kvg_text_read_number(kvg_text_cut(&text, '-'), &epoch) && epoch == feed->epoch &&
                   kvg_text_read_number(text, &position)
               ? position
               : 0;
}

bool kvg_feed_serve(kvg_feed *feed, kvg_session *session, kvg_bytes collection, kvg_bytes after,
                    kvg_http_request *request, kvg_error *err)
{
    if (!check_access(session, collection, err))
        return false;
    stream self = {.collection = collection, .taken = read_position(feed, after)};
    feed->is_wanted = true;
    pthread_mutex_lock(&feed->lock);
    const bool has_room = feed->stream_count < MOST_STREAMS;
    if (has_room) {
        LIST_INSERT_HEAD(&feed->streams, &self, link);
        feed->stream_count++;
        send_pieces(feed, &self, session, request);
        feed->stream_count--;
        LIST_REMOVE(&self, link);
        wake_writers(feed);
    }
    pthread_mutex_unlock(&feed->lock);
    if (has_room)
        kvg_http_reply(request, 200, NULL, (kvg_bytes){0});
    return has_room ||
           kvg_fail(err, KVG_UNAVAILABLE, "%d caches are listening already", MOST_STREAMS);
}

/* ---- Its life ---- */

bool kvg_feed_open(kvg_engine *engine, kvg_feed **out, kvg_error *err)
{
    kvg_feed *feed = *out = calloc(1, sizeof *feed);
    if (feed == NULL)
        return kvg_fail_memory(err);
    feed->observer = (kvg_observer){&kvg_things_model, changed, lost_track, settle};
    feed->engine = engine;
    feed->epoch = arc4random();
    feed->first = feed->end = 1;
    pthread_mutex_init(&feed->lock, NULL);
    if (kvg_engine_observe(engine, &feed->observer, err))
        return true;
    free(feed);
    return false;
}

void kvg_feed_interrupt(kvg_feed *feed)
{
    pthread_mutex_lock(&feed->lock);
    feed->is_stopping = true;
    stir_streams(feed, (kvg_bytes){0});
    pthread_mutex_unlock(&feed->lock);
}

void kvg_feed_close(kvg_feed *feed)
{
    /* Without a fiber to tell the engine on, it has to stay. */
    if (!kvg_engine_observe(feed->engine, NULL, &(kvg_error){0}))
        return;
    forget_all(feed);
    kvg_buffer_free(&feed->text);
    kvg_buffer_free(&feed->scratch);
    pthread_mutex_destroy(&feed->lock);
    free(feed);
}
