/* Every option is honoured, refused, or passed over because it only tunes FoundationDB's own
 * machinery: its tracing, caches, priorities, load balancing and choice of client library. */
#include "protocols/fdb/client/options.h"

#include "protocols/fdb/client/tls.h"
#include "protocols/fdb/client/transaction.h"

enum { SMALLEST_SIZE_LIMIT = 32, MOST_WATCHES = 1000000 };

/* The numbers of the options that are passed over. */
typedef struct {
    int first, last;
} run;

static const run passed_network_options[] = {{10, 10}, {20, 20}, {30, 41}, {48, 51},
                                             {60, 72}, {80, 84}, {90, 91}};
static const run passed_database_options[] = {
    {10, 10}, {21, 22}, {405, 405}, {504, 504}, {900, 900}};
static const run passed_transaction_options[] = {
    {10, 10},   {20, 21},     {52, 52},     {110, 110},  {120, 120}, {130, 130},
    {200, 201}, {303, 304},   {400, 406},   {507, 511},  {710, 711}, {800, 801},
    {900, 900}, {1000, 1000}, {1101, 1103}, {4000, 4001}};

static fdb_error_t pass_over(int option, const run *runs, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (runs[i].first <= option && option <= runs[i].last)
            return 0;
    return KVG_FDB_INVALID_OPTION;
}

static fdb_error_t read_integer(kvg_bytes value, int64_t least, int64_t most, int64_t *out)
{
    if (value.data == NULL || value.size != sizeof *out)
        return KVG_FDB_INVALID_OPTION_VALUE;
    const int64_t number = (int64_t)kvg_load_le64(value.data);
    if (number < least || number > most)
        return KVG_FDB_INVALID_OPTION_VALUE;
    *out = number;
    return 0;
}

kvg_fdb_options kvg_fdb_default_options(void)
{
    return (kvg_fdb_options){.lasting = {.retry_limit = -1, .max_retry_delay_ms = 1000},
                             .size_limit_bytes = KVG_FDB_MAX_TRANSACTION_BYTES};
}

static fdb_error_t apply(kvg_fdb_options *options, int option, kvg_bytes value)
{
    switch (option) {
    case FDB_TR_OPTION_TIMEOUT:
        return read_integer(value, 0, INT32_MAX, &options->lasting.timeout_ms);
    case FDB_TR_OPTION_RETRY_LIMIT:
        return read_integer(value, -1, INT32_MAX, &options->lasting.retry_limit);
    case FDB_TR_OPTION_MAX_RETRY_DELAY:
        return read_integer(value, 0, INT32_MAX, &options->lasting.max_retry_delay_ms);
    case FDB_TR_OPTION_SIZE_LIMIT:
        return read_integer(value, SMALLEST_SIZE_LIMIT, KVG_FDB_MAX_TRANSACTION_BYTES,
                            &options->size_limit_bytes);
    case FDB_TR_OPTION_SNAPSHOT_RYW_ENABLE:
        options->snapshot_blindness--;
        return 0;
    case FDB_TR_OPTION_SNAPSHOT_RYW_DISABLE:
        options->snapshot_blindness++;
        return 0;
    case FDB_TR_OPTION_READ_YOUR_WRITES_DISABLE:
        options->hide_own_writes = true;
        return 0;
    case FDB_TR_OPTION_NEXT_WRITE_NO_WRITE_CONFLICT_RANGE:
        options->next_write_no_conflict = true;
        return 0;
    case FDB_TR_OPTION_ACCESS_SYSTEM_KEYS:
        options->read_system_keys = options->write_system_keys = true;
        return 0;
    case FDB_TR_OPTION_READ_SYSTEM_KEYS:
        options->read_system_keys = true;
        return 0;
    case FDB_TR_OPTION_BYPASS_UNREADABLE:
        options->bypass_unreadable = true;
        return 0;
    case FDB_TR_OPTION_USED_DURING_COMMIT_PROTECTION_DISABLE:
        options->survive_use_during_commit = true;
        return 0;
    case FDB_TR_OPTION_LOCK_AWARE:
        options->lock_aware = true;
        return 0;
    case FDB_TR_OPTION_READ_LOCK_AWARE:
        options->read_lock_aware = true;
        return 0;
    case FDB_TR_OPTION_REPORT_CONFLICTING_KEYS:
        options->report_conflicts = true;
        return 0;
    case FDB_TR_OPTION_INCLUDE_PORT_IN_ADDRESS:
        options->port_in_address = true;
        return 0;
    case FDB_TR_OPTION_SPECIAL_KEY_SPACE_RELAXED:
        options->relax_special_keys = true;
        return 0;
    case FDB_TR_OPTION_SPECIAL_KEY_SPACE_ENABLE_WRITES:
        options->write_special_keys = true;
        return 0;
    case FDB_TR_OPTION_AUTOMATIC_IDEMPOTENCY:
    case 504: /* The same, with the application's own id. */
        return kvg_fdb_unsupported("idempotency ids");
    case FDB_TR_OPTION_INITIALIZE_NEW_DATABASE:
        return kvg_fdb_unsupported("managing the cluster through keys");
    case FDB_TR_OPTION_AUTHORIZATION_TOKEN:
        return kvg_fdb_unsupported("authorization tokens; set KVGATE_FDB_USER and "
                                   "KVGATE_FDB_PASSWORD to log in");
    default:
        return pass_over(option, passed_transaction_options, KVG_COUNT(passed_transaction_options));
    }
}

fdb_error_t fdb_network_set_option(FDBNetworkOption option, const uint8_t *value, int value_length)
{
    kvg_fdb_lock();
    if (kvg_fdb_api_version() == 0)
        return kvg_fdb_unlock_with(KVG_FDB_API_VERSION_UNSET);
    kvg_fdb_unlock();
    fdb_error_t error;
    if (kvg_fdb_tls_set_option(option, kvg_bytes_of(value, (size_t)KVG_MAX(value_length, 0)),
                               &error))
        return error;
    return pass_over(option, passed_network_options, KVG_COUNT(passed_network_options));
}

static fdb_error_t set_database_option(FDBDatabase *database, int option, kvg_bytes value)
{
    static const struct {
        int database, transaction;
    } defaults[] = {
        {FDB_DB_OPTION_SNAPSHOT_RYW_ENABLE, FDB_TR_OPTION_SNAPSHOT_RYW_ENABLE},
        {FDB_DB_OPTION_SNAPSHOT_RYW_DISABLE, FDB_TR_OPTION_SNAPSHOT_RYW_DISABLE},
        {FDB_DB_OPTION_TRANSACTION_TIMEOUT, FDB_TR_OPTION_TIMEOUT},
        {FDB_DB_OPTION_TRANSACTION_RETRY_LIMIT, FDB_TR_OPTION_RETRY_LIMIT},
        {FDB_DB_OPTION_TRANSACTION_MAX_RETRY_DELAY, FDB_TR_OPTION_MAX_RETRY_DELAY},
        {FDB_DB_OPTION_TRANSACTION_SIZE_LIMIT, FDB_TR_OPTION_SIZE_LIMIT},
        {FDB_DB_OPTION_TRANSACTION_AUTOMATIC_IDEMPOTENCY, FDB_TR_OPTION_AUTOMATIC_IDEMPOTENCY},
        {FDB_DB_OPTION_TRANSACTION_INCLUDE_PORT_IN_ADDRESS, FDB_TR_OPTION_INCLUDE_PORT_IN_ADDRESS},
        {FDB_DB_OPTION_TRANSACTION_BYPASS_UNREADABLE, FDB_TR_OPTION_BYPASS_UNREADABLE},
        {FDB_DB_OPTION_TRANSACTION_USED_DURING_COMMIT_PROTECTION_DISABLE,
         FDB_TR_OPTION_USED_DURING_COMMIT_PROTECTION_DISABLE},
        {FDB_DB_OPTION_TRANSACTION_REPORT_CONFLICTING_KEYS, FDB_TR_OPTION_REPORT_CONFLICTING_KEYS},
    };
    if (option == FDB_DB_OPTION_MAX_WATCHES)
        return read_integer(value, 0, MOST_WATCHES, &database->max_watches);
    for (size_t i = 0; i < KVG_COUNT(defaults); i++)
        if (defaults[i].database == option)
            return apply(&database->defaults, defaults[i].transaction, value);
    return pass_over(option, passed_database_options, KVG_COUNT(passed_database_options));
}

fdb_error_t fdb_database_set_option(FDBDatabase *database, FDBDatabaseOption option,
                                    const uint8_t *value, int value_length)
{
    kvg_fdb_lock();
    return kvg_fdb_unlock_with(
        set_database_option(database, option, kvg_fdb_argument(value, value_length)));
}

fdb_error_t fdb_transaction_set_option(FDBTransaction *tr, FDBTransactionOption option,
                                       const uint8_t *value, int value_length)
{
    kvg_fdb_lock();
    const bool too_late = option == FDB_TR_OPTION_READ_YOUR_WRITES_DISABLE &&
                          (tr->attempt.has_read || kvg_fdb_draft_has_writes(&tr->attempt.draft));
    const fdb_error_t error =
        too_late ? KVG_FDB_INVALID_OPERATION
                 : apply(&tr->options, option, kvg_fdb_argument(value, value_length));
    if (error == KVG_FDB_UNSUPPORTED || error == KVG_FDB_INVALID_OPTION)
        return kvg_fdb_unlock_with(error);
    /* FoundationDB judges the rest later, on its network thread, so they fail the next call. */
    kvg_fdb_transaction_defer(tr, error);
    if (option == FDB_TR_OPTION_TIMEOUT)
        kvg_fdb_transaction_set_deadline(tr);
    return kvg_fdb_unlock_with(0);
}
