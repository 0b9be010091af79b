/* time_text.h: times as people write them. */
#pragma once

#include "gateway/base/bytes.h"
#include "gateway/base/error.h"

typedef struct {
    char text[40];
} kvg_time_text;

kvg_time_text kvg_time_spell(uint64_t time_us); /* 2027-01-02T08:42:46.848000Z */
kvg_time_text kvg_time_stamp(uint64_t time_us); /* 20270102T084246.848000Z, for a file's name. */
/* Reads either; or without the zone, for local time; or seconds since 1970. */
bool kvg_time_read(const char *text, uint64_t *out_us, kvg_error *err);
/* Likewise for the parameter `name` of a request, whose seconds may be any number that JSON has. */
bool kvg_time_read_sent(const char *name, kvg_bytes text, uint64_t *out_us, kvg_error *err);
