#define OPENSSL_SUPPRESS_DEPRECATED /* The plain digests, unlike EVP's, cannot fail. */
#include "gateway/engine/password.h"

#include <openssl/crypto.h>
#include <openssl/sha.h>
#include <stdlib.h>

#include "gateway/base/text.h"

static void sha1(kvg_bytes bytes, uint8_t out[SHA_DIGEST_LENGTH])
{
    SHA_CTX state;
    SHA1_Init(&state);
    SHA1_Update(&state, bytes.data, bytes.size);
    SHA1_Final(out, &state);
}

void kvg_user_verifier(kvg_bytes password, uint8_t out[KVG_VERIFIER_BYTES])
{
    uint8_t once[SHA_DIGEST_LENGTH];
    sha1(password, once);
    sha1(kvg_bytes_of(once, sizeof once), out);
}

void kvg_password_digest(const kvg_password_hash *hash, kvg_bytes secret,
                         uint8_t out[KVG_PASSWORD_PROOF_BYTES])
{
    SHA256_CTX state;
    SHA256_Init(&state);
    SHA256_Update(&state, hash->salt, sizeof hash->salt);
    SHA256_Update(&state, secret.data, secret.size);
    SHA256_Final(out, &state);
}

bool kvg_password_hash_put(kvg_bytes password, bool with_verifier, kvg_buffer *out, kvg_error *err)
{
    if (password.size == 0 || password.size > KVG_MAX_HASHED_PASSWORD_BYTES ||
        memchr(password.data, 0, password.size) != NULL)
        return kvg_fail(err, KVG_INVALID, "a password to hash has 1 to %d bytes, and no NUL",
                        KVG_MAX_HASHED_PASSWORD_BYTES);
    kvg_password_hash hash;
    kvg_arena arena = {0};
    kvg_bytes credential = {0};
    arc4random_buf(hash.salt, sizeof hash.salt);
    const bool ok = kvg_password_credential(password, &arena, &credential, err);
    kvg_password_digest(&hash, credential, hash.proof);
    kvg_user_verifier(password, hash.verifier);
    kvg_arena_free(&arena);

    kvg_buffer_put(out, KVG_LITERAL(KVG_PASSWORD_HASH_PREFIX));
    kvg_text_put_base64(out, kvg_bytes_of(hash.salt, sizeof hash.salt));
    kvg_buffer_put_byte(out, ':');
    kvg_text_put_base64(out, kvg_bytes_of(hash.proof, sizeof hash.proof));
    if (with_verifier) {
        kvg_buffer_put_byte(out, ':');
        kvg_text_put_base64(out, kvg_bytes_of(hash.verifier, sizeof hash.verifier));
    }
    return ok && (!out->failed || kvg_fail_memory(err));
}

static bool read_part(kvg_bytes *rest, uint8_t *out, size_t size, kvg_error *err)
{
    kvg_arena arena = {0};
    kvg_bytes part;
    const bool ok = kvg_text_read_base64(kvg_text_next_item(rest, ':'), &arena, &part, err) &&
                    part.size == size;
    if (ok)
        kvg_bytes_copy(out, part);
    kvg_arena_free(&arena);
    return ok;
}

bool kvg_password_hash_parse(const char *text, kvg_password_hash *out, kvg_error *err)
{
    kvg_bytes rest = kvg_text(text);
    *out = (kvg_password_hash){0};
    bool ok = kvg_text_strip_prefix(&rest, KVG_PASSWORD_HASH_PREFIX) &&
              read_part(&rest, out->salt, sizeof out->salt, err) &&
              read_part(&rest, out->proof, sizeof out->proof, err);
    out->has_verifier = rest.size > 0;
    ok = ok && (!out->has_verifier || read_part(&rest, out->verifier, sizeof out->verifier, err));
    return (ok && rest.size == 0) ||
           kvg_fail(err, KVG_INVALID, "this is not a whole hash from kvgate hash-password");
}

bool kvg_password_hash_matches(const kvg_password_hash *hash, kvg_bytes credential)
{
    uint8_t proof[KVG_PASSWORD_PROOF_BYTES];
    kvg_password_digest(hash, credential, proof);
    return CRYPTO_memcmp(proof, hash->proof, sizeof proof) == 0;
}
