#include "protocols/tarantool/box/login.h"

/* [method, scramble] */
static bool read_scramble(kvg_bytes in, kvg_bytes *out, kvg_error *err)
{
    uint32_t count;
    kvg_bytes method;
    if (!kvg_mp_read_array(&in, &count) || count < 2 || !kvg_mp_read_str(&in, &method))
        return kvg_tnt_fail(err, INVALID_MSGPACK, "authentication request body");
    if (!kvg_bytes_equal(method, KVG_LITERAL("chap-sha1")))
        return kvg_tnt_fail(err, UNKNOWN_AUTH_METHOD, kvg_tnt_label_of(method).text);
    if (!kvg_mp_read_str(&in, out) && !kvg_mp_read_bin(&in, out))
        return kvg_tnt_fail(err, INVALID_AUTH_REQUEST, "chap-sha1", "scramble must be string");
    return out->size == KVG_TNT_SCRAMBLE_BYTES ||
           kvg_tnt_fail(err, INVALID_AUTH_REQUEST, "chap-sha1", "invalid scramble size");
}

bool kvg_tnt_login(kvg_session *session, const kvg_tnt_request *request,
                   const uint8_t salt[KVG_TNT_SALT_BYTES], kvg_error *err)
{
    const kvg_user *user = kvg_user_find(session, request->text);
    const bool guest = user == NULL && kvg_bytes_equal(request->text, KVG_LITERAL("guest"));
    if (guest && kvg_bytes_equal(request->tuple, KVG_LITERAL("\x90")))
        return kvg_session_become(session, KVG_ANONYMOUS, err);
    kvg_bytes scramble;
    if (!read_scramble(request->tuple, &scramble, err))
        return false;

    /* The guest's password is empty. An unknown user costs the same work as a known one. */
    uint8_t of_nothing[KVG_VERIFIER_BYTES];
    kvg_user_verifier(KVG_LITERAL(""), of_nothing);
    const bool known = user != NULL && user->verifier.size == KVG_VERIFIER_BYTES;
    const bool matches =
        kvg_tnt_scramble_matches(scramble.data, salt, known ? user->verifier.data : of_nothing);
    if (guest && matches)
        return kvg_session_become(session, KVG_ANONYMOUS, err);
    const bool proved = known && matches, disabled = proved && user->disabled;
    return kvg_session_conclude_login(session, request->text, proved ? user : NULL, err) ||
           (disabled ? kvg_tnt_fail(err, ACCESS_DENIED, "Session", "universe", "",
                                    kvg_tnt_label_of(request->text).text)
                     : kvg_tnt_fail(err, CREDS_MISMATCH));
}

bool kvg_tnt_login_secret(kvg_session *session, const kvg_tnt_request *request,
                          const uint8_t salt[KVG_TNT_SALT_BYTES],
                          uint8_t out[KVG_TNT_SCRAMBLE_BYTES])
{
    const kvg_user *user = kvg_user_find(session, request->text);
    kvg_bytes scramble;
    kvg_error told_by_the_login;
    if (user == NULL || user->disabled || user->verifier.size != KVG_VERIFIER_BYTES ||
        !read_scramble(request->tuple, &scramble, &told_by_the_login))
        return false;
    kvg_tnt_mask(scramble.data, salt, user->verifier.data, out);
    return kvg_tnt_scramble_matches(scramble.data, salt, user->verifier.data);
}
