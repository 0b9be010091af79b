/* particle.h: between values and "particles", the form that a bin or key has on the wire. */
#pragma once

#include "protocols/aerospike/model/value.h"
#include "protocols/aerospike/wire/message.h"

/* The normal value of a particle; empty for nil. */
bool kvg_as_particle_read(uint8_t type, kvg_bytes particle, kvg_arena *arena, kvg_bytes *out,
                          kvg_error *err);

/* Appends a reply's op that gives the bin `name` the normal `value`; nil if that is empty. */
void kvg_as_particle_put_bin(kvg_buffer *out, kvg_bytes name, kvg_bytes value);
/* Likewise a request's op that writes it. */
void kvg_as_particle_put_write(kvg_buffer *out, kvg_bytes name, kvg_bytes value);
void kvg_as_particle_put_text_bin(kvg_buffer *out, kvg_bytes name, kvg_bytes text);

/* Appends the field that gives a record's stored key. */
void kvg_as_particle_put_key(kvg_buffer *out, kvg_bytes key);
