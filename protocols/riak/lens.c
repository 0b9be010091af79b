#include "protocols/riak/lens.h"

#include "protocols/riak/model/edit.h"
#include "protocols/riak/wire/datatype_json.h"

/* Name and value in turn, as in kvg_riak_content.metadata. */
static json_t *show_metadata(kvg_bytes run)
{
    json_t *pairs = json_array();
    for (kvg_bytes name, value; kvg_mp_read_bin(&run, &name) && kvg_mp_read_bin(&run, &value);)
        kvg_json_append(&pairs, json_pack("[oo]", kvg_json_text(name), kvg_json_text(value)));
    return pairs;
}

static json_t *show_content(const kvg_riak_content *content)
{
    if (content->deleted)
        return json_pack("{sb}", "deleted", true);
    return json_pack("{so,so,so*}", "content_type", kvg_json_text(content->type), "value",
                     kvg_lens_show_bytes(content->value), "metadata",
                     content->metadata.size > 0 ? show_metadata(content->metadata) : NULL);
}

static json_t *show_datatype(const kvg_riak_object *object, kvg_arena *arena)
{
    for (kvg_riak_kind kind = KVG_RIAK_COUNTER; kind <= KVG_RIAK_HLL; kind++) {
        kvg_riak_crdt state;
        kvg_buffer text = kvg_buffer_in(arena);
        kvg_error err;
        bool found;
        if (kvg_riak_object_state(object, kind, arena, &state, &found, &err) && found &&
            kvg_riak_value_to_json(&state.root, arena, &text, &err) && !text.failed)
            return json_pack("{ss,so}", "type", kvg_riak_kind_name(kind), "value",
                             json_loadb((const char *)text.data, text.size,
                                        JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL));
    }
    return NULL;
}

static json_t *show_value(const kvg_lens_subject *subject, kvg_bytes value)
{
    kvg_riak_object object;
    kvg_error corrupt;
    if (!kvg_riak_object_read(value, subject->arena, &object, &corrupt))
        return NULL;
    json_t *shown = show_datatype(&object, subject->arena);
    if (shown != NULL || object.count == 1)
        return shown != NULL ? shown : show_content(&object.siblings[0].content);
    json_t *siblings = json_array();
    for (size_t i = 0; i < object.count; i++)
        kvg_json_append(&siblings, show_content(&object.siblings[i].content));
    return json_pack("{so}", "siblings", siblings);
}

const kvg_lens kvg_riak_lens = {
    "riak",     KVG_LENS_BYTES_HELP,      kvg_lens_read_bytes, kvg_lens_put_bytes,
    show_value, .keys_are_one_way = false};
