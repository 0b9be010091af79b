/* lens.h: how people see a protocol's keys and values, and type its keys. All of it is pure. */
#pragma once

#include "gateway/base/json.h"
#include "gateway/base/msgpack.h"
#include "gateway/ir/model.h"

/* A collection, as far as a lens needs it. */
typedef struct {
    kvg_bytes name;
    const kvg_schema *schema; /* May be NULL. */
    kvg_arena *arena;
} kvg_lens_subject;

typedef struct {
    const char *model;
    const char *key_help; /* A phrase on how a key is typed. */
    /* Fails with KVG_INVALID. */
    bool (*read_key)(const kvg_lens_subject *subject, kvg_bytes typed, kvg_bytes *out,
                     kvg_error *err);
    /* Appends what would be typed. `value` is the record's, or empty if that is not at hand. `key`
     * may be cut short, or be where a range begins. */
    void (*put_key)(const kvg_lens_subject *subject, kvg_bytes key, kvg_bytes value,
                    kvg_buffer *out);
    /* NULL without memory, and for a value that is not the protocol's. */
    json_t *(*show_value)(const kvg_lens_subject *subject, kvg_bytes value);
    bool keys_are_one_way; /* put_key does better with the value. */
} kvg_lens;

/* ---- For lenses ---- */

/* Keys that are plain bytes: text as it is, \\ for a backslash, and \xNN for the rest. */
#define KVG_LENS_BYTES_HELP "text, with \\xNN for any other byte"
bool kvg_lens_read_bytes(const kvg_lens_subject *subject, kvg_bytes typed, kvg_bytes *out,
                         kvg_error *err);
void kvg_lens_put_bytes(const kvg_lens_subject *subject, kvg_bytes key, kvg_bytes value,
                        kvg_buffer *out);

/* A string if the bytes are text, and otherwise {"$hex": ...}. */
json_t *kvg_lens_show_bytes(kvg_bytes bytes);

/* Reads the next item of a protocol's dialect of MessagePack. It may also set *shown, for a scalar
 * that it shows in its own way. */
typedef bool kvg_lens_reader(kvg_bytes *in, kvg_mp_item *item, json_t **shown);
/* A map whose keys are not all different strings is {"$pairs": [[key, value], ...]}. A number that
 * JSON cannot hold is a string. `next` is NULL for plain MessagePack. */
json_t *kvg_lens_show_msgpack(kvg_bytes value, kvg_lens_reader *next);
