/* tuple.h: the encoding of the bindings' tuple layer. A tuple is its elements one after another, so
 * a tuple's keys start with those of each of its prefixes. An element is a type byte and a body:
 *
 *   00 null     01 bytes, 02 text: ended by 00, with an inner 00 as 00 ff
 *   05 nested   ended by 00, with a null as 00 ff
 *   0c..1c      an integer of up to 8 bytes; 14 is zero. 0b and 1d: a length, and a longer one
 *   20, 21      float, double     26, 27 false, true     30 UUID     33 versionstamp */
#pragma once

#include "gateway/base/buffer.h"

typedef enum {
    KVG_FDB_TUPLE_NULL = 0x00,
    KVG_FDB_TUPLE_BYTES = 0x01,
    KVG_FDB_TUPLE_TEXT = 0x02,
    KVG_FDB_TUPLE_NESTED = 0x05,
    KVG_FDB_TUPLE_LONG_NEGATIVE = 0x0b,
    KVG_FDB_TUPLE_ZERO = 0x14,
    KVG_FDB_TUPLE_LONG_POSITIVE = 0x1d,
    KVG_FDB_TUPLE_FLOAT = 0x20,
    KVG_FDB_TUPLE_DOUBLE = 0x21,
    KVG_FDB_TUPLE_FALSE = 0x26,
    KVG_FDB_TUPLE_TRUE = 0x27,
    KVG_FDB_TUPLE_UUID = 0x30,
    KVG_FDB_TUPLE_VERSIONSTAMP = 0x33,
    KVG_FDB_TUPLE_ESCAPE = 0xff, /* No element starts with it. */
} kvg_fdb_tuple_type;

/* Takes the first element, as encoded, off `in`. False, leaving `in` alone, at its end or at what
 * is no element. */
bool kvg_fdb_tuple_next(kvg_bytes *in, kvg_bytes *element);
bool kvg_fdb_is_tuple(kvg_bytes bytes);

/* `type` is BYTES or TEXT. */
void kvg_fdb_tuple_put_string(kvg_buffer *out, kvg_fdb_tuple_type type, kvg_bytes content);
/* Appends the content of a whole BYTES or TEXT element. */
void kvg_fdb_tuple_get_string(kvg_bytes element, kvg_buffer *out);

/* False, having appended nothing, unless `decimal` is an integer of up to 8 bytes and a sign,
 * written with no needless character. */
bool kvg_fdb_tuple_put_integer(kvg_buffer *out, kvg_bytes decimal);
void kvg_fdb_tuple_put_magnitude(kvg_buffer *out, bool negative, uint64_t magnitude);
