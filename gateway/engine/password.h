/* password.h: what is kept of a password, and how a client's proof is checked against it.
 *
 *   kvgate1:SALT:PROOF[:VERIFIER]      each part in base64
 *
 * Aerospike's clients send bcrypt of the password under a salt that they all have built in, so
 * PROOF is SHA-256 of SALT and that credential. Tarantool's chap-sha1 can be checked only against
 * VERIFIER, the SHA-1 of the password's SHA-1, which is neither salted nor slow. */
#pragma once

#include "gateway/base/buffer.h"
#include "gateway/base/credential.h"

#define KVG_PASSWORD_HASH_PREFIX "kvgate1:"

enum {
    KVG_VERIFIER_BYTES = 20,
    KVG_PASSWORD_SALT_BYTES = 15,
    KVG_PASSWORD_PROOF_BYTES = 32,
};

typedef struct kvg_password_hash {
    uint8_t salt[KVG_PASSWORD_SALT_BYTES];
    uint8_t proof[KVG_PASSWORD_PROOF_BYTES];
    bool has_verifier;
    uint8_t verifier[KVG_VERIFIER_BYTES];
} kvg_password_hash;

void kvg_user_verifier(kvg_bytes password, uint8_t out[KVG_VERIFIER_BYTES]);

/* Blocks for about 60 ms. */
bool kvg_password_hash_put(kvg_bytes password, bool with_verifier, kvg_buffer *out, kvg_error *err);

/* Fails with KVG_INVALID, and does not quote the text. */
bool kvg_password_hash_parse(const char *text, kvg_password_hash *out, kvg_error *err);
/* In constant time. */
bool kvg_password_hash_matches(const kvg_password_hash *hash, kvg_bytes credential);
/* A quick digest under the hash's salt. */
void kvg_password_digest(const kvg_password_hash *hash, kvg_bytes secret,
                         uint8_t out[KVG_PASSWORD_PROOF_BYTES]);
