/* error.h: the one way that a call reports failure. It returns false and fills a kvg_error. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Every code but KVG_OUTCOME_UNKNOWN promises that the call changed nothing. */
typedef enum {
    KVG_OK,
    KVG_INVALID,     /* Malformed input or configuration. */
    KVG_UNSUPPORTED, /* Well formed, but not implemented; the message names the feature. */
    KVG_TOO_LARGE,   /* Past a stated limit. */
    KVG_DENIED,      /* The user lacks the right, or the login failed. */
    KVG_PROTOCOL,    /* A protocol's own refusal; see `protocol_code`. */

    KVG_ABSENT,        /* A guard wanted the record or collection to exist. */
    KVG_EXISTS,        /* A guard wanted it not to. */
    KVG_OTHER_VERSION, /* A guard or a store's check wanted another version of it. */
    KVG_FILTERED,      /* A guard's filter did not match. */
    KVG_DUPLICATE,     /* Another record holds the term in a unique index. */

    KVG_CONFLICT,       /* What the transaction read has changed; run it again. */
    KVG_TOO_OLD,        /* The snapshot has left the undo window. */
    KVG_TOO_NEW,        /* The snapshot's version has not been reached. */
    KVG_SCHEMA_CHANGED, /* The collection was redefined or dropped; look it up again. */
    KVG_NO_ROUTE,       /* No route matches the collection's name. */

    KVG_FENCED,    /* The store has moved to a later epoch (ir/store.h). */
    KVG_READ_ONLY, /* This node is a replica. */
    KVG_FULL,      /* The store is at its memory limit. */
    KVG_NO_MEMORY,
    KVG_IO,
    KVG_CORRUPT,     /* Stored bytes are damaged; the message names file and offset. */
    KVG_UNAVAILABLE, /* Passing: the same call may work later. */
    KVG_TIMEOUT,
    KVG_OUTCOME_UNKNOWN, /* The write may or may not have happened. */
} kvg_code;

/* One word for programs, such as "too_large". */
const char *kvg_code_name(kvg_code code);

enum { KVG_ERROR_MESSAGE_BYTES = 1024 };

typedef struct {
    kvg_code code;
    uint32_t protocol_code;                /* With KVG_PROTOCOL, the code to put on the wire. */
    char message[KVG_ERROR_MESSAGE_BYTES]; /* Names the cause. Cut short if it does not fit. */
} kvg_error;

#define KVG_PRINTF(format_at) __attribute__((format(printf, (format_at), (format_at) + 1)))

/* Fills *err, adding strerror(system_code) unless that is 0. The arguments may include
 * err->message, to wrap an earlier failure in its context. */
void kvg_error_set(kvg_error *err, kvg_code code, uint32_t protocol_code, int system_code,
                   const char *format, ...) KVG_PRINTF(5) __attribute__((cold));

static inline bool kvg_failed(void)
{
    return false;
}

/* Each fills *err and is false, for `return kvg_fail(...)`. They are macros so that the compiler
 * and the analyzer see the constant. */
#define kvg_fail(err, code, ...) (kvg_error_set(err, code, 0, 0, __VA_ARGS__), kvg_failed())
#define kvg_fail_protocol(err, protocol_code, ...)                                                 \
    (kvg_error_set(err, KVG_PROTOCOL, protocol_code, 0, __VA_ARGS__), kvg_failed())
#define kvg_fail_system(err, system_code, ...)                                                     \
    (kvg_error_set(err, KVG_IO, 0, system_code, __VA_ARGS__), kvg_failed())
#define kvg_fail_memory(err) kvg_fail(err, KVG_NO_MEMORY, "out of memory")
