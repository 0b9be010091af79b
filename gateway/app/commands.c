/* commands.c: the one list of commands. */
#include "gateway/app/command.h"

extern const kvg_command kvg_serve_commands[];
extern const kvg_command kvg_check_commands[];
extern const kvg_command kvg_status_commands[];
extern const kvg_command kvg_record_commands[];
extern const kvg_command kvg_migrate_commands[];
extern const kvg_command kvg_backup_commands[];
extern const kvg_command kvg_fsck_commands[];
extern const kvg_command kvg_dump_commands[];
extern const kvg_command kvg_bucket_type_commands[];
extern const kvg_command kvg_fdb_commands[];
extern const kvg_command kvg_forget_commands[];
extern const kvg_command kvg_password_commands[];
extern const kvg_command kvg_help_commands[];

const kvg_command *const kvg_commands[] = {
    kvg_serve_commands,       /* serve, dev */
    kvg_check_commands,       /* check */
    kvg_status_commands,      /* status, top, reload */
    kvg_record_commands,      /* trace, collections, get, scan */
    kvg_migrate_commands,     /* migrate ... */
    kvg_backup_commands,      /* promote, backup, restore */
    kvg_fsck_commands,        /* fsck */
    kvg_dump_commands,        /* dump, load */
    kvg_bucket_type_commands, /* bucket-type ... */
    kvg_fdb_commands,         /* fdb */
    kvg_forget_commands,      /* forget */
    kvg_password_commands,    /* hash-password */
    kvg_help_commands,        /* completion, man, version */
    NULL,
};
