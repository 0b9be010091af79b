/* setting.h: a parsed configuration value that knows where it was written.
 *
 * gateway/config builds the tree, with anchors, merge keys and ${ENV} resolved and duplicate keys
 * refused. Protocols and stores read their own sections through these calls. Every failure is
 * KVG_INVALID, with a message that starts "FILE:LINE:COLUMN: ". The tree, and each string lent
 * from it, lasts as long as the configuration that it belongs to. */
#pragma once

#include "gateway/base/bytes.h"
#include "gateway/base/error.h"

typedef enum {
    KVG_SETTING_EMPTY, /* Nothing written. Reads as an empty list or map. */
    KVG_SETTING_SCALAR,
    KVG_SETTING_LIST,
    KVG_SETTING_MAP,
} kvg_setting_kind;

typedef struct kvg_setting kvg_setting;
struct kvg_setting {
    kvg_setting_kind kind;
    const char *file; /* As the user named it. */
    uint32_t line;    /* From 1. */
    uint32_t column;
    const kvg_setting *key;   /* For a member of a map: its key, a scalar. Otherwise NULL. */
    const char *text;         /* A scalar's text. */
    bool quoted;              /* The scalar was written in quotes. */
    const kvg_setting *items; /* A list's or map's members, in the file's order. */
    size_t count;
    const char *unexpanded; /* A scalar as it was written, if it had a ${...}. Otherwise NULL. */
};

void kvg_setting_error(const kvg_setting *at, kvg_error *err, const char *format, ...)
    KVG_PRINTF(3);
/* Fails with a message that points at `at`. */
#define kvg_setting_fail(at, err, ...) (kvg_setting_error(at, err, __VA_ARGS__), kvg_failed())

/* Checks that `map` is a map whose keys are all in `known`, a list that ends with NULL; otherwise
 * names the stray key and the nearest known one. With `known` NULL any key will do. Accepts NULL.
 */
bool kvg_setting_check_map(const kvg_setting *map, const char *const *known, kvg_error *err);

/* The one of `words`, which ends with NULL, that was probably meant; NULL if none is close. */
const char *kvg_setting_nearest(const char *written, const char *const *words);

/* The member named `key`, or NULL. Accepts NULL. */
const kvg_setting *kvg_setting_find(const kvg_setting *map, const char *key);

/* Each of these leaves *out alone when `setting` is NULL, so put the default there first. */
bool kvg_setting_text(const kvg_setting *setting, const char **out, kvg_error *err);
bool kvg_setting_bool(const kvg_setting *setting, bool *out, kvg_error *err);
bool kvg_setting_uint(const kvg_setting *setting, uint64_t least, uint64_t most, uint64_t *out,
                      kvg_error *err);
/* "64MB", "64 MiB", "1.5g", "4096". */
bool kvg_setting_size(const kvg_setting *setting, uint64_t *out_bytes, kvg_error *err);
/* "250ms", "5m", "30 days", "1h30m". */
bool kvg_setting_duration(const kvg_setting *setting, uint64_t *out_us, kvg_error *err);
/* The position in `words`, which ends with NULL, of the word written, in any letter case. */
bool kvg_setting_keyword(const kvg_setting *setting, const char *const *words, unsigned *out,
                         kvg_error *err);
/* A list's members. A lone scalar reads as a list of one. */
bool kvg_setting_list(const kvg_setting *setting, const kvg_setting **items, size_t *count,
                      kvg_error *err);
/* A path; a relative one starts at the folder of the configuration file. */
typedef struct {
    char text[4096];
} kvg_path;
bool kvg_setting_path(const kvg_setting *setting, kvg_path *out, kvg_error *err);
