/* The resources of a whole site: queries, changes, indexes and invalidations. */
#include <inttypes.h>

#include "gateway/base/text.h"
#include "gateway/base/time_text.h"
#include "gateway/engine/access.h"
#include "protocols/things/call.h"
#include "protocols/things/search.h"

enum { USUAL_PAGE = 25, LARGEST_PAGE = 1000, MOST_RESTARTS = 8, JSON_BYTES_A_THING = 256 };

static void put_next(kvg_buffer *out, kvg_bytes next)
{
    kvg_buffer_put(out,
                   next.size > 0 ? KVG_LITERAL("],\"next\":\"") : KVG_LITERAL("],\"next\":null"));
    kvg_text_put_hex(out, next);
    if (next.size > 0)
        kvg_buffer_put_byte(out, '"');
}

/* ---- Queries ---- */

/* For a cache: a change can alter the page only if it is to one of its things or to `beyond`, or
 * leaves a thing within `dates` that has a tag from each list. */
static void put_dependence(kvg_things_call *call, const kvg_query *query, const kvg_found *found)
{
    kvg_buffer *out = &call->reply, scratch = kvg_buffer_in(call->arena);
    const kvg_row *beyond = found->has_more ? found->rows[found->count - 1] : NULL;
    uint64_t dates[2] = {query->since_us, query->until_us};
    if (query->sort.kind == KVG_FIELD_DATE && query->after.size >= sizeof(uint64_t))
        dates[query->descending] = kvg_load_be64(query->after.data);
    if (query->sort.kind == KVG_FIELD_DATE && beyond != NULL)
        dates[!query->descending] = kvg_load_be64(beyond->position.data);
    kvg_buffer_printf(out, ",\"depends\":{\"dates\":[%" PRIu64 ",%" PRIu64 "],\"tags\":[", dates[0],
                      dates[1]);
    const char *opening = "[";
    for (const kvg_condition *at = query->conditions;
         at < query->conditions + query->condition_count; at++) {
        if (!at->is_equality)
            continue;
        kvg_buffer_put(out, kvg_text(opening));
        opening = ",[";
        for (size_t i = 0; i < at->range_count; i++) {
            scratch.size = 0;
            kvg_field_put(&scratch, at->field);
            kvg_buffer_put(&scratch, at->ranges[i].begin);
            kvg_buffer_printf(out, i > 0 ? ",%" PRIu32 : "%" PRIu32,
                              kvg_equality_tag(kvg_buffer_bytes(&scratch)));
        }
        kvg_buffer_put_byte(out, ']');
    }
    out->failed |= scratch.failed;
    kvg_buffer_put_byte(out, ']');
    if (beyond != NULL) {
        kvg_buffer_put(out, KVG_LITERAL(",\"beyond\":"));
        kvg_text_put_json_string(out, beyond->key);
    }
    kvg_buffer_put_byte(out, '}');
}

static bool put_page(kvg_things_call *call, const kvg_query *query, const kvg_found *found)
{
    kvg_buffer *out = &call->reply;
    const size_t shown = found->count - found->has_more;
    size_t bytes = JSON_BYTES_A_THING;
    for (size_t i = 0; i < shown; i++)
        bytes += JSON_BYTES_A_THING + found->rows[i]->record.value.size;
    kvg_buffer_reserve(out, bytes);
    kvg_buffer_put(out, KVG_LITERAL("{\"things\":["));
    for (size_t i = 0; i < shown; i++) {
        if (i > 0)
            kvg_buffer_put_byte(out, ',');
        if (!kvg_things_put_thing(call, found->rows[i]->key, &found->rows[i]->record))
            return false;
    }
    put_next(out, found->has_more ? found->rows[shown - 1]->position : (kvg_bytes){0});
    kvg_buffer_put(out, KVG_LITERAL(",\"examined\":"));
    kvg_text_put_number(out, found->examined);
    if (kvg_http_find(call->http, "cache-control").data != NULL)
        put_dependence(call, query, found);
    kvg_buffer_put_byte(out, '}');
    return true;
}

bool kvg_things_query(kvg_things_call *call)
{
    kvg_query query;
    if (!kvg_query_read(call->given, call->arena, &query, call->err))
        return false;
    for (unsigned restarts = 0;; restarts++) {
        kvg_found found;
        const bool ok =
            kvg_things_search(call->session, call->site, &query, call->arena, &found, call->err) &&
            put_page(call, &query, &found);
        kvg_found_free(&found);
        if (ok || call->err->code != KVG_SCHEMA_CHANGED || restarts == MOST_RESTARTS)
            return ok;
        call->site = kvg_catalog_find(call->session, call->collection);
    }
}

/* ---- Changes ---- */

static bool read_writer_and_times(kvg_things_call *call, kvg_writer *writer, uint64_t *since_us,
                                  uint64_t *until_us)
{
    return kvg_things_text(call, "creator", KVG_MAX_CREATOR_BYTES, &writer->name) &&
           kvg_json_member_time(call->given, "since", call->arena, since_us, call->err) &&
           kvg_json_member_time(call->given, "until", call->arena, until_us, call->err);
}

bool kvg_things_changes(kvg_things_call *call)
{
    static const char *const MEMBERS[] = {"creator", "since", "until", "limit", "after", NULL};
    kvg_revision_search search = {.until_us = UINT64_MAX, .newest_first = true};
    uint64_t limit = USUAL_PAGE;
    kvg_bytes after;
    kvg_buffer position = kvg_buffer_in(call->arena), *out = &call->reply;
    if (!kvg_things_expect(call, MEMBERS) ||
        !read_writer_and_times(call, &search.writer, &search.since_us, &search.until_us) ||
        !kvg_things_number(call, "limit", LARGEST_PAGE, &limit) ||
        !kvg_things_text(call, "after", KVG_MAX_KEY_BYTES, &after))
        return false;
    if (!kvg_text_put_unhex(&position, after))
        return kvg_fail(call->err, KVG_INVALID, "`after` takes the `next` of the page before");
    search.limit = KVG_MAX(limit, 1U);
    kvg_revisions found = {0};
    if (!kvg_buffer_finish(&position, &search.after, call->err) ||
        (call->site != NULL && !kvg_revisions_search(call->session, call->site->collection, &search,
                                                     call->arena, &found, call->err)))
        return false;
    kvg_buffer_put(out, KVG_LITERAL("{\"changes\":["));
    for (size_t i = 0; i < found.count; i++) {
        kvg_things_put_revision(out, &found.items[i]);
        kvg_buffer_put(out, KVG_LITERAL(",\"name\":"));
        kvg_text_put_json_string(out, found.items[i].key);
        kvg_buffer_put(out, i + 1 < found.count ? KVG_LITERAL("},") : KVG_LITERAL("}"));
    }
    put_next(out, found.next);
    kvg_buffer_put_byte(out, '}');
    return true;
}

typedef struct {
    kvg_reversal base;
    json_t *things;
} listed_reversal;

static void list_reverted(kvg_reversal *reversal, const kvg_reverted *thing)
{
    listed_reversal *self = (listed_reversal *)reversal;
    if (json_array_size(self->things) < LARGEST_PAGE)
        kvg_json_append(
            &self->things,
            json_pack("{so,ss,sI,so*}", "name", kvg_json_text(thing->key), "outcome",
                      KVG_REVERT_OUTCOME_NAMES[thing->outcome], "changes",
                      (json_int_t)thing->changes, "reason",
                      thing->reason ? kvg_json_text(kvg_text(thing->reason->message)) : NULL));
}

bool kvg_things_revert_creator(kvg_things_call *call)
{
    static const char *const MEMBERS[] = {"creator", "since",   "until", "dry_run",
                                          "by",      "comment", NULL};
    listed_reversal self = {
        .base = {.since_us = UINT64_MAX, .until_us = UINT64_MAX, .report = list_reverted}};
    kvg_reversal *asked = &self.base;
    kvg_attribution by;
    if (!kvg_things_expect(call, MEMBERS) || !kvg_things_attribution(call, "by", &by) ||
        !read_writer_and_times(call, &asked->writer, &asked->since_us, &asked->until_us) ||
        !kvg_reversal_check(asked, json_object_get(call->given, "dry_run"),
                            kvg_engine_now_us(call->service->engine), call->err))
        return false;
    self.things = json_array();
    kvg_session_attribute(call->session, &by);
    const bool ok = call->site == NULL ||
                    kvg_revert_writer(call->session, call->site->collection, asked, call->err);
    kvg_session_attribute(call->session, NULL);
    if (!asked->dry_run)
        kvg_session_audit(call->session, ok ? NULL : call->err, "revert %.*s in %.*s",
                          KVG_PRINT(asked->writer.name), KVG_PRINT(call->collection));
    return kvg_things_reply_json(call,
                                 json_pack("{sb,ss,so,so}", "dry_run", asked->dry_run, "until",
                                           kvg_time_spell(asked->until_us).text, "totals",
                                           kvg_reversal_totals(asked), "things", self.things)) &&
           ok;
}

/* ---- Indexes ---- */

static bool reply_indexes(kvg_things_call *call)
{
    const kvg_schema *schema = call->site != NULL ? call->site->schema : NULL;
    return kvg_things_reply_json(
        call, json_pack("{so}", "indexes", kvg_indexes_show((const kvg_things_schema *)schema)));
}

bool kvg_things_indexes(kvg_things_call *call)
{
    return kvg_things_expect(call, (const char *const[]){NULL}) && reply_indexes(call);
}

bool kvg_things_declare(kvg_things_call *call)
{
    kvg_definition wanted = {.name = call->collection, .rebuild = true};
    if (!kvg_things_expect(call, (const char *const[]){"indexes", NULL}) ||
        !kvg_indexes_read(json_object_get(call->given, "indexes"), call->arena, &wanted.definition,
                          call->err) ||
        !kvg_catalog_ensure(call->session, call->collection, call->arena, &call->site, call->err))
        return false;
    const kvg_schema *schema = call->site->schema;
    if (!kvg_bytes_equal(wanted.definition, schema != NULL ? schema->definition : (kvg_bytes){0}) &&
        !kvg_catalog_redefine(call->session, call->site, &wanted, call->arena, NULL, call->err))
        return false;
    call->site = kvg_catalog_find(call->session, call->collection);
    return reply_indexes(call);
}

/* ---- Invalidations ---- */

bool kvg_things_invalidations(kvg_things_call *call)
{
    kvg_bytes after;
    if (!kvg_things_expect(call, (const char *const[]){"after", NULL}) ||
        !kvg_things_text(call, "after", KVG_THINGS_MAX_LABEL_BYTES, &after))
        return false;
    /* A session that stayed in would keep the engine from freeing anything. */
    kvg_session_leave(call->session);
    call->answered = kvg_feed_serve(call->service->feed, call->session, call->collection, after,
                                    call->http, call->err);
    kvg_session_enter(call->session);
    return call->answered;
}
