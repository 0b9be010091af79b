/* The rest of FoundationDB's exports. Bindings resolve them at load, so each exists, and refuses.
 * None reads its arguments, which the C calling convention lets one signature do for them all. */
#define KVG_FDB_DEFINING_UNSUPPORTED
#include "protocols/fdb/client/future.h"

#define EXPORT(type, name, result)                                                                 \
    __attribute__((visibility("default"))) type fdb_##name(void);                                  \
    type fdb_##name(void)                                                                          \
    {                                                                                              \
        return result;                                                                             \
    }

#define ERROR(name, feature) EXPORT(fdb_error_t, name, kvg_fdb_unsupported(feature))
#define FUTURE(name, feature)                                                                      \
    EXPORT(FDBFuture *, name, kvg_fdb_future_ready(kvg_fdb_unsupported(feature)))
/* For a handle that no call here hands out, or a future whose result none can have. */
#define NOTHING(name) EXPORT(void, name, )
#define GETTER(name) EXPORT(fdb_error_t, name, KVG_FDB_UNSUPPORTED)

GETTER(future_get_bool)
GETTER(future_get_uint64)
GETTER(future_get_keyrange_array)

FUTURE(database_reboot_worker, "managing the cluster")
FUTURE(database_force_recovery_with_data_loss, "managing the cluster")
FUTURE(database_create_snapshot, "managing the cluster")
/* It has no way to fail, and 0 is also its answer before it has measured anything. */
EXPORT(double, database_get_main_thread_busyness, 0)

#define MULTI_VERSION "being an external client of FoundationDB's library"
FUTURE(database_get_server_protocol, MULTI_VERSION)
FUTURE(database_create_shared_state, MULTI_VERSION)
GETTER(future_get_shared_state)
NOTHING(database_set_shared_state)
NOTHING(use_future_protocol_version)

EXPORT(fdb_error_t, database_open_tenant, KVG_FDB_TENANTS_DISABLED)
ERROR(tenant_create_transaction, "tenants")
FUTURE(tenant_get_id, "tenants")
NOTHING(tenant_destroy)

#define GRANULES "blob granules"
#define GRANULE_CALLS(owner)                                                                       \
    FUTURE(owner##_purge_blob_granules, GRANULES)                                                  \
    FUTURE(owner##_wait_purge_granules_complete, GRANULES)                                         \
    FUTURE(owner##_blobbify_range, GRANULES)                                                       \
    FUTURE(owner##_blobbify_range_blocking, GRANULES)                                              \
    FUTURE(owner##_unblobbify_range, GRANULES)                                                     \
    FUTURE(owner##_list_blobbified_ranges, GRANULES)                                               \
    FUTURE(owner##_verify_blob_range, GRANULES)                                                    \
    FUTURE(owner##_flush_blob_range, GRANULES)
GRANULE_CALLS(database)
GRANULE_CALLS(tenant)
FUTURE(transaction_get_blob_granule_ranges, GRANULES)
FUTURE(transaction_summarize_blob_granules, GRANULES)
FUTURE(transaction_read_blob_granules_description, GRANULES)
FUTURE(transaction_read_blob_granules_start, GRANULES)
GETTER(future_get_granule_summary_array)
GETTER(future_readbg_get_descriptions)

/* An FDBResult is only ever a refusal, so one byte stands for them all. */
static char refused_result;
#define RESULT(name) EXPORT(void *, name, &refused_result)
RESULT(transaction_read_blob_granules)
RESULT(transaction_read_blob_granules_finish)
RESULT(readbg_parse_snapshot_file)
RESULT(readbg_parse_delta_file)
ERROR(result_get_keyvalue_array, GRANULES)
ERROR(result_get_bg_mutations_array, GRANULES)
NOTHING(result_destroy)

#define CDC "change data capture"
FUTURE(database_register_cdc_stream, CDC)
FUTURE(database_register_cdc_ordered_stream, CDC)
FUTURE(database_remove_cdc_stream, CDC)
FUTURE(database_list_cdc_streams, CDC)
FUTURE(database_create_cdc_consumer, CDC)
FUTURE(database_resume_cdc_consumer, CDC)
FUTURE(cdc_consumer_consume, CDC)
FUTURE(cdc_consumer_acknowledge, CDC)
ERROR(cdc_consumer_get_position, CDC)
NOTHING(cdc_consumer_destroy)
GETTER(future_get_cdc_stream_info_array)
GETTER(future_get_cdc_consumer)
GETTER(future_get_cdc_versioned_mutations)
