#include "protocols/riak/wire/object_pb.h"

#include "gateway/base/clock.h"
#include "gateway/base/msgpack.h"
#include "protocols/riak/model/index.h"
#include "protocols/riak/wire/protobuf.h"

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
    if (!kvg_riak_pb_read(encoded, "RpbContent", "Bbbbbbnnbbn", &content, err))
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

static void put_sibling(kvg_buffer *out, const kvg_riak_sibling *sibling, bool with_value)
{
    const kvg_riak_content *content = &sibling->content;
    kvg_riak_pb_put_bytes(out, VALUE, with_value ? content->value : (kvg_bytes){0});
    put_unless_empty(out, TYPE, content->type);
    put_unless_empty(out, CHARSET, content->charset);
    put_unless_empty(out, ENCODING, content->encoding);
    const kvg_riak_pb_mark vtag = kvg_riak_pb_begin(out, VTAG, 0);
    kvg_riak_put_vtag(out, sibling);
    kvg_riak_pb_end(out, vtag);
    put_run(out, LINKS, content->links, 3);
    kvg_riak_pb_put_number(out, MODIFIED_S, sibling->dot.counter / KVG_SECOND_US);
    kvg_riak_pb_put_number(out, MODIFIED_US, sibling->dot.counter % KVG_SECOND_US);
    put_run(out, METADATA, content->metadata, 2);
    put_run(out, INDEXES, content->indexes, 2);
    if (content->deleted)
        kvg_riak_pb_put_number(out, DELETED, true);
}

void kvg_riak_clock_to_pb(kvg_buffer *out, unsigned field, kvg_riak_clock clock)
{
    const kvg_riak_pb_mark mark = kvg_riak_pb_begin(out, field, 0);
    kvg_riak_clock_write(out, clock);
    kvg_riak_pb_end(out, mark);
}

void kvg_riak_object_to_pb(kvg_buffer *out, const kvg_riak_object *object, bool with_values)
{
    enum { CONTENT = 1, CLOCK };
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
