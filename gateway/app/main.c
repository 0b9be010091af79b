/* main.c: the command line. */
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>

#include "gateway/app/commands.h"
#include "gateway/base/setting.h"

#define VERSION "0.1.0"

enum { EXIT_USAGE = 2, MAX_LISTEN_OPTIONS = 32 };

static const char HELP[] =
    "kvgate serves Tarantool, Riak, Aerospike and FoundationDB applications.\n"
    "\n"
    "  kvgate serve CONFIG\n"
    "      Serve. SIGHUP reloads routes, stores and users; SIGTERM finishes requests and stops.\n"
    "  kvgate check CONFIG\n"
    "      Validate the file, judge it against the existing data, and say where each route leads.\n"
    "  kvgate dev [--listen NAME=ADDRESS]...\n"
    "      Serve every protocol on its usual loopback port, with no file, and keep nothing.\n"
    "      --listen moves a listener, as in --listen admin=9090. Port 0 takes a free one.\n"
    "  kvgate forget CONFIG PATTERN [--yes]\n"
    "      List the collections that match. With --yes, give them and their records up for good.\n"
    "  kvgate --help | --version\n";

typedef struct {
    char **operands; /* Those after the command's name. */
    const char *listens[MAX_LISTEN_OPTIONS];
    size_t listen_count;
    bool yes;
} arguments;

static bool run_serve(const arguments *given, kvg_error *err)
{
    return kvg_command_serve(given->operands[0], err);
}

static bool run_check(const arguments *given, kvg_error *err)
{
    return kvg_command_check(given->operands[0], err);
}

static bool run_dev(const arguments *given, kvg_error *err)
{
    return kvg_command_dev(given->listens, given->listen_count, err);
}

static bool run_forget(const arguments *given, kvg_error *err)
{
    return kvg_command_forget(given->operands[0], given->operands[1], given->yes, err);
}

typedef struct {
    const char *name;
    const char *usage;
    int operand_count;
    bool takes_listen, takes_yes;
    bool (*run)(const arguments *given, kvg_error *err);
} command;

static const command COMMANDS[] = {
    {"serve", "CONFIG", 1, .run = run_serve},
    {"check", "CONFIG", 1, .run = run_check},
    {"dev", "[--listen NAME=ADDRESS]...", 0, .takes_listen = true, .run = run_dev},
    {"forget", "CONFIG 'PATTERN' [--yes]", 2, .takes_yes = true, .run = run_forget},
};

static const command *find_command(const char *name)
{
    const char *names[KVG_COUNT(COMMANDS) + 1] = {0};
    for (size_t i = 0; i < KVG_COUNT(COMMANDS); i++) {
        if (strcmp(name, COMMANDS[i].name) == 0)
            return &COMMANDS[i];
        names[i] = COMMANDS[i].name;
    }
    const char *nearest = kvg_setting_nearest(name, names);
    fprintf(stderr, "kvgate: unknown command \"%s\"; try kvgate %s\n", name,
            nearest != NULL ? nearest : "--help");
    return NULL;
}

int main(int argc, char **argv)
{
    static const struct option OPTIONS[] = {
        {"help", no_argument, NULL, 'h'},
        {"version", no_argument, NULL, 'V'},
        {"listen", required_argument, NULL, 'l'},
        {"yes", no_argument, NULL, 'y'},
        {0},
    };
    arguments given = {0};
    for (int option; (option = getopt_long(argc, argv, "hV", OPTIONS, NULL)) != -1;) {
        switch (option) {
        case 'h':
            fputs(HELP, stdout);
            return EXIT_SUCCESS;
        case 'V':
            puts("kvgate " VERSION);
            return EXIT_SUCCESS;
        case 'l':
            if (given.listen_count == MAX_LISTEN_OPTIONS) {
                fprintf(stderr, "kvgate: --listen may be given %d times\n", MAX_LISTEN_OPTIONS);
                return EXIT_USAGE;
            }
            given.listens[given.listen_count++] = optarg;
            break;
        case 'y':
            given.yes = true;
            break;
        default:
            fputs("try kvgate --help\n", stderr);
            return EXIT_USAGE;
        }
    }
    if (optind == argc) {
        fputs(HELP, stderr);
        return EXIT_USAGE;
    }

    const command *chosen = find_command(argv[optind]);
    if (chosen == NULL)
        return EXIT_USAGE;
    given.operands = argv + optind + 1;
    if (argc - optind - 1 != chosen->operand_count || (given.yes && !chosen->takes_yes) ||
        (given.listen_count > 0 && !chosen->takes_listen)) {
        fprintf(stderr, "usage: kvgate %s %s\n", chosen->name, chosen->usage);
        return EXIT_USAGE;
    }

    kvg_error err;
    if (chosen->run(&given, &err))
        return EXIT_SUCCESS;
    fflush(stdout);
    fprintf(stderr, "kvgate: %s\n", err.message);
    return EXIT_FAILURE;
}
