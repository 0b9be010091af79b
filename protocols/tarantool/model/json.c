#include "protocols/tarantool/model/json.h"

#include <jansson.h>

#include "gateway/base/msgpack.h"

/* The parser has bounded the depth. */
static void put_json(kvg_buffer *out, json_t *value)
{
    switch (json_typeof(value)) {
    case JSON_OBJECT:
        kvg_mp_put_map(out, json_object_size(value));
        for (void *at = json_object_iter(value); at != NULL;
             at = json_object_iter_next(value, at)) {
            kvg_mp_put_str(out, kvg_text(json_object_iter_key(at)));
            put_json(out, json_object_iter_value(at));
        }
        break;
    case JSON_ARRAY:
        kvg_mp_put_array(out, json_array_size(value));
        for (size_t i = 0; i < json_array_size(value); i++)
            put_json(out, json_array_get(value, i));
        break;
    case JSON_STRING:
        kvg_mp_put_str(out, kvg_bytes_of(json_string_value(value), json_string_length(value)));
        break;
    case JSON_INTEGER:
        kvg_mp_put_int(out, json_integer_value(value));
        break;
    case JSON_REAL:
        kvg_mp_put_double(out, json_real_value(value));
        break;
    case JSON_NULL:
        kvg_mp_put_nil(out);
        break;
    default:
        kvg_mp_put_bool(out, json_is_true(value));
    }
}

bool kvg_tnt_read_json(kvg_bytes text, kvg_buffer *out, kvg_error *err)
{
    json_error_t fault;
    json_t *value =
        json_loadb((const char *)text.data, text.size, JSON_DECODE_ANY | JSON_ALLOW_NUL, &fault);
    if (value == NULL)
        return kvg_fail(err, KVG_INVALID, "invalid JSON on line %d at character %d: %s", fault.line,
                        fault.column, fault.text);
    put_json(out, value);
    json_decref(value);
    return !out->failed || kvg_fail_memory(err);
}
