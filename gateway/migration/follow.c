/* Following clients' writes, and telling a mismatch from a write that has yet to be followed. */
#include "gateway/base/log.h"
#include "gateway/engine/remote.h"
#include "gateway/migration/drive.h"

enum {
    KEYS_A_BATCH = 256,
    BATCHES_A_STEP = 4,
    SAMPLE_EVERY_US = 10 * 1000,
    KEPT_LOG_BYTES = 1024 * 1024,
    LOGGED_MISMATCHES = 100,
};

/* What the copy has yet to reach it will read as it is by then. An upstream's keys come in no
 * order that would tell. */
static bool is_behind_the_copy(const kvg_drive *drive, kvg_twin_key written)
{
    return written.twin->stage != KVG_TWIN_UNCOPIED ||
           (written.twin == drive->pass.twin &&
            (drive->migration->proof != NULL ||
             kvg_bytes_compare(written.key, kvg_buffer_bytes(&drive->pass.from)) < 0));
}

void kvg_drive_absorb(kvg_drive *drive)
{
    kvg_migration *migration = drive->migration;
    pthread_mutex_lock(&drive->engine->commit_lock);
    kvg_buffer log = migration->written;
    bool lost_track = migration->lost_track;
    migration->written = drive->spare_log;
    migration->lost_track = false;
    migration->written_count = 0;
    pthread_mutex_unlock(&drive->engine->commit_lock);

    for (size_t at = 0; at < log.size && !lost_track;) {
        kvg_written_key head;
        memcpy(&head, log.data + at, sizeof head);
        const kvg_twin_key written = {head.twin,
                                      kvg_bytes_of(log.data + at + sizeof head, head.key_size)};
        at += sizeof head + head.key_size;
        if (head.twin->collection == NULL || !is_behind_the_copy(drive, written))
            continue;
        if (head.was_read) {
            kvg_buffer_free(&drive->sampled_key);
            kvg_buffer_put(&drive->sampled_key, written.key);
            drive->sampled_twin = head.twin;
        } else {
            lost_track = !kvg_backlog_add(&drive->backlog, written);
        }
    }
    if (lost_track)
        kvg_drive_start_recheck(drive);
    log.size = 0;
    if (log.capacity > KEPT_LOG_BYTES || log.failed)
        kvg_buffer_free(&log);
    drive->spare_log = log;
}

static bool check_repairs(kvg_drive *drive, const kvg_parcel *written, size_t count,
                          kvg_arena *arena, kvg_error *err)
{
    kvg_parcel *found = kvg_arena_alloc(arena, count * sizeof *found, err);
    if (found == NULL)
        return false;
    memcpy(found, written, count * sizeof *found);
    for (size_t done = 0, read; done < count; done += read) {
        read = count - done;
        if (!kvg_transfer_read(&drive->session, KVG_SIDE_TWIN, found + done, &read, arena, err))
            return false;
    }
    for (size_t i = 0; i < count; i++) {
        if (!kvg_records_equal(&found[i].record, &written[i].record))
            return kvg_fail(err, KVG_CORRUPT,
                            "the store '%s' does not give back a record of %.*s as it was written",
                            found[i].twin->store->identity.name,
                            KVG_PRINT(found[i].layout->info.name));
    }
    return true;
}

static bool carry(kvg_drive *drive, kvg_parcel *parcels, size_t count, bool checked,
                  kvg_table_size *moved, kvg_arena *arena, kvg_error *err)
{
    const kvg_arena_mark mark = kvg_arena_save(arena);
    for (size_t read; count > 0; parcels += read, count -= read) {
        read = count;
        if (!kvg_transfer_read(&drive->session, KVG_SIDE_LEAD, parcels, &read, arena, err) ||
            !kvg_transfer_write(&drive->session, parcels, read, arena, err) ||
            (checked && !check_repairs(drive, parcels, read, arena, err)))
            return false;
        moved->records += read;
        for (const kvg_parcel *at = parcels; at < parcels + read; at++)
            moved->bytes += at->key.size + (at->record.version != 0 ? at->record.value.size : 0);
        kvg_arena_rewind(arena, mark);
    }
    return true;
}

bool kvg_drive_carry(kvg_drive *drive, kvg_parcel *parcels, size_t count, kvg_table_size *moved,
                     kvg_arena *arena, kvg_error *err)
{
    return carry(drive, parcels, count, false, moved, arena, err);
}

bool kvg_drive_follow(kvg_drive *drive, kvg_arena *arena, kvg_error *err)
{
    kvg_drive_absorb(drive);
    /* Nothing may fit before the pruning has ended, and a recheck comes after it. */
    if (drive->recheck.prunes) {
        drive->recheck.owed += drive->backlog.keys.count;
        kvg_backlog_free(&drive->backlog);
    }
    for (int batch = 0; batch < BATCHES_A_STEP && drive->backlog.keys.count > 0; batch++) {
        kvg_twin_key keys[KEYS_A_BATCH];
        kvg_parcel parcels[KEYS_A_BATCH];
        const size_t peeked = kvg_backlog_peek(&drive->backlog, keys, KEYS_A_BATCH);
        size_t count = 0;
        for (const kvg_twin_key *at = keys; at < keys + peeked; at++) {
            const kvg_collection *collection = at->twin->collection;
            if (collection != NULL)
                parcels[count++] = (kvg_parcel){at->twin, collection->layout, .key = at->key};
        }
        if (!kvg_drive_carry(drive, parcels, count, &(kvg_table_size){0}, arena, err))
            return false;
        kvg_backlog_pop(&drive->backlog, keys, peeked);
    }
    /* A few keys are left to gather, as a batch costs clients less than its keys do one by one. */
    drive->worked |= drive->backlog.keys.count > 0;
    return true;
}

bool kvg_drive_examine(kvg_drive *drive, kvg_parcel *suspects, size_t count, kvg_arena *arena,
                       kvg_error *err)
{
    if (count == 0)
        return true;
    /* A write shows before it is noted. */
    const kvg_layout *layout = suspects->layout;
    pthread_mutex_lock(&drive->engine->commit_lock);
    const uint64_t version = drive->engine->last_version;
    pthread_mutex_unlock(&drive->engine->commit_lock);
    kvg_flights_await(layout->home->remote, version);
    kvg_drive_absorb(drive);

    size_t unexplained = 0;
    for (const kvg_parcel *at = suspects; at < suspects + count; at++)
        unexplained += !kvg_backlog_has(&drive->backlog, (kvg_twin_key){at->twin, at->key});
    if (unexplained > 0 && drive->recheck.due_since_us == 0 && kvg_drive_is_attached(drive) &&
        layout->version == suspects->twin->layout_version) {
        if (drive->mismatches < LOGGED_MISMATCHES)
            kvg_log(KVG_LOG_WARNING,
                    "repairing %zu records of %.*s, which differ in the store '%s'", unexplained,
                    KVG_PRINT(layout->info.name), suspects->twin->store->identity.name);
        drive->mismatches += unexplained;
    }
    return carry(drive, suspects, count, true, &(kvg_table_size){0}, arena, err);
}

bool kvg_drive_check_sample(kvg_drive *drive, kvg_arena *arena, kvg_error *err)
{
    const uint64_t now_us = kvg_monotonic_us();
    if (now_us - drive->sampled_at_us >= SAMPLE_EVERY_US) {
        drive->migration->wants_sample = true;
        drive->sampled_at_us = now_us;
    }
    kvg_twin *twin = drive->sampled_twin;
    drive->sampled_twin = NULL;
    const kvg_collection *collection = twin == NULL ? NULL : twin->collection;
    if (collection == NULL || twin->stage != KVG_TWIN_VERIFIED || drive->recheck.due_since_us != 0)
        return true;

    kvg_parcel led = {twin, .layout = collection->layout}, followed;
    if (!kvg_arena_copy(arena, kvg_buffer_bytes(&drive->sampled_key), &led.key, err))
        return false;
    followed = led;
    if (!kvg_transfer_read(&drive->session, KVG_SIDE_LEAD, &led, &(size_t){1}, arena, err) ||
        !kvg_transfer_read(&drive->session, KVG_SIDE_TWIN, &followed, &(size_t){1}, arena, err))
        return false;
    drive->sampled_reads++;
    const uint64_t known = drive->mismatches;
    const bool ok = kvg_records_equal(&led.record, &followed.record) ||
                    kvg_drive_examine(drive, &led, 1, arena, err);
    /* Where a sample finds one there are more, so the proof has to be made again. */
    return (drive->mismatches == known ||
            kvg_drive_restage(drive, &twin, 1, KVG_TWIN_COPIED, arena, err)) &&
           ok;
}
