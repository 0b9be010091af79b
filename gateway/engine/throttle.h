/* throttle.h: slows the guessing of passwords.
 *
 * Each pair of a client's address and a user's name has a debt of time, which a failed login adds
 * to and the clock pays off. Once it is over the allowance, the verdict on every login, right or
 * wrong, waits for it, so that guesses made side by side gain nothing. A wait that would be long is
 * a refusal instead. Other addresses, and other users, are not slowed. */
#pragma once

#include <pthread.h>

#include "gateway/base/bytes.h"

enum {
    KVG_THROTTLE_FAILURE_US = 500 * 1000,
    KVG_THROTTLE_ALLOWANCE_US = 10 * KVG_THROTTLE_FAILURE_US,
    KVG_THROTTLE_LONGEST_WAIT_US = 4 * KVG_THROTTLE_FAILURE_US,
    KVG_THROTTLE_SETS = 1024,
    KVG_THROTTLE_WAYS = 4, /* In a set that is full, the least debt is forgotten. */
};

/* Zeroed is ready. Any thread. */
typedef struct {
    pthread_mutex_t lock;
    struct kvg_debt {
        uint64_t key, paid_at_us;
    } debts[KVG_THROTTLE_SETS][KVG_THROTTLE_WAYS];
} kvg_throttle;

/* False if the login is to be refused whatever its proof. Otherwise it notes a failure, if this is
 * one, and *wait_us is how long to keep the verdict back. */
bool kvg_throttle_pass(kvg_throttle *throttle, kvg_bytes host, kvg_bytes user, bool failed,
                       uint64_t now_us, uint64_t *wait_us);
