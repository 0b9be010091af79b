/* backlog.h: the keys that have been written and not yet followed. It holds keys and not values, so
 * a key that is written a million times is followed once. One fiber uses it. */
#pragma once

#include "gateway/engine/twin.h"

/* A key of a twin's collection. */
typedef struct {
    kvg_twin *twin;
    kvg_bytes key;
} kvg_twin_key;

/* Zeroed is empty. */
typedef struct {
    kvg_tree keys; /* Each after its twin's address. */
    size_t bytes;
    kvg_buffer next; /* Where the sweep goes on from. */
    kvg_buffer scratch;
    uint64_t sweep_began_us;
    uint64_t whole_as_of_us; /* Nothing in it was written before this, on the monotonic clock. */
} kvg_backlog;

/* False if there is no room. */
bool kvg_backlog_add(kvg_backlog *backlog, kvg_twin_key key);
bool kvg_backlog_has(kvg_backlog *backlog, kvg_twin_key key);
bool kvg_backlog_has_twin(const kvg_backlog *backlog, const kvg_twin *twin);

/* Lends up to `most` keys, in order, going round the backlog so that none starves. */
size_t kvg_backlog_peek(kvg_backlog *backlog, kvg_twin_key *out, size_t most);
/* Makes the next peek begin after this one of those. */
void kvg_backlog_pass_over(kvg_backlog *backlog, kvg_twin_key peeked);
/* Removes the first `count` of those, which ends the loan. */
void kvg_backlog_pop(kvg_backlog *backlog, const kvg_twin_key *peeked, size_t count);

void kvg_backlog_forget_twin(kvg_backlog *backlog, const kvg_twin *twin);
/* Leaves it empty and usable. */
void kvg_backlog_free(kvg_backlog *backlog);
