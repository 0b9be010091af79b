/* status_commands.c: `kvgate status`, `top` and `reload`. */
#include <sys/ioctl.h>
#include <unistd.h>

#include "gateway/app/caller.h"
#include "gateway/app/print.h"

enum { NAME_WIDTH = 24, FEWEST_HOT_KEYS = 3, ROWS_BESIDE_LISTS = 17 };

#define KVG_EACH_ITEM(item, list)                                                                  \
    for (size_t i_ = 0; ((item) = json_array_get(list, i_)) != NULL; i_++)

static kvg_figure latency(const json_t *traffic, const char *key)
{
    return json_is_number(json_object_get(traffic, key))
               ? kvg_figure_seconds(kvg_member_number(traffic, key))
               : (kvg_figure){"-"};
}

static void print_traffic_head(const char *subject)
{
    printf("\n%-*s %9s %9s %9s %9s %9s", NAME_WIDTH, subject, "OPS/S", "WRITES/S", "FAILED/S",
           "P50", "P99");
}

static void print_traffic(const json_t *owner)
{
    static const char *const RATES[] = {"operations", "writes", "failures"};
    const json_t *traffic = json_object_get(owner, "traffic");
    kvg_print_member(owner, "name", NAME_WIDTH);
    for (size_t i = 0; i < KVG_COUNT(RATES); i++)
        printf(" %9s", kvg_figure_count(kvg_member_number(traffic, RATES[i])).text);
    printf(" %9s %9s", latency(traffic, "p50_seconds").text, latency(traffic, "p99_seconds").text);
}

static void print_summary(const json_t *status)
{
    const json_t *problems = json_object_get(status, "problems"), *problem;
    const json_t *disk = json_object_get(status, "disk");
    fputs("kvgate ", stdout);
    kvg_print_member(status, "version", 0);
    printf(": %s. Up %s, using %.2f cores and %s",
           json_array_size(problems) == 0 ? "all is well" : "needs attention",
           kvg_figure_seconds(kvg_member_number(status, "uptime_seconds")).text,
           kvg_member_number(status, "cores_in_use"),
           kvg_figure_bytes(kvg_member_number(status, "memory_bytes")).text);
    if (json_is_object(disk))
        printf("; %s on disk, %s free",
               kvg_figure_bytes(kvg_member_number(disk, "used_bytes")).text,
               kvg_figure_bytes(kvg_member_number(disk, "free_bytes")).text);
    putchar('\n');
    KVG_EACH_ITEM (problem, problems) {
        static const char *const PARTS[][2] = {
            {"  ", "severity"}, {": ", "kind"}, {" ", "name"}, {": ", "message"}};
        for (size_t i = 0; i < KVG_COUNT(PARTS); i++) {
            fputs(PARTS[i][0], stdout);
            kvg_print_member(problem, PARTS[i][1], 0);
        }
        putchar('\n');
    }
}

static void print_protocols_and_stores(const json_t *status)
{
    const json_t *item;
    print_traffic_head("PROTOCOL");
    putchar('\n');
    KVG_EACH_ITEM (item, json_object_get(status, "protocols")) {
        print_traffic(item);
        putchar('\n');
    }
    print_traffic_head("STORE");
    puts("  TYPE      HOLDS");
    KVG_EACH_ITEM (item, json_object_get(status, "stores")) {
        const json_t *local = json_object_get(item, "local");
        print_traffic(item);
        fputs("  ", stdout);
        kvg_print_member(item, "type", 10);
        if (json_is_object(local))
            printf("%s records in %s", kvg_figure_count(kvg_member_number(local, "records")).text,
                   kvg_figure_bytes(kvg_member_number(local, "memory_bytes")).text);
        putchar('\n');
    }
}

static void show_status(const json_t *status)
{
    const json_t *listener;
    print_summary(status);
    print_protocols_and_stores(status);
    printf("\n%-*s %9s  ADDRESS\n", NAME_WIDTH, "LISTENER", "CLIENTS");
    KVG_EACH_ITEM (listener, json_object_get(status, "listeners")) {
        kvg_print_member(listener, "name", NAME_WIDTH);
        printf(" %9.0f  ", kvg_member_number(listener, "connections"));
        kvg_print_member(listener, "address", 0);
        puts(json_is_true(json_object_get(listener, "tls")) ? " (TLS)" : "");
    }
}

static bool run_status(const kvg_arguments *given, kvg_error *err)
{
    return kvg_call_and_show(given, &(kvg_call){.path = "/api/status"}, show_status, err);
}

/* ---- top ---- */

static void print_hot_keys(const json_t *keys, size_t most)
{
    printf("\n%7s %7s  %-*s KEY\n", "SHARE", "WRITES", 2 * NAME_WIDTH - 12, "COLLECTION");
    for (size_t i = 0; i < KVG_MIN(json_array_size(keys), most); i++) {
        const json_t *key = json_array_get(keys, i);
        printf("%6.1f%% %6.0f%%  ", 100 * kvg_member_number(key, "share"),
               100 * kvg_member_number(key, "write_share"));
        kvg_print_member(key, "collection", 2 * NAME_WIDTH - 12);
        putchar(' ');
        kvg_print_member(key, "key", 0);
        putchar('\n');
    }
}

static void draw(const json_t *status, const json_t *keys)
{
    struct winsize screen = {.ws_row = UINT16_MAX};
    if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &screen) == 0)
        fputs("\033[H\033[2J", stdout);
    print_summary(status);
    print_protocols_and_stores(status);
    const int room =
        screen.ws_row - ROWS_BESIDE_LISTS - (int)json_array_size(json_object_get(status, "stores"));
    print_hot_keys(keys, (size_t)KVG_MAX(room, FEWEST_HOT_KEYS));
    putchar('\n');
}

static bool show_frame(const kvg_arguments *given, kvg_error *err)
{
    json_t *status = NULL, *keys = NULL;
    const bool ok = kvg_call_json(given, &(kvg_call){.path = "/api/status"}, &status, err) &&
                    kvg_call_json(given, &(kvg_call){.path = "/api/hot-keys"}, &keys, err);
    if (ok && kvg_argument(given, "json") != NULL) {
        json_object_set(status, "hot_keys", keys);
        kvg_print_json(status);
    } else if (ok) {
        draw(status, keys);
    }
    json_decref(status);
    json_decref(keys);
    return ok;
}

static bool run_top(const kvg_arguments *given, kvg_error *err)
{
    uint64_t interval_s = 1, frames = UINT64_MAX;
    if (!kvg_argument_number(given, "interval", 1, 3600, &interval_s, err) ||
        !kvg_argument_number(given, "count", 1, UINT32_MAX, &frames, err))
        return false;
    setvbuf(stdout, NULL, _IOFBF, 0); /* A frame that is written at once does not flicker. */
    while (show_frame(given, err)) {
        if (--frames == 0 || fflush(stdout) != 0)
            return true;
        sleep((unsigned)interval_s);
    }
    return false;
}

/* ---- reload ---- */

static void show_reload(const json_t *reply)
{
    fputs("Reloaded ", stdout);
    kvg_print_member(reply, "reloaded", 0);
    putchar('\n');
}

static bool run_reload(const kvg_arguments *given, kvg_error *err)
{
    return kvg_call_and_show(given, &(kvg_call){.path = "/api/reload", .post = true}, show_reload,
                             err);
}

const kvg_command kvg_status_commands[] = {
    {"status", NULL, "Say whether all is well, and show the traffic and the stores",
     .calls_gateway = true, .run = run_status},
    {"top", NULL, "Watch the traffic and the hot keys",
     "Ctrl-C ends it. With --json, each update is a line.",
     KVG_OPTIONS({"interval", "SECONDS", "Time between updates (1)"},
                 {"count", "N", "Stop after this many"}),
     true, run_top},
    {"reload", NULL, "Make a gateway read its configuration again",
     "No connection is dropped. A file with a mistake changes nothing, and this says why.",
     .calls_gateway = true, .run = run_reload},
    {0},
};
