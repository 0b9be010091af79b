#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/sha.h>

#include "protocols/tarantool/wire/iproto.h"

void kvg_tnt_put_greeting(kvg_buffer *out, const char *uuid, const uint8_t salt[KVG_TNT_SALT_BYTES])
{
    unsigned char base64[64];
    EVP_EncodeBlock(base64, salt, KVG_TNT_SALT_BYTES);
    kvg_buffer_printf(out, "Tarantool " KVG_TNT_VERSION " (Binary) %-38s\n%-63s\n", uuid, base64);
}

bool kvg_tnt_scramble_matches(const uint8_t scramble[KVG_TNT_SCRAMBLE_BYTES],
                              const uint8_t salt[KVG_TNT_SALT_BYTES],
                              const uint8_t verifier[KVG_TNT_SCRAMBLE_BYTES])
{
    /* The client sent sha1(password) ^ sha1(salt, verifier), with only 20 bytes of the salt. */
    uint8_t salted[2 * SHA_DIGEST_LENGTH], hashed_once[SHA_DIGEST_LENGTH],
        hashed_twice[SHA_DIGEST_LENGTH];
    memcpy(salted, salt, SHA_DIGEST_LENGTH);
    memcpy(salted + SHA_DIGEST_LENGTH, verifier, SHA_DIGEST_LENGTH);
    SHA1(salted, sizeof salted, hashed_once);
    for (size_t i = 0; i < sizeof hashed_once; i++)
        hashed_once[i] ^= scramble[i];
    SHA1(hashed_once, sizeof hashed_once, hashed_twice);
    return CRYPTO_memcmp(hashed_twice, verifier, sizeof hashed_twice) == 0;
}
