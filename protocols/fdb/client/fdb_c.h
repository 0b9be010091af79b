/* fdb_c.h: FoundationDB's C API, versions 510 to 800, as kvgate's libfdb_c.so provides it.
 *
 * Define FDB_API_VERSION before including this. Then call fdb_select_api_version and
 * fdb_setup_network, lend a thread to fdb_run_network, and open a database.
 *
 * Any thread may make any call, and each copies the bytes that it is given. A call that returns a
 * future never blocks. One that returns nothing reports a failure through the transaction's next
 * read or its commit. */
#pragma once

#include <stdint.h>

#include "fdb_c_options.h"

#define FDB_LATEST_API_VERSION 800

#if defined(FDB_API_VERSION) && (FDB_API_VERSION < 510 || FDB_API_VERSION > FDB_LATEST_API_VERSION)
#error "FDB_API_VERSION must be from 510 to 800"
#endif

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

typedef int fdb_error_t; /* 0 is success. */
typedef int fdb_bool_t;

typedef struct FDB_future FDBFuture;
typedef struct FDB_database FDBDatabase;
typedef struct FDB_transaction FDBTransaction;

#pragma pack(push, 4)
typedef struct key {
    const uint8_t *key;
    int key_length;
} FDBKey;

typedef struct keyvalue {
    const uint8_t *key;
    int key_length;
    const uint8_t *value;
    int value_length;
} FDBKeyValue;

typedef struct keyrange {
    const uint8_t *begin_key;
    int begin_key_length;
    const uint8_t *end_key;
    int end_key_length;
} FDBKeyRange;
#pragma pack(pop)

typedef struct keyselector {
    FDBKey key;
    fdb_bool_t orEqual;
    int offset;
} FDBKeySelector;

/* What one row of a mapped range led to: `m_size` rows, of which a single key has one or none. */
typedef struct getrangereqandresult {
    FDBKeySelector begin;
    FDBKeySelector end;
    FDBKeyValue *data;
    int m_size, m_capacity;
} FDBGetRangeReqAndResult;

typedef struct mappedkeyvalue {
    FDBKey key;
    FDBKey value;
    FDBGetRangeReqAndResult getRange;
    unsigned char buffer[32]; /* Unused. */
} FDBMappedKeyValue;

/* ---- Versions and errors ---- */

/* Once in a process, before any other call. The library then behaves as that version did. */
#define fdb_select_api_version(version) fdb_select_api_version_impl(version, FDB_API_VERSION)
#define fdb_select_api_version_capped(version) fdb_select_api_version(version)
fdb_error_t fdb_select_api_version_impl(int runtime_version, int header_version);
int fdb_get_max_api_version(void);
const char *fdb_get_client_version(void);

/* A static string. */
const char *fdb_get_error(fdb_error_t code);
/* `predicate` is an FDBErrorPredicate. */
fdb_bool_t fdb_error_predicate(int predicate, fdb_error_t code);

/* ---- The network thread ---- */

fdb_error_t fdb_network_set_option(FDBNetworkOption option, const uint8_t *value, int value_length);
fdb_error_t fdb_setup_network(void);
/* Serves the process's databases until fdb_stop_network, then runs the hooks. Only once. */
fdb_error_t fdb_run_network(void);
fdb_error_t fdb_stop_network(void);
fdb_error_t fdb_add_network_thread_completion_hook(void (*hook)(void *), void *parameter);

/* ---- Futures ---- */

typedef void (*FDBCallback)(FDBFuture *future, void *parameter);

/* Each future is destroyed exactly once, which also cancels it. */
void fdb_future_destroy(FDBFuture *future);
void fdb_future_cancel(FDBFuture *future);
/* Frees a ready future's result. Reading it again then fails. */
void fdb_future_release_memory(FDBFuture *future);
fdb_bool_t fdb_future_is_ready(FDBFuture *future);
/* Not from a callback. It fails only if it cannot wait; the future has its own error. */
fdb_error_t fdb_future_block_until_ready(FDBFuture *future);
/* The callback runs once: inside this call if the future is ready, and otherwise on the network
 * thread. It may call the library, and destroy the future. */
fdb_error_t fdb_future_set_callback(FDBFuture *future, FDBCallback callback, void *parameter);

/* Each returns the future's error. What they lend lasts until the future's memory is freed. */
fdb_error_t fdb_future_get_error(FDBFuture *future);
fdb_error_t fdb_future_get_int64(FDBFuture *future, int64_t *out);
fdb_error_t fdb_future_get_version(FDBFuture *future, int64_t *out); /* Its name before 620. */
fdb_error_t fdb_future_get_key(FDBFuture *future, const uint8_t **out_key, int *out_key_length);
fdb_error_t fdb_future_get_value(FDBFuture *future, fdb_bool_t *out_present,
                                 const uint8_t **out_value, int *out_value_length);
fdb_error_t fdb_future_get_keyvalue_array(FDBFuture *future, const FDBKeyValue **out_rows,
                                          int *out_count, fdb_bool_t *out_more);
fdb_error_t fdb_future_get_mappedkeyvalue_array(FDBFuture *future,
                                                const FDBMappedKeyValue **out_rows, int *out_count,
                                                fdb_bool_t *out_more);
fdb_error_t fdb_future_get_key_array(FDBFuture *future, const FDBKey **out_keys, int *out_count);
fdb_error_t fdb_future_get_string_array(FDBFuture *future, const char ***out_strings,
                                        int *out_count);
fdb_error_t fdb_future_get_double(FDBFuture *future, double *out);

/* ---- Databases ---- */

/* With NULL or "", the file is $FDB_CLUSTER_FILE, ./fdb.cluster or /etc/foundationdb/fdb.cluster.
 * Neither connects: operations do, and wait for as long as no gateway answers. */
fdb_error_t fdb_create_database(const char *cluster_file_path, FDBDatabase **out);
fdb_error_t fdb_create_database_from_connection_string(const char *connection_string,
                                                       FDBDatabase **out);
/* Its transactions and watches carry on. */
void fdb_database_destroy(FDBDatabase *database);
fdb_error_t fdb_database_set_option(FDBDatabase *database, FDBDatabaseOption option,
                                    const uint8_t *value, int value_length);
fdb_error_t fdb_database_create_transaction(FDBDatabase *database, FDBTransaction **out);
/* -> key: JSON, in which "Healthy" says whether the library is connected. */
FDBFuture *fdb_database_get_client_status(FDBDatabase *database);

/* How a database was opened before version 610. The only name is "DB". */
typedef struct FDB_cluster FDBCluster;
typedef enum { FDB_CLUSTER_OPTION_DUMMY_DO_NOT_USE = -1 } FDBClusterOption;
FDBFuture *fdb_create_cluster(const char *cluster_file_path);
fdb_error_t fdb_future_get_cluster(FDBFuture *future, FDBCluster **out);
void fdb_cluster_destroy(FDBCluster *cluster);
fdb_error_t fdb_cluster_set_option(FDBCluster *cluster, FDBClusterOption option,
                                   const uint8_t *value, int value_length);
FDBFuture *fdb_cluster_create_database(FDBCluster *cluster, const uint8_t *name, int name_length);
fdb_error_t fdb_future_get_database(FDBFuture *future, FDBDatabase **out);

/* ---- Transactions ---- */

/* These three fail the transaction's futures that are not ready, but for committed watches. */
void fdb_transaction_destroy(FDBTransaction *tr);
void fdb_transaction_cancel(FDBTransaction *tr);
void fdb_transaction_reset(FDBTransaction *tr);

fdb_error_t fdb_transaction_set_option(FDBTransaction *tr, FDBTransactionOption option,
                                       const uint8_t *value, int value_length);
void fdb_transaction_set_read_version(FDBTransaction *tr, int64_t version);
FDBFuture *fdb_transaction_get_read_version(FDBTransaction *tr); /* -> int64 */

/* A read sees the writes made before it. A snapshot read cannot cause a conflict. */
FDBFuture *fdb_transaction_get(FDBTransaction *tr, const uint8_t *key, int key_length,
                               fdb_bool_t snapshot); /* -> value */

/* A selector names the last key below (or equal to) `key`, and then steps `offset` keys on. */
#define FDB_KEYSEL_LAST_LESS_THAN(key, length) key, length, 0, 0
#define FDB_KEYSEL_LAST_LESS_OR_EQUAL(key, length) key, length, 1, 0
#define FDB_KEYSEL_FIRST_GREATER_THAN(key, length) key, length, 1, 1
#define FDB_KEYSEL_FIRST_GREATER_OR_EQUAL(key, length) key, length, 0, 1

FDBFuture *fdb_transaction_get_key(FDBTransaction *tr, const uint8_t *key, int key_length,
                                   fdb_bool_t or_equal, int offset,
                                   fdb_bool_t snapshot); /* -> key */
/* A limit of 0 is none. -> keyvalue array */
FDBFuture *fdb_transaction_get_range(FDBTransaction *tr, const uint8_t *begin_key, int begin_length,
                                     fdb_bool_t begin_or_equal, int begin_offset,
                                     const uint8_t *end_key, int end_length,
                                     fdb_bool_t end_or_equal, int end_offset, int limit,
                                     int target_bytes, FDBStreamingMode mode, int iteration,
                                     fdb_bool_t snapshot, fdb_bool_t reverse);
/* Also reads, for each row, the keys that the tuple `mapper` makes of it. -> mappedkeyvalue array
 */
FDBFuture *fdb_transaction_get_mapped_range(FDBTransaction *tr, const uint8_t *begin_key,
                                            int begin_length, fdb_bool_t begin_or_equal,
                                            int begin_offset, const uint8_t *end_key,
                                            int end_length, fdb_bool_t end_or_equal, int end_offset,
                                            const uint8_t *mapper, int mapper_length, int limit,
                                            int target_bytes, FDBStreamingMode mode, int iteration,
                                            fdb_bool_t snapshot, fdb_bool_t reverse);

/* These go by the latest commit, and cause no conflict. -> string array, int64, and key arrays that
 * start and end with the range's bounds. A negative limit is none. */
FDBFuture *fdb_transaction_get_addresses_for_key(FDBTransaction *tr, const uint8_t *key,
                                                 int key_length);
FDBFuture *fdb_transaction_get_estimated_range_size_bytes(FDBTransaction *tr,
                                                          const uint8_t *begin_key,
                                                          int begin_length, const uint8_t *end_key,
                                                          int end_length);
FDBFuture *fdb_transaction_get_range_split_points(FDBTransaction *tr, const uint8_t *begin_key,
                                                  int begin_length, const uint8_t *end_key,
                                                  int end_length, int64_t chunk_size);
FDBFuture *fdb_transaction_get_range_split_points_with_limit(FDBTransaction *tr,
                                                             const uint8_t *begin_key,
                                                             int begin_length,
                                                             const uint8_t *end_key, int end_length,
                                                             int64_t chunk_size, int limit);

void fdb_transaction_set(FDBTransaction *tr, const uint8_t *key, int key_length,
                         const uint8_t *value, int value_length);
void fdb_transaction_atomic_op(FDBTransaction *tr, const uint8_t *key, int key_length,
                               const uint8_t *operand, int operand_length, FDBMutationType type);
void fdb_transaction_clear(FDBTransaction *tr, const uint8_t *key, int key_length);
void fdb_transaction_clear_range(FDBTransaction *tr, const uint8_t *begin_key, int begin_length,
                                 const uint8_t *end_key, int end_length);
fdb_error_t fdb_transaction_add_conflict_range(FDBTransaction *tr, const uint8_t *begin_key,
                                               int begin_length, const uint8_t *end_key,
                                               int end_length, FDBConflictRangeType type);

/* Ready once the key's value differs from what the transaction sees now. Others' writes count
 * only after the transaction has committed. */
FDBFuture *fdb_transaction_watch(FDBTransaction *tr, const uint8_t *key, int key_length);

FDBFuture *fdb_transaction_commit(FDBTransaction *tr);
/* -1 unless the transaction has committed a write. */
fdb_error_t fdb_transaction_get_committed_version(FDBTransaction *tr, int64_t *out);
/* Ask before the commit; it is ready after it. -> key */
FDBFuture *fdb_transaction_get_versionstamp(FDBTransaction *tr);
FDBFuture *fdb_transaction_get_approximate_size(FDBTransaction *tr);       /* -> int64 */
FDBFuture *fdb_transaction_get_total_cost(FDBTransaction *tr);             /* -> int64 */
FDBFuture *fdb_transaction_get_tag_throttled_duration(FDBTransaction *tr); /* -> double: 0 */

/* If `error` is worth a retry, waits a little and resets the transaction. Else fails with it. */
FDBFuture *fdb_transaction_on_error(FDBTransaction *tr, fdb_error_t error);

/* ---- Not supported. They always fail, and are here so that bindings compile. ---- */

#ifndef KVG_FDB_DEFINING_UNSUPPORTED
typedef struct FDB_tenant FDBTenant;
fdb_error_t fdb_database_open_tenant(FDBDatabase *database, const uint8_t *name, int name_length,
                                     FDBTenant **out);
fdb_error_t fdb_tenant_create_transaction(FDBTenant *tenant, FDBTransaction **out);
void fdb_tenant_destroy(FDBTenant *tenant);
FDBFuture *fdb_database_reboot_worker(FDBDatabase *database, const uint8_t *address,
                                      int address_length, fdb_bool_t check, int duration);
double fdb_database_get_main_thread_busyness(FDBDatabase *database); /* Always 0. */
FDBFuture *fdb_database_force_recovery_with_data_loss(FDBDatabase *database, const uint8_t *dc_id,
                                                      int dc_id_length);
FDBFuture *fdb_database_create_snapshot(FDBDatabase *database, const uint8_t *uid, int uid_length,
                                        const uint8_t *command, int command_length);
FDBFuture *fdb_database_get_server_protocol(FDBDatabase *database, uint64_t expected_version);
FDBFuture *fdb_tenant_get_id(FDBTenant *tenant);
fdb_error_t fdb_future_get_bool(FDBFuture *future, fdb_bool_t *out);
fdb_error_t fdb_future_get_uint64(FDBFuture *future, uint64_t *out);
fdb_error_t fdb_future_get_keyrange_array(FDBFuture *future, const FDBKeyRange **out_ranges,
                                          int *out_count);
#endif

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
