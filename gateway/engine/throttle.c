#include "gateway/engine/throttle.h"

#include "gateway/base/hash_set.h"

bool kvg_throttle_pass(kvg_throttle *throttle, kvg_bytes host, kvg_bytes user, bool failed,
                       uint64_t now_us, uint64_t *wait_us)
{
    const uint64_t key = kvg_hash(user, kvg_hash(host, 0));
    struct kvg_debt *set = throttle->debts[key % KVG_THROTTLE_SETS], *own = set;
    pthread_mutex_lock(&throttle->lock);
    for (size_t i = 1; i < KVG_THROTTLE_WAYS && own->key != key; i++) {
        if (set[i].key == key || set[i].paid_at_us < own->paid_at_us)
            own = &set[i];
    }
    const uint64_t debt_us = own->key == key ? KVG_MAX(own->paid_at_us, now_us) - now_us : 0;
    *wait_us = debt_us - KVG_MIN(debt_us, (uint64_t)KVG_THROTTLE_ALLOWANCE_US);
    const bool passes = *wait_us <= KVG_THROTTLE_LONGEST_WAIT_US;
    if (passes && failed)
        *own = (struct kvg_debt){key, now_us + debt_us + KVG_THROTTLE_FAILURE_US};
    pthread_mutex_unlock(&throttle->lock);
    return passes;
}
