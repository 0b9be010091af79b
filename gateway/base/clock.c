#include "gateway/base/clock.h"

static uint64_t read_us(clockid_t id)
{
    struct timespec now;
    clock_gettime(id, &now);
    return (uint64_t)now.tv_sec * KVG_SECOND_US + (uint64_t)now.tv_nsec / 1000;
}

static uint64_t system_wall_us(kvg_clock *clock)
{
    return read_us(CLOCK_REALTIME);
}

kvg_clock *kvg_system_clock(void)
{
    static kvg_clock system = {system_wall_us};
    return &system;
}

uint64_t kvg_monotonic_us(void)
{
    return read_us(CLOCK_MONOTONIC);
}

struct timespec kvg_deadline(uint64_t delay_us)
{
    const uint64_t due_us = kvg_monotonic_us() + delay_us;
    return (struct timespec){(time_t)(due_us / KVG_SECOND_US),
                             (long)(due_us % KVG_SECOND_US) * 1000};
}
