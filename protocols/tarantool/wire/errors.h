/* errors.h: Tarantool's error codes, with the wording that applications match on. */
#pragma once

#include "gateway/base/bytes.h"
#include "gateway/base/error.h"

/* X(name, code, format). Lua's box.error raises these too, so formats take only %s and %d. */
#define KVG_TNT_ERRORS(X)                                                                          \
    X(UNKNOWN, 0, "Unknown error")                                                                 \
    X(ILLEGAL_PARAMS, 1, "%s")                                                                     \
    X(MEMORY_ISSUE, 2, "%s")                                                                       \
    X(TUPLE_FOUND, 3, "Duplicate key exists in unique index \"%s\" in space \"%s\"%s")             \
    X(TUPLE_NOT_FOUND, 4, "Tuple doesn't exist in index '%s' in space '%s'")                       \
    X(UNSUPPORTED, 5, "%s does not support %s")                                                    \
    X(READONLY, 7, "Can't modify data on a read-only instance")                                    \
    X(INJECTION, 8, "Error injection '%s'")                                                        \
    X(CREATE_SPACE, 9, "Failed to create space '%s': %s")                                          \
    X(SPACE_EXISTS, 10, "Space '%s' already exists")                                               \
    X(DROP_SPACE, 11, "Can't drop space '%s': %s")                                                 \
    X(ALTER_SPACE, 12, "Can't modify space '%s': %s")                                              \
    X(INDEX_TYPE, 13, "Unsupported index type supplied for index '%s' in space '%s'")              \
    X(MODIFY_INDEX, 14, "Can't create or modify index '%s' in space '%s': %s")                     \
    X(LAST_DROP, 15, "Can't drop the primary key in a system space, space '%s'")                   \
    X(DROP_PRIMARY_KEY, 17, "Can't drop primary key in space '%s' while secondary keys exist")     \
    X(KEY_PART_TYPE, 18,                                                                           \
      "Supplied key type of part %d does not match index part type: expected %s")                  \
    X(EXACT_MATCH, 19, "Invalid key part count in an exact match (expected %d, got %d)")           \
    X(INVALID_MSGPACK, 20, "Invalid MsgPack - %s")                                                 \
    X(TUPLE_NOT_ARRAY, 22, "Tuple/Key must be MsgPack array")                                      \
    X(FIELD_TYPE, 23,                                                                              \
      "Tuple field %s type does not match one required by operation: expected %s, got %s")         \
    X(INDEX_PART_TYPE_MISMATCH, 24,                                                                \
      "Field %s has type '%s' in one index, but type '%s' in another")                             \
    X(UPDATE_SPLICE, 25, "SPLICE error on field %s: %s")                                           \
    X(UPDATE_ARG_TYPE, 26,                                                                         \
      "Argument type in operation '%s' on field %s does not match field type: expected %s")        \
    X(FORMAT_MISMATCH_INDEX_PART, 27,                                                              \
      "Field %s has type '%s' in space format, but type '%s' in index definition")                 \
    X(UNKNOWN_UPDATE_OP, 28, "Unknown UPDATE operation #%d: %s")                                   \
    X(UPDATE_FIELD, 29, "Field %s UPDATE error: %s")                                               \
    X(FUNCTION_TX_ACTIVE, 30, "Transaction is active at return from function")                     \
    X(KEY_PART_COUNT, 31, "Invalid key part count (expected [0..%d], got %d)")                     \
    X(PROC_LUA, 32, "%s")                                                                          \
    X(NO_SUCH_PROC, 33, "Procedure '%s' is not defined")                                           \
    X(NO_SUCH_TRIGGER, 34, "Trigger '%s' doesn't exist")                                           \
    X(NO_SUCH_INDEX_ID, 35, "No index #%d is defined in space '%s'")                               \
    X(NO_SUCH_SPACE, 36, "Space '%s' does not exist")                                              \
    X(NO_SUCH_FIELD_NO, 37, "Field %d was not found in the tuple")                                 \
    X(EXACT_FIELD_COUNT, 38, "Tuple field count %d does not match space field count %d")           \
    X(FIELD_MISSING, 39, "Tuple field %s required by space format is missing")                     \
    X(WAL_IO, 40, "Failed to write to disk")                                                       \
    X(MORE_THAN_ONE_TUPLE, 41, "Get() doesn't support partial keys and non-unique indexes")        \
    X(ACCESS_DENIED, 42, "%s access to %s '%s' is denied for user '%s'")                           \
    X(CREATE_USER, 43, "Failed to create user '%s': %s")                                           \
    X(DROP_USER, 44, "Failed to drop user or role '%s': %s")                                       \
    X(NO_SUCH_USER, 45, "User '%s' is not found")                                                  \
    X(USER_EXISTS, 46, "User '%s' already exists")                                                 \
    X(CREDS_MISMATCH, 47, "User not found or supplied credentials are invalid")                    \
    X(UNKNOWN_REQUEST_TYPE, 48, "Unknown request type %d")                                         \
    X(UNKNOWN_SCHEMA_OBJECT, 49, "Unknown object type '%s'")                                       \
    X(CREATE_FUNCTION, 50, "Failed to create function '%s': %s")                                   \
    X(NO_SUCH_FUNCTION, 51, "Function '%s' does not exist")                                        \
    X(FUNCTION_EXISTS, 52, "Function '%s' already exists")                                         \
    X(BEFORE_REPLACE_RET, 53,                                                                      \
      "Invalid return value of space:before_replace trigger: expected tuple or nil")               \
    X(MULTISTATEMENT_TRANSACTION, 54, "Can not perform %s in a multi-statement transaction")       \
    X(NO_SUCH_ENGINE, 57, "Space engine '%s' does not exist")                                      \
    X(RELOAD_CFG, 58, "Can't set option '%s' dynamically")                                         \
    X(CFG, 59, "Incorrect value for option '%s': %s")                                              \
    X(NO_SUCH_SAVEPOINT, 61, "Can not rollback to savepoint: the savepoint does not exist")        \
    X(INVALID_UUID, 64, "Invalid UUID: %s")                                                        \
    X(MISSING_REQUEST_FIELD, 69, "Missing mandatory field '%s' in request")                        \
    X(IDENTIFIER, 70,                                                                              \
      "Invalid identifier '%s' (expected printable symbols only or it is too long)")               \
    X(DROP_FUNCTION, 71, "Can't drop function %d: %s")                                             \
    X(ITERATOR_TYPE, 72, "Unknown iterator type '%s'")                                             \
    X(NO_CONNECTION, 77, "Connection is not established")                                          \
    X(TIMEOUT, 78, "Timeout exceeded")                                                             \
    X(ACTIVE_TRANSACTION, 79, "Operation is not permitted when there is an active transaction ")   \
    X(CURSOR_NO_TRANSACTION, 80, "The transaction the cursor belongs to has ended")                \
    X(CROSS_ENGINE_TRANSACTION, 81,                                                                \
      "Storage engine '%s' does not support cross-engine transactions")                            \
    X(NO_SUCH_ROLE, 82, "Role '%s' is not found")                                                  \
    X(ROLE_EXISTS, 83, "Role '%s' already exists")                                                 \
    X(CREATE_ROLE, 84, "Failed to create role '%s': %s")                                           \
    X(INDEX_EXISTS, 85, "Index '%s' already exists")                                               \
    X(SESSION_CLOSED, 86, "Session is closed")                                                     \
    X(ROLE_LOOP, 87, "Granting role '%s' to role '%s' would create a loop")                        \
    X(GRANT, 88, "Incorrect grant arguments: %s")                                                  \
    X(PRIV_GRANTED, 89, "User '%s' already has %s access on %s%s")                                 \
    X(ROLE_GRANTED, 90, "User '%s' already has role '%s'")                                         \
    X(PRIV_NOT_GRANTED, 91, "User '%s' does not have %s access on %s '%s'")                        \
    X(ROLE_NOT_GRANTED, 92, "User '%s' does not have role '%s'")                                   \
    X(CANT_UPDATE_PRIMARY_KEY, 94,                                                                 \
      "Attempt to modify a tuple field which is part of primary index in space '%s'")              \
    X(UPDATE_INTEGER_OVERFLOW, 95, "Integer overflow when performing '%s' operation on field %s")  \
    X(GUEST_USER_PASSWORD, 96, "Setting password for guest user has no effect")                    \
    X(TRANSACTION_CONFLICT, 97, "Transaction has been aborted by conflict")                        \
    X(UNSUPPORTED_PRIV, 98, "Unsupported %s privilege '%s'")                                       \
    X(LOAD_FUNCTION, 99, "Failed to dynamically load function '%s': %s")                           \
    X(FUNCTION_LANGUAGE, 100, "Unsupported language '%s' specified for function '%s'")             \
    X(RTREE_RECT, 101,                                                                             \
      "RTree: %s must be an array with %d (point) or %d (rectangle/box) numeric coordinates")      \
    X(PROC_C, 102, "%s")                                                                           \
    X(PROTOCOL, 104, "%s")                                                                         \
    X(WRONG_INDEX_PARTS, 107, "Wrong index part %d: %s")                                           \
    X(WRONG_INDEX_OPTIONS, 108, "Wrong index options: %s")                                         \
    X(WRONG_SCHEMA_VERSION, 109, "Wrong schema version, current: %s, in request: %s")              \
    X(MEMTX_MAX_TUPLE_SIZE, 110,                                                                   \
      "Failed to allocate %d bytes for tuple: tuple is too large. Check 'memtx_max_tuple_size' "   \
      "configuration option.")                                                                     \
    X(WRONG_SPACE_OPTIONS, 111, "Wrong space options: %s")                                         \
    X(UNSUPPORTED_INDEX_FEATURE, 112, "Index '%s' (%s) of space '%s' (%s) does not support %s")    \
    X(VIEW_IS_RO, 113, "View '%s' is read-only")                                                   \
    X(NO_TRANSACTION, 114, "No active transaction")                                                \
    X(SYSTEM, 115, "%s")                                                                           \
    X(LOADING, 116, "Instance bootstrap hasn't finished yet")                                      \
    X(CHECKPOINT_IN_PROGRESS, 120, "Snapshot is already in progress")                              \
    X(SUB_STMT_MAX, 121, "Can not execute a nested statement: nesting limit reached")              \
    X(COMMIT_IN_SUB_STMT, 122, "Can not commit transaction in a nested statement")                 \
    X(ROLLBACK_IN_SUB_STMT, 123, "Rollback called in a nested statement")                          \
    X(PARTIAL_KEY, 136,                                                                            \
      "%s index  does not support selects via a partial key (expected %d parts, got %d). Please "  \
      "Consider changing index type to TREE.")                                                     \
    X(TRUNCATE_SYSTEM_SPACE, 137, "Can't truncate a system space, space '%s'")                     \
    X(WRONG_SPACE_FORMAT, 141, "Wrong space format field %d: %s")                                  \
    X(CREATE_SEQUENCE, 142, "Failed to create sequence '%s': %s")                                  \
    X(ALTER_SEQUENCE, 143, "Can't modify sequence '%s': %s")                                       \
    X(DROP_SEQUENCE, 144, "Can't drop sequence '%s': %s")                                          \
    X(NO_SUCH_SEQUENCE, 145, "Sequence '%s' does not exist")                                       \
    X(SEQUENCE_EXISTS, 146, "Sequence '%s' already exists")                                        \
    X(SEQUENCE_OVERFLOW, 147, "Sequence '%s' has overflowed")                                      \
    X(NO_SUCH_INDEX_NAME, 148, "No index '%s' is defined in space '%s'")                           \
    X(SPACE_FIELD_IS_DUPLICATE, 149, "Space field '%s' is duplicate")                              \
    X(CANT_CREATE_COLLATION, 150, "Failed to initialize collation: %s.")                           \
    X(NULLABLE_PRIMARY, 152, "Primary index of space '%s' can not contain nullable parts")         \
    X(NO_SUCH_FIELD_NAME_IN_SPACE, 153, "Field '%s' was not found in space '%s' format")           \
    X(TRANSACTION_YIELD, 154, "Transaction has been aborted by a fiber yield")                     \
    X(UPDATE_DECIMAL_OVERFLOW, 160, "Decimal overflow when performing operation '%s' on field %s") \
    X(NO_SUCH_MODULE, 165, "Module '%s' does not exist")                                           \
    X(NO_SUCH_COLLATION, 166, "Collation '%s' does not exist")                                     \
    X(MULTIKEY_INDEX_MISMATCH, 194,                                                                \
      "Field %s is used as multikey in one index and as single key in another")                    \
    X(FUNC_INDEX_FUNC, 198, "Failed to build a key for functional index '%s' of space '%s': %s")   \
    X(FUNC_INDEX_FORMAT, 199,                                                                      \
      "Key format doesn't match one defined in functional index '%s' of space '%s': %s")           \
    X(FUNC_INDEX_PARTS, 200, "Wrong functional index definition: %s")                              \
    X(NO_SUCH_FIELD_NAME, 201, "Field '%s' was not found in the tuple")                            \
    X(SEQUENCE_NOT_STARTED, 212, "Sequence '%s' is not started")                                   \
    X(SYNC_QUORUM_TIMEOUT, 216, "Quorum collection for a synchronous transaction is timed out")    \
    X(SYNC_ROLLBACK, 217, "A rollback for a synchronous transaction is received")                  \
    X(TXN_ROLLBACK, 225, "Transaction was rolled back")                                            \
    X(NOT_LEADER, 226, "The instance is not a leader. New leader is %d")                           \
    X(UNABLE_TO_PROCESS_IN_STREAM, 229, "Unable to process %s request in stream")                  \
    X(UNABLE_TO_PROCESS_OUT_OF_STREAM, 230, "Unable to process %s request out of stream")          \
    X(TRANSACTION_TIMEOUT, 231, "Transaction has been aborted by timeout")                         \
    X(CREATE_CONSTRAINT, 234, "Failed to create constraint '%s' in space '%s': %s")                \
    X(FIELD_CONSTRAINT_FAILED, 235, "Check constraint '%s' failed for field '%s'")                 \
    X(TUPLE_CONSTRAINT_FAILED, 236, "Check constraint '%s' failed for a tuple")                    \
    X(CREATE_FOREIGN_KEY, 237, "Failed to create foreign key '%s' in space '%s': %s")              \
    X(FOREIGN_KEY_INTEGRITY, 238, "Foreign key '%s' integrity check failed: %s")                   \
    X(FIELD_FOREIGN_KEY_FAILED, 239, "Foreign key constraint '%s' failed for field '%s': %s")      \
    X(COMPLEX_FOREIGN_KEY_FAILED, 240, "Foreign key constraint '%s' failed: %s")                   \
    X(ITERATOR_POSITION, 247, "Iterator position is invalid")                                      \
    X(DEFAULT_VALUE_TYPE, 248,                                                                     \
      "Type of the default value does not match tuple field %s type: expected %s, got %s")         \
    X(UNKNOWN_AUTH_METHOD, 249, "Unknown authentication method '%s'")                              \
    X(INVALID_AUTH_REQUEST, 251, "Invalid '%s' request: %s")                                       \
    X(NO_SUCH_SESSION, 254, "Session %d does not exist")                                           \
    X(WRONG_SESSION_TYPE, 255, "Session '%s' is not supported")                                    \
    X(UNCONFIGURED, 274, "Please call box.cfg{} first")                                            \
    X(CREATE_DEFAULT_FUNC, 275, "Failed to create field default function '%s': %s")                \
    X(DEFAULT_FUNC_FAILED, 276, "Error calling field default function '%s': %s")                   \
    X(SHUTDOWN, 279, "Server is shutting down")                                                    \
    X(FIELD_VALUE_OUT_OF_RANGE, 280,                                                               \
      "The value of field %s exceeds the supported range for type '%s': %s")

#define KVG_TNT_ERROR_CODE(name, code, format) KVG_TNT_ER_##name = (code),
enum { KVG_TNT_ERRORS(KVG_TNT_ERROR_CODE) };

/* Constants, so that the compiler checks each use against its format. */
#define KVG_TNT_ERROR_FORMAT(name, code, format)                                                   \
    static const char KVG_TNT_FORMAT_##name[] __attribute__((unused)) = format;
KVG_TNT_ERRORS(KVG_TNT_ERROR_FORMAT)

/* Fills *err and is false, as in `return kvg_tnt_fail(err, NO_SUCH_SPACE, name)`. */
#define kvg_tnt_fail(err, name, ...)                                                               \
    kvg_fail_protocol(err, KVG_TNT_ER_##name, KVG_TNT_FORMAT_##name, ##__VA_ARGS__)
#define kvg_tnt_refuse(err, feature) kvg_tnt_fail(err, UNSUPPORTED, "kvgate", feature)

/* The code that a client is told for any failure, the engine's included. */
uint32_t kvg_tnt_error_code(const kvg_error *err);

/* Text for a message's %s, cut short if it is long. */
typedef struct {
    char text[256];
} kvg_tnt_label;
kvg_tnt_label kvg_tnt_label_of(kvg_bytes text);
