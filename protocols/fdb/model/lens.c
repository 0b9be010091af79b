#include "protocols/fdb/model/lens.h"

static json_t *show_value(const kvg_lens_subject *subject, kvg_bytes value)
{
    return kvg_lens_show_msgpack(value, NULL);
}

const kvg_lens kvg_fdb_lens = {
    "fdb",      KVG_LENS_BYTES_HELP,      kvg_lens_read_bytes, kvg_lens_put_bytes,
    show_value, .keys_are_one_way = false};
