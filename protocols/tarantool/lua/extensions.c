/* Decimals, datetimes and intervals. The scripts hold each as its MessagePack, in a string. */
#include <math.h>

#include "protocols/tarantool/lua/core.h"
#include "protocols/tarantool/model/datetime.h"
#include "protocols/tarantool/model/decimal_math.h"
#include "protocols/tarantool/model/operator.h"
#include "protocols/tarantool/model/zone.h"

enum { PACKED_BYTES = 256 };

/* Room for any of them, on the stack. */
#define SCRATCH (&(kvg_buffer){.data = (uint8_t[PACKED_BYTES]){0}, .capacity = PACKED_BYTES})

static kvg_mp_item check_item(lua_State *L, int at)
{
    kvg_mp_item item = {0};
    kvg_mp_peek(kvg_tnt_check_bytes(L, at), &item);
    return item;
}

static kvg_tnt_decimal check_decimal(lua_State *L, int at)
{
    kvg_tnt_decimal decimal = {0};
    if (!lua_isnoneornil(L, at)) {
        const kvg_mp_item item = check_item(L, at);
        kvg_tnt_decimal_of(&item, &decimal);
    }
    return decimal;
}

static int push_decimal(lua_State *L, bool exists, const kvg_tnt_decimal *decimal)
{
    kvg_buffer *packed = SCRATCH;
    if (exists) {
        kvg_tnt_decimal_put(packed, decimal);
        kvg_tnt_push_bytes(L, kvg_buffer_bytes(packed));
    }
    return exists;
}

static bool subtract(const kvg_tnt_decimal *a, const kvg_tnt_decimal *b, kvg_tnt_decimal *out)
{
    kvg_tnt_decimal negated = *b;
    negated.negative = !b->negative;
    return kvg_tnt_decimal_add(a, &negated, out);
}

static bool copy(const kvg_tnt_decimal *a, const kvg_tnt_decimal *b, kvg_tnt_decimal *out)
{
    *out = *a;
    return true;
}

/* decimal(operation, a, b) -> the result, or nothing. An operand may be an integer. */
static int calculate(lua_State *L)
{
    static const char *const NAMES[] = {"add", "sub", "mul",  "div",  "mod", "pow",
                                        "log", "exp", "sqrt", "copy", NULL};
    static kvg_tnt_decimal_operation *const OPERATIONS[] = {
        kvg_tnt_decimal_add,       subtract,
        kvg_tnt_decimal_multiply,  kvg_tnt_decimal_divide,
        kvg_tnt_decimal_remainder, kvg_tnt_decimal_power,
        kvg_tnt_decimal_logarithm, kvg_tnt_decimal_exp,
        kvg_tnt_decimal_sqrt,      copy};
    const kvg_tnt_decimal a = check_decimal(L, 2), b = check_decimal(L, 3);
    kvg_tnt_decimal result;
    return push_decimal(L, OPERATIONS[luaL_checkoption(L, 1, NULL, NAMES)](&a, &b, &result),
                        &result);
}

static int compare_decimals(lua_State *L)
{
    const kvg_tnt_decimal a = check_decimal(L, 1), b = check_decimal(L, 2);
    lua_pushnumber(L, kvg_tnt_decimal_compare(&a, &b));
    return 1;
}

static int parse_decimal(lua_State *L)
{
    kvg_tnt_decimal decimal;
    return push_decimal(L, kvg_tnt_decimal_parse(kvg_tnt_check_bytes(L, 1), &decimal), &decimal);
}

/* rescale_decimal(a, scale, downwards) */
static int rescale_decimal(lua_State *L)
{
    kvg_tnt_decimal decimal = check_decimal(L, 1);
    const uint32_t scale = kvg_tnt_check_u32(L, 2);
    return push_decimal(L,
                        scale <= KVG_TNT_DECIMAL_DIGITS &&
                            kvg_tnt_decimal_rescale(&decimal, (int32_t)scale, lua_toboolean(L, 3)),
                        &decimal);
}

/* measure_decimal(a) -> its count of digits, its exponent, and how many of the last are zeros */
static int measure_decimal(lua_State *L)
{
    const kvg_tnt_decimal decimal = check_decimal(L, 1);
    int32_t zeros = 0;
    while (zeros < decimal.count && decimal.digits[decimal.count - 1 - zeros] == 0)
        zeros++;
    lua_pushnumber(L, decimal.count);
    lua_pushnumber(L, decimal.exponent);
    lua_pushnumber(L, zeros);
    return 3;
}

/* pack_datetime(seconds on its own clocks, nanoseconds, offset, zone). A zone sets the offset. */
static int pack_datetime(lua_State *L)
{
    kvg_tnt_datetime time = {(int64_t)fmax(fmin(luaL_checknumber(L, 1), 0x1p50), -0x1p50),
                             luaL_checkint(L, 2), (int16_t)luaL_checkint(L, 3),
                             (int16_t)luaL_checkint(L, 4)};
    kvg_tnt_zone_offset(time.zone, time.seconds, true, &time.offset_minutes, &(bool){0});
    time.seconds -= INT64_C(60) * time.offset_minutes;
    kvg_buffer *packed = SCRATCH;
    kvg_tnt_datetime_put(packed, &time);
    kvg_tnt_push_bytes(L, kvg_buffer_bytes(packed));
    return 1;
}

/* unpack_datetime(packed) -> seconds, nanoseconds, offset, zone; nothing if it is out of range */
static int unpack_datetime(lua_State *L)
{
    const kvg_mp_item item = check_item(L, 1);
    kvg_tnt_datetime time;
    if (!kvg_tnt_datetime_of(&item, &time))
        return 0;
    lua_pushnumber(L, (lua_Number)time.seconds);
    lua_pushnumber(L, time.nanoseconds);
    lua_pushnumber(L, time.offset_minutes);
    lua_pushnumber(L, time.zone);
    return 4;
}

/* describe_zone(zone, seconds) -> its name, and whether it then has summer time */
static int describe_zone(lua_State *L)
{
    bool is_summer = false;
    if (lua_isnumber(L, 2))
        kvg_tnt_zone_offset(luaL_checkint(L, 1), (int64_t)lua_tonumber(L, 2), false, &(int16_t){0},
                            &is_summer);
    kvg_tnt_push_bytes(L, kvg_tnt_zone_name(luaL_checkint(L, 1)));
    lua_pushboolean(L, is_summer);
    return 2;
}

static int zone_named(lua_State *L)
{
    lua_pushnumber(L, kvg_tnt_zone_named(kvg_tnt_check_bytes(L, 1)));
    return 1;
}

/* add_times(a, '+' or '-', b) -> what an update would make of them, or nothing */
static int add_times(lua_State *L)
{
    kvg_arena *arena = kvg_tnt_fiber_enter(L)->context.arena;
    const kvg_tnt_operation operation = {{luaL_checkstring(L, 2)[0]}, .operand = check_item(L, 3)};
    kvg_bytes sum;
    kvg_error why;
    if (!kvg_tnt_compute(&operation, kvg_tnt_check_bytes(L, 1), arena, &sum, &why))
        return 0;
    kvg_tnt_push_bytes(L, sum);
    return 1;
}

const luaL_Reg kvg_tnt_extension_functions[] = {
    {"decimal", calculate},
    {"compare_decimals", compare_decimals},
    {"parse_decimal", parse_decimal},
    {"rescale_decimal", rescale_decimal},
    {"measure_decimal", measure_decimal},
    {"pack_datetime", pack_datetime},
    {"unpack_datetime", unpack_datetime},
    {"describe_zone", describe_zone},
    {"zone_named", zone_named},
    {"add_times", add_times},
    {NULL, NULL},
};
