/* From the engine's keys back to what the server takes for one.
 *
 * A tuple spells its own key, and most keys can be decoded. Those under a collation, among others,
 * cannot, so their spellings are kept in memory for as long as the server has them. A start forgets
 * them, and the recheck that follows it lists them all again. */
#include <stdlib.h>

#include "backends/tarantool/server.h"
#include "protocols/tarantool/model/key.h"
#include "protocols/tarantool/model/terms.h"
#include "protocols/tarantool/model/tuple.h"

/* The tree's key is the space's number and the key. The spelling follows it. */
typedef struct {
    size_t size;
    kvg_keyed name;
} spelling;

static kvg_bytes name_of(const kvg_subject *subject, kvg_bytes key, kvg_arena *arena)
{
    kvg_buffer name = kvg_buffer_in(arena);
    kvg_buffer_put_be32(&name, subject->number);
    kvg_buffer_put(&name, key);
    return kvg_buffer_bytes(&name);
}

static void spell_tuple(const kvg_tnt_index *primary, kvg_bytes tuple, kvg_buffer *out)
{
    kvg_mp_put_array(out, primary->part_count);
    for (const kvg_tnt_part *part = primary->parts; part < primary->parts + primary->part_count;
         part++) {
        kvg_bytes field = kvg_tnt_tuple_field(tuple, part->field), value = KVG_LITERAL("\xc0");
        for (uint32_t i = 0; i < part->step_count; i++)
            kvg_tnt_step_into(&field, &part->steps[i], &(const uint8_t *){NULL});
        kvg_mp_read_raw(&field, &value);
        kvg_buffer_put(out, value);
    }
}

static bool is_decodable(const kvg_tnt_index *primary, kvg_bytes key, kvg_arena *arena)
{
    const kvg_tnt_part *first = primary->parts;
    kvg_buffer ignored = kvg_buffer_in(arena);
    return (primary->part_count == 1 && !first->descending &&
            (first->type & ~KVG_TNT_INTEGER) == 0) ||
           kvg_tnt_decode_key(primary, key, &ignored);
}

static bool remember(kvg_tnt_server *server, kvg_bytes name, kvg_bytes spelt, kvg_error *err)
{
    if (kvg_tree_find(&server->spellings, name) != NULL)
        return true;
    spelling *entry = malloc(sizeof *entry + name.size + spelt.size);
    if (entry == NULL)
        return kvg_fail_memory(err);
    entry->size = spelt.size;
    kvg_keyed_set(&entry->name, name, (kvg_bytes){0});
    kvg_bytes_copy((uint8_t *)(&entry->name + 1) + name.size, spelt);
    if (kvg_tree_insert(&server->spellings, &entry->name, err))
        return true;
    free(entry);
    return false;
}

bool kvg_tnt_key_of_tuple(kvg_tnt_server *server, const kvg_subject *subject, kvg_bytes tuple,
                          kvg_arena *arena, kvg_bytes *key, kvg_error *err)
{
    const kvg_tnt_index *primary = kvg_tnt_primary_of(subject);
    if (!kvg_tnt_tuple_key(kvg_tnt_space_of(subject->schema), primary, tuple, arena, key, err))
        return false;
    if (is_decodable(primary, *key, arena))
        return true;
    kvg_buffer spelt = kvg_buffer_in(arena);
    spell_tuple(primary, tuple, &spelt);
    return (!spelt.failed || kvg_fail_memory(err)) &&
           remember(server, name_of(subject, *key, arena), kvg_buffer_bytes(&spelt), err);
}

bool kvg_tnt_key_of_spelling(kvg_tnt_server *server, const kvg_subject *subject, kvg_bytes spelt,
                             kvg_arena *arena, kvg_bytes *key, kvg_error *err)
{
    const kvg_tnt_index *primary = kvg_tnt_primary_of(subject);
    return kvg_tnt_exact_key(primary, spelt, arena, key, err) &&
           (is_decodable(primary, *key, arena) ||
            remember(server, name_of(subject, *key, arena), spelt, err));
}

void kvg_tnt_spell_pair(kvg_tnt_server *server, const kvg_subject *subject, const kvg_pair *pair,
                        kvg_buffer *out)
{
    const kvg_tnt_index *primary = kvg_tnt_primary_of(subject);
    const kvg_record *record = pair->theirs.version != 0 ? &pair->theirs : &pair->ours;
    if (record->version != 0) {
        spell_tuple(primary, record->value, out);
        return;
    }
    if (kvg_tnt_decode_key(primary, pair->key, out))
        return;
    const kvg_keyed *name =
        kvg_tree_find(&server->spellings, name_of(subject, pair->key, out->arena));
    if (name != NULL)
        kvg_buffer_put(out, kvg_bytes_of(kvg_keyed_bytes(name).data + name->size,
                                         KVG_CONTAINER(name, spelling, name)->size));
}

static void free_spelling(kvg_keyed *name)
{
    free(KVG_CONTAINER(name, spelling, name));
}

void kvg_tnt_forget_key(kvg_tnt_server *server, const kvg_subject *subject, kvg_bytes key,
                        kvg_arena *arena)
{
    const kvg_bytes name =
        server->spellings.count > 0 ? name_of(subject, key, arena) : (kvg_bytes){0};
    if (name.size > 0 && kvg_tree_find(&server->spellings, name) != NULL)
        free_spelling(kvg_tree_remove(&server->spellings, name));
}

void kvg_tnt_forget_keys(kvg_tnt_server *server)
{
    kvg_tree_clear(&server->spellings, free_spelling);
}
