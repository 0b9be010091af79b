#include "protocols/riak/model/quorum.h"

#include "gateway/base/text.h"

const char *const kvg_riak_quorum_names[] = {"w", "dw", "pw", "node_confirms", "r", "pr", "rw"};

const char *kvg_riak_quorum_word(kvg_riak_quorum quorum)
{
    static const char *const words[] = {"default", "all", "quorum", "one", NULL};
    return quorum > KVG_RIAK_MAX_COUNT ? words[quorum - KVG_RIAK_DEFAULT] : NULL;
}

bool kvg_riak_quorum_read(kvg_bytes text, kvg_riak_quorum *out)
{
    uint64_t count;
    if (kvg_text_read_number(text, &count)) {
        *out = (kvg_riak_quorum)KVG_MIN(count, KVG_RIAK_MAX_COUNT);
        return true;
    }
    for (kvg_riak_quorum word = KVG_RIAK_DEFAULT; word <= KVG_RIAK_ONE; word++) {
        if (kvg_text_is(text, kvg_riak_quorum_word(word))) {
            *out = word;
            return true;
        }
    }
    return false;
}
