#include "gateway/app/bucket_types.h"

#include "gateway/app/caller.h"
#include "gateway/app/print.h"
#include "protocols/riak/bucket.h"
#include "protocols/riak/model/index.h"
#include "protocols/riak/types.h"

#define PATH "/api/riak/bucket-types"

/* ---- The endpoints ---- */

typedef bool action(kvg_api_call *call, kvg_riak_client *client, kvg_error *err);

/* It takes what it would through Riak: the right on all the type's buckets. */
static bool require(kvg_api_call *call, kvg_bytes type, uint32_t right, kvg_error *err)
{
    const char *buckets = kvg_arena_printf(call->arena, err, "riak/%.*s/", KVG_PRINT(type));
    return buckets != NULL && (kvg_api_rights(call, kvg_text(buckets)) & right ||
                               kvg_fail(err, KVG_DENIED, "this takes the grant `%s` on %s*",
                                        right == KVG_RIGHT_READ ? "read" : "admin", buckets));
}

/* With the gateway's own rights, since the caller has none on the protocol's system collections. */
static bool as_riak(kvg_api_call *call, action *act, kvg_error *err)
{
    kvg_riak_client client = {.settings = call->context};
    if (!kvg_session_open(kvg_session_engine(call->session), &kvg_riak_model, KVG_ORIGIN_TRUSTED,
                          call->http->hold, &client.session, err))
        return false;
    client.trusted = client.session;
    kvg_session_enter(client.session);
    const bool ok = act(call, &client, err);
    kvg_session_leave(client.session);
    kvg_session_close(client.session);
    /* Riak's refusals of properties mean nothing to /api. */
    return ok || (err->code == KVG_PROTOCOL &&
                  kvg_fail(err, KVG_INVALID, "bad property: %s", err->message));
}

static json_t *describe(kvg_riak_bucket *whole, kvg_error *err)
{
    json_t *props = kvg_riak_show_props(whole, err);
    if (props == NULL)
        return NULL;
    json_t *description = json_pack("{so,sb,so}", "name", kvg_json_text(whole->type->name),
                                    "configured", !whole->type->created, "props", props);
    if (description == NULL)
        kvg_fail_memory(err);
    return description;
}

static bool list_types(kvg_api_call *call, kvg_riak_client *client, kvg_error *err)
{
    kvg_riak_type *types;
    size_t count;
    if (!kvg_riak_type_list(client, call->arena, &types, &count, err))
        return false;
    json_t *all = json_array();
    for (size_t i = 0; i < count; i++) {
        if (!require(call, types[i].name, KVG_RIGHT_READ, err) && err->code == KVG_DENIED)
            continue;
        kvg_riak_bucket whole;
        json_t *one =
            kvg_riak_bucket_name(client, &types[i], (kvg_bytes){0}, call->arena, &whole, err)
                ? describe(&whole, err)
                : NULL;
        if (one == NULL) {
            json_decref(all);
            return false;
        }
        kvg_json_append(&all, one);
    }
    call->reply = all;
    return true;
}

static bool find_type(kvg_api_call *call, kvg_riak_client *client, kvg_riak_bucket *out,
                      kvg_error *err)
{
    const kvg_riak_type *type;
    return kvg_riak_type_find(client, call->name, call->arena, &type, err) &&
           (type != NULL ||
            kvg_fail(err, KVG_ABSENT, "there is no bucket type `%.*s`", KVG_PRINT(call->name))) &&
           kvg_riak_bucket_name(client, type, (kvg_bytes){0}, call->arena, out, err);
}

static bool show_type(kvg_api_call *call, kvg_riak_client *client, kvg_error *err)
{
    kvg_riak_bucket whole;
    if (!find_type(call, client, &whole, err))
        return false;
    call->reply = describe(&whole, err);
    return call->reply != NULL;
}

/* The caller owns them. */
static json_t *given_props(const kvg_api_call *call, kvg_error *err)
{
    const json_t *given = json_object_get(call->body, "props");
    if (json_object_size(call->body) != (json_is_object(given) ? 1 : 0)) {
        kvg_fail(err, KVG_INVALID, "write the properties as {\"props\": {...}}");
        return NULL;
    }
    json_t *props = given != NULL ? json_deep_copy(given) : json_object();
    if (props == NULL)
        kvg_fail_memory(err);
    return props;
}

static bool create_type(kvg_api_call *call, kvg_riak_client *client, kvg_error *err)
{
    json_t *props = given_props(call, err);
    const bool ok =
        props != NULL && kvg_riak_type_create(client, call->name, props, call->arena, err);
    json_decref(props);
    return ok && show_type(call, client, err);
}

static bool update_type(kvg_api_call *call, kvg_riak_client *client, kvg_error *err)
{
    kvg_riak_bucket whole;
    json_t *props = find_type(call, client, &whole, err) ? given_props(call, err) : NULL;
    const bool ok = props != NULL && kvg_riak_set_props(&whole, props, err);
    json_decref(props);
    return ok && show_type(call, client, err);
}

static bool on_list(kvg_api_call *call, kvg_error *err)
{
    return as_riak(call, list_types, err);
}

static bool on_show(kvg_api_call *call, kvg_error *err)
{
    return require(call, call->name, KVG_RIGHT_READ, err) && as_riak(call, show_type, err);
}

static bool on_create(kvg_api_call *call, kvg_error *err)
{
    return require(call, call->name, KVG_RIGHT_ADMIN, err) && as_riak(call, create_type, err);
}

static bool on_update(kvg_api_call *call, kvg_error *err)
{
    return require(call, call->name, KVG_RIGHT_ADMIN, err) && as_riak(call, update_type, err);
}

kvg_api_module kvg_bucket_types_api(const kvg_config *config)
{
    static const kvg_api_endpoint ENDPOINTS[] = {
        {KVG_HTTP_GET, PATH, KVG_API_READ, on_list},
        {KVG_HTTP_GET, PATH "/{name}", KVG_API_READ, on_show},
        {KVG_HTTP_POST, PATH "/{name}/create", KVG_API_ADMIN, on_create},
        {KVG_HTTP_POST, PATH "/{name}/update", KVG_API_ADMIN, on_update},
    };
    size_t riak = 0;
    while (config->registry->protocols[riak]->model != &kvg_riak_model)
        riak++;
    return (kvg_api_module){ENDPOINTS, KVG_COUNT(ENDPOINTS),
                            .context = (void *)config->sections[riak].settings};
}

/* ---- The commands, which are those of `riak admin bucket-type` ---- */

static void print_type(const json_t *type)
{
    const char *datatype = kvg_member_text(json_object_get(type, "props"), "datatype");
    kvg_print_member(type, "name", 0);
    printf(" (active, %s%s", datatype, *datatype != '\0' ? ", " : "");
    puts(json_is_true(json_object_get(type, "configured")) ? "configured)" : "created)");
}

static void print_types(const json_t *types)
{
    for (size_t i = 0; i < json_array_size(types); i++)
        print_type(json_array_get(types, i));
}

static void print_props(const json_t *type)
{
    json_t *props = json_object_get(type, "props");
    print_type(type);
    for (void *at = json_object_iter(props); at; at = json_object_iter_next(props, at)) {
        fputs("  ", stdout);
        kvg_print_text(kvg_text(json_object_iter_key(at)), 0);
        fputs(": ", stdout);
        kvg_print_member(props, json_object_iter_key(at), 0);
        putchar('\n');
    }
}

static bool run_list(const kvg_arguments *given, kvg_error *err)
{
    return kvg_call_and_show(given, &(kvg_call){.path = PATH}, print_types, err);
}

static bool run_status(const kvg_arguments *given, kvg_error *err)
{
    const kvg_call call = {.path = PATH "/{}", .name = given->operands[0]};
    return kvg_call_and_show(given, &call, print_props, err);
}

static bool run_activate(const kvg_arguments *given, kvg_error *err)
{
    const kvg_call call = {.path = PATH "/{}", .name = given->operands[0]};
    return kvg_call_and_show(given, &call, print_type, err);
}

static bool post_props(const kvg_arguments *given, const char *path, kvg_error *err)
{
    json_error_t problem;
    json_t *body = json_loads(given->operand_count > 1 ? given->operands[1] : "{}", 0, &problem);
    if (body == NULL)
        return kvg_fail(
            err, KVG_INVALID,
            "the properties are not JSON such as '{\"props\": {\"datatype\": \"set\"}}': "
            "%s",
            problem.text);
    const kvg_call call = {path, given->operands[0], .post = true, .body = body};
    const bool ok = kvg_call_and_show(given, &call, print_type, err);
    json_decref(body);
    return ok;
}

static bool run_create(const kvg_arguments *given, kvg_error *err)
{
    return post_props(given, PATH "/{}/create", err);
}

static bool run_update(const kvg_arguments *given, kvg_error *err)
{
    return post_props(given, PATH "/{}/update", err);
}

const kvg_command kvg_bucket_type_commands[] = {
    {"bucket-type create", "NAME [JSON]", "Create a Riak bucket type, which is active at once",
     "JSON is as for Riak: '{\"props\": {\"datatype\": \"set\"}}'. The type is kept with the data.",
     .calls_gateway = true, .run = run_create},
    {"bucket-type update", "NAME JSON", "Change a bucket type's properties", .calls_gateway = true,
     .run = run_update},
    {"bucket-type activate", "NAME",
     "Check that a bucket type exists, for scripts written for Riak", .calls_gateway = true,
     .run = run_activate},
    {"bucket-type status", "NAME", "Show a bucket type's properties", .calls_gateway = true,
     .run = run_status},
    {"bucket-type list", "", "List the bucket types", .calls_gateway = true, .run = run_list},
    {0},
};
