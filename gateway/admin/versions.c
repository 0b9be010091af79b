/* The history of records: its versions and changes, and reverting them. As in browser.c, the
 * caller's own grants hold. */
#include "gateway/admin/console_internal.h"
#include "gateway/base/text.h"
#include "gateway/base/time_text.h"
#include "gateway/engine/access.h"
#include "gateway/engine/revision.h"
#include "gateway/routing/pattern.h"

enum { USUAL_PAGE = 100, LARGEST_PAGE = 1000 };

/* ---- Reading the request ---- */

/* Leaves *out_us alone if it is absent. */
static bool read_time(kvg_api_call *call, const char *name, uint64_t *out_us, kvg_error *err)
{
    kvg_bytes text;
    return kvg_api_parameter(call, name, &text, err) &&
           (text.data == NULL || kvg_time_read_sent(name, text, out_us, err));
}

static bool read_version(kvg_api_call *call, const char *name, uint64_t *out, kvg_error *err)
{
    return kvg_api_query_number(call, name, 1, INT64_MAX, out, err);
}

static bool read_writer(kvg_api_call *call, kvg_writer *out, kvg_error *err)
{
    kvg_bytes user, account;
    if (!kvg_api_parameter(call, "user", &user, err) ||
        !kvg_api_parameter(call, "account", &account, err))
        return false;
    *out = (kvg_writer){account.size > 0 ? account : user, account.size > 0};
    return user.size == 0 || account.size == 0 ||
           kvg_fail(err, KVG_INVALID, "give a user or an account, not both");
}

static bool read_comment(kvg_api_call *call, kvg_bytes *out, kvg_error *err)
{
    return kvg_api_parameter(call, "comment", out, err) &&
           (out->size <= KVG_MAX_COMMENT_BYTES ||
            kvg_fail(err, KVG_TOO_LARGE, "a comment may have %d bytes", KVG_MAX_COMMENT_BYTES));
}

static bool find_record(kvg_api_call *call, kvg_sight *sight, kvg_bytes *key, kvg_error *err)
{
    return kvg_sight_find(call, sight, err) && kvg_sight_read_key(call, sight, key, err);
}

/* ---- Showing ---- */

/* Its time is to the microsecond, so that it can be sent back. */
static json_t *show_revision(const kvg_revision *revision, bool is_attributed)
{
    static const char *const ACTIONS[] = {"put", "delete", "expire"};
    return json_pack("{sI,so,ss,so,so,so}", "version", (json_int_t)revision->version, "at",
                     kvg_json_seconds(revision->time_us), "action", ACTIONS[revision->kind], "user",
                     is_attributed ? kvg_json_text(revision->by.creator) : json_null(), "account",
                     is_attributed ? kvg_json_text(revision->account) : json_null(), "comment",
                     kvg_json_text(revision->by.comment));
}

/* Takes both. NULL without memory. */
static json_t *join(json_t *object, json_t *more)
{
    if (json_object_update_new(object, more) == 0)
        return object;
    json_decref(object);
    return NULL;
}

/* NULL if it has none. */
static json_t *value_of(const kvg_sight *sight, const kvg_version *version)
{
    return version->record.version != 0 ? kvg_sight_value(sight, version->record.value) : NULL;
}

static json_t *show_version(const kvg_sight *sight, const kvg_version *version,
                            uint64_t most_value_bytes)
{
    const kvg_record *record = &version->record;
    return join(
        show_revision(&version->revision, version->is_attributed),
        json_pack("{so,so*}", "bytes",
                  record->version != 0 ? json_integer((json_int_t)record->value.size) : json_null(),
                  "value",
                  record->value.size <= most_value_bytes ? value_of(sight, version) : NULL));
}

static json_t *show_key(const kvg_sight *sight, kvg_bytes key, kvg_bytes value)
{
    return json_pack("{so,so}", "key", kvg_sight_key(sight, key, value), "id", kvg_json_hex(key));
}

/* ---- One record ---- */

static bool list_versions(kvg_api_call *call, kvg_error *err)
{
    kvg_sight sight;
    kvg_bytes key, sample = {0};
    uint64_t before = 0, limit = USUAL_PAGE, most_value_bytes = KVG_MAX_VALUE_BYTES;
    kvg_versions found;
    if (!find_record(call, &sight, &key, err) || !read_version(call, "before", &before, err) ||
        !kvg_api_query_number(call, "limit", 1, LARGEST_PAGE, &limit, err) ||
        !kvg_api_query_number(call, "max_value_bytes", 0, KVG_MAX_VALUE_BYTES, &most_value_bytes,
                              err) ||
        !kvg_versions_list(call->session, sight.info->collection, key, before, limit, call->arena,
                           &found, err))
        return false;
    json_t *versions = json_array();
    for (const kvg_version *at = found.items; at < found.items + found.count; at++) {
        kvg_json_append(&versions, show_version(&sight, at, most_value_bytes));
        if (sample.size == 0)
            sample = at->record.value;
    }
    call->reply =
        join(show_key(&sight, key, sample),
             json_pack("{so,so}", "versions", versions, "next",
                       found.more
                           ? json_integer((json_int_t)found.items[found.count - 1].revision.version)
                           : json_null()));
    return true;
}

/* The one that the request names by `version`, or by the time `at`. */
static bool find_version(kvg_api_call *call, kvg_sight *sight, kvg_version *out, kvg_error *err)
{
    kvg_bytes key;
    uint64_t version = 0, at_us = UINT64_MAX;
    if (!find_record(call, sight, &key, err) || !read_version(call, "version", &version, err) ||
        !read_time(call, "at", &at_us, err))
        return false;
    if ((version != 0) == (at_us != UINT64_MAX))
        return kvg_fail(err, KVG_INVALID, "give either a version, or a time as `at`");
    kvg_collection *collection = sight->info->collection;
    return version != 0
               ? kvg_version_find(call->session, collection, key, version, call->arena, out, err)
               : kvg_version_at(call->session, collection, key, at_us, call->arena, out, err);
}

static bool get_version(kvg_api_call *call, kvg_error *err)
{
    kvg_sight sight;
    kvg_version found;
    if (!find_version(call, &sight, &found, err))
        return false;
    call->reply = show_version(&sight, &found, UINT64_MAX);
    return true;
}

/* That version, or with 0 the last before `below`. out->revision.version is 0 if there is none. */
static bool find_side(kvg_api_call *call, const kvg_sight *sight, kvg_bytes key, uint64_t version,
                      uint64_t below, kvg_version *out, kvg_error *err)
{
    kvg_collection *collection = sight->info->collection;
    kvg_versions last;
    *out = (kvg_version){0};
    if (version == 0 &&
        !kvg_versions_list(call->session, collection, key, below, 1, call->arena, &last, err))
        return false;
    if (version == 0 && last.count == 0)
        return true;
    return kvg_version_find(call->session, collection, key,
                            version != 0 ? version : last.items->revision.version, call->arena, out,
                            err);
}

static bool compare_versions(kvg_api_call *call, kvg_error *err)
{
    kvg_sight sight;
    kvg_bytes key;
    uint64_t from_version = 0, to_version = 0;
    kvg_version from, to;
    if (!find_record(call, &sight, &key, err) || !read_version(call, "from", &from_version, err) ||
        !read_version(call, "to", &to_version, err) ||
        !find_side(call, &sight, key, to_version, 0, &to, err) ||
        (to.revision.version == 0 && !kvg_fail(err, KVG_ABSENT, "that record has no versions")) ||
        !find_side(call, &sight, key, from_version, to.revision.version, &from, err))
        return false;
    json_t *before = value_of(&sight, &from), *after = value_of(&sight, &to);
    call->reply = json_pack(
        "{so,sI,so}", "from",
        from.revision.version != 0 ? json_integer((json_int_t)from.revision.version) : json_null(),
        "to", (json_int_t)to.revision.version, "differences", kvg_json_differences(before, after));
    json_decref(before);
    json_decref(after);
    return true;
}

static bool revert_record(kvg_api_call *call, kvg_error *err)
{
    static const char *const MEMBERS[] = {"collection", "key",        "id",      "version",
                                          "at",         "if_version", "comment", NULL};
    kvg_sight sight;
    kvg_version wanted;
    kvg_attribution by = {0};
    kvg_guard guard = {.version = UINT64_MAX};
    if (!kvg_json_check_members(call->body, MEMBERS, err) ||
        !read_comment(call, &by.comment, err) ||
        !kvg_api_query_number(call, "if_version", 0, INT64_MAX, &guard.version, err) ||
        !find_version(call, &sight, &wanted, err))
        return false;
    guard.kind = guard.version != UINT64_MAX ? KVG_GUARD_VERSION : KVG_GUARD_NONE;
    kvg_result result;
    kvg_session_attribute(call->session, &by);
    const bool ok = kvg_revert_record(call->session, sight.info->collection, &wanted, guard,
                                      call->arena, &result, err);
    kvg_session_attribute(call->session, NULL);
    if (!ok &&
        (err->code == KVG_OTHER_VERSION || err->code == KVG_DUPLICATE || err->code == KVG_PROTOCOL))
        err->code = KVG_CONFLICT;
    if (ok)
        call->reply =
            json_pack("{so}", "version",
                      result.record.version != 0 ? json_integer((json_int_t)result.record.version)
                                                 : json_null());
    return ok;
}

/* ---- A collection ---- */

static bool list_changes(kvg_api_call *call, kvg_error *err)
{
    kvg_sight sight;
    uint64_t limit = USUAL_PAGE;
    kvg_revision_search search = {.until_us = UINT64_MAX, .newest_first = true};
    if (!kvg_sight_find(call, &sight, err) || !read_writer(call, &search.writer, err) ||
        !read_time(call, "since", &search.since_us, err) ||
        !read_time(call, "until", &search.until_us, err) ||
        !kvg_sight_read_hex(call, "after", &search.after, err) ||
        !kvg_api_query_number(call, "limit", 1, LARGEST_PAGE, &limit, err))
        return false;
    search.limit = limit;
    kvg_revisions found;
    if (!kvg_revisions_search(call->session, sight.info->collection, &search, call->arena, &found,
                              err))
        return false;
    json_t *changes = json_array();
    for (size_t i = 0; i < found.count; i++) {
        const kvg_revision *at = &found.items[i];
        const kvg_bytes sample =
            at->before.version != 0 || !sight.lens->keys_are_one_way
                ? at->before.value
                : kvg_survey_peek(call->session, sight.info, at->key, call->arena);
        kvg_json_append(&changes, join(show_key(&sight, at->key, sample), show_revision(at, true)));
    }
    call->reply = json_pack("{so,so}", "changes", changes, "next",
                            found.next.size > 0 ? kvg_json_hex(found.next) : json_null());
    return true;
}

static bool erase_history(kvg_api_call *call, kvg_error *err)
{
    static const char *const MEMBERS[] = {"collection", "key", "id", "until", NULL};
    const bool has_key = json_object_get(call->body, "key") || json_object_get(call->body, "id");
    kvg_sight sight;
    kvg_bytes key;
    uint64_t until_us = UINT64_MAX, erased;
    if (!kvg_json_check_members(call->body, MEMBERS, err) || !kvg_sight_find(call, &sight, err) ||
        (has_key && !kvg_sight_read_key(call, &sight, &key, err)) ||
        !read_time(call, "until", &until_us, err))
        return false;
    if (until_us == UINT64_MAX)
        return kvg_fail(err, KVG_INVALID, "give `until`, the time up to which history is erased");
    if (!kvg_revisions_erase(call->session, sight.info->collection, has_key ? &key : NULL, until_us,
                             &erased, err))
        return false;
    call->reply = json_pack("{sI}", "erased", (json_int_t)erased);
    return true;
}

/* ---- All that one user did ---- */

typedef struct {
    kvg_reversal base;
    kvg_collection_walk walk;
    kvg_bytes pattern;
    bool has_any;
    kvg_sight sight;
    json_t *records;
    size_t passed_over;
} sweep;

static void list_reverted(kvg_reversal *reversal, const kvg_reverted *record)
{
    sweep *self = (sweep *)reversal;
    if (json_array_size(self->records) >= LARGEST_PAGE)
        return;
    json_t *outcome = json_pack(
        "{so,ss,sI,so}", "collection", kvg_json_text(self->sight.info->name), "outcome",
        KVG_REVERT_OUTCOME_NAMES[record->outcome], "changes", (json_int_t)record->changes, "reason",
        record->reason != NULL ? kvg_json_text(kvg_text(record->reason->message)) : json_null());
    kvg_json_append(&self->records,
                    join(show_key(&self->sight, record->key, record->value), outcome));
}

static bool sweep_collection(kvg_collection_walk *walk, const kvg_collection_info *info,
                             kvg_error *err)
{
    sweep *self = KVG_CONTAINER(walk, sweep, walk);
    kvg_api_call *call = walk->call;
    if (!kvg_revisions_are_kept(info->collection) ||
        !kvg_pattern_matches(self->pattern, info->name))
        return true;
    self->has_any = true;
    const uint32_t needed = KVG_RIGHT_READ | KVG_RIGHT_WRITE;
    if ((kvg_api_rights(call, info->name) & needed) != needed) {
        self->passed_over++;
        return true;
    }
    return kvg_sight_take(call, info->name, &self->sight, err) &&
           (self->sight.info == NULL ||
            kvg_revert_writer(call->session, info->collection, &self->base, err));
}

static bool sweep_collections(kvg_api_call *call, sweep *self, kvg_bytes pattern, kvg_error *err)
{
    self->pattern = pattern;
    self->walk =
        (kvg_collection_walk){sweep_collection, call, .prefix = kvg_text_cut(&pattern, '*')};
    return kvg_catalog_check_whole(call->session, self->walk.prefix, err) &&
           kvg_collections_walk(&self->walk, err) &&
           (self->has_any ||
            kvg_fail(err, KVG_ABSENT, "no collection that matches %.*s has a history",
                     KVG_PRINT(self->pattern)));
}

static bool revert_user(kvg_api_call *call, kvg_error *err)
{
    static const char *const MEMBERS[] = {"user",        "account", "since",   "until",
                                          "collections", "dry_run", "comment", NULL};
    sweep self = {
        .base = {.since_us = UINT64_MAX, .until_us = UINT64_MAX, .report = list_reverted}};
    kvg_reversal *asked = &self.base;
    kvg_attribution by = {0};
    kvg_bytes pattern;
    if (!kvg_json_check_members(call->body, MEMBERS, err) ||
        !read_writer(call, &asked->writer, err) ||
        !read_time(call, "since", &asked->since_us, err) ||
        !read_time(call, "until", &asked->until_us, err) || !read_comment(call, &by.comment, err) ||
        !kvg_api_parameter(call, "collections", &pattern, err) ||
        !kvg_reversal_check(asked, json_object_get(call->body, "dry_run"),
                            kvg_engine_now_us(kvg_session_engine(call->session)), err))
        return false;

    self.records = json_array();
    kvg_session_attribute(call->session, &by);
    const bool ok =
        sweep_collections(call, &self, pattern.data != NULL ? pattern : KVG_LITERAL("*"), err);
    kvg_session_attribute(call->session, NULL);
    call->reply =
        json_pack("{sb,so,so,so,sI}", "dry_run", asked->dry_run, "until",
                  kvg_json_seconds(asked->until_us), "totals", kvg_reversal_totals(asked),
                  "records", self.records, "denied_collections", (json_int_t)self.passed_over);
    return ok;
}

/* ---- The endpoints ---- */

#define WHILE_ENTERED(endpoint, handler)                                                           \
    bool endpoint(kvg_api_call *call, kvg_error *err)                                              \
    {                                                                                              \
        return kvg_api_while_entered(call, handler, err);                                          \
    }

WHILE_ENTERED(kvg_console_versions, list_versions)
WHILE_ENTERED(kvg_console_version, get_version)
WHILE_ENTERED(kvg_console_diff, compare_versions)
WHILE_ENTERED(kvg_console_revert_record, revert_record)
WHILE_ENTERED(kvg_console_changes, list_changes)
WHILE_ENTERED(kvg_console_erase_history, erase_history)
WHILE_ENTERED(kvg_console_revert_user, revert_user)
