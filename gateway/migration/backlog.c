#include "gateway/migration/backlog.h"

#include <stdlib.h>

enum { MOST_BYTES = 256 * 1024 * 1024, OVERHEAD_BYTES = 32 /* Of the allocator and the tree. */ };

static kvg_bytes address_of(const kvg_twin *const *twin)
{
    return kvg_bytes_of(twin, sizeof *twin);
}

static kvg_twin_key decode(const kvg_keyed *entry)
{
    kvg_twin_key key = {.key = kvg_bytes_after(kvg_keyed_bytes(entry), sizeof key.twin)};
    memcpy(&key.twin, entry + 1, sizeof key.twin);
    return key;
}

/* Lent until the next call. */
static kvg_bytes encode(kvg_buffer *out, kvg_twin_key key)
{
    out->size = 0;
    out->failed = false;
    kvg_buffer_put(out, address_of(&(const kvg_twin *){key.twin}));
    kvg_buffer_put(out, key.key);
    return kvg_buffer_bytes(out);
}

bool kvg_backlog_has(kvg_backlog *backlog, kvg_twin_key key)
{
    return kvg_tree_find(&backlog->keys, encode(&backlog->scratch, key)) != NULL;
}

bool kvg_backlog_add(kvg_backlog *backlog, kvg_twin_key key)
{
    if (kvg_backlog_has(backlog, key) || backlog->scratch.failed)
        return !backlog->scratch.failed;
    const kvg_bytes bytes = kvg_buffer_bytes(&backlog->scratch);
    kvg_keyed *entry = backlog->bytes < MOST_BYTES ? malloc(sizeof *entry + bytes.size) : NULL;
    if (entry == NULL)
        return false;
    kvg_keyed_set(entry, bytes, (kvg_bytes){0});
    if (backlog->keys.count == 0) {
        backlog->sweep_began_us = backlog->whole_as_of_us = kvg_monotonic_us();
        backlog->next.size = 0;
    }
    kvg_error no_memory;
    if (!kvg_tree_insert(&backlog->keys, entry, &no_memory)) {
        free(entry);
        return false;
    }
    backlog->bytes += OVERHEAD_BYTES + bytes.size;
    return true;
}

size_t kvg_backlog_peek(kvg_backlog *backlog, kvg_twin_key *out, size_t most)
{
    kvg_tree_cursor cursor = kvg_tree_seek(&backlog->keys, kvg_buffer_bytes(&backlog->next));
    const kvg_keyed *entry = kvg_tree_next(&cursor);
    if (entry == NULL) {
        backlog->whole_as_of_us = backlog->sweep_began_us;
        backlog->sweep_began_us = kvg_monotonic_us();
        cursor = kvg_tree_seek(&backlog->keys, (kvg_bytes){0});
        entry = kvg_tree_next(&cursor);
    }
    size_t count = 0;
    for (; entry != NULL && count < most; entry = kvg_tree_next(&cursor))
        out[count++] = decode(entry);
    return count;
}

static void remove_entry(kvg_backlog *backlog, kvg_bytes bytes)
{
    backlog->bytes -= OVERHEAD_BYTES + bytes.size;
    free(kvg_tree_remove(&backlog->keys, bytes));
}

void kvg_backlog_pass_over(kvg_backlog *backlog, kvg_twin_key peeked)
{
    encode(&backlog->next, peeked);
    kvg_buffer_put_byte(&backlog->next, 0);
}

void kvg_backlog_pop(kvg_backlog *backlog, const kvg_twin_key *peeked, size_t count)
{
    if (count == 0)
        return;
    kvg_backlog_pass_over(backlog, peeked[count - 1]);
    for (const kvg_twin_key *at = peeked; at < peeked + count; at++)
        remove_entry(backlog,
                     kvg_bytes_of(at->key.data - sizeof at->twin, sizeof at->twin + at->key.size));
}

static const kvg_keyed *first_of(const kvg_backlog *backlog, const kvg_twin *twin)
{
    kvg_tree_cursor cursor = kvg_tree_seek(&backlog->keys, address_of(&twin));
    const kvg_keyed *entry = kvg_tree_next(&cursor);
    return entry != NULL && decode(entry).twin == twin ? entry : NULL;
}

bool kvg_backlog_has_twin(const kvg_backlog *backlog, const kvg_twin *twin)
{
    return first_of(backlog, twin) != NULL;
}

void kvg_backlog_forget_twin(kvg_backlog *backlog, const kvg_twin *twin)
{
    for (const kvg_keyed *entry; (entry = first_of(backlog, twin)) != NULL;)
        remove_entry(backlog, kvg_keyed_bytes(entry));
}

static void free_entry(kvg_keyed *entry)
{
    free(entry);
}

void kvg_backlog_free(kvg_backlog *backlog)
{
    kvg_tree_clear(&backlog->keys, free_entry);
    kvg_buffer_free(&backlog->next);
    kvg_buffer_free(&backlog->scratch);
    *backlog = (kvg_backlog){0};
}
