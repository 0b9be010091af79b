/* A migration's rate, and the record from which a pass resumes. drive.h has its format. */
#include <stdio.h>

#include "gateway/base/msgpack.h"
#include "gateway/ir/key.h"
#include "gateway/migration/drive.h"

enum { RECKON_EVERY_US = 500 * 1000 };
enum { MISMATCHES, COLLECTION_ID, STAGE, LAYOUT_VERSION, RECORDS, BYTES, NUMBERS };

void kvg_batch_add_progress(kvg_catalog_batch *batch, const kvg_drive *drive)
{
    const kvg_pass *pass = &drive->pass;
    const kvg_twin *twin = pass->twin;
    const bool is_done = drive->migration->phase == KVG_PHASE_DONE;
    const kvg_table_size size = is_done ? drive->tally[KVG_TWIN_VERIFIED] : pass->done;
    const uint64_t numbers[NUMBERS] = {
        [MISMATCHES] = drive->mismatches,
        [COLLECTION_ID] = twin == NULL ? drive->final_collections : kvg_twin_collection_id(twin),
        [STAGE] = twin == NULL ? 0 : twin->stage,
        [LAYOUT_VERSION] = twin == NULL ? 0 : twin->layout_version,
        [RECORDS] = size.records,
        [BYTES] = size.bytes,
    };
    kvg_buffer value = kvg_buffer_in(batch->arena);
    kvg_blockers kept = {0};
    if (drive->migration->proof != NULL) {
        pthread_mutex_lock(&drive->engine->commit_lock);
        kept = drive->migration->proof->found;
        pthread_mutex_unlock(&drive->engine->commit_lock);
    }
    const kvg_bytes doubted = kvg_buffer_bytes(&drive->departure.doubted);
    size_t members = NUMBERS + 1 + (doubted.size > 0);
    for (size_t kind = 0; kind < KVG_BLOCKER_KINDS; kind++)
        members += 2 * kept.counts[kind];
    kvg_mp_put_array(&value, members);
    for (size_t i = 0; i < NUMBERS; i++)
        kvg_mp_put_uint(&value, numbers[i]);
    kvg_mp_put_bin(&value, kvg_buffer_bytes(&pass->from));
    for (size_t kind = 0; kind < KVG_BLOCKER_KINDS; kind++) {
        for (size_t i = 0; i < kept.counts[kind]; i++) {
            kvg_mp_put_uint(&value, kind);
            kvg_mp_put_str(&value, kvg_text(kept.texts[kind][i]));
        }
    }
    if (doubted.size > 0)
        kvg_mp_put_bin(&value, doubted);
    kvg_batch_add_by_number(batch, KVG_CATALOG_PROGRESS, drive->migration->id, &value);
}

bool kvg_progress_save(const kvg_drive *drive, kvg_arena *arena, kvg_error *err)
{
    kvg_catalog_batch batch = {.arena = arena};
    kvg_batch_add_progress(&batch, drive);
    return kvg_batch_commit_alone(drive->engine, &batch, &(uint64_t){0}, err);
}

static void load_blockers(kvg_drive *drive, kvg_bytes in)
{
    kvg_proof *proof = drive->migration->proof;
    uint64_t kind;
    kvg_bytes saved;
    pthread_mutex_lock(&drive->engine->commit_lock);
    while (kvg_mp_read_uint(&in, &kind) && kind < KVG_BLOCKER_KINDS &&
           kvg_mp_read_str(&in, &saved)) {
        char text[KVG_BLOCKER_BYTES];
        snprintf(text, sizeof text, "%.*s", KVG_PRINT(saved));
        kvg_blockers_add(&proof->found, (kvg_blocker_kind)kind, text);
    }
    drive->departure.sure_differences = proof->found.counts[KVG_BLOCKER_DIFFERENCE];
    pthread_mutex_unlock(&drive->engine->commit_lock);
    if (kvg_mp_read_bin(&in, &saved))
        kvg_buffer_put(&drive->departure.doubted, saved);
}

static bool load(void *context, kvg_bytes key, const kvg_record *record, kvg_error *err)
{
    kvg_drive *drive = context;
    kvg_bytes value = record->value, from;
    uint64_t id, numbers[NUMBERS];
    uint32_t count;
    if (!kvg_key_read_uint(&key, &id) || !kvg_mp_read_numbers(value, numbers, NUMBERS) ||
        !kvg_mp_read_array(&value, &count) || !kvg_mp_skip(&value, NUMBERS) ||
        !kvg_mp_read_bin(&value, &from))
        return kvg_fail_catalog("a migration's progress", err);
    if (id != drive->migration->id)
        return true;
    drive->mismatches = numbers[MISMATCHES];
    if (drive->migration->proof != NULL)
        load_blockers(drive, value);
    if (drive->migration->is_over) {
        drive->final_collections = numbers[COLLECTION_ID];
        drive->tally[KVG_TWIN_VERIFIED] = (kvg_table_size){numbers[RECORDS], numbers[BYTES]};
    }

    pthread_mutex_lock(&drive->engine->commit_lock);
    kvg_tree_cursor cursor = kvg_twins_from(drive->migration, numbers[COLLECTION_ID]);
    kvg_twin *twin = kvg_twin_next(&cursor);
    pthread_mutex_unlock(&drive->engine->commit_lock);
    if (twin == NULL || kvg_twin_collection_id(twin) != numbers[COLLECTION_ID] ||
        twin->stage != numbers[STAGE] || twin->layout_version != numbers[LAYOUT_VERSION])
        return true;
    kvg_buffer_put(&drive->pass.from, from);
    if (!drive->pass.from.failed) {
        drive->pass.twin = twin;
        drive->pass.done = (kvg_table_size){numbers[RECORDS], numbers[BYTES]};
    }
    return true;
}

bool kvg_progress_load(kvg_drive *drive, kvg_arena *arena, kvg_error *err)
{
    drive->reckoned_at_us = kvg_monotonic_us();
    return kvg_catalog_visit(drive->engine, KVG_CATALOG_PROGRESS, load, drive, err);
}

static void smooth(double *rate, uint64_t amount, uint64_t elapsed_us)
{
    const double latest = (double)amount * KVG_SECOND_US / (double)elapsed_us;
    *rate = *rate == 0 ? latest : (*rate + latest) / 2;
}

bool kvg_progress_reckon(kvg_drive *drive, kvg_arena *arena, kvg_error *err)
{
    const uint64_t now_us = kvg_monotonic_us(), elapsed_us = now_us - drive->reckoned_at_us;
    const bool has_moved = drive->moved.records > 0;
    /* Under a low cap, a page can be due less often than this is. */
    if (elapsed_us < RECKON_EVERY_US || (!has_moved && now_us < drive->pace.next_page_us))
        return true;
    if (!has_moved)
        drive->records_a_second = drive->bytes_a_second = 0;
    smooth(&drive->records_a_second, drive->moved.records, elapsed_us);
    smooth(&drive->bytes_a_second, drive->moved.bytes, elapsed_us);
    drive->moved = (kvg_table_size){0};
    drive->reckoned_at_us = now_us;
    if (!has_moved || drive->pass.twin == NULL)
        return true;

    return kvg_progress_save(drive, arena, err);
}
