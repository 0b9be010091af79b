#include "protocols/tarantool/proxy/procedures.h"

#include <stdlib.h>

#include "gateway/engine/access.h"
#include "protocols/tarantool/wire/agent.h"

enum { MOST_KNOWN = 1024, MOST_KNOWN_NAME_BYTES = 256 };

typedef enum { BUILT_IN, APPLICATIONS, SETUID } callee_kind;

/* name -> its callee_kind. A global of the application's may hold a space or a module, whose
 * functions are Tarantool's. Where the server is a gateway, a client's code cannot look. */
static const char QUESTION[] =
    "local name = ...\n"
    "local declared = box.space._func.index.name:get(name)\n"
    "if declared then return declared[4] == 1 and 2 or 1 end\n"
    "local can_look, find = pcall(function() return box.internal.call_loadproc end)\n"
    "if not (can_look and find) then return 1 end\n"
    "local callee = find(name)\n"
    "callee = type(callee) == 'function' and callee or getmetatable(callee).__call\n"
    "local found = debug.getinfo(callee, 'S')\n"
    "return (found.what == 'C' or found.source:find('^@builtin/')) and 0 or 1";

typedef struct {
    callee_kind kind;
    kvg_keyed name;
} procedure;

/* A call through one of these would be as good as sending code. LUA is a built-in of `_func`. */
static bool names_a_library(kvg_bytes name)
{
    static const char *const GLOBALS[] = {
        "LUA",      "_G",      "bit",          "box",        "collectgarbage", "coroutine",
        "debug",    "dofile",  "dostring",     "getfenv",    "getmetatable",   "io",
        "jit",      "load",    "loadfile",     "loadstring", "math",           "module",
        "newproxy", "os",      "package",      "pcall",      "rawget",         "rawset",
        "require",  "setfenv", "setmetatable", "string",     "table",          "xpcall"};
    kvg_bytes root = kvg_bytes_of(name.data, 0);
    while (root.size < name.size && strchr(".:[", name.data[root.size]) == NULL)
        root.size++;
    bool found = root.size == 0;
    for (size_t i = 0; i < KVG_COUNT(GLOBALS); i++)
        found |= kvg_bytes_equal(root, kvg_text(GLOBALS[i]));
    return found;
}

static bool ask(kvg_store *store, kvg_bytes name, kvg_arena *arena, callee_kind *out,
                kvg_error *err)
{
    kvg_buffer arguments = kvg_buffer_in(arena), request = kvg_buffer_in(arena);
    kvg_mp_put_array(&arguments, 1);
    kvg_mp_put_str(&arguments, name);
    kvg_tnt_put_eval(&request, 0, kvg_text(QUESTION), kvg_buffer_bytes(&arguments));
    request.failed |= arguments.failed;
    kvg_tnt_packet reply;
    kvg_bytes data;
    if (!kvg_tnt_ask(store, &request, arena, &reply, err)) {
        err->code = KVG_UNAVAILABLE; /* Even a login that is refused is no fault of the client's. */
        return false;
    }
    /* A login that may not run Lua can call only what it has been granted by name. */
    uint64_t kind = APPLICATIONS;
    if (kvg_tnt_read_data(&reply, &data, err))
        kind = kvg_mp_read_numbers(data, &kind, 1) && kind <= SETUID ? kind : BUILT_IN;
    else if (err->code != KVG_PROTOCOL || err->protocol_code != KVG_TNT_ER_ACCESS_DENIED)
        return false;
    *out = (callee_kind)kind;
    return true;
}

/* One that is not remembered is asked about again. */
static void remember(kvg_tnt_procedures *procedures, kvg_bytes name, callee_kind kind)
{
    if (procedures->known.count == MOST_KNOWN)
        kvg_tnt_procedures_forget(procedures);
    procedure *entry =
        name.size <= MOST_KNOWN_NAME_BYTES ? malloc(sizeof *entry + name.size) : NULL;
    if (entry == NULL)
        return;
    entry->kind = kind;
    kvg_keyed_set(&entry->name, name, (kvg_bytes){0});
    if (!kvg_tree_insert(&procedures->known, &entry->name, &(kvg_error){0}))
        free(entry);
}

static bool find_kind(kvg_tnt_procedures *procedures, kvg_store *store, kvg_bytes name,
                      callee_kind *out, kvg_error *err)
{
    const kvg_keyed *known = kvg_tree_find(&procedures->known, name);
    *out = known != NULL ? KVG_CONTAINER(known, procedure, name)->kind : BUILT_IN;
    if (known != NULL || store == NULL || names_a_library(name))
        return true;
    kvg_arena arena = {0};
    const bool ok = ask(store, name, &arena, out, err);
    kvg_arena_free(&arena);
    if (ok)
        remember(procedures, name, *out);
    return ok;
}

bool kvg_tnt_procedures_check(kvg_tnt_procedures *procedures, const kvg_tnt_context *context,
                              kvg_store *store, kvg_bytes name, kvg_error *err)
{
    const uint32_t on_records = KVG_RIGHT_READ | KVG_RIGHT_WRITE;
    callee_kind kind;
    if (!find_kind(procedures, store, name, &kind, err))
        return false;
    if (kind == SETUID ||
        (kind == APPLICATIONS &&
         (kvg_session_rights_everywhere(context->session) & on_records) == on_records))
        return true;
    kvg_tnt_deny(context->session, "Execute", "function", kvg_tnt_label_of(name).text, err);
    return kvg_fail_protocol(err, KVG_TNT_ER_ACCESS_DENIED,
                             "%s: on an upstream, a call of %s on tarantool/*", err->message,
                             kind == BUILT_IN ? "Tarantool's own code takes `admin`"
                                              : "a function that is not setuid takes `write`");
}

static void free_procedure(kvg_keyed *name)
{
    free(KVG_CONTAINER(name, procedure, name));
}

void kvg_tnt_procedures_forget(kvg_tnt_procedures *procedures)
{
    kvg_tree_clear(&procedures->known, free_procedure);
}
