/* options.h: what options can change about a transaction. */
#pragma once

#include "protocols/fdb/client/errors.h"

typedef struct {
    /* From API 610 these three outlast fdb_transaction_on_error. */
    struct {
        int64_t timeout_ms;  /* 0 is none. */
        int64_t retry_limit; /* -1 is none. */
        int64_t max_retry_delay_ms;
    } lasting;
    int64_t size_limit_bytes;
    int snapshot_blindness; /* While above 0, snapshot reads do not see own writes. */
    bool hide_own_writes;
    bool next_write_no_conflict;
    bool read_system_keys, write_system_keys;
    bool relax_special_keys, write_special_keys;
    bool report_conflicts, port_in_address;
    bool bypass_unreadable;
    bool survive_use_during_commit;
    bool lock_aware, read_lock_aware; /* The second, without the first, forbids writes. */
} kvg_fdb_options;

kvg_fdb_options kvg_fdb_default_options(void);
