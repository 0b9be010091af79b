#include "gateway/journal/entry.h"

#include "gateway/ir/key.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

enum { MOST_NUMBERS = 13 }; /* In an entry, apart from those of its terms. */

uint32_t kvg_value_checksum(kvg_bytes value)
{
    return (uint32_t)XXH3_64bits(value.data, value.size);
}

size_t kvg_entry_size_bound(const kvg_entry *entry)
{
    size_t size = (MOST_NUMBERS + 2 * entry->term_count) * KVG_KEY_INTEGER_BYTES + entry->key.size;
    for (size_t i = 0; i < entry->term_count; i++)
        size += entry->terms[i].bytes.size;
    return size + (entry->kind == KVG_ENTRY_POINTER ? 0 : entry->record.value.size);
}

static uint8_t *put_number(uint8_t *out, uint64_t number)
{
    return out + kvg_key_encode_uint(out, number);
}

static uint8_t *put_sized(uint8_t *out, kvg_bytes bytes)
{
    return kvg_bytes_copy(put_number(out, bytes.size), bytes);
}

uint8_t *kvg_entry_encode(uint8_t *out, const kvg_entry *entry, uint64_t commit_version)
{
    const kvg_record *record = &entry->record;
    out = put_number(out, entry->kind);
    if (entry->kind == KVG_ENTRY_COMMIT) {
        const bool is_ahead = entry->time_us != 0 && entry->time_us < record->version;
        return put_number(put_number(out, record->version),
                          is_ahead ? record->version - entry->time_us : 0);
    }
    out = put_number(put_number(out, entry->store), entry->table);
    if (entry->kind == KVG_ENTRY_DROP)
        return out;
    out = put_sized(out, entry->key);
    if (entry->kind == KVG_ENTRY_DELETE)
        return out;
    out = put_number(out, entry->term_count);
    for (size_t i = 0; i < entry->term_count; i++)
        out = put_sized(put_number(out, entry->terms[i].index), entry->terms[i].bytes);
    if (entry->kind == KVG_ENTRY_REINDEX)
        return out;
    out = put_number(out, record->version == commit_version ? 0 : record->version);
    out = put_number(put_number(out, record->generation), record->expires_at_us);
    if (entry->kind != KVG_ENTRY_POINTER)
        return put_sized(out, record->value);
    out = put_number(put_number(out, record->value.size), entry->segment_number);
    return put_number(put_number(out, entry->place.offset), entry->place.checksum);
}

void kvg_entry_put(kvg_buffer *out, const kvg_entry *entry, uint64_t commit_version)
{
    uint8_t *room = kvg_buffer_reserve(out, kvg_entry_size_bound(entry));
    if (room != NULL)
        out->size += (size_t)(kvg_entry_encode(room, entry, commit_version) - room);
}

static bool read_small(kvg_bytes *in, uint32_t most, uint32_t *out)
{
    uint64_t number;
    if (!kvg_key_read_uint(in, &number) || number > most)
        return false;
    *out = (uint32_t)number;
    return true;
}

static bool read_sized(kvg_bytes *in, uint32_t most_bytes, kvg_bytes *out)
{
    uint32_t size;
    if (!read_small(in, most_bytes, &size) || size > in->size)
        return false;
    *out = kvg_bytes_of(in->data, size);
    *in = kvg_bytes_after(*in, size);
    return true;
}

static bool read_record(kvg_bytes *in, uint64_t commit_version, kvg_entry *out)
{
    kvg_record *record = &out->record;
    if (!kvg_key_read_uint(in, &record->version) ||
        !read_small(in, UINT32_MAX, &record->generation) ||
        !kvg_key_read_uint(in, &record->expires_at_us))
        return false;
    if (record->version == 0)
        record->version = commit_version;
    if (out->kind != KVG_ENTRY_POINTER)
        return read_sized(in, KVG_MAX_VALUE_BYTES, &record->value);
    uint32_t size;
    if (!read_small(in, KVG_MAX_VALUE_BYTES, &size))
        return false;
    record->value.size = size;
    return read_small(in, UINT32_MAX, &out->segment_number) &&
           read_small(in, UINT32_MAX, &out->place.offset) &&
           read_small(in, UINT32_MAX, &out->place.checksum);
}

static bool malformed(kvg_error *err)
{
    return kvg_fail(err, KVG_CORRUPT, "malformed entry");
}

bool kvg_entry_decode(kvg_bytes *in, uint64_t *commit_version, kvg_arena *arena, kvg_entry *out,
                      kvg_error *err)
{
    uint32_t kind, term_count;
    if (!read_small(in, KVG_ENTRY_DROP, &kind) || kind < KVG_ENTRY_COMMIT)
        return malformed(err);
    *out = (kvg_entry){.kind = kind};
    if (kind == KVG_ENTRY_COMMIT) {
        uint64_t ahead_us;
        if (!kvg_key_read_uint(in, &out->record.version) || !kvg_key_read_uint(in, &ahead_us))
            return malformed(err);
        out->time_us = out->record.version - ahead_us;
        *commit_version = out->record.version;
        return true;
    }
    if (!read_small(in, UINT32_MAX, &out->store) || !kvg_key_read_uint(in, &out->table) ||
        (kind != KVG_ENTRY_DROP && !read_sized(in, KVG_MAX_KEY_BYTES, &out->key)))
        return malformed(err);
    if (kind == KVG_ENTRY_DROP || kind == KVG_ENTRY_DELETE)
        return true;

    if (!read_small(in, KVG_MAX_TERMS, &term_count))
        return malformed(err);
    kvg_term *terms = KVG_NEW(arena, kvg_term, term_count, err);
    if (terms == NULL)
        return false;
    for (size_t i = 0; i < term_count; i++) {
        if (!read_small(in, UINT32_MAX, &terms[i].index) ||
            !read_sized(in, KVG_MAX_TERM_BYTES, &terms[i].bytes))
            return malformed(err);
    }
    out->terms = terms;
    out->term_count = term_count;
    return kind == KVG_ENTRY_REINDEX || read_record(in, *commit_version, out) || malformed(err);
}

bool kvg_entries_count(kvg_bytes in, uint64_t *count, kvg_error *err)
{
    kvg_arena arena = {0};
    kvg_entry entry;
    uint64_t version = 0;
    bool ok = true;
    for (; ok && in.size > 0; *count += ok)
        ok = kvg_entry_decode(&in, &version, &arena, &entry, err);
    kvg_arena_free(&arena);
    return ok;
}
