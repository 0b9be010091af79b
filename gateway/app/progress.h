/* progress.h: tells the operator, on standard error, how far a long command has got. On a terminal
 * it is one line that changes, and elsewhere a line every few seconds. A short one shows nothing.
 */
#pragma once

#include "gateway/backup/image.h"

/* `total` is 0 if it is not known. */
void kvg_progress_show(const char *doing, uint64_t done, uint64_t total, const char *units);
/* Clears the line. */
void kvg_progress_end(void);

typedef struct {
    kvg_image_watcher watcher;
    const char *doing;
} kvg_shown_image;

/* A watcher that shows an image's progress. */
kvg_shown_image kvg_progress_of_image(const char *doing);
