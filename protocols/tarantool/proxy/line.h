/* line.h: one client's session on the server. Requests go as they come, and a fiber relays the
 * replies while any are due. Everything is on the client's loop. */
#pragma once

#include "gateway/base/hash_set.h"
#include "gateway/engine/upstream.h"
#include "gateway/net/link.h"
#include "protocols/tarantool/client.h"
#include "protocols/tarantool/wire/client.h"

/* Who to be on the server. */
typedef struct {
    kvg_bytes user;        /* Empty for the store's own. */
    const uint8_t *secret; /* NULL for `guest`. */
} kvg_tnt_identity;

/* It lasts as long as its client, through any number of connections. */
typedef struct kvg_tnt_line {
    kvg_tnt_client *client;
    kvg_store *store;
    struct kvg_tnt_line *next;
    kvg_link *link;
    bool is_own_user; /* The link is not the store's user's. */
    /* The server's, as last heard, and when the catalog was last brought up to date. */
    uint64_t schema_version, pulled_version;
    kvg_tree watches; /* Of the keys that the client watches there. They outlast a release. */

    /* The rest is line.c's. */
    kvg_session *session; /* The reader's. */
    kvg_hold hold;
    kvg_buffer pending;
    size_t first_pending;
    uint32_t pending_count, readers;
    kvg_tree streams; /* Those that have, or may have, a transaction. */
    size_t transactions;
    kvg_visit transactions_visit;
    kvg_timer tick;
    uint64_t heard_us;
    bool has_pinged, is_draining, is_released;
} kvg_tnt_line;

/* NULL if memory runs out. */
kvg_tnt_line *kvg_tnt_line_new(kvg_tnt_client *client, kvg_store *store, kvg_error *err);
void kvg_tnt_line_free(kvg_tnt_line *line);

/* Outside a visit: parks until it can take another request. */
void kvg_tnt_line_await_room(kvg_tnt_line *line);
bool kvg_tnt_line_has_room(const kvg_tnt_line *line);
/* Whether it can be used as it is, by this identity. */
bool kvg_tnt_line_is_ready(const kvg_tnt_line *line, kvg_tnt_identity who);
/* Connects anew, once the replies that are due have come. A refused login is KVG_PROTOCOL. */
bool kvg_tnt_line_connect(kvg_tnt_line *line, kvg_tnt_identity who, kvg_error *err);

/* Queues the request, and takes its visit. If it `translates`, the server's schema version is left
 * out of both it and its reply. Then flush. */
bool kvg_tnt_line_send(kvg_tnt_line *line, const kvg_tnt_request *request, kvg_bytes packet,
                       bool translates, kvg_visit *visit, kvg_error *err);
void kvg_tnt_line_flush(kvg_tnt_line *line);

/* Ends the session. Requests that are due fail. If it had transactions, or watches that are not
 * `released` to the gateway, the client's connection ends too. Does not park. */
void kvg_tnt_line_drop(kvg_tnt_line *line, bool released);
void kvg_tnt_line_forget_watches(kvg_tnt_line *line);

/* A call that has kept its caller waiting for this long is noted in its slot of `slow_calls`. */
enum { KVG_TNT_SLOW_US = 50 * 1000 };

static inline uint32_t kvg_tnt_slow_slot(kvg_bytes text)
{
    return (uint32_t)(kvg_hash(text, 0) % KVG_TNT_SLOW_CALL_SLOTS);
}

static inline bool kvg_tnt_is_call(uint32_t type)
{
    return type == KVG_TNT_CALL || type == KVG_TNT_CALL_16 || type == KVG_TNT_EVAL;
}
