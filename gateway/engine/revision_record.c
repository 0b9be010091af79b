#include <xxhash.h>

#include "gateway/base/msgpack.h"
#include "gateway/engine/revision_internal.h"
#include "gateway/ir/key.h"

enum { FIELD_COUNT = 14, MOST_FRAMING_BYTES = 90 };

void kvg_revision_put_key(uint8_t out[KVG_REVISION_SALT_AT], kvg_bytes key, uint64_t version)
{
    const XXH128_hash_t digest = XXH3_128bits(key.data, key.size);
    kvg_store_be64(out, digest.high64);
    kvg_store_be64(out + sizeof(uint64_t), digest.low64);
    kvg_store_be64(out + KVG_REVISION_DIGEST_BYTES, version);
}

void kvg_revision_put_value(kvg_buffer *out, const kvg_revision *revision)
{
    const kvg_attribution *by = &revision->by;
    kvg_buffer_reserve(out, MOST_FRAMING_BYTES + by->creator.size + revision->account.size +
                                by->comment.size + by->undone.name.size +
                                revision->before.value.size + revision->key.size);
    kvg_mp_put_array(out, FIELD_COUNT);
    kvg_mp_put_uint(out, revision->time_us);
    kvg_mp_put_str(out,
                   kvg_bytes_equal(by->creator, revision->account) ? (kvg_bytes){0} : by->creator);
    kvg_mp_put_str(out, revision->account);
    kvg_mp_put_uint(out, revision->kind);
    kvg_mp_put_str(out, by->comment);
    kvg_mp_put_uint(out, by->undone_from);
    kvg_mp_put_uint(out, by->undone_to);
    kvg_mp_put_str(out, by->undone.name);
    kvg_mp_put_bool(out, by->undone.is_account);
    kvg_mp_put_uint(out, revision->before.version);
    kvg_mp_put_uint(out, revision->before.generation);
    kvg_mp_put_uint(out, revision->before.expires_at_us);
    kvg_mp_put_bin(out, revision->before.value);
    kvg_mp_put_bin(out, revision->key);
}

bool kvg_revision_read(kvg_bytes key, kvg_bytes value, kvg_revision *out, kvg_error *err)
{
    kvg_attribution *by = &out->by;
    uint32_t count;
    uint64_t kind, generation;
    if (key.size != KVG_REVISION_KEY_BYTES || !kvg_mp_read_array(&value, &count) ||
        count < FIELD_COUNT || !kvg_mp_read_uint(&value, &out->time_us) ||
        !kvg_mp_read_str(&value, &by->creator) || !kvg_mp_read_str(&value, &out->account) ||
        !kvg_mp_read_uint(&value, &kind) || kind > KVG_REVISION_EXPIRY ||
        !kvg_mp_read_str(&value, &by->comment) || !kvg_mp_read_uint(&value, &by->undone_from) ||
        !kvg_mp_read_uint(&value, &by->undone_to) || !kvg_mp_read_str(&value, &by->undone.name) ||
        !kvg_mp_read_bool(&value, &by->undone.is_account) ||
        !kvg_mp_read_uint(&value, &out->before.version) || !kvg_mp_read_uint(&value, &generation) ||
        !kvg_mp_read_uint(&value, &out->before.expires_at_us) ||
        !kvg_mp_read_bin(&value, &out->before.value) || !kvg_mp_read_bin(&value, &out->key))
        return kvg_fail(err, KVG_CORRUPT, "an entry of a collection's history is damaged");
    out->version = kvg_load_be64(key.data + KVG_REVISION_DIGEST_BYTES);
    out->kind = (kvg_revision_kind)kind;
    out->before.generation = (uint32_t)generation;
    if (by->creator.size == 0)
        by->creator = out->account;
    return true;
}

void kvg_revision_put_term(kvg_buffer *out, kvg_bytes creator, uint64_t time_us)
{
    if (creator.size > 0)
        kvg_key_put_bytes(out, creator);
    kvg_buffer_put_be64(out, time_us);
}

static bool add_terms(const kvg_schema *schema, kvg_bytes key, kvg_bytes value, kvg_terms *terms,
                      kvg_error *err)
{
    kvg_revision revision;
    kvg_buffer bytes = kvg_buffer_in(terms->arena);
    kvg_term by_creator = {.index = KVG_REVISIONS_BY_CREATOR};
    if (!kvg_revision_read(key, value, &revision, err))
        return false;
    kvg_revision_put_term(&bytes, revision.by.creator, revision.time_us);
    if (!kvg_buffer_finish(&bytes, &by_creator.bytes, err))
        return false;
    const kvg_term by_time = {KVG_REVISIONS_BY_TIME, false,
                              kvg_bytes_after(by_creator.bytes, bytes.size - sizeof(uint64_t))};
    return kvg_terms_add(terms, by_time, err) &&
           (revision.by.creator.size == 0 || kvg_terms_add(terms, by_creator, err));
}

const kvg_model kvg_revision_model = {.name = KVG_COMPANION_MODEL, .index = add_terms};
