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

bool kvg_sharing_configure(const kvg_setting *section, kvg_store_traits *traits, kvg_error *err)
{
    enum { SHORTEST_LEASE_US = 200 * 1000 };
    static const char *const WORDS[] = {"exclusive", "shared", NULL};
    const kvg_setting *lease = kvg_setting_find(section, "lease");
    unsigned chosen = 0;
    traits->lease_us = KVG_DEFAULT_LEASE_US;
    if (!kvg_setting_keyword(kvg_setting_find(section, "sharing"), WORDS, &chosen, err) ||
        !kvg_setting_duration(lease, &traits->lease_us, err))
        return false;
    traits->shared = chosen == 1;
    if (lease != NULL && traits->shared)
        return kvg_setting_fail(lease, err, "a shared store has no lease");
    return traits->lease_us >= SHORTEST_LEASE_US ||
           kvg_setting_fail(lease, err, "a lease lasts at least 200ms");
}
