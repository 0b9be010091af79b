#include "protocols/riak/wire/client_pb.h"

#include <ctype.h>

#include "gateway/base/text.h"
#include "protocols/riak/model/refusal.h"
#include "protocols/riak/wire/props_pb.h"

const kvg_riak_pb_layout *kvg_riak_pb_layout_of(unsigned code)
{
    static const kvg_riak_pb_layout LAYOUTS[UINT8_MAX + 1] = {
        [KVG_RIAK_PB_GET] = {.bucket = 1, .key = 2, .type = 13, .token = 7},
        [KVG_RIAK_PB_PUT] = {1, 2, 16, .token = 3, .effect = KVG_RIAK_WRITES},
        [KVG_RIAK_PB_DELETE] = {1, 2, 13, .token = 4, .effect = KVG_RIAK_WRITES},
        [KVG_RIAK_PB_LIST_BUCKETS] = {.type = 3, .done = 2, .streams = 2},
        [KVG_RIAK_PB_LIST_KEYS] = {.bucket = 1, .type = 3, .done = 2},
        [KVG_RIAK_PB_GET_BUCKET] = {.bucket = 1, .type = 2},
        [KVG_RIAK_PB_SET_BUCKET] = {.bucket = 1, .type = 3, .effect = KVG_RIAK_SETS_PROPS},
        [KVG_RIAK_PB_MAPREDUCE] = {.done = 3},
        [KVG_RIAK_PB_INDEX] = {.bucket = 1, .type = 12, .done = 4, .streams = 8},
        [KVG_RIAK_PB_RESET_BUCKET] = {.bucket = 1, .type = 2, .effect = KVG_RIAK_SETS_PROPS},
        [KVG_RIAK_PB_GET_TYPE] = {.type = 1},
        [KVG_RIAK_PB_SET_TYPE] = {.type = 1, .effect = KVG_RIAK_SETS_PROPS},
        [KVG_RIAK_PB_FOLD_OBJECTS] = {.bucket = 1, .type = 9, .done = 3},
        [KVG_RIAK_PB_UPDATE_COUNTER] = {.bucket = 1, .key = 2, .effect = KVG_RIAK_WRITES},
        [KVG_RIAK_PB_GET_COUNTER] = {.bucket = 1, .key = 2},
        [KVG_RIAK_PB_FETCH_DATATYPE] = {.bucket = 1, .key = 2, .type = 3},
        [KVG_RIAK_PB_UPDATE_DATATYPE] = {1, 2, 3, .token = 4, .effect = KVG_RIAK_WRITES},
    };
    return &LAYOUTS[code];
}

static bool is_set(kvg_bytes frame, unsigned field)
{
    char shape[] = "--------";
    shape[field - 1] = 'n';
    kvg_riak_pb_message message;
    kvg_error unread;
    return kvg_riak_pb_read(kvg_riak_pb_body_of(frame), "", shape, &message, &unread) &&
           kvg_riak_pb_number(&message, field);
}

bool kvg_riak_pb_is_last(kvg_bytes request, kvg_bytes frame)
{
    const kvg_riak_pb_layout *layout = kvg_riak_pb_layout_of(kvg_riak_pb_code_of(request));
    return layout->done == 0 || kvg_riak_pb_code_of(frame) == KVG_RIAK_PB_ERROR ||
           (layout->streams != 0 && !is_set(request, layout->streams)) ||
           is_set(frame, layout->done);
}

/* ---- Requests ---- */

kvg_buffer kvg_riak_pb_begin_request(unsigned code, kvg_bytes collection, kvg_bytes key,
                                     kvg_arena *arena)
{
    const kvg_riak_pb_layout *layout = kvg_riak_pb_layout_of(code);
    kvg_text_cut(&collection, '/');
    const kvg_bytes type = kvg_text_cut(&collection, '/');
    kvg_buffer request = kvg_buffer_in(arena);
    kvg_riak_pb_begin_frame(&request, code);
    if (layout->bucket != 0)
        kvg_riak_pb_put_bytes(&request, layout->bucket, collection);
    if (layout->key != 0)
        kvg_riak_pb_put_bytes(&request, layout->key, key);
    if (layout->type != 0)
        kvg_riak_pb_put_bytes(&request, layout->type, type);
    return request;
}

bool kvg_riak_pb_end_request(kvg_buffer *request, kvg_bytes *frame, kvg_error *err)
{
    kvg_riak_pb_end_frame(request, 0);
    return kvg_buffer_finish(request, frame, err);
}

kvg_buffer kvg_riak_pb_set_props_request(kvg_bytes collection, const json_t *changes,
                                         kvg_arena *arena)
{
    enum { PROPS = 2 };
    kvg_buffer request = kvg_riak_pb_begin_request(
        kvg_riak_names_type(collection) ? KVG_RIAK_PB_SET_TYPE : KVG_RIAK_PB_SET_BUCKET, collection,
        (kvg_bytes){0}, arena);
    const kvg_riak_pb_mark mark = kvg_riak_pb_begin(&request, PROPS, 0);
    kvg_riak_props_to_pb(&request, changes);
    kvg_riak_pb_end(&request, mark);
    return request;
}

/* ---- Replies ---- */

static bool is_in_host(uint8_t byte)
{
    return isalnum(byte) || (byte != '\0' && strchr(".-_:", byte) != NULL);
}

void kvg_riak_pb_put_without_hosts(kvg_buffer *out, kvg_bytes words)
{
    bool in_binary = false; /* Where keys and members are quoted. */
    while (words.size > 0) {
        if (kvg_bytes_start_with(words, in_binary ? KVG_LITERAL("\">>") : KVG_LITERAL("<<\"")))
            in_binary = !in_binary;
        const uint8_t byte = words.data[0];
        kvg_buffer_put_byte(out, byte);
        words = kvg_bytes_after(words, 1);
        if (byte != '@' || in_binary)
            continue;
        while (words.size > 0 && is_in_host(words.data[0]))
            words = kvg_bytes_after(words, 1);
        kvg_buffer_put(out, KVG_LITERAL("127.0.0.1"));
    }
}

bool kvg_riak_pb_read_reply(kvg_bytes frame, const char *shape, kvg_riak_pb_message *out,
                            kvg_error *err)
{
    const bool is_error = kvg_riak_pb_code_of(frame) == KVG_RIAK_PB_ERROR;
    if (!kvg_riak_pb_read(kvg_riak_pb_body_of(frame), "the upstream's reply",
                          is_error ? "B" : shape, out, err))
        return false;
    if (!is_error)
        return true;
    kvg_buffer words = {0};
    kvg_riak_pb_put_without_hosts(&words, kvg_riak_pb_bytes(out, 1));
    kvg_fail_protocol(err, KVG_RIAK_FAILED, "%.*s", KVG_PRINT(kvg_buffer_bytes(&words)));
    kvg_buffer_free(&words);
    return false;
}

bool kvg_riak_pb_lacks_type(const kvg_error *err)
{
    static const char *const STARTS[] = {"no_type", "No bucket-type named", "Invalid bucket type",
                                         "Error no bucket type"};
    for (size_t i = 0; err->code == KVG_PROTOCOL && i < KVG_COUNT(STARTS); i++)
        if (kvg_bytes_start_with(kvg_text(err->message), kvg_text(STARTS[i])))
            return true;
    return false;
}

kvg_execution kvg_riak_pb_execution(kvg_bytes frame,
                                    bool (*take)(kvg_execution *, kvg_bytes, kvg_error *))
{
    const unsigned code = kvg_riak_pb_code_of(frame);
    const kvg_riak_pb_layout *layout = kvg_riak_pb_layout_of(code);
    /* A job's functions may write. */
    return (kvg_execution){.request = frame,
                           .reads_only =
                               layout->effect == KVG_RIAK_READS && code != KVG_RIAK_PB_MAPREDUCE,
                           .patience_us = layout->done != 0 ? KVG_RIAK_LONG_SILENCE_US : 0,
                           .take = take};
}

static bool keep_reply(kvg_execution *execution, kvg_bytes frame, kvg_error *err)
{
    kvg_riak_question *self = (kvg_riak_question *)execution;
    return kvg_arena_copy(self->arena, frame, &self->reply, err);
}

kvg_riak_question kvg_riak_pb_question(kvg_bytes frame, kvg_arena *arena)
{
    return (kvg_riak_question){kvg_riak_pb_execution(frame, keep_reply), .arena = arena};
}

/* ---- The gateway's own requests ---- */

bool kvg_riak_pb_ask(kvg_store *upstream, kvg_buffer *request, const char *shape,
                     kvg_riak_pb_message *out, kvg_error *err)
{
    kvg_bytes frame;
    if (!kvg_riak_pb_end_request(request, &frame, err))
        return false;
    kvg_riak_question question = kvg_riak_pb_question(frame, request->arena);
    return upstream->upstream->execute(upstream, &question.execution, request->arena, err) &&
           kvg_riak_pb_read_reply(question.reply, shape, out, err);
}

void kvg_riak_pb_ask_for_all(kvg_buffer *get)
{
    enum { R = 3, PR, BASIC_QUORUM, NOTFOUND_OK, DELETED_CLOCK = 9 };
    kvg_riak_pb_put_number(get, R, KVG_RIAK_ALL);
    /* The nodes that stand in for others have none of their keys. */
    kvg_riak_pb_put_number(get, PR, KVG_RIAK_MAJORITY);
    kvg_riak_pb_put_number(get, BASIC_QUORUM, false);
    /* Otherwise the first replica that lacks the key ends the read, as "not found". */
    kvg_riak_pb_put_number(get, NOTFOUND_OK, true);
    kvg_riak_pb_put_number(get, DELETED_CLOCK, true);
}

typedef struct {
    kvg_execution execution;
    kvg_riak_name_taker *take;
    void *context;
} lister;

static bool take_names(kvg_execution *execution, kvg_bytes frame, kvg_error *err)
{
    const lister *self = (const lister *)execution;
    kvg_riak_pb_message page;
    if (!kvg_riak_pb_read_reply(frame, "b", &page, err))
        return kvg_riak_pb_lacks_type(err);
    for (kvg_bytes rest = page.encoded, name; kvg_riak_pb_next(&rest, 1, &name);)
        if (!self->take(self->context, name, err))
            return false;
    return true;
}

bool kvg_riak_pb_list(kvg_store *upstream, kvg_bytes collection, kvg_riak_name_taker *take,
                      void *context, kvg_arena *arena, kvg_error *err)
{
    enum { BUCKETS_TIMEOUT = 1, KEYS_TIMEOUT, A_DAY_MS = 24 * 3600 * 1000 };
    const bool of_type = kvg_riak_names_type(collection);
    const unsigned code = of_type ? KVG_RIAK_PB_LIST_BUCKETS : KVG_RIAK_PB_LIST_KEYS;
    kvg_buffer request = kvg_riak_pb_begin_request(code, collection, (kvg_bytes){0}, arena);
    kvg_riak_pb_put_number(&request, of_type ? BUCKETS_TIMEOUT : KEYS_TIMEOUT, A_DAY_MS);
    if (of_type)
        kvg_riak_pb_put_number(&request, kvg_riak_pb_layout_of(code)->streams, true);
    kvg_bytes frame;
    if (!kvg_riak_pb_end_request(&request, &frame, err))
        return false;
    lister self = {kvg_riak_pb_execution(frame, take_names), take, context};
    return upstream->upstream->execute(upstream, &self.execution, arena, err);
}

typedef struct {
    const kvg_riak_type *type;
    kvg_arena *arena;
    kvg_census_entry *entries;
    size_t count;
} counting;

static bool count_bucket(void *context, kvg_bytes name, kvg_error *err)
{
    counting *self = context;
    self->entries =
        kvg_arena_extend(self->arena, self->entries, self->count, sizeof *self->entries, err);
    if (self->entries == NULL)
        return false;
    kvg_census_entry *entry = &self->entries[self->count++];
    *entry = (kvg_census_entry){0};
    return kvg_riak_collection_name(self->type->name, name, self->arena, &entry->name, err);
}

bool kvg_riak_pb_census(kvg_store *upstream, const kvg_riak_type *types, size_t type_count,
                        kvg_arena *arena, kvg_census_entry **out, size_t *count, kvg_error *err)
{
    counting self = {.arena = arena};
    kvg_bytes whole;
    for (self.type = types; self.type < types + type_count; self.type++)
        if (!kvg_riak_collection_name(self.type->name, (kvg_bytes){0}, arena, &whole, err) ||
            !kvg_riak_pb_list(upstream, whole, count_bucket, &self, arena, err))
            return kvg_fail(err, err->code == KVG_PROTOCOL ? KVG_UNAVAILABLE : err->code,
                            "cannot list the buckets of the type `%.*s`: %s",
                            KVG_PRINT(self.type->name), err->message);
    *out = self.entries;
    *count = self.count;
    return true;
}

json_t *kvg_riak_pb_fetch_props(kvg_store *upstream, kvg_bytes collection, kvg_arena *arena,
                                kvg_error *err)
{
    kvg_buffer request = kvg_riak_pb_begin_request(
        kvg_riak_names_type(collection) ? KVG_RIAK_PB_GET_TYPE : KVG_RIAK_PB_GET_BUCKET, collection,
        (kvg_bytes){0}, arena);
    kvg_riak_pb_message reply;
    return kvg_riak_pb_ask(upstream, &request, "B", &reply, err)
               ? kvg_riak_props_from_pb(kvg_riak_pb_bytes(&reply, 1), err)
               : NULL;
}
