/* cluster_file.h: the file by which applications find the listener. */
#pragma once

#include "gateway/base/arena.h"
#include "gateway/engine/protocol.h"

/* Sees to it that a cluster file names the endpoint, and puts that file's absolute path in *out, in
 * `arena`. It is `path`, unless that names another cluster or is no cluster file; it is then left
 * alone, with a warning, for `path` plus ".kvgate". `data_dir`, which may be NULL, tells this
 * gateway's files from those of others. Blocks. */
bool kvg_fdb_cluster_file_publish(const char *path, const kvg_endpoint *endpoint,
                                  const char *data_dir, kvg_arena *arena, const char **out,
                                  kvg_error *err);
