#include "gateway/app/progress.h"

#include <stdio.h>
#include <unistd.h>

#include "gateway/app/print.h"
#include "gateway/base/clock.h"

enum { TERMINAL_US = 200 * 1000, LOG_US = 2 * 1000 * 1000, BAR_COLUMNS = 30 };

static uint64_t began_at_us, shown_at_us;
static bool has_open_line;

void kvg_progress_show(const char *doing, uint64_t done, uint64_t total, const char *units)
{
    const uint64_t now_us = kvg_monotonic_us();
    if (began_at_us == 0)
        began_at_us = shown_at_us = now_us;
    const bool is_terminal = isatty(STDERR_FILENO);
    if (now_us - shown_at_us < (is_terminal ? TERMINAL_US : LOG_US))
        return;
    shown_at_us = now_us;
    fprintf(stderr, "%s%s: %s %s", is_terminal ? "\r\033[K" : "", doing,
            kvg_figure_count((double)done).text, units);
    if (total > 0 && done > 0) {
        const double share = KVG_MIN((double)done / (double)total, 1.0);
        const double left_s = (double)(now_us - began_at_us) / KVG_SECOND_US * (1 - share) / share;
        const int filled = (int)(share * BAR_COLUMNS);
        fprintf(stderr, " [%.*s%*s] %.0f%%, %s left", filled, "##############################",
                BAR_COLUMNS - filled, "", 100 * share, kvg_figure_seconds(left_s).text);
    }
    if (!is_terminal)
        fputc('\n', stderr);
    has_open_line = is_terminal;
}

void kvg_progress_end(void)
{
    if (has_open_line)
        fputs("\r\033[K", stderr);
    has_open_line = false;
    began_at_us = 0;
}

static bool show_image(kvg_image_watcher *watcher, kvg_error *err)
{
    kvg_progress_show(((kvg_shown_image *)watcher)->doing, watcher->progress.records,
                      watcher->progress.expected_records, "records");
    return true;
}

kvg_shown_image kvg_progress_of_image(const char *doing)
{
    return (kvg_shown_image){{.progressed = show_image}, doing};
}
