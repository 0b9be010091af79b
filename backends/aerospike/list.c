/* Lists a set's digests, by scans.
 *
 *   cursor   | partition: 2 | how many to ask for: 2 | the digest to resume after: 0 or 20 |
 *
 * A server reads a scan's partitions in any order, so a scan of several is known to have covered
 * them only if it stays under its limit. One that does not is made again over fewer, down to a
 * single partition, which comes in order and can be resumed. A scan goes through the records of
 * every set, so even one that finds few is kept short. */
#include "backends/aerospike/errand.h"
#include "gateway/base/clock.h"
#include "protocols/aerospike/model/key.h"

enum { CURSOR_HEAD_BYTES = 4, LEAST_ROWS = 256, MOST_ROWS = 4096, SILENCE_US = 60 * 1000 * 1000 };

enum { FIRST_SPAN = 256, SHORT_SCAN_US = 50 * 1000 };

/* The filter set_name() == "". */
#define HAS_NO_SET KVG_LITERAL("\x93\x01\x91\x46\xa1\x03")

typedef struct {
    kvg_as_errand errand;
    kvg_listing *listing;
    unsigned partition, span;
    kvg_bytes after;
} page;

static bool take_digest(kvg_as_errand *errand, const kvg_as_answer *row, kvg_error *err)
{
    kvg_listing *listing = ((page *)errand)->listing;
    if (row->result != KVG_AS_OK)
        return kvg_fail(err, KVG_UNAVAILABLE, "a partition of %.*s is on the move, with result %d",
                        KVG_PRINT(errand->collection), row->result);
    if (row->message.flags & KVG_AS_PARTITION_DONE)
        return true;
    if (row->message.digest.size != KVG_AS_DIGEST_BYTES)
        return kvg_fail(err, KVG_INVALID, "a scan's row has no digest");
    uint8_t *key = kvg_arena_alloc(errand->arena, KVG_AS_KEY_BYTES, err);
    kvg_pair *pairs =
        kvg_arena_extend(errand->arena, listing->pairs, listing->count, sizeof *pairs, err);
    if (key == NULL || pairs == NULL)
        return false;
    pairs[listing->count++] =
        (kvg_pair){.key = kvg_as_key_of_digest(row->message.digest.data, key)};
    listing->pairs = pairs;
    return true;
}

static bool scan(page *p, size_t limit, kvg_error *err)
{
    const kvg_as_message *like = &p->errand.like;
    kvg_buffer out = kvg_buffer_in(p->errand.arena);
    kvg_as_draft draft = kvg_as_draft_begin(
        &out, &(kvg_as_message){.flags = KVG_AS_READ | KVG_AS_NO_BINS | KVG_AS_PARTITION_DONE});
    kvg_as_draft_field(&draft, KVG_AS_FIELD_NAMESPACE, like->namespace);
    if (like->set.size > 0)
        kvg_as_draft_field(&draft, KVG_AS_FIELD_SET, like->set);
    else
        kvg_as_draft_field(&draft, KVG_AS_FIELD_FILTER, HAS_NO_SET);
    kvg_as_draft_task(&draft);
    kvg_as_draft_number(&draft, KVG_AS_FIELD_MAX_RECORDS, limit);
    if (p->after.size > 0)
        kvg_as_draft_field(&draft, KVG_AS_FIELD_RESUME_DIGESTS, p->after);
    else
        kvg_as_draft_partitions(&draft, p->partition, p->span);
    kvg_bytes frame;
    p->listing->pairs = NULL;
    p->listing->count = 0;
    p->errand.execution.patience_us = SILENCE_US;
    return kvg_as_draft_end(&draft, NULL, &frame, err) &&
           kvg_as_errand_send(&p->errand, frame, err);
}

static bool save_cursor(const page *p, kvg_error *err)
{
    kvg_buffer cursor = kvg_buffer_in(p->errand.arena);
    kvg_buffer_put_be16(&cursor, (uint16_t)p->partition);
    kvg_buffer_put_be16(&cursor, (uint16_t)p->span);
    kvg_buffer_put(&cursor, p->after);
    p->listing->more = p->partition < KVG_AS_PARTITIONS;
    return kvg_buffer_finish(&cursor, &p->listing->cursor, err);
}

bool kvg_as_upstream_list(kvg_store *store, const kvg_subject *subject, kvg_listing *listing,
                          kvg_arena *arena, kvg_error *err)
{
    const size_t limit = KVG_MIN(KVG_MAX(listing->max_rows, (size_t)LEAST_ROWS), (size_t)MOST_ROWS);
    page p = {.errand.take_row = take_digest, .listing = listing, .span = FIRST_SPAN};
    kvg_as_errand_begin(&p.errand, store, subject, true, arena);
    if (listing->cursor.size >= CURSOR_HEAD_BYTES) {
        p.partition = kvg_load_be16(listing->cursor.data) % KVG_AS_PARTITIONS;
        p.span = KVG_MAX(kvg_load_be16(listing->cursor.data + 2), 1);
        p.after = kvg_bytes_after(listing->cursor, CURSOR_HEAD_BYTES);
    }
    const uint64_t began_us = kvg_monotonic_us();
    for (p.span = KVG_MIN(p.span, KVG_AS_PARTITIONS - p.partition);; p.span = (p.span + 3) / 4) {
        if (!scan(&p, limit, err))
            return false;
        if (listing->count < limit || p.span == 1)
            break;
    }

    uint8_t digest[KVG_AS_DIGEST_BYTES];
    listing->has_records = false;
    if (listing->count >= limit) {
        p.after = kvg_as_digest_of_key(listing->pairs[listing->count - 1].key.data, digest);
        return save_cursor(&p, err);
    }
    p.partition += p.span;
    const uint64_t took_us = kvg_monotonic_us() - began_us;
    if (took_us > 4 * (uint64_t)SHORT_SCAN_US)
        p.span = (p.span + 1) / 2;
    else if (took_us < SHORT_SCAN_US && p.after.size == 0 && listing->count < limit / 3)
        p.span *= listing->count < limit / 6 ? 4 : 2;
    p.after = (kvg_bytes){0};
    return save_cursor(&p, err);
}
