/* The functions that fetch the object which their input names: those of map and link phases. */
#include "gateway/base/msgpack.h"
#include "protocols/riak/mapreduce/function.h"
#include "protocols/riak/wire/term_codec.h"

typedef struct {
    kvg_riak_term input;
    kvg_riak_target target;
    kvg_riak_object object;
} fetched;

static bool fetch(kvg_riak_stage *stage, kvg_riak_term input, fetched *out)
{
    out->input = input;
    if (!kvg_riak_target_read(input, &out->target))
        return kvg_riak_stage_fail(stage, input, "the input is not a bucket and a key");
    const kvg_riak_type *type;
    kvg_riak_bucket bucket;
    return kvg_riak_stage_find_type(stage, out->target.type, &type) &&
           kvg_riak_follow(stage->client, type, out->target.bucket, out->target.key, stage->arena,
                           &bucket, &out->object, stage->err);
}

static bool give_all(kvg_riak_stage *stage, kvg_riak_term list)
{
    return kvg_riak_stage_give_run(
        stage, &(kvg_buffer){.data = (uint8_t *)list.body.data, .size = list.body.size});
}

static bool give_not_found(kvg_riak_stage *stage)
{
    kvg_buffer result = kvg_buffer_in(stage->arena);
    kvg_riak_term_put_pair(&result, KVG_RIAK_ATOM_OF("error"), KVG_RIAK_ATOM_OF("notfound"));
    return kvg_riak_stage_give_run(stage, &result);
}

/* {"sub": [...]}, which Erlang writes as {struct, [{<<"sub">>, [...]}]}. */
static kvg_riak_term substitutes_in(kvg_riak_term argument)
{
    kvg_riak_term parts[2];
    kvg_riak_term_split(argument, parts, KVG_COUNT(parts));
    return kvg_riak_term_member(argument.kind == KVG_RIAK_TUPLE ? parts[1] : argument, "sub");
}

static bool give_for_missing(kvg_riak_stage *stage, const fetched *missing)
{
    const kvg_riak_term argument = stage->phase->argument;
    const kvg_riak_term data = missing->target.data;
    if (kvg_riak_term_is(argument, "include_notfound"))
        return give_not_found(stage);
    if (kvg_riak_term_is(argument, "include_keydata"))
        return kvg_riak_stage_give(
            stage, data.kind != KVG_RIAK_NO_TERM ? data : KVG_RIAK_ATOM_OF("undefined"));
    if (substitutes_in(argument).kind == KVG_RIAK_LIST)
        return give_all(stage, substitutes_in(argument));
    return stage->inputs_are_listed || kvg_riak_term_is(argument, "filter_notfound") ||
           kvg_riak_stage_fail(stage, missing->input,
                               "not found; give the phase the arg filter_notfound to pass over it");
}

static bool give_value(kvg_riak_stage *stage, kvg_riak_term input, bool as_list)
{
    fetched found;
    if (!fetch(stage, input, &found))
        return false;
    if (!kvg_riak_object_is_live(&found.object))
        return give_for_missing(stage, &found);
    if (found.object.count > 1)
        return kvg_riak_stage_fail(stage, input, "the object has siblings");
    const kvg_bytes value = found.object.siblings[0].content.value;
    if (!as_list)
        return kvg_riak_stage_give(stage, kvg_riak_text_of(value));
    kvg_riak_term list;
    const bool read = kvg_riak_term_from_erlang(value, stage->arena, &list, stage->err) ||
                      kvg_riak_term_from_json(value, stage->arena, &list, stage->err);
    if (read && list.kind == KVG_RIAK_LIST)
        return give_all(stage, list);
    return (read || stage->err->code == KVG_INVALID) &&
           kvg_riak_stage_fail(stage, input, "the value is not a list");
}

static bool map_value(kvg_riak_stage *stage, kvg_riak_term input)
{
    return give_value(stage, input, false);
}

static bool map_value_list(kvg_riak_stage *stage, kvg_riak_term input)
{
    return give_value(stage, input, true);
}

/* ---- A whole object, as Riak showed one to JavaScript ---- */

typedef struct {
    size_t pair, value;
} member;

static member begin_member(kvg_buffer *out, const char *name, kvg_riak_term_kind kind)
{
    const size_t pair = kvg_riak_term_begin(out, KVG_RIAK_TUPLE);
    kvg_riak_term_put(out, kvg_riak_text_of(kvg_text(name)));
    return (member){pair, kvg_riak_term_begin(out, kind)};
}

static void end_member(kvg_buffer *out, member begun)
{
    kvg_riak_term_end(out, begun.value);
    kvg_riak_term_end(out, begun.pair);
}

static void put_text(kvg_buffer *out, const char *name, kvg_bytes text)
{
    kvg_riak_term_put_pair(out, kvg_riak_text_of(kvg_text(name)), kvg_riak_text_of(text));
}

/* Each `width` items of the run become a list, since a name may come more than once. */
static void put_rows(kvg_buffer *out, const char *name, kvg_bytes run, size_t width)
{
    const member rows = begin_member(out, name, KVG_RIAK_LIST);
    for (kvg_bytes item; kvg_mp_read_bin(&run, &item);) {
        const size_t row = kvg_riak_term_begin(out, KVG_RIAK_LIST);
        kvg_riak_term_put(out, kvg_riak_text_of(item));
        for (size_t i = 1; i < width && kvg_mp_read_bin(&run, &item); i++)
            kvg_riak_term_put(out, kvg_riak_text_of(item));
        kvg_riak_term_end(out, row);
    }
    end_member(out, rows);
}

static void put_sibling(kvg_buffer *out, const kvg_riak_sibling *sibling)
{
    const kvg_riak_content *content = &sibling->content;
    const size_t start = kvg_riak_term_begin(out, KVG_RIAK_OBJECT);
    const member metadata = begin_member(out, "metadata", KVG_RIAK_OBJECT);
    put_text(out, content->deleted ? "X-Riak-Deleted" : "content-type",
             content->deleted ? KVG_LITERAL("true") : content->type);
    const member vtag = begin_member(out, "X-Riak-VTag", KVG_RIAK_BINARY);
    kvg_riak_put_vtag(out, sibling);
    end_member(out, vtag);
    put_rows(out, "X-Riak-Meta", content->metadata, 2);
    put_rows(out, "index", content->indexes, 2);
    put_rows(out, "Links", content->links, 3);
    end_member(out, metadata);
    put_text(out, "data", content->value);
    kvg_riak_term_end(out, start);
}

static bool map_identity(kvg_riak_stage *stage, kvg_riak_term input)
{
    fetched found;
    if (!fetch(stage, input, &found))
        return false;
    if (!kvg_riak_object_is_live(&found.object))
        return stage->inputs_are_listed || give_not_found(stage);
    kvg_buffer out = kvg_buffer_in(stage->arena);
    const size_t start = kvg_riak_term_begin(&out, KVG_RIAK_OBJECT);
    put_text(&out, "bucket_type",
             found.target.type.size > 0 ? found.target.type : KVG_RIAK_DEFAULT_TYPE);
    put_text(&out, "bucket", found.target.bucket);
    put_text(&out, "key", found.target.key);
    const member clock = begin_member(&out, "vclock", KVG_RIAK_BINARY);
    kvg_riak_clock_put_base64(&out, found.object.clock, found.object.token, stage->arena);
    end_member(&out, clock);
    const member values = begin_member(&out, "values", KVG_RIAK_LIST);
    for (size_t i = 0; i < found.object.count; i++)
        put_sibling(&out, &found.object.siblings[i]);
    end_member(&out, values);
    kvg_riak_term_end(&out, start);
    return kvg_riak_stage_give_run(stage, &out);
}

const kvg_riak_function kvg_riak_map_functions[] = {
    {"map_identity", map_identity, NULL},
    {"map_object_value", map_value, NULL},
    {"map_object_value_list", map_value_list, NULL},
    {0},
};

/* Links lead to untyped buckets, and each gives its tag as the key's data. */
static bool follow_links(kvg_riak_stage *stage, kvg_riak_term input)
{
    fetched found;
    kvg_riak_link *links;
    size_t count;
    if (!fetch(stage, input, &found) ||
        !kvg_riak_object_links(&found.object, stage->phase->bucket, stage->phase->tag, stage->arena,
                               &links, &count, stage->err))
        return false;
    kvg_buffer results = kvg_buffer_in(stage->arena);
    for (size_t i = 0; i < count; i++)
        kvg_riak_target_put_list(&results,
                                 &(kvg_riak_target){.bucket = links[i].bucket,
                                                    .key = links[i].key,
                                                    .data = kvg_riak_text_of(links[i].tag)});
    return kvg_riak_stage_give_run(stage, &results);
}

const kvg_riak_function kvg_riak_link_function = {"link", follow_links, NULL};

bool kvg_riak_function_reads(const kvg_riak_function *function)
{
    const kvg_riak_function *map = kvg_riak_map_functions;
    while (map->name != NULL && map != function)
        map++;
    return map == function || function == &kvg_riak_link_function;
}
