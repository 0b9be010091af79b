/* dump.h: collections, records and saved users as JSON Lines. docs/backup.md has the format. Every
 * call blocks. */
#pragma once

#include <stdio.h>

#include "gateway/engine/transfer.h"

enum { KVG_DUMP_FORMAT = 1 };

typedef struct kvg_dump_sink kvg_dump_sink;
struct kvg_dump_sink {
    /* Is given whole lines, and empties the buffer. On any thread, but one call at a time. */
    bool (*take)(kvg_dump_sink *sink, kvg_buffer *lines, kvg_error *err);
};

/* See kvg_exporter for `pattern` and `after_version`. */
bool kvg_dump(kvg_engine *engine, kvg_bytes pattern, uint64_t after_version, kvg_dump_sink *sink,
              kvg_error *err);

/* Appends the item's line. */
void kvg_dump_put_item(kvg_buffer *out, const kvg_item *item);

/* ---- load.c ---- */

typedef struct {
    uint64_t lines, records;
    uint64_t passed_over; /* Lines of a file of set-aside writes that belong to no collection. */
} kvg_load_progress;

/* For an engine that has no clients. A failure names the line; those before it have been loaded,
 * and loading them again does no harm. */
bool kvg_load(kvg_engine *engine, FILE *input, const char *name,
              void (*progressed)(const kvg_load_progress *progress), kvg_load_progress *out,
              kvg_error *err);
