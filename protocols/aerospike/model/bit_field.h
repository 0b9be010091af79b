/* bit_field.h: numbers of 1 to 64 bits at any bit of some bytes. Bit 0 is the first byte's highest.
 */
#pragma once

#include "gateway/base/bytes.h"

static inline uint64_t kvg_as_low_bits(unsigned width)
{
    return width >= 64 ? UINT64_MAX : (UINT64_C(1) << width) - 1;
}

static inline uint64_t kvg_as_bits_get(const uint8_t *bytes, size_t at, unsigned width)
{
    const size_t end = at + width;
    unsigned __int128 window = 0;
    for (size_t i = at / 8; i < (end + 7) / 8; i++)
        window = window << 8 | bytes[i];
    return (uint64_t)(window >> (-end & 7)) & kvg_as_low_bits(width);
}

/* Stores the low `width` bits of `value`. */
static inline void kvg_as_bits_put(uint8_t *bytes, size_t at, unsigned width, uint64_t value)
{
    const size_t end = at + width;
    unsigned __int128 mask = (unsigned __int128)kvg_as_low_bits(width) << (-end & 7);
    unsigned __int128 window = (unsigned __int128)value << (-end & 7) & mask;
    for (size_t i = (end + 7) / 8; i > at / 8; i--, mask >>= 8, window >>= 8)
        bytes[i - 1] = (uint8_t)((bytes[i - 1] & ~(uint8_t)mask) | (uint8_t)window);
}
