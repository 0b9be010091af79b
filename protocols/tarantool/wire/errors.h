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
    X(CREATE_SPACE, 9, "Failed to create space '%s': %s")                                          \
    X(SPACE_EXISTS, 10, "Space '%s' already exists")                                               \
    X(ALTER_SPACE, 12, "Can't modify space '%s': %s")                                              \
    X(INDEX_TYPE, 13, "Unsupported index type supplied for index '%s' in space '%s'")              \
    X(MODIFY_INDEX, 14, "Can't create or modify index '%s' in space '%s': %s")                     \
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
    X(NO_SUCH_INDEX_ID, 35, "No index #%d is defined in space '%s'")                               \
    X(NO_SUCH_SPACE, 36, "Space '%s' does not exist")                                              \
    X(NO_SUCH_FIELD_NO, 37, "Field %d was not found in the tuple")                                 \
    X(EXACT_FIELD_COUNT, 38, "Tuple field count %d does not match space field count %d")           \
    X(FIELD_MISSING, 39, "Tuple field %s required by space format is missing")                     \
    X(WAL_IO, 40, "Failed to write to disk")                                                       \
    X(MORE_THAN_ONE_TUPLE, 41, "Get() doesn't support partial keys and non-unique indexes")        \
    X(ACCESS_DENIED, 42, "%s access to %s '%s' is denied for user '%s'")                           \
    X(DROP_USER, 44, "Failed to drop user or role '%s': %s")                                       \
    X(NO_SUCH_USER, 45, "User '%s' is not found")                                                  \
    X(USER_EXISTS, 46, "User '%s' already exists")                                                 \
    X(CREDS_MISMATCH, 47, "User not found or supplied credentials are invalid")                    \
    X(UNKNOWN_REQUEST_TYPE, 48, "Unknown request type %d")                                         \
    X(UNKNOWN_SCHEMA_OBJECT, 49, "Unknown object type '%s'")                                       \
    X(NO_SUCH_FUNCTION, 51, "Function '%s' does not exist")                                        \
    X(FUNCTION_EXISTS, 52, "Function '%s' already exists")                                         \
    X(NO_SUCH_ENGINE, 57, "Space engine '%s' does not exist")                                      \
    X(CFG, 59, "Incorrect value for option '%s': %s")                                              \
    X(NO_SUCH_SAVEPOINT, 61, "Can not rollback to savepoint: the savepoint does not exist")        \
    X(MISSING_REQUEST_FIELD, 69, "Missing mandatory field '%s' in request")                        \
    X(IDENTIFIER, 70,                                                                              \
      "Invalid identifier '%s' (expected printable symbols only or it is too long)")               \
    X(ITERATOR_TYPE, 72, "Unknown iterator type '%s'")                                             \
    X(NO_CONNECTION, 77, "Connection is not established")                                          \
    X(TIMEOUT, 78, "Timeout exceeded")                                                             \
    X(ACTIVE_TRANSACTION, 79, "Operation is not permitted when there is an active transaction ")   \
    X(NO_SUCH_ROLE, 82, "Role '%s' is not found")                                                  \
    X(ROLE_EXISTS, 83, "Role '%s' already exists")                                                 \
    X(INDEX_EXISTS, 85, "Index '%s' already exists")                                               \
    X(ROLE_LOOP, 87, "Granting role '%s' to role '%s' would create a loop")                        \
    X(PRIV_GRANTED, 89, "User '%s' already has %s access on %s%s")                                 \
    X(ROLE_GRANTED, 90, "User '%s' already has role '%s'")                                         \
    X(PRIV_NOT_GRANTED, 91, "User '%s' does not have %s access on %s '%s'")                        \
    X(ROLE_NOT_GRANTED, 92, "User '%s' does not have role '%s'")                                   \
    X(CANT_UPDATE_PRIMARY_KEY, 94,                                                                 \
      "Attempt to modify a tuple field which is part of primary index in space '%s'")              \
    X(UPDATE_INTEGER_OVERFLOW, 95, "Integer overflow when performing '%s' operation on field %s")  \
    X(GUEST_USER_PASSWORD, 96, "Setting password for guest user has no effect")                    \
    X(TRANSACTION_CONFLICT, 97, "Transaction has been aborted by conflict")                        \
    X(WRONG_INDEX_PARTS, 107, "Wrong index part %d: %s")                                           \
    X(WRONG_SCHEMA_VERSION, 109, "Wrong schema version, current: %s, in request: %s")              \
    X(MEMTX_MAX_TUPLE_SIZE, 110,                                                                   \
      "Failed to allocate %d bytes for tuple: tuple is too large. Check 'memtx_max_tuple_size' "   \
      "configuration option.")                                                                     \
    X(UNSUPPORTED_INDEX_FEATURE, 112, "Index '%s' (%s) of space '%s' (%s) does not support %s")    \
    X(VIEW_IS_RO, 113, "View '%s' is read-only")                                                   \
    X(NO_TRANSACTION, 114, "No active transaction")                                                \
    X(SYSTEM, 115, "%s")                                                                           \
    X(LOADING, 116, "Instance bootstrap hasn't finished yet")                                      \
    X(PARTIAL_KEY, 136,                                                                            \
      "%s index  does not support selects via a partial key (expected %d parts, got %d). Please "  \
      "Consider changing index type to TREE.")                                                     \
    X(CREATE_SEQUENCE, 142, "Failed to create sequence '%s': %s")                                  \
    X(DROP_SEQUENCE, 144, "Can't drop sequence '%s': %s")                                          \
    X(NO_SUCH_SEQUENCE, 145, "Sequence '%s' does not exist")                                       \
    X(SEQUENCE_EXISTS, 146, "Sequence '%s' already exists")                                        \
    X(SEQUENCE_OVERFLOW, 147, "Sequence '%s' has overflowed")                                      \
    X(NO_SUCH_INDEX_NAME, 148, "No index '%s' is defined in space '%s'")                           \
    X(SPACE_FIELD_IS_DUPLICATE, 149, "Space field '%s' is duplicate")                              \
    X(NULLABLE_PRIMARY, 152, "Primary index of space '%s' can not contain nullable parts")         \
    X(UPDATE_DECIMAL_OVERFLOW, 160, "Decimal overflow when performing operation '%s' on field %s") \
    X(NO_SUCH_FIELD_NAME, 201, "Field '%s' was not found in the tuple")                            \
    X(SEQUENCE_NOT_STARTED, 212, "Sequence '%s' is not started")                                   \
    X(UNKNOWN_AUTH_METHOD, 249, "Unknown authentication method '%s'")                              \
    X(INVALID_AUTH_REQUEST, 251, "Invalid '%s' request: %s")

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
