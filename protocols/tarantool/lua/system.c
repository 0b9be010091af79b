#include <openssl/evp.h>
#include <openssl/rand.h>
#include <time.h>

#include "gateway/base/log.h"
#include "gateway/base/text.h"
#include "protocols/tarantool/lua/core.h"

/* clock(name) -> seconds, nanoseconds */
static int read_clock(lua_State *L)
{
    static const char *const NAMES[] = {"realtime", "monotonic", "proc", "thread", NULL};
    static const clockid_t CLOCKS[] = {CLOCK_REALTIME, CLOCK_MONOTONIC, CLOCK_PROCESS_CPUTIME_ID,
                                       CLOCK_THREAD_CPUTIME_ID};
    struct timespec now;
    clock_gettime(CLOCKS[luaL_checkoption(L, 1, NULL, NAMES)], &now);
    lua_pushnumber(L, (lua_Number)now.tv_sec);
    lua_pushnumber(L, (lua_Number)now.tv_nsec);
    return 2;
}

/* log(level, text) */
static int write_log(lua_State *L)
{
    static const char *const LEVELS[] = {"debug", "info", "warn", "error", NULL};
    kvg_log((kvg_log_level)luaL_checkoption(L, 1, NULL, LEVELS), "tarantool: %s",
            luaL_checkstring(L, 2));
    return 0;
}

/* hash(algorithm, bytes) -> bytes */
static int hash(lua_State *L)
{
    const EVP_MD *algorithm = EVP_get_digestbyname(luaL_checkstring(L, 1));
    const kvg_bytes input = kvg_tnt_check_bytes(L, 2);
    uint8_t digest[EVP_MAX_MD_SIZE];
    unsigned size;
    if (algorithm == NULL ||
        EVP_Digest(input.data, input.size, digest, &size, algorithm, NULL) != 1)
        return luaL_error(L, "digest: %s is not available", lua_tostring(L, 1));
    kvg_tnt_push_bytes(L, kvg_bytes_of(digest, size));
    return 1;
}

static int random_bytes(lua_State *L)
{
    const int size = luaL_checkint(L, 1);
    luaL_argcheck(L, size >= 0, 1, "a size cannot be negative");
    uint8_t *bytes = lua_newuserdata(L, (size_t)size);
    if (RAND_bytes(bytes, size) != 1)
        return luaL_error(L, "there are no random bytes");
    kvg_tnt_push_bytes(L, kvg_bytes_of(bytes, (size_t)size));
    return 1;
}

static int to_base64(lua_State *L)
{
    kvg_buffer text = kvg_buffer_in(kvg_tnt_fiber_enter(L)->context.arena);
    kvg_text_put_base64(&text, kvg_tnt_check_bytes(L, 1));
    kvg_bytes finished;
    kvg_error err;
    if (!kvg_buffer_finish(&text, &finished, &err))
        return kvg_tnt_raise(L, &err);
    kvg_tnt_push_bytes(L, finished);
    return 1;
}

static int from_base64(lua_State *L)
{
    kvg_arena *arena = kvg_tnt_fiber_enter(L)->context.arena;
    kvg_bytes bytes;
    kvg_error err;
    if (!kvg_text_read_base64(kvg_tnt_check_bytes(L, 1), arena, &bytes, &err))
        return kvg_tnt_raise(L, &err);
    kvg_tnt_push_bytes(L, bytes);
    return 1;
}

const luaL_Reg kvg_tnt_system_functions[] = {
    {"clock", read_clock},
    {"log", write_log},
    {"hash", hash},
    {"random", random_bytes},
    {"to_base64", to_base64},
    {"from_base64", from_base64},
    {NULL, NULL},
};
