/* thing.h: what a thing's record holds. Its key is the thing's name, and its value is MessagePack:
 *
 *   [kind, creator, date, the last save's creator, its date, its comment, {name: value ...}]
 *
 * Dates are microseconds since 1970. Earlier versions are the engine's (engine/revision.h). */
#pragma once

#include "gateway/ir/lens.h"
#include "protocols/things/model/value.h"

enum {
    KVG_THINGS_MAX_NAME_BYTES = 1024,
    KVG_THINGS_MAX_LABEL_BYTES = 255, /* A kind, or a property's name. */
    KVG_THINGS_MAX_PROPERTIES = 1000,
    KVG_THINGS_MAX_BYTES = 1024 * 1024,
};

typedef struct {
    kvg_bytes creator;
    uint64_t date_us;
    kvg_bytes comment;
} kvg_thing_save;

typedef struct {
    kvg_bytes kind, creator;
    uint64_t date_us;
    kvg_thing_save saved;
    kvg_bytes properties; /* A packed map. */
} kvg_thing;

/* Borrows the value. Fails with KVG_CORRUPT. */
bool kvg_thing_read(kvg_bytes value, kvg_thing *out, kvg_error *err);
bool kvg_thing_write(const kvg_thing *thing, kvg_arena *arena, kvg_bytes *out, kvg_error *err);
/* As the API shows it. */
void kvg_thing_put_json(kvg_buffer *out, kvg_bytes name, const kvg_thing *thing,
                        const kvg_record *record);

/*   for (kvg_bytes rest = kvg_thing_properties(thing); kvg_thing_next_property(&rest, &property);)
 */
typedef struct {
    kvg_bytes name, value;
} kvg_property;

static inline kvg_bytes kvg_thing_properties(const kvg_thing *thing)
{
    kvg_bytes rest = thing->properties;
    kvg_mp_read_map(&rest, &(uint32_t){0});
    return rest;
}

static inline bool kvg_thing_next_property(kvg_bytes *rest, kvg_property *out)
{
    return kvg_mp_read_str(rest, &out->name) && kvg_mp_read_raw(rest, &out->value);
}

/* Fails with KVG_TOO_LARGE. */
bool kvg_property_check_name(kvg_bytes name, kvg_error *err);
/* Packed; empty if it has no such property. */
kvg_bytes kvg_thing_property(const kvg_thing *thing, kvg_bytes name);

/* The model's hooks of the same names. */
bool kvg_thing_restore(kvg_restoration *restoration, kvg_error *err);
bool kvg_thing_merge(kvg_bytes before, kvg_bytes after, kvg_bytes onto, kvg_arena *arena,
                     kvg_bytes *out, kvg_error *err);

extern const kvg_lens kvg_things_lens;
