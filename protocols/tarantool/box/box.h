/* box.h: Tarantool's database on the engine, as both the listener and Lua use it. */
#pragma once

#include "gateway/engine/access.h"
#include "gateway/engine/catalog.h"
#include "protocols/tarantool/model/space.h"
#include "protocols/tarantool/wire/iproto.h"

enum {
    KVG_TNT_DEFAULT_TUPLE_BYTES = 1024 * 1024,
    KVG_TNT_MAX_TUPLE_BYTES = 16 * 1024 * 1024,
    KVG_TNT_FIRST_USER_SPACE = 512,
    KVG_TNT_SYSTEM_SPACES = 9,
};

/* One for the service; any thread uses it. */
typedef struct {
    kvg_engine *engine;
    _Atomic uint32_t max_tuple_bytes;
    char uuid[KVG_TNT_UUID_TEXT_BYTES];
    kvg_schema *system_spaces[KVG_TNT_SYSTEM_SPACES];
    kvg_arena arena; /* Holds their definitions. */
} kvg_tnt_box;

/* Who is asking. The session has entered, and all results live in the arena. */
typedef struct {
    kvg_tnt_box *box;
    kvg_session *session;
    kvg_hold *hold; /* The session's. */
    kvg_arena *arena;
    bool locks; /* Take the write lock of each space that is touched. */
} kvg_tnt_context;

/* On a fiber, with a trusted session, before the first request: compiles the system spaces, finds
 * the instance's uuid and empties the temporary spaces. kvg_tnt_box_close follows either way. */
bool kvg_tnt_box_open(const kvg_tnt_context *context, kvg_error *err);
void kvg_tnt_box_close(kvg_tnt_box *box);

/* Never 0, and 31 bits wide for the drivers that hold it in an int. */
static inline uint32_t kvg_tnt_schema_version(kvg_session *session)
{
    return (uint32_t)(kvg_catalog_version(session) % INT32_MAX) + 1;
}

/* Every space, in the order of their names. It checks no right. */
bool kvg_tnt_list_spaces(const kvg_tnt_context *context, const kvg_collection_info ***out,
                         size_t *count, kvg_error *err);

/* The collection's name for a space, or the name that stands for a function in grants. */
bool kvg_tnt_full_name(kvg_bytes name, kvg_arena *arena, kvg_bytes *out, kvg_error *err);

/* A trusted session is Tarantool's `admin`, and an anonymous one its `guest`. */
kvg_bytes kvg_tnt_user_name(const kvg_session *session);
/* Fails with Tarantool's error for a missing right. */
bool kvg_tnt_deny(const kvg_session *session, const char *right, const char *object_type,
                  const char *name, kvg_error *err);

/* The protocol's own collections. */
#define KVG_TNT_RECORDS KVG_LITERAL("system/tarantool/records")
#define KVG_TNT_SCHEMA_SPACE KVG_LITERAL("system/tarantool/_schema")

/* Runs `op` on one of them, with no check of rights and outside the context's transaction. Its
 * outcome is in op->result either way. */
void kvg_tnt_run_trusted(const kvg_tnt_context *context, kvg_bytes collection, kvg_op *op);

/* Runs `op` on the record of KVG_TNT_RECORDS whose key is "KIND/NAME"; a SCAN, on all of a kind. */
bool kvg_tnt_run_record(const kvg_tnt_context *context, const char *kind, kvg_bytes name,
                        kvg_op *op, kvg_error *err);
