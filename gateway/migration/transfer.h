/* transfer.h: reading records from either side of a migration, and writing them to the twins.
 *
 * Every call parks, and is made by the migration's fiber, whose session has entered. A call that
 * fails may have written some of the records. */
#pragma once

#include "gateway/migration/backlog.h"

typedef enum { KVG_SIDE_LEAD, KVG_SIDE_TWIN } kvg_side;

/* One record on its way. */
typedef struct {
    kvg_twin *twin;
    const kvg_layout *layout; /* Of its collection. */
    kvg_bytes key;
    kvg_record record; /* Version 0 if there is none. */
} kvg_parcel;

bool kvg_transfer_scan(kvg_session *session, const kvg_twin *twin, const kvg_layout *layout,
                       kvg_side side, kvg_page_request request, kvg_arena *arena, kvg_page *out,
                       kvg_error *err);

/* Fills in the records of the first parcels: of at least one, and of all unless they are large.
 * *count becomes how many that was. */
bool kvg_transfer_read(kvg_session *session, kvg_side side, kvg_parcel *parcels, size_t *count,
                       kvg_arena *arena, kvg_error *err);

/* Gives each twin its parcel's record, header and all, or deletes what it has under that key. */
bool kvg_transfer_write(kvg_session *session, const kvg_parcel *parcels, size_t count,
                        kvg_arena *arena, kvg_error *err);

/* Values count only if they were read. */
static inline bool kvg_records_equal(const kvg_record *a, const kvg_record *b)
{
    return a->version == b->version && (a->version == 0 || (a->generation == b->generation &&
                                                            a->expires_at_us == b->expires_at_us &&
                                                            kvg_bytes_equal(a->value, b->value)));
}
