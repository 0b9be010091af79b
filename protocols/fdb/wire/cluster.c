#include "protocols/fdb/wire/cluster.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#define DIGITS "0123456789"
#define ALPHANUMERIC DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define BYTE_ORDER_MARK KVG_LITERAL("\xef\xbb\xbf")

static bool made_of(kvg_bytes text, const char *allowed)
{
    for (size_t i = 0; i < text.size; i++)
        if (text.data[i] == 0 || strchr(allowed, text.data[i]) == NULL)
            return false;
    return true;
}

bool kvg_fdb_description_is_valid(kvg_bytes description)
{
    return description.size > 0 && description.size <= KVG_FDB_MAX_DESCRIPTION_BYTES &&
           made_of(description, ALPHANUMERIC "_");
}

static bool strip(kvg_bytes text, kvg_arena *arena, kvg_bytes *out, kvg_error *err)
{
    if (kvg_bytes_start_with(text, BYTE_ORDER_MARK))
        text = kvg_bytes_after(text, BYTE_ORDER_MARK.size);
    kvg_buffer kept = kvg_buffer_in(arena);
    bool in_comment = false;
    for (size_t i = 0; i < text.size; i++) {
        const uint8_t byte = text.data[i];
        if (byte == 0)
            return kvg_fail(err, KVG_INVALID, "it holds a NUL byte; save it as UTF-8, not UTF-16");
        if (byte == '#' || byte == '\n' || byte == '\r')
            in_comment = byte == '#';
        else if (!in_comment && byte != ' ' && byte != '\t')
            kvg_buffer_put_byte(&kept, byte);
    }
    return kvg_buffer_finish(&kept, out, err);
}

/* Cuts `text` into the host and the port. */
static bool parse_address(char *text, kvg_fdb_address *out, kvg_error *err)
{
    char *note = strstr(text, "(fromHostname)"); /* FoundationDB writes this after an address. */
    if (note != NULL)
        *note = '\0';
    char *colon = strrchr(text, ':');
    const bool tls = colon != NULL && strcmp(colon, ":tls") == 0;
    if (tls) {
        *colon = '\0';
        colon = strrchr(text, ':');
    }
    const long port = colon == NULL ? 0 : strtol(colon + 1, NULL, 10);
    if (port < 1 || port > UINT16_MAX || colon == text || !made_of(kvg_text(colon + 1), DIGITS))
        return kvg_fail(err, KVG_INVALID, "\"%s\" is not HOST:PORT", text);

    *colon = '\0';
    const bool bracketed = text[0] == '[' && colon[-1] == ']';
    if (bracketed)
        colon[-1] = '\0';
    *out = (kvg_fdb_address){.host = text + bracketed, .port = colon + 1, .tls = tls};
    if (!made_of(kvg_text(out->host), bracketed ? ALPHANUMERIC ".:%" : ALPHANUMERIC ".-_"))
        return kvg_fail(err, KVG_INVALID, "\"%s\" is not a host name or an address", out->host);
    return true;
}

bool kvg_fdb_cluster_parse(kvg_bytes text, kvg_arena *arena, kvg_fdb_cluster *out, kvg_error *err)
{
    *out = (kvg_fdb_cluster){0};
    if (text.size > KVG_FDB_MAX_CLUSTER_FILE_BYTES)
        return kvg_fail(err, KVG_INVALID, "it is over %d bytes", KVG_FDB_MAX_CLUSTER_FILE_BYTES);
    if (!strip(text, arena, &out->text, err))
        return false;
    char *rest = kvg_arena_printf(arena, err, "%.*s", KVG_PRINT(out->text));
    if (rest == NULL)
        return false;

    char *id = strsep(&rest, "@");
    out->description = kvg_text(strsep(&id, ":"));
    if (rest == NULL || id == NULL)
        return kvg_fail(err, KVG_INVALID, "it does not read DESCRIPTION:ID@HOST:PORT");
    out->id = kvg_text(id);
    if (!kvg_fdb_description_is_valid(out->description))
        return kvg_fail(err, KVG_INVALID, "the description takes 1 to %d letters, digits and _",
                        KVG_FDB_MAX_DESCRIPTION_BYTES);
    if (!made_of(out->id, ALPHANUMERIC))
        return kvg_fail(err, KVG_INVALID, "the ID takes only letters and digits");

    while (rest != NULL) {
        out->addresses = kvg_arena_extend(arena, out->addresses, out->address_count,
                                          sizeof *out->addresses, err);
        if (out->addresses == NULL ||
            !parse_address(strsep(&rest, ","), &out->addresses[out->address_count++], err))
            return false;
    }
    return true;
}

bool kvg_fdb_cluster_load(const char *path, kvg_arena *arena, kvg_fdb_cluster *out, kvg_error *err)
{
    uint8_t *text = kvg_arena_alloc(arena, KVG_FDB_MAX_CLUSTER_FILE_BYTES + 1, err);
    if (text == NULL)
        return false;
    FILE *file = fopen(path, "re");
    if (file == NULL && errno == ENOENT)
        return kvg_fail(err, KVG_ABSENT, "there is no cluster file %s", path);
    if (file == NULL)
        return kvg_fail_system(err, errno, "cannot open the cluster file %s", path);
    const size_t size = fread(text, 1, KVG_FDB_MAX_CLUSTER_FILE_BYTES + 1, file);
    const int cause = ferror(file) ? errno : 0;
    fclose(file);
    if (cause != 0)
        return kvg_fail_system(err, cause, "cannot read the cluster file %s", path);
    return kvg_fdb_cluster_parse(kvg_bytes_of(text, size), arena, out, err) ||
           kvg_fail(err, err->code, "cluster file %s: %s", path, err->message);
}
