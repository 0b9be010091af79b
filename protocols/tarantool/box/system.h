/* system.h: the definitions of the system spaces. views.h serves them. */
#pragma once

#include "protocols/tarantool/box/box.h"

typedef enum {
    KVG_TNT_STORED, /* _schema */
    KVG_TNT_OF_COLLATIONS,
    KVG_TNT_OF_SPACES,
    KVG_TNT_OF_INDEXES,
    KVG_TNT_OF_SPACE_SEQUENCES,
    KVG_TNT_FROM_LUA, /* Users, grants, functions and sequences, which only Lua knows. */
    KVG_TNT_EMPTY,    /* They are about SQL, and exist so that rights can be granted on them. */
} kvg_tnt_contents;

bool kvg_tnt_compile_system_spaces(kvg_tnt_box *box, kvg_error *err);

/* By `name` unless its data is NULL, and then by `id`. NULL if there is none. */
const kvg_tnt_space *kvg_tnt_find_system_space(const kvg_tnt_box *box, uint32_t id, kvg_bytes name);
kvg_tnt_contents kvg_tnt_contents_of(const kvg_tnt_space *system_space);
