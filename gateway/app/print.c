#include "gateway/app/print.h"

#include <stdio.h>
#include <stdlib.h>
#include <unicode/utf8.h>

#include "gateway/base/json.h"

void kvg_print_json(const json_t *value)
{
    json_dumpf(value, stdout, kvg_json_flags(value) | JSON_COMPACT | JSON_ENSURE_ASCII);
    putchar('\n');
}

void kvg_print_text(kvg_bytes text, int width)
{
    for (size_t next = 0; next < text.size;) {
        size_t at = next;
        UChar32 character;
        U8_NEXT(text.data, next, text.size, character);
        if (character >= ' ' && (character < 0x7f || character > 0x9f)) {
            fwrite(text.data + at, 1, next - at, stdout);
            width--;
            continue;
        }
        while (at < next)
            width -= printf("\\x%02x", text.data[at++]);
    }
    printf("%*s", KVG_MAX(width, 0), "");
}

void kvg_print_member(const json_t *object, const char *key, int width)
{
    const json_t *member = json_object_get(object, key);
    char *dumped = json_is_string(member) || json_is_null(member)
                       ? NULL
                       : json_dumps(member, kvg_json_flags(member));
    kvg_print_text(dumped != NULL
                       ? kvg_text(dumped)
                       : kvg_bytes_of(json_string_value(member), json_string_length(member)),
                   width);
    free(dumped);
}

const char *kvg_member_text(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text != NULL ? text : "";
}

double kvg_member_number(const json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key));
}

typedef struct {
    const char *name; /* NULL ends a list, which is in rising order. */
    double size;
} unit;

static kvg_figure in_units(double value, const unit *chosen)
{
    while (chosen[1].name != NULL && value >= chosen[1].size)
        chosen++;
    value /= chosen->size;
    kvg_figure figure;
    snprintf(figure.text, sizeof figure.text, value >= 100 ? "%.0f%s" : "%.3g%s", value,
             chosen->name);
    return figure;
}

kvg_figure kvg_figure_count(double count)
{
    return in_units(count, (const unit[]){{"", 1}, {"k", 1e3}, {"M", 1e6}, {"G", 1e9}, {0}});
}

kvg_figure kvg_figure_bytes(double bytes)
{
    static const unit UNITS[] = {{" B", 1},        {" KiB", 0x1p10}, {" MiB", 0x1p20},
                                 {" GiB", 0x1p30}, {" TiB", 0x1p40}, {0}};
    return in_units(bytes, UNITS);
}

kvg_figure kvg_figure_seconds(double seconds)
{
    static const unit UNITS[] = {{" us", 1e-6}, {" ms", 1e-3}, {" s", 1}, {" min", 60},
                                 {" h", 3600},  {" d", 86400}, {0}};
    return in_units(seconds, UNITS);
}
