/* commands.h: what `kvgate COMMAND` does. Each runs on the main thread, once in a process. */
#pragma once

#include "gateway/base/bytes.h"
#include "gateway/base/error.h"

/* Both serve until SIGTERM or SIGINT. Each of `listens` is "NAME=ADDRESS". */
bool kvg_command_serve(const char *file, kvg_error *err);
bool kvg_command_dev(const char *const *listens, size_t listen_count, kvg_error *err);

bool kvg_command_check(const char *file, kvg_error *err);

/* Unless `confirmed`, it only lists the collections, and then fails. */
bool kvg_command_forget(const char *file, const char *pattern, bool confirmed, kvg_error *err);
