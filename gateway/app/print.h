/* print.h: a command's output. Clients choose names and values, so no byte of what is printed here
 * can act on the terminal. */
#pragma once

#include <jansson.h>

#include "gateway/base/bytes.h"

/* On one line. */
void kvg_print_json(const json_t *value);
/* Control characters are spelt \xNN. Pads to `width` columns. */
void kvg_print_text(kvg_bytes text, int width);
/* A string member as kvg_print_text does, and any other as JSON. */
void kvg_print_member(const json_t *object, const char *key, int width);

/* A member of an object. "" and 0 stand for one that is absent. */
const char *kvg_member_text(const json_t *object, const char *key);
double kvg_member_number(const json_t *object, const char *key);

typedef struct {
    char text[24];
} kvg_figure;

kvg_figure kvg_figure_count(double count);     /* "12.3k" */
kvg_figure kvg_figure_bytes(double bytes);     /* "1.5 GiB" */
kvg_figure kvg_figure_seconds(double seconds); /* "250 us", "3.2 h" */
