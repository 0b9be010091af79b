#include "gateway/base/json.h"

#include <float.h>
#include <stdlib.h>
#include <unicode/utf8.h>

#include "gateway/base/text.h"

static json_t *take_string(kvg_buffer *text)
{
    json_t *string =
        text->failed ? NULL
                     : json_stringn_nocheck(text->size > 0 ? (char *)text->data : "", text->size);
    kvg_buffer_free(text);
    return string;
}

json_t *kvg_json_text(kvg_bytes text)
{
    kvg_buffer spelt = {0};
    for (size_t next = 0; next < text.size;) {
        const size_t start = next;
        UChar32 character;
        U8_NEXT(text.data, next, text.size, character);
        if (character >= 0) {
            kvg_buffer_put(&spelt, kvg_bytes_of(text.data + start, next - start));
        } else {
            kvg_buffer_printf(&spelt, "\\x%02x", text.data[start]);
            next = start + 1;
        }
    }
    return take_string(&spelt);
}

json_t *kvg_json_hex(kvg_bytes bytes)
{
    kvg_buffer spelt = {0};
    kvg_text_put_hex(&spelt, bytes);
    return take_string(&spelt);
}

void kvg_json_append(json_t **array, json_t *item)
{
    if (json_array_append_new(*array, item) == 0)
        return;
    json_decref(*array);
    *array = NULL;
}

static int digits_for(json_t *value, int digits)
{
    for (char text[32]; json_is_real(value) && digits < DBL_DECIMAL_DIG; digits++) {
        snprintf(text, sizeof text, "%.*g", digits, json_real_value(value));
        if (strtod(text, NULL) == json_real_value(value))
            break;
    }
    for (size_t i = 0; i < json_array_size(value); i++)
        digits = digits_for(json_array_get(value, i), digits);
    for (void *at = json_object_iter(value); at != NULL; at = json_object_iter_next(value, at))
        digits = digits_for(json_object_iter_value(at), digits);
    return digits;
}

size_t kvg_json_flags(const json_t *value)
{
    return JSON_ENCODE_ANY | JSON_REAL_PRECISION(digits_for((json_t *)value, DBL_DIG));
}
