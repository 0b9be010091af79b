#include "protocols/tarantool/box/system.h"

#include "gateway/base/text.h"

/* A shape is its fields as NAME:TYPE, a bar, and its indexes as ID:NAME:FIELDS, where a star before
 * the fields, which are single digits, means that it is not unique. */
#define OWNED "id:unsigned owner:unsigned name:string "
#define BY_OWNER_AND_NAME "|0:primary:0 1:owner:*1 2:name:2"

static const char COLLATIONS[] =
    "id:unsigned name:string owner:unsigned type:string locale:string opts:map"
    "|0:primary:0 1:name:1";
static const char SPACES[] =
    OWNED "engine:string field_count:unsigned flags:map format:array" BY_OWNER_AND_NAME;
static const char SEQUENCES[] = OWNED "step:integer min:integer max:integer start:integer "
                                      "cache:integer cycle:boolean" BY_OWNER_AND_NAME;
static const char INDEXES[] =
    "id:unsigned iid:unsigned name:string type:string opts:map parts:array|0:primary:01 2:name:02";
static const char FUNCTIONS[] =
    OWNED "setuid:unsigned language:string body:string routine_type:string param_list:array "
          "returns:string aggregate:string sql_data_access:string is_deterministic:boolean "
          "is_sandboxed:boolean is_null_call:boolean exports:array opts:map comment:string "
          "created:string last_altered:string" BY_OWNER_AND_NAME;
static const char USERS[] =
    OWNED "type:string auth:map auth_history:array last_modified:unsigned" BY_OWNER_AND_NAME;
static const char GRANTS[] =
    "grantor:unsigned grantee:unsigned object_type:string object_id:scalar privilege:unsigned"
    "|0:primary:123 1:owner:*0 2:object:*23";
static const char SPACE_SEQUENCES[] =
    "id:unsigned sequence_id:unsigned is_generated:boolean field:unsigned path:string"
    "|0:primary:0 1:sequence:*1";

static const struct {
    uint32_t id;
    kvg_tnt_contents contents;
    const char *name; /* Those that start with "_v" are views, which anyone may read. */
    const char *shape;
} SYSTEM_SPACES[KVG_TNT_SYSTEM_SPACES] = {
    {272, KVG_TNT_STORED, "_schema", "key:string value:any|0:primary:0"},
    {276, KVG_TNT_OF_COLLATIONS, "_collation", COLLATIONS},
    {277, KVG_TNT_OF_COLLATIONS, "_vcollation", COLLATIONS},
    {280, KVG_TNT_OF_SPACES, "_space", SPACES},
    {281, KVG_TNT_OF_SPACES, "_vspace", SPACES},
    {284, KVG_TNT_FROM_LUA, "_sequence", SEQUENCES},
    {285, KVG_TNT_FROM_LUA, "_sequence_data", "id:unsigned value:integer|0:primary:0"},
    {286, KVG_TNT_FROM_LUA, "_vsequence", SEQUENCES},
    {288, KVG_TNT_OF_INDEXES, "_index", INDEXES},
    {289, KVG_TNT_OF_INDEXES, "_vindex", INDEXES},
    {296, KVG_TNT_FROM_LUA, "_func", FUNCTIONS},
    {297, KVG_TNT_FROM_LUA, "_vfunc", FUNCTIONS},
    {304, KVG_TNT_FROM_LUA, "_user", USERS},
    {305, KVG_TNT_FROM_LUA, "_vuser", USERS},
    {312, KVG_TNT_FROM_LUA, "_priv", GRANTS},
    {313, KVG_TNT_FROM_LUA, "_vpriv", GRANTS},
    {320, KVG_TNT_FROM_LUA, "_cluster", "id:unsigned uuid:string|0:primary:0 1:uuid:1"},
    {328, KVG_TNT_EMPTY, "_trigger", "name:string space_id:unsigned|0:primary:0 1:space_id:*1"},
    {330, KVG_TNT_EMPTY, "_truncate", "id:unsigned count:unsigned|0:primary:0"},
    {340, KVG_TNT_OF_SPACE_SEQUENCES, "_space_sequence", SPACE_SEQUENCES},
    {341, KVG_TNT_OF_SPACE_SEQUENCES, "_vspace_sequence", SPACE_SEQUENCES},
    {356, KVG_TNT_EMPTY, "_fk_constraint", "name:string child_id:unsigned|0:primary:01"},
    {364, KVG_TNT_EMPTY, "_ck_constraint", "space_id:unsigned name:string|0:primary:01"},
    {372, KVG_TNT_FROM_LUA, "_func_index",
     "space_id:unsigned index_id:unsigned func_id:unsigned|0:primary:01 1:fid:*2"},
};

static void put_text(kvg_buffer *out, const char *key, kvg_bytes text)
{
    kvg_mp_put_str(out, kvg_text(key));
    kvg_mp_put_str(out, text);
}

static void put_number(kvg_buffer *out, const char *key, uint64_t number)
{
    kvg_mp_put_str(out, kvg_text(key));
    kvg_mp_put_uint(out, number);
}

static void put_flag(kvg_buffer *out, const char *key, bool flag)
{
    kvg_mp_put_str(out, kvg_text(key));
    kvg_mp_put_bool(out, flag);
}

static void begin_list(kvg_buffer *out, const char *key, kvg_bytes words)
{
    size_t count = 0;
    for (; words.size > 0; count++)
        kvg_text_cut(&words, ' ');
    kvg_mp_put_str(out, kvg_text(key));
    kvg_mp_put_array(out, count);
}

static void put_index(kvg_buffer *out, kvg_bytes index, kvg_bytes fields)
{
    kvg_mp_put_map(out, 5);
    put_number(out, "id", kvg_text_cut(&index, ':').data[0] - '0');
    put_text(out, "name", kvg_text_cut(&index, ':'));
    put_text(out, "type", KVG_LITERAL("tree"));
    put_flag(out, "unique", !kvg_text_strip_prefix(&index, "*"));
    kvg_mp_put_str(out, KVG_LITERAL("parts"));
    kvg_mp_put_array(out, index.size);
    for (size_t i = 0; i < index.size; i++) {
        kvg_bytes rest = fields;
        for (int number = '0'; number <= index.data[i]; number++)
            kvg_text_cut(&rest, ':');
        kvg_mp_put_map(out, 2);
        put_number(out, "field", index.data[i] - '0');
        put_text(out, "type", kvg_text_cut(&rest, ' '));
    }
}

static void put_definition(kvg_buffer *out, size_t place)
{
    const kvg_bytes name = kvg_text(SYSTEM_SPACES[place].name);
    kvg_bytes indexes = kvg_text(SYSTEM_SPACES[place].shape);
    const kvg_bytes fields = kvg_text_cut(&indexes, '|');
    kvg_mp_put_map(out, 6);
    put_number(out, "id", SYSTEM_SPACES[place].id);
    put_text(out, "name", name);
    put_text(out, "engine",
             kvg_text(kvg_bytes_start_with(name, KVG_LITERAL("_v")) ? "sysview" : "memtx"));
    kvg_mp_put_str(out, KVG_LITERAL("flags"));
    kvg_mp_put_map(out, 0);
    begin_list(out, "format", fields);
    for (kvg_bytes rest = fields; rest.size > 0;) {
        kvg_bytes field = kvg_text_cut(&rest, ' ');
        const bool nullable = kvg_bytes_equal(field, KVG_LITERAL("value:any"));
        kvg_mp_put_map(out, 2 + nullable);
        put_text(out, "name", kvg_text_cut(&field, ':'));
        put_text(out, "type", field);
        if (nullable)
            put_flag(out, "is_nullable", true);
    }
    begin_list(out, "indexes", indexes);
    while (indexes.size > 0)
        put_index(out, kvg_text_cut(&indexes, ' '), fields);
}

bool kvg_tnt_compile_system_spaces(kvg_tnt_box *box, kvg_error *err)
{
    for (size_t i = 0; i < KVG_TNT_SYSTEM_SPACES; i++) {
        kvg_buffer written = kvg_buffer_in(&box->arena);
        put_definition(&written, i);
        kvg_bytes definition;
        if (!kvg_buffer_finish(&written, &definition, err) ||
            !kvg_tnt_model.compile(definition, &box->system_spaces[i], err))
            return false;
        box->system_spaces[i]->definition = definition;
    }
    return true;
}

static size_t place_of(uint32_t id, kvg_bytes name)
{
    size_t i = 0;
    while (i < KVG_TNT_SYSTEM_SPACES &&
           !(name.data == NULL ? SYSTEM_SPACES[i].id == id
                               : kvg_bytes_equal(name, kvg_text(SYSTEM_SPACES[i].name))))
        i++;
    return i;
}

const kvg_tnt_space *kvg_tnt_find_system_space(const kvg_tnt_box *box, uint32_t id, kvg_bytes name)
{
    const size_t place = place_of(id, name);
    return place < KVG_TNT_SYSTEM_SPACES ? kvg_tnt_space_of(box->system_spaces[place]) : NULL;
}

kvg_tnt_contents kvg_tnt_contents_of(const kvg_tnt_space *system_space)
{
    return SYSTEM_SPACES[place_of(system_space->id, (kvg_bytes){0})].contents;
}
