/* Logins, and the audit log. */
#include <openssl/crypto.h>
#include <stdarg.h>
#include <stdio.h>

#include "gateway/base/log.h"
#include "gateway/engine/users_internal.h"

static bool same_secret(kvg_bytes a, kvg_bytes b)
{
    return a.size == b.size && CRYPTO_memcmp(a.data, b.data, a.size) == 0;
}

typedef struct {
    kvg_bytes password, credential;
    kvg_arena arena;
} hashing;

static void compute_credential(void *argument)
{
    hashing *job = argument;
    kvg_error stays_empty;
    kvg_password_credential(job->password, &job->arena, &job->credential, &stays_empty);
}

bool kvg_user_matches_bcrypt(const kvg_user *user, kvg_bytes credential)
{
    /* Every user takes as long, an unknown one too. */
    const bool is_plain = user != NULL && user->password != NULL;
    hashing job = {.password = kvg_text(is_plain ? user->password : "")};
    kvg_fiber_offload(compute_credential, &job);
    const bool matches = is_plain ? credential.size > 0 && same_secret(job.credential, credential)
                                  : user != NULL && user->hash != NULL &&
                                        kvg_password_hash_matches(user->hash, credential);
    kvg_arena_free(&job.arena);
    return matches;
}

/* HTTP sends the password with each request, so the slow hash is computed only for a new one. */
static bool matches_hash(kvg_account *account, kvg_bytes password)
{
    uint8_t digest[KVG_PASSWORD_PROOF_BYTES];
    kvg_password_digest(account->user->hash, password, digest);
    const uint64_t halves[2] = {kvg_load_le64(digest), kvg_load_le64(digest + sizeof(uint64_t))};
    if (((halves[0] ^ account->proved[0]) | (halves[1] ^ account->proved[1])) == 0)
        return true;
    if (password.size == 0 || memchr(password.data, 0, password.size) != NULL)
        return false;
    hashing job = {.password = password};
    kvg_fiber_offload(compute_credential, &job);
    const bool matches = kvg_password_hash_matches(account->user->hash, job.credential);
    kvg_arena_free(&job.arena);
    for (size_t i = 0; matches && i < KVG_COUNT(halves); i++)
        account->proved[i] = halves[i];
    return matches;
}

static bool pass_throttle(kvg_session *session, kvg_bytes name, bool failed, uint64_t *wait_us,
                          kvg_error *err)
{
    *wait_us = 0;
    return session->client == NULL ||
           kvg_throttle_pass(&session->engine->throttle, kvg_client_host(session->client), name,
                             failed, kvg_monotonic_us(), wait_us) ||
           kvg_fail(err, KVG_DENIED, "too many failed logins from this address; try again soon");
}

static void note_failure(kvg_session *session, kvg_bytes name, const kvg_account *account)
{
    kvg_engine *engine = session->engine;
    engine->failed_logins++;
    const uint64_t now_us = kvg_monotonic_us();
    if (session->client == NULL || now_us - engine->failed_login_logged_us < KVG_SECOND_US)
        return;
    engine->failed_login_logged_us = now_us;
    /* What is no user's name is often a password that was typed in the wrong place. */
    kvg_log(KVG_LOG_WARNING, "failed login from %s as %.*s", session->client->address.text,
            KVG_PRINT(account != NULL ? name : KVG_LITERAL("an unknown user")));
}

static bool conclude(kvg_session *session, kvg_bytes name, const kvg_account *account, bool proved,
                     kvg_error *err)
{
    /* Clients bring their old cluster's logins to an open listener, which lets them in anyway. */
    if (account == NULL && !proved && kvg_session_is_open_access(session))
        return kvg_fail_login(err);
    uint64_t wait_us;
    const bool passes = pass_throttle(session, name, !proved, &wait_us, err);
    if (!passes || !proved)
        note_failure(session, name, account);
    if (!passes)
        return false;
    if (wait_us > 0)
        kvg_fiber_sleep(wait_us);
    return proved ? kvg_session_become_account(session, name, account, err) : kvg_fail_login(err);
}

bool kvg_session_conclude_login(kvg_session *session, kvg_bytes name, const kvg_user *proved,
                                kvg_error *err)
{
    const kvg_account *account = kvg_account_find(kvg_session_users(session), name);
    /* The check may have parked, while the password was changed. */
    return conclude(session, name, account,
                    proved != NULL && account != NULL &&
                        kvg_bytes_equal(proved->secret, account->user->secret),
                    err);
}

bool kvg_session_login(kvg_session *session, kvg_bytes name, kvg_bytes password, kvg_error *err)
{
    uint8_t given[KVG_VERIFIER_BYTES];
    kvg_user_verifier(password, given);
    kvg_account *account = kvg_account_find(kvg_session_users(session), name);
    bool proved =
        account != NULL && same_secret(account->user->verifier, kvg_bytes_of(given, sizeof given));
    if (account != NULL && account->user->verifier.size == 0 && account->user->hash != NULL) {
        uint64_t wait_us;
        if (!pass_throttle(session, name, false, &wait_us, err))
            return false;
        proved = matches_hash(account, password);
    }
    return conclude(session, name, account, proved, err);
}

void kvg_session_audit(const kvg_session *session, const kvg_error *failure, const char *format,
                       ...)
{
    char act[KVG_ERROR_MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(act, sizeof act, format, arguments);
    va_end(arguments);
    const kvg_bytes user = kvg_session_user(session);
    kvg_log_audit(user.size > 0 ? user : KVG_LITERAL("kvgate"),
                  session->client != NULL ? session->client->address.text : "this process", act,
                  failure != NULL ? failure->message : NULL);
}

bool kvg_audit_change(const kvg_session *session, const char *verb, kvg_bytes name, bool ok,
                      const kvg_error *err)
{
    if (session->client != NULL)
        kvg_session_audit(session, ok ? NULL : err, "%s %.*s", verb, KVG_PRINT(name));
    return ok;
}
