#include "protocols/things/model/thing.h"

#include "gateway/base/text.h"
#include "gateway/base/time_text.h"

enum { FIELD_COUNT = 7, MOST_FRAMING_BYTES = 40 };

bool kvg_thing_read(kvg_bytes value, kvg_thing *out, kvg_error *err)
{
    uint32_t count;
    const bool ok = kvg_mp_read_array(&value, &count) && count == FIELD_COUNT &&
                    kvg_mp_read_str(&value, &out->kind) && kvg_mp_read_str(&value, &out->creator) &&
                    kvg_mp_read_uint(&value, &out->date_us) &&
                    kvg_mp_read_str(&value, &out->saved.creator) &&
                    kvg_mp_read_uint(&value, &out->saved.date_us) &&
                    kvg_mp_read_str(&value, &out->saved.comment);
    out->properties = value;
    return (ok && kvg_mp_read_map(&value, &count)) ||
           kvg_fail(err, KVG_CORRUPT, "a stored value is not a thing");
}

bool kvg_thing_write(const kvg_thing *thing, kvg_arena *arena, kvg_bytes *out, kvg_error *err)
{
    kvg_buffer value = kvg_buffer_in(arena);
    kvg_buffer_reserve(&value, MOST_FRAMING_BYTES + thing->kind.size + thing->creator.size +
                                   thing->saved.creator.size + thing->saved.comment.size +
                                   thing->properties.size);
    kvg_mp_put_array(&value, FIELD_COUNT);
    kvg_mp_put_str(&value, thing->kind);
    kvg_mp_put_str(&value, thing->creator);
    kvg_mp_put_uint(&value, thing->date_us);
    kvg_mp_put_str(&value, thing->saved.creator);
    kvg_mp_put_uint(&value, thing->saved.date_us);
    kvg_mp_put_str(&value, thing->saved.comment);
    kvg_buffer_put(&value, thing->properties);
    return kvg_buffer_finish(&value, out, err);
}

void kvg_thing_put_json(kvg_buffer *out, kvg_bytes name, const kvg_thing *thing,
                        const kvg_record *record)
{
    kvg_buffer_put(out, KVG_LITERAL("{\"name\":"));
    kvg_text_put_json_string(out, name);
    kvg_buffer_put(out, KVG_LITERAL(",\"kind\":"));
    kvg_text_put_json_string(out, thing->kind);
    kvg_buffer_put(out, KVG_LITERAL(",\"creator\":"));
    kvg_text_put_json_string(out, thing->creator);
    kvg_buffer_put(out, KVG_LITERAL(",\"date\":"));
    kvg_things_put_date(out, thing->date_us);
    kvg_buffer_put(out, KVG_LITERAL(",\"version\":"));
    kvg_text_put_number(out, record->version);
    kvg_buffer_put(out, KVG_LITERAL(",\"saved\":{\"creator\":"));
    kvg_text_put_json_string(out, thing->saved.creator);
    kvg_buffer_put(out, KVG_LITERAL(",\"date\":"));
    kvg_things_put_date(out, thing->saved.date_us);
    kvg_buffer_put(out, KVG_LITERAL(",\"comment\":"));
    kvg_text_put_json_string(out, thing->saved.comment);
    kvg_buffer_put(out, KVG_LITERAL("},\"properties\":"));
    kvg_things_put_json(out, thing->properties);
    if (record->expires_at_us != 0) {
        kvg_buffer_put(out, KVG_LITERAL(",\"expires\":"));
        kvg_things_put_date(out, record->expires_at_us);
    }
    kvg_buffer_put_byte(out, '}');
}

bool kvg_property_check_name(kvg_bytes name, kvg_error *err)
{
    return name.size <= KVG_THINGS_MAX_LABEL_BYTES ||
           kvg_fail(err, KVG_TOO_LARGE, "a property's name may have %d bytes",
                    KVG_THINGS_MAX_LABEL_BYTES);
}

kvg_bytes kvg_thing_property(const kvg_thing *thing, kvg_bytes name)
{
    kvg_property property;
    for (kvg_bytes rest = kvg_thing_properties(thing); kvg_thing_next_property(&rest, &property);) {
        if (kvg_bytes_equal(property.name, name))
            return property.value;
    }
    return (kvg_bytes){0};
}

/* ---- Reverting ---- */

bool kvg_thing_restore(kvg_restoration *restoration, kvg_error *err)
{
    kvg_thing thing;
    if (!kvg_thing_read(restoration->value, &thing, err))
        return false;
    thing.saved = (kvg_thing_save){restoration->creator, restoration->now_us, restoration->comment};
    return kvg_thing_write(&thing, restoration->arena, &restoration->value, err);
}

static void add_property(kvg_buffer *pairs, size_t *count, kvg_bytes name, kvg_bytes value)
{
    if (value.size == 0)
        return;
    kvg_mp_put_str(pairs, name);
    kvg_buffer_put(pairs, value);
    ++*count;
}

/* What the change set or removed is as in `after`, and all else as in `onto`. */
bool kvg_thing_merge(kvg_bytes before_value, kvg_bytes after_value, kvg_bytes onto_value,
                     kvg_arena *arena, kvg_bytes *out, kvg_error *err)
{
    kvg_thing before, after, onto;
    if (!kvg_thing_read(before_value, &before, err) || !kvg_thing_read(after_value, &after, err) ||
        !kvg_thing_read(onto_value, &onto, err))
        return false;
    kvg_buffer pairs = kvg_buffer_in(arena), map = kvg_buffer_in(arena);
    size_t count = 0;
    kvg_property at;
    for (kvg_bytes rest = kvg_thing_properties(&after); kvg_thing_next_property(&rest, &at);) {
        const bool is_untouched = kvg_bytes_equal(at.value, kvg_thing_property(&before, at.name));
        add_property(&pairs, &count, at.name,
                     is_untouched ? kvg_thing_property(&onto, at.name) : at.value);
    }
    for (kvg_bytes rest = kvg_thing_properties(&onto); kvg_thing_next_property(&rest, &at);) {
        if (kvg_thing_property(&after, at.name).size + kvg_thing_property(&before, at.name).size ==
            0)
            add_property(&pairs, &count, at.name, at.value);
    }
    kvg_mp_put_map(&map, count);
    kvg_buffer_put(&map, kvg_buffer_bytes(&pairs));
    map.failed |= pairs.failed;
    onto.saved = after.saved;
    if (!kvg_bytes_equal(before.kind, after.kind))
        onto.kind = after.kind;
    return kvg_buffer_finish(&map, &onto.properties, err) &&
           kvg_thing_write(&onto, arena, out, err);
}

/* ---- For operators ---- */

/* Without the last save, which a history shows by itself, and which would be in every difference.
 */
static json_t *show_value(const kvg_lens_subject *subject, kvg_bytes value)
{
    kvg_thing thing;
    kvg_error corrupt;
    if (!kvg_thing_read(value, &thing, &corrupt))
        return NULL;
    return json_pack("{so,so,so,ss}", "kind", kvg_json_text(thing.kind), "properties",
                     kvg_lens_show_msgpack(thing.properties, NULL), "creator",
                     kvg_json_text(thing.creator), "date", kvg_time_spell(thing.date_us).text);
}

const kvg_lens kvg_things_lens = {"things",           "a thing's name", kvg_lens_read_bytes,
                                  kvg_lens_put_bytes, show_value,       .keys_are_one_way = false};
