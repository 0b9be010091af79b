#include "protocols/aerospike/model/lens.h"

#include <inttypes.h>

#include "gateway/base/text.h"
#include "protocols/aerospike/model/key.h"
#include "protocols/aerospike/model/record.h"

#define DIGEST_PREFIX "digest:"

static bool read_integer(kvg_bytes typed, int64_t *out)
{
    const bool negative = kvg_text_strip_prefix(&typed, "-");
    uint64_t size;
    if (!kvg_text_read_number(typed, &size) || size > (uint64_t)INT64_MAX + negative)
        return false;
    *out = (int64_t)(negative ? 0 - size : size);
    return true;
}

static bool read_key(const kvg_lens_subject *subject, kvg_bytes typed, kvg_bytes *out,
                     kvg_error *err)
{
    uint8_t *key = kvg_arena_alloc(subject->arena, KVG_AS_KEY_BYTES, err);
    if (key == NULL)
        return false;
    if (kvg_text_strip_prefix(&typed, DIGEST_PREFIX)) {
        kvg_buffer digest = kvg_buffer_in(subject->arena);
        if (!kvg_text_put_unhex(&digest, typed) || digest.size != KVG_AS_DIGEST_BYTES)
            return kvg_fail(err, KVG_INVALID, "a digest has 40 hexadecimal digits");
        *out = kvg_as_key_of_digest(digest.data, key);
        return true;
    }
    kvg_as_item user_key = {.type = KVG_AS_INTEGER};
    if (!read_integer(typed, &user_key.integer)) {
        user_key.type = KVG_AS_TEXT;
        if (kvg_text_strip_prefix(&typed, "\""))
            kvg_text_strip_suffix(&typed, "\"");
        if (!kvg_lens_read_bytes(subject, typed, &user_key.bytes, err))
            return false;
    }
    kvg_bytes set = subject->name;
    kvg_text_cut(&set, '/');
    kvg_text_cut(&set, '/');
    *out = kvg_as_key_make(set, user_key, key);
    return true;
}

static void put_key(const kvg_lens_subject *subject, kvg_bytes key, kvg_bytes value,
                    kvg_buffer *out)
{
    kvg_as_record record;
    kvg_error corrupt;
    const kvg_as_item sent = kvg_as_peek(
        kvg_as_record_open(value, subject->arena, &record, &corrupt) ? record.key : (kvg_bytes){0});
    uint8_t digest[KVG_AS_DIGEST_BYTES];
    if (sent.type == KVG_AS_INTEGER) {
        kvg_buffer_printf(out, "%" PRId64, sent.integer);
    } else if (sent.type == KVG_AS_TEXT) {
        kvg_buffer_put_byte(out, '"');
        kvg_lens_put_bytes(subject, sent.bytes, value, out);
        kvg_buffer_put_byte(out, '"');
    } else if (key.size == KVG_AS_KEY_BYTES) {
        kvg_buffer_put(out, KVG_LITERAL(DIGEST_PREFIX));
        kvg_text_put_hex(out, kvg_as_digest_of_key(key.data, digest));
    } else {
        kvg_lens_put_bytes(subject, key, value, out);
    }
}

static bool next_item(kvg_bytes *in, kvg_mp_item *item, json_t **shown)
{
    kvg_bytes plain = *in;
    kvg_as_item own;
    if (!kvg_as_next(in, &own) || !kvg_mp_next(&plain, item))
        return false;
    if (own.type == KVG_AS_LIST || own.type == KVG_AS_MAP)
        item->count = own.count;
    else if (kvg_as_is_blob(own.type))
        *shown = json_pack("{so}", "$hex", kvg_json_hex(own.bytes));
    else if (kvg_as_is_string(own.type))
        item->bytes = own.bytes;
    return true;
}

static json_t *show_value(const kvg_lens_subject *subject, kvg_bytes value)
{
    kvg_as_record record;
    kvg_error corrupt;
    if (!kvg_as_record_open(value, subject->arena, &record, &corrupt))
        return NULL;
    json_t *bins = json_object();
    for (uint32_t i = 0; bins != NULL && i < record.count; i++) {
        json_t *name = kvg_json_text(record.bins[i].name);
        if (json_object_set_new(bins, json_string_value(name),
                                kvg_lens_show_msgpack(record.bins[i].value, next_item)) != 0) {
            json_decref(bins);
            bins = NULL;
        }
        json_decref(name);
    }
    return bins;
}

const kvg_lens kvg_as_lens = {"aerospike", "a number, a string, or digest:HEX",
                              read_key,    put_key,
                              show_value,  .keys_are_one_way = true};
