#include "gateway/config/document.h"

#include <errno.h>
#include <search.h>
#include <stdio.h>
#include <yaml.h>

#include "gateway/base/buffer.h"
#include "gateway/config/environment.h"
#include "gateway/config/syntax_error.h"

/* What a value comes to with its aliases written out. The tree shares what they name, but whoever
 * walks it pays for every use. */
typedef struct {
    size_t values;
    size_t text_bytes;
} bulk;

/* The entries of tsearch's trees start with the name that they are found by. */
typedef struct {
    const char *name;
    kvg_setting value;
    bulk bulk;
    size_t height; /* Levels of lists and maps in it. */
} anchor;

typedef struct {
    const char *name;
    uint32_t line;
} seen_key;

typedef struct {
    const char *file;
    kvg_bytes text;
    kvg_arena *arena;
    kvg_error *err;
    yaml_parser_t parser;
    yaml_event_t event; /* The one being looked at. */
    void *anchors;
    bulk bulk;      /* Of all that has been read. */
    size_t deepest; /* The deepest level reached within the value being read. */
} reader;

typedef struct {
    kvg_setting *items;
    size_t count;
    void *keys; /* A map's, as seen_key. */
} members;

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static void leave_in_arena(void *entry)
{
}

static bool advance(reader *r)
{
    yaml_event_delete(&r->event);
    if (yaml_parser_parse(&r->parser, &r->event))
        return true;
    kvg_syntax_error(&r->parser, r->file, r->text, r->err);
    return false;
}

static kvg_setting setting_here(const reader *r, kvg_setting_kind kind)
{
    return (kvg_setting){.kind = kind,
                         .file = r->file,
                         .line = (uint32_t)r->event.start_mark.line + 1,
                         .column = (uint32_t)r->event.start_mark.column + 1};
}

static bool charge(reader *r, const kvg_setting *at, bulk added, size_t depth)
{
    r->bulk.values += added.values;
    r->bulk.text_bytes += added.text_bytes;
    r->deepest = KVG_MAX(r->deepest, depth);
    if (depth > KVG_DOCUMENT_MAX_DEPTH)
        return kvg_setting_fail(at, r->err, "lists and maps are nested more than %d deep",
                                KVG_DOCUMENT_MAX_DEPTH);
    if (r->bulk.values > KVG_DOCUMENT_MAX_VALUES)
        return kvg_setting_fail(at, r->err,
                                "with its aliases written out, the file has more than %d values",
                                KVG_DOCUMENT_MAX_VALUES);
    if (r->bulk.text_bytes > KVG_DOCUMENT_MAX_TEXT_BYTES)
        return kvg_setting_fail(
            at, r->err, "with its aliases and variables written out, the file is over %d MiB",
            KVG_DOCUMENT_MAX_TEXT_BYTES >> 20);
    return true;
}

static bool is_one_of(const char *text, const char *const *words)
{
    while (*words != NULL && strcmp(text, *words) != 0)
        words++;
    return *words != NULL;
}

/* A setting's reader decides its type, so these tags have nothing to add, and any other would. */
static bool check_tag(reader *r, const kvg_setting *at, const yaml_char_t *tag)
{
    static const char *const PLAIN_TAGS[] = {YAML_STR_TAG,  YAML_INT_TAG, YAML_FLOAT_TAG,
                                             YAML_BOOL_TAG, YAML_SEQ_TAG, YAML_MAP_TAG,
                                             NULL};
    return tag == NULL || is_one_of((const char *)tag, PLAIN_TAGS) ||
           kvg_setting_fail(at, r->err,
                            "YAML tags are not supported; put quotes around a value that starts "
                            "with !");
}

static bool read_scalar(reader *r, size_t depth, kvg_setting *out)
{
    static const char *const NOTHING[] = {"", "~", "null", "Null", "NULL", NULL};
    const char *written = (const char *)r->event.data.scalar.value;
    *out = setting_here(r, KVG_SETTING_SCALAR);
    out->quoted = !r->event.data.scalar.plain_implicit;
    if (!check_tag(r, out, r->event.data.scalar.tag))
        return false;
    if (strlen(written) != r->event.data.scalar.length)
        return kvg_setting_fail(out, r->err, "a value cannot hold a NUL character");
    if (!out->quoted && !kvg_syntax_check_lookalikes(out, kvg_text(written), r->err))
        return false;
    if (!out->quoted && is_one_of(written, NOTHING)) {
        out->kind = KVG_SETTING_EMPTY;
        return charge(r, out, (bulk){.values = 1}, depth);
    }
    const char *text;
    if (!kvg_environment_expand(out, written, KVG_DOCUMENT_MAX_TEXT_BYTES, r->arena, &text, r->err))
        return false;
    out->text = text;
    if (strcmp(text, written) != 0 &&
        (out->unexpanded = kvg_arena_printf(r->arena, r->err, "%s", written)) == NULL)
        return false;
    return charge(r, out, (bulk){1, strlen(text)}, depth);
}

static bool read_alias(reader *r, size_t depth, kvg_setting *out)
{
    const char *name = (const char *)r->event.data.alias.anchor;
    const kvg_setting here = setting_here(r, KVG_SETTING_EMPTY);
    anchor *const *found = tfind(&name, &r->anchors, compare_names);
    if (found == NULL)
        return kvg_setting_fail(
            &here, r->err, "this alias names no anchor (&) that ends above it; " KVG_STAR_HINT);
    *out = (*found)->value;
    return charge(r, &here, (*found)->bulk, depth + (*found)->height);
}

static bool append(reader *r, members *to, kvg_setting item)
{
    kvg_setting *items = kvg_arena_extend(r->arena, to->items, to->count, sizeof item, r->err);
    if (items == NULL)
        return false;
    items[to->count++] = item;
    to->items = items;
    return true;
}

/* Notes the key, unless the map has it: *earlier is then its line, and otherwise 0. */
static bool claim_key(reader *r, members *map, const kvg_setting *key, uint32_t *earlier)
{
    seen_key *entry = KVG_NEW(r->arena, seen_key, 1, r->err);
    if (entry == NULL)
        return false;
    *entry = (seen_key){key->text, key->line};
    seen_key *const *found = tsearch(entry, &map->keys, compare_names);
    if (found == NULL)
        return kvg_fail_memory(r->err);
    *earlier = *found == entry ? 0 : (*found)->line;
    return true;
}

/* Adds the members of `merged`, a map or a list of maps, whose keys `map` does not have yet. */
static bool merge(reader *r, members *map, const kvg_setting *merged)
{
    const bool several = merged->kind == KVG_SETTING_LIST;
    for (size_t i = 0; i < (several ? merged->count : 1); i++) {
        const kvg_setting *source = several ? &merged->items[i] : merged;
        if (source->kind != KVG_SETTING_MAP)
            return kvg_setting_fail(merged->key, r->err, "<< merges a map, or a list of maps");
        for (size_t j = 0; j < source->count; j++) {
            uint32_t earlier;
            if (!claim_key(r, map, source->items[j].key, &earlier) ||
                (earlier == 0 && !append(r, map, source->items[j])))
                return false;
        }
    }
    return true;
}

static bool read_value(reader *r, size_t depth, kvg_setting *out);

static bool read_items(reader *r, size_t depth, members *list)
{
    while (advance(r)) {
        if (r->event.type == YAML_SEQUENCE_END_EVENT)
            return true;
        kvg_setting item;
        if (!read_value(r, depth, &item) || !append(r, list, item))
            return false;
    }
    return false;
}

static bool read_pairs(reader *r, size_t depth, members *map)
{
    kvg_setting merged = {0};
    while (advance(r)) {
        if (r->event.type == YAML_MAPPING_END_EVENT)
            return merged.key == NULL || merge(r, map, &merged);

        kvg_setting *key = KVG_NEW(r->arena, kvg_setting, 1, r->err);
        if (key == NULL || !read_value(r, depth, key))
            return false;
        if (key->kind != KVG_SETTING_SCALAR)
            return kvg_setting_fail(key, r->err,
                                    "a key must be text; put quotes around one that is null or "
                                    "starts with [ or {");
        uint32_t earlier;
        if (!claim_key(r, map, key, &earlier))
            return false;
        if (earlier != 0)
            return kvg_setting_fail(key, r->err, "duplicate key \"%.80s\"; it is also on line %u",
                                    key->text, earlier);

        kvg_setting value;
        if (!advance(r) || !read_value(r, depth, &value))
            return false;
        value.key = key;
        if (!key->quoted && strcmp(key->text, "<<") == 0)
            merged = value;
        else if (!append(r, map, value))
            return false;
    }
    return false;
}

static bool read_collection(reader *r, size_t depth, kvg_setting *out)
{
    const bool is_map = r->event.type == YAML_MAPPING_START_EVENT;
    *out = setting_here(r, is_map ? KVG_SETTING_MAP : KVG_SETTING_LIST);
    if (!check_tag(r, out,
                   is_map ? r->event.data.mapping_start.tag : r->event.data.sequence_start.tag) ||
        !charge(r, out, (bulk){.values = 1}, depth + 1))
        return false;
    members found = {0};
    const bool ok = is_map ? read_pairs(r, depth + 1, &found) : read_items(r, depth + 1, &found);
    tdestroy(found.keys, leave_in_arena);
    out->items = found.items;
    out->count = found.count;
    return ok;
}

/* Reads the value that starts at the current event, inside `depth` lists and maps. */
static bool read_value(reader *r, size_t depth, kvg_setting *out)
{
    const yaml_event_t *event = &r->event;
    if (event->type == YAML_ALIAS_EVENT)
        return read_alias(r, depth, out);

    const bool is_scalar = event->type == YAML_SCALAR_EVENT;
    bool (*const read)(reader *, size_t, kvg_setting *) = is_scalar ? read_scalar : read_collection;
    const yaml_char_t *name = is_scalar ? event->data.scalar.anchor
                              : event->type == YAML_MAPPING_START_EVENT
                                  ? event->data.mapping_start.anchor
                                  : event->data.sequence_start.anchor;
    if (name == NULL)
        return read(r, depth, out);

    anchor *named = KVG_NEW(r->arena, anchor, 1, r->err);
    if (named == NULL || (named->name = kvg_arena_printf(r->arena, r->err, "%s", name)) == NULL)
        return false;
    const bulk before = r->bulk;
    const size_t deepest_before = r->deepest;
    r->deepest = depth;
    if (!read(r, depth, out))
        return false;
    named->value = *out;
    named->bulk = (bulk){r->bulk.values - before.values, r->bulk.text_bytes - before.text_bytes};
    named->height = r->deepest - depth;
    r->deepest = KVG_MAX(r->deepest, deepest_before);

    /* The name counts only from here, so no value can contain itself. */
    anchor **slot = tsearch(named, &r->anchors, compare_names);
    if (slot == NULL)
        return kvg_fail_memory(r->err);
    *slot = named;
    return true;
}

/* Empty documents are skipped: a stray `---` at either end of the file makes one. */
static bool read_stream(reader *r, kvg_setting *root)
{
    *root = setting_here(r, KVG_SETTING_EMPTY);
    while (advance(r)) {
        if (r->event.type == YAML_STREAM_END_EVENT)
            return true;
        if (r->event.type != YAML_DOCUMENT_START_EVENT)
            continue;
        const kvg_setting start = setting_here(r, KVG_SETTING_EMPTY);
        kvg_setting document;
        if (!advance(r) || !read_value(r, 0, &document))
            return false;
        if (document.kind == KVG_SETTING_EMPTY)
            continue;
        if (root->kind != KVG_SETTING_EMPTY)
            return kvg_setting_fail(&start, r->err,
                                    "a second YAML document starts here; remove the --- line");
        *root = document;
    }
    return false;
}

bool kvg_document_parse(const char *file, kvg_bytes text, kvg_arena *arena, const kvg_setting **out,
                        kvg_error *err)
{
    reader r = {.file = kvg_arena_printf(arena, err, "%s", file),
                .text = text.size > 0 ? text : KVG_LITERAL(""), /* libyaml refuses NULL. */
                .arena = arena,
                .err = err};
    kvg_setting *root = KVG_NEW(arena, kvg_setting, 1, err);
    if (r.file == NULL || root == NULL || !yaml_parser_initialize(&r.parser))
        return kvg_fail_memory(err);
    yaml_parser_set_input_string(&r.parser, r.text.data, r.text.size);
    const bool ok = read_stream(&r, root);
    yaml_event_delete(&r.event);
    yaml_parser_delete(&r.parser);
    tdestroy(r.anchors, leave_in_arena);
    *out = root;
    return ok;
}

bool kvg_document_read(const char *file, kvg_arena *arena, const kvg_setting **out, kvg_error *err)
{
    FILE *stream = fopen(file, "rbe");
    if (stream == NULL)
        return kvg_fail_system(err, errno, "cannot open %s", file);

    /* A pipe has no size to ask for. Pages that the text does not reach are never touched. */
    kvg_buffer text = {0};
    uint8_t *room = kvg_buffer_reserve(&text, KVG_DOCUMENT_MAX_FILE_BYTES + 1);
    if (room != NULL)
        text.size = fread(room, 1, KVG_DOCUMENT_MAX_FILE_BYTES + 1, stream);

    bool ok;
    if (room == NULL)
        ok = kvg_fail_memory(err);
    else if (ferror(stream))
        ok = kvg_fail_system(err, errno, "cannot read %s", file);
    else if (text.size > KVG_DOCUMENT_MAX_FILE_BYTES)
        ok = kvg_fail(err, KVG_TOO_LARGE, "%s is over the %d MiB that a configuration may be", file,
                      KVG_DOCUMENT_MAX_FILE_BYTES >> 20);
    else
        ok = kvg_document_parse(file, kvg_buffer_bytes(&text), arena, out, err);
    kvg_buffer_free(&text);
    fclose(stream);
    return ok;
}
