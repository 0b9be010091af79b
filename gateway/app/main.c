/* main.c: finds the command, and reads its arguments. */
#include <getopt.h>
#include <stdlib.h>

#include "gateway/app/command.h"
#include "gateway/app/tarantool.h"
#include "gateway/base/setting.h"
#include "gateway/base/text.h"

enum { EXIT_USAGE = 2, MAX_COMMANDS = 64, MAX_OPTIONS = 32, FIRST_OPTION = 256 };

static bool asks_for_help(const char *word)
{
    return strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0 || strcmp(word, "help") == 0;
}

/* The command with the most words that `words` starts with. *is_group is set if `words[0]` has
 * sub-commands. */
static const kvg_command *find_command(char **words, int *word_count, bool *is_group)
{
    const kvg_command *found = NULL;
    KVG_EACH_COMMAND (command) {
        kvg_bytes second = kvg_text(command->name);
        if (!kvg_bytes_equal(kvg_text_cut(&second, ' '), kvg_text(words[0])))
            continue;
        *is_group |= second.size > 0;
        if (second.size == 0 ? found == NULL
                             : words[1] != NULL && kvg_bytes_equal(second, kvg_text(words[1]))) {
            found = command;
            *word_count = second.size == 0 ? 1 : 2;
        }
    }
    return found;
}

static int refuse_command(const char *word)
{
    const char *names[MAX_COMMANDS + 1] = {0};
    size_t count = 0;
    KVG_EACH_COMMAND (command) {
        if (count < MAX_COMMANDS)
            names[count++] = command->name;
    }
    const char *nearest = word[0] == '-' ? NULL : kvg_setting_nearest(word, names);
    fprintf(stderr, "kvgate: unknown command \"%s\"; try kvgate %s\n", word,
            nearest != NULL ? nearest : "--help");
    return EXIT_USAGE;
}

static bool takes_operands(const kvg_command *command, size_t count)
{
    size_t least = 0, most = 0;
    for (kvg_bytes rest = kvg_text(command->operands != NULL ? command->operands : "");
         rest.size > 0; most++) {
        kvg_bytes operand = kvg_text_cut(&rest, ' ');
        least += operand.data[0] != '[';
        if (kvg_text_strip_suffix(&operand, "..."))
            return count >= least;
    }
    return count >= least && count <= most;
}

/* argv[0] is the name for messages. False on a mistake, which may have been printed. */
static bool read_arguments(const kvg_command *command, int argc, char **argv, kvg_arguments *out,
                           bool *wants_help)
{
    struct option known[MAX_OPTIONS + 2] = {{"help", no_argument, NULL, 'h'}};
    const kvg_option *option;
    for (int i = 0; i < MAX_OPTIONS && (option = kvg_command_option(command, i)) != NULL; i++)
        known[i + 1] = (struct option){
            option->name, option->value ? required_argument : no_argument, NULL, FIRST_OPTION + i};
    for (int found; (found = getopt_long(argc, argv, "h", known, NULL)) != -1;) {
        *wants_help = found == 'h';
        if (found < FIRST_OPTION)
            return false;
        if (out->option_count == KVG_MAX_OPTIONS_GIVEN) {
            fprintf(stderr, "kvgate: a command takes at most %d options\n", KVG_MAX_OPTIONS_GIVEN);
            return false;
        }
        option = kvg_command_option(command, found - FIRST_OPTION);
        out->options[out->option_count].name = option->name;
        out->options[out->option_count++].value = option->value != NULL ? optarg : "";
    }
    out->operands = argv + optind;
    out->operand_count = (size_t)(argc - optind);
    return takes_operands(command, out->operand_count);
}

static int run(const kvg_command *command, const kvg_arguments *given)
{
    kvg_error err;
    const bool ok = command->run(given, &err);
    const bool printed = fflush(stdout) == 0 && !ferror(stdout);
    if (ok && printed)
        return EXIT_SUCCESS;
    fprintf(stderr, "kvgate: %s\n", ok ? "cannot write to standard output" : err.message);
    return EXIT_FAILURE;
}

int main(int argc, char **argv)
{
    if (argc > 0 && strcmp(basename(argv[0]), "tarantool") == 0)
        return kvg_run_as_tarantool(argv);
    const bool helps_with = argc > 2 && asks_for_help(argv[1]);
    if (argc < 2 || (argc == 2 && asks_for_help(argv[1]))) {
        kvg_help_list(argc < 2 ? stderr : stdout, NULL);
        return argc < 2 ? EXIT_USAGE : EXIT_SUCCESS;
    }
    char **words = argv + 1 + helps_with;
    if (strcmp(words[0], "--version") == 0 || strcmp(words[0], "-V") == 0)
        words[0] = "version";

    int word_count = 0;
    bool is_group = false, wants_help = helps_with;
    const kvg_command *command = find_command(words, &word_count, &is_group);
    if (command == NULL && !is_group)
        return refuse_command(words[0]);
    if (command == NULL) {
        wants_help |= words[1] != NULL && asks_for_help(words[1]);
        kvg_help_list(wants_help ? stdout : stderr, words[0]);
        return wants_help ? EXIT_SUCCESS : EXIT_USAGE;
    }

    char **rest = words + word_count - 1;
    rest[0] = "kvgate";
    kvg_arguments given = {0};
    if (!wants_help &&
        read_arguments(command, argc - (int)(rest - argv), rest, &given, &wants_help))
        return run(command, &given);
    if (wants_help) {
        kvg_help_command(command);
        return EXIT_SUCCESS;
    }
    kvg_help_usage(stderr, command);
    fprintf(stderr, "try kvgate %s --help\n", command->name);
    return EXIT_USAGE;
}
