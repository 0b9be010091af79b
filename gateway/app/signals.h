/* signals.h: what the operator asks of a serving process.
 *
 *   kvg_signals_install -> starting -> kvg_signals_started -> kvg_signals_wait ...
 *
 * Starting can take long, in recovery or in an init script, and is safe to cut short at any point.
 * So SIGTERM and SIGINT then end the process at once, while a SIGHUP is kept for later. */
#pragma once

#include <stdint.h>

typedef enum { KVG_SIGNAL_NONE, KVG_SIGNAL_RELOAD, KVG_SIGNAL_STOP } kvg_signal;

/* Also turns a closed socket and an oversized file into errors, rather than signals. */
void kvg_signals_install(void);
void kvg_signals_started(void);
/* Blocks for at most that long. Reloads that were asked for since the last call count as one, and a
 * stop comes first. */
kvg_signal kvg_signals_wait(uint64_t timeout_us);
