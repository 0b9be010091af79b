/* login.h: the AUTH request. */
#pragma once

#include "protocols/tarantool/box/box.h"

/* A failure leaves the session as it was. `salt` is the greeting's. */
bool kvg_tnt_login(kvg_session *session, const kvg_tnt_request *request,
                   const uint8_t salt[KVG_TNT_SALT_BYTES], kvg_error *err);
