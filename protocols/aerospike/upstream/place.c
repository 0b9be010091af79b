#include "protocols/aerospike/upstream/place.h"

#include "gateway/engine/access.h"
#include "protocols/aerospike/model/key.h"
#include "protocols/aerospike/sets.h"
#include "protocols/aerospike/wire/info.h"

kvg_as_set_name kvg_as_any_set(const kvg_as_set_name *in_namespace)
{
    kvg_as_set_name any = *in_namespace;
    any.text[any.set_at] = ';';
    any.size = any.set_at + 1;
    return any;
}

bool kvg_as_place_check_whole(kvg_session *session, const kvg_as_place *place, kvg_arena *arena,
                              kvg_error *err)
{
    kvg_as_sets sets;
    if (!place->is_wide || kvg_upstream_leading_all(session) != NULL)
        return true;
    if (!kvg_as_sets_find(session, &place->name, arena, &sets, err))
        return false;
    for (size_t i = 0; i < sets.count; i++)
        if (kvg_upstream_leading(session, sets.items[i]->name) != place->upstream)
            return kvg_fail(err, KVG_UNSUPPORTED,
                            "requests that name no set are not supported while an upstream has "
                            "only a part of the namespace \"%.*s\"",
                            KVG_PRINT(kvg_as_set_name_namespace(&place->name)));
    return true;
}

static bool require(kvg_session *session, const kvg_as_place *place, uint32_t rights,
                    kvg_error *err)
{
    const kvg_as_set_name any = kvg_as_any_set(&place->name);
    const kvg_bytes name = kvg_as_set_name_bytes(&place->name);
    if ((kvg_session_rights(session, name) & rights) != rights)
        return kvg_session_require(session, name, rights, err);
    return !place->is_wide ||
           (kvg_session_rights(session, kvg_as_set_name_bytes(&any)) & rights) == rights ||
           kvg_fail(err, KVG_DENIED, "a request that names no set takes a grant on %.*s*",
                    KVG_PRINT(name));
}

bool kvg_as_place_find(kvg_as_client *client, kvg_bytes namespace, kvg_bytes set, bool may_be_wide,
                       uint32_t rights, kvg_arena *arena, kvg_as_place *out, kvg_error *err)
{
    kvg_session *session = client->session;
    out->upstream = NULL;
    out->is_wide = false;
    if (!kvg_as_set_name_make(client->service->settings, namespace, set, &out->name, err))
        return true;
    out->is_wide = may_be_wide && set.size == 0;
    out->upstream = kvg_upstream_leading(session, kvg_as_set_name_bytes(&out->name));
    return out->upstream == NULL || (require(session, out, rights, err) &&
                                     kvg_as_place_check_whole(session, out, arena, err));
}

void kvg_as_place_note_write(kvg_session *session, const kvg_as_place *place, const uint8_t *digest,
                             kvg_arena *arena)
{
    uint8_t room[KVG_AS_KEY_BYTES];
    const kvg_bytes key = digest != NULL ? kvg_as_key_of_digest(digest, room) : (kvg_bytes){0};
    const kvg_bytes *which = digest != NULL ? &key : NULL;
    kvg_upstream_wrote(session, kvg_as_set_name_bytes(&place->name), which, arena);
    kvg_as_sets sets;
    kvg_error found_by_the_next_comparison;
    if (place->is_wide &&
        kvg_as_sets_find(session, &place->name, arena, &sets, &found_by_the_next_comparison))
        for (size_t i = 0; i < sets.count; i++)
            kvg_upstream_wrote(session, sets.items[i]->name, which, arena);
}

bool kvg_as_upstream_ask(kvg_store *upstream, kvg_bytes command, bool reads_only, kvg_arena *arena,
                         kvg_bytes *answer, kvg_error *err)
{
    kvg_bytes frame = {0};
    kvg_question question = kvg_question_of((kvg_bytes){0}, reads_only, arena, &frame);
    if (!kvg_as_info_frame(command, NULL, arena, &question.base.request, err) ||
        !upstream->upstream->execute(upstream, &question.base, arena, err))
        return false;
    kvg_bytes body = kvg_as_frame_body(frame);
    *answer = kvg_as_info_next_answer(&body);
    return true;
}
