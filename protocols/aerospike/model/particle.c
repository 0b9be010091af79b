#include "protocols/aerospike/model/particle.h"

#include "protocols/aerospike/model/geo/shape.h"
#include "protocols/aerospike/model/normalize.h"

enum {
    GEOJSON_HEAD_BYTES = 3, /* Flags and a count of 8-byte cells, which the text follows. */
    HLL_HEAD_BYTES = 11,
};

static bool read_geojson(kvg_bytes particle, kvg_arena *arena, kvg_bytes *text, kvg_error *err)
{
    const size_t skipped = particle.size < GEOJSON_HEAD_BYTES
                               ? SIZE_MAX
                               : GEOJSON_HEAD_BYTES + 8 * (size_t)kvg_load_be16(particle.data + 1);
    if (skipped > particle.size)
        return kvg_fail_protocol(err, KVG_AS_INVALID_GEOJSON, "the GeoJSON is cut short");
    *text = kvg_bytes_after(particle, skipped);
    return kvg_as_shape_read(*text, arena, &(kvg_as_shape){0}, err);
}

static bool read_scalar(kvg_bytes particle, kvg_arena *arena, kvg_as_item *item, kvg_error *err)
{
    const size_t size = particle.size;
    if (item->type == KVG_AS_GEOJSON)
        return read_geojson(particle, arena, &item->bytes, err);
    if (size == 8 && (item->type == KVG_AS_INTEGER || item->type == KVG_AS_FLOAT))
        item->integer = (int64_t)kvg_load_be64(particle.data);
    else if (item->type == KVG_AS_INTEGER && (size == 1 || size == 2 || size == 4))
        for (size_t i = 0; i < size; i++)
            item->integer = item->integer << 8 | particle.data[i];
    else if (item->type == KVG_AS_BOOLEAN && size == 1 && particle.data[0] <= 1)
        item->boolean = particle.data[0];
    else if (kvg_as_is_string(item->type) && (item->type != KVG_AS_HLL || size >= HLL_HEAD_BYTES))
        item->bytes = particle;
    else
        return kvg_fail(err, KVG_INVALID, "no particle has type %d and %zu bytes", item->type,
                        size);
    return true;
}

static bool read_list_or_map(kvg_as_type type, kvg_bytes particle, kvg_buffer *out, kvg_error *err)
{
    if (kvg_as_peek(particle).type != type)
        return kvg_fail_protocol(err, KVG_AS_SERVER_ERROR, "a list or map is of another type");
    if (kvg_as_normalize((kvg_as_normalizer){.arena = out->arena}, particle, out, err))
        return true;
    return err->code == KVG_INVALID &&
           kvg_fail_protocol(err, KVG_AS_SERVER_ERROR, "%s", err->message);
}

bool kvg_as_particle_read(uint8_t type, kvg_bytes particle, kvg_arena *arena, kvg_bytes *out,
                          kvg_error *err)
{
    kvg_buffer value = kvg_buffer_in(arena);
    if (!kvg_as_check_size(particle.size, err))
        return false;
    if (type == KVG_AS_LIST || type == KVG_AS_MAP) {
        if (!read_list_or_map(type, particle, &value, err))
            return false;
    } else if (type != KVG_AS_NIL) {
        kvg_as_item item = {.type = type, .integer = 0};
        if (!read_scalar(particle, arena, &item, err))
            return false;
        kvg_buffer_reserve(&value, particle.size);
        kvg_as_put(&value, item);
    }
    return kvg_buffer_finish(&value, out, err);
}

typedef struct {
    kvg_as_type type;
    uint8_t head[8]; /* A number, or what comes before GeoJSON's text. */
    size_t head_bytes;
    kvg_bytes body;
} particle_parts;

static particle_parts parts_of(kvg_bytes value)
{
    const kvg_as_item item = kvg_as_peek(value);
    particle_parts parts = {.type = item.type};
    if (item.type == KVG_AS_INTEGER || item.type == KVG_AS_FLOAT) {
        kvg_store_be64(parts.head, (uint64_t)item.integer);
        parts.head_bytes = 8;
    } else if (item.type == KVG_AS_BOOLEAN) {
        parts.head[parts.head_bytes++] = item.boolean;
    } else if (item.type == KVG_AS_LIST || item.type == KVG_AS_MAP) {
        parts.body = value;
    } else if (item.type != KVG_AS_NIL) {
        parts.head_bytes = item.type == KVG_AS_GEOJSON ? GEOJSON_HEAD_BYTES : 0;
        parts.body = item.bytes;
    }
    return parts;
}

static inline void put_op(kvg_buffer *out, kvg_as_op_code code, kvg_bytes name,
                          particle_parts parts)
{
    const size_t size = 8 + name.size + parts.head_bytes + parts.body.size;
    uint8_t *to = kvg_buffer_extend(out, size);
    if (to == NULL)
        return;
    kvg_store_be32(to, (uint32_t)size - 4);
    kvg_store_be32(to + 4, code << 24 | parts.type << 16 | (uint32_t)name.size);
    to = kvg_bytes_copy(to + 8, name);
    to = kvg_bytes_copy(to, kvg_bytes_of(parts.head, parts.head_bytes));
    kvg_bytes_copy(to, parts.body);
}

void kvg_as_particle_put_bin(kvg_buffer *out, kvg_bytes name, kvg_bytes value)
{
    put_op(out, KVG_AS_OP_READ, name, parts_of(value));
}

void kvg_as_particle_put_write(kvg_buffer *out, kvg_bytes name, kvg_bytes value)
{
    put_op(out, KVG_AS_OP_WRITE, name, parts_of(value));
}

void kvg_as_particle_put_text_bin(kvg_buffer *out, kvg_bytes name, kvg_bytes text)
{
    put_op(out, KVG_AS_OP_READ, name, (particle_parts){.type = KVG_AS_TEXT, .body = text});
}

void kvg_as_particle_put_key(kvg_buffer *out, kvg_bytes key)
{
    const particle_parts parts = parts_of(key);
    kvg_as_field_put_head(out, KVG_AS_FIELD_KEY, 1 + parts.head_bytes + parts.body.size);
    kvg_buffer_put_byte(out, (uint8_t)parts.type);
    kvg_buffer_put(out, kvg_bytes_of(parts.head, parts.head_bytes));
    kvg_buffer_put(out, parts.body);
}
