#include "protocols/aerospike/model/index_text.h"

#include "protocols/aerospike/wire/info.h"

static const char *const PARTS[] = {"default", "list", "mapkeys", "mapvalues", "set"};

static const struct {
    const char *name;
    kvg_as_type type;
} TYPES[] = {
    {"numeric", KVG_AS_INTEGER},     {"string", KVG_AS_TEXT},     {"blob", KVG_AS_BLOB},
    {"geo2dsphere", KVG_AS_GEOJSON}, {"integer", KVG_AS_INTEGER}, {"null", KVG_AS_NIL},
};

/* ---- Text ---- */

static bool read_base64(kvg_bytes arguments, const char *key, kvg_arena *arena, kvg_bytes *out,
                        kvg_error *err)
{
    const kvg_bytes text = kvg_as_info_argument(arguments, key);
    return text.size == 0 || kvg_text_read_base64(text, arena, out, err);
}

bool kvg_as_index_read_command(kvg_bytes arguments, kvg_arena *arena, kvg_as_index_spec *out,
                               kvg_error *err)
{
    const kvg_bytes parts = kvg_as_info_argument(arguments, "indextype");
    kvg_bytes type = kvg_as_info_argument(arguments, "indexdata");
    *out = (kvg_as_index_spec){.bin = kvg_text_cut(&type, ',')};
    if (out->bin.size == 0) {
        out->bin = kvg_as_info_argument(arguments, "bin");
        type = kvg_as_info_argument(arguments, "type");
    }
    while (parts.size > 0 && !kvg_text_is(parts, PARTS[out->parts]))
        if (++out->parts == KVG_COUNT(PARTS))
            return kvg_fail(err, KVG_INVALID, "the indextype is unknown");
    if (out->parts == KVG_AS_SET_MEMBERSHIP)
        return true;

    for (size_t i = 0; i < KVG_COUNT(TYPES); i++)
        if (kvg_text_is(type, TYPES[i].name))
            out->type = TYPES[i].type;
    return (out->type != KVG_AS_NIL ||
            kvg_fail(err, KVG_INVALID,
                     "an index's type is numeric, string, blob or geo2dsphere")) &&
           read_base64(arguments, "context", arena, &out->context, err) &&
           read_base64(arguments, "exp", arena, &out->expression, err);
}

bool kvg_as_index_read_listing(kvg_bytes item, kvg_arena *arena, kvg_as_named_index *out,
                               kvg_error *err)
{
    kvg_buffer command = kvg_buffer_in(arena);
    kvg_bytes arguments;
    /* "null" is a fine name for a bin, and stands for none only beside an expression. */
    const kvg_bytes expression = kvg_as_info_value(item, ':', "exp");
    const bool has_expression = expression.size > 0 && !kvg_text_is(expression, "null");
    while (item.size > 0) {
        const kvg_bytes pair = kvg_text_cut(&item, ':');
        if (!kvg_text_is(pair, "context=null") && !kvg_text_is(pair, "exp=null") &&
            !kvg_text_is(pair, "set=null") && !(has_expression && kvg_text_is(pair, "bin=null")))
            kvg_buffer_printf(&command, "%.*s;", KVG_PRINT(pair));
    }
    if (!kvg_buffer_finish(&command, &arguments, err))
        return false;
    *out = (kvg_as_named_index){.namespace = kvg_as_info_argument(arguments, "ns"),
                                .name = kvg_as_info_argument(arguments, "indexname"),
                                .set = kvg_as_info_argument(arguments, "set")};
    kvg_as_index_spec spec;
    if (!kvg_as_index_read_command(arguments, arena, &spec, err))
        return false;
    if (spec.parts == KVG_AS_SET_MEMBERSHIP)
        spec.bin.size = 0;
    return kvg_as_index_spec_encode(&spec, arena, &out->spec, err);
}

const char *kvg_as_index_type_name(kvg_as_type type)
{
    size_t at = 0;
    while (at + 1 < KVG_COUNT(TYPES) && TYPES[at].type != type)
        at++;
    return TYPES[at].name;
}

const char *kvg_as_index_parts_name(kvg_as_index_parts parts)
{
    return PARTS[parts];
}

/* ---- Records ---- */

bool kvg_as_index_key(kvg_bytes namespace, kvg_bytes name, kvg_arena *arena, kvg_bytes *out,
                      kvg_error *err)
{
    kvg_buffer key = kvg_buffer_in(arena);
    kvg_buffer_put(&key, namespace);
    kvg_buffer_put_byte(&key, 0);
    kvg_buffer_put(&key, name);
    return kvg_buffer_finish(&key, out, err);
}

bool kvg_as_index_value(const kvg_as_named_index *index, kvg_arena *arena, kvg_bytes *out,
                        kvg_error *err)
{
    kvg_buffer value = kvg_buffer_in(arena);
    kvg_mp_put_array(&value, 2);
    kvg_mp_put_bin(&value, index->set);
    kvg_buffer_put(&value, index->spec);
    return kvg_buffer_finish(&value, out, err);
}

bool kvg_as_index_of_record(kvg_bytes key, kvg_bytes value, kvg_as_named_index *out, kvg_error *err)
{
    *out = (kvg_as_named_index){.name = key, .spec = value};
    out->namespace = kvg_text_cut(&out->name, '\0');
    return value.size == 0 ||
           (kvg_mp_read_array(&out->spec, &(uint32_t){0}) &&
            kvg_mp_read_bin(&out->spec, &out->set)) ||
           kvg_fail(err, KVG_CORRUPT, "the stored index %.*s is damaged", KVG_PRINT(out->name));
}

static bool is_among(kvg_bytes spec, const kvg_bytes *specs, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (kvg_bytes_equal(specs[i], spec))
            return true;
    return false;
}

bool kvg_as_schema_cover(const kvg_schema *schema, kvg_bytes set, const kvg_as_named_index *indexes,
                         size_t count, kvg_arena *arena, kvg_bytes *out, kvg_error *err)
{
    kvg_bytes *specs = KVG_NEW(arena, kvg_bytes, count, err);
    if (specs == NULL)
        return false;
    size_t distinct = 0;
    for (const kvg_as_named_index *each = indexes; each < indexes + count; each++) {
        kvg_as_index_spec spec;
        if (!kvg_as_index_spec_decode(each->spec, &spec, err))
            return false;
        if (kvg_as_index_covers(each, set) && spec.parts != KVG_AS_SET_MEMBERSHIP &&
            !is_among(each->spec, specs, distinct))
            specs[distinct++] = each->spec;
    }
    return kvg_as_schema_revise(schema, specs, distinct, arena, out, err);
}
