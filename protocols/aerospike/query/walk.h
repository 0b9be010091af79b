/* walk.h: goes over the records that a scan or query names, a page at a time.
 *
 *   open -> ( turn -> next, next, ... -> rest ) until done -> close
 *
 * A client resumes a partition after the last record that it got, so each partition's records come
 * in order even when they are from several sets. A record that is there throughout, and does not
 * move in the index, comes exactly once. Every call is made with the session entered once. */
#pragma once

#include "protocols/aerospike/model/predicate.h"
#include "protocols/aerospike/service.h"

/* A record that has passed the predicate and the filter. It lasts until the walk's next call. */
typedef struct {
    kvg_as_subject subject;
    size_t set;     /* Its place among the walk's. */
    int64_t number; /* That the index has it under. */
} kvg_as_visit;

typedef struct {
    /* For its owner to set, and to leave the rest zeroed. */
    kvg_as_service *service;
    kvg_session *session;
    kvg_hold *hold;
    const kvg_as_message *request;
    kvg_as_job job; /* Only its kind. */

    kvg_bytes *sets; /* The names of the collections, as they were at the start. */
    size_t set_count;
    const kvg_as_exp *filter;
    kvg_as_predicate *predicate; /* NULL for a scan. */
    kvg_as_index index;
    bool has_turned;
    bool done; /* No page follows the present one. */

    /* The rest is walk.c's. */
    bool is_listed;
    uint16_t *partitions;
    kvg_bytes resume_digests, resume_numbers;
    uint64_t *progress; /* For a bookmark: a hash of each partition's last record. */
    unsigned stretch;   /* The partition, or the predicate's span, that comes next. */
    uint8_t reached[KVG_AS_INDEX_POSITION_BYTES];
    size_t reached_bytes;
    kvg_arena arena;
    kvg_arena_mark page_start, page_end;
    struct kvg_as_found *rows;
    size_t row_count, rows_taken;
    uint64_t rows_read, rows_paced, rows_since_rest;
    uint64_t now_us;
    kvg_as_record record;
    kvg_as_visit visit;
} kvg_as_walk;

/* Checks the request and the session's `rights`. The walk is to be closed even if this fails. */
bool kvg_as_walk_open(kvg_as_walk *walk, uint32_t rights, kvg_error *err);
void kvg_as_walk_close(kvg_as_walk *walk, bool abandoned);

/* Reads the next page, from which the owner means to take `wanted` records. Parks. */
bool kvg_as_walk_turn(kvg_as_walk *walk, uint64_t wanted, kvg_error *err);

/* *out is NULL at the end of the page. Does not park. */
bool kvg_as_walk_next(kvg_as_walk *walk, const kvg_as_visit **out, kvg_error *err);

/* Lets other clients work, and keeps to the request's rate. The session is left meanwhile. Fails if
 * the job has been aborted. */
bool kvg_as_walk_rest(kvg_as_walk *walk, kvg_error *err);

/* The same, for an owner that sets the pace itself, by how many records it has done. */
bool kvg_as_walk_pace(kvg_as_walk *walk, uint64_t records, kvg_error *err);

/* For an owner that stops early: the client has the last record visited, and will ask for more. */
void kvg_as_walk_bookmark(kvg_as_walk *walk);
/* The client has been sent the last record visited. */
void kvg_as_walk_note_sent(kvg_as_walk *walk);

static inline kvg_bytes kvg_as_walk_set(const kvg_as_walk *walk, size_t set)
{
    return kvg_bytes_after(walk->sets[set], walk->job.name.set_at);
}
