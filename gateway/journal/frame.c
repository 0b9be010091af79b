#include "gateway/journal/frame.h"

#include <inttypes.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#define MAGIC KVG_LITERAL("kvgate\r\n")

enum { WINDOW_BYTES = 1024 * 1024, SECTOR_BYTES = 512, CHECKED_HEAD_BYTES = 24 };

void kvg_file_header_encode(uint8_t out[KVG_FILE_HEADER_BYTES], uint32_t number, uint64_t salt)
{
    kvg_bytes_copy(out, MAGIC);
    kvg_store_le32(out + 8, KVG_FORMAT_VERSION);
    kvg_store_le32(out + 12, number);
    kvg_store_le64(out + 16, salt);
    kvg_store_le64(out + 24, XXH3_64bits(out, CHECKED_HEAD_BYTES));
}

void kvg_frame_encode_head(uint8_t out[KVG_FRAME_HEAD_BYTES], const kvg_frame *frame, uint64_t salt)
{
    const uint64_t seed = salt + frame->offset;
    kvg_store_le32(out, frame->kind);
    kvg_store_le32(out + 4, (uint32_t)frame->payload.size);
    kvg_store_le64(out + 8, frame->synced);
    kvg_store_le64(out + 16, XXH3_64bits_withSeed(frame->payload.data, frame->payload.size, seed));
    kvg_store_le64(out + 24, XXH3_64bits_withSeed(out, CHECKED_HEAD_BYTES, seed));
}

static bool damaged(const kvg_frame_reader *reader, const char *how, kvg_error *err)
{
    return kvg_fail(err, KVG_CORRUPT, "%s: %s at offset %" PRIu64, reader->file->path, how,
                    reader->offset);
}

/* Lends `size` bytes of the file, until the next call. */
static bool peek(kvg_frame_reader *reader, uint64_t offset, size_t size, const uint8_t **out,
                 kvg_error *err)
{
    if (offset > reader->size_bytes || size > reader->size_bytes - offset)
        return damaged(reader, "the file is cut short", err);
    kvg_buffer *window = &reader->window;
    if (offset < reader->window_offset || offset + size > reader->window_offset + window->size) {
        const size_t wanted = KVG_MIN(KVG_MAX(size, WINDOW_BYTES), reader->size_bytes - offset);
        window->size = 0;
        if (kvg_buffer_reserve(window, wanted) == NULL)
            return kvg_fail_memory(err);
        if (!reader->file->fs->read(reader->file, offset, window->data, wanted, err))
            return false;
        window->size = wanted;
        reader->window_offset = offset;
    }
    *out = window->data + (offset - reader->window_offset);
    return true;
}

bool kvg_frame_reader_start(kvg_frame_reader *reader, kvg_file *file, uint32_t number,
                            kvg_error *err)
{
    *reader = (kvg_frame_reader){.file = file};
    const uint8_t *header;
    if (!file->fs->size(file, &reader->size_bytes, err) ||
        !peek(reader, 0, KVG_FILE_HEADER_BYTES, &header, err))
        return false;
    if (!kvg_bytes_start_with(kvg_bytes_of(header, KVG_FILE_HEADER_BYTES), MAGIC) ||
        kvg_load_le64(header + 24) != XXH3_64bits(header, CHECKED_HEAD_BYTES))
        return damaged(reader, "damaged file header", err);
    if (kvg_load_le32(header + 8) != KVG_FORMAT_VERSION)
        return kvg_fail(err, KVG_UNSUPPORTED,
                        "%s has format version %" PRIu32 ", and this kvgate reads version %d",
                        file->path, kvg_load_le32(header + 8), KVG_FORMAT_VERSION);
    if (kvg_load_le32(header + 12) != number)
        return damaged(reader, "the header of another file", err);
    reader->salt = kvg_load_le64(header + 16);
    reader->offset = KVG_FILE_HEADER_BYTES;
    return true;
}

void kvg_frame_reader_free(kvg_frame_reader *reader)
{
    kvg_buffer_free(&reader->window);
}

static bool is_head(const kvg_frame_reader *reader, const uint8_t *head)
{
    const uint32_t kind = kvg_load_le32(head);
    return (kind == KVG_FRAME_ENTRIES || kind == KVG_FRAME_END) &&
           kvg_load_le64(head + 24) ==
               XXH3_64bits_withSeed(head, CHECKED_HEAD_BYTES, reader->salt + reader->offset);
}

bool kvg_frame_read(kvg_frame_reader *reader, kvg_frame *out, kvg_error *err)
{
    const uint8_t *head;
    if (!peek(reader, reader->offset, KVG_FRAME_HEAD_BYTES, &head, err))
        return false;
    if (!is_head(reader, head))
        return damaged(reader, "damaged frame header", err);
    const size_t size = kvg_load_le32(head + 4);
    if (!peek(reader, reader->offset, KVG_FRAME_HEAD_BYTES + size, &head, err))
        return false;
    *out = (kvg_frame){kvg_load_le32(head), reader->offset, kvg_load_le64(head + 8),
                       kvg_bytes_of(head + KVG_FRAME_HEAD_BYTES, size)};
    if (kvg_load_le64(head + 16) !=
        XXH3_64bits_withSeed(out->payload.data, size, reader->salt + reader->offset))
        return damaged(reader, "bad checksum in the frame", err);
    reader->offset += KVG_FRAME_HEAD_BYTES + size;
    return true;
}

bool kvg_frame_search(kvg_frame_reader *reader, kvg_frame *out, bool *found, kvg_error *err)
{
    *found = false;
    for (; reader->offset + KVG_FRAME_HEAD_BYTES <= reader->size_bytes; reader->offset++) {
        const uint8_t *head;
        if (!peek(reader, reader->offset, KVG_FRAME_HEAD_BYTES, &head, err))
            return false;
        if (!is_head(reader, head))
            continue;
        *found = kvg_frame_read(reader, out, err);
        if (*found || err->code != KVG_CORRUPT)
            return *found;
    }
    return true;
}

bool kvg_frame_find_hole(kvg_frame_reader *reader, uint64_t begin, uint64_t end, bool *found,
                         kvg_error *err)
{
    static const uint8_t ZEROS[SECTOR_BYTES];
    *found = false;
    while (begin < end && !*found) {
        const size_t size =
            KVG_MIN(SECTOR_BYTES - begin % SECTOR_BYTES, reader->size_bytes - begin);
        const uint8_t *bytes;
        if (!peek(reader, begin, size, &bytes, err))
            return false;
        *found = memcmp(bytes, ZEROS, size) == 0;
        begin += size;
    }
    return true;
}
