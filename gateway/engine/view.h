/* view.h: a collection as one reader sees it: the store, then undo, then the reader's own writes.
 */
#pragma once

#include "gateway/engine/engine_internal.h"

/* The time that a transaction takes place at, as far as expiry goes. */
typedef struct {
    uint64_t now_us;
    uint64_t ends_us; /* When the first record that it found alive expires; 0 for never. */
} kvg_moment;

typedef struct {
    kvg_session *session;
    const kvg_layout *layout;
    uint64_t version;     /* 0 for the latest. */
    const kvg_layer *own; /* May be NULL. */
    kvg_moment *moment;   /* NULL for the present. */
    bool may_be_stale;
} kvg_view;

/* Both raise the session's hold, and return expired records like any others. */
bool kvg_view_get(const kvg_view *view, kvg_bytes key, bool with_value, kvg_arena *arena,
                  kvg_record *out, kvg_error *err);
bool kvg_view_page(const kvg_view *view, const kvg_page_request *request, kvg_arena *arena,
                   kvg_stretch *out, kvg_error *err);

/* Whether a record that the view gave exists, as far as an operation is concerned. */
static inline bool kvg_view_shows(const kvg_view *view, const kvg_record *record)
{
    if (record->version == 0 || record->expires_at_us == 0)
        return record->version != 0;
    kvg_moment *moment = view->moment;
    if (moment == NULL || record->expires_at_us <= moment->now_us)
        return !kvg_session_finds_expired(view->session, view->layout, record);
    if (record->version != KVG_UNCOMMITTED &&
        (moment->ends_us == 0 || record->expires_at_us < moment->ends_us))
        moment->ends_us = record->expires_at_us;
    return true;
}

/* Runs a SCAN (scan.c). *covered is the part of its range that the result depends on. */
bool kvg_view_scan(const kvg_view *view, kvg_op *op, kvg_arena *arena, kvg_range *covered,
                   kvg_error *err);
