/* frame.h: the checksummed container that journal and snapshot files share. Little-endian.
 *
 *   file:    | header | frame | frame | ... | end frame |
 *   header:  | "kvgate\r\n" | format u32 | number u32 | salt u64 | checksum u64 |
 *   frame:   | kind u32 | size u32 | synced u64 | payload checksum u64 | head checksum u64 |
 * payload |
 *
 * Checksums are XXH3. A frame's are seeded with its file's salt and its own offset, so neither a
 * stale block nor a stored value can pass for a frame. `synced` is the journal position that was
 * known to be on the disk when the frame was written, which is what tells damage from a torn tail.
 */
#pragma once

#include "gateway/base/buffer.h"
#include "gateway/base/fs.h"

enum { KVG_FORMAT_VERSION = 1, KVG_FILE_HEADER_BYTES = 32, KVG_FRAME_HEAD_BYTES = 32 };

typedef enum {
    KVG_FRAME_ENTRIES = 0x4546564b, /* "KVFE" */
    KVG_FRAME_END = 0x5a46564b,     /* "KVFZ": the file is complete. */
} kvg_frame_kind;

typedef struct {
    kvg_frame_kind kind;
    uint64_t offset; /* Of its head. */
    uint64_t synced;
    kvg_bytes payload;
} kvg_frame;

void kvg_file_header_encode(uint8_t out[KVG_FILE_HEADER_BYTES], uint32_t number, uint64_t salt);
void kvg_frame_encode_head(uint8_t out[KVG_FRAME_HEAD_BYTES], const kvg_frame *frame,
                           uint64_t salt);

/* Reads a file's frames in order. It borrows the file, and blocks on it. */
typedef struct {
    kvg_file *file;
    uint64_t size_bytes;
    uint64_t salt;
    uint64_t offset; /* Of the next frame. */
    kvg_buffer window;
    uint64_t window_offset;
} kvg_frame_reader;

/* Fails with KVG_CORRUPT unless the header is whole and has `number`, or with KVG_UNSUPPORTED for a
 * newer format. End the reader with kvg_frame_reader_free either way. */
bool kvg_frame_reader_start(kvg_frame_reader *reader, kvg_file *file, uint32_t number,
                            kvg_error *err);
void kvg_frame_reader_free(kvg_frame_reader *reader);

/* The payload lasts until the next call. Where no whole frame is, the file's end included, it fails
 * with KVG_CORRUPT, naming file and offset, and stays there. */
bool kvg_frame_read(kvg_frame_reader *reader, kvg_frame *out, kvg_error *err);

/* Moves to the next whole frame at or after reader->offset, and reads it. */
bool kvg_frame_search(kvg_frame_reader *reader, kvg_frame *out, bool *found, kvg_error *err);

/* Whether the bytes from `begin` to `end` have a stretch of zeros that reaches a sector's end from
 * its start or from `begin`, as a write that power loss dropped leaves. */
bool kvg_frame_find_hole(kvg_frame_reader *reader, uint64_t begin, uint64_t end, bool *found,
                         kvg_error *err);
