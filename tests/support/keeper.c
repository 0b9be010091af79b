#include "tests/support/keeper.h"

#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/check.h"

static pid_t keeper;
static int lifeline;

const char *keeper_start(const char *script)
{
    int input[2], output[2];
    require(pipe2(input, O_CLOEXEC) == 0 && pipe2(output, O_CLOEXEC) == 0);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, input[0], STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, output[1], STDOUT_FILENO);
    char *arguments[] = {"python3", (char *)script, NULL};
    require(posix_spawnp(&keeper, arguments[0], &actions, NULL, arguments, environ) == 0);
    posix_spawn_file_actions_destroy(&actions);
    close(input[0]);
    close(output[1]);
    lifeline = input[1];

    static char line[256];
    FILE *said = fdopen(output[0], "r");
    require(said != NULL && fgets(line, sizeof line, said) != NULL);
    fclose(said);
    line[strcspn(line, "\n")] = 0;
    return line;
}

void keeper_stop(void)
{
    close(lifeline);
    waitpid(keeper, NULL, 0);
}
