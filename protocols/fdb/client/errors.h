/* errors.h: what the library knows of error codes, and how it says more than a code can.
 * Nothing here needs the lock. */
#pragma once

#include "gateway/base/bytes.h"
#include "gateway/base/error.h"
#include "protocols/fdb/client/fdb_c.h"
#include "protocols/fdb/model/codes.h"

/* Writes a line to standard error, unless it would repeat the last, and returns `code`. It is for
 * faults that a person has to mend, as the API has no other way to name their cause. */
fdb_error_t kvg_fdb_explain(fdb_error_t code, const char *format, ...) KVG_PRINTF(2);

/* Ends the process, where the API leaves no way to report the failure. */
_Noreturn void kvg_fdb_out_of_memory(void);

static inline fdb_error_t kvg_fdb_unsupported(const char *feature)
{
    return kvg_fdb_explain(KVG_FDB_UNSUPPORTED, "not supported: %s", feature);
}

static inline bool kvg_fdb_is_retryable(fdb_error_t code)
{
    return fdb_error_predicate(FDB_ERROR_PREDICATE_RETRYABLE, code);
}
