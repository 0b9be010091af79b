/* feed.h: tells clients' caches what to drop, as lines of JSON.
 *
 *   {"name": ..., "version": ..., "date": ..., "tags": [...]}   a thing has changed
 *   {"reset": true}                                             anything may have
 *   {"position": ..., "clock": ...}                             that is all so far
 *   {"position": ..., "end": true}                              ask again, after that position
 *
 * 1. A write is not answered until its line is with the kernel, for each stream that has said "that
 *    is all". So a client that reads what its socket has, just before it uses its cache, needs
 *    neither a thread nor a round trip.
 * 2. A stream ends once it has sent as much as a socket is sure to hold. So a client that is not
 *    reading holds no writer up, and always finds that the stream has ended.
 * 3. A line may come before its write is durable, so it shows nothing of a value. */
#pragma once

#include "gateway/engine/session.h"
#include "gateway/net/http.h"

typedef struct kvg_feed kvg_feed;

/* Both block. The second is for when no client is left. */
bool kvg_feed_open(kvg_engine *engine, kvg_feed **out, kvg_error *err);
void kvg_feed_close(kvg_feed *feed);
/* Ends all streams, and refuses new ones. Any thread. */
void kvg_feed_interrupt(kvg_feed *feed);

/* Answers with the stream of a collection, from the position `after`, which may be empty. Fails
 * only if it has sent nothing. The session must not have entered. */
bool kvg_feed_serve(kvg_feed *feed, kvg_session *session, kvg_bytes collection, kvg_bytes after,
                    kvg_http_request *request, kvg_error *err);
