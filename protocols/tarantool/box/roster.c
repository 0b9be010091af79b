#include "protocols/tarantool/box/roster.h"

uint64_t kvg_tnt_new_session_id(kvg_tnt_roster *roster)
{
    pthread_mutex_lock(&roster->lock);
    const uint64_t id = ++roster->last_id;
    pthread_mutex_unlock(&roster->lock);
    return id;
}

bool kvg_tnt_roster_join(kvg_tnt_roster *roster, kvg_tnt_member *member, kvg_error *err)
{
    member->id = kvg_tnt_new_session_id(roster);
    member->key.size = sizeof member->key_bytes;
    memcpy(member->key_bytes, &member->id, sizeof member->id);
    pthread_mutex_lock(&roster->lock);
    const bool joined = kvg_tree_insert(&roster->members, &member->key, err);
    pthread_mutex_unlock(&roster->lock);
    return joined;
}

void kvg_tnt_roster_leave(kvg_tnt_roster *roster, const kvg_tnt_member *member)
{
    pthread_mutex_lock(&roster->lock);
    kvg_tree_remove(&roster->members, kvg_bytes_of(&member->id, sizeof member->id));
    pthread_mutex_unlock(&roster->lock);
}

bool kvg_tnt_roster_find(kvg_tnt_roster *roster, uint64_t id, kvg_tnt_member *out)
{
    pthread_mutex_lock(&roster->lock);
    const kvg_keyed *found = kvg_tree_find(&roster->members, kvg_bytes_of(&id, sizeof id));
    if (found != NULL)
        *out = *KVG_CONTAINER(found, kvg_tnt_member, key);
    pthread_mutex_unlock(&roster->lock);
    return found != NULL;
}

bool kvg_tnt_roster_is_empty(kvg_tnt_roster *roster)
{
    pthread_mutex_lock(&roster->lock);
    const bool empty = roster->members.count == 0;
    pthread_mutex_unlock(&roster->lock);
    return empty;
}
