#include "protocols/fdb/model/lens.h"

#include "protocols/fdb/model/tuple_text.h"

static bool read_key(const kvg_lens_subject *subject, kvg_bytes typed, kvg_bytes *out,
                     kvg_error *err)
{
    return kvg_fdb_key_read(typed, subject->arena, out, err);
}

static void put_key(const kvg_lens_subject *subject, kvg_bytes key, kvg_bytes value,
                    kvg_buffer *out)
{
    kvg_fdb_key_put(key, subject->arena, out);
}

static json_t *show_value(const kvg_lens_subject *subject, kvg_bytes value)
{
    return kvg_lens_show_msgpack(value, NULL);
}

const kvg_lens kvg_fdb_lens = {
    .model = "fdb",
    .key_help = "a tuple such as (\"scores\", 7), or " KVG_LENS_BYTES_HELP,
    .read_key = read_key,
    .put_key = put_key,
    .show_value = show_value,
};
