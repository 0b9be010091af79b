#include "gateway/ir/record.h"

static bool check_size(const char *what, size_t size, size_t most, kvg_error *err)
{
    return size <= most || kvg_fail(err, KVG_TOO_LARGE,
                                    "%s is %zu bytes long, and the limit is %zu", what, size, most);
}

bool kvg_record_check_limits(kvg_bytes key, kvg_bytes value, const kvg_term *terms,
                             size_t term_count, kvg_error *err)
{
    if (term_count > KVG_MAX_TERMS)
        return kvg_fail(err, KVG_TOO_LARGE, "the record has %zu index keys, and the limit is %d",
                        term_count, KVG_MAX_TERMS);
    for (size_t i = 0; i < term_count; i++) {
        if (!check_size("an index key", terms[i].bytes.size, KVG_MAX_TERM_BYTES, err))
            return false;
    }
    return check_size("the key", key.size, KVG_MAX_KEY_BYTES, err) &&
           check_size("the value", value.size, KVG_MAX_VALUE_BYTES, err);
}
