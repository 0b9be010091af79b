#include "protocols/things/model/query.h"

#include "gateway/base/text.h"
#include "gateway/base/time_text.h"
#include "gateway/ir/key.h"

enum { USUAL_LIMIT = 25 };

/* ---- Fields ---- */

/* Any other word is a property, and so is what follows a dot. */
static const struct {
    const char *word;
    kvg_field_kind kind;
} OWN_FIELDS[] = {{"date", KVG_FIELD_DATE},
                  {"saved", KVG_FIELD_SAVED},
                  {"kind", KVG_FIELD_KIND},
                  {"creator", KVG_FIELD_CREATOR}};

static kvg_field field_named(kvg_bytes word)
{
    for (size_t i = 0; i < KVG_COUNT(OWN_FIELDS); i++) {
        if (kvg_bytes_equal(word, kvg_text(OWN_FIELDS[i].word)))
            return (kvg_field){.kind = OWN_FIELDS[i].kind};
    }
    kvg_text_strip_prefix(&word, ".");
    return (kvg_field){KVG_FIELD_PROPERTY, word};
}

static json_t *show_field(kvg_field field)
{
    for (size_t i = 0; i < KVG_COUNT(OWN_FIELDS); i++) {
        if (field.kind == OWN_FIELDS[i].kind)
            return json_string(OWN_FIELDS[i].word);
    }
    const bool is_plain =
        kvg_field_equal(field_named(field.name), (kvg_field){KVG_FIELD_PROPERTY, field.name});
    return json_sprintf("%s%.*s%s", is_plain ? "" : ".", KVG_PRINT(field.name),
                        field.kind == KVG_FIELD_MEMBER ? "[]" : "");
}

/* ---- Conditions ---- */

typedef struct {
    kvg_query *query;
    kvg_arena *arena;
    kvg_error *err;
} reader;

static bool order(const reader *self, const json_t *value, kvg_bytes *out)
{
    kvg_buffer packed = kvg_buffer_in(self->arena), ordered = kvg_buffer_in(self->arena);
    if (!kvg_things_pack(&packed, value, self->err) || !kvg_buffer_finish(&packed, out, self->err))
        return false;
    kvg_things_put_ordered(&ordered, *out);
    return kvg_buffer_finish(&ordered, out, self->err);
}

static bool add_condition(const reader *self, kvg_condition condition)
{
    kvg_query *query = self->query;
    if (query->condition_count == KVG_QUERY_MAX_CONDITIONS)
        return kvg_fail(self->err, KVG_TOO_LARGE, "a query may have %d conditions",
                        KVG_QUERY_MAX_CONDITIONS);
    query->conditions[query->condition_count++] = condition;
    return true;
}

/* With `is_list`, to any member of `given`. */
static bool add_equality(const reader *self, kvg_field field, const json_t *given, bool is_list)
{
    const size_t count = is_list ? json_array_size(given) : 1;
    if (count > KVG_QUERY_MAX_CHOICES)
        return kvg_fail(self->err, KVG_TOO_LARGE, "a condition may list %d values",
                        KVG_QUERY_MAX_CHOICES);
    kvg_range *ranges = KVG_NEW(self->arena, kvg_range, count, self->err);
    for (size_t i = 0; ranges != NULL && i < count; i++) {
        kvg_bytes value;
        if (!order(self, is_list ? json_array_get(given, i) : given, &value) ||
            !kvg_range_of_prefix(value, self->arena, &ranges[i], self->err))
            return false;
    }
    return ranges != NULL && add_condition(self, (kvg_condition){field, ranges, count, true});
}

/* A bound also confines the value to its own type. */
static bool narrow(const reader *self, kvg_range *range, const char *sign, const json_t *bound)
{
    if (!json_is_number(bound) && !json_is_string(bound))
        return kvg_fail(self->err, KVG_INVALID, "%s takes a number or a string", sign);
    if (json_string_length(bound) > KVG_THINGS_ORDERED_BYTES)
        return kvg_fail(self->err, KVG_TOO_LARGE, "the string for %s may have %d bytes", sign,
                        KVG_THINGS_ORDERED_BYTES);
    kvg_bytes value;
    kvg_range equal, wanted;
    if (!order(self, bound, &value) ||
        !kvg_range_of_prefix(value, self->arena, &equal, self->err) ||
        !kvg_range_of_prefix(kvg_bytes_of(value.data, 1), self->arena, &wanted, self->err))
        return false;
    const bool or_equal = sign[2] == 'e';
    if (sign[0] == 'g')
        wanted.begin = or_equal ? equal.begin : equal.end;
    else
        wanted.end = or_equal ? equal.end : equal.begin;
    kvg_range_narrow(range, &wanted);
    return true;
}

static bool read_tests(const reader *self, kvg_bytes name, const json_t *tests)
{
    static const char *const SIGNS[] = {"gt", "gte", "lt", "lte", "eq", "in", "has", NULL};
    enum { BOUND_SIGNS = 4 };
    const kvg_field property = {KVG_FIELD_PROPERTY, name};
    if (!kvg_property_check_name(name, self->err))
        return false;
    if (!json_is_object(tests))
        return add_equality(self, property, tests, false);
    kvg_range *range = KVG_NEW(self->arena, kvg_range, 1, self->err);
    if (range == NULL || !kvg_json_check_members(tests, SIGNS, self->err))
        return false;
    *range = KVG_WHOLE_RANGE;
    for (size_t i = 0; i < BOUND_SIGNS; i++) {
        const json_t *bound = json_object_get(tests, SIGNS[i]);
        if (bound != NULL && !narrow(self, range, SIGNS[i], bound))
            return false;
    }
    const json_t *equal = json_object_get(tests, "eq"), *among = json_object_get(tests, "in"),
                 *member = json_object_get(tests, "has");
    if (among != NULL && !json_is_array(among))
        return kvg_fail(self->err, KVG_INVALID, "`in` takes a list");
    /* With no test at all, it asks that the property be there. */
    return (equal == NULL || add_equality(self, property, equal, false)) &&
           (among == NULL || add_equality(self, property, among, true)) &&
           (member == NULL ||
            add_equality(self, (kvg_field){KVG_FIELD_MEMBER, name}, member, false)) &&
           ((range->endless && json_object_size(tests) > 0) ||
            add_condition(self, (kvg_condition){property, range, 1, false}));
}

static bool read_where(const reader *self, const json_t *where)
{
    const char *name;
    const json_t *tests;
    if (where != NULL && !json_is_object(where))
        return kvg_fail(self->err, KVG_INVALID, "`where` takes an object, such as {\"score\": 3}");
    json_object_foreach((json_t *)where, name, tests)
    {
        if (!read_tests(self, kvg_text(name), tests))
            return kvg_fail(self->err, self->err->code, "where \"%.100s\": %s", name,
                            self->err->message);
    }
    return true;
}

static bool read_own_field(const reader *self, const json_t *given, const char *word)
{
    const json_t *value = json_object_get(given, word);
    bool are_strings = json_is_string(value) || json_is_array(value);
    for (size_t i = 0; i < json_array_size(value); i++)
        are_strings &= json_is_string(json_array_get(value, i));
    return value == NULL ||
           (are_strings
                ? add_equality(self, field_named(kvg_text(word)), value, json_is_array(value))
                : kvg_fail(self->err, KVG_INVALID, "%s takes a string, or a list of them", word));
}

/* ---- A query ---- */

static bool read_paging(const reader *self, const json_t *given)
{
    kvg_query *query = self->query;
    kvg_bytes sort, limit, after;
    if (!kvg_json_member_text(given, "sort", self->arena, &sort, self->err) ||
        !kvg_json_member_text(given, "limit", self->arena, &limit, self->err) ||
        !kvg_json_member_text(given, "after", self->arena, &after, self->err))
        return false;
    query->descending = sort.data == NULL || kvg_text_strip_prefix(&sort, "-");
    query->sort = field_named(sort.data != NULL ? sort : KVG_LITERAL("date"));
    if (!kvg_property_check_name(query->sort.name, self->err))
        return false;
    uint64_t number = USUAL_LIMIT;
    if (limit.data != NULL &&
        (!kvg_text_read_number(limit, &number) || number == 0 || number > KVG_QUERY_MAX_LIMIT))
        return kvg_fail(self->err, KVG_INVALID, "limit takes a number from 1 to %d",
                        KVG_QUERY_MAX_LIMIT);
    query->limit = number;
    kvg_buffer place = kvg_buffer_in(self->arena);
    return after.size < KVG_MAX_KEY_BYTES && kvg_text_put_unhex(&place, after)
               ? kvg_buffer_finish(&place, &query->after, self->err)
               : kvg_fail(self->err, KVG_INVALID, "`after` takes the `next` of the page before");
}

bool kvg_query_read(const json_t *given, kvg_arena *arena, kvg_query *out, kvg_error *err)
{
    static const char *const MEMBERS[] = {"kind", "creator", "where", "since", "until",
                                          "sort", "limit",   "after", NULL};
    *out = (kvg_query){.until_us = INT64_MAX};
    const reader self = {out, arena, err};
    /* Indexes are tried in this order, and the kind is likely to rule out the least. */
    return kvg_json_check_members(given, MEMBERS, err) && read_own_field(&self, given, "creator") &&
           read_where(&self, json_object_get(given, "where")) &&
           read_own_field(&self, given, "kind") &&
           kvg_json_member_time(given, "since", arena, &out->since_us, err) &&
           kvg_json_member_time(given, "until", arena, &out->until_us, err) &&
           read_paging(&self, given);
}

static bool holds(const kvg_condition *condition, const kvg_thing *thing, kvg_buffer *scratch)
{
    kvg_field_walk walk = kvg_field_walk_of(thing, condition->field);
    for (scratch->size = 0; kvg_field_step(&walk, scratch); scratch->size = 0) {
        for (size_t i = 0; i < condition->range_count; i++) {
            if (kvg_range_contains(&condition->ranges[i], kvg_buffer_bytes(scratch)))
                return true;
        }
    }
    return false;
}

bool kvg_query_matches(const kvg_query *query, kvg_bytes name, const kvg_thing *thing,
                       kvg_buffer *place)
{
    if (thing->date_us < query->since_us || thing->date_us > query->until_us)
        return false;
    for (size_t i = 0; i < query->condition_count; i++) {
        if (!holds(&query->conditions[i], thing, place))
            return false;
    }
    place->size = 0;
    kvg_field_walk sorted = kvg_field_walk_of(thing, query->sort);
    if (!kvg_field_step(&sorted, place))
        return false;
    kvg_buffer_put_be64(place, thing->date_us);
    kvg_buffer_put(place, name);
    return true;
}

/* ---- Declared indexes ---- */

static bool read_index(const json_t *given, kvg_arena *arena, kvg_declared_index *out,
                       kvg_error *err)
{
    const json_t *where = json_object_get(given, "where");
    kvg_bytes sort;
    if (!kvg_json_check_members(given, (const char *const[]){"where", "sort", NULL}, err) ||
        !kvg_json_member_text(given, "sort", arena, &sort, err))
        return false;
    kvg_text_strip_prefix(&sort, "-"); /* It is read both ways. */
    *out =
        (kvg_declared_index){.field_count = json_array_size(where),
                             .sort = field_named(sort.data != NULL ? sort : KVG_LITERAL("date"))};
    bool ok = out->field_count > 0 && out->field_count <= KVG_THINGS_MAX_DECLARED_FIELDS;
    size_t lists = 0;
    for (size_t i = 0; ok && i < out->field_count; i++) {
        const json_t *item = json_array_get(where, i);
        kvg_bytes word = kvg_bytes_of(json_string_value(item), json_string_length(item));
        const bool is_list = kvg_text_strip_suffix(&word, "[]");
        kvg_field *field = &out->fields[i];
        *field = field_named(word);
        ok = json_is_string(item) && field->kind != KVG_FIELD_DATE &&
             field->kind != KVG_FIELD_SAVED && field->name.size <= KVG_THINGS_MAX_LABEL_BYTES &&
             (!is_list || (field->kind == KVG_FIELD_PROPERTY && ++lists == 1));
        if (is_list)
            field->kind = KVG_FIELD_MEMBER;
    }
    return (ok && out->sort.name.size <= KVG_THINGS_MAX_LABEL_BYTES) ||
           kvg_fail(
               err, KVG_INVALID,
               "an index is such as {\"where\": [\"kind\", \"tags[]\"], \"sort\": \"score\"}: "
               "`where` has 1 to %d of kind, creator and the properties, of which one may be a "
               "list",
               KVG_THINGS_MAX_DECLARED_FIELDS);
}

bool kvg_indexes_read(const json_t *given, kvg_arena *arena, kvg_bytes *out, kvg_error *err)
{
    const size_t count = json_array_size(given);
    if (!json_is_array(given) || count > KVG_THINGS_MAX_DECLARED)
        return kvg_fail(err, KVG_INVALID, "`indexes` takes a list of at most %d",
                        KVG_THINGS_MAX_DECLARED);
    kvg_buffer definition = kvg_buffer_in(arena);
    if (count > 0)
        kvg_mp_put_array(&definition, count);
    for (size_t i = 0; i < count; i++) {
        kvg_declared_index index;
        if (!read_index(json_array_get(given, i), arena, &index, err))
            return false;
        kvg_declared_index_put(&definition, &index);
    }
    return kvg_buffer_finish(&definition, out, err);
}

json_t *kvg_indexes_show(const kvg_things_schema *schema)
{
    json_t *all = json_array();
    for (size_t i = 0; schema != NULL && i < schema->count; i++) {
        const kvg_declared_index *index = &schema->indexes[i];
        json_t *where = json_array();
        for (size_t at = 0; at < index->field_count; at++)
            kvg_json_append(&where, show_field(index->fields[at]));
        kvg_json_append(&all,
                        json_pack("{so,so}", "where", where, "sort", show_field(index->sort)));
    }
    return all;
}
