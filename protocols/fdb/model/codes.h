/* codes.h: the FoundationDB error codes that the gateway or the library can give. */
#pragma once

/* X(name, code, what fdb_get_error says) */
#define KVG_FDB_CODES(X)                                                                           \
    X(SUCCESS, 0, "Success")                                                                       \
    X(OPERATION_FAILED, 1000, "The gateway could not do the operation")                            \
    X(NOT_PRIMARY, 1001, "The gateway is a replica")                                               \
    X(TOO_OLD, 1007, "The transaction's read version is too old")                                  \
    X(FUTURE_VERSION, 1009, "The read version has not been reached")                               \
    X(NOT_COMMITTED, 1020, "Not committed: a conflict with another transaction")                   \
    X(COMMIT_UNKNOWN, 1021, "It is unknown whether the transaction committed")                     \
    X(TRANSACTION_CANCELLED, 1025, "The transaction was cancelled")                                \
    X(TIMED_OUT, 1031, "The transaction timed out")                                                \
    X(TOO_MANY_WATCHES, 1032, "There are too many watches")                                        \
    X(WATCHES_DISABLED, 1034, "Watches need read-your-writes, which is disabled")                  \
    X(UNREADABLE, 1036, "The read depends on a versionstamp that is not yet known")                \
    X(BEHIND, 1037, "The store is unavailable for now")                                            \
    X(OPERATION_CANCELLED, 1101, "The future was cancelled")                                       \
    X(FUTURE_RELEASED, 1102, "The future's memory was released")                                   \
    X(PLATFORM_ERROR, 1500, "A system call failed")                                                \
    X(NO_MEMORY, 1501, "Out of memory")                                                            \
    X(IO_ERROR, 1510, "The store is full, or its disk failed")                                     \
    X(FILE_NOT_READABLE, 1513, "The cluster file cannot be read")                                  \
    X(NO_CLUSTER_FILE, 1515, "There is no cluster file")                                           \
    X(INVALID_OPERATION, 2000, "The call is not valid here")                                       \
    X(KEY_OUTSIDE_RANGE, 2004, "The key is outside the range that the transaction may use")        \
    X(INVERTED_RANGE, 2005, "The range begins after it ends")                                      \
    X(INVALID_OPTION_VALUE, 2006, "The option's value is not valid")                               \
    X(INVALID_OPTION, 2007, "There is no such option here")                                        \
    X(NETWORK_NOT_SET_UP, 2008, "The network has not been set up")                                 \
    X(NETWORK_ALREADY_SET_UP, 2009, "The network has already been set up")                         \
    X(READ_VERSION_ALREADY_SET, 2010, "The transaction has a read version already")                \
    X(VERSION_INVALID, 2011, "A version must be above zero")                                       \
    X(RANGE_LIMITS_INVALID, 2012, "The range's limits are not valid")                              \
    X(INVALID_DATABASE_NAME, 2013, "The only database name is DB")                                 \
    X(FUTURE_NOT_READY, 2015, "The future is not ready")                                           \
    X(USED_DURING_COMMIT, 2017, "The transaction was used after its commit began")                 \
    X(INVALID_MUTATION_TYPE, 2018, "There is no such atomic operation")                            \
    X(INVALID_COMMIT_VERSION, 2020, "The commit failed, so it has no version")                     \
    X(NO_COMMIT_VERSION, 2021, "The transaction wrote nothing, so it has no commit version")       \
    X(READ_ONLY, 2023, "The transaction wrote, but its options make it read-only")                 \
    X(NETWORK_CANNOT_RESTART, 2025, "The network runs only once")                                  \
    X(BLOCKED_NETWORK_THREAD, 2026, "A callback tried to block the network thread")                \
    X(MAPPER_BAD_INDEX, 2030, "The mapper names an element that the row lacks")                    \
    X(MAPPER_BAD_RANGE, 2032, "Only the mapper's last element may be {...}")                       \
    X(MAPPED_OWN_WRITES, 2039, "A mapped range read met the transaction's own writes")             \
    X(KEY_NOT_TUPLE, 2041, "A row's key is not a tuple")                                           \
    X(VALUE_NOT_TUPLE, 2042, "A row's value is not a tuple")                                       \
    X(MAPPER_NOT_TUPLE, 2043, "The mapper is not a tuple")                                         \
    X(TRANSACTION_TOO_LARGE, 2101, "The transaction is over its size limit")                       \
    X(KEY_TOO_LARGE, 2102, "The key is over 10,000 bytes")                                         \
    X(VALUE_TOO_LARGE, 2103, "The value is over 100,000 bytes")                                    \
    X(CONNECTION_STRING_INVALID, 2104, "The connection string is not DESCRIPTION:ID@HOST:PORT")    \
    X(TLS_ERROR, 2107, "TLS with the gateway has failed")                                          \
    X(UNSUPPORTED, 2108, "kvgate does not support this operation")                                 \
    X(ACROSS_MODULES, 2112, "The read spans modules of special keys")                              \
    X(NO_MODULE, 2113, "There is no such special key")                                             \
    X(SPECIAL_KEYS_READ_ONLY, 2114, "Special keys cannot be written")                              \
    X(TENANTS_DISABLED, 2136, "kvgate does not support tenants")                                   \
    X(API_VERSION_UNSET, 2200, "No API version has been selected")                                 \
    X(API_VERSION_ALREADY_SET, 2201, "An API version has already been selected")                   \
    X(API_VERSION_INVALID, 2202, "The API version is newer than the header's")                     \
    X(API_VERSION_UNSUPPORTED, 2203, "The API version is outside 510 to 800")                      \
    X(EXACT_WITHOUT_LIMITS, 2210, "The exact streaming mode needs a limit")                        \
    X(PERMISSION_DENIED, 6000, "The login failed, or the user lacks the right")

#define KVG_FDB_ENUMERATOR(name, code, text) KVG_FDB_##name = (code),
enum { KVG_FDB_CODES(KVG_FDB_ENUMERATOR) };
