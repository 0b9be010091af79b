#include "protocols/aerospike/wire/info.h"

#include "protocols/aerospike/wire/frame.h"
#include "protocols/aerospike/wire/result.h"

kvg_bytes kvg_as_info_value(kvg_bytes pairs, char separator, const char *key)
{
    while (pairs.size > 0) {
        kvg_bytes pair = kvg_text_cut(&pairs, separator);
        if (kvg_bytes_equal(kvg_text_cut(&pair, '='), kvg_text(key)))
            return pair;
    }
    return (kvg_bytes){0};
}

uint64_t kvg_as_info_number(kvg_bytes pairs, char separator, const char *key)
{
    uint64_t number;
    return kvg_text_read_number(kvg_as_info_value(pairs, separator, key), &number) ? number : 0;
}

kvg_bytes kvg_as_info_cut_name(kvg_bytes *command)
{
    kvg_bytes name = kvg_bytes_of(command->data, 0);
    while (name.size < command->size && name.data[name.size] != ':' && name.data[name.size] != '/')
        name.size++;
    *command = kvg_bytes_after(*command, KVG_MIN(name.size + 1, command->size));
    return name;
}

bool kvg_as_info_frame(kvg_bytes command, const kvg_bytes *answer, kvg_arena *arena, kvg_bytes *out,
                       kvg_error *err)
{
    kvg_buffer frame = kvg_buffer_in(arena);
    kvg_as_frame_begin(&frame);
    kvg_buffer_put(&frame, command);
    if (answer != NULL) {
        kvg_buffer_put_byte(&frame, '\t');
        kvg_buffer_put(&frame, *answer);
    }
    kvg_buffer_put_byte(&frame, '\n');
    kvg_as_frame_end(&frame, 0, KVG_AS_FRAME_INFO);
    return kvg_buffer_finish(&frame, out, err);
}

/* A server that wants a login answers a whole request with one bare refusal. */
kvg_bytes kvg_as_info_next_answer(kvg_bytes *reply)
{
    const kvg_bytes line = kvg_text_cut(reply, '\n');
    const uint8_t *tab = line.size > 0 ? memrchr(line.data, '\t', line.size) : NULL;
    return tab != NULL ? kvg_bytes_after(line, (size_t)(tab + 1 - line.data)) : line;
}

bool kvg_as_info_check(kvg_bytes answer, kvg_error *err)
{
    uint64_t result = KVG_AS_SERVER_ERROR;
    if (kvg_text_strip_prefix(&answer, "ERROR:") || kvg_text_strip_prefix(&answer, "FAIL:"))
        kvg_text_read_number(kvg_text_cut(&answer, ':'), &result);
    else if (!kvg_text_strip_prefix(&answer, "error="))
        return true;
    return kvg_fail_protocol(err, (uint8_t)result, "%.*s", KVG_PRINT(answer));
}
