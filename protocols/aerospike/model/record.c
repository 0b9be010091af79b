#include "protocols/aerospike/model/record.h"

#include "gateway/base/clock.h"
#include "gateway/base/hash_set.h"
#include "protocols/aerospike/model/particle.h"

enum { SMALLEST_CAPACITY = 4, LARGEST_UNHASHED_CAPACITY = 16, LARGEST_HEADS_BYTES = 4 };

static uint32_t *bucket_of(const kvg_as_record *record, kvg_bytes name)
{
    return &record->buckets[kvg_hash(name, 0) & (record->capacity - 1)];
}

static void link_bin(kvg_as_record *record, uint32_t index)
{
    if (record->buckets == NULL)
        return;
    uint32_t *bucket = bucket_of(record, record->bins[index].name);
    record->bins[index].next = *bucket;
    *bucket = index + 1;
}

static void unlink_bin(kvg_as_record *record, uint32_t index)
{
    if (record->buckets == NULL)
        return;
    uint32_t *link = bucket_of(record, record->bins[index].name);
    while (*link != index + 1)
        link = &record->bins[*link - 1].next;
    *link = record->bins[index].next;
}

static kvg_as_bin *find_bin(const kvg_as_record *record, kvg_bytes name)
{
    const bool hashed = record->buckets != NULL;
    for (uint32_t at = hashed ? *bucket_of(record, name) : record->count; at != 0;
         at = hashed ? record->bins[at - 1].next : at - 1)
        if (kvg_bytes_equal(record->bins[at - 1].name, name))
            return &record->bins[at - 1];
    return NULL;
}

static bool make_room(kvg_as_record *record, uint32_t count, kvg_error *err)
{
    if (count <= record->capacity)
        return true;
    uint32_t capacity = SMALLEST_CAPACITY;
    while (capacity < count)
        capacity *= 2;
    kvg_as_bin *bins = kvg_arena_alloc(record->arena, capacity * sizeof *bins, err);
    uint32_t *buckets = NULL;
    if (bins == NULL || (capacity > LARGEST_UNHASHED_CAPACITY &&
                         (buckets = KVG_NEW(record->arena, uint32_t, capacity, err)) == NULL))
        return false;
    kvg_bytes_copy(bins, kvg_bytes_of(record->bins, record->count * sizeof *bins));
    record->bins = bins;
    record->buckets = buckets;
    record->capacity = capacity;
    for (uint32_t i = 0; i < record->count; i++)
        link_bin(record, i);
    return true;
}

static bool fail_damaged(kvg_error *err)
{
    return kvg_fail(err, KVG_CORRUPT, "a stored value is not an Aerospike record");
}

bool kvg_as_record_open(kvg_bytes stored, kvg_arena *arena, kvg_as_record *out, kvg_error *err)
{
    *out = (kvg_as_record){.arena = arena};
    if (stored.size == 0)
        return true;
    uint32_t parts, count;
    if (!kvg_mp_read_array(&stored, &parts) || !kvg_mp_read_map(&stored, &count) || parts > 2 ||
        count > KVG_AS_MAX_BINS)
        return fail_damaged(err);
    if (!make_room(out, count, err))
        return false;
    for (; out->count < count; out->count++) {
        kvg_as_bin *bin = &out->bins[out->count];
        if (!kvg_mp_read_str(&stored, &bin->name))
            return fail_damaged(err);
        /* The last value of all needs no measuring, which spares a pass over a large map. */
        if (parts == 1 && out->count == count - 1)
            bin->value = stored;
        else if (!kvg_mp_read_raw(&stored, &bin->value))
            return fail_damaged(err);
        link_bin(out, out->count);
    }
    if (parts == 2)
        out->key = stored;
    return true;
}

bool kvg_as_record_encode(const kvg_as_record *record, kvg_arena *arena, kvg_bytes *out,
                          kvg_error *err)
{
    size_t size = LARGEST_HEADS_BYTES + record->key.size;
    for (uint32_t i = 0; i < record->count; i++)
        size += 1 + record->bins[i].name.size + record->bins[i].value.size;
    if (!kvg_as_check_size(size, err))
        return false;
    kvg_buffer stored = kvg_buffer_in(arena);
    kvg_buffer_reserve(&stored, size);
    kvg_mp_put_array(&stored, record->key.size > 0 ? 2 : 1);
    kvg_mp_put_map(&stored, record->count);
    for (uint32_t i = 0; i < record->count; i++) {
        kvg_mp_put_str(&stored, record->bins[i].name);
        kvg_buffer_put(&stored, record->bins[i].value);
    }
    kvg_buffer_put(&stored, record->key);
    return kvg_buffer_finish(&stored, out, err);
}

kvg_bytes kvg_as_record_get(const kvg_as_record *record, kvg_bytes name)
{
    const kvg_as_bin *bin = find_bin(record, name);
    return bin != NULL ? bin->value : (kvg_bytes){0};
}

static void remove_bin(kvg_as_record *record, uint32_t index)
{
    const uint32_t last = --record->count;
    unlink_bin(record, index);
    if (index == last)
        return;
    unlink_bin(record, last);
    record->bins[index] = record->bins[last];
    link_bin(record, index);
}

bool kvg_as_record_set(kvg_as_record *record, kvg_bytes name, kvg_bytes value, kvg_error *err)
{
    kvg_as_bin *bin = find_bin(record, name);
    if (bin != NULL && value.size > 0) {
        bin->value = value;
    } else if (bin != NULL) {
        remove_bin(record, (uint32_t)(bin - record->bins));
    } else if (value.size > 0) {
        if (record->count == KVG_AS_MAX_BINS)
            return kvg_fail(err, KVG_TOO_LARGE, "a record may hold at most %d bins",
                            KVG_AS_MAX_BINS);
        if (!make_room(record, record->count + 1, err))
            return false;
        record->bins[record->count] = (kvg_as_bin){.name = name, .value = value};
        link_bin(record, record->count++);
    }
    return true;
}

void kvg_as_record_clear(kvg_as_record *record)
{
    while (record->count > 0)
        remove_bin(record, record->count - 1);
}

bool kvg_as_record_adopt_key(kvg_as_record *record, const kvg_as_message *request, kvg_error *err)
{
    if (request->key.size == 0)
        return true;
    const uint8_t type = request->key.data[0];
    if (type < KVG_AS_INTEGER || type > KVG_AS_BLOB)
        return kvg_fail(err, KVG_INVALID, "a key must be a number, a string or a blob");
    kvg_bytes key;
    if (!kvg_as_particle_read(type, kvg_bytes_after(request->key, 1), record->arena, &key, err))
        return false;
    if (record->key.size > 0 && !kvg_bytes_equal(record->key, key))
        return kvg_fail_protocol(err, KVG_AS_KEY_MISMATCH, "the record has another stored key");
    record->key = key;
    return true;
}

bool kvg_as_record_save(const kvg_as_record *record, uint32_t ttl, kvg_edit_call *call,
                        kvg_error *err)
{
    if (record->count == 0) {
        call->action = KVG_EDIT_DELETE;
        return call->old != NULL || kvg_fail(err, KVG_ABSENT, "there is no such record");
    }
    call->action = KVG_EDIT_PUT;
    call->expiry = ttl == KVG_AS_TTL_DEFAULT ? KVG_EXPIRY_DEFAULT
                   : ttl == KVG_AS_TTL_NEVER ? KVG_EXPIRY_NEVER
                   : ttl == KVG_AS_TTL_KEEP  ? KVG_EXPIRY_KEEP
                                             : call->now_us + ttl * KVG_SECOND_US;
    return kvg_as_record_encode(record, call->arena, &call->value, err);
}

bool kvg_as_check_ttl(uint32_t ttl, kvg_error *err)
{
    return ttl <= KVG_AS_MAX_TTL_S || ttl >= KVG_AS_TTL_KEEP ||
           kvg_fail(err, KVG_INVALID, "a TTL may be at most ten years");
}

uint32_t kvg_as_void_time(const kvg_record *record)
{
    const uint64_t expires_at_s = record->expires_at_us / KVG_SECOND_US;
    return expires_at_s <= KVG_AS_EPOCH_S
               ? record->expires_at_us != 0
               : (uint32_t)KVG_MIN(expires_at_s - KVG_AS_EPOCH_S, UINT32_MAX);
}
