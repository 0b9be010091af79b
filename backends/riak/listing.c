/* A bucket's keys, a page at a time.
 *
 *   cursor = 'i' | continuation        in the `$bucket` index
 *          | 's' | spool's id | offset  in a spool
 *
 * Bitcask has no index. It can only send all the keys at once, which takes a pass over every key of
 * the cluster, so they are spooled, and used only if the list has ended as it should. A spool does
 * not outlast the process: the bucket is then listed again. */
#include <errno.h>
#include <unistd.h>

#include "backends/riak/riak_internal.h"
#include "gateway/base/clock.h"
#include "gateway/net/fiber.h"

enum {
    IN_INDEX = 'i',
    IN_SPOOL = 's',
    SPOOL_CURSOR_BYTES = 1 + 2 * sizeof(uint64_t),
    PAGE_KEYS = 2048, /* Each page is a query of a third of the cluster, so they are large. */
    PAGE_BYTES = 64 * 1024,
    SIZE_BYTES = sizeof(uint32_t),
};

static bool add_key(kvg_listing *listing, kvg_bytes key, kvg_arena *arena, kvg_error *err)
{
    listing->pairs = kvg_arena_extend(arena, listing->pairs, listing->count, sizeof(kvg_pair), err);
    if (listing->pairs != NULL)
        listing->pairs[listing->count++] = (kvg_pair){.key = key};
    return listing->pairs != NULL;
}

/* ---- By the index ---- */

enum { KEYS = 1, NEXT = 3 }; /* RpbIndexResp */

static bool ask_index(kvg_store *store, kvg_bytes collection, kvg_bytes continuation, size_t most,
                      kvg_arena *arena, kvg_riak_pb_message *reply, kvg_error *err)
{
    enum { INDEX = 2, IS_RANGE, EQUAL, MOST = 9, CONTINUATION };
    kvg_buffer request =
        kvg_riak_pb_begin_request(KVG_RIAK_PB_INDEX, collection, (kvg_bytes){0}, arena);
    kvg_riak_pb_put_bytes(&request, INDEX, KVG_LITERAL("$bucket"));
    kvg_riak_pb_put_number(&request, IS_RANGE, false);
    kvg_riak_pb_put_bytes(&request, EQUAL, KVG_LITERAL("_"));
    kvg_riak_pb_put_number(&request, MOST, most);
    if (continuation.size > 0)
        kvg_riak_pb_put_bytes(&request, CONTINUATION, continuation);
    return kvg_riak_pb_ask(store, &request, "b-b", reply, err);
}

static bool lacks_indexes(const kvg_error *err)
{
    return err->code == KVG_PROTOCOL && strstr(err->message, "indexes_not_supported") != NULL;
}

bool kvg_riak_upstream_has_indexes(kvg_store *store, kvg_bytes collection, kvg_arena *arena,
                                   bool *out, kvg_error *err)
{
    *out = ask_index(store, collection, (kvg_bytes){0}, 1, arena, &(kvg_riak_pb_message){0}, err);
    return *out || lacks_indexes(err);
}

static bool page_index(kvg_store *store, kvg_bytes collection, kvg_bytes continuation,
                       kvg_listing *listing, kvg_arena *arena, kvg_error *err)
{
    kvg_riak_pb_message reply;
    if (!ask_index(store, collection, continuation, PAGE_KEYS, arena, &reply, err))
        return kvg_riak_pb_lacks_type(err);
    for (kvg_bytes rest = reply.encoded, key; kvg_riak_pb_next(&rest, KEYS, &key);)
        if (!add_key(listing, key, arena, err))
            return false;
    listing->more = kvg_riak_pb_bytes(&reply, NEXT).size > 0;
    kvg_buffer cursor = kvg_buffer_in(arena);
    kvg_buffer_put_byte(&cursor, IN_INDEX);
    kvg_buffer_put(&cursor, kvg_riak_pb_bytes(&reply, NEXT));
    return kvg_buffer_finish(&cursor, &listing->cursor, err);
}

/* ---- By a spool ---- */

typedef struct {
    kvg_riak_spool *spool;
    kvg_buffer keys;
    uint64_t offset; /* Of a read. */
    int failure;
} spooling;

void kvg_riak_spool_close(kvg_riak_spool *spool)
{
    if (spool->file != NULL)
        fclose(spool->file);
    *spool = (kvg_riak_spool){0};
}

static void write_keys(void *argument)
{
    spooling *self = argument;
    kvg_riak_spool *spool = self->spool;
    if (spool->file == NULL)
        spool->file = tmpfile();
    if (spool->file == NULL ||
        fwrite(self->keys.data, 1, self->keys.size, spool->file) != self->keys.size ||
        fflush(spool->file) != 0)
        self->failure = errno;
    spool->size_bytes += self->keys.size;
    self->keys.size = 0;
}

static void read_keys(void *argument)
{
    spooling *self = argument;
    const ssize_t size =
        pread(fileno(self->spool->file), self->keys.data, self->keys.size, (off_t)self->offset);
    if (size != (ssize_t)self->keys.size)
        self->failure = size < 0 ? errno : EIO;
}

static bool use_file(spooling *self, void (*blocking)(void *argument), kvg_error *err)
{
    if (self->keys.failed)
        return kvg_fail_memory(err);
    kvg_fiber_offload(blocking, self);
    return self->failure == 0 ||
           kvg_fail_system(err, self->failure, "cannot keep a list of keys in a temporary file");
}

static bool spool_key(void *context, kvg_bytes key, kvg_error *err)
{
    spooling *self = context;
    if (key.size > KVG_MAX_KEY_BYTES)
        return kvg_fail(err, KVG_TOO_LARGE, "a key may have %d bytes", KVG_MAX_KEY_BYTES);
    kvg_buffer_put_be32(&self->keys, (uint32_t)key.size);
    kvg_buffer_put(&self->keys, key);
    return self->keys.size < PAGE_BYTES || use_file(self, write_keys, err);
}

static bool fill_spool(kvg_store *store, kvg_bytes collection, kvg_riak_spool *spool,
                       kvg_arena *arena, kvg_error *err)
{
    kvg_riak_spool_close(spool);
    spooling self = {spool, .keys = kvg_buffer_in(arena)};
    kvg_buffer_reserve(&self.keys, PAGE_BYTES);
    if (getentropy(&spool->id, sizeof spool->id) != 0)
        return kvg_fail_system(err, errno, "cannot name a list of keys");
    if (kvg_riak_pb_list(store, collection, spool_key, &self, arena, err) &&
        use_file(&self, write_keys, err))
        return true;
    kvg_riak_spool_close(spool);
    return false;
}

static bool page_spool(kvg_riak_spool *spool, uint64_t offset, kvg_listing *listing,
                       kvg_arena *arena, kvg_error *err)
{
    spooling self = {spool, kvg_buffer_in(arena), offset, 0};
    kvg_buffer_extend(&self.keys, KVG_MIN(spool->size_bytes - offset, (uint64_t)PAGE_BYTES));
    if (!use_file(&self, read_keys, err))
        return false;
    for (kvg_bytes rest = kvg_buffer_bytes(&self.keys);
         rest.size >= SIZE_BYTES && kvg_load_be32(rest.data) <= rest.size - SIZE_BYTES;) {
        const kvg_bytes key = kvg_bytes_of(rest.data + SIZE_BYTES, kvg_load_be32(rest.data));
        if (!add_key(listing, key, arena, err))
            return false;
        rest = kvg_bytes_after(rest, SIZE_BYTES + key.size);
        offset += SIZE_BYTES + key.size;
    }
    kvg_buffer cursor = kvg_buffer_in(arena);
    kvg_buffer_put_byte(&cursor, IN_SPOOL);
    kvg_buffer_put_be64(&cursor, spool->id);
    kvg_buffer_put_be64(&cursor, offset);
    listing->more = offset < spool->size_bytes;
    if (!listing->more)
        kvg_riak_spool_close(spool);
    return kvg_buffer_finish(&cursor, &listing->cursor, err);
}

static bool is_in_spool(kvg_bytes cursor)
{
    return cursor.data != NULL && cursor.size > 0 && cursor.data[0] == IN_SPOOL;
}

static bool list_by_spool(kvg_store *store, kvg_bytes collection, kvg_listing *listing,
                          kvg_arena *arena, kvg_error *err)
{
    kvg_riak_spool *spools = ((kvg_riak_upstream *)store)->spools;
    const kvg_bytes cursor = listing->cursor;
    const bool resumes = cursor.size == SPOOL_CURSOR_BYTES && is_in_spool(cursor);
    /* A listing may be given up with no word, so the spool that has waited longest is reused. */
    kvg_riak_spool *oldest = spools;
    for (kvg_riak_spool *at = spools; at < spools + KVG_RIAK_SPOOLS; at++) {
        if (resumes && at->file != NULL && at->id == kvg_load_be64(cursor.data + 1)) {
            at->used_us = kvg_monotonic_us();
            return page_spool(at, kvg_load_be64(cursor.data + 1 + sizeof at->id), listing, arena,
                              err);
        }
        oldest = at->used_us < oldest->used_us ? at : oldest;
    }
    if (!fill_spool(store, collection, oldest, arena, err))
        return false;
    oldest->used_us = kvg_monotonic_us();
    return page_spool(oldest, 0, listing, arena, err);
}

bool kvg_riak_upstream_list(kvg_store *store, const kvg_subject *subject, kvg_listing *listing,
                            kvg_arena *arena, kvg_error *err)
{
    const kvg_bytes cursor = listing->cursor;
    *listing = (kvg_listing){.cursor = cursor};
    const bool is_spooled = is_in_spool(cursor);
    const kvg_bytes continuation = kvg_bytes_after(cursor, KVG_MIN(cursor.size, (size_t)1));
    return (!is_spooled && page_index(store, subject->name, continuation, listing, arena, err)) ||
           ((is_spooled || lacks_indexes(err)) &&
            list_by_spool(store, subject->name, listing, arena, err)) ||
           kvg_fail(err, err->code == KVG_PROTOCOL ? KVG_UNAVAILABLE : err->code,
                    "cannot list %.*s: %s", KVG_PRINT(subject->name), err->message);
}
