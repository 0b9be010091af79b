#include "protocols/fdb/client/errors.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

const char *fdb_get_error(fdb_error_t code)
{
#define DESCRIBE(name, number, text)                                                               \
    case number:                                                                                   \
        return text;
    switch (code) {
        KVG_FDB_CODES(DESCRIBE)
    default:
        return "An error that kvgate does not give";
    }
}

/* The bare numbers are errors of FoundationDB's own machinery. kvgate never gives them, but an
 * application may pass them in. */
fdb_bool_t fdb_error_predicate(int predicate, fdb_error_t code)
{
    switch (code) {
    case KVG_FDB_COMMIT_UNKNOWN:
    case 1039:
        return predicate == FDB_ERROR_PREDICATE_RETRYABLE ||
               predicate == FDB_ERROR_PREDICATE_MAYBE_COMMITTED;
    case KVG_FDB_TOO_OLD:
    case KVG_FDB_FUTURE_VERSION:
    case KVG_FDB_NOT_COMMITTED:
    case KVG_FDB_BEHIND:
    case 1038:
    case 1042:
    case 1051:
    case 1078:
    case 1213:
        return predicate == FDB_ERROR_PREDICATE_RETRYABLE ||
               predicate == FDB_ERROR_PREDICATE_RETRYABLE_NOT_COMMITTED;
    default:
        return false;
    }
}

fdb_error_t kvg_fdb_explain(fdb_error_t code, const char *format, ...)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static char last[KVG_ERROR_MESSAGE_BYTES];
    char line[sizeof last] = "";
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    for (char *at = line; *at != '\0'; at++)
        if ((unsigned char)*at < ' ')
            *at = '?';

    pthread_mutex_lock(&lock);
    if (strcmp(line, last) != 0)
        fprintf(stderr, "kvgate libfdb_c: %s\n", line);
    memcpy(last, line, sizeof last);
    pthread_mutex_unlock(&lock);
    return code;
}

void kvg_fdb_out_of_memory(void)
{
    kvg_fdb_explain(KVG_FDB_NO_MEMORY, "out of memory");
    abort();
}
