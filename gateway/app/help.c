/* help.c: --help, the man page and shell completion, all from the list of commands. */
#include "gateway/app/caller.h"
#include "gateway/base/text.h"
#include "gateway/base/version.h"

#define PURPOSE "serves Tarantool, Riak, Aerospike and FoundationDB applications"

typedef struct {
    char text[96];
} phrase;

static phrase call_of(const kvg_command *command)
{
    phrase call;
    snprintf(call.text, sizeof call.text, "%s%s%s", command->name, command->operands ? " " : "",
             command->operands ? command->operands : "");
    return call;
}

static phrase spelling_of(const kvg_option *option)
{
    phrase spelling;
    snprintf(spelling.text, sizeof spelling.text, "--%s%s%s", option->name,
             option->value ? " " : "", option->value ? option->value : "");
    return spelling;
}

static kvg_bytes first_word(const kvg_command *command)
{
    return kvg_bytes_of(command->name, strcspn(command->name, " "));
}

static bool has_sub_commands(const kvg_command *parent)
{
    KVG_EACH_COMMAND (command) {
        if (command != parent && kvg_bytes_equal(first_word(command), kvg_text(parent->name)))
            return true;
    }
    return false;
}

/* ---- --help ---- */

void kvg_help_list(FILE *out, const char *word)
{
    if (word == NULL)
        fputs("kvgate " PURPOSE ".\n\n", out);
    KVG_EACH_COMMAND (command) {
        if (word == NULL || kvg_bytes_equal(first_word(command), kvg_text(word)))
            fprintf(out, "  kvgate %-29s %s\n", call_of(command).text, command->summary);
    }
    fputs("\nkvgate COMMAND --help explains one, with its options.\n", out);
}

void kvg_help_usage(FILE *out, const kvg_command *command)
{
    fprintf(out, "usage: kvgate %s%s\n", call_of(command).text,
            kvg_command_option(command, 0) != NULL ? " [OPTION]..." : "");
}

void kvg_help_command(const kvg_command *command)
{
    kvg_help_usage(stdout, command);
    printf("\n%s.\n", command->summary);
    if (command->details != NULL)
        printf("\n%s\n", command->details);
    const kvg_option *option;
    for (size_t i = 0; (option = kvg_command_option(command, i)) != NULL; i++)
        printf("%s  %-24s %s\n", i == 0 ? "\n" : "", spelling_of(option).text, option->help);
    if (has_sub_commands(command)) {
        putchar('\n');
        kvg_help_list(stdout, command->name);
    }
}

/* ---- The man page ---- */

static void print_roff(const char *request, const char *text)
{
    printf("%s\\&", request);
    for (; *text != 0; text++) {
        if (*text == '\\' || *text == '-')
            fputs(*text == '-' ? "\\-" : "\\e", stdout);
        else if (*text == '\n')
            fputs(text[1] == ' ' ? "\n.br\n\\&" : text[1] == '\n' ? "\n.sp" : "\n\\&", stdout);
        else
            putchar(*text);
    }
    putchar('\n');
}

static void print_roff_options(const kvg_option *options)
{
    for (; options != NULL && options->name != NULL; options++) {
        print_roff(".TP\n.B ", spelling_of(options).text);
        print_roff("", options->help);
    }
}

static bool print_man_page(const kvg_arguments *given, kvg_error *err)
{
    puts(".TH KVGATE 1 \"\" \"kvgate " KVG_VERSION "\"\n.SH NAME\nkvgate \\- " PURPOSE "\n"
         ".SH SYNOPSIS\n.B kvgate\n.I COMMAND\n.RI [ OPTION ]...\n.SH COMMANDS");
    KVG_EACH_COMMAND (command) {
        print_roff(".SS kvgate ", call_of(command).text);
        print_roff("", command->summary);
        if (command->details != NULL)
            print_roff(".PP\n", command->details);
        if (command->calls_gateway)
            puts(".PP\nIt calls a running gateway: see CONNECTING.");
        print_roff_options(command->options);
    }
    puts(".SH CONNECTING");
    print_roff_options(kvg_caller_options);
    puts(".SH EXIT STATUS\n0 on success, 1 on failure, and 2 for a wrong command line.\n"
         ".SH FILES\n.TP\n.I /etc/kvgate/kvgate.yaml\nThe configuration of the systemd service.\n"
         ".TP\n.I /usr/share/doc/kvgate\nThe manual, and examples.");
    return true;
}

/* ---- Completion ---- */

static void print_bash_completion(void)
{
    puts("_kvgate() {\n"
         "    local word=${COMP_WORDS[COMP_CWORD]} typed=\"${COMP_WORDS[*]:1:COMP_CWORD-1} \"\n"
         "    local offered=");
    fputs("    [[ $typed == ' ' ]] && offered='--help --version", stdout);
    KVG_EACH_COMMAND (command)
        printf(" %.*s", KVG_PRINT(first_word(command)));
    puts("'");
    KVG_EACH_COMMAND (command) {
        const char *second = strchr(command->name, ' ');
        if (second != NULL)
            printf("    [[ $typed == '%.*s ' ]] && offered+='%s'\n", KVG_PRINT(first_word(command)),
                   second);
        printf("    [[ $word == -* && $typed == '%s '* ]] && offered+=' --help", command->name);
        const kvg_option *option;
        for (size_t i = 0; (option = kvg_command_option(command, i)) != NULL; i++)
            printf(" --%s", option->name);
        puts("'");
    }
    puts("    COMPREPLY=($(compgen -W \"$offered\" -- \"$word\"))\n}\n"
         "complete -o default -F _kvgate kvgate");
}

static void print_fish_description(const char *text)
{
    fputs(" -d '", stdout);
    for (; *text != 0; text++)
        printf(*text == '\'' || *text == '\\' ? "\\%c" : "%c", *text);
    puts("'");
}

static void print_fish_completion(void)
{
    KVG_EACH_COMMAND (command) {
        const char *second = strchr(command->name, ' ');
        if (second != NULL)
            printf("complete -c kvgate -f -n '__fish_seen_subcommand_from %.*s' -a%s\n",
                   KVG_PRINT(first_word(command)), second);
        printf("complete -c kvgate -f -n __fish_use_subcommand -a %.*s",
               KVG_PRINT(first_word(command)));
        print_fish_description(command->summary);
        const kvg_option *option;
        for (size_t i = 0; (option = kvg_command_option(command, i)) != NULL; i++) {
            printf("complete -c kvgate -n '__fish_seen_subcommand_from %s' -l %s%s",
                   second != NULL ? second + 1 : command->name, option->name,
                   option->value != NULL ? " -r" : "");
            print_fish_description(option->help);
        }
    }
}

static bool print_completion(const kvg_arguments *given, kvg_error *err)
{
    const char *shell = given->operands[0];
    if (strcmp(shell, "zsh") == 0)
        puts("autoload -Uz bashcompinit && bashcompinit");
    if (strcmp(shell, "zsh") == 0 || strcmp(shell, "bash") == 0)
        print_bash_completion();
    else if (strcmp(shell, "fish") == 0)
        print_fish_completion();
    else
        return kvg_fail(err, KVG_INVALID, "there is completion for bash, zsh and fish, not for %s",
                        shell);
    return true;
}

static bool print_version(const kvg_arguments *given, kvg_error *err)
{
    puts(kvg_argument(given, "json") ? "{\"version\":\"" KVG_VERSION "\"}" : "kvgate " KVG_VERSION);
    return true;
}

const kvg_command kvg_help_commands[] = {
    {"completion", "SHELL", "Print the completion script for bash, zsh or fish",
     "For this shell alone:\n    source <(kvgate completion bash)", .run = print_completion},
    {"man", NULL, "Print the man page", "To read it:\n    kvgate man | man -l -",
     .run = print_man_page},
    {"version", NULL, "Print the version, as --version does",
     .options = KVG_OPTIONS({"json", NULL, "Print JSON"}), .run = print_version},
    {0},
};
