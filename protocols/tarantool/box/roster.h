/* roster.h: the connections that are open, by the ids that box.session gives them. Any thread. */
#pragma once

#include "gateway/base/tree.h"
#include "gateway/net/listener.h"

typedef struct {
    pthread_mutex_t lock;
    kvg_tree members;
    uint64_t last_id;
} kvg_tnt_roster;

#define KVG_TNT_ROSTER_INITIALIZER ((kvg_tnt_roster){.lock = PTHREAD_MUTEX_INITIALIZER})

typedef struct {
    uint64_t id;
    int fd;
    kvg_address peer;
    kvg_keyed key;
    uint8_t key_bytes[sizeof(uint64_t)];
} kvg_tnt_member;

/* For a session that is no connection's. */
uint64_t kvg_tnt_new_session_id(kvg_tnt_roster *roster);
/* Gives `member` its id. It stays in place until it leaves, which it may do more than once. */
bool kvg_tnt_roster_join(kvg_tnt_roster *roster, kvg_tnt_member *member, kvg_error *err);
void kvg_tnt_roster_leave(kvg_tnt_roster *roster, const kvg_tnt_member *member);
bool kvg_tnt_roster_find(kvg_tnt_roster *roster, uint64_t id, kvg_tnt_member *out);
bool kvg_tnt_roster_is_empty(kvg_tnt_roster *roster);
