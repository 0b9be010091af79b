#include "gateway/config/environment.h"

#include <ctype.h>
#include <stdlib.h>

#include "gateway/base/buffer.h"

enum { MAX_NAME_BYTES = 255 };

/* Appends the value of the reference that *rest starts inside of, and moves *rest past it. */
static bool expand_reference(const kvg_setting *at, const char **rest, kvg_buffer *out,
                             kvg_error *err)
{
    char name[MAX_NAME_BYTES + 1] = "";
    const char *next = *rest;
    for (size_t size = 0; size < MAX_NAME_BYTES && (isalnum((unsigned char)*next) || *next == '_');)
        name[size++] = *next++;
    const bool has_default = strncmp(next, ":-", 2) == 0;
    const char *end = has_default ? next + strcspn(next, "{}") : next;
    if (name[0] == 0 || *end != '}')
        return kvg_setting_fail(
            at, err,
            "${ starts a variable, as ${NAME} or ${NAME:-default}; for ${ itself write $${");

    const char *value = getenv(name);
    if (has_default && (value == NULL || value[0] == 0))
        kvg_buffer_put(out, kvg_bytes_of(next + 2, (size_t)(end - next - 2)));
    else if (value != NULL)
        kvg_buffer_put(out, kvg_text(value));
    else
        return kvg_setting_fail(at, err, "the environment variable %s is not set", name);
    *rest = end + 1;
    return true;
}

static bool expand(const kvg_setting *at, const char *rest, size_t max_bytes, kvg_buffer *out,
                   kvg_error *err)
{
    while (*rest != 0) {
        if (strncmp(rest, "$${", 3) == 0) {
            kvg_buffer_put(out, KVG_LITERAL("${"));
            rest += 3;
        } else if (strncmp(rest, "${", 2) == 0) {
            rest += 2;
            if (!expand_reference(at, &rest, out, err))
                return false;
            if (out->size > max_bytes)
                return kvg_setting_fail(
                    at, err, "with its variables written out, this is over %zu bytes", max_bytes);
        } else {
            kvg_buffer_put_byte(out, (uint8_t)*rest++);
        }
    }
    return true;
}

bool kvg_environment_expand(const kvg_setting *at, const char *written, size_t max_bytes,
                            kvg_arena *arena, const char **out, kvg_error *err)
{
    kvg_buffer text = {0};
    kvg_bytes bytes;
    const bool ok = expand(at, written, max_bytes, &text, err) &&
                    kvg_buffer_finish(&text, &bytes, err) &&
                    (*out = kvg_arena_printf(arena, err, "%.*s", KVG_PRINT(bytes))) != NULL;
    kvg_buffer_free(&text);
    return ok;
}
