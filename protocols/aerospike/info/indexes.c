/* indexes.c: the commands that create, list and drop secondary indexes. A client sees those of the
 * sets that it may read. */
#include "gateway/engine/access.h"
#include "protocols/aerospike/info/command.h"
#include "protocols/aerospike/sets.h"

static bool name_set(const kvg_as_info_call *call, const kvg_as_named_index *index,
                     kvg_as_set_name *out, kvg_error *err)
{
    return kvg_as_set_name_make(call->client->service->settings, index->namespace, index->set, out,
                                err);
}

static bool list(const kvg_as_info_call *call, kvg_bytes namespace, kvg_as_named_index **out,
                 size_t *count, kvg_error *err)
{
    return name_set(call, &(kvg_as_named_index){.namespace = namespace}, &(kvg_as_set_name){0},
                    err) &&
           kvg_as_indexes_list(&call->client->service->indexes, namespace,
                               kvg_conn_hold(call->client->conn), call->arena, out, count, err);
}

static bool is_visible(const kvg_as_info_call *call, const kvg_as_named_index *index)
{
    kvg_as_set_name name;
    return name_set(call, index, &name, &(kvg_error){0}) &&
           kvg_session_rights(call->client->session, kvg_as_set_name_bytes(&name)) & KVG_RIGHT_READ;
}

static kvg_as_named_index named_by(const kvg_as_info_call *call)
{
    return (kvg_as_named_index){.namespace = kvg_as_info_namespace_argument(call),
                                .name = kvg_as_info_argument(call->arguments, "indexname")};
}

/* Fills in the set and spec, which stays empty if the client can see no such index. */
static bool look_up(const kvg_as_info_call *call, kvg_as_named_index *index, kvg_error *err)
{
    kvg_as_named_index *all;
    size_t count;
    if (index->name.size == 0)
        return kvg_fail(err, KVG_INVALID, "no index is named");
    if (!list(call, index->namespace, &all, &count, err))
        return false;
    for (size_t i = 0; i < count; i++)
        if (kvg_bytes_equal(all[i].name, index->name) && is_visible(call, &all[i]))
            *index = all[i];
    return true;
}

/* ---- Changes ---- */

static bool change(const kvg_as_info_call *call, const kvg_as_named_index *index, kvg_error *err)
{
    kvg_as_client *client = call->client;
    kvg_as_set_name name;
    const kvg_collection_info *set;
    /* The set is made now, so that its first records are indexed as they are written. */
    const bool ok = name_set(call, index, &name, err) &&
                    kvg_as_sets_claim(client->session, &name, KVG_RIGHT_DEFINE, call->arena,
                                      &(kvg_as_sets){0}, err) &&
                    (index->spec.size == 0 || index->set.size == 0 ||
                     kvg_catalog_ensure(client->session, kvg_as_set_name_bytes(&name), call->arena,
                                        &set, err)) &&
                    kvg_as_indexes_change(&client->service->indexes, index,
                                          kvg_conn_hold(client->conn), call->arena, err);
    kvg_session_audit(client->session, ok ? NULL : err, "%s the Aerospike index %.*s",
                      index->spec.size > 0 ? "create" : "drop", KVG_PRINT(index->name));
    kvg_buffer_put(call->out, KVG_LITERAL("ok"));
    return ok;
}

bool kvg_as_info_index_create(const kvg_as_info_call *call, kvg_error *err)
{
    kvg_as_named_index index = named_by(call);
    kvg_as_index_spec spec;
    index.set = kvg_as_info_argument(call->arguments, "set");
    if (index.name.size == 0 || index.name.size > KVG_AS_MAX_INDEX_NAME_BYTES ||
        kvg_as_has_separator(index.name))
        return kvg_fail(err, KVG_INVALID,
                        "an index's name holds 1 to %d bytes, and no colon or control character",
                        KVG_AS_MAX_INDEX_NAME_BYTES);
    if (!kvg_as_index_read_command(call->arguments, call->arena, &spec, err) ||
        !kvg_as_index_spec_encode(&spec, call->arena, &index.spec, err))
        return false;
    if (index.spec.size > KVG_AS_MAX_INDEX_SPEC_BYTES)
        return kvg_fail(err, KVG_TOO_LARGE, "an index's definition may hold at most %d bytes",
                        KVG_AS_MAX_INDEX_SPEC_BYTES);
    if (kvg_as_has_separator(spec.bin))
        return kvg_fail(err, KVG_INVALID,
                        "an indexed bin's name has no colon or control character");
    return kvg_as_index_compile(index.spec, call->arena, &(kvg_as_index){0}, err) &&
           change(call, &index, err);
}

bool kvg_as_info_index_delete(const kvg_as_info_call *call, kvg_error *err)
{
    kvg_as_named_index index = named_by(call);
    if (!look_up(call, &index, err))
        return false;
    if (index.spec.size == 0) {
        kvg_buffer_put(call->out, KVG_LITERAL("ok"));
        return true;
    }
    index.spec.size = 0;
    return change(call, &index, err);
}

/* ---- Questions ---- */

static bool measure(const kvg_as_info_call *call, const kvg_as_named_index *index,
                    kvg_as_index_spec *spec, unsigned *percent, kvg_error *err)
{
    kvg_as_client *client = call->client;
    kvg_as_set_name name;
    kvg_bytes *sets;
    size_t count;
    *percent = 100;
    return kvg_as_index_spec_decode(index->spec, spec, err) &&
           (spec->parts == KVG_AS_SET_MEMBERSHIP ||
            (name_set(call, index, &name, err) &&
             kvg_as_sets_claim_names(client->session, &name, 0, call->arena, &sets, &count, err) &&
             kvg_as_indexes_progress(&client->service->indexes, client->session, index->spec, sets,
                                     count, percent, err)));
}

static const char *state_at(unsigned percent)
{
    return percent == 100 ? "RW" : "WO";
}

static bool put_statistics(const kvg_as_info_call *call, kvg_as_named_index index, kvg_error *err)
{
    kvg_as_index_spec spec;
    unsigned percent;
    if (!look_up(call, &index, err))
        return false;
    if (index.spec.size == 0)
        return kvg_fail_protocol(err, KVG_AS_INDEX_NOT_FOUND, "no index");
    if (!measure(call, &index, &spec, &percent, err))
        return false;
    /* The Java client looks for the semicolon. */
    kvg_buffer_printf(call->out, "load_pct=%u;state=%s", percent, state_at(percent));
    return true;
}

bool kvg_as_info_index_statistics(const kvg_as_info_call *call, kvg_error *err)
{
    return put_statistics(call, named_by(call), err);
}

bool kvg_as_info_index_exists(const kvg_as_info_call *call, kvg_error *err)
{
    kvg_as_named_index index = named_by(call);
    const bool ok = look_up(call, &index, err);
    kvg_buffer_put(call->out, kvg_text(index.spec.size > 0 ? "true" : "false"));
    return ok;
}

static void put_part(kvg_buffer *out, const char *key, kvg_bytes part, bool as_base64)
{
    kvg_buffer_printf(out, ":%s=%s", key, part.size > 0 ? "" : "null");
    (as_base64 ? kvg_text_put_base64 : kvg_buffer_put)(out, part);
}

static bool put_index(const kvg_as_info_call *call, const kvg_as_named_index *index, kvg_error *err)
{
    kvg_as_index_spec spec = {0};
    unsigned percent;
    if (!measure(call, index, &spec, &percent, err)) {
        if (err->code != KVG_PROTOCOL) /* One whose build has failed is still listed. */
            return false;
        percent = 0;
    }
    kvg_buffer_printf(call->out, "ns=%.*s:indexname=%.*s", KVG_PRINT(index->namespace),
                      KVG_PRINT(index->name));
    /* asbackup knows this one only in capitals. */
    put_part(call->out, "set", index->set.size > 0 ? index->set : KVG_LITERAL("NULL"), false);
    put_part(call->out, "bin", spec.bin, false);
    kvg_buffer_printf(call->out, ":type=%s:indextype=%s", kvg_as_index_type_name(spec.type),
                      kvg_as_index_parts_name(spec.parts));
    put_part(call->out, "context", spec.context, true);
    put_part(call->out, "exp", spec.expression, true);
    kvg_buffer_printf(call->out, ":state=%s;", state_at(percent));
    return true;
}

/* Of the namespace `only`, or of all if that is empty. */
static bool put_list(const kvg_as_info_call *call, kvg_bytes only, kvg_error *err)
{
    const kvg_as_settings *settings = call->client->service->settings;
    for (size_t n = 0; n < (only.size > 0 ? 1 : settings->namespace_count); n++) {
        kvg_as_named_index *all;
        size_t count;
        if (!list(call, only.size > 0 ? only : settings->namespaces[n], &all, &count, err))
            return false;
        for (size_t i = 0; i < count; i++)
            if (is_visible(call, &all[i]) && !put_index(call, &all[i], err))
                return false;
    }
    return true;
}

bool kvg_as_info_index_list(const kvg_as_info_call *call, kvg_error *err)
{
    return put_list(call, kvg_as_info_namespace_argument(call), err);
}

bool kvg_as_info_index_by_path(const kvg_as_info_call *call, kvg_error *err)
{
    kvg_bytes name = call->arguments;
    const kvg_bytes namespace = kvg_text_cut(&name, '/');
    return name.size > 0
               ? put_statistics(call, (kvg_as_named_index){.namespace = namespace, .name = name},
                                err)
               : put_list(call, namespace, err);
}
