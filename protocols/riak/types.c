#include "protocols/riak/types.h"

#include "gateway/base/msgpack.h"
#include "protocols/riak/bucket.h"
#include "protocols/riak/upstream/host.h"

#define DECLARED KVG_LITERAL("system/riak/declared")

static bool was_created(kvg_bytes declaration)
{
    return kvg_mp_read_map(&declaration, &(uint32_t){0});
}

static kvg_riak_type created_type(kvg_bytes name, kvg_bytes layer)
{
    kvg_riak_type type = {.name = name, .layer = layer, .created = true};
    kvg_riak_props_apply(&type.props, layer);
    return type;
}

bool kvg_riak_type_find(kvg_riak_client *client, kvg_bytes name, kvg_arena *arena,
                        const kvg_riak_type **out, kvg_error *err)
{
    *out = kvg_riak_configured_type(client->settings, name);
    if (*out != NULL || name.size > KVG_RIAK_MAX_TYPE_NAME_BYTES)
        return true;
    kvg_op get = {.kind = KVG_OP_GET, .key = name};
    bool is_adopted = false;
    if (!kvg_riak_run_system(client, DECLARED, &get, arena, err) ||
        (!was_created(get.result.record.value) && client->is_visiting &&
         !kvg_riak_adopt_type(client, name, arena, &is_adopted, err)) ||
        (is_adopted && !kvg_riak_run_system(client, DECLARED, &get, arena, err)))
        return false;
    if (!was_created(get.result.record.value))
        return true;
    kvg_riak_type *type = KVG_NEW(arena, kvg_riak_type, 1, err);
    if (type == NULL)
        return false;
    *type = created_type(name, get.result.record.value);
    *out = type;
    return true;
}

static bool read_all(kvg_riak_client *client, kvg_arena *arena, kvg_result *out, kvg_error *err)
{
    kvg_op scan = {.kind = KVG_OP_SCAN, .scan.range = KVG_WHOLE_RANGE};
    const bool ok = kvg_riak_run_system(client, DECLARED, &scan, arena, err);
    *out = scan.result;
    return ok;
}

bool kvg_riak_type_list(kvg_riak_client *client, kvg_arena *arena, kvg_riak_type **out,
                        size_t *count, kvg_error *err)
{
    const kvg_riak_settings *settings = client->settings;
    kvg_result declared;
    if (!read_all(client, arena, &declared, err))
        return false;
    *out = KVG_NEW(arena, kvg_riak_type, settings->type_count + declared.count, err);
    if (*out == NULL)
        return false;
    for (*count = 0; *count < settings->type_count; ++*count)
        (*out)[*count] = settings->types[*count];
    for (size_t i = 0; i < declared.count; i++) {
        const kvg_row *row = &declared.rows[i];
        if (was_created(row->record.value) && kvg_riak_configured_type(settings, row->key) == NULL)
            (*out)[(*count)++] = created_type(row->key, row->record.value);
    }
    return true;
}

static bool has_buckets(kvg_riak_client *client, kvg_bytes type_name, kvg_arena *arena, bool *found,
                        kvg_error *err)
{
    kvg_riak_bucket type;
    const kvg_collection_info **infos;
    size_t count = 0;
    const bool ok = kvg_riak_bucket_name(client, &(kvg_riak_type){.name = type_name},
                                         (kvg_bytes){0}, arena, &type, err) &&
                    kvg_catalog_list(client->session, type.collection, (kvg_bytes){0}, 1, arena,
                                     &infos, &count, err);
    *found = count > 0;
    return ok;
}

static bool fail_exists(kvg_bytes name, kvg_error *err)
{
    return kvg_fail(err, KVG_EXISTS, "the bucket type `%.*s` exists already", KVG_PRINT(name));
}

bool kvg_riak_type_create(kvg_riak_client *client, kvg_bytes name, json_t *props, kvg_arena *arena,
                          kvg_error *err)
{
    kvg_riak_type type;
    kvg_op get = {.kind = KVG_OP_GET, .key = name};
    bool in_use; /* Under the configuration of another gateway that shares the store. */
    if (!kvg_riak_props_check(props, err) ||
        !kvg_riak_type_define(name, props, arena, &type, err) ||
        !kvg_riak_run_system(client, DECLARED, &get, arena, err) ||
        !has_buckets(client, name, arena, &in_use, err))
        return false;
    if (in_use || was_created(get.result.record.value) ||
        kvg_riak_configured_type(client->settings, name) != NULL)
        return fail_exists(name, err);

    /* What was set on a type that once had this name must not override the new one. */
    kvg_riak_bucket whole;
    if (get.result.found &&
        !(kvg_riak_bucket_name(client, &type, (kvg_bytes){0}, arena, &whole, err) &&
          kvg_riak_reset_props(&whole, err)))
        return false;
    kvg_op put = {.kind = KVG_OP_PUT,
                  .key = name,
                  .guard = {.kind = KVG_GUARD_VERSION, .version = get.result.record.version},
                  .put.value = type.layer};
    return kvg_riak_run_system(client, DECLARED, &put, arena, err) ||
           (err->code == KVG_OTHER_VERSION && fail_exists(name, err));
}

static bool declare(kvg_riak_client *client, const kvg_riak_type *type, kvg_arena *arena,
                    kvg_error *err)
{
    kvg_buffer value = kvg_buffer_in(arena);
    kvg_mp_put_str(&value, kvg_text(kvg_riak_kind_name(type->props.datatype)));
    kvg_op get = {.kind = KVG_OP_GET, .key = type->name};
    kvg_op put = {.kind = KVG_OP_PUT, .key = type->name};
    return kvg_buffer_finish(&value, &put.put.value, err) &&
           kvg_riak_run_system(client, DECLARED, &get, arena, err) &&
           (kvg_bytes_equal(get.result.record.value, put.put.value) ||
            kvg_riak_run_system(client, DECLARED, &put, arena, err));
}

bool kvg_riak_types_declare(kvg_riak_client *client, kvg_arena *arena, kvg_error *err)
{
    for (size_t i = 0; i < client->settings->type_count; i++)
        if (!declare(client, &client->settings->types[i], arena, err))
            return err->code == KVG_READ_ONLY;
    return true;
}

static bool check_declared(kvg_riak_client *client, const kvg_row *declared, kvg_arena *arena,
                           kvg_error *err)
{
    const kvg_riak_type *type = kvg_riak_configured_type(client->settings, declared->key);
    kvg_bytes value = declared->record.value;
    kvg_bytes datatype;
    if (was_created(value)) {
        if (type == NULL)
            return true;
        datatype = kvg_text(kvg_riak_kind_name(created_type(declared->key, value).props.datatype));
    } else if (!kvg_mp_read_str(&value, &datatype)) {
        return kvg_fail(err, KVG_CORRUPT, "a stored bucket type is malformed");
    }
    if (type != NULL &&
        kvg_bytes_equal(datatype, kvg_text(kvg_riak_kind_name(type->props.datatype))))
        return true;
    bool in_use;
    if (!has_buckets(client, declared->key, arena, &in_use, err))
        return false;
    const bool plain =
        kvg_bytes_equal(datatype, kvg_text(kvg_riak_kind_name(KVG_RIAK_NO_DATATYPE)));
    datatype.size = plain ? 0 : datatype.size;
    return !in_use ||
           kvg_fail(err, KVG_INVALID,
                    "the Riak bucket type `%.*s` has buckets, which %s would hide. Give them up "
                    "with `kvgate forget`, or write:\n"
                    "riak:\n  bucket_types:\n    %.*s: {%s%.*s}",
                    KVG_PRINT(declared->key), type == NULL ? "removing it" : "another datatype",
                    KVG_PRINT(declared->key), plain ? "" : "datatype: ", KVG_PRINT(datatype));
}

bool kvg_riak_types_check(kvg_session *session, const void *settings, kvg_arena *arena,
                          kvg_error *err)
{
    kvg_riak_client client = {.settings = settings, .session = session, .trusted = session};
    kvg_result declared;
    bool ok = read_all(&client, arena, &declared, err);
    for (size_t i = 0; ok && i < declared.count; i++)
        ok = check_declared(&client, &declared.rows[i], arena, err);
    return ok;
}
