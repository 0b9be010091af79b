/* document.h: a YAML file as a tree of settings (base/setting.h).
 *
 * Aliases, merge keys and ${ENV} are resolved, and a key that is written twice is refused. The tree
 * lives in `arena`, which a failure may also have used. A mistake is KVG_INVALID, and its message
 * starts "FILE:LINE:COLUMN: ". */
#pragma once

#include "gateway/base/arena.h"
#include "gateway/base/setting.h"

enum {
    KVG_DOCUMENT_MAX_FILE_BYTES = 4 * 1024 * 1024,
    KVG_DOCUMENT_MAX_DEPTH = 64,
    /* Both are counted with every alias and variable written out. */
    KVG_DOCUMENT_MAX_VALUES = 500000,
    KVG_DOCUMENT_MAX_TEXT_BYTES = 16 * 1024 * 1024,
};

/* `file` is the name for messages, and where relative paths start. */
bool kvg_document_parse(const char *file, kvg_bytes text, kvg_arena *arena, const kvg_setting **out,
                        kvg_error *err);
/* Blocks. Also fails with KVG_IO, or KVG_TOO_LARGE for the file's size. */
bool kvg_document_read(const char *file, kvg_arena *arena, const kvg_setting **out, kvg_error *err);
