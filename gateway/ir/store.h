/* store.h: what a store does for the engine: get, scan and commit, on ordered bytes.
 *
 * A store knows nothing of protocols, schemas, users or transactions, and does not interpret keys,
 * terms or values. It returns expired records like any others.
 *
 * Every call may come from any worker's fiber, several at once. A call that has its answer returns
 * at once. One that has not parks the fiber (net/fiber.h), and never blocks the thread on a peer or
 * a cold read. All that a call returns lives in the arena that it was given.
 *
 * tests/backends/conformance.c is this contract as a test, and every store passes it. */
#pragma once

#include "gateway/base/arena.h"
#include "gateway/base/gate.h"
#include "gateway/base/setting.h"
#include "gateway/ir/record.h"

typedef struct kvg_store kvg_store;

typedef enum {
    KVG_DURABILITY_FSYNC, /* An acknowledged write survives power loss. */
    KVG_DURABILITY_WRITE, /* It survives the death of the process. */
    KVG_DURABILITY_NONE,  /* Replies wait for nothing. */
} kvg_durability;

/* Reads the `durability` key that every store's section may have. */
bool kvg_durability_configure(const kvg_setting *section, kvg_durability *out, kvg_error *err);

enum {
    KVG_CAN_SCAN = 1 << 0,         /* In order, both ways. */
    KVG_CAN_INDEX = 1 << 1,        /* Keeps terms, and scans by them. */
    KVG_CAN_UNIQUE = 1 << 2,       /* Enforces unique terms. */
    KVG_CAN_COMMIT_MANY = 1 << 3,  /* Commits several records atomically. */
    KVG_CAN_COMMIT_INLINE = 1 << 4 /* `commit` and `open_table` never park. */
};

/* One collection's records in one store. The first member of the store's own struct. */
typedef struct {
    kvg_store *store;
    uint64_t id; /* Unique among all stores, and never reused. */
    /* The last commit that wrote to it since it was opened, or 0. The store raises it before that
     * commit's writes can be seen. */
    _Atomic uint64_t changed_at;
} kvg_table;

typedef struct {
    uint64_t records;
    uint64_t bytes; /* Of keys and values. */
} kvg_table_size;

typedef struct {
    kvg_table *table;
    kvg_bytes key;
} kvg_lookup;

typedef struct {
    uint32_t index;
    kvg_range range;
    bool reverse;
    bool with_values;
    size_t max_rows;  /* At least 1. */
    size_t max_bytes; /* The page ends once its positions and values come to this. */
} kvg_page_request;

typedef struct {
    kvg_row *rows;
    size_t count;
    bool more; /* False promises that the range has no further row. True needs count > 0. */
} kvg_page;

typedef enum {
    KVG_WRITE_PUT,     /* Replaces the record, and all its terms. */
    KVG_WRITE_DELETE,  /* Removes it and its terms, if it is there. */
    KVG_WRITE_REINDEX, /* Replaces its terms alone, if it is there. */
} kvg_write_kind;

#define KVG_ANY_VERSION UINT64_MAX

typedef struct {
    kvg_write_kind kind;
    kvg_table *table;
    kvg_bytes key;
    uint64_t expected_version; /* The check: this version, 0 for absent, or KVG_ANY_VERSION. */
    kvg_record record;         /* Stored as given, header included. */
    const kvg_term *terms;     /* Sorted by index and then bytes, without repeats. */
    size_t term_count;
} kvg_write;

typedef struct {
    /* The commit's id. Each commit to a domain has a higher one than the last. */
    uint64_t version;
    uint64_t now_us;         /* A record that has expired by now holds no unique term. */
    const kvg_write *writes; /* No two have the same table and key. */
    size_t write_count;
    /* Set when a check (KVG_OTHER_VERSION) or a unique term (KVG_DUPLICATE) refuses the commit. */
    size_t refused_write;
    uint32_t duplicate_index;
    kvg_bytes duplicate_key;
} kvg_commit;

typedef struct {
    /* The handle for table `id`, which is empty if it was never written. The store owns the handle,
     * and gives the same one each time, until `drop_table`. */
    bool (*open_table)(kvg_store *store, uint64_t id, kvg_table **out, kvg_error *err);
    /* Ends the handle, which no call may be using, and frees the records in the background. */
    void (*drop_table)(kvg_table *table);
    /* Opens every table of its domain, by which the engine finds those that no collection owns. */
    bool (*list_tables)(kvg_store *store, kvg_arena *arena, kvg_table ***out, size_t *count,
                        kvg_error *err);
    bool (*measure)(kvg_table *table, kvg_table_size *out, kvg_error *err);

    /* A hint that these keys, all in this store, are about to be read or written. */
    void (*prefetch)(kvg_store *store, const kvg_lookup *lookups, size_t count);

    /* out->version is 0 if there is no such record. Linearizable with commits. */
    bool (*get)(kvg_table *table, kvg_bytes key, bool with_value, kvg_arena *arena, kvg_record *out,
                kvg_error *err);

    /* The first rows of the range, as of one moment. */
    bool (*scan)(kvg_table *table, const kvg_page_request *request, kvg_arena *arena, kvg_page *out,
                 kvg_error *err);

    /* Checks and applies all the writes, or none. Their tables may be in any stores of this one's
     * domain. Unique terms are judged on the state after the commit, so records may swap them. The
     * writes are visible on return, and durable once the gate passes kvg_store_hold. Also fails
     * with KVG_FULL, KVG_TOO_LARGE, KVG_NO_MEMORY, KVG_UNAVAILABLE or KVG_OUTCOME_UNKNOWN. */
    bool (*commit)(kvg_store *store, kvg_commit *commit, kvg_arena *arena, kvg_error *err);

    /* Takes the settings of a reload, which the type has checked. */
    void (*reconfigure)(kvg_store *store, const void *settings);
    /* Ends the use that `open` began. It erases nothing. */
    void (*close)(kvg_store *store);
} kvg_store_calls;

/* The first member of a store's own struct. */
struct kvg_store {
    const kvg_store_calls *calls;
    uint32_t abilities; /* KVG_CAN_* */
    const void *domain; /* Stores that share one can be written by one commit. */
    _Atomic kvg_durability durability;
};

/* What a reply that reveals `store`'s commit `version` must wait for. */
static inline kvg_hold kvg_store_hold(const kvg_store *store, uint64_t version)
{
    const kvg_durability durability = store->durability;
    return (kvg_hold){.written = durability == KVG_DURABILITY_WRITE ? version : 0,
                      .synced = durability == KVG_DURABILITY_FSYNC ? version : 0};
}

/* Who a store is, whatever its settings become. The catalog keeps it. */
typedef struct {
    uint32_t number; /* From 1; the catalog's own store is 0. */
    uint8_t uuid[16];
    const char *name;
} kvg_store_identity;

typedef struct {
    const char *name; /* The `type` in the configuration. */
    /* Checks the store's section, `type` included, and puts its settings in `arena`. Touches no
     * data. `section` is NULL for the defaults. */
    bool (*configure)(const kvg_setting *section, kvg_arena *arena, const void **settings,
                      kvg_error *err);
    /* For `kvgate check`: appends a phrase on how it keeps data, and what promise that weakens. */
    void (*describe)(const void *settings, kvg_arena *arena, const char **out);
    /* `home` is the catalog's store, whose journal the local stores share. Borrows nothing else. */
    bool (*open)(kvg_store *home, const kvg_store_identity *identity, const void *settings,
                 kvg_store **out, kvg_error *err);
} kvg_store_type;
