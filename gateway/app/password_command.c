/* password_command.c: `kvgate hash-password`. */
#include <unistd.h>

#include "gateway/app/command.h"
#include "gateway/config/environment.h"
#include "gateway/engine/password.h"

static bool read_password(kvg_arena *arena, const char **out, kvg_error *err)
{
    if (!isatty(STDIN_FILENO))
        return kvg_secret_read(NULL, arena, out, err);
    const char *typed = getpass("Password: ");
    if ((*out = kvg_arena_printf(arena, err, "%s", typed != NULL ? typed : "")) == NULL)
        return false;
    typed = getpass("Again: ");
    return (typed != NULL && strcmp(typed, *out) == 0) ||
           kvg_fail(err, KVG_INVALID, "the two passwords differ");
}

static bool run_hash_password(const kvg_arguments *given, kvg_error *err)
{
    kvg_arena arena = {0};
    kvg_buffer hash = kvg_buffer_in(&arena);
    const char *password;
    const bool ok = read_password(&arena, &password, err) &&
                    kvg_password_hash_put(kvg_text(password),
                                          kvg_argument(given, "no-chap-sha1") == NULL, &hash, err);
    if (ok)
        printf(kvg_argument(given, "json") != NULL ? "{\"hash\":\"%.*s\"}\n" : "%.*s\n",
               KVG_PRINT(kvg_buffer_bytes(&hash)));
    kvg_arena_free(&arena);
    return ok;
}

const kvg_command kvg_password_commands[] = {
    {"hash-password", NULL, "Make a hash to write in place of a user's password",
     "It asks for the password, or reads it from standard input. Tarantool's login can be checked\n"
     "only against an unsalted SHA-1, so leave that out for a user who does not need it.",
     KVG_OPTIONS({"no-chap-sha1", NULL, "Keep only what is derived from bcrypt"},
                 {"json", NULL, "Print JSON"}),
     .run = run_hash_password},
    {0},
};
