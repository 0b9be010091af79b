#include "gateway/journal/cursor.h"

#include <inttypes.h>
#include <stdlib.h>

#include "gateway/journal/journal_internal.h"

enum { BYTES_A_READ = 1024 * 1024, FILE_BYTES_A_READ = 8 * BYTES_A_READ };

struct kvg_cursor {
    kvg_journal *journal;
    uint64_t position;
    uint32_t number;
    kvg_file *file; /* Its own, which outlasts the segment's removal. NULL between two. */
    kvg_frame_reader reader;
    kvg_arena arena;
};

static void close_segment(kvg_cursor *cursor)
{
    kvg_frame_reader_free(&cursor->reader);
    if (cursor->file != NULL)
        cursor->file->fs->close(cursor->file);
    cursor->file = NULL;
}

static bool fail_moved_on(const kvg_cursor *cursor, kvg_error *err)
{
    return kvg_fail(err, KVG_TOO_OLD, "the journal no longer goes back to position %" PRIu64,
                    cursor->position);
}

static bool open_segment(kvg_cursor *cursor, uint32_t number, kvg_error *err)
{
    kvg_journal *journal = cursor->journal;
    kvg_fs *fs = journal->options.fs;
    close_segment(cursor);
    cursor->number = number;
    if (!fs->open(fs, kvg_journal_path_of(journal, number, KVG_SEGMENT_SUFFIX).text, KVG_OPEN_READ,
                  &cursor->file, err))
        return kvg_journal_has_segment(journal, number) ? false : fail_moved_on(cursor, err);
    const bool ok = kvg_frame_reader_start(&cursor->reader, cursor->file, number, err);
    /* It may have read ahead, into what is yet to be written. */
    cursor->reader.window.size = cursor->reader.size_bytes = 0;
    return ok;
}

/* Reads the next frame, if one begins before `synced`. */
static bool read_frame(kvg_cursor *cursor, uint64_t synced, kvg_frame *out, bool *found,
                       kvg_error *err)
{
    kvg_frame_reader *reader = &cursor->reader;
    *found = kvg_journal_position(cursor->number, reader->offset) < synced;
    if (!*found)
        return true;
    if (synced >> 32 == cursor->number)
        reader->size_bytes = (uint32_t)synced;
    else if (reader->offset >= reader->size_bytes &&
             !cursor->file->fs->size(cursor->file, &reader->size_bytes, err))
        return false;
    return kvg_frame_read(reader, out, err);
}

/* A segment's first commit tells that every later one is in it or after it. 0 if it cannot tell. */
static bool read_first_version(kvg_cursor *cursor, uint64_t synced, uint64_t *out, kvg_error *err)
{
    kvg_frame frame;
    kvg_entry entry;
    bool found;
    *out = 0;
    if (!read_frame(cursor, synced, &frame, &found, err))
        return false;
    return !found || frame.payload.size == 0 ||
           kvg_entry_decode(&frame.payload, out, &cursor->arena, &entry, err);
}

/* A table's drop may follow the commit at the position, so a segment that begins just there is only
 * the second choice. */
static bool seek(kvg_cursor *cursor, kvg_error *err)
{
    const uint64_t synced = cursor->journal->synced_position;
    uint32_t chosen = 0;
    for (uint32_t number = synced >> 32; number > 0; number--) {
        uint64_t first;
        if (!open_segment(cursor, number, err) ||
            !read_first_version(cursor, synced, &first, err)) {
            if (err->code != KVG_TOO_OLD)
                return false;
            break;
        }
        if (first != 0 && first <= cursor->position)
            chosen = number;
        if (first != 0 && first < cursor->position)
            break;
    }
    return chosen == 0 ? fail_moved_on(cursor, err) : open_segment(cursor, chosen, err);
}

static bool seek_end(kvg_cursor *cursor, kvg_error *err)
{
    kvg_journal *journal = cursor->journal;
    pthread_mutex_lock(&journal->sync_lock);
    const uint64_t synced = journal->synced_position;
    cursor->position = journal->options.gate->synced;
    const bool ok = open_segment(cursor, synced >> 32, err);
    pthread_mutex_unlock(&journal->sync_lock);
    cursor->reader.offset = (uint32_t)synced;
    return ok;
}

static bool open_by(bool (*place)(kvg_cursor *, kvg_error *), kvg_journal *journal,
                    uint64_t position, kvg_cursor **out, kvg_error *err)
{
    kvg_cursor *cursor = calloc(1, sizeof *cursor);
    if (cursor == NULL)
        return kvg_fail_memory(err);
    cursor->journal = journal;
    cursor->position = position;
    if (!place(cursor, err)) {
        kvg_cursor_close(cursor);
        return false;
    }
    *out = cursor;
    return true;
}

bool kvg_cursor_open(kvg_journal *journal, uint64_t position, kvg_cursor **out, kvg_error *err)
{
    return open_by(seek, journal, position, out, err);
}

bool kvg_cursor_open_at_end(kvg_journal *journal, kvg_cursor **out, kvg_error *err)
{
    return open_by(seek_end, journal, 0, out, err);
}

void kvg_cursor_close(kvg_cursor *cursor)
{
    if (cursor == NULL)
        return;
    close_segment(cursor);
    kvg_arena_free(&cursor->arena);
    free(cursor);
}

uint64_t kvg_cursor_position(const kvg_cursor *cursor)
{
    return cursor->position;
}

/* Copies in runs, since nearly all of a frame is usually wanted. */
static bool take_commits(kvg_cursor *cursor, kvg_bytes rest, kvg_buffer *out, kvg_error *err)
{
    const uint8_t *run = NULL, *commit = rest.data;
    uint64_t version = 0;
    while (rest.size > 0) {
        const uint8_t *start = rest.data;
        kvg_entry entry;
        if (!kvg_entry_decode(&rest, &version, &cursor->arena, &entry, err))
            return false;
        if (entry.kind == KVG_ENTRY_DROP && run == NULL)
            run = commit;
        if (entry.kind != KVG_ENTRY_COMMIT)
            continue;
        commit = start;
        if (version > cursor->position) {
            cursor->position = version;
            run = run == NULL ? start : run;
        } else if (run != NULL) {
            kvg_buffer_put(out, kvg_bytes_of(run, (size_t)(start - run)));
            run = NULL;
        }
    }
    if (run != NULL)
        kvg_buffer_put(out, kvg_bytes_of(run, (size_t)(rest.data - run)));
    kvg_arena_reset(&cursor->arena);
    return !out->failed || kvg_fail_memory(err);
}

bool kvg_cursor_read(kvg_cursor *cursor, kvg_buffer *out, bool *more, kvg_error *err)
{
    const uint64_t synced = cursor->journal->synced_position;
    const size_t before = out->size;
    size_t read_bytes = 0;
    for (*more = true;
         *more && out->size - before < BYTES_A_READ && read_bytes < FILE_BYTES_A_READ;) {
        kvg_frame frame;
        if (!read_frame(cursor, synced, &frame, more, err) ||
            (*more && !take_commits(cursor, frame.payload, out, err)) ||
            (*more && frame.kind == KVG_FRAME_END &&
             !open_segment(cursor, cursor->number + 1, err)))
            return false;
        read_bytes += *more ? KVG_FRAME_HEAD_BYTES + frame.payload.size : 0;
    }
    if (cursor->reader.window.capacity > FILE_BYTES_A_READ)
        kvg_buffer_free(&cursor->reader.window);
    return true;
}
