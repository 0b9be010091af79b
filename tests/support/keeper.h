/* keeper.h: a Python program that keeps real servers running for a C test. It prints one line once
 * they are up, and ends them when its input ends, which it also does if the test dies. */
#pragma once

/* Returns the line, without its end. `script` is a path from the repository's root. */
const char *keeper_start(const char *script);
void keeper_stop(void);
