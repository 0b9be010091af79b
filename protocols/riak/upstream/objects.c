/* The requests about one key, or about properties. See translate.h. */
#include "gateway/base/text.h"
#include "protocols/riak/model/refusal.h"
#include "protocols/riak/upstream/relay.h"
#include "protocols/riak/upstream/translate.h"
#include "protocols/riak/wire/datatype_pb.h"
#include "protocols/riak/wire/object_pb.h"
#include "protocols/riak/wire/props_pb.h"

bool kvg_riak_fail_as_upstream(bool was_write, kvg_error *err)
{
    static const struct {
        const char *start;
        kvg_code code;
        kvg_riak_refusal refusal;
    } WORDS[] = {
        {"match_found", KVG_PROTOCOL, KVG_RIAK_UNMET},
        {"notfound", KVG_PROTOCOL, KVG_RIAK_MODIFIED},
        {"modified", KVG_PROTOCOL, KVG_RIAK_MODIFIED},
        {"{precondition,", KVG_PROTOCOL, KVG_RIAK_FAILED},
        {"{too_many_siblings,", KVG_PROTOCOL, KVG_RIAK_FAILED},
        {"{precommit_fail", KVG_DENIED, 0},
        {"precommit_fail", KVG_DENIED, 0},
        {"Permission denied", KVG_DENIED, 0},
        {"Invalid ", KVG_INVALID, 0},
        {"{too_large", KVG_TOO_LARGE, 0},
    };
    if (err->code != KVG_PROTOCOL)
        return false;
    if (kvg_riak_pb_lacks_type(err))
        return kvg_fail(err, KVG_ABSENT, "Unknown bucket type");
    kvg_bytes words = kvg_text(err->message);
    if (kvg_text_strip_prefix(&words, "{n_val_violation,") && kvg_text_strip_suffix(&words, "}"))
        return kvg_fail_protocol(err, KVG_RIAK_BAD_QUORUM, "%.*s", KVG_PRINT(words));
    for (size_t i = 0; i < KVG_COUNT(WORDS); i++) {
        if (kvg_bytes_start_with(words, kvg_text(WORDS[i].start))) {
            err->code = WORDS[i].code;
            err->protocol_code = WORDS[i].refusal;
            return false;
        }
    }
    /* After a time-out or a quorum that was not met, some replicas may have the write. */
    kvg_text_strip_prefix(&words, "outcome unknown: ");
    if (was_write)
        return kvg_fail(err, KVG_OUTCOME_UNKNOWN, "%.*s", KVG_PRINT(words));
    if (strstr(err->message, "timeout") != NULL)
        return kvg_fail(err, KVG_TIMEOUT, "request timed out");
    if (strstr(err->message, "_unsatisfied") != NULL || strstr(err->message, "overload") != NULL)
        err->code = KVG_UNAVAILABLE;
    return false;
}

/* Where a request has what tunes it. 0 is nowhere. */
typedef struct {
    uint8_t quorums[KVG_RIAK_QUORUMS];
    uint8_t timeout, basic_quorum, notfound_ok;
} tuning_fields;

static const tuning_fields *tuning_of(unsigned code)
{
    static const tuning_fields FIELDS[] = {
        /*                      w, dw, pw, confirms, r, pr, rw */
        [KVG_RIAK_PB_GET] = {{0, 0, 0, 14, 3, 4, 0}, 10, 5, 6},
        [KVG_RIAK_PB_PUT] = {{5, 6, 8, 17, 0, 0, 0}, 12, 0, 0},
        [KVG_RIAK_PB_DELETE] = {{6, 9, 8, 0, 5, 7, 3}, 10, 0, 0},
        [KVG_RIAK_PB_UPDATE_COUNTER] = {{4, 5, 6, 8, 0, 0, 0}, 0, 0, 0},
        [KVG_RIAK_PB_FETCH_DATATYPE] = {{0, 0, 0, 12, 4, 5, 0}, 8, 6, 7},
        [KVG_RIAK_PB_UPDATE_DATATYPE] = {{6, 7, 8, 14, 0, 0, 0}, 10, 0, 0},
    };
    return &FIELDS[code];
}

static kvg_buffer begin(const kvg_riak_bucket *bucket, unsigned code, kvg_bytes key)
{
    const tuning_fields *fields = tuning_of(code);
    const kvg_riak_tuning *tuning = &bucket->tuning;
    kvg_buffer request = kvg_riak_pb_begin_request(code, bucket->collection, key, bucket->arena);
    for (size_t id = 0; id < KVG_RIAK_QUORUMS; id++)
        if (fields->quorums[id] != 0 && bucket->asked >> id & 1)
            kvg_riak_pb_put_number(&request, fields->quorums[id], bucket->quorums[id]);
    if (fields->timeout != 0 && tuning->timeout_ms != 0)
        kvg_riak_pb_put_number(&request, fields->timeout,
                               KVG_MIN(tuning->timeout_ms, (uint64_t)UINT32_MAX));
    if (fields->basic_quorum != 0 && tuning->basic_quorum.given)
        kvg_riak_pb_put_number(&request, fields->basic_quorum, tuning->basic_quorum.value);
    if (fields->notfound_ok != 0 && tuning->notfound_ok.given)
        kvg_riak_pb_put_number(&request, fields->notfound_ok, tuning->notfound_ok.value);
    return request;
}

static bool ask(const kvg_riak_bucket *bucket, kvg_bytes key, kvg_buffer *request,
                const char *shape, kvg_riak_pb_message *reply, kvg_error *err)
{
    kvg_bytes frame;
    if (!kvg_riak_pb_end_request(request, &frame, err))
        return false;
    kvg_riak_question question = kvg_riak_pb_question(frame, bucket->arena);
    return kvg_riak_relay(bucket, key, &question.execution, err) &&
           (kvg_riak_pb_read_reply(question.reply, shape, reply, err) ||
            kvg_riak_fail_as_upstream(!question.execution.reads_only, err));
}

static bool fail_to_show(kvg_error *err)
{
    return kvg_fail(err, KVG_OUTCOME_UNKNOWN, "written, but not read back: %s", err->message);
}

/* ---- Objects ---- */

static bool get(const kvg_riak_bucket *bucket, kvg_bytes key, bool with_values,
                kvg_riak_object *out, kvg_error *err)
{
    enum { HEAD = 8, DELETED_CLOCK };
    kvg_buffer request = begin(bucket, KVG_RIAK_PB_GET, key);
    kvg_riak_pb_put_number(&request, HEAD, !with_values);
    kvg_riak_pb_put_number(&request, DELETED_CLOCK, true);
    kvg_riak_pb_message reply;
    return ask(bucket, key, &request, "bb", &reply, err) &&
           kvg_riak_object_from_pb(&reply, bucket->arena, out, err);
}

bool kvg_riak_upstream_get(kvg_riak_bucket *bucket, kvg_bytes key, kvg_riak_object *out,
                           kvg_error *err)
{
    return kvg_riak_relay_check(bucket, KVG_RIAK_PB_GET, false, err) &&
           (key.size == 0 || get(bucket, key, true, out, err));
}

bool kvg_riak_upstream_store(kvg_riak_bucket *bucket, kvg_bytes key, const kvg_riak_put *put,
                             kvg_riak_object *out, kvg_error *err)
{
    enum { CONTENT = 4, RETURN_BODY = 7, IF_NOT_MODIFIED = 9, IF_NONE_MATCH };
    const bool deletes = put->content.deleted;
    const unsigned code = deletes ? KVG_RIAK_PB_DELETE : KVG_RIAK_PB_PUT;
    kvg_riak_object present = {0};
    if (!kvg_riak_relay_check(bucket, code, out != NULL, err) ||
        ((deletes || put->condition != NULL) && !get(bucket, key, false, &present, err)))
        return false;
    const bool is_live = kvg_riak_object_is_live(&present);
    if (deletes && !is_live)
        return kvg_fail(err, KVG_ABSENT, "not found");
    kvg_buffer request = begin(bucket, code, key);
    if ((put->condition != NULL &&
         !put->condition->check(put->condition, &present, bucket->arena, err)) ||
        !kvg_riak_relay_put_token(bucket, code, key, put->token, &request, err))
        return false;
    if (!deletes) {
        kvg_riak_content_to_pb(&request, CONTENT, &put->content);
        kvg_riak_pb_put_number(&request, RETURN_BODY, out != NULL);
        /* The server then tests again, as near to the write as it can. */
        if (put->condition != NULL && (!is_live || kvg_bytes_equal(put->token, present.token)))
            kvg_riak_pb_put_number(&request, is_live ? IF_NOT_MODIFIED : IF_NONE_MATCH, true);
    }
    kvg_riak_pb_message reply;
    return ask(bucket, key, &request, "bb", &reply, err) &&
           (out == NULL ||
            (kvg_riak_object_from_pb(&reply, bucket->arena, out, err) &&
             (out->count > 0 || kvg_fail(err, KVG_ABSENT, "it has been deleted"))) ||
            fail_to_show(err));
}

/* ---- Data types ---- */

bool kvg_riak_upstream_fetch(kvg_riak_bucket *bucket, kvg_bytes key, kvg_riak_kind kind,
                             kvg_riak_view *out, kvg_error *err)
{
    enum { CONTEXT = 1, VALUE = 3 };
    kvg_buffer request = begin(bucket, KVG_RIAK_PB_FETCH_DATATYPE, key);
    kvg_riak_pb_message reply;
    if (!kvg_riak_relay_check(bucket, KVG_RIAK_PB_FETCH_DATATYPE, false, err) ||
        !ask(bucket, key, &request, "bnb", &reply, err))
        return false;
    *out = (kvg_riak_view){kvg_riak_pb_has(&reply, VALUE),
                           .token = kvg_riak_pb_bytes(&reply, CONTEXT)};
    return kvg_riak_value_from_pb(kvg_riak_pb_bytes(&reply, VALUE), kind, 0, bucket->arena,
                                  &out->state.root, err);
}

/* Riak takes the newer request for these too, but then returns no value. */
static bool update_old_counter(const kvg_riak_bucket *bucket, kvg_bytes key, kvg_bytes digits,
                               kvg_riak_view *out, kvg_error *err)
{
    enum { AMOUNT = 3, RETURN_VALUE = 7 };
    int64_t step;
    if (!kvg_riak_step_to_pb(digits, &step, err))
        return false;
    kvg_buffer request = begin(bucket, KVG_RIAK_PB_UPDATE_COUNTER, key);
    kvg_riak_pb_put_signed(&request, AMOUNT, step);
    kvg_riak_pb_put_number(&request, RETURN_VALUE, out != NULL);
    kvg_riak_pb_message reply;
    if (!ask(bucket, key, &request, "", &reply, err))
        return false;
    if (out != NULL)
        *out = (kvg_riak_view){.found = true};
    return out == NULL ||
           kvg_riak_value_from_pb(reply.encoded, KVG_RIAK_COUNTER, 0, bucket->arena,
                                  &out->state.root, err) ||
           fail_to_show(err);
}

bool kvg_riak_upstream_update(kvg_riak_bucket *bucket, kvg_bytes key, const kvg_riak_update *update,
                              kvg_riak_view *out, kvg_error *err)
{
    enum { OPERATION = 5, RETURN_BODY = 9, CONTEXT = 2, VALUE_OFFSET = 2 };
    const unsigned code = KVG_RIAK_PB_UPDATE_DATATYPE;
    const kvg_riak_kind kind = update->change->label.kind;
    if (!kvg_riak_relay_check(bucket, code, out != NULL, err))
        return false;
    if (kvg_riak_bucket_is_untyped(bucket))
        return update_old_counter(bucket, key, update->change->payload, out, err);
    /* Riak crashes if it is to return a grow-only set. */
    const bool returns_body = out != NULL && kind != KVG_RIAK_GSET;
    kvg_buffer request = begin(bucket, code, key);
    kvg_riak_pb_put_number(&request, RETURN_BODY, returns_body);
    kvg_riak_pb_message reply;
    if (!kvg_riak_change_to_pb(update->change, OPERATION, &request, err) ||
        !kvg_riak_relay_put_token(bucket, code, key, update->token, &request, err) ||
        !ask(bucket, key, &request, "-b", &reply, err))
        return false;
    if (!returns_body)
        return out == NULL || kvg_riak_upstream_fetch(bucket, key, kind, out, err) ||
               fail_to_show(err);
    *out = (kvg_riak_view){true, .token = kvg_riak_pb_bytes(&reply, CONTEXT)};
    return kvg_riak_value_from_pb(reply.encoded, kind, VALUE_OFFSET, bucket->arena,
                                  &out->state.root, err) ||
           fail_to_show(err);
}

/* ---- Properties ---- */

bool kvg_riak_upstream_read_props(const kvg_riak_bucket *bucket, json_t *props, kvg_error *err)
{
    json_t *theirs =
        kvg_riak_pb_fetch_props(bucket->upstream, bucket->collection, bucket->arena, err);
    return theirs != NULL ? json_object_update_new(props, theirs) == 0 || kvg_fail_memory(err)
                          : kvg_riak_fail_as_upstream(false, err);
}

static bool check_left(kvg_riak_bucket *bucket, json_t *changes, kvg_error *err)
{
    json_t *shown = kvg_riak_show_props(bucket, err);
    bool ok = shown != NULL;
    for (const char *const *name = kvg_riak_property_names; ok && *name != NULL; name++) {
        const json_t *wanted = json_object_get(changes, *name);
        ok = wanted == NULL || kvg_riak_pb_carries_property(*name) ||
             json_equal(wanted, json_object_get(shown, *name)) ||
             kvg_fail(err, KVG_UNSUPPORTED,
                      "%s cannot be set through an upstream, as Protocol Buffers have no place for "
                      "it",
                      *name);
    }
    json_decref(shown);
    return ok;
}

bool kvg_riak_upstream_set_props(kvg_riak_bucket *bucket, json_t *changes, kvg_error *err)
{
    kvg_bytes layer;
    if (!check_left(bucket, changes, err) || !kvg_riak_load_props(bucket, err) ||
        !kvg_riak_layer_write(changes, bucket->arena, &layer, err))
        return false;
    kvg_riak_props after = bucket->props;
    kvg_riak_props_apply(&after, layer);
    kvg_buffer request = kvg_riak_pb_set_props_request(bucket->collection, changes, bucket->arena);
    for (const char *const *name = kvg_riak_property_names; *name != NULL; name++)
        json_object_del(changes, *name);
    return kvg_riak_props_check_change(&bucket->props, &after, err) &&
           ask(bucket, (kvg_bytes){0}, &request, "", &(kvg_riak_pb_message){0}, err);
}

bool kvg_riak_upstream_reset_props(kvg_riak_bucket *bucket, kvg_error *err)
{
    kvg_buffer request = begin(bucket, KVG_RIAK_PB_RESET_BUCKET, (kvg_bytes){0});
    return ask(bucket, (kvg_bytes){0}, &request, "", &(kvg_riak_pb_message){0}, err);
}
