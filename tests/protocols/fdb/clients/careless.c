/* An application that, from several threads, cancels and destroys things at the worst moments. It
 * checks that every callback runs exactly once, and the sanitizer that nothing leaks. */
#define FDB_API_VERSION 730
#include "protocols/fdb/client/fdb_c.h"

#include <assert.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

enum { THREADS = 3, DATABASES = 30, CALLS = 300, HELD_FUTURES = 64 };

static atomic_long callbacks_due, successes;

static void succeed(fdb_error_t error)
{
    assert(error == 0);
}

static void called_back(FDBFuture *future, void *parameter)
{
    assert(fdb_future_is_ready(future));
    successes += fdb_future_get_error(future) == 0;
    callbacks_due--;
}

static FDBFuture *commit_and_reset(FDBTransaction *tr)
{
    FDBFuture *commit = fdb_transaction_commit(tr);
    succeed(fdb_future_block_until_ready(commit));
    fdb_transaction_reset(tr);
    return commit;
}

/* Returns the call's future, if it has one. */
static FDBFuture *make_some_call(FDBTransaction *tr, unsigned *seed)
{
    const uint8_t key = 'a' + rand_r(seed) % 6, end = 'g', timeout_ms[8] = {2};
    const int number = rand_r(seed) % 4;
    switch (rand_r(seed) % 16) {
    case 0:
        return fdb_transaction_get_range(tr, &key, 1, 0, number - 1, &end, 1, 0, 1, number, 0,
                                         FDB_STREAMING_MODE_WANT_ALL, 1, 0, number % 2);
    case 1:
        return fdb_transaction_watch(tr, &key, 1);
    case 2:
        return fdb_transaction_get_versionstamp(tr);
    case 3:
        return fdb_transaction_get_read_version(tr);
    case 4:
        return fdb_transaction_on_error(tr, 1020);
    case 5:
        return fdb_transaction_commit(tr);
    case 6:
    case 7:
        return commit_and_reset(tr);
    case 8:
        fdb_transaction_set(tr, &key, 1, (const uint8_t *)seed, sizeof *seed);
        return NULL;
    case 9:
        fdb_transaction_atomic_op(tr, &key, 1, &key, 1, FDB_MUTATION_TYPE_ADD);
        return NULL;
    case 10:
        fdb_transaction_clear_range(tr, &key, 1, &end, 1);
        return NULL;
    case 11:
        succeed(fdb_transaction_set_option(tr, FDB_TR_OPTION_TIMEOUT, timeout_ms, 8));
        return NULL;
    case 12:
        (number == 0 ? fdb_transaction_cancel : fdb_transaction_reset)(tr);
        return NULL;
    default:
        return fdb_transaction_get(tr, &key, 1, number == 0);
    }
}

static void replace(FDBFuture **held, FDBFuture *future)
{
    if (*held != NULL)
        fdb_future_destroy(*held);
    *held = future;
    if (future != NULL) {
        callbacks_due++;
        succeed(fdb_future_set_callback(future, called_back, NULL));
    }
}

static void *use_databases(void *seed)
{
    FDBFuture *held[HELD_FUTURES] = {0};
    for (int round = 0; round < DATABASES; round++) {
        FDBDatabase *database;
        FDBTransaction *tr;
        succeed(fdb_create_database(NULL, &database));
        succeed(fdb_database_create_transaction(database, &tr));
        fdb_database_destroy(database);
        for (int call = 0; call < CALLS; call++) {
            FDBFuture *future = make_some_call(tr, seed);
            replace(&held[rand_r(seed) % HELD_FUTURES], future);
        }
        fdb_transaction_destroy(tr);
    }
    for (int i = 0; i < HELD_FUTURES; i++)
        replace(&held[i], NULL);
    return NULL;
}

static void *run_network(void *unused)
{
    succeed(fdb_run_network());
    return NULL;
}

int main(void)
{
    pthread_t network, users[THREADS];
    unsigned seeds[THREADS];
    succeed(fdb_select_api_version(FDB_API_VERSION));
    succeed(fdb_setup_network());
    succeed(pthread_create(&network, NULL, run_network, NULL));
    for (unsigned i = 0; i < THREADS; i++) {
        seeds[i] = i;
        succeed(pthread_create(&users[i], NULL, use_databases, &seeds[i]));
    }
    for (int i = 0; i < THREADS; i++)
        succeed(pthread_join(users[i], NULL));
    succeed(fdb_stop_network());
    succeed(pthread_join(network, NULL));
    assert(callbacks_due == 0 && successes > 100);
    return 0;
}
