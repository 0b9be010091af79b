/* op.h: the operation IR. Every protocol says what it wants in these terms, and the engine does it.
 *
 * An operation is plain data. It borrows all that it points to, and its result lives in the arena
 * that it ran with. Zero is the default of every field. An expired record is absent to all of them.
 */
#pragma once

#include "gateway/ir/model.h"

typedef struct kvg_collection kvg_collection;
typedef struct kvg_op kvg_op;

typedef enum {
    KVG_OP_GET,    /* key, guard       -> found, record */
    KVG_OP_SCAN,   /* scan             -> rows, count, more */
    KVG_OP_PUT,    /* key, guard, put  -> found, old, written, record */
    KVG_OP_DELETE, /* key, guard       -> found, old, written */
    KVG_OP_EDIT,   /* key, guard, edit -> found, old, written, record, reply */
    KVG_OP_CLEAR,  /* clear: deletes every key in the range, atomically */
    KVG_OP_COMMIT, /* commit           -> version */
} kvg_op_kind;

enum {
    /* GET and SCAN: leave values empty, unless a filter needs them. Spares a log store the disk. */
    KVG_OP_NO_VALUES = 1 << 0,
    /* SCAN: count the rows instead of returning them. */
    KVG_OP_COUNT = 1 << 1,
    /* PUT and DELETE: fill result.old.value, and not only its header. */
    KVG_OP_RETURN_OLD = 1 << 2,
    /* Writes in a COMMIT: do not make other transactions conflict. */
    KVG_OP_NO_CONFLICT = 1 << 3,
};

/* A pure test of a record. */
typedef struct kvg_filter kvg_filter;
struct kvg_filter {
    bool (*test)(const kvg_filter *filter, kvg_bytes key, const kvg_record *record,
                 kvg_arena *arena, bool *matches, kvg_error *err);
};

typedef enum {
    KVG_GUARD_NONE,
    KVG_GUARD_ABSENT,  /* Else KVG_EXISTS, with the record in result.old. */
    KVG_GUARD_PRESENT, /* Else KVG_ABSENT. */
    KVG_GUARD_VERSION, /* Else KVG_OTHER_VERSION. Version 0 means absent. */
} kvg_guard_kind;

typedef struct {
    kvg_guard_kind kind;
    uint64_t version;
    const kvg_filter *filter; /* Tested last, if the record exists. Else KVG_FILTERED. */
} kvg_guard;

/* When a written record expires: one of these, or microseconds since 1970. */
#define KVG_EXPIRY_DEFAULT UINT64_C(0)   /* After the route's `ttl`, or never. */
#define KVG_EXPIRY_NEVER UINT64_MAX      /* Whatever the route says. */
#define KVG_EXPIRY_KEEP (UINT64_MAX - 1) /* As before; the default for a new record. */

typedef enum { KVG_EDIT_KEEP, KVG_EDIT_PUT, KVG_EDIT_DELETE } kvg_edit_action;

typedef struct {
    /* Given. */
    kvg_bytes key;
    const kvg_record *old; /* NULL if absent. It lives in `arena`, so the outputs may point in. */
    uint64_t now_us;
    kvg_arena *arena;
    /* For the edit to set; they start zeroed. */
    kvg_edit_action action;
    kvg_bytes value;
    uint64_t expiry;
    kvg_bytes reply;
} kvg_edit_call;

/* A function from the old record to the new one and a reply. The engine runs it again if the record
 * changes before the commit, so it has no effects beyond `call`. It holds no pthread lock, so a
 * long one may park to let its worker serve others. A model puts this first in a struct that holds
 * the arguments. */
typedef struct kvg_edit kvg_edit;
struct kvg_edit {
    const char *name;
    bool (*apply)(const kvg_edit *edit, kvg_edit_call *call, kvg_error *err);
};

/* Has the commit's version written, big-endian, over 8 bytes of a PUT's key or value. Only in a
 * COMMIT, on a collection with no secondary index. The COMMIT's later operations do not see a
 * record whose key is stamped, and may not edit one whose value is. */
typedef struct {
    enum { KVG_STAMP_NONE, KVG_STAMP_KEY, KVG_STAMP_VALUE } target;
    uint32_t offset;
} kvg_stamp;

typedef struct {
    kvg_bytes value;
    uint64_t expiry;
    kvg_stamp stamp;
} kvg_put;

/* However many rows it covers, one SCAN sees the collection as of one moment. To stream, set a
 * limit, and while result.more is set go on with kvg_range_resume from the last row. */
typedef struct {
    uint32_t index;
    kvg_range range;
    bool reverse;
    uint64_t offset;    /* Matching rows to pass over first. */
    uint64_t max_rows;  /* 0 is no limit. */
    uint64_t max_bytes; /* Stops once keys and values come to this, after at least one row. */
    const kvg_filter *filter;
} kvg_scan;

/* A range of the primary index. */
typedef struct {
    kvg_collection *collection;
    kvg_range range;
} kvg_span;

/* A transaction that its client has gathered. The operations (PUT, DELETE, EDIT and CLEAR) apply in
 * order to the latest records, all or none. It fails with KVG_CONFLICT if a commit after
 * `read_version` wrote in one of `reads`. A DELETE or CLEAR counts as writing all that it names,
 * whether or not records are there. */
typedef struct {
    kvg_op *ops;
    size_t op_count;
    uint64_t read_version;
    const kvg_span *reads;
    size_t read_count;
    const kvg_span *writes; /* Count as written too, though they change nothing. */
    size_t write_count;
} kvg_commit_request;

typedef struct {
    const kvg_error *error; /* NULL on success. */
    bool found;             /* The record existed before the operation. */
    bool written;           /* It was put or deleted. */
    /* The record as the operation leaves it; generation 0 if there is none. Inside a transaction,
     * one that the transaction wrote has the version KVG_UNCOMMITTED. */
    kvg_record record;
    kvg_record old; /* Its value is there for an EDIT, KVG_OP_RETURN_OLD or KVG_EXISTS. */
    kvg_bytes reply;
    union {
        struct {
            kvg_row *rows;
            uint64_t count;
            bool more; /* A limit stopped it, so there may be further rows. */
        };
        uint64_t version; /* Of the commit. */
        struct {          /* With KVG_DUPLICATE. */
            uint32_t duplicate_index;
            kvg_bytes duplicate_key; /* Of the record that holds the term. */
            kvg_bytes refused_value;
        };
    };
} kvg_result;

#define KVG_UNCOMMITTED UINT64_MAX

struct kvg_op {
    kvg_op_kind kind;
    uint32_t flags;
    kvg_collection *collection; /* Not for a COMMIT. */
    /* If set, the schema that the keys were encoded under. Should the collection have another by
     * now, the operation fails with KVG_SCHEMA_CHANGED. */
    const kvg_schema *schema;
    /* GET and SCAN outside a transaction: read as of this version, not the latest. Fails with
     * KVG_TOO_OLD or KVG_TOO_NEW. */
    uint64_t at_version;
    kvg_bytes key;
    kvg_guard guard;
    union {
        kvg_put put;
        const kvg_edit *edit;
        kvg_scan scan;
        kvg_range clear;
        kvg_commit_request commit;
    };
    kvg_result result;
};
