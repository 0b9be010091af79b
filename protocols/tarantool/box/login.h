/* login.h: the AUTH request. */
#pragma once

#include "protocols/tarantool/box/box.h"

/* A failure leaves the session as it was. `salt` is the greeting's. */
bool kvg_tnt_login(kvg_session *session, const kvg_tnt_request *request,
                   const uint8_t salt[KVG_TNT_SALT_BYTES], kvg_error *err);

/* If the login would work, gives the SHA-1 of its password. It logs nobody in. */
bool kvg_tnt_login_secret(kvg_session *session, const kvg_tnt_request *request,
                          const uint8_t salt[KVG_TNT_SALT_BYTES],
                          uint8_t out[KVG_TNT_SCRAMBLE_BYTES]);
