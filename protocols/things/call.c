#include "protocols/things/call.h"

#include <inttypes.h>

#include "gateway/base/text.h"
#include "gateway/engine/access.h"
#include "protocols/things/model/thing.h"

bool kvg_things_expect(kvg_things_call *call, const char *const *known)
{
    return kvg_json_check_members(call->given, known, call->err);
}

bool kvg_things_text(kvg_things_call *call, const char *name, size_t most_bytes, kvg_bytes *out)
{
    return kvg_json_member_text(call->given, name, call->arena, out, call->err) &&
           (out->size <= most_bytes ||
            kvg_fail(call->err, KVG_TOO_LARGE, "%s may have %zu bytes", name, most_bytes));
}

bool kvg_things_number(kvg_things_call *call, const char *name, uint64_t most, uint64_t *out)
{
    kvg_bytes text;
    return kvg_json_member_text(call->given, name, call->arena, &text, call->err) &&
           (text.data == NULL || (kvg_text_read_number(text, out) && *out <= most) ||
            kvg_fail(call->err, KVG_INVALID, "%s takes a whole number up to %" PRIu64, name, most));
}

bool kvg_things_attribution(kvg_things_call *call, const char *creator, kvg_attribution *out)
{
    *out = (kvg_attribution){0};
    if (!kvg_things_text(call, creator, KVG_MAX_CREATOR_BYTES, &out->creator) ||
        !kvg_things_text(call, "comment", KVG_MAX_COMMENT_BYTES, &out->comment))
        return false;
    if (out->creator.size == 0)
        out->creator = kvg_session_user(call->session);
    return true;
}

bool kvg_things_reply_json(kvg_things_call *call, json_t *value)
{
    kvg_json_put(&call->reply, value);
    return true;
}

bool kvg_things_put_thing(kvg_things_call *call, kvg_bytes name, const kvg_record *record)
{
    kvg_thing thing;
    if (!kvg_thing_read(record->value, &thing, call->err))
        return false;
    kvg_thing_put_json(&call->reply, name, &thing, record);
    return true;
}

void kvg_things_put_revision(kvg_buffer *out, const kvg_revision *revision)
{
    static const char *const ACTIONS[] = {"save", "delete", "expire"};
    kvg_buffer_printf(out,
                      "{\"version\":%" PRIu64 ",\"action\":\"%s\",\"date\":", revision->version,
                      ACTIONS[revision->kind]);
    kvg_things_put_date(out, revision->time_us);
    kvg_buffer_put(out, KVG_LITERAL(",\"creator\":"));
    kvg_text_put_json_string(out, revision->by.creator);
    kvg_buffer_put(out, KVG_LITERAL(",\"comment\":"));
    kvg_text_put_json_string(out, revision->by.comment);
}
