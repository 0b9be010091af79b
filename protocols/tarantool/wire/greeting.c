#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/sha.h>
#include <stdio.h>

#include "protocols/tarantool/wire/iproto.h"

void kvg_tnt_put_greeting(kvg_buffer *out, const char *uuid, uint32_t version,
                          const uint8_t salt[KVG_TNT_SALT_BYTES])
{
    unsigned char base64[64];
    EVP_EncodeBlock(base64, salt, KVG_TNT_SALT_BYTES);
    char first[64];
    snprintf(first, sizeof first, "Tarantool %u.%u.%u (Binary) %s", version >> 16,
             version >> 8 & 0xff, version & 0xff, uuid);
    kvg_buffer_printf(out, "%-63s\n%-63s\n", first, base64);
}

/* The client sends sha1(password) ^ sha1(salt, verifier), with only 20 bytes of the salt. */
void kvg_tnt_mask(const uint8_t in[KVG_TNT_SCRAMBLE_BYTES], const uint8_t salt[KVG_TNT_SALT_BYTES],
                  const uint8_t verifier[KVG_TNT_SCRAMBLE_BYTES],
                  uint8_t out[KVG_TNT_SCRAMBLE_BYTES])
{
    uint8_t salted[2 * SHA_DIGEST_LENGTH];
    memcpy(salted, salt, SHA_DIGEST_LENGTH);
    memcpy(salted + SHA_DIGEST_LENGTH, verifier, SHA_DIGEST_LENGTH);
    SHA1(salted, sizeof salted, out);
    for (size_t i = 0; i < SHA_DIGEST_LENGTH; i++)
        out[i] ^= in[i];
}

bool kvg_tnt_scramble_matches(const uint8_t scramble[KVG_TNT_SCRAMBLE_BYTES],
                              const uint8_t salt[KVG_TNT_SALT_BYTES],
                              const uint8_t verifier[KVG_TNT_SCRAMBLE_BYTES])
{
    uint8_t hashed_once[SHA_DIGEST_LENGTH], hashed_twice[SHA_DIGEST_LENGTH];
    kvg_tnt_mask(scramble, salt, verifier, hashed_once);
    SHA1(hashed_once, sizeof hashed_once, hashed_twice);
    return CRYPTO_memcmp(hashed_twice, verifier, sizeof hashed_twice) == 0;
}
