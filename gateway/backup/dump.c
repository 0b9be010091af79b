#include "gateway/backup/dump.h"

#include <inttypes.h>

#include "gateway/backup/value_json.h"

static void put_bytes(kvg_buffer *out, const char *before, kvg_bytes bytes)
{
    kvg_buffer_put(out, kvg_text(before));
    kvg_bytes_put_json(out, bytes);
}

static void put_value(kvg_buffer *out, const char *before, kvg_bytes value)
{
    kvg_buffer_put(out, kvg_text(before));
    kvg_value_put_json(out, value);
}

static void put_user(kvg_buffer *out, const kvg_user *user)
{
    put_bytes(out, "{\"user\":", user->name);
    put_bytes(out, ",\"protocol\":", user->protocol);
    kvg_buffer_printf(out, ",\"is_role\":%s,\"disabled\":%s", user->is_role ? "true" : "false",
                      user->disabled ? "true" : "false");
    put_bytes(out, ",\"verifier\":", user->verifier);
    if (user->notes.size > 0)
        put_value(out, ",\"notes\":", user->notes);
    kvg_buffer_printf(out, ",\"grants\":[");
    for (size_t i = 0; i < user->grant_count; i++) {
        const kvg_grant *grant = &user->grants[i];
        kvg_buffer_printf(out, "%s{\"rights\":%" PRIu32, i > 0 ? "," : "", grant->rights);
        put_bytes(out,
                  grant->collection_id != 0 ? ",\"collection\":" : ",\"pattern\":", grant->pattern);
        kvg_buffer_put_byte(out, '}');
    }
    kvg_buffer_printf(out, "],\"roles\":[");
    for (size_t i = 0; i < user->role_count; i++)
        put_bytes(out, i > 0 ? "," : "", user->roles[i]);
    kvg_buffer_put_byte(out, ']');
}

void kvg_dump_put_item(kvg_buffer *out, const kvg_item *item)
{
    const kvg_record *record = &item->record;
    if (item->kind == KVG_ITEM_USER)
        put_user(out, item->user);
    else
        put_bytes(out, "{\"collection\":", item->collection.name);
    if (item->kind == KVG_ITEM_COLLECTION && item->collection.number != 0)
        kvg_buffer_printf(out, ",\"number\":%" PRIu32, item->collection.number);
    if (item->kind == KVG_ITEM_COLLECTION && item->collection.definition.size > 0)
        put_value(out, ",\"definition\":", item->collection.definition);
    if (item->kind == KVG_ITEM_RECORD || item->kind == KVG_ITEM_DELETION)
        put_bytes(out, ",\"key\":", item->key);
    if (item->kind == KVG_ITEM_DELETION)
        kvg_buffer_printf(out, ",\"deleted\":true,\"version\":%" PRIu64, record->version);
    if (item->kind == KVG_ITEM_RECORD) {
        put_value(out, ",\"value\":", record->value);
        kvg_buffer_printf(out, ",\"version\":%" PRIu64 ",\"generation\":%" PRIu32, record->version,
                          record->generation);
    }
    if (item->kind == KVG_ITEM_RECORD && record->expires_at_us != 0)
        kvg_buffer_printf(out, ",\"expires_at_us\":%" PRIu64,
                          KVG_MIN(record->expires_at_us, (uint64_t)INT64_MAX));
    kvg_buffer_put(out, KVG_LITERAL("}\n"));
}

typedef struct {
    kvg_exporter exporter;
    kvg_dump_sink *sink;
    kvg_buffer lines;
    uint64_t records;
} dumper;

static bool take(kvg_exporter *exporter, const kvg_item *item, kvg_error *err)
{
    dumper *self = (dumper *)exporter;
    self->records += item->kind == KVG_ITEM_RECORD;
    kvg_dump_put_item(&self->lines, item);
    return true;
}

static bool flush(kvg_exporter *exporter, kvg_error *err)
{
    dumper *self = (dumper *)exporter;
    return self->lines.failed ? kvg_fail_memory(err)
                              : self->sink->take(self->sink, &self->lines, err);
}

bool kvg_dump(kvg_engine *engine, kvg_bytes pattern, uint64_t after_version, kvg_dump_sink *sink,
              kvg_error *err)
{
    dumper self = {{pattern, after_version, take, flush}, .sink = sink};
    kvg_buffer_printf(&self.lines, "{\"kvgate_dump\":%d}\n", KVG_DUMP_FORMAT);
    bool ok = kvg_engine_export(engine, &self.exporter, err);
    kvg_buffer_printf(&self.lines, "{\"end\":true,\"records\":%" PRIu64 "}\n", self.records);
    ok = ok && flush(&self.exporter, err);
    kvg_buffer_free(&self.lines);
    return ok;
}
