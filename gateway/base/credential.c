#include "gateway/base/credential.h"

#include <crypt.h>
#include <errno.h>

#define CREDENTIAL_SALT "$2a$10$7EqJtq98hPqEX7fNZaFWoO"

bool kvg_password_credential(kvg_bytes password, kvg_arena *arena, kvg_bytes *out, kvg_error *err)
{
    password.size = KVG_MIN(password.size, (size_t)KVG_MAX_HASHED_PASSWORD_BYTES + 1);
    const char *text = kvg_arena_printf(arena, err, "%.*s", KVG_PRINT(password));
    struct crypt_data *space = KVG_NEW(arena, struct crypt_data, 1, err);
    if (text == NULL || space == NULL)
        return false;
    const char *credential = crypt_rn(text, CREDENTIAL_SALT, space, sizeof *space);
    if (credential == NULL)
        return kvg_fail_system(err, errno, "cannot compute bcrypt");
    *out = kvg_text(credential);
    return true;
}
