/* procedures.h: what a user whom the server does not check may call there.
 *
 * Such a call runs with the rights of the store's login, which must not become the caller's. So the
 * callee has to be the application's own, and the caller one who may write every space, unless the
 * callee is `setuid` and so never has its caller's rights. */
#pragma once

#include "gateway/ir/upstream.h"
#include "protocols/tarantool/client.h"

/* What the server has said of the names that one client has called. Zeroed is empty. */
typedef struct {
    kvg_tree known;
} kvg_tnt_procedures;

/* For a caller who has the right to execute `name`. Parks to ask `store` about a name that is new;
 * with no store, such a name fails. */
bool kvg_tnt_procedures_check(kvg_tnt_procedures *procedures, const kvg_tnt_context *context,
                              kvg_store *store, kvg_bytes name, kvg_error *err);
void kvg_tnt_procedures_forget(kvg_tnt_procedures *procedures);
