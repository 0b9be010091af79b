#include "protocols/fdb/client/future.h"

#include <semaphore.h>
#include <stdlib.h>

typedef struct {
    kvg_fdb_job job;
    FDBFuture *future;
    FDBCallback callback;
    void *parameter;
} subscription;

void *kvg_fdb_future_new(size_t size_bytes)
{
    FDBFuture *future = calloc(1, size_bytes);
    if (future == NULL)
        kvg_fdb_out_of_memory();
    atomic_init(&future->references, 1);
    STAILQ_INIT(&future->callbacks);
    return future;
}

FDBFuture *kvg_fdb_future_ready(fdb_error_t error)
{
    FDBFuture *future = kvg_fdb_future_new(sizeof *future);
    future->error = error;
    atomic_init(&future->ready, true);
    return future;
}

static void free_result(FDBFuture *future)
{
    kvg_buffer_free(&future->bytes);
    free(future->array);
    future->array = NULL;
}

void kvg_fdb_future_release(FDBFuture *future)
{
    if (--future->references == 0) {
        free_result(future);
        free(future);
    }
}

void kvg_fdb_future_finish(FDBFuture *future, fdb_error_t error)
{
    if (future->ready)
        return;
    future->references++; /* Another thread may destroy it as soon as it is ready. */
    future->error = error == 0 && future->bytes.failed ? KVG_FDB_NO_MEMORY : error;
    future->ready = true;
    for (kvg_fdb_job *job; (job = STAILQ_FIRST(&future->callbacks)) != NULL;) {
        STAILQ_REMOVE_HEAD(&future->callbacks, link);
        kvg_fdb_post(job);
    }
    if (future->ended != NULL)
        future->ended(future);
    kvg_fdb_future_release(future);
}

void fdb_future_cancel(FDBFuture *future)
{
    if (future->ready)
        return;
    kvg_fdb_lock();
    kvg_fdb_future_finish(future, KVG_FDB_OPERATION_CANCELLED);
    kvg_fdb_unlock();
}

void fdb_future_destroy(FDBFuture *future)
{
    fdb_future_cancel(future);
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): the caller's reference has kept it until now. */
    kvg_fdb_future_release(future);
}

void fdb_future_release_memory(FDBFuture *future)
{
    kvg_fdb_lock();
    if (future->ready && future->error == 0) {
        free_result(future);
        future->error = KVG_FDB_FUTURE_RELEASED;
    }
    kvg_fdb_unlock();
}

fdb_bool_t fdb_future_is_ready(FDBFuture *future)
{
    return future->ready;
}

static void notify(kvg_fdb_job *job)
{
    subscription *self = KVG_CONTAINER(job, subscription, job);
    self->callback(self->future, self->parameter);
    kvg_fdb_future_release(self->future);
    free(self);
}

fdb_error_t fdb_future_set_callback(FDBFuture *future, FDBCallback callback, void *parameter)
{
    subscription *self = malloc(sizeof *self);
    if (self == NULL)
        return KVG_FDB_NO_MEMORY;
    *self = (subscription){{.run = notify}, future, callback, parameter};
    future->references++;
    kvg_fdb_lock();
    const bool ready = future->ready;
    if (!ready)
        STAILQ_INSERT_TAIL(&future->callbacks, &self->job, link);
    kvg_fdb_unlock();
    if (ready)
        notify(&self->job);
    return 0;
}

static void wake(FDBFuture *future, void *semaphore)
{
    sem_post(semaphore);
}

fdb_error_t fdb_future_block_until_ready(FDBFuture *future)
{
    if (future->ready)
        return 0;
    if (kvg_fdb_on_network_thread())
        return KVG_FDB_BLOCKED_NETWORK_THREAD;
    sem_t semaphore;
    sem_init(&semaphore, 0, 0);
    const fdb_error_t error = fdb_future_set_callback(future, wake, &semaphore);
    while (error == 0 && sem_wait(&semaphore) != 0)
        continue; /* A signal interrupted it. */
    sem_destroy(&semaphore);
    return error;
}

fdb_error_t fdb_future_get_error(FDBFuture *future)
{
    return future->ready ? future->error : KVG_FDB_FUTURE_NOT_READY;
}

fdb_error_t fdb_future_get_int64(FDBFuture *future, int64_t *out)
{
    const fdb_error_t error = fdb_future_get_error(future);
    if (error == 0)
        *out = future->number;
    return error;
}

fdb_error_t fdb_future_get_version(FDBFuture *future, int64_t *out)
{
    return fdb_future_get_int64(future, out);
}

fdb_error_t fdb_future_get_double(FDBFuture *future, double *out)
{
    const fdb_error_t error = fdb_future_get_error(future);
    if (error == 0)
        *out = (double)future->number;
    return error;
}

fdb_error_t fdb_future_get_key(FDBFuture *future, const uint8_t **out_key, int *out_key_length)
{
    const fdb_error_t error = fdb_future_get_error(future);
    if (error == 0) {
        /* Some bindings take a null pointer for a fault, even with no length. */
        *out_key = future->bytes.data != NULL ? future->bytes.data : (const uint8_t *)"";
        *out_key_length = (int)future->bytes.size;
    }
    return error;
}

fdb_error_t fdb_future_get_value(FDBFuture *future, fdb_bool_t *out_present,
                                 const uint8_t **out_value, int *out_value_length)
{
    const fdb_error_t error = fdb_future_get_key(future, out_value, out_value_length);
    if (error == 0)
        *out_present = future->flag;
    return error;
}

static fdb_error_t get_array(FDBFuture *future, void *out_array, int *out_count,
                             fdb_bool_t *out_more)
{
    const fdb_error_t error = fdb_future_get_error(future);
    if (error == 0) {
        memcpy(out_array, &future->array, sizeof future->array);
        *out_count = (int)future->number;
        *out_more = future->flag;
    }
    return error;
}

fdb_error_t fdb_future_get_keyvalue_array(FDBFuture *future, const FDBKeyValue **out_rows,
                                          int *out_count, fdb_bool_t *out_more)
{
    return get_array(future, out_rows, out_count, out_more);
}

fdb_error_t fdb_future_get_mappedkeyvalue_array(FDBFuture *future,
                                                const FDBMappedKeyValue **out_rows, int *out_count,
                                                fdb_bool_t *out_more)
{
    return get_array(future, out_rows, out_count, out_more);
}

fdb_error_t fdb_future_get_key_array(FDBFuture *future, const FDBKey **out_keys, int *out_count)
{
    return get_array(future, out_keys, out_count, &(fdb_bool_t){0});
}

fdb_error_t fdb_future_get_string_array(FDBFuture *future, const char ***out_strings,
                                        int *out_count)
{
    return get_array(future, out_strings, out_count, &(fdb_bool_t){0});
}
