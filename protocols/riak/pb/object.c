/* The requests about one key. */
#include "protocols/riak/model/refusal.h"
#include "protocols/riak/pb/request.h"
#include "protocols/riak/ring.h"
#include "protocols/riak/wire/native_clock.h"
#include "protocols/riak/wire/object_pb.h"

enum { BUCKET = 1, KEY };

static bool name_key(kvg_riak_request *request, unsigned type_field, const uint8_t *quorums,
                     kvg_bytes *key)
{
    return kvg_riak_pb_name_bucket(request, BUCKET, type_field, KVG_RIAK_AS_OBJECTS_DO) &&
           kvg_riak_pb_read_key(request, KEY, key) && kvg_riak_pb_ask_quorums(request, quorums);
}

static bool read_clock(kvg_riak_request *request, unsigned field, const kvg_riak_clock **out)
{
    return kvg_riak_clock_take_back("vclock", kvg_riak_pb_bytes(&request->message, field),
                                    request->arena, out, request->err);
}

bool kvg_riak_pb_get(kvg_riak_request *request)
{
    enum { IF_MODIFIED = 7, HEAD, DELETED_CLOCK, TYPE = 13 };
    enum { CLOCK = 2, UNCHANGED }; /* Of the reply. */
    static const uint8_t QUORUMS[KVG_RIAK_QUORUMS] = {
        [KVG_RIAK_R] = 3, [KVG_RIAK_PR] = 4, [KVG_RIAK_NODE_CONFIRMS] = 14};
    const kvg_riak_pb_message *message = &request->message;
    kvg_bytes key;
    const kvg_riak_clock *known;
    kvg_riak_object object;
    if (!name_key(request, TYPE, QUORUMS, &key) || !read_clock(request, IF_MODIFIED, &known) ||
        !kvg_riak_get(&request->bucket, key, &object, request->err))
        return false;
    kvg_buffer *out = request->out;
    const size_t frame = kvg_riak_pb_begin_reply(request);
    if (!kvg_riak_object_is_live(&object)) {
        if (object.count > 0 && kvg_riak_pb_number(message, DELETED_CLOCK))
            kvg_riak_clock_to_pb(out, CLOCK, object.clock);
    } else if (known != NULL && kvg_riak_clock_descends(*known, object.clock)) {
        kvg_riak_pb_put_number(out, UNCHANGED, true);
    } else {
        kvg_riak_object_to_pb(out, &object, !kvg_riak_pb_number(message, HEAD));
    }
    kvg_riak_pb_end_frame(out, frame);
    return true;
}

typedef struct {
    kvg_riak_condition condition;
    bool must_be_new;
    const kvg_riak_clock *seen; /* Otherwise it must be unmodified since this, if there is one. */
} put_condition;

static bool check_put(const kvg_riak_condition *condition, const kvg_riak_object *object,
                      kvg_arena *arena, kvg_error *err)
{
    const put_condition *wanted = (const put_condition *)condition;
    const bool live = kvg_riak_object_is_live(object);
    if (wanted->must_be_new)
        return !live || kvg_fail_protocol(err, KVG_RIAK_UNMET, "match_found");
    if (!live)
        return kvg_fail_protocol(err, KVG_RIAK_UNMET, "notfound");
    return (wanted->seen != NULL && kvg_riak_clock_descends(*wanted->seen, object->clock)) ||
           kvg_fail_protocol(err, KVG_RIAK_MODIFIED, "modified");
}

/* Deleting what is not there succeeds. */
static bool store(kvg_riak_request *request, kvg_bytes key, kvg_riak_put *put, kvg_riak_object *out)
{
    return kvg_riak_store(&request->bucket, key, put, out, request->err) ||
           (put->content.deleted && request->err->code == KVG_ABSENT);
}

bool kvg_riak_pb_put(kvg_riak_request *request)
{
    enum { CLOCK = 3, CONTENT, RETURN_BODY = 7, IF_NOT_MODIFIED = 9, IF_NONE_MATCH, RETURN_HEAD };
    enum { AS_IS = 13, TYPE = 16, NEW_KEY = 3 /* Of the reply. */ };
    static const uint8_t QUORUMS[KVG_RIAK_QUORUMS] = {
        [KVG_RIAK_W] = 5, [KVG_RIAK_DW] = 6, [KVG_RIAK_PW] = 8, [KVG_RIAK_NODE_CONFIRMS] = 17};
    const kvg_riak_pb_message *message = &request->message;
    kvg_bytes key;
    kvg_riak_put put = {0};
    if (kvg_riak_pb_number(message, AS_IS))
        return kvg_riak_refuse_as_is(request->err);
    if (!name_key(request, TYPE, QUORUMS, &key) || !read_clock(request, CLOCK, &put.seen) ||
        !kvg_riak_content_from_pb(kvg_riak_pb_bytes(message, CONTENT), request->arena, &put.content,
                                  request->err))
        return false;
    const put_condition wanted = {
        {check_put}, kvg_riak_pb_number(message, IF_NONE_MATCH), put.seen};
    if (wanted.must_be_new || kvg_riak_pb_number(message, IF_NOT_MODIFIED))
        put.condition = &wanted.condition;
    const bool head = kvg_riak_pb_number(message, RETURN_HEAD);
    kvg_riak_object object = {0};
    if (!store(request, key, &put,
               head || kvg_riak_pb_number(message, RETURN_BODY) ? &object : NULL))
        return false;
    kvg_buffer *out = request->out;
    const size_t frame = kvg_riak_pb_begin_reply(request);
    if (kvg_riak_object_is_live(&object))
        kvg_riak_object_to_pb(out, &object, !head);
    if (!kvg_riak_pb_has(message, KEY))
        kvg_riak_pb_put_bytes(out, NEW_KEY, key);
    kvg_riak_pb_end_frame(out, frame);
    return true;
}

bool kvg_riak_pb_delete(kvg_riak_request *request)
{
    enum { CLOCK = 4, TYPE = 13 };
    static const uint8_t QUORUMS[KVG_RIAK_QUORUMS] = {
        [KVG_RIAK_RW] = 3, [KVG_RIAK_R] = 5,  [KVG_RIAK_W] = 6,
        [KVG_RIAK_PR] = 7, [KVG_RIAK_PW] = 8, [KVG_RIAK_DW] = 9};
    kvg_bytes key;
    kvg_riak_put put = {.content.deleted = true};
    return name_key(request, TYPE, QUORUMS, &key) && read_clock(request, CLOCK, &put.seen) &&
           store(request, key, &put, NULL) && kvg_riak_pb_reply_empty(request);
}

bool kvg_riak_pb_preflist(kvg_riak_request *request)
{
    enum { TYPE = 3 };
    enum { PARTITION = 1, NODE, PRIMARY }; /* Of each item of the reply. */
    kvg_bytes key;
    kvg_riak_preflist list;
    if (!name_key(request, TYPE, (const uint8_t[KVG_RIAK_QUORUMS]){0}, &key) ||
        !kvg_riak_preflist_of(&request->bucket, key, &list, request->err))
        return false;
    kvg_buffer *out = request->out;
    const size_t frame = kvg_riak_pb_begin_reply(request);
    for (size_t i = 0; i < list.count; i++) {
        const kvg_riak_pb_mark item = kvg_riak_pb_begin(out, 1, 0);
        kvg_riak_pb_put_number(out, PARTITION, list.partitions[i]);
        kvg_riak_pb_put_bytes(out, NODE, KVG_LITERAL(KVG_RIAK_NODE));
        kvg_riak_pb_put_number(out, PRIMARY, true);
        kvg_riak_pb_end(out, item);
    }
    kvg_riak_pb_end_frame(out, frame);
    return true;
}
