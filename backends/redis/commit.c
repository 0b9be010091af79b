/* A commit, packed as the one argument of script/redis_commit.lua:
 *
 *   be64 epoch | be64 now | needs room | write...
 *   write:  kind | be64 expected version | size, T | [T key] | [record] | [terms] | [claims]
 *   terms:  [posting]...        claims:  be32 index, [what the term's postings start with]...
 *
 * where [x] is x after its be32 size. */
#include "backends/redis/layout.h"
#include "backends/redis/part.h"

enum { APPLIED, FENCED, FULL, OTHER_VERSION, DUPLICATE };

/* Redis's own default for the longest argument. */
enum { MOST_PACKED_BYTES = 512 * 1024 * 1024, USUAL_PACKED_BYTES = 256 };

static size_t begin_sized(kvg_buffer *out)
{
    kvg_buffer_put_be32(out, 0);
    return out->size;
}

static void end_sized(kvg_buffer *out, size_t start)
{
    if (!out->failed)
        kvg_store_be32(out->data + start - sizeof(uint32_t), (uint32_t)(out->size - start));
}

/* Each posting repeats the key, so they can come to far more than the commit was given. */
static bool has_room(const kvg_buffer *out)
{
    return out->size <= MOST_PACKED_BYTES;
}

static void put_terms(kvg_buffer *out, const kvg_write *write, size_t count)
{
    const size_t terms = begin_sized(out);
    for (size_t i = 0; i < count && has_room(out); i++) {
        const size_t posting = begin_sized(out);
        kvg_redis_put_posting(out, write->table->id, &write->terms[i], write->key);
        end_sized(out, posting);
    }
    end_sized(out, terms);

    const size_t claims = begin_sized(out);
    for (size_t i = 0; i < count && has_room(out); i++) {
        if (!write->terms[i].unique)
            continue;
        kvg_buffer_put_be32(out, write->terms[i].index);
        const size_t claim = begin_sized(out);
        kvg_redis_put_term(out, write->table->id, &write->terms[i]);
        end_sized(out, claim);
    }
    end_sized(out, claims);
}

static bool put_write(kvg_buffer *out, const kvg_write *write, kvg_error *err)
{
    const bool put = write->kind == KVG_WRITE_PUT;
    const size_t term_count = write->kind == KVG_WRITE_DELETE ? 0 : write->term_count;
    if (write->kind != KVG_WRITE_DELETE &&
        !kvg_record_check_limits(write->key, put ? write->record.value : (kvg_bytes){0},
                                 write->terms, term_count, err))
        return false;
    uint8_t encoded[KVG_KEY_INTEGER_BYTES];
    const kvg_bytes id = kvg_bytes_of(encoded, kvg_key_encode_uint(encoded, write->table->id));
    _Static_assert(KVG_WRITE_PUT == 0 && KVG_WRITE_DELETE == 1, "the script has the same numbers");
    kvg_buffer_put_byte(out, (uint8_t)write->kind);
    kvg_buffer_put_be64(out, write->expected_version);
    kvg_buffer_put_byte(out, (uint8_t)id.size);
    kvg_buffer_put(out, id);
    kvg_buffer_put_be32(out, (uint32_t)(id.size + write->key.size));
    kvg_buffer_put(out, id);
    kvg_buffer_put(out, write->key);
    const size_t record = begin_sized(out);
    if (put)
        kvg_redis_put_record(out, &write->record);
    end_sized(out, record);
    put_terms(out, write, term_count);
    return has_room(out) ||
           kvg_fail(err, KVG_TOO_LARGE,
                    "the commit, with its index entries, is over the %d bytes that Redis takes",
                    MOST_PACKED_BYTES);
}

/* A full Redis still takes deletes, and table 0, without which no lease could be kept. */
static bool needs_room(const kvg_commit *commit)
{
    for (size_t i = 0; i < commit->write_count; i++) {
        if (commit->writes[i].kind != KVG_WRITE_DELETE && commit->writes[i].table->id != 0)
            return true;
    }
    return false;
}

static bool pack(kvg_redis_words *words, const kvg_commit *commit, kvg_error *err)
{
    const size_t begun = kvg_redis_begin_word(words);
    kvg_buffer_reserve(&words->bytes, USUAL_PACKED_BYTES);
    kvg_buffer_put_be64(&words->bytes, commit->epoch);
    kvg_buffer_put_be64(&words->bytes, commit->now_us);
    kvg_buffer_put_byte(&words->bytes, needs_room(commit));
    for (size_t i = 0; i < commit->write_count; i++) {
        if (!put_write(&words->bytes, &commit->writes[i], err))
            return false;
    }
    kvg_redis_end_word(words, begun);
    return true;
}

static bool read_answer(const kvg_redis_request *request, kvg_commit *commit, kvg_error *err)
{
    const kvg_redis_reply *reply = &request->call.reply;
    if (reply->kind == KVG_REDIS_INTEGER && reply->integer == APPLIED)
        return true;
    const int64_t refusal = kvg_redis_item(reply, 0)->integer;
    const size_t write = (size_t)kvg_redis_item(reply, 1)->integer;
    if (refusal == FENCED && !kvg_redis_check_epoch(request, commit->epoch, err))
        return false;
    if (refusal == FULL)
        return kvg_fail(err, KVG_FULL, "Redis has reached its maxmemory");
    if ((refusal != OTHER_VERSION && refusal != DUPLICATE) || write >= commit->write_count)
        return kvg_fail(err, KVG_OUTCOME_UNKNOWN, "Redis's answer to a commit makes no sense");
    commit->refused_write = write;
    if (refusal == OTHER_VERSION)
        return kvg_fail(err, KVG_OTHER_VERSION, "the record has changed");
    commit->duplicate_index = (uint32_t)kvg_redis_item(reply, 2)->integer;
    commit->duplicate_key = kvg_redis_item(reply, 3)->text;
    return kvg_fail(err, KVG_DUPLICATE, "another record has the same key in a unique index");
}

bool kvg_redis_commit(kvg_store *store, kvg_commit *commit, kvg_arena *arena, kvg_error *err)
{
    const kvg_redis_part *part = (kvg_redis_part *)store;
    kvg_redis_request request = kvg_redis_script_request(part, KVG_REDIS_COMMIT, arena);
    /* On the heap, as the arena would keep every size that the buffer grew through. */
    request.call.words = (kvg_redis_words){0};
    const bool ok = pack(&request.call.words, commit, err) &&
                    kvg_redis_part_run(part, &request, err) && read_answer(&request, commit, err);
    kvg_buffer_free(&request.call.words.bytes);
    return ok;
}
