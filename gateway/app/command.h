/* command.h: a command of `kvgate`, as data. Parsing, --help, the man page and shell completion
 * all follow from it.
 *
 * To add commands, define a list of them in a file of their own, and name it in commands.c. */
#pragma once

#include <stdio.h>

#include "gateway/base/bytes.h"
#include "gateway/base/error.h"

enum { KVG_MAX_OPTIONS_GIVEN = 64 };

typedef struct {
    const char *name;  /* Without its dashes. NULL ends a list. */
    const char *value; /* What --help calls its value, such as "FILE". NULL for a flag. */
    const char *help;
} kvg_option;

#define KVG_OPTIONS(...) ((const kvg_option[]){__VA_ARGS__, {0}})

typedef struct {
    char **operands; /* Those after the command's words. The list ends with NULL. */
    size_t operand_count;
    struct {
        const char *name, *value;
    } options[KVG_MAX_OPTIONS_GIVEN];
    size_t option_count;
} kvg_arguments;

/* The last value that the option was given, "" for a flag, or NULL. */
const char *kvg_argument(const kvg_arguments *given, const char *option);
/* Leaves *out alone if the option was not given. */
bool kvg_argument_number(const kvg_arguments *given, const char *option, uint64_t least,
                         uint64_t most, uint64_t *out, kvg_error *err);

typedef struct {
    const char *name;     /* One word, or two as in "migrate abort". NULL ends a list. */
    const char *operands; /* As in "CONFIG [PATTERN]", where brackets mark the optional ones. */
    const char *summary;  /* One line, with no full stop. */
    const char *details;  /* Optional. Lines of up to 96 columns, for its own --help. */
    const kvg_option *options; /* Optional. */
    bool calls_gateway;        /* It also takes the options of caller.h, --json among them. */
    /* Runs on the main thread, once in a process. A failure is printed, and the status is 1. */
    bool (*run)(const kvg_arguments *given, kvg_error *err);
} kvg_command;

/* The lists of commands, in the order of --help. It ends with NULL. */
extern const kvg_command *const kvg_commands[];

/* NOLINTBEGIN(bugprone-macro-parentheses): it declares `command`. */
#define KVG_EACH_COMMAND(command)                                                                  \
    for (const kvg_command *const *list_ = kvg_commands; *list_ != NULL; list_++)                  \
        for (const kvg_command *command = *list_; (command)->name != NULL; (command)++)
/* NOLINTEND(bugprone-macro-parentheses) */

/* The command's option at `position`, counting those that it shares with others; or NULL. */
const kvg_option *kvg_command_option(const kvg_command *command, size_t position);

/* ---- help.c ---- */

/* Those whose first word is `word`, or with NULL all. */
void kvg_help_list(FILE *out, const char *word);
void kvg_help_usage(FILE *out, const kvg_command *command);
void kvg_help_command(const kvg_command *command);
