/* The requests about data types, and about the counters that came before them. Those are the one
 * data type that an untyped bucket has. */
#include "protocols/riak/model/integer.h"
#include "protocols/riak/pb/request.h"
#include "protocols/riak/wire/datatype_pb.h"
#include "protocols/riak/wire/native_clock.h"
#include "protocols/riak/wire/object_pb.h"

enum { BUCKET = 1, KEY, TYPE };

/* Where a reply has each part. 0 is nowhere. */
typedef struct {
    unsigned new_key, context, kind;
    unsigned value;        /* A DtValue, */
    unsigned value_offset; /* or its fields, this much higher. */
} layout;

/* Riak puts some of these refusals in quotes. */
static bool find_kind(kvg_riak_request *request, bool writes, kvg_riak_kind *out)
{
    kvg_riak_bucket *bucket = &request->bucket;
    if (!kvg_riak_load_props(bucket, request->err))
        return false;
    if (kvg_riak_bucket_is_untyped(bucket)) {
        *out = KVG_RIAK_COUNTER;
        return !writes || bucket->props.allow_mult ||
               kvg_fail(request->err, KVG_INVALID,
                        "\"Counters require bucket property 'allow_mult=true'\"");
    }
    *out = bucket->props.datatype;
    if (!bucket->props.allow_mult)
        return kvg_fail(request->err, KVG_INVALID, "\"Bucket must be allow_mult=true\"");
    return *out != KVG_RIAK_NO_DATATYPE ||
           kvg_fail(request->err, KVG_INVALID, "%s`undefined` is not a supported type",
                    writes ? "Bucket datatype " : "");
}

static bool name_key(kvg_riak_request *request, unsigned type_field, const uint8_t *quorums,
                     kvg_bytes *key)
{
    return kvg_riak_pb_name_bucket(request, BUCKET, type_field, KVG_RIAK_AS_DATATYPES_DO) &&
           kvg_riak_pb_read_key(request, KEY, key) && kvg_riak_pb_ask_quorums(request, quorums);
}

static bool show(kvg_riak_request *request, layout at, kvg_bytes key, kvg_riak_kind kind,
                 const kvg_riak_object *object)
{
    kvg_riak_crdt state;
    bool found;
    if (!kvg_riak_object_state(object, kind, request->arena, &state, &found, request->err))
        return false;
    kvg_buffer *out = request->out;
    const size_t frame = kvg_riak_pb_begin_reply(request);
    if (at.new_key != 0 && !kvg_riak_pb_has(&request->message, KEY))
        kvg_riak_pb_put_bytes(out, at.new_key, key);
    if (at.context != 0 && found && kvg_riak_kind_has_context(kind))
        kvg_riak_clock_to_pb(out, at.context, state.clock);
    if (at.kind != 0)
        kvg_riak_pb_put_number(out, at.kind, kvg_riak_kind_to_pb(kind));
    if (found) {
        const kvg_riak_pb_mark value =
            at.value != 0 ? kvg_riak_pb_begin(out, at.value, 0) : (kvg_riak_pb_mark){0};
        if (!kvg_riak_value_to_pb(&state.root, at.value_offset, request->arena, out,
                                  request->err)) {
            out->size = frame;
            return false;
        }
        if (at.value != 0)
            kvg_riak_pb_end(out, value);
    }
    kvg_riak_pb_end_frame(out, frame);
    return true;
}

static bool fetch(kvg_riak_request *request, layout at, kvg_bytes key)
{
    kvg_riak_kind kind;
    kvg_riak_object object;
    return find_kind(request, false, &kind) &&
           kvg_riak_get(&request->bucket, key, &object, request->err) &&
           show(request, at, key, kind, &object);
}

static bool update(kvg_riak_request *request, layout at, kvg_bytes key, kvg_riak_update *edit,
                   bool shows)
{
    kvg_error *err = request->err;
    const kvg_riak_kind asked = edit->change->label.kind;
    kvg_riak_kind kind;
    if (!kvg_riak_check_writable(&request->bucket, err) || !find_kind(request, true, &kind))
        return false;
    if (asked != kind && kvg_riak_bucket_is_untyped(&request->bucket))
        return kvg_fail(err, KVG_INVALID, "\"non-counter operation on default bucket\"");
    if (asked != kind)
        return kvg_fail(err, KVG_INVALID, "Operation type is `%s` but  bucket type is `%s`.",
                        kvg_riak_kind_name(asked), kvg_riak_kind_name(kind));
    kvg_riak_object object = {0};
    return kvg_riak_change_datatype(&request->bucket, key, edit, shows ? &object : NULL, err) &&
           (show(request, at, key, kind, &object) ||
            kvg_fail(err, KVG_OUTCOME_UNKNOWN, "written, but not shown: %s", err->message));
}

static bool is_not_false(const kvg_riak_request *request, unsigned field)
{
    return !kvg_riak_pb_has(&request->message, field) ||
           kvg_riak_pb_number(&request->message, field);
}

bool kvg_riak_pb_fetch_datatype(kvg_riak_request *request)
{
    enum { INCLUDE_CONTEXT = 11 };
    static const uint8_t QUORUMS[KVG_RIAK_QUORUMS] = {
        [KVG_RIAK_R] = 4, [KVG_RIAK_PR] = 5, [KVG_RIAK_NODE_CONFIRMS] = 12};
    const layout at = {
        .context = is_not_false(request, INCLUDE_CONTEXT) ? 1 : 0, .kind = 2, .value = 3};
    kvg_bytes key;
    return name_key(request, TYPE, QUORUMS, &key) && fetch(request, at, key);
}

bool kvg_riak_pb_update_datatype(kvg_riak_request *request)
{
    enum { CONTEXT = 4, OPERATION, RETURN_BODY = 9, INCLUDE_CONTEXT = 13 };
    static const uint8_t QUORUMS[KVG_RIAK_QUORUMS] = {
        [KVG_RIAK_W] = 6, [KVG_RIAK_DW] = 7, [KVG_RIAK_PW] = 8, [KVG_RIAK_NODE_CONFIRMS] = 14};
    const layout at = {
        .new_key = 1, .context = is_not_false(request, INCLUDE_CONTEXT) ? 2 : 0, .value_offset = 2};
    const kvg_riak_pb_message *message = &request->message;
    kvg_bytes key;
    kvg_riak_change change;
    kvg_riak_update edit = {.change = &change};
    return name_key(request, TYPE, QUORUMS, &key) &&
           kvg_riak_change_from_pb(kvg_riak_pb_bytes(message, OPERATION), request->arena, &change,
                                   request->err) &&
           kvg_riak_clock_take_back("context", kvg_riak_pb_bytes(message, CONTEXT), request->arena,
                                    &edit.context, request->err) &&
           update(request, at, key, &edit, kvg_riak_pb_number(message, RETURN_BODY));
}

/* Their replies have the value in field 1, as a DtValue does. */

bool kvg_riak_pb_get_counter(kvg_riak_request *request)
{
    static const uint8_t QUORUMS[KVG_RIAK_QUORUMS] = {
        [KVG_RIAK_R] = 3, [KVG_RIAK_PR] = 4, [KVG_RIAK_NODE_CONFIRMS] = 7};
    kvg_bytes key;
    return name_key(request, 0, QUORUMS, &key) && fetch(request, (layout){0}, key);
}

bool kvg_riak_pb_update_counter(kvg_riak_request *request)
{
    enum { AMOUNT = 3, RETURN_VALUE = 7 };
    static const uint8_t QUORUMS[KVG_RIAK_QUORUMS] = {
        [KVG_RIAK_W] = 4, [KVG_RIAK_DW] = 5, [KVG_RIAK_PW] = 6, [KVG_RIAK_NODE_CONFIRMS] = 8};
    kvg_bytes key;
    kvg_riak_change change = {.label.kind = KVG_RIAK_COUNTER};
    return name_key(request, 0, QUORUMS, &key) &&
           kvg_riak_integer_of(kvg_riak_pb_signed(&request->message, AMOUNT), request->arena,
                               &change.payload, request->err) &&
           update(request, (layout){0}, key, &(kvg_riak_update){.change = &change},
                  kvg_riak_pb_number(&request->message, RETURN_VALUE));
}
