#include "protocols/aerospike/upstream/mirror.h"

#include "protocols/aerospike/sets.h"
#include "protocols/aerospike/wire/info.h"

typedef struct {
    kvg_as_service *service;
    kvg_upstream_job *job;
    kvg_arena *arena;
    bool is_strict; /* `blocks`, or `insists`. */
} mirror;

/* A refusal fails, with KVG_PROTOCOL. */
static bool ask(const mirror *m, kvg_bytes command, bool reads_only, kvg_bytes *answer,
                kvg_error *err)
{
    return kvg_as_upstream_ask(m->job->upstream, command, reads_only, m->arena, answer, err) &&
           kvg_as_info_check(*answer, err);
}

static bool change_theirs(const mirror *m, const kvg_buffer *command, const char *kind,
                          kvg_bytes name, kvg_error *err)
{
    kvg_bytes text;
    return (kvg_buffer_finish(command, &text, err) && ask(m, text, false, &text, err)) ||
           (err->code == KVG_PROTOCOL &&
            (!m->is_strict || kvg_fail(err, KVG_UNAVAILABLE, "the upstream refuses the %s %.*s: %s",
                                       kind, KVG_PRINT(name), err->message)));
}

/* After a failure to take something over: whether the rest can go on without it. */
static bool pass_over(const mirror *m, const char *kind, kvg_bytes name, const kvg_error *why)
{
    const bool lasts = why->code == KVG_PROTOCOL || why->code == KVG_INVALID ||
                       why->code == KVG_TOO_LARGE || why->code == KVG_UNSUPPORTED;
    if (lasts && m->is_strict)
        m->job->block(m->job, KVG_BLOCKER_UNSERVED, "the %s %.*s: %s", kind, KVG_PRINT(name),
                      why->message);
    return lasts;
}

/* ---- Modules ---- */

/* Takes the first from what udf-list answers. */
static kvg_bytes next_module(kvg_bytes *list, kvg_bytes *hash)
{
    const kvg_bytes item = kvg_text_cut(list, ';');
    kvg_bytes name = kvg_as_info_value(item, ',', "filename");
    *hash = kvg_as_info_value(item, ',', "hash");
    return kvg_text_strip_suffix(&name, KVG_AS_MODULE_SUFFIX) ? name : (kvg_bytes){0};
}

static bool fetch_module(const mirror *m, kvg_as_module *module, kvg_error *err)
{
    const char *command = kvg_arena_printf(
        m->arena, err, "udf-get:filename=%.*s" KVG_AS_MODULE_SUFFIX, KVG_PRINT(module->name));
    kvg_bytes answer;
    return command != NULL && ask(m, kvg_text(command), true, &answer, err) &&
           kvg_text_read_base64(kvg_as_info_argument(answer, "content"), m->arena, &module->source,
                                err);
}

/* *theirs has the upstream's source, unless that is the same as `ours`, which may be NULL. */
static bool compare_module(const mirror *m, const kvg_as_module *ours, kvg_bytes hash,
                           kvg_as_module *theirs, bool *is_same, kvg_error *err)
{
    kvg_buffer digest = kvg_buffer_in(m->arena);
    if ((*is_same = ours != NULL && kvg_text_put_unhex(&digest, hash) &&
                    kvg_bytes_equal(kvg_buffer_bytes(&digest),
                                    kvg_bytes_of(ours->sha1, sizeof ours->sha1))))
        return true;
    if (!fetch_module(m, theirs, err))
        return false;
    *is_same = ours != NULL && kvg_bytes_equal(ours->source, theirs->source);
    return true;
}

static bool pull_module(const mirror *m, const kvg_as_module *ours, kvg_bytes name, kvg_bytes hash,
                        kvg_error *err)
{
    kvg_as_module theirs = {.name = name};
    bool is_same;
    if (!compare_module(m, ours, hash, &theirs, &is_same, err))
        return false;
    return is_same ||
           (kvg_as_module_check(&m->service->host.udfs, &theirs, err) &&
            kvg_as_modules_change(&m->service->modules, &theirs, m->job->hold, m->arena, err));
}

static bool pull_modules(const mirror *m, const kvg_as_library *library, kvg_bytes list,
                         bool *listed, kvg_error *err)
{
    while (list.size > 0) {
        kvg_bytes hash;
        const kvg_bytes name = next_module(&list, &hash);
        const kvg_as_module *ours = kvg_as_library_find(library, name);
        if (ours != NULL)
            listed[ours - library->modules] = true;
        if (name.size > 0 && !pull_module(m, ours, name, hash, err) &&
            !pass_over(m, "module", name, err))
            return false;
    }
    for (size_t i = 0; i < library->count && kvg_upstream_leading_all(m->job->session); i++)
        if (!listed[i] && !kvg_as_modules_change(&m->service->modules,
                                                 &(kvg_as_module){.name = library->modules[i].name},
                                                 m->job->hold, m->arena, err))
            return false;
    return true;
}

/* Removes it if it has no source. */
static bool push_module(const mirror *m, const kvg_as_module *module, kvg_error *err)
{
    kvg_buffer command = kvg_buffer_in(m->arena);
    kvg_buffer_printf(&command, "udf-%s:filename=%.*s" KVG_AS_MODULE_SUFFIX ";",
                      module->source.data != NULL ? "put" : "remove", KVG_PRINT(module->name));
    if (module->source.data != NULL) {
        kvg_buffer_printf(
            &command, "udf-type=LUA;content-len=%zu;content=", (module->source.size + 2) / 3 * 4);
        kvg_text_put_base64(&command, module->source);
        kvg_buffer_put_byte(&command, ';');
    }
    return change_theirs(m, &command, "module", module->name, err);
}

static bool push_modules(const mirror *m, const kvg_as_library *library, kvg_bytes list,
                         bool *is_same, kvg_error *err)
{
    while (list.size > 0) {
        kvg_bytes hash;
        kvg_as_module theirs = {.name = next_module(&list, &hash)};
        const kvg_as_module *ours = kvg_as_library_find(library, theirs.name);
        if (ours != NULL
                ? !compare_module(m, ours, hash, &theirs, &is_same[ours - library->modules], err)
                : theirs.name.size > 0 && m->job->takes_system && !push_module(m, &theirs, err))
            return false;
    }
    for (size_t i = 0; i < library->count; i++)
        if (!is_same[i] && !push_module(m, &library->modules[i], err))
            return false;
    return true;
}

/* `marks` has a place for each module of the library. */
typedef bool module_step(const mirror *m, const kvg_as_library *library, kvg_bytes list,
                         bool *marks, kvg_error *err);

/* Ours are taken first. A client's change reaches the upstream before it reaches them. */
static bool match_modules(const mirror *m, module_step *step, kvg_error *err)
{
    kvg_as_library *library =
        kvg_as_modules_acquire(&m->service->modules, m->job->hold, m->arena, err);
    if (library == NULL)
        return false;
    bool *marks = KVG_NEW(m->arena, bool, library->count, err);
    kvg_bytes list;
    const bool ok = marks != NULL && ask(m, KVG_LITERAL("udf-list"), true, &list, err) &&
                    step(m, library, list, marks, err);
    kvg_as_library_release(library);
    return ok;
}

/* ---- Indexes ---- */

/* Those of one namespace. */
typedef struct {
    kvg_as_named_index *items;
    size_t count;
} index_list;

typedef kvg_store *side_finder(const kvg_session *session, kvg_bytes name);

static bool is_on_side(const mirror *m, side_finder *find, const kvg_as_named_index *index)
{
    kvg_as_set_name name;
    return kvg_as_set_name_make(m->service->settings, index->namespace, index->set, &name,
                                &(kvg_error){0}) &&
           find(m->job->session, kvg_as_set_name_bytes(&name)) == m->job->upstream;
}

static bool has_same(const index_list *list, const kvg_as_named_index *index)
{
    for (const kvg_as_named_index *at = list->items; at < list->items + list->count; at++)
        if (kvg_bytes_equal(at->name, index->name))
            return kvg_bytes_equal(at->set, index->set) && kvg_bytes_equal(at->spec, index->spec);
    return false;
}

/* Leaves out those that kvgate could not have. */
static bool list_theirs(const mirror *m, kvg_bytes listing, kvg_bytes namespace, index_list *out,
                        kvg_error *err)
{
    *out = (index_list){0};
    while (listing.size > 0) {
        const kvg_bytes item = kvg_text_cut(&listing, ';');
        kvg_as_named_index index = {0};
        if (!kvg_bytes_equal(kvg_as_info_value(item, ':', "ns"), namespace))
            continue;
        if (!kvg_as_index_read_listing(item, m->arena, &index, err) ||
            !kvg_as_index_compile(index.spec, m->arena, &(kvg_as_index){0}, err)) {
            if (err->code == KVG_NO_MEMORY)
                return false;
            if (is_on_side(m, kvg_upstream_leading, &index) && m->job->block != NULL)
                pass_over(m, "index", index.name, err);
            continue;
        }
        out->items = kvg_arena_extend(m->arena, out->items, out->count, sizeof index, err);
        if (out->items == NULL)
            return false;
        out->items[out->count++] = index;
    }
    return true;
}

static bool check_built(const mirror *m, const kvg_as_named_index *index, kvg_error *err)
{
    kvg_as_index_spec spec;
    kvg_as_set_name name;
    kvg_bytes *sets;
    size_t count;
    unsigned percent = 100;
    if (!kvg_as_index_spec_decode(index->spec, &spec, err) ||
        (spec.parts != KVG_AS_SET_MEMBERSHIP &&
         !(kvg_as_set_name_make(m->service->settings, index->namespace, index->set, &name, err) &&
           kvg_as_sets_claim_names(m->job->session, &name, 0, m->arena, &sets, &count, err) &&
           kvg_as_indexes_progress(&m->service->indexes, m->job->session, index->spec, sets, count,
                                   &percent, err))))
        return false;
    if (percent < 100)
        m->job->block(m->job, KVG_BLOCKER_RUNNING, "the index %.*s is being built on the copy",
                      KVG_PRINT(index->name));
    return true;
}

static bool pull_indexes(const mirror *m, const index_list *ours, const index_list *theirs,
                         kvg_error *err)
{
    kvg_as_indexes *indexes = &m->service->indexes;
    for (size_t i = 0; i < ours->count; i++) {
        kvg_as_named_index gone = ours->items[i];
        gone.spec.size = 0;
        if (is_on_side(m, kvg_upstream_leading, &gone) && !has_same(theirs, &ours->items[i]) &&
            !kvg_as_indexes_change(indexes, &gone, m->job->hold, m->arena, err))
            return false;
    }
    for (size_t i = 0; i < theirs->count; i++) {
        const kvg_as_named_index *index = &theirs->items[i];
        if (!is_on_side(m, kvg_upstream_leading, index))
            continue;
        const bool ok = (has_same(ours, index) ||
                         kvg_as_indexes_change(indexes, index, m->job->hold, m->arena, err)) &&
                        (!m->is_strict || check_built(m, index, err));
        if (!ok && !pass_over(m, "index", index->name, err))
            return false;
    }
    return true;
}

static void put_base64_argument(kvg_buffer *out, const char *key, kvg_bytes value)
{
    if (value.size > 0)
        kvg_buffer_printf(out, ";%s=", key);
    kvg_text_put_base64(out, value);
}

/* Version 8.1 has renamed the arguments, and takes the older ones for all that they can say. */
static bool push_index(const mirror *m, const kvg_as_named_index *index, bool creates,
                       kvg_error *err)
{
    kvg_as_index_spec spec;
    if (!kvg_as_index_spec_decode(index->spec, &spec, err))
        return false;
    kvg_buffer command = kvg_buffer_in(m->arena);
    kvg_buffer_printf(&command, "sindex-%s:%s=%.*s;indexname=%.*s", creates ? "create" : "delete",
                      spec.bin.size > 0 ? "ns" : "namespace", KVG_PRINT(index->namespace),
                      KVG_PRINT(index->name));
    if (index->set.size > 0)
        kvg_buffer_printf(&command, ";set=%.*s", KVG_PRINT(index->set));
    if (creates) {
        put_base64_argument(&command, "context", spec.context);
        put_base64_argument(&command, "exp", spec.expression);
        kvg_buffer_printf(&command, ";indextype=%s", kvg_as_index_parts_name(spec.parts));
        if (spec.bin.size > 0)
            kvg_buffer_printf(&command, ";indexdata=%.*s,%s", KVG_PRINT(spec.bin),
                              kvg_as_index_type_name(spec.type));
        else if (spec.expression.size > 0)
            kvg_buffer_printf(&command, ";type=%s", kvg_as_index_type_name(spec.type));
    }
    return change_theirs(m, &command, "index", index->name, err);
}

static bool push_indexes(const mirror *m, const index_list *ours, const index_list *theirs,
                         kvg_error *err)
{
    for (size_t i = 0; i < theirs->count; i++)
        if (is_on_side(m, kvg_upstream_following, &theirs->items[i]) &&
            !has_same(ours, &theirs->items[i]) && !push_index(m, &theirs->items[i], false, err))
            return false;
    for (size_t i = 0; i < ours->count; i++)
        if (is_on_side(m, kvg_upstream_following, &ours->items[i]) &&
            !has_same(theirs, &ours->items[i]) && !push_index(m, &ours->items[i], true, err))
            return false;
    return true;
}

#define LIST_INDEXES KVG_LITERAL("sindex-list:b64=true")

typedef bool index_step(const mirror *m, const index_list *ours, const index_list *theirs,
                        kvg_error *err);

static bool match_indexes(const mirror *m, index_step *step, kvg_error *err)
{
    const kvg_as_settings *settings = m->service->settings;
    kvg_bytes listing;
    if (!ask(m, LIST_INDEXES, true, &listing, err))
        return false;
    for (size_t i = 0; i < settings->namespace_count; i++) {
        index_list ours = {0}, theirs;
        if (!kvg_as_indexes_list(&m->service->indexes, settings->namespaces[i], m->job->hold,
                                 m->arena, &ours.items, &ours.count, err) ||
            !list_theirs(m, listing, settings->namespaces[i], &theirs, err) ||
            !step(m, &ours, &theirs, err))
            return false;
    }
    return true;
}

/* ---- Both ---- */

bool kvg_as_mirror_pull(kvg_as_service *service, kvg_upstream_job *job, bool blocks, kvg_error *err)
{
    const mirror m = {service, job, job->arena, blocks};
    return match_modules(&m, pull_modules, err) && match_indexes(&m, pull_indexes, err);
}

bool kvg_as_mirror_push(kvg_as_service *service, kvg_upstream_job *job, bool insists,
                        kvg_error *err)
{
    const mirror m = {service, job, job->arena, insists};
    kvg_bytes listing = {0};
    return (kvg_upstream_leads_any(job->session, job->upstream) ||
            match_modules(&m, push_modules, err)) &&
           match_indexes(&m, push_indexes, err) &&
           (!insists || ask(&m, LIST_INDEXES, true, &listing, err)) &&
           (!kvg_as_info_mentions(listing, "state=WO") ||
            kvg_fail(err, KVG_UNAVAILABLE,
                     "the rollback waits for the upstream to build an index"));
}
