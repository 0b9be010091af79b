/* Many FoundationDB clients in one process, through the C API, each with one transaction at a time.
 *
 * Usage: fdb_load CLUSTER_FILE [person-]read|write CLIENTS KEYS MILLISECONDS SEED
 *
 * With 0 milliseconds it takes each key once. Keys have 16 bytes, and values 8 to 100; a person
 * is the tuples ("bench", id) and (a name of 100 letters, 7). It checks every value that it reads,
 * and prints JSON. */
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "protocols/fdb/client/fdb_c.h"

enum { OPERATIONS = 10, KEY_BYTES = 16, LEAST_VALUE_BYTES = 8, MOST_VALUE_BYTES = 100 };

typedef struct client client;

typedef struct {
    client *owner;
    uint64_t key;
} operation;

struct client {
    FDBTransaction *tr;
    unsigned short random[3];
    atomic_int awaited;
    fdb_error_t error;
    operation operations[OPERATIONS];
};

static struct {
    bool writes, has_people;
    uint64_t keys, ends_us;
    _Atomic uint64_t next_key, operations;
    sem_t client_ended;
} run;

static uint64_t now_us(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
}

static void check(fdb_error_t error)
{
    if (error != 0) {
        fprintf(stderr, "%s\n", fdb_get_error(error));
        _Exit(1);
    }
}

typedef struct {
    uint8_t key[KEY_BYTES], value[MOST_VALUE_BYTES + 4];
    int key_size, value_size;
} pair;

static pair pair_of(uint64_t key)
{
    pair made = {.key_size = KEY_BYTES};
    for (uint64_t rest = key, place = KEY_BYTES; place-- > 0; rest /= 10)
        made.key[place] = (uint8_t)('0' + rest % 10);
    if (!run.has_people) {
        memcpy(made.value, &key, sizeof key);
        made.value_size =
            LEAST_VALUE_BYTES + (int)(key % (MOST_VALUE_BYTES - LEAST_VALUE_BYTES + 1));
        return made;
    }
    memset(made.value, 'a', sizeof made.value);
    made.value[0] = 2;
    memcpy(made.value + 1, made.key, KEY_BYTES);
    memcpy(made.value + 1 + MOST_VALUE_BYTES, "\0\x15\7", 3);
    made.value_size = sizeof made.value;

    static const char SUBSPACE[] = "\2bench";
    const int width = key == 0 ? 0 : 8 - __builtin_clzll(key) / 8;
    memcpy(made.key, SUBSPACE, sizeof SUBSPACE);
    made.key_size = sizeof SUBSPACE;
    made.key[made.key_size++] = (uint8_t)(0x14 + width);
    for (int place = width; place-- > 0;)
        made.key[made.key_size++] = (uint8_t)(key >> 8 * place);
    return made;
}

static void begin(client *self);
static void attempt(client *self);

static void reset(FDBFuture *future, void *self)
{
    check(fdb_future_get_error(future));
    fdb_future_destroy(future);
    attempt(self);
}

static void count_down(client *self, fdb_error_t error)
{
    if (error != 0)
        self->error = error;
    if (--self->awaited > 0)
        return;
    if (self->error != 0) {
        check(
            fdb_future_set_callback(fdb_transaction_on_error(self->tr, self->error), reset, self));
        return;
    }
    run.operations += OPERATIONS;
    fdb_transaction_reset(self->tr);
    begin(self);
}

static void committed(FDBFuture *future, void *self)
{
    const fdb_error_t error = fdb_future_get_error(future);
    fdb_future_destroy(future);
    count_down(self, error);
}

static void got(FDBFuture *future, void *argument)
{
    const operation *read = argument;
    fdb_bool_t present;
    const uint8_t *value;
    int size;
    const fdb_error_t error = fdb_future_get_value(future, &present, &value, &size);
    const pair wanted = pair_of(read->key);
    if (error == 0 &&
        (size != wanted.value_size || memcmp(value, wanted.value, (size_t)size) != 0)) {
        fprintf(stderr, "key %llu: wrong value\n", (unsigned long long)read->key);
        _Exit(1);
    }
    fdb_future_destroy(future);
    count_down(read->owner, error);
}

static void attempt(client *self)
{
    self->error = 0;
    self->awaited = run.writes ? 1 : OPERATIONS;
    for (operation *at = self->operations; at < self->operations + OPERATIONS; at++) {
        const pair made = pair_of(at->key);
        if (run.writes)
            fdb_transaction_set(self->tr, made.key, made.key_size, made.value, made.value_size);
        else
            check(fdb_future_set_callback(fdb_transaction_get(self->tr, made.key, made.key_size, 0),
                                          got, at));
    }
    if (run.writes)
        check(fdb_future_set_callback(fdb_transaction_commit(self->tr), committed, self));
}

static void begin(client *self)
{
    const uint64_t first = atomic_fetch_add(&run.next_key, OPERATIONS);
    if (run.ends_us == 0 ? first >= run.keys : first > 0 && now_us() >= run.ends_us) {
        sem_post(&run.client_ended);
        return;
    }
    for (uint64_t i = 0; i < OPERATIONS; i++) {
        const uint64_t key = run.ends_us == 0 ? first + i : (uint64_t)nrand48(self->random);
        self->operations[i] = (operation){self, key % run.keys};
    }
    attempt(self);
}

static void *run_network(void *unused)
{
    check(fdb_run_network());
    return NULL;
}

int main(int argc, char **argv)
{
    enum { MOST_CLIENTS = 1000 };
    static client clients[MOST_CLIENTS];
    const uint64_t count = argc == 7 ? strtoull(argv[3], NULL, 10) : 0;
    if (count == 0 || count > MOST_CLIENTS || (run.keys = strtoull(argv[4], NULL, 10)) == 0) {
        fprintf(stderr,
                "usage: %s CLUSTER_FILE [person-]read|write CLIENTS KEYS MILLISECONDS SEED\n",
                *argv);
        return 2;
    }
    const uint64_t length_us = strtoull(argv[5], NULL, 10) * 1000,
                   seed = strtoull(argv[6], NULL, 10);
    run.writes = strstr(argv[2], "write") != NULL;
    run.has_people = strstr(argv[2], "person") != NULL;
    sem_init(&run.client_ended, 0, 0);

    pthread_t network;
    FDBDatabase *database;
    check(fdb_select_api_version_impl(FDB_LATEST_API_VERSION, FDB_LATEST_API_VERSION));
    check(fdb_setup_network());
    if (pthread_create(&network, NULL, run_network, NULL) != 0)
        return 1;
    check(fdb_create_database(argv[1], &database));

    const uint64_t began_us = now_us();
    run.ends_us = length_us == 0 ? 0 : began_us + length_us;
    for (uint64_t i = 0; i < count; i++) {
        clients[i] = (client){.random = {1, (unsigned short)seed, (unsigned short)i}};
        check(fdb_database_create_transaction(database, &clients[i].tr));
        begin(&clients[i]);
    }
    for (uint64_t i = 0; i < count; i++)
        sem_wait(&run.client_ended);
    printf("{\"operations\": %llu, \"microseconds\": %llu}\n", (unsigned long long)run.operations,
           (unsigned long long)(now_us() - began_us));
    check(fdb_stop_network());
    return pthread_join(network, NULL);
}
