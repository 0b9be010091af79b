#include "gateway/config/environment.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "gateway/base/text.h"

enum { MAX_NAME_BYTES = 255, MAX_SECRET_BYTES = 16 * 1024 };

bool kvg_secret_read(const char *path, kvg_arena *arena, const char **out, kvg_error *err)
{
    char held[MAX_SECRET_BYTES + 1];
    FILE *file = path != NULL ? fopen(path, "re") : stdin;
    path = path != NULL ? path : "standard input";
    kvg_bytes text = kvg_bytes_of(held, file != NULL ? fread(held, 1, sizeof held, file) : 0);
    const int failure = file == NULL || ferror(file) ? errno : 0;
    if (file != NULL)
        fclose(file);
    if (failure != 0)
        return kvg_fail_system(err, failure, "cannot read %s", path);
    if (text.size > MAX_SECRET_BYTES)
        return kvg_fail(err, KVG_TOO_LARGE, "%s is over %d bytes", path, MAX_SECRET_BYTES);
    if (memchr(held, 0, text.size) != NULL)
        return kvg_fail(err, KVG_INVALID, "%s has NUL bytes; save it as UTF-8", path);
    kvg_text_strip_prefix(&text, "\xef\xbb\xbf");
    while (kvg_text_strip_suffix(&text, "\n") || kvg_text_strip_suffix(&text, "\r"))
        continue;
    return (*out = kvg_arena_printf(arena, err, "%.*s", KVG_PRINT(text))) != NULL;
}

/* As expand_reference, from after "${file:". */
static bool expand_file(const kvg_setting *at, const char **rest, kvg_buffer *out, kvg_error *err)
{
    const int size = (int)strcspn(*rest, "{}");
    if ((*rest)[size] != '}')
        return kvg_setting_fail(at, err, "write a file's secret as ${file:PATH}");
    kvg_arena arena = {0};
    kvg_setting named = *at;
    named.kind = KVG_SETTING_SCALAR;
    named.text = kvg_arena_printf(&arena, err, "%.*s", size, *rest);
    kvg_path path;
    const char *secret;
    const bool ok = named.text != NULL && kvg_setting_path(&named, &path, err) &&
                    (kvg_secret_read(path.text, &arena, &secret, err) ||
                     kvg_setting_fail(at, err, "%s", err->message));
    if (ok)
        kvg_buffer_put(out, kvg_text(secret));
    kvg_arena_free(&arena);
    *rest += size + 1;
    return ok;
}

/* Appends the value of the reference that *rest starts inside of, and moves *rest past it. */
static bool expand_reference(const kvg_setting *at, const char **rest, kvg_buffer *out,
                             kvg_error *err)
{
    if (strncmp(*rest, "file:", strlen("file:")) == 0 && (*rest)[strlen("file:")] != '-') {
        *rest += strlen("file:");
        return expand_file(at, rest, out, err);
    }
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
