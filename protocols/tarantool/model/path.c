#include "protocols/tarantool/model/path.h"

#include <ctype.h>

static int peek(const kvg_tnt_path *path)
{
    return path->at < path->text.size ? path->text.data[path->at] : -1;
}

static bool take(kvg_tnt_path *path, int wanted)
{
    const bool there = peek(path) == wanted;
    path->at += there;
    return there;
}

static bool is_letter(int byte)
{
    return byte >= 0x80 || byte == '_' || (byte > 0 && isalpha(byte));
}

static bool is_digit(int byte)
{
    return byte >= '0' && byte <= '9';
}

static bool end_key(const kvg_tnt_path *path, size_t start, kvg_tnt_step *out)
{
    out->kind = KVG_TNT_STEP_KEY;
    out->key = kvg_bytes_of(path->text.data + start, path->at - start);
    return out->key.size > 0;
}

static bool read_name(kvg_tnt_path *path, kvg_tnt_step *out)
{
    const size_t start = path->at;
    while (is_letter(peek(path)) || (path->at > start && is_digit(peek(path))))
        path->at++;
    return end_key(path, start, out) && (peek(path) < 0 || peek(path) == '.' || peek(path) == '[');
}

static bool read_bracketed(kvg_tnt_path *path, kvg_tnt_step *out)
{
    const int first = peek(path);
    const size_t start = path->at;
    if (first == '"' || first == '\'') {
        for (path->at++; peek(path) >= 0 && peek(path) != first;)
            path->at++;
        return end_key(path, start + 1, out) && take(path, first);
    }
    out->kind = take(path, '*') ? KVG_TNT_STEP_EACH : KVG_TNT_STEP_INDEX;
    if (out->kind == KVG_TNT_STEP_EACH)
        return true;
    uint64_t number = 0;
    for (; is_digit(peek(path)); path->at++)
        number = KVG_MIN(10 * number + (unsigned)(peek(path) - '0'), INT32_MAX);
    out->index = (uint32_t)number - 1;
    if (number == 0)
        path->at = start;
    return number > 0;
}

bool kvg_tnt_path_next(kvg_tnt_path *path, kvg_tnt_step *out)
{
    *out = (kvg_tnt_step){0};
    if (peek(path) < 0)
        return true;
    if (take(path, '['))
        return read_bracketed(path, out) && take(path, ']');
    return (take(path, '.') || path->at == 0) && read_name(path, out);
}

int kvg_tnt_path_position(const kvg_tnt_path *path)
{
    int position = 1;
    for (size_t i = 0; i < path->at; i++)
        position += path->text.data[i] >> 6 != 2;
    return position;
}

bool kvg_tnt_step_into(kvg_bytes *value, const kvg_tnt_step *step, const uint8_t **key)
{
    const bool by_index = step->kind == KVG_TNT_STEP_INDEX;
    kvg_bytes in = *value;
    uint32_t count;
    if (kvg_mp_read_array(&in, &count)) {
        if (!by_index || step->index >= count || !kvg_mp_skip(&in, step->index))
            return false;
        *value = in;
        return true;
    }
    if (!kvg_mp_read_map(&in, &count))
        return false;
    for (; count > 0; count--) {
        *key = in.data;
        kvg_mp_item name = {0};
        kvg_mp_peek(in, &name);
        kvg_mp_skip(&in, 1);
        if (by_index ? name.type == KVG_MP_UINT && name.uint == (uint64_t)step->index + 1
                     : name.type == KVG_MP_STR && kvg_bytes_equal(name.bytes, step->key)) {
            *value = in;
            return true;
        }
        kvg_mp_skip(&in, 1);
    }
    return false;
}
