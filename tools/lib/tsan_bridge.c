/* Linked only under TSan. Zig's compiler calls these, and gcc 12's runtime, which lacks them,
 * watches the plain functions instead. */
#include <string.h>

// NOLINTBEGIN(bugprone-reserved-identifier): the names are the compiler's.
void *__tsan_memcpy(void *to, const void *from, size_t size);
void *__tsan_memmove(void *to, const void *from, size_t size);
void *__tsan_memset(void *to, int byte, size_t size);

void *__tsan_memcpy(void *to, const void *from, size_t size)
{
    return memcpy(to, from, size);
}

void *__tsan_memmove(void *to, const void *from, size_t size)
{
    return memmove(to, from, size);
}

void *__tsan_memset(void *to, int byte, size_t size)
{
    return memset(to, byte, size);
}
// NOLINTEND(bugprone-reserved-identifier)
