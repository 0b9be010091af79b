/* admin.h: requests that log in, and their replies.
 *
 *   body   | 0 | result | command | field count | 12 unused | fields | */
#pragma once

#include "protocols/aerospike/wire/frame.h"

enum {
    KVG_AS_ADMIN_HEAD_BYTES = 16,
    KVG_AS_CREDENTIAL_BYTES = 60, /* A password, hashed by bcrypt. */
};

enum { KVG_AS_ADMIN_SHOW_TOKEN = 0, KVG_AS_ADMIN_LOGIN = 20 };

typedef enum {
    KVG_AS_ADMIN_USER = 0,
    KVG_AS_ADMIN_CREDENTIAL = 3,
    KVG_AS_ADMIN_TOKEN = 5,
    KVG_AS_ADMIN_TOKEN_LIFE = 6,
    KVG_AS_ADMIN_FIELD_TYPES,
} kvg_as_admin_field;

typedef struct {
    uint8_t result, command;
    kvg_bytes fields[KVG_AS_ADMIN_FIELD_TYPES]; /* Empty for those that it lacks. */
} kvg_as_admin;

/* False if it is cut short. *out borrows from `body`. */
static inline bool kvg_as_admin_read(kvg_bytes body, kvg_as_admin *out)
{
    *out = (kvg_as_admin){0};
    if (body.size < KVG_AS_ADMIN_HEAD_BYTES)
        return false;
    out->result = body.data[1];
    out->command = body.data[2];
    body = kvg_bytes_after(body, KVG_AS_ADMIN_HEAD_BYTES);
    uint8_t type;
    for (kvg_bytes data; kvg_as_field_next(&body, &type, &data);)
        if (type < KVG_AS_ADMIN_FIELD_TYPES)
            out->fields[type] = data;
    return true;
}

/* Appends it as a whole frame. */
static inline void kvg_as_admin_put(kvg_buffer *out, const kvg_as_admin *admin)
{
    uint8_t head[KVG_AS_ADMIN_HEAD_BYTES] = {0, admin->result, admin->command};
    for (size_t type = 0; type < KVG_AS_ADMIN_FIELD_TYPES; type++)
        head[3] += admin->fields[type].size > 0;
    const size_t frame = kvg_as_frame_begin(out);
    kvg_buffer_put(out, kvg_bytes_of(head, sizeof head));
    for (size_t type = 0; type < KVG_AS_ADMIN_FIELD_TYPES; type++)
        if (admin->fields[type].size > 0)
            kvg_as_field_put(out, (uint8_t)type, admin->fields[type]);
    kvg_as_frame_end(out, frame, KVG_AS_FRAME_ADMIN);
}
