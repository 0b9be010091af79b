#include "backends/redis/part.h"

#include <inttypes.h>
#include <openssl/sha.h>
#include <stdio.h>

#include "backends/redis/layout.h"
#include "gateway/base/text.h"

// NOLINTBEGIN(readability-duplicate-include): each script starts with the layout.
static const char COMMIT_SOURCE[] = {
#include <embedded/redis_layout.lua.h>

#include <embedded/redis_commit.lua.h>
    0};
static const char SCAN_SOURCE[] = {
#include <embedded/redis_layout.lua.h>

#include <embedded/redis_scan.lua.h>
    0};
static const char FENCE_SOURCE[] = {
#include <embedded/redis_layout.lua.h>

#include <embedded/redis_fence.lua.h>
    0};
static const char PROBE_SOURCE[] = {
#include <embedded/redis_layout.lua.h>

#include <embedded/redis_probe.lua.h>
    0};
// NOLINTEND(readability-duplicate-include)

static const char *const SOURCES[KVG_REDIS_SCRIPTS] = {[KVG_REDIS_COMMIT] = COMMIT_SOURCE,
                                                       [KVG_REDIS_SCAN] = SCAN_SOURCE,
                                                       [KVG_REDIS_FENCE] = FENCE_SOURCE,
                                                       [KVG_REDIS_PROBE] = PROBE_SOURCE};

/* ---- Opening ---- */

/* The least number whose slot is in the part's own share of the slots. */
static const char *spread_tag(size_t number, kvg_arena *arena, kvg_error *err)
{
    char tag[sizeof "4294967295"];
    for (unsigned candidate = 0;; candidate++) {
        snprintf(tag, sizeof tag, "%u", candidate);
        if (kvg_redis_slot(kvg_text(tag)) / (KVG_REDIS_SLOTS / KVG_REDIS_SPREAD_PARTS) == number)
            return kvg_arena_printf(arena, err, "%s", tag);
    }
}

static bool name_keys(kvg_redis_part *part, kvg_error *err)
{
    kvg_redis_locator *locator = &part->client->locator;
    const kvg_redis_settings *settings = &locator->settings;
    kvg_arena *arena = &part->arena;
    const char *tag = settings->spread ? spread_tag(part->number, arena, err) : settings->prefix;
    if (tag == NULL)
        return false;
    locator->slots[part->number] = kvg_redis_slot(kvg_text(tag));
    const char *kind = settings->spread ? "spread-" : "";
    part->records_key =
        kvg_arena_printf(arena, err, "%s:{%s}:%srecords", settings->prefix, tag, kind);
    part->order_key = kvg_arena_printf(arena, err, "%s:{%s}:%sorder", settings->prefix, tag, kind);
    return part->records_key != NULL && part->order_key != NULL;
}

static kvg_redis_words script_head(kvg_redis_part *part, const char *source)
{
    uint8_t digest[SHA_DIGEST_LENGTH];
    char name[2 * SHA_DIGEST_LENGTH + 1];
    SHA1((const uint8_t *)source, strlen(source), digest);
    for (size_t i = 0; i < sizeof digest; i++)
        snprintf(name + 2 * i, 3, "%02x", digest[i]);
    return KVG_REDIS_WORDS(&part->arena, "EVALSHA", name, "2", part->records_key, part->order_key);
}

bool kvg_redis_part_init(kvg_redis_part *part, const kvg_store_calls *calls,
                         kvg_redis_client *client, size_t number, kvg_error *err)
{
    part->base = (kvg_store){
        .calls = calls,
        .abilities = KVG_CAN_SCAN | KVG_CAN_INDEX | KVG_CAN_UNIQUE | KVG_CAN_COMMIT_MANY,
        .domain = part,
        .durability = KVG_DURABILITY_NONE,
    };
    part->client = client;
    part->number = number;
    kvg_table_set_init(&part->tables, &part->base, sizeof(kvg_table));
    if (!name_keys(part, err))
        return false;
    part->gets =
        (kvg_redis_batch){KVG_REDIS_WORDS(&part->arena, "HMGET", part->records_key), number};
    kvg_redis_add(&part->gets.head, KVG_REDIS_EPOCH_FIELD);
    bool failed = part->gets.head.bytes.failed;
    for (size_t i = 0; i < KVG_REDIS_SCRIPTS; i++) {
        part->scripts[i] = (kvg_redis_batch){script_head(part, SOURCES[i]),
                                             i == KVG_REDIS_COMMIT ? KVG_REDIS_SPREAD_PARTS + number
                                                                   : KVG_REDIS_ALONE};
        failed |= part->scripts[i].head.bytes.failed;
    }
    return !failed || kvg_fail_memory(err);
}

void kvg_redis_part_free(kvg_redis_part *part)
{
    kvg_table_set_free(&part->tables);
    kvg_arena_free(&part->arena);
}

bool kvg_redis_open_table(kvg_store *store, uint64_t id, kvg_table **out, kvg_error *err)
{
    return kvg_table_set_open(&((kvg_redis_part *)store)->tables, id, out, err);
}

/* ---- Requests ---- */

static kvg_redis_request request_in(const kvg_redis_part *part, const kvg_redis_batch *batch,
                                    kvg_arena *arena)
{
    return (kvg_redis_request){
        .call = {.batch = batch, .words = {kvg_buffer_in(arena), 0}, .arena = arena},
        .part = part->number};
}

kvg_redis_request kvg_redis_script_request(const kvg_redis_part *part, kvg_redis_script script,
                                           kvg_arena *arena)
{
    kvg_redis_request request = request_in(part, &part->scripts[script], arena);
    request.script = SOURCES[script];
    request.writes = script == KVG_REDIS_COMMIT;
    return request;
}

bool kvg_redis_part_run(const kvg_redis_part *part, kvg_redis_request *request, kvg_error *err)
{
    if (kvg_redis_client_run(part->client, request, err))
        return true;
    if (err->code == KVG_INVALID)
        err->code = KVG_UNAVAILABLE;
    return false;
}

bool kvg_redis_check_epoch(const kvg_redis_request *answered, uint64_t known_epoch, kvg_error *err)
{
    const uint64_t epoch = answered->call.epoch;
    if (known_epoch == 0 || (epoch != 0 && epoch <= known_epoch))
        return true;
    return epoch == 0
               ? kvg_fail(err, KVG_FENCED, "Redis has lost the store's keys")
               : kvg_fail(err, KVG_FENCED, "the store has moved on to epoch %" PRIu64, epoch);
}

bool kvg_redis_get(kvg_table *table, kvg_bytes key, kvg_get_request request, kvg_arena *arena,
                   kvg_record *out, kvg_error *err)
{
    const kvg_redis_part *part = kvg_redis_part_of(table);
    kvg_redis_request get = request_in(part, &part->gets, arena);
    uint8_t id[KVG_KEY_INTEGER_BYTES];
    kvg_redis_add_joined(&get.call.words, kvg_bytes_of(id, kvg_key_encode_uint(id, table->id)),
                         key);
    if (!kvg_redis_part_run(part, &get, err) || !kvg_redis_check_epoch(&get, request.epoch, err))
        return false;
    if (get.call.reply.kind != KVG_REDIS_NIL)
        return kvg_redis_read_record(get.call.reply.text, request.with_value, out, err);
    *out = (kvg_record){0};
    return true;
}

bool kvg_redis_measure(kvg_table *table, kvg_table_size *out, kvg_error *err)
{
    const kvg_redis_part *part = kvg_redis_part_of(table);
    kvg_arena arena = {0};
    kvg_redis_request request = request_in(part, NULL, &arena);
    uint8_t encoded[KVG_KEY_INTEGER_BYTES];
    const kvg_bytes id = kvg_bytes_of(encoded, kvg_key_encode_uint(encoded, table->id));
    kvg_redis_words *words = &request.call.words;
    *words = KVG_REDIS_WORDS(&arena, "HMGET", part->records_key);
    kvg_redis_add_joined(words, kvg_bytes_of(&(uint8_t){KVG_REDIS_RECORD_COUNT}, 1), id);
    kvg_redis_add_joined(words, kvg_bytes_of(&(uint8_t){KVG_REDIS_BYTE_COUNT}, 1), id);
    const bool ok = kvg_redis_part_run(part, &request, err);
    if (!ok || !kvg_text_read_number(kvg_redis_item(&request.call.reply, 0)->text, &out->records))
        out->records = 0;
    if (!ok || !kvg_text_read_number(kvg_redis_item(&request.call.reply, 1)->text, &out->bytes))
        out->bytes = 0;
    kvg_arena_free(&arena);
    return ok;
}

bool kvg_redis_list_tables(kvg_store *store, kvg_arena *arena, kvg_table ***out, size_t *count,
                           kvg_error *err)
{
    static const uint8_t FIRST[] = {KVG_REDIS_RECORD_COUNT}, END[] = {KVG_REDIS_RECORD_COUNT + 1};
    enum { TABLES_A_PAGE = 1000 };
    const kvg_redis_part *part = (kvg_redis_part *)store;
    kvg_bytes after = kvg_bytes_of(FIRST, 1);
    *out = NULL;
    *count = 0;
    for (size_t found = TABLES_A_PAGE; found == TABLES_A_PAGE;) {
        kvg_redis_request request = request_in(part, NULL, arena);
        kvg_redis_words *words = &request.call.words;
        *words = KVG_REDIS_WORDS(arena, "ZRANGEBYLEX", part->order_key);
        kvg_redis_add_joined(words, KVG_LITERAL("("), after);
        kvg_redis_add_joined(words, KVG_LITERAL("("), kvg_bytes_of(END, 1));
        kvg_redis_add(words, KVG_LITERAL("LIMIT"));
        kvg_redis_add(words, KVG_LITERAL("0"));
        const size_t begun = kvg_redis_begin_word(words);
        kvg_buffer_printf(&words->bytes, "%d", TABLES_A_PAGE);
        kvg_redis_end_word(words, begun);
        if (!kvg_redis_part_run(part, &request, err))
            return false;
        found = request.call.reply.count;
        for (size_t i = 0; i < found; i++) {
            after = request.call.reply.items[i].text;
            kvg_bytes encoded = kvg_bytes_after(after, after.size > 0);
            uint64_t id;
            if (!kvg_key_read_uint(&encoded, &id))
                continue;
            *out = kvg_arena_extend(arena, *out, *count, sizeof **out, err);
            if (*out == NULL || !kvg_redis_open_table(store, id, &(*out)[(*count)++], err))
                return false;
        }
    }
    return true;
}

bool kvg_redis_fence(kvg_store *store, uint64_t epoch, kvg_error *err)
{
    const kvg_redis_part *part = (kvg_redis_part *)store;
    kvg_arena arena = {0};
    kvg_redis_request request = kvg_redis_script_request(part, KVG_REDIS_FENCE, &arena);
    kvg_redis_add(&request.call.words, kvg_bytes_of(&(uint64_t){htobe64(epoch)}, sizeof epoch));
    const bool ok = kvg_redis_part_run(part, &request, err);
    kvg_arena_free(&arena);
    return ok;
}

/* A gateway that stands by probes all the time, so the trials, which write, are made only when the
 * settings or the servers have changed. */
bool kvg_redis_probe(kvg_store *store, kvg_error *err)
{
    kvg_redis_part *part = (kvg_redis_part *)store;
    if (!kvg_redis_client_vet(part->client, part->number, err))
        return false;
    const uint64_t version = part->client->locator.version;
    kvg_arena arena = {0};
    kvg_redis_request request = kvg_redis_script_request(part, KVG_REDIS_PROBE, &arena);
    kvg_redis_add(&request.call.words, kvg_text(part->tried_version == version ? "" : "try"));
    const bool ok = kvg_redis_client_run(part->client, &request, err);
    part->tried_version = ok ? version : 0;
    kvg_arena_free(&arena);
    return ok;
}
