/* machine.h: what this process may use. */
#pragma once

#include <stdint.h>

/* The machine's memory, or the tightest limit of the process's control groups if that is less. */
uint64_t kvg_machine_memory_bytes(void);
