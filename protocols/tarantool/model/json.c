#include "protocols/tarantool/model/json.h"

#include <math.h>

#include "gateway/base/json_reader.h"
#include "gateway/base/text.h"
#include "protocols/tarantool/model/field.h"

bool kvg_tnt_read_json(kvg_bytes text, kvg_tnt_json_options options, kvg_buffer *out,
                       kvg_error *err)
{
    const kvg_json_rules rules = {.max_depth = options.max_depth, .allows_nan = options.allows_nan};
    return kvg_json_read(text, rules, out, err);
}

typedef struct {
    kvg_bytes in;
    kvg_tnt_json_options options;
    kvg_buffer *out;
    kvg_error *err;
} writer;

static void write_string(const writer *w, kvg_bytes text)
{
    kvg_buffer_put_byte(w->out, '"');
    size_t done = 0;
    for (size_t i = 0; i < text.size; i++) {
        const uint8_t byte = text.data[i];
        if (byte >= ' ' && byte != '"' && byte != '\\' && byte != 0x7f &&
            (byte != '/' || !w->options.escapes_slash))
            continue;
        kvg_buffer_put(w->out, kvg_bytes_of(text.data + done, i - done));
        done = i + 1;
        const char *escaped = memchr(KVG_JSON_ESCAPED, byte, sizeof KVG_JSON_ESCAPED - 1);
        if (escaped != NULL)
            kvg_buffer_put(
                w->out,
                kvg_bytes_of((char[]){'\\', KVG_JSON_LETTERS[escaped - KVG_JSON_ESCAPED]}, 2));
        else
            kvg_buffer_printf(w->out, "\\u%04x", byte);
    }
    kvg_buffer_put(w->out, kvg_bytes_after(text, done));
    kvg_buffer_put_byte(w->out, '"');
}

static bool write_scalar(const writer *w, const kvg_mp_item *item)
{
    kvg_buffer text = {0};
    switch (item->type) {
    case KVG_MP_NIL:
    case KVG_MP_BOOL:
        kvg_buffer_put(w->out, kvg_text(item->type == KVG_MP_NIL ? "null"
                                        : item->boolean          ? "true"
                                                                 : "false"));
        return true;
    case KVG_MP_INT:
        kvg_buffer_put_byte(w->out, '-');
        kvg_text_put_number(w->out, -item->uint);
        return true;
    case KVG_MP_UINT:
        kvg_text_put_number(w->out, item->uint);
        return true;
    case KVG_MP_STR:
    case KVG_MP_BIN:
        write_string(w, item->bytes);
        return true;
    case KVG_MP_EXT:
        kvg_tnt_print_extension(&text, item);
        write_string(w, kvg_buffer_bytes(&text));
        w->out->failed |= text.failed;
        kvg_buffer_free(&text);
        return true;
    default:
        kvg_buffer_printf(w->out, "%.*g", w->options.precision,
                          isnan(item->real) ? NAN : item->real);
        return isfinite(item->real) || w->options.allows_nan ||
               kvg_fail(w->err, KVG_INVALID, "number must not be NaN or Inf");
    }
}

static bool write_key(writer *w)
{
    kvg_mp_item key = {0};
    kvg_mp_next(&w->in, &key);
    const bool is_number = key.type >= KVG_MP_UINT && key.type <= KVG_MP_DOUBLE;
    if (!is_number && key.type != KVG_MP_STR)
        return kvg_fail(w->err, KVG_INVALID, "table key must be a number or string");
    kvg_buffer_put(w->out, kvg_text(is_number ? "\"" : ""));
    const bool written = write_scalar(w, &key);
    kvg_buffer_put(w->out, kvg_text(is_number ? "\":" : ":"));
    return written;
}

static bool write_value(writer *w, unsigned depth)
{
    kvg_mp_item item = {0};
    kvg_mp_next(&w->in, &item);
    const bool map = item.type == KVG_MP_MAP;
    if (!map && item.type != KVG_MP_ARRAY)
        return write_scalar(w, &item);
    if (depth >= KVG_MIN(w->options.max_depth, KVG_MP_MAX_DEPTH))
        return kvg_fail(w->err, KVG_INVALID, "Too high nest level");
    kvg_buffer_put_byte(w->out, map ? '{' : '[');
    for (uint32_t i = 0; i < item.count; i++) {
        if (i > 0)
            kvg_buffer_put_byte(w->out, ',');
        if ((map && !write_key(w)) || !write_value(w, depth + 1))
            return false;
    }
    kvg_buffer_put_byte(w->out, map ? '}' : ']');
    return true;
}

bool kvg_tnt_write_json(kvg_bytes value, kvg_tnt_json_options options, kvg_buffer *out,
                        kvg_error *err)
{
    return write_value(&(writer){value, options, out, err}, 0) &&
           (!out->failed || kvg_fail_memory(err));
}
