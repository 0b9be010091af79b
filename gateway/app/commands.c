/* commands.c: the one list of commands. */
#include "gateway/app/command.h"

extern const kvg_command kvg_serve_commands[];
extern const kvg_command kvg_check_commands[];
extern const kvg_command kvg_migrate_commands[];
extern const kvg_command kvg_forget_commands[];
extern const kvg_command kvg_help_commands[];

const kvg_command *const kvg_commands[] = {
    kvg_serve_commands,   /* serve, dev */
    kvg_check_commands,   /* check */
    kvg_migrate_commands, /* migrate ... */
    kvg_forget_commands,  /* forget */
    kvg_help_commands,    /* completion, man, version */
    NULL,
};
