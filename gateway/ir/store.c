#include "gateway/ir/store.h"

bool kvg_durability_configure(const kvg_setting *section, kvg_durability *out, kvg_error *err)
{
    static const char *const WORDS[] = {[KVG_DURABILITY_FSYNC] = "fsync",
                                        [KVG_DURABILITY_WRITE] = "write",
                                        [KVG_DURABILITY_NONE] = "none",
                                        NULL};
    unsigned chosen = KVG_DURABILITY_FSYNC;
    const bool ok =
        kvg_setting_keyword(kvg_setting_find(section, "durability"), WORDS, &chosen, err);
    *out = chosen;
    return ok;
}
