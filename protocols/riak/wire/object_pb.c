#include "protocols/riak/wire/object_pb.h"

#include <stdlib.h>

#include "gateway/base/clock.h"
#include "gateway/base/msgpack.h"
#include "protocols/riak/model/index.h"
#include "protocols/riak/wire/native_clock.h"

/* RpbContent */
enum {
    VALUE = 1,
    TYPE,
    CHARSET,
    ENCODING,
    VTAG,
    LINKS,
    MODIFIED_S,
    MODIFIED_US,
    METADATA,
    INDEXES,
    DELETED,
};

#define CONTENT_SHAPE "Bbbbbbnnbbn"

enum { CONTENT = 1, CLOCK }; /* Of a reply. */

/* Makes a run of `bin` items of a repeated field, whose messages hold nothing but bytes. */
static bool read_run(const kvg_riak_pb_message *content, unsigned field, const char *what,
                     const char *shape, kvg_arena *arena, kvg_bytes *out, kvg_error *err)
{
    if (!kvg_riak_pb_has(content, field))
        return true;
    kvg_buffer run = kvg_buffer_in(arena);
    for (kvg_bytes rest = content->encoded, item; kvg_riak_pb_next(&rest, field, &item);) {
        kvg_riak_pb_message parts;
        if (!kvg_riak_pb_read(item, what, shape, &parts, err))
            return false;
        for (unsigned part = 0; shape[part] != '\0'; part++)
            kvg_mp_put_bin(&run, kvg_riak_pb_bytes(&parts, part + 1));
    }
    return kvg_buffer_finish(&run, out, err);
}

static bool read_indexes(const kvg_riak_pb_message *content, kvg_arena *arena, kvg_bytes *out,
                         kvg_error *err)
{
    kvg_bytes run = {0};
    if (!read_run(content, INDEXES, "an index entry", "Bb", arena, &run, err))
        return false;
    kvg_riak_entry *entries = NULL;
    size_t count = 0;
    /* One too many is enough to be refused. */
    for (kvg_riak_entry entry; count <= KVG_MAX_TERMS && kvg_mp_read_bin(&run, &entry.name) &&
                               kvg_mp_read_bin(&run, &entry.value);) {
        entries = kvg_arena_extend(arena, entries, count, sizeof entry, err);
        if (entries == NULL || !kvg_riak_index_name(entry.name, arena, &entry.name, err))
            return false;
        entries[count++] = entry;
    }
    return count == 0 || kvg_riak_index_pack(entries, count, arena, out, err);
}

bool kvg_riak_content_from_pb(kvg_bytes encoded, kvg_arena *arena, kvg_riak_content *out,
                              kvg_error *err)
{
    kvg_riak_pb_message content;
    if (!kvg_riak_pb_read(encoded, "RpbContent", CONTENT_SHAPE, &content, err))
        return false;
    if (kvg_riak_pb_number(&content, DELETED)) {
        *out = (kvg_riak_content){.deleted = true};
        return true;
    }
    *out = (kvg_riak_content){.value = kvg_riak_pb_bytes(&content, VALUE),
                              .type = kvg_riak_pb_bytes(&content, TYPE),
                              .charset = kvg_riak_pb_bytes(&content, CHARSET),
                              .encoding = kvg_riak_pb_bytes(&content, ENCODING)};
    return read_run(&content, LINKS, "RpbLink", "bbb", arena, &out->links, err) &&
           read_run(&content, METADATA, "user metadata", "Bb", arena, &out->metadata, err) &&
           read_indexes(&content, arena, &out->indexes, err);
}

static int compare_ages(const void *left, const void *right)
{
    const kvg_riak_sibling *a = left;
    const kvg_riak_sibling *b = right;
    return a->dot.counter != b->dot.counter ? (a->dot.counter < b->dot.counter ? -1 : 1)
                                            : kvg_bytes_compare(a->vtag, b->vtag);
}

static bool read_sibling(kvg_bytes encoded, kvg_arena *arena, kvg_riak_sibling *out, kvg_error *err)
{
    kvg_riak_pb_message content;
    if (!kvg_riak_pb_read(encoded, "RpbContent", CONTENT_SHAPE, &content, err))
        return false;
    const uint64_t seconds = (uint32_t)kvg_riak_pb_number(&content, MODIFIED_S);
    out->dot.counter =
        seconds * KVG_SECOND_US + (uint32_t)kvg_riak_pb_number(&content, MODIFIED_US);
    out->vtag = kvg_riak_pb_bytes(&content, VTAG);
    return kvg_riak_content_from_pb(encoded, arena, &out->content, err);
}

bool kvg_riak_object_from_pb(const kvg_riak_pb_message *reply, kvg_arena *arena,
                             kvg_riak_object *out, kvg_error *err)
{
    *out = (kvg_riak_object){.token = kvg_riak_pb_bytes(reply, CLOCK)};
    if (out->token.size == 0)
        return true;
    size_t count = 0;
    for (kvg_bytes rest = reply->encoded, item; kvg_riak_pb_next(&rest, CONTENT, &item);)
        count++;
    out->count = KVG_MAX(count, (size_t)1);
    out->siblings = KVG_NEW(arena, kvg_riak_sibling, out->count, err);
    kvg_riak_dot *latest = KVG_NEW(arena, kvg_riak_dot, 1, err);
    if (out->siblings == NULL || latest == NULL ||
        !kvg_riak_vclock_actor(out->token, arena, &latest->actor, err))
        return false;
    out->siblings->content.deleted = count == 0; /* A vclock alone is that of a tombstone. */
    kvg_riak_sibling *next = out->siblings;
    for (kvg_bytes rest = reply->encoded, item; kvg_riak_pb_next(&rest, CONTENT, &item);)
        if (!read_sibling(item, arena, next++, err))
            return false;
    qsort(out->siblings, out->count, sizeof *next, compare_ages);
    for (size_t i = 0; i < out->count; i++) {
        latest->counter = KVG_MAX(latest->counter + 1, out->siblings[i].dot.counter);
        out->siblings[i].dot = *latest;
    }
    out->clock = (kvg_riak_clock){latest, 1};
    return true;
}

static void put_unless_empty(kvg_buffer *out, unsigned field, kvg_bytes bytes)
{
    if (bytes.size > 0)
        kvg_riak_pb_put_bytes(out, field, bytes);
}

static void put_run(kvg_buffer *out, unsigned field, kvg_bytes run, unsigned parts)
{
    for (kvg_bytes part; run.size > 0 && kvg_mp_read_bin(&run, &part);) {
        const kvg_riak_pb_mark item = kvg_riak_pb_begin(out, field, 0);
        kvg_riak_pb_put_bytes(out, 1, part);
        for (unsigned number = 2; number <= parts && kvg_mp_read_bin(&run, &part); number++)
            kvg_riak_pb_put_bytes(out, number, part);
        kvg_riak_pb_end(out, item);
    }
}

static void put_content(kvg_buffer *out, const kvg_riak_content *content, bool with_value)
{
    kvg_riak_pb_put_bytes(out, VALUE, with_value ? content->value : (kvg_bytes){0});
    put_unless_empty(out, TYPE, content->type);
    put_unless_empty(out, CHARSET, content->charset);
    put_unless_empty(out, ENCODING, content->encoding);
    put_run(out, LINKS, content->links, 3);
    put_run(out, METADATA, content->metadata, 2);
    put_run(out, INDEXES, content->indexes, 2);
    if (content->deleted)
        kvg_riak_pb_put_number(out, DELETED, true);
}

void kvg_riak_content_to_pb(kvg_buffer *out, unsigned field, const kvg_riak_content *content)
{
    const kvg_riak_pb_mark mark = kvg_riak_pb_begin(out, field, content->value.size);
    put_content(out, content, true);
    kvg_riak_pb_end(out, mark);
}

static void put_sibling(kvg_buffer *out, const kvg_riak_sibling *sibling, bool with_value)
{
    put_content(out, &sibling->content, with_value);
    const kvg_riak_pb_mark vtag = kvg_riak_pb_begin(out, VTAG, 0);
    kvg_riak_put_vtag(out, sibling);
    kvg_riak_pb_end(out, vtag);
    kvg_riak_pb_put_number(out, MODIFIED_S, sibling->dot.counter / KVG_SECOND_US);
    kvg_riak_pb_put_number(out, MODIFIED_US, sibling->dot.counter % KVG_SECOND_US);
}

void kvg_riak_clock_to_pb(kvg_buffer *out, unsigned field, kvg_riak_clock clock)
{
    const kvg_riak_pb_mark mark = kvg_riak_pb_begin(out, field, 0);
    kvg_riak_clock_write(out, clock);
    kvg_riak_pb_end(out, mark);
}

void kvg_riak_object_to_pb(kvg_buffer *out, const kvg_riak_object *object, bool with_values)
{
    for (size_t i = 0; i < object->count; i++) {
        const kvg_riak_content *content = &object->siblings[i].content;
        const size_t least_bytes =
            (with_values ? content->value.size : 0) + content->type.size + KVG_RIAK_TOKEN_BYTES;
        const kvg_riak_pb_mark mark = kvg_riak_pb_begin(out, CONTENT, least_bytes);
        put_sibling(out, &object->siblings[i], with_values);
        kvg_riak_pb_end(out, mark);
    }
    kvg_riak_clock_to_pb(out, CLOCK, object->clock);
}
