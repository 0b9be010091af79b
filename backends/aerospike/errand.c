#include "backends/aerospike/errand.h"

#include "gateway/base/text.h"
#include "protocols/aerospike/model/key.h"
#include "protocols/aerospike/model/set_name.h"

enum { BATCH_BYTES = 4 * 1024 * 1024, BATCH_ROWS = 4096 };

static bool take_frame(kvg_execution *execution, kvg_bytes frame, kvg_error *err)
{
    kvg_as_errand *errand = (kvg_as_errand *)execution;
    const bool is_batch = errand->rows.row_count > 0;
    kvg_as_rows rows;
    if (!kvg_as_rows_read(frame, is_batch, &rows, err))
        return false;
    for (kvg_as_answer row; rows.rows.size > 0; errand->taken++)
        if (!kvg_as_answer_next(&rows.rows, &row, err) || !errand->take_row(errand, &row, err))
            return false;
    /* A node that has never had a record of the set may say that it finds none. */
    return rows.end.result == KVG_AS_OK || (!is_batch && rows.end.result == KVG_AS_NOT_FOUND) ||
           kvg_fail(err, KVG_UNAVAILABLE, "the store '%s' refuses a %s of %.*s, with result %d",
                    errand->upstream->base.name, is_batch ? "batch" : "scan",
                    KVG_PRINT(errand->collection), rows.end.result);
}

void kvg_as_errand_begin(kvg_as_errand *errand, kvg_store *store, const kvg_subject *subject,
                         bool reads_only, kvg_arena *arena)
{
    kvg_bytes set = subject->name;
    kvg_text_strip_prefix(&set, KVG_AS_PREFIX);
    const kvg_bytes namespace = kvg_text_cut(&set, '/');
    *errand = (kvg_as_errand){
        .execution = {.reads_only = reads_only, .take = take_frame},
        .take_row = errand->take_row,
        .upstream = (kvg_as_upstream *)store,
        .collection = subject->name,
        .like = {.namespace = namespace, .set = set},
        .arena = arena,
        .rows.field = kvg_buffer_in(arena),
    };
}

bool kvg_as_errand_send(kvg_as_errand *errand, kvg_bytes frame, kvg_error *err)
{
    errand->execution.request = frame;
    errand->taken = 0;
    return kvg_as_dispatch(errand->upstream, KVG_AS_MASTERS_ONLY, &errand->execution, errand->arena,
                           err);
}

bool kvg_as_errand_add(kvg_as_errand *errand, uint32_t row, kvg_bytes key, kvg_bytes form,
                       kvg_error *err)
{
    uint8_t digest[KVG_AS_DIGEST_BYTES];
    if (key.size != KVG_AS_KEY_BYTES)
        return kvg_fail(err, KVG_INVALID, "a key in %.*s is not an Aerospike record's",
                        KVG_PRINT(errand->collection));
    kvg_as_batch_add(&errand->rows, row, kvg_as_digest_of_key(key.data, digest), form);
    return (errand->rows.field.size < BATCH_BYTES && errand->rows.row_count < BATCH_ROWS) ||
           kvg_as_errand_flush(errand, err);
}

bool kvg_as_errand_flush(kvg_as_errand *errand, kvg_error *err)
{
    const size_t count = errand->rows.row_count;
    kvg_bytes frame;
    const bool ok = count == 0 ||
                    (kvg_as_batch_finish(&errand->rows, NULL, &frame, err) &&
                     kvg_as_errand_send(errand, frame, err) &&
                     (errand->taken == count ||
                      kvg_fail(err, KVG_UNAVAILABLE, "the store '%s' has answered %zu of %zu rows",
                               errand->upstream->base.name, errand->taken, count)));
    errand->rows = (kvg_as_batch_draft){.field = kvg_buffer_in(errand->arena)};
    return ok;
}

bool kvg_as_errand_blame(const kvg_as_errand *errand, kvg_bytes key, kvg_error *err)
{
    uint8_t digest[KVG_AS_DIGEST_BYTES];
    kvg_buffer text = kvg_buffer_in(errand->arena);
    kvg_text_put_hex(&text, kvg_as_digest_of_key(key.data, digest));
    return kvg_fail(err, err->code == KVG_PROTOCOL ? KVG_INVALID : err->code,
                    "the record of %.*s with the digest %.*s: %s", KVG_PRINT(errand->collection),
                    KVG_PRINT(kvg_buffer_bytes(&text)), err->message);
}
