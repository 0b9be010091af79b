#include "protocols/riak/model/index.h"

#include <ctype.h>
#include <stdlib.h>

#include "gateway/base/msgpack.h"
#include "gateway/base/text.h"
#include "gateway/ir/key.h"
#include "protocols/riak/model/facet.h"
#include "protocols/riak/model/integer.h"
#include "protocols/riak/model/object.h"

bool kvg_riak_index_name(kvg_bytes given, kvg_arena *arena, kvg_bytes *out, kvg_error *err)
{
    uint8_t *lower = kvg_arena_alloc(arena, given.size, err);
    for (size_t i = 0; lower != NULL && i < given.size; i++)
        lower[i] = (uint8_t)tolower(given.data[i]);
    *out = kvg_bytes_of(lower, given.size);
    return lower != NULL;
}

bool kvg_riak_index_is_integer(kvg_bytes name)
{
    return kvg_text_strip_suffix(&name, "_int");
}

bool kvg_riak_entry_check(kvg_riak_entry *entry, kvg_arena *arena, kvg_error *err)
{
    kvg_bytes name = entry->name;
    if (!kvg_riak_index_is_integer(name))
        return kvg_text_strip_suffix(&name, "_bin") ||
               kvg_fail(err, KVG_INVALID, "Unknown field type for field: '%.*s'.",
                        KVG_PRINT(entry->name));
    if (kvg_riak_integer_read(entry->value, arena, &entry->value, err))
        return true;
    return err->code == KVG_INVALID &&
           kvg_fail(err, KVG_INVALID, "Could not parse field '%.*s', value '%.*s'.",
                    KVG_PRINT(entry->name), KVG_PRINT(entry->value));
}

static int compare_entries(const void *left, const void *right)
{
    const kvg_riak_entry *a = left;
    const kvg_riak_entry *b = right;
    const int order = kvg_bytes_compare(a->name, b->name);
    return order != 0 ? order : kvg_bytes_compare(a->value, b->value);
}

bool kvg_riak_index_pack(kvg_riak_entry *entries, size_t count, kvg_arena *arena, kvg_bytes *out,
                         kvg_error *err)
{
    /* Judged first, as a long name with many short values would multiply. */
    size_t size = 0;
    for (size_t i = 0; i < count; i++)
        size += entries[i].name.size + entries[i].value.size;
    if (count > KVG_MAX_TERMS || size > KVG_RIAK_MAX_VALUE_BYTES)
        return kvg_fail(err, KVG_TOO_LARGE,
                        "an object may have %d index entries, of %d bytes in all", KVG_MAX_TERMS,
                        KVG_RIAK_MAX_VALUE_BYTES);
    for (size_t i = 0; i < count; i++)
        if (!kvg_riak_entry_check(&entries[i], arena, err))
            return false;
    if (count > 1)
        qsort(entries, count, sizeof *entries, compare_entries);
    kvg_buffer packed = kvg_buffer_in(arena);
    for (size_t i = 0; i < count; i++) {
        if (i > 0 && compare_entries(&entries[i - 1], &entries[i]) == 0)
            continue;
        kvg_mp_put_bin(&packed, entries[i].name);
        kvg_mp_put_bin(&packed, entries[i].value);
    }
    return kvg_buffer_finish(&packed, out, err);
}

static bool make_term(kvg_riak_entry entry, kvg_arena *arena, kvg_bytes *out, kvg_error *err)
{
    kvg_buffer term = kvg_buffer_in(arena);
    kvg_key_put_bytes(&term, entry.name);
    if (kvg_riak_index_is_integer(entry.name))
        kvg_riak_integer_put_key(&term, entry.value);
    else
        kvg_key_put_bytes(&term, entry.value);
    return kvg_buffer_finish(&term, out, err);
}

bool kvg_riak_index_range(kvg_riak_entry first, kvg_riak_entry last, kvg_arena *arena,
                          kvg_range *out, kvg_error *err)
{
    kvg_bytes last_term;
    return make_term(last, arena, &last_term, err) &&
           kvg_range_of_prefix(last_term, arena, out, err) &&
           make_term(first, arena, &out->begin, err);
}

bool kvg_riak_index_value(kvg_bytes name, kvg_bytes position, kvg_arena *arena, kvg_bytes *out,
                          kvg_error *err)
{
    kvg_buffer value = kvg_buffer_in(arena);
    bool valid = kvg_key_read_bytes(&position, &value);
    value.size = 0;
    valid = valid && (kvg_riak_index_is_integer(name) ? kvg_riak_integer_read_key(&position, &value)
                                                      : kvg_key_read_bytes(&position, &value));
    return kvg_buffer_finish(&value, out, err) &&
           (valid || kvg_fail(err, KVG_CORRUPT, "a stored index term is malformed"));
}

static bool add_terms(const kvg_schema *schema, kvg_bytes key, kvg_bytes value, kvg_terms *terms,
                      kvg_error *err)
{
    kvg_riak_object object;
    if (!kvg_riak_object_read(value, terms->arena, &object, err))
        return false;
    for (size_t i = 0; i < object.count; i++) {
        kvg_bytes rest = object.siblings[i].content.indexes;
        kvg_riak_entry entry;
        while (kvg_mp_read_bin(&rest, &entry.name) && kvg_mp_read_bin(&rest, &entry.value)) {
            kvg_term term = {.index = KVG_RIAK_INDEX};
            if (!make_term(entry, terms->arena, &term.bytes, err) ||
                !kvg_terms_add(terms, term, err))
                return false;
        }
    }
    return true;
}

static bool is_tombstone(kvg_bytes value, kvg_arena *arena)
{
    kvg_riak_object object;
    kvg_error is_damaged;
    return kvg_riak_object_read(value, arena, &object, &is_damaged) &&
           !kvg_riak_object_is_live(&object);
}

/* The siblings get new dots, under the present clock, so that no client's context covers them. */
static bool restore(kvg_restoration *made, kvg_error *err)
{
    kvg_riak_object wanted, object = {0};
    if (!kvg_riak_object_read(made->value, made->arena, &wanted, err) ||
        (made->current.size > 0 && !kvg_riak_object_read(made->current, made->arena, &object, err)))
        return false;
    object.count = 0;
    kvg_edit_call call = {.key = made->key, .now_us = made->now_us, .arena = made->arena};
    for (size_t i = 0; i < wanted.count; i++) {
        if (!wanted.siblings[i].content.deleted &&
            (!kvg_riak_object_store(&object, &wanted.siblings[i].content, &call, err) ||
             !kvg_riak_object_read(call.value, made->arena, &object, err)))
            return false;
    }
    made->value = call.value;
    return true;
}

const kvg_model kvg_riak_model = {.name = "riak",
                                  .index = add_terms,
                                  .is_tombstone = is_tombstone,
                                  .restore = restore,
                                  .facet = &kvg_riak_facet};
