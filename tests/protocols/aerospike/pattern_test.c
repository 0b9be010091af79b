/* The UDFs' patterns and table functions agree with those that come with Lua. */
#include "protocols/aerospike/udf/sandbox.h"
#include "tests/support/check.h"
#include "tests/support/random.h"

/* Runs `ours` and `theirs` on the same arguments. Errors count as equal whatever they say. */
#define COMPARE                                                                                    \
    "local seed, ours, theirs = ...\n"                                                             \
    "math.randomseed(seed)\n"                                                                      \
    "local function pick(from) return from[math.random(#from)] end\n"                              \
    "local function show(ok, ...)\n"                                                               \
    "  local text = ok and 'ok' or 'error'\n"                                                      \
    "  for i = 1, ok and select('#', ...) or 0 do\n"                                               \
    "    text = text .. '|' .. tostring((select(i, ...)))\n"                                       \
    "  end\n"                                                                                      \
    "  return text\n"                                                                              \
    "end\n"                                                                                        \
    "local function compare(run, ...)\n"                                                           \
    "  local a, b = show(pcall(run, ours, ...)), show(pcall(run, theirs, ...))\n"                  \
    "  if a ~= b then error(('%q: %q ~= %q'):format(show(true, ...), a, b)) end\n"                 \
    "  return a ~= 'error' and a ~= 'ok|nil' and 1 or 0\n"                                         \
    "end\n"

static const char PATTERNS[] = COMPARE
    "local PIECES = {'a', 'b', 'a', '.', '%a', '%D', '%s', '%%', '%', '*', '+', '-', '?', '(', ')',"
    "  '(a*)', '(.)', '()', '[ab]', '[^a]', '[a-c1]', '[]]', '[%d-]', '[', ']', '^', '$', '%1',"
    "  '%b()', '%f[%w]', '%f', '\\0', '%z'}\n"
    "local LETTERS = {'a', 'a', 'b', '1', ' ', '(', ')', ']', '-', '%', '^', '\\0', '\\200'}\n"
    "local REPLACEMENTS = {'', '<%0>', '%1%%', '%2', '%', {a = 1, b = false}, string.upper}\n"
    "local function join(from, most)\n"
    "  local text = ''\n"
    "  for _ = 1, math.random(0, most) do text = text .. pick(from) end\n"
    "  return text\n"
    "end\n"
    "local function all(lib, ...)\n"
    "  local text = ''\n"
    "  for a, b in lib.gmatch(...) do text = text .. show(true, a, b) end\n"
    "  return text\n"
    "end\n"
    "local answers = 0\n"
    "for _ = 1, 20000 do\n"
    "  local s, p, at = join(LETTERS, 8), join(PIECES, 4), math.random(-4, 5)\n"
    "  answers = answers + compare(all, s, p, at)\n"
    "    + compare(function(l, ...) return l.find(...) end, s, p, at, math.random(5) == 1)\n"
    "    + compare(function(l, ...) return l.match(...) end, s, p)\n"
    "    + compare(function(l, ...) return l.gsub(...) end, s, p, pick(REPLACEMENTS), at + 3)\n"
    "end\n"
    "return answers";

static const char TABLES[] = COMPARE
    "local function run(lib, name, size, ...)\n"
    "  local t = {table.unpack({'c', 'a', 'd', 'b'}, 1, size)}\n"
    "  local result = show(true, lib[name](t, ...)):gsub('table: %w+', 't')\n"
    "  return result, table.unpack(t, -3, 12)\n"
    "end\n"
    "local function n() return math.random(-1, 6) end\n"
    "local answers = 0\n"
    "for _ = 1, 4000 do\n"
    "  for _, call in ipairs{{'insert', 'x'}, {'insert', n(), 'x'}, {'remove'}, {'remove', n()},\n"
    "      {'move', n(), n(), n()}, {'concat'}, {'concat', ',', n(), n()}, {'unpack'},\n"
    "      {'unpack', n(), n()}, {'sort'}} do\n"
    "    answers = answers + compare(run, call[1], math.random(0, 4), table.unpack(call, 2))\n"
    "  end\n"
    "end\n"
    "return answers";

/* Outside a kvg_as_vm_run nothing is timed, so this needs no fiber. */
static void compare(const char *script, lua_CFunction ours, lua_CFunction theirs)
{
    test_random random = test_random_seeded(54);
    kvg_as_vm vm;
    assert_ok(kvg_as_vm_open(&vm, &err));
    lua_State *L = vm.lua;
    luaL_openlibs(L);
    require(luaL_loadstring(L, script) == LUA_OK);
    lua_pushinteger(L, (lua_Integer)test_random_next(&random));
    lua_pushcfunction(L, ours);
    lua_call(L, 0, 1);
    lua_pushcfunction(L, theirs);
    lua_call(L, 0, 1);
    if (lua_pcall(L, 3, 1, 0) != LUA_OK)
        fail_msg("%s", lua_tostring(L, -1));
    assert_true(lua_tointeger(L, -1) > 20000);
    kvg_as_vm_close(&vm);
}

static void patterns_agree(void **state)
{
    compare(PATTERNS, kvg_as_lua_open_string, luaopen_string);
}

static void table_functions_agree(void **state)
{
    compare(TABLES, kvg_as_lua_open_table, luaopen_table);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(patterns_agree),
        cmocka_unit_test(table_functions_agree),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
