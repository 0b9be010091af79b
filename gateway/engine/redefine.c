/* Changing a collection's definition while it is in use.
 *
 *   old --> old + new --every record passes--> new, untidy --> new
 *              '------- one does not, or a crash --> old, untidy --> old
 *
 * Under "old + new" each write has the terms of both schemas, and a pass brings the stored records
 * up to the same. The last arrow is a second pass, which takes away the terms of the schema that
 * lost. A pass never overwrites a newer record: its writer has indexed that one already. */
#include "gateway/engine/catalog_store.h"
#include "gateway/engine/commit.h"
#include "gateway/ir/key.h"

enum { PAGE_ROWS = 128, PAGE_BYTES = 1024 * 1024 };

static bool reindex_page(const kvg_view *view, const kvg_page *page, kvg_arena *arena,
                         kvg_result *refusal, kvg_setback *setback, kvg_error *err)
{
    kvg_proposal proposal = {.changes = KVG_NEW(arena, kvg_change, page->count, err),
                             .change_count = page->count,
                             .ignores_locks = true,
                             .refusal = refusal};
    if (proposal.changes == NULL)
        return false;
    for (size_t i = 0; i < page->count; i++) {
        const kvg_row *row = &page->rows[i];
        proposal.changes[i] = (kvg_change){.layout = view->layout,
                                           .key = row->key,
                                           .old = row->record,
                                           .exists = kvg_view_shows(view, &row->record),
                                           .kind = KVG_WRITE_REINDEX,
                                           .record = row->record};
        if (!kvg_change_index(&proposal.changes[i], false, arena, err)) {
            refusal->refused_value = row->record.value;
            return false;
        }
    }
    while (proposal.change_count > 0 &&
           !kvg_commit_changes(view->session, &proposal, setback, arena, err)) {
        if (setback->contended == NULL || setback->contended->layout != view->layout ||
            setback->contended->dropped)
            return false;
        *setback = (kvg_setback){0};
        proposal.changes[proposal.refused] = proposal.changes[--proposal.change_count];
    }
    return true;
}

/* Gives every record the terms that the collection's layout calls for. */
static bool reindex(kvg_session *session, kvg_collection *collection, kvg_arena *arena,
                    kvg_result *refusal, kvg_error *err)
{
    kvg_page_request request = {KVG_PRIMARY_INDEX, KVG_WHOLE_RANGE, false, true,
                                PAGE_ROWS,         PAGE_BYTES,      0};
    kvg_arena positions = {0};
    bool ok = true;
    for (bool more = true; ok && more;) {
        const kvg_arena_mark mark = kvg_arena_save(arena);
        const kvg_view view = {.session = session, .layout = collection->layout};
        kvg_stretch found;
        kvg_setback setback = {0};
        session->now_us = kvg_engine_now_us(session->engine);
        ok = (!collection->dropped || kvg_fail_redefined(view.layout, err)) &&
             kvg_view_page(&view, &request, arena, &found, err);
        if (ok && reindex_page(&view, &found.page, arena, refusal, &setback, err)) {
            more = found.page.more;
            kvg_arena_reset(&positions);
            ok = !more || kvg_range_resume(&request.range, false, found.reached, &positions, err);
        } else {
            ok = setback.contended != NULL;
        }
        if (ok) /* A refusal points into the page. */
            kvg_arena_rewind(arena, mark);
        if (ok && more)
            kvg_fiber_yield();
    }
    kvg_arena_free(&positions);
    return ok;
}

/* A pass, during which others may use the catalog. Entered and left with the catalog mutex. */
static bool run_pass(kvg_session *session, kvg_collection *collection, kvg_arena *arena,
                     kvg_result *refusal, kvg_error *err)
{
    kvg_fiber_mutex_unlock(&session->engine->catalog_mutex);
    const bool ok = reindex(session, collection, arena, refusal, err);
    kvg_fiber_mutex_lock(&session->engine->catalog_mutex);
    return ok && (!collection->dropped || kvg_fail_redefined(collection->layout, err));
}

static bool tidy(kvg_session *session, kvg_collection *collection, kvg_arena *arena, kvg_error *err)
{
    if (!collection->layout->untidy)
        return true;
    if (!run_pass(session, collection, arena, &(kvg_result){0}, err))
        return false;
    kvg_layout tidied = *collection->layout;
    tidied.untidy = false;
    return kvg_catalog_replace(session, &tidied, tidied.info.name, arena, err);
}

/* Ends "old + new", one way or the other. */
static bool settle(kvg_session *session, kvg_collection *collection, kvg_compiled *winner,
                   kvg_bytes name, kvg_arena *arena, kvg_error *err)
{
    kvg_layout settled = *collection->layout;
    settled.compiled = winner;
    settled.building = NULL;
    settled.is_building = false;
    return kvg_catalog_check_rename(session, &settled, name, err) &&
           kvg_catalog_replace(session, &settled, name, arena, err);
}

static bool rebuild(kvg_session *session, kvg_collection *collection, kvg_compiled *compiled,
                    kvg_bytes name, kvg_arena *arena, kvg_result *refusal, kvg_error *err)
{
    /* An index number of a build that failed may come again, with another meaning. */
    if (!tidy(session, collection, arena, err))
        return false;
    kvg_layout both = *collection->layout;
    both.building = compiled;
    both.is_building = both.untidy = true;
    if (!kvg_catalog_replace(session, &both, both.info.name, arena, err))
        return false;
    const bool ok = run_pass(session, collection, arena, refusal, err) &&
                    settle(session, collection, compiled, name, arena, err);
    /* Should these fail, the next redefinition finds the work left and does it first. */
    kvg_error later;
    if (!collection->dropped &&
        (ok || settle(session, collection, both.compiled, both.info.name, arena, &later)))
        tidy(session, collection, arena, &later);
    return ok;
}

bool kvg_catalog_redefine(kvg_session *session, const kvg_collection_info *current,
                          const kvg_definition *definition, kvg_arena *arena, kvg_result *refusal,
                          kvg_error *err)
{
    kvg_collection *collection = current->collection;
    kvg_compiled *compiled = NULL;
    kvg_result unwanted;
    kvg_fiber_mutex_lock(&session->engine->catalog_mutex);
    const kvg_layout *layout = collection->layout;
    bool ok = kvg_catalog_may_change(session, collection, KVG_RIGHT_ADMIN, err);
    if (ok && collection->being_redefined)
        ok =
            kvg_fail(err, KVG_UNAVAILABLE, "%.*s is being redefined", KVG_PRINT(layout->info.name));
    else if (ok && (layout->info.schema != current->schema ||
                    !kvg_bytes_equal(layout->info.name, current->name)))
        ok = kvg_fail_redefined(layout, err);
    if (ok && kvg_catalog_check_rename(session, layout, definition->name, err) &&
        kvg_compile(layout->model, definition->definition, &compiled, err)) {
        collection->being_redefined = true;
        ok = definition->rebuild
                 ? rebuild(session, collection, compiled, definition->name, arena,
                           refusal != NULL ? refusal : &unwanted, err)
                 : settle(session, collection, compiled, definition->name, arena, err);
        collection->being_redefined = false;
    } else {
        ok = false;
    }
    kvg_fiber_mutex_unlock(&session->engine->catalog_mutex);
    kvg_compiled_release(compiled);
    return ok;
}
