/* tarantool.h: the program `tarantool`, which is kvgate under that name. */
#pragma once

/* Takes main's `argv`, and returns its status. */
int kvg_run_as_tarantool(char **arguments);
