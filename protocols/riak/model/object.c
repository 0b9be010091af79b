#include "protocols/riak/model/object.h"

#include <stdlib.h>
#include <xxhash.h>

#include "gateway/base/msgpack.h"
#include "protocols/riak/model/refusal.h"

enum { DOT_AND_VALUE_ITEMS = 3, SIBLING_FRAMING_BYTES = 64, DOT_BYTES = 18 };

/* The fields that follow the value, in their stored order. */
#define DETAILS(content)                                                                           \
    {                                                                                              \
        &(content)->type, &(content)->charset, &(content)->encoding, &(content)->metadata,         \
            &(content)->links, &(content)->indexes                                                 \
    }

/* Their places are stored, so the list only grows. */
#define TYPE(text)                                                                                 \
    {                                                                                              \
        (const uint8_t *)(text), sizeof(text) - 1                                                  \
    }
static const kvg_bytes COMMON_TYPES[] = {
    TYPE("application/json"),
    TYPE("application/octet-stream"),
    TYPE("text/plain"),
    TYPE("application/x-erlang-binary"),
    TYPE("application/riak_counter"),
    TYPE("application/riak_set"),
    TYPE("application/riak_gset"),
    TYPE("application/riak_map"),
    TYPE("application/riak_hll"),
};

static bool read_type(kvg_bytes *in, kvg_bytes *out)
{
    if (in->size == 0 || in->data[0] >= KVG_COUNT(COMMON_TYPES))
        return kvg_mp_read_bin(in, out);
    *out = COMMON_TYPES[in->data[0]];
    return kvg_mp_advance(in, 1);
}

static void write_type(kvg_buffer *out, kvg_bytes type)
{
    size_t place = 0;
    while (place < KVG_COUNT(COMMON_TYPES) && !kvg_bytes_equal(type, COMMON_TYPES[place]))
        place++;
    if (place < KVG_COUNT(COMMON_TYPES))
        kvg_mp_put_uint(out, place);
    else
        kvg_mp_put_bin(out, type);
}

static bool read_sibling(kvg_bytes *in, kvg_riak_clock clock, kvg_riak_sibling *out)
{
    kvg_bytes *const details[] = DETAILS(&out->content);
    uint32_t items;
    kvg_mp_item value;
    if (!kvg_mp_read_array(in, &items) || items < DOT_AND_VALUE_ITEMS ||
        items - DOT_AND_VALUE_ITEMS > KVG_COUNT(details) ||
        !kvg_riak_dot_read(in, clock, &out->dot) || !kvg_mp_next(in, &value))
        return false;
    if (value.type == KVG_MP_BIN)
        out->content.value = value.bytes;
    else if (value.type == KVG_MP_NIL)
        out->content.deleted = true;
    else
        return false;
    for (size_t i = 0; i < items - DOT_AND_VALUE_ITEMS; i++)
        if (!(i == 0 ? read_type(in, details[i]) : kvg_mp_read_bin(in, details[i])))
            return false;
    return true;
}

static void write_sibling(kvg_buffer *out, kvg_riak_clock clock, const kvg_riak_sibling *sibling)
{
    const kvg_bytes *const details[] = DETAILS(&sibling->content);
    size_t count = KVG_COUNT(details);
    while (count > 0 && details[count - 1]->size == 0)
        count--;
    kvg_mp_put_array(out, DOT_AND_VALUE_ITEMS + count);
    kvg_riak_dot_write(out, clock, sibling->dot);
    if (sibling->content.deleted)
        kvg_mp_put_nil(out);
    else
        kvg_mp_put_bin(out, sibling->content.value);
    if (count > 0)
        write_type(out, sibling->content.type);
    for (size_t i = 1; i < count; i++)
        kvg_mp_put_bin(out, *details[i]);
}

void kvg_riak_object_write_one(kvg_buffer *out, const kvg_riak_sibling *only)
{
    const kvg_riak_clock clock = {&only->dot, 1};
    kvg_mp_put_array(out, 2);
    kvg_riak_clock_write(out, clock);
    write_sibling(out, clock, only);
}

static size_t most_bytes_of(const kvg_riak_content *content)
{
    const kvg_bytes *const details[] = DETAILS(content);
    size_t size = SIBLING_FRAMING_BYTES + content->value.size;
    for (size_t i = 0; i < KVG_COUNT(details); i++)
        size += details[i]->size;
    return size;
}

static bool fail_corrupt(kvg_error *err)
{
    return kvg_fail(err, KVG_CORRUPT, "the stored value is not a Riak object");
}

bool kvg_riak_object_read(kvg_bytes value, kvg_arena *arena, kvg_riak_object *out, kvg_error *err)
{
    uint32_t items;
    if (!kvg_mp_read_array(&value, &items) || items < 2)
        return fail_corrupt(err);
    if (!kvg_riak_clock_read(&value, arena, &out->clock, err))
        return err->code == KVG_INVALID && fail_corrupt(err);
    out->token = (kvg_bytes){0};
    out->count = items - 1;
    out->siblings = KVG_NEW(arena, kvg_riak_sibling, out->count, err);
    if (out->siblings == NULL)
        return false;
    for (size_t i = 0; i < out->count; i++)
        if (!read_sibling(&value, out->clock, &out->siblings[i]))
            return fail_corrupt(err);
    return true;
}

/* `added` is optional, and follows the object's own siblings. */
static bool write_object(const kvg_riak_object *object, kvg_riak_clock clock,
                         const kvg_riak_sibling *added, kvg_arena *arena, kvg_bytes *value,
                         kvg_error *err)
{
    /* Sized once, so that a large value is copied once. */
    size_t most_bytes =
        (clock.count + 1) * DOT_BYTES + (added ? most_bytes_of(&added->content) : 0);
    for (size_t i = 0; i < object->count; i++)
        most_bytes += most_bytes_of(&object->siblings[i].content);
    kvg_buffer out = kvg_buffer_in(arena);
    kvg_buffer_reserve(&out, most_bytes);
    kvg_mp_put_array(&out, 1 + object->count + (added != NULL));
    kvg_riak_clock_write(&out, clock);
    for (size_t i = 0; i < object->count; i++)
        write_sibling(&out, clock, &object->siblings[i]);
    if (added != NULL)
        write_sibling(&out, clock, added);
    if (out.size > KVG_MAX_VALUE_BYTES)
        return kvg_fail(err, KVG_TOO_LARGE,
                        "an object's siblings may have %d bytes together; resolve them first",
                        KVG_MAX_VALUE_BYTES);
    return kvg_buffer_finish(&out, value, err);
}

bool kvg_riak_object_write(const kvg_riak_object *object, kvg_arena *arena, kvg_bytes *out,
                           kvg_error *err)
{
    return write_object(object, object->clock, NULL, arena, out, err);
}

bool kvg_riak_object_is_live(const kvg_riak_object *object)
{
    for (size_t i = 0; i < object->count; i++)
        if (!object->siblings[i].content.deleted)
            return true;
    return false;
}

bool kvg_riak_link_next(kvg_bytes *links, kvg_riak_link *out)
{
    return kvg_mp_read_bin(links, &out->bucket) && kvg_mp_read_bin(links, &out->key) &&
           kvg_mp_read_bin(links, &out->tag);
}

static int compare_links(const void *left, const void *right)
{
    const kvg_riak_link *a = left;
    const kvg_riak_link *b = right;
    int order = kvg_bytes_compare(a->bucket, b->bucket);
    order = order != 0 ? order : kvg_bytes_compare(a->key, b->key);
    return order != 0 ? order : kvg_bytes_compare(a->tag, b->tag);
}

size_t kvg_riak_links_settle(kvg_riak_link *links, size_t count)
{
    if (count < 2)
        return count;
    qsort(links, count, sizeof *links, compare_links);
    size_t kept = 1;
    for (size_t i = 1; i < count; i++)
        if (compare_links(&links[kept - 1], &links[i]) != 0)
            links[kept++] = links[i];
    return kept;
}

static bool is_wanted(kvg_bytes wanted, kvg_bytes found)
{
    return kvg_bytes_equal(wanted, KVG_LITERAL("_")) || kvg_bytes_equal(wanted, found);
}

bool kvg_riak_object_links(const kvg_riak_object *object, kvg_bytes bucket, kvg_bytes tag,
                           kvg_arena *arena, kvg_riak_link **out, size_t *count, kvg_error *err)
{
    *out = NULL;
    *count = 0;
    for (size_t i = 0; i < object->count; i++) {
        kvg_riak_link link;
        for (kvg_bytes rest = object->siblings[i].content.links;
             kvg_riak_link_next(&rest, &link);) {
            if (!is_wanted(bucket, link.bucket) || !is_wanted(tag, link.tag))
                continue;
            *out = kvg_arena_extend(arena, *out, *count, sizeof link, err);
            if (*out == NULL)
                return false;
            (*out)[(*count)++] = link;
        }
    }
    *count = kvg_riak_links_settle(*out, *count);
    return true;
}

void kvg_riak_object_supersede(kvg_riak_object *object, kvg_riak_clock seen, kvg_riak_policy policy)
{
    if (policy == KVG_RIAK_KEEP_ALL && !kvg_riak_clock_descends(seen, object->clock))
        return;
    size_t kept = 0;
    for (size_t i = 0; policy == KVG_RIAK_KEEP_UNSEEN && i < object->count; i++)
        if (!kvg_riak_clock_covers(seen, object->siblings[i].dot))
            object->siblings[kept++] = object->siblings[i];
    object->count = kept;
}

void kvg_riak_object_pick_latest(kvg_riak_object *object)
{
    if (object->count > 1) {
        object->siblings += object->count - 1;
        object->count = 1;
    }
}

bool kvg_riak_object_load(const kvg_edit_call *call, kvg_riak_object *out, kvg_error *err)
{
    *out = (kvg_riak_object){0};
    return call->old == NULL || kvg_riak_object_read(call->old->value, call->arena, out, err);
}

uint64_t kvg_riak_object_actor(const kvg_riak_object *object, const kvg_edit_call *call)
{
    kvg_riak_dot latest = {0};
    for (size_t i = 0; i < object->clock.count; i++)
        if (!(object->clock.dots[i].actor & KVG_RIAK_FOREIGN) &&
            kvg_riak_dot_is_later(object->clock.dots[i], latest))
            latest = object->clock.dots[i];
    /* An earlier life of this key began at an earlier time, so it had another sum. */
    return latest.counter != 0
               ? latest.actor
               : (XXH3_64bits(call->key.data, call->key.size) + call->now_us) & ~KVG_RIAK_FOREIGN;
}

bool kvg_riak_object_store(const kvg_riak_object *object, const kvg_riak_content *content,
                           kvg_edit_call *call, kvg_error *err)
{
    if (object->count >= KVG_RIAK_MAX_SIBLINGS)
        return kvg_fail_protocol(err, KVG_RIAK_FAILED, "{too_many_siblings,%zu}",
                                 object->count + 1);
    if (content->value.size > KVG_RIAK_MAX_VALUE_BYTES)
        return kvg_fail(err, KVG_TOO_LARGE, "a value may have %d bytes, and this one has %zu",
                        KVG_RIAK_MAX_VALUE_BYTES, content->value.size);
    kvg_riak_clock clock = object->clock;
    kvg_riak_sibling added = {.content = *content};
    if (!kvg_riak_clock_tick(&clock, kvg_riak_object_actor(object, call), call->now_us, call->arena,
                             &added.dot, err) ||
        !write_object(object, clock, &added, call->arena, &call->value, err))
        return false;
    call->action = KVG_EDIT_PUT;
    if (content->deleted && !kvg_riak_object_is_live(object))
        call->expiry = call->now_us + KVG_RIAK_TOMBSTONE_US;
    return true;
}
