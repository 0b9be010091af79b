/* environment.h: environment variables, and secrets from files, in a setting's text.
 *
 *   ${NAME}           the variable, which must be set
 *   ${NAME:-TEXT}     the variable, or TEXT if it is unset or empty
 *   ${file:PATH}      what the file holds
 *   $${               a literal ${
 *
 * A variable's value is taken as it is: it is neither YAML nor expanded again. */
#pragma once

#include "gateway/base/arena.h"
#include "gateway/base/setting.h"

/* *out lives in `arena`. Failures point at `at`, and never quote the text, which may be secret. */
bool kvg_environment_expand(const kvg_setting *at, const char *written, size_t max_bytes,
                            kvg_arena *arena, const char **out, kvg_error *err);

/* A small text file, without a byte-order mark or the line breaks at its end. With `path` NULL
 * it reads standard input. Blocks. */
bool kvg_secret_read(const char *path, kvg_arena *arena, const char **out, kvg_error *err);
