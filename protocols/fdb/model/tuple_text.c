#include "protocols/fdb/model/tuple_text.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "gateway/base/text.h"
#include "gateway/ir/lens.h"
#include "protocols/fdb/model/tuple.h"

enum { MAX_DEPTH = 32, NUMBER_BYTES = 40 };

static const struct {
    const char *word;
    kvg_fdb_tuple_type type;
} WORDS[] = {{"null", KVG_FDB_TUPLE_NULL},
             {"false", KVG_FDB_TUPLE_FALSE},
             {"true", KVG_FDB_TUPLE_TRUE}},
  QUOTED[] = {{"\"", KVG_FDB_TUPLE_TEXT},
              {"b\"", KVG_FDB_TUPLE_BYTES},
              {"uuid\"", KVG_FDB_TUPLE_UUID},
              {"stamp\"", KVG_FDB_TUPLE_VERSIONSTAMP}};

/* Floats are stored so that they sort: the sign flipped, and if negative every other bit too. */
static void flip_float(uint8_t *bytes, size_t size, bool is_negative)
{
    for (size_t i = 0; i < size; i++)
        bytes[i] ^= is_negative ? 0xff : i == 0 ? 0x80 : 0;
}

/* ---- Reading ---- */

static void skip_blanks(kvg_bytes *in)
{
    while (kvg_text_strip_prefix(in, " "))
        continue;
}

static bool read_float(kvg_bytes word, kvg_buffer *out)
{
    char text[NUMBER_BYTES], *end;
    const bool is_single = !kvg_text_is(kvg_bytes_after(word, word.size > 3), "inf") &&
                           kvg_text_strip_suffix(&word, "f");
    /* A number without any of these is an integer, and too large. */
    if (snprintf(text, sizeof text, "%.*s", KVG_PRINT(word)) >= NUMBER_BYTES ||
        strpbrk(text, ".en") == NULL)
        return false;
    uint8_t bytes[sizeof(double)];
    union {
        float single;
        double twice;
        uint32_t bits32;
        uint64_t bits64;
    } number;
    if (is_single) {
        number.single = strtof(text, &end);
        kvg_store_be32(bytes, number.bits32);
    } else {
        number.twice = strtod(text, &end);
        kvg_store_be64(bytes, number.bits64);
    }
    const size_t size = is_single ? sizeof(float) : sizeof(double);
    flip_float(bytes, size, bytes[0] & 0x80);
    kvg_buffer_put_byte(out, is_single ? KVG_FDB_TUPLE_FLOAT : KVG_FDB_TUPLE_DOUBLE);
    kvg_buffer_put(out, kvg_bytes_of(bytes, size));
    return end == text + word.size;
}

static bool read_quoted(kvg_bytes *in, kvg_fdb_tuple_type type, kvg_buffer *out)
{
    const size_t size = in->size;
    kvg_bytes content = kvg_text_cut(in, '"');
    kvg_error no_memory;
    if (content.size == size)
        return false;
    if (type == KVG_FDB_TUPLE_UUID || type == KVG_FDB_TUPLE_VERSIONSTAMP) {
        kvg_buffer_put_byte(out, (uint8_t)type);
        return content.size == (type == KVG_FDB_TUPLE_UUID ? 32 : 24) &&
               kvg_text_put_unhex(out, content);
    }
    if (!kvg_lens_read_bytes(&(kvg_lens_subject){.arena = out->arena}, content, &content,
                             &no_memory))
        return false;
    kvg_fdb_tuple_put_string(out, type, content);
    return true;
}

static bool read_elements(kvg_bytes *in, unsigned depth, kvg_buffer *out);

static bool read_element(kvg_bytes *in, unsigned depth, kvg_buffer *out)
{
    if (kvg_text_strip_prefix(in, "(")) {
        kvg_buffer_put_byte(out, KVG_FDB_TUPLE_NESTED);
        const bool ok = depth < MAX_DEPTH && read_elements(in, depth + 1, out);
        kvg_buffer_put_byte(out, 0);
        return ok;
    }
    for (size_t i = 0; i < KVG_COUNT(QUOTED); i++)
        if (kvg_text_strip_prefix(in, QUOTED[i].word))
            return read_quoted(in, QUOTED[i].type, out);

    kvg_bytes word = {in->data, 0};
    while (word.size < in->size && strchr(", )", in->data[word.size]) == NULL)
        word.size++;
    *in = kvg_bytes_after(*in, word.size);
    for (size_t i = 0; i < KVG_COUNT(WORDS); i++) {
        if (!kvg_text_is(word, WORDS[i].word))
            continue;
        kvg_buffer_put_byte(out, (uint8_t)WORDS[i].type);
        if (WORDS[i].type == KVG_FDB_TUPLE_NULL && depth > 0)
            kvg_buffer_put_byte(out, KVG_FDB_TUPLE_ESCAPE);
        return true;
    }
    return kvg_fdb_tuple_put_integer(out, word) || read_float(word, out);
}

/* From after the opening parenthesis, to after the closing one. */
static bool read_elements(kvg_bytes *in, unsigned depth, kvg_buffer *out)
{
    for (bool more = true;; more = kvg_text_strip_prefix(in, ",")) {
        skip_blanks(in);
        if (kvg_text_strip_prefix(in, ")"))
            return true;
        if (!more || !read_element(in, depth, out))
            return false;
        skip_blanks(in);
    }
}

bool kvg_fdb_key_read(kvg_bytes typed, kvg_arena *arena, kvg_bytes *out, kvg_error *err)
{
    kvg_bytes rest = typed;
    if (!kvg_text_strip_prefix(&rest, "("))
        return kvg_lens_read_bytes(&(kvg_lens_subject){.arena = arena}, typed, out, err);
    kvg_buffer key = kvg_buffer_in(arena);
    if (!read_elements(&rest, 0, &key) || rest.size > 0)
        return kvg_fail(err, KVG_INVALID,
                        "the key goes wrong by character %zu. Write a tuple as (\"text\", 7, 1.5, "
                        "b\"bytes\"), or \\x28 for a plain key's first parenthesis",
                        typed.size - rest.size);
    return kvg_buffer_finish(&key, out, err);
}

/* ---- Writing ---- */

static void put_plain(kvg_bytes bytes, kvg_buffer *out)
{
    kvg_lens_put_bytes(NULL, bytes, (kvg_bytes){0}, out);
}

static void put_string(kvg_bytes element, kvg_buffer *out)
{
    kvg_buffer content = kvg_buffer_in(out->arena);
    kvg_fdb_tuple_get_string(element, &content);
    for (kvg_bytes rest = kvg_buffer_bytes(&content); rest.size > 0;) {
        const size_t size = rest.size;
        const kvg_bytes run = kvg_text_cut(&rest, '"');
        put_plain(run, out);
        if (run.size < size)
            kvg_buffer_printf(out, "\\x22");
    }
}

/* With the fewest digits that give the number back. */
static void put_float(kvg_bytes body, kvg_buffer *out)
{
    uint8_t bytes[sizeof(double)] = {0};
    kvg_bytes_copy(bytes, body);
    flip_float(bytes, body.size, !(bytes[0] & 0x80));
    const bool is_single = body.size == sizeof(float);
    const union {
        uint32_t bits;
        float value;
    } single = {kvg_load_be32(bytes)};
    const union {
        uint64_t bits;
        double value;
    } twice = {kvg_load_be64(bytes)};
    const double number = is_single ? single.value : twice.value;
    char text[NUMBER_BYTES];
    for (int digits = is_single ? 6 : 15; digits <= 17; digits++) {
        snprintf(text, sizeof text, "%.*g", digits, number);
        if ((is_single ? strtof(text, NULL) : strtod(text, NULL)) == number)
            break;
    }
    kvg_buffer_printf(out, "%s%s%s", text, strpbrk(text, ".en") == NULL ? ".0" : "",
                      is_single ? "f" : "");
}

static void put_integer(uint8_t type, kvg_bytes body, kvg_buffer *out)
{
    const bool is_negative = type < KVG_FDB_TUPLE_ZERO;
    uint64_t magnitude = 0;
    for (size_t i = 0; i < body.size; i++)
        magnitude = magnitude << 8 | (body.data[i] ^ (is_negative ? 0xffU : 0));
    kvg_buffer_printf(out, "%s%" PRIu64, is_negative ? "-" : "", magnitude);
}

static void put_elements(kvg_bytes rest, unsigned depth, kvg_buffer *out);

static void put_element(kvg_bytes element, unsigned depth, kvg_buffer *out)
{
    const uint8_t type = element.data[0];
    const kvg_bytes body = kvg_bytes_after(element, 1);
    for (size_t i = 0; i < KVG_COUNT(WORDS); i++) {
        if (WORDS[i].type == type) {
            kvg_buffer_put(out, kvg_text(WORDS[i].word));
            return;
        }
    }
    for (size_t i = 0; i < KVG_COUNT(QUOTED); i++) {
        if (QUOTED[i].type != type)
            continue;
        kvg_buffer_put(out, kvg_text(QUOTED[i].word));
        if (type <= KVG_FDB_TUPLE_TEXT)
            put_string(element, out);
        else
            kvg_text_put_hex(out, body);
        kvg_buffer_put_byte(out, '"');
        return;
    }
    if (type == KVG_FDB_TUPLE_FLOAT || type == KVG_FDB_TUPLE_DOUBLE)
        put_float(body, out);
    else if (type != KVG_FDB_TUPLE_NESTED)
        put_integer(type, body, out);
    else if (depth < MAX_DEPTH)
        put_elements(kvg_bytes_of(body.data, body.size - 1), depth + 1, out);
}

static void put_elements(kvg_bytes rest, unsigned depth, kvg_buffer *out)
{
    kvg_buffer_put_byte(out, '(');
    for (kvg_bytes element; kvg_fdb_tuple_next(&rest, &element);) {
        put_element(element, depth, out);
        if (depth > 0 && element.data[0] == KVG_FDB_TUPLE_NULL)
            rest = kvg_bytes_after(rest, 1);
        if (rest.size > 0)
            kvg_buffer_printf(out, ", ");
    }
    kvg_buffer_put_byte(out, ')');
}

/* Some plain words happen to be tuples too, as "&" is (false). */
static bool is_plain_text(kvg_bytes key)
{
    for (size_t i = 0; i < key.size; i++)
        if (!isprint(key.data[i]))
            return false;
    return true;
}

void kvg_fdb_key_put(kvg_bytes key, kvg_arena *arena, kvg_buffer *out)
{
    if (!is_plain_text(key) && kvg_fdb_is_tuple(key)) {
        /* What has no exact form here, such as an integer of over 8 bytes, does not come back. */
        kvg_buffer tuple = kvg_buffer_in(arena);
        kvg_bytes again;
        kvg_error inexact;
        put_elements(key, 0, &tuple);
        if (kvg_fdb_key_read(kvg_buffer_bytes(&tuple), arena, &again, &inexact) &&
            kvg_bytes_equal(again, key)) {
            kvg_buffer_put(out, kvg_buffer_bytes(&tuple));
            return;
        }
    }
    if (kvg_text_strip_prefix(&key, "("))
        kvg_buffer_printf(out, "\\x28");
    put_plain(key, out);
}
