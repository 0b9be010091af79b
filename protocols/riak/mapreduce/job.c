/* Reading a job. Its parts, in JSON and in Erlang:
 *
 *   inputs  "B" or ["T", "B"]                                 B or {T, B}
 *           [target, ...]                                     the same
 *           {"bucket", "key_filters"}                         {Bucket, Filters}
 *           {"bucket", "index", "key" or "start" and "end"}   {index, Bucket, Index, First[, Last]}
 *   phase   {"map" or "reduce": {"language", "module",        {map or reduce,
 *                                "function", "arg", "keep"}}   {modfun, Module, Function}, Arg,
 * Keep}
 *           {"link": {"bucket", "tag", "keep"}}               {link, Bucket, Tag, Keep} */
#include "protocols/riak/mapreduce/function.h"
#include "protocols/riak/wire/term_codec.h"

typedef struct {
    kvg_riak_job *job;
    kvg_arena *arena;
    kvg_error *err;
} reading;

static bool is_given(kvg_riak_term term)
{
    return term.kind != KVG_RIAK_NO_TERM;
}

static bool fail_format(const reading *r, const char *what, kvg_riak_term term)
{
    kvg_buffer text = kvg_buffer_in(r->arena);
    kvg_riak_term_to_json(&text, term);
    return kvg_fail(r->err, KVG_INVALID, "Unrecognized format of %s: %.*s", what,
                    KVG_PRINT(kvg_buffer_bytes(&text)));
}

/* ---- Inputs ---- */

static bool is_index_value(kvg_riak_term term)
{
    return term.kind == KVG_RIAK_BINARY || term.kind == KVG_RIAK_INTEGER;
}

typedef struct {
    kvg_riak_term bucket, filters;
    bool searches, calls_code;
} source;

static source read_json_source(kvg_riak_job *job, kvg_riak_term inputs)
{
    const kvg_riak_term equal = kvg_riak_term_member(inputs, "key");
    job->index = kvg_riak_term_member(inputs, "index");
    job->first = is_given(equal) ? equal : kvg_riak_term_member(inputs, "start");
    job->last = is_given(equal) ? equal : kvg_riak_term_member(inputs, "end");
    const kvg_riak_term module = kvg_riak_term_member(inputs, "module");
    return (source){.bucket = kvg_riak_term_member(inputs, "bucket"),
                    .filters = kvg_riak_term_member(inputs, "key_filters"),
                    .searches = is_given(kvg_riak_term_member(inputs, "query")) ||
                                kvg_riak_term_is(module, "yokozuna") ||
                                kvg_riak_term_is(module, "riak_search"),
                    .calls_code = is_given(module)};
}

static source read_erlang_source(kvg_riak_job *job, kvg_riak_term inputs)
{
    kvg_riak_term parts[5];
    const size_t count = kvg_riak_term_split(inputs, parts, KVG_COUNT(parts));
    if (parts[0].kind != KVG_RIAK_ATOM)
        return count == 2 ? (source){.bucket = parts[0], .filters = parts[1]} : (source){0};
    if (!kvg_riak_term_is(parts[0], "index"))
        return (source){.searches = kvg_riak_term_is(parts[0], "search"),
                        .calls_code = kvg_riak_term_is(parts[0], "modfun")};
    job->index = parts[2];
    job->first = parts[3];
    job->last = is_given(parts[4]) ? parts[4] : parts[3];
    return (source){.bucket = parts[1]};
}

static bool read_inputs(const reading *r, kvg_riak_term inputs)
{
    static const char WHAT[] = "the \"inputs\" field";
    kvg_riak_job *job = r->job;
    if (kvg_riak_target_read_bucket(inputs, &job->source))
        return true;
    if (inputs.kind == KVG_RIAK_LIST) {
        job->targets = inputs;
        if (inputs.body.size == 0)
            return kvg_fail(r->err, KVG_INVALID, "No inputs were given.");
        for (kvg_riak_term target; kvg_riak_term_next(&inputs.body, &target);)
            if (!kvg_riak_target_read(target, &(kvg_riak_target){0}))
                return fail_format(r, WHAT, target);
        return true;
    }
    const source from =
        (inputs.kind == KVG_RIAK_TUPLE ? read_erlang_source : read_json_source)(job, inputs);
    if (from.searches)
        return kvg_fail(r->err, KVG_UNSUPPORTED, "search is not implemented, as in Riak 3");
    if (from.calls_code)
        return kvg_fail(r->err, KVG_UNSUPPORTED,
                        "inputs from an Erlang function are not implemented");
    job->source = (kvg_riak_target){0};
    const bool complete = is_given(job->index)
                              ? job->index.kind == KVG_RIAK_BINARY && is_index_value(job->first) &&
                                    is_index_value(job->last)
                              : is_given(from.filters);
    if (!complete || !kvg_riak_target_read_bucket(from.bucket, &job->source))
        return fail_format(r, WHAT, inputs);
    return !is_given(from.filters) ||
           kvg_riak_filter_open(from.filters, r->arena, &job->filter, r->err);
}

/* ---- Phases ---- */

typedef struct {
    kvg_riak_term kind, language, module, function, argument, bucket, tag, keep;
} written_phase;

static written_phase read_json_phase(kvg_riak_term phase)
{
    kvg_riak_term member, pair[2] = {0};
    if (kvg_riak_term_split(phase, &member, 1) == 1)
        kvg_riak_term_split(member, pair, 2);
    const kvg_riak_term spec = pair[1];
    return (written_phase){pair[0],
                           kvg_riak_term_member(spec, "language"),
                           kvg_riak_term_member(spec, "module"),
                           kvg_riak_term_member(spec, "function"),
                           kvg_riak_term_member(spec, "arg"),
                           kvg_riak_term_member(spec, "bucket"),
                           kvg_riak_term_member(spec, "tag"),
                           kvg_riak_term_member(spec, "keep")};
}

static written_phase read_erlang_phase(kvg_riak_term phase)
{
    kvg_riak_term parts[4], code[3];
    kvg_riak_term_split(phase, parts, KVG_COUNT(parts));
    kvg_riak_term_split(parts[1], code, KVG_COUNT(code));
    const bool is_script = kvg_bytes_start_with(code[0].body, KVG_LITERAL("js"));
    return (written_phase){.kind = parts[0],
                           .language = is_script ? KVG_RIAK_ATOM_OF("javascript")
                                                 : KVG_RIAK_ATOM_OF("erlang"),
                           .module = code[1],
                           .function = code[2],
                           .argument = parts[2],
                           .bucket = parts[1],
                           .tag = parts[2],
                           .keep = parts[3]};
}

static bool read_name(kvg_riak_term term, kvg_bytes *out)
{
    *out = is_given(term) ? term.body : KVG_LITERAL("_");
    return !is_given(term) || term.kind == KVG_RIAK_BINARY || kvg_riak_term_is(term, "_");
}

static bool find_function(const reading *r, const written_phase *given, kvg_riak_phase *out)
{
    if (kvg_riak_term_is(given->language, "javascript"))
        return kvg_fail(r->err, KVG_UNSUPPORTED,
                        "JavaScript phases are not implemented, as in Riak 3");
    if (!kvg_riak_term_is(given->language, "erlang"))
        return kvg_fail(r->err, KVG_INVALID, "A phase's \"language\" must be \"erlang\".");
    const bool maps = kvg_riak_term_is(given->kind, "map");
    for (out->function = maps ? kvg_riak_map_functions : kvg_riak_reduce_functions;
         out->function->name != NULL; out->function++)
        if (kvg_riak_term_is(given->module, "riak_kv_mapreduce") &&
            kvg_riak_term_is(given->function, out->function->name))
            return true;
    if (!is_given(given->function))
        return kvg_fail(r->err, KVG_UNSUPPORTED,
                        "worker_startup_failed: {strfun,not_allowed}: phases of Erlang source are "
                        "not implemented");
    return kvg_fail(r->err, KVG_UNSUPPORTED,
                    "the %s function %.*s:%.*s is not implemented; only those of "
                    "riak_kv_mapreduce are",
                    maps ? "map" : "reduce", KVG_PRINT(given->module.body),
                    KVG_PRINT(given->function.body));
}

static bool read_phase(const reading *r, kvg_riak_term phase, bool is_last, kvg_riak_phase *out)
{
    const written_phase given =
        (phase.kind == KVG_RIAK_TUPLE ? read_erlang_phase : read_json_phase)(phase);
    out->argument = given.argument;
    out->keep = is_given(given.keep) ? kvg_riak_term_is(given.keep, "true") : is_last;
    if (is_given(given.keep) && !out->keep && !kvg_riak_term_is(given.keep, "false"))
        return kvg_fail(r->err, KVG_INVALID, "The \"keep\" field was not a boolean value.");
    if (kvg_riak_term_is(given.kind, "map") || kvg_riak_term_is(given.kind, "reduce"))
        return find_function(r, &given, out);
    out->function = &kvg_riak_link_function;
    return (kvg_riak_term_is(given.kind, "link") && read_name(given.bucket, &out->bucket) &&
            read_name(given.tag, &out->tag)) ||
           fail_format(r, "query phase", phase);
}

static bool read_query(const reading *r, kvg_riak_term query)
{
    kvg_riak_job *job = r->job;
    if (query.kind != KVG_RIAK_LIST)
        return fail_format(r, "the \"query\" field", query);
    if (query.body.size == 0)
        job->phases[job->phase_count++] =
            (kvg_riak_phase){.function = &kvg_riak_input_function, .keep = true};
    bool is_supported = true;
    for (kvg_riak_term phase; kvg_riak_term_next(&query.body, &phase); job->phase_count++) {
        if (job->phase_count == KVG_RIAK_MAX_PHASES)
            return kvg_fail(r->err, KVG_TOO_LARGE, "a job may have %d phases", KVG_RIAK_MAX_PHASES);
        if (read_phase(r, phase, query.body.size == 0, &job->phases[job->phase_count]))
            continue;
        if (r->err->code != KVG_UNSUPPORTED)
            return false;
        is_supported = false;
    }
    for (size_t i = 0; i < job->phase_count; i++)
        job->kept_count += job->phases[i].keep;
    return is_supported;
}

/* Riak passes over any other name. An upstream gets the job as it came, and must not find other
 * inputs in it than those that were authorised. */
static bool check_names_are_atoms(kvg_riak_term properties, kvg_error *err)
{
    for (kvg_riak_term member, pair[2]; kvg_riak_term_next(&properties.body, &member);)
        if (member.kind == KVG_RIAK_TUPLE && kvg_riak_term_split(member, pair, 2) == 2 &&
            pair[0].kind != KVG_RIAK_ATOM)
            return kvg_fail(err, KVG_INVALID, "The names of a job's fields must be atoms.");
    return true;
}

bool kvg_riak_job_read(kvg_riak_term request, kvg_arena *arena, kvg_riak_job *out, kvg_error *err)
{
    *out = (kvg_riak_job){.timeout_ms = KVG_RIAK_JOB_TIMEOUT_MS};
    if (request.kind == KVG_RIAK_LIST && !check_names_are_atoms(request, err))
        return false;
    const kvg_riak_term timeout = kvg_riak_term_member(request, "timeout");
    if (kvg_riak_term_is_number(timeout) && kvg_riak_term_real(timeout) >= 1)
        out->timeout_ms = (uint64_t)KVG_MIN(kvg_riak_term_real(timeout), (double)UINT32_MAX);
    const kvg_riak_term inputs = kvg_riak_term_member(request, "inputs");
    const kvg_riak_term query = kvg_riak_term_member(request, "query");
    if (!is_given(inputs) || !is_given(query))
        return kvg_fail(err, KVG_INVALID,
                        "The post body was missing the \"inputs\" or \"query\" field.");
    const reading r = {out, arena, err};
    const bool has_inputs = read_inputs(&r, inputs);
    return (has_inputs || err->code == KVG_UNSUPPORTED) && read_query(&r, query) && has_inputs;
}

void kvg_riak_job_close(kvg_riak_job *job)
{
    kvg_riak_filter_close(job->filter);
}
