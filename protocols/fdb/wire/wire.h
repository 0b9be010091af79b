/* wire.h: the protocol between libfdb_c.so and the gateway, which docs/fdb-wire.md specifies.
 *
 *   frame:  u32 size of the body | u32 id | u16 code | body          (all little-endian)
 *
 * A request's code is its kind, and a reply's is 0 or a FoundationDB error. Parsers check every
 * length, are false for a malformed body, and lend pieces of their input. */
#pragma once

#include "gateway/ir/record.h"
#include "protocols/fdb/model/mutation.h"

enum {
    KVG_FDB_WIRE_VERSION = 1,
    KVG_FDB_HEADER_BYTES = 10,
    KVG_FDB_MAX_HELLO_BYTES = 4096,
    KVG_FDB_MAX_BODY_BYTES = KVG_FDB_MAX_TRANSACTION_BYTES + 8,
    KVG_FDB_MAX_PAGE_BYTES = 1024 * 1024, /* A RANGE stops here, whatever it asks for. */
    KVG_FDB_MAX_PAGE_ROWS = 16384,
};

typedef enum {
    KVG_FDB_HELLO = 1,
    KVG_FDB_VERSION = 2,
    KVG_FDB_GET = 3,
    KVG_FDB_RANGE = 4,
    KVG_FDB_COMMIT = 5,
    KVG_FDB_WATCH = 6,
    KVG_FDB_UNWATCH = 7,
    KVG_FDB_CONFLICTS = 8,
    KVG_FDB_STATUS = 9,
} kvg_fdb_kind;

typedef struct {
    uint32_t id;
    uint16_t code;
    kvg_bytes body;
} kvg_fdb_frame;

typedef enum {
    KVG_FDB_FRAME_WHOLE,
    KVG_FDB_FRAME_PARTIAL,
    KVG_FDB_FRAME_TOO_LARGE
} kvg_fdb_framing;

/* Takes a whole frame off `in`. For one that is too large it fills in the id and the code. */
kvg_fdb_framing kvg_fdb_frame_next(kvg_bytes *in, size_t max_body_bytes, kvg_fdb_frame *out);
void kvg_fdb_frame_put(kvg_buffer *out, kvg_fdb_frame frame);
/* For a body that is written in place: `start` is what kvg_fdb_frame_begin returned. */
size_t kvg_fdb_frame_begin(kvg_buffer *out, uint32_t id, uint16_t code);
void kvg_fdb_frame_end(kvg_buffer *out, size_t start);

/* Names a connection, so that its successor can fence it off. All zeros names none. */
typedef struct {
    uint8_t bytes[16];
} kvg_fdb_token;

typedef struct {
    uint32_t wire_version;
    kvg_fdb_token previous;
    kvg_bytes description, user, password;
} kvg_fdb_hello;

void kvg_fdb_hello_put(kvg_buffer *body, const kvg_fdb_hello *hello);
/* Passes over what a later version has added at the end. */
bool kvg_fdb_hello_parse(kvg_bytes body, kvg_fdb_hello *out);

/* Any request but HELLO. */
typedef struct {
    kvg_fdb_kind kind;
    uint64_t version;    /* GET, RANGE, COMMIT, CONFLICTS: the read version, or 0 for a new one. */
    kvg_bytes key;       /* GET, WATCH. */
    kvg_fdb_value value; /* WATCH: what the client has seen. */
    kvg_range range;     /* RANGE, as are the next five. */
    bool reverse, keys_only;
    bool measures; /* One row stands for all: the last key, and their bytes as a u64. */
    uint32_t max_rows, max_bytes; /* 0 is no limit. */
    kvg_bytes mutations;          /* COMMIT, CONFLICTS. More may be appended to the body. */
} kvg_fdb_request;

void kvg_fdb_request_put(kvg_buffer *body, const kvg_fdb_request *request);
bool kvg_fdb_request_parse(kvg_fdb_frame frame, kvg_fdb_request *out);

void kvg_fdb_mutation_put(kvg_buffer *body, const kvg_fdb_mutation *mutation);
/* False, leaving `in` alone, at its end or at a mutation that is cut short. */
bool kvg_fdb_mutation_next(kvg_bytes *in, kvg_fdb_mutation *out);

/* The reply to any request but HELLO and WATCH that succeeded. */
typedef struct {
    uint64_t version;
    bool flag;      /* GET: the key is present. RANGE: a limit ended the rows. */
    kvg_bytes data; /* GET: the value. RANGE, CONFLICTS: rows. STATUS: JSON. May be appended to. */
} kvg_fdb_reply;

void kvg_fdb_reply_put(kvg_buffer *body, const kvg_fdb_reply *reply);
bool kvg_fdb_reply_parse(kvg_bytes body, kvg_fdb_reply *out);

typedef struct {
    kvg_bytes key, value;
} kvg_fdb_row;

void kvg_fdb_row_put(kvg_buffer *body, kvg_fdb_row row);
/* False, leaving `in` alone, at its end or at a row that is cut short. */
bool kvg_fdb_row_next(kvg_bytes *in, kvg_fdb_row *out);
