#include "gateway/base/buffer.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

enum { SMALLEST_CAPACITY = 64 };

bool kvg_buffer_grow(kvg_buffer *buffer, size_t extra_bytes)
{
    uint8_t *data = NULL;
    size_t capacity = 0;
    if (!buffer->failed && extra_bytes < SIZE_MAX / 4) {
        capacity = KVG_MAX(buffer->size + extra_bytes + SMALLEST_CAPACITY, 2 * buffer->capacity);
        if (buffer->arena == NULL)
            data = realloc(buffer->data, capacity);
        else if ((data = kvg_arena_alloc(buffer->arena, capacity, NULL)) != NULL)
            kvg_bytes_copy(data, kvg_buffer_bytes(buffer));
    }
    if (data == NULL) {
        buffer->failed = true;
        buffer->capacity = buffer->size; /* Sends every later write here. */
        return false;
    }
    buffer->data = data;
    buffer->capacity = capacity;
    return true;
}

void kvg_buffer_printf(kvg_buffer *buffer, const char *format, ...)
{
    size_t wanted = 0;
    char *room;
    while ((room = (char *)kvg_buffer_reserve(buffer, wanted)) != NULL) {
        const size_t available = buffer->capacity - buffer->size;
        va_list arguments;
        va_start(arguments, format);
        wanted = (size_t)vsnprintf(room, available, format, arguments);
        va_end(arguments);
        if (wanted < available) {
            buffer->size += wanted;
            return;
        }
    }
}

void kvg_buffer_consume(kvg_buffer *buffer, size_t size)
{
    buffer->size -= size;
    if (size > 0 && buffer->size > 0)
        memmove(buffer->data, buffer->data + size, buffer->size);
}

void kvg_buffer_free(kvg_buffer *buffer)
{
    if (buffer->arena == NULL)
        free(buffer->data);
    *buffer = kvg_buffer_in(buffer->arena);
}
