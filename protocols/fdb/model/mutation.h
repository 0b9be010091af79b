/* mutation.h: what a transaction can do to a key, and within which limits. The gateway's edits and
 * the library's read-your-writes both come here, so they cannot disagree. */
#pragma once

#include "gateway/base/buffer.h"
#include "protocols/fdb/model/codes.h"

enum {
    KVG_FDB_MAX_KEY_BYTES = 10000,
    KVG_FDB_MAX_SYSTEM_KEY_BYTES = 30000,
    KVG_FDB_MAX_VALUE_BYTES = 100000,
    KVG_FDB_MAX_TRANSACTION_BYTES = 10000000,
    KVG_FDB_STAMP_BYTES = 10, /* The commit's version, big-endian, and two zero bytes. */
};

#define KVG_FDB_SYSTEM_KEYS KVG_LITERAL("\xff")
#define KVG_FDB_SPECIAL_KEYS KVG_LITERAL("\xff\xff")
#define KVG_FDB_LEAST_VERSION_KEY KVG_LITERAL("\xff/minRequiredCommitVersion")
#define KVG_FDB_METADATA_VERSION KVG_LITERAL("\xff/metadataVersion")
#define KVG_FDB_METADATA_VERSION_END KVG_LITERAL("\xff/metadataVersion\0")

/* The atomic operations have the numbers of FoundationDB's API. All go on the wire. */
typedef enum {
    KVG_FDB_SET = 0,
    KVG_FDB_CLEAR_RANGE = 1,
    KVG_FDB_ADD = 2,
    KVG_FDB_CLEAR = 3,
    KVG_FDB_AND = 6,
    KVG_FDB_OR = 7,
    KVG_FDB_XOR = 8,
    KVG_FDB_APPEND_IF_FITS = 9,
    KVG_FDB_MAX = 12,
    KVG_FDB_MIN = 13,
    KVG_FDB_SET_STAMPED_KEY = 14,
    KVG_FDB_SET_STAMPED_VALUE = 15,
    KVG_FDB_BYTE_MIN = 16,
    KVG_FDB_BYTE_MAX = 17,
    KVG_FDB_COMPARE_AND_CLEAR = 20,
    /* These two change nothing. They are what a commit is judged by. */
    KVG_FDB_READ_CONFLICT = 64,
    KVG_FDB_WRITE_CONFLICT = 65,
} kvg_fdb_mutation_type;

typedef struct {
    kvg_fdb_mutation_type type;
    bool no_conflict; /* It makes no other transaction conflict. */
    kvg_bytes key;    /* Or where a range begins. */
    kvg_bytes param;  /* A value, an operand, or where the range ends. */
} kvg_fdb_mutation;

/* A value, or the lack of one, which differs from an empty value. */
typedef struct {
    bool present;
    kvg_bytes bytes;
} kvg_fdb_value;

static inline bool kvg_fdb_value_equal(kvg_fdb_value a, kvg_fdb_value b)
{
    return a.present == b.present && kvg_bytes_equal(a.bytes, b.bytes);
}

/* Whether a mutation's key and parameter are the bounds of a range. */
bool kvg_fdb_names_range(kvg_fdb_mutation_type type);

/* Whether the type makes a key's new value from its old one. */
bool kvg_fdb_is_atomic(kvg_fdb_mutation_type type);

/* Applies an atomic operation to the value in `value`, which is empty if *present is false. It
 * takes time in proportion to the operand, so a run of them folds in linear time. */
void kvg_fdb_apply_atomic(kvg_fdb_mutation_type type, kvg_bytes operand, bool *present,
                          kvg_buffer *value);

/* 0, or the error code for a mutation that no transaction may make. */
int kvg_fdb_mutation_check(const kvg_fdb_mutation *mutation);

/* What the mutation counts towards KVG_FDB_MAX_TRANSACTION_BYTES, with the conflict range that it
 * implies. Always more than it takes on the wire. */
size_t kvg_fdb_mutation_size(const kvg_fdb_mutation *mutation);

/* Splits the key or value of a versionstamped mutation into the bytes to store and the stamp's
 * place in them, which its last four bytes give. False if the stamp would not fit. */
bool kvg_fdb_split_stamped(kvg_bytes stamped, kvg_bytes *bytes, uint32_t *offset);

/* A prefix of `key` that compares with every key that can be stored as `key` does. */
kvg_bytes kvg_fdb_shorten_key(kvg_bytes key);
