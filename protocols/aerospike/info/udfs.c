/* udfs.c: the commands that register, list, fetch and remove Lua modules. */
#include <stdlib.h>

#include "gateway/engine/access.h"
#include "protocols/aerospike/info/command.h"

#define NOT_FOUND KVG_LITERAL("error=not_found")

enum { MAX_FILE_NAME_BYTES = 128 };

/* A module can be called on any set, so rights on some of them are not enough. */
bool kvg_as_info_require_everywhere(const kvg_as_info_call *call, uint32_t right, const char *level,
                                    kvg_error *err)
{
    return kvg_session_rights_everywhere(call->client->session) & right ||
           kvg_fail(err, KVG_DENIED, "this takes the level %s on aerospike/*", level);
}

static bool is_named(const kvg_as_info_call *call)
{
    return kvg_as_info_argument(call->arguments, "filename").size > 0;
}

static bool read_module_name(const kvg_as_info_call *call, kvg_bytes *out, kvg_error *err)
{
    *out = kvg_as_info_argument(call->arguments, "filename");
    bool valid = out->size <= MAX_FILE_NAME_BYTES &&
                 kvg_text_strip_suffix(out, KVG_AS_MODULE_SUFFIX) && out->size > 0;
    for (size_t i = 0; valid && i < out->size; i++)
        valid = out->data[i] >= ' ' && strchr(",:=/", out->data[i]) == NULL;
    return valid || kvg_fail(err, KVG_INVALID,
                             "a module's file name ends in .lua, and holds at most %d bytes and "
                             "none of , : = /",
                             MAX_FILE_NAME_BYTES);
}

static bool change(const kvg_as_info_call *call, const kvg_as_module *module, kvg_error *err)
{
    kvg_as_client *client = call->client;
    kvg_buffer_put(call->out, KVG_LITERAL("ok"));
    const bool ok = kvg_as_modules_change(&client->service->modules, module,
                                          kvg_conn_hold(client->conn), call->arena, err);
    kvg_session_audit(client->session, ok ? NULL : err, "%s the Aerospike module %.*s",
                      module->source.data != NULL ? "register" : "remove", KVG_PRINT(module->name));
    return ok;
}

/* `message` is Lua's "FILE:LINE: TEXT". */
static void put_syntax_error(kvg_buffer *out, kvg_bytes name, const char *message)
{
    const char *colon = strchr(message, ':');
    char *after_line = NULL;
    const unsigned long line = colon != NULL ? strtoul(colon + 1, &after_line, 10) : 0;
    if (line > 0 && strncmp(after_line, ": ", 2) == 0)
        message = after_line + 2;
    kvg_buffer_printf(out,
                      "error=compile_error;file=%.*s" KVG_AS_MODULE_SUFFIX ";line=%lu;message=",
                      KVG_PRINT(name), line);
    kvg_text_put_base64(out, kvg_text(message));
}

bool kvg_as_info_udf_put(const kvg_as_info_call *call, kvg_error *err)
{
    const kvg_bytes content = kvg_as_info_argument(call->arguments, "content");
    const kvg_bytes language = kvg_as_info_argument(call->arguments, "udf-type");
    kvg_as_module module;
    if (!kvg_as_info_require_everywhere(call, KVG_RIGHT_ADMIN, "admin", err) ||
        !read_module_name(call, &module.name, err))
        return false;
    if (language.size > 0 && !kvg_bytes_equal(language, KVG_LITERAL("LUA")))
        return kvg_as_fail_unsupported(err, "languages other than Lua");
    if (content.size == 0)
        return kvg_fail(err, KVG_INVALID, "the module is empty");
    if (!kvg_text_read_base64(content, call->arena, &module.source, err))
        return false;
    if (kvg_as_module_check(&call->client->worker->udfs, &module, err))
        return change(call, &module, err);
    if (err->code == KVG_PROTOCOL)
        put_syntax_error(call->out, module.name, err->message);
    return err->code == KVG_PROTOCOL;
}

bool kvg_as_info_udf_remove(const kvg_as_info_call *call, kvg_error *err)
{
    kvg_as_module module = {0};
    if (!kvg_as_info_require_everywhere(call, KVG_RIGHT_ADMIN, "admin", err))
        return false;
    if (read_module_name(call, &module.name, err))
        return change(call, &module, err);
    kvg_buffer_put(call->out, KVG_LITERAL("ok")); /* No module has such a name. */
    return is_named(call);
}

static kvg_as_library *acquire_library(const kvg_as_info_call *call, kvg_error *err)
{
    return kvg_as_modules_acquire(&call->client->service->modules,
                                  kvg_conn_hold(call->client->conn), call->arena, err);
}

bool kvg_as_info_udf_list(const kvg_as_info_call *call, kvg_error *err)
{
    kvg_as_library *library = acquire_library(call, err);
    if (library == NULL)
        return false;
    for (size_t i = 0; i < library->count; i++) {
        const kvg_as_module *module = &library->modules[i];
        kvg_buffer_printf(call->out,
                          "filename=%.*s" KVG_AS_MODULE_SUFFIX ",hash=", KVG_PRINT(module->name));
        for (size_t j = 0; j < sizeof module->sha1; j++)
            kvg_buffer_printf(call->out, "%02x", module->sha1[j]);
        kvg_buffer_put(call->out, KVG_LITERAL(",type=LUA;"));
    }
    kvg_as_library_release(library);
    return true;
}

bool kvg_as_info_udf_get(const kvg_as_info_call *call, kvg_error *err)
{
    kvg_bytes name;
    if (!kvg_as_info_require_everywhere(call, KVG_RIGHT_READ, "read", err))
        return false;
    if (!read_module_name(call, &name, err)) {
        kvg_buffer_put(call->out, NOT_FOUND);
        return is_named(call);
    }
    kvg_as_library *library = acquire_library(call, err);
    if (library == NULL)
        return false;
    const kvg_as_module *module = kvg_as_library_find(library, name);
    if (module == NULL) {
        kvg_buffer_put(call->out, NOT_FOUND);
    } else {
        kvg_buffer_put(call->out, KVG_LITERAL("type=LUA;content="));
        kvg_text_put_base64(call->out, module->source);
        kvg_buffer_put_byte(call->out, ';');
    }
    kvg_as_library_release(library);
    return true;
}
