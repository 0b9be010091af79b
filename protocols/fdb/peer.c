#include "protocols/fdb/peer.h"

#include "gateway/engine/meter.h"

void kvg_fdb_peer_refuse(const kvg_fdb_peer *peer, uint32_t id, const kvg_error *err)
{
    /* The library shows a message to the user, so the errors of every day go without one. */
    kvg_fdb_frame reply = {.id = id};
    switch (err->code) {
    case KVG_CONFLICT:
        reply.code = KVG_FDB_NOT_COMMITTED;
        break;
    case KVG_TOO_OLD:
    case KVG_SCHEMA_CHANGED:
        reply.code = KVG_FDB_TOO_OLD;
        break;
    case KVG_TOO_NEW:
        reply.code = KVG_FDB_FUTURE_VERSION;
        break;
    case KVG_READ_ONLY:
        reply.code = KVG_FDB_BEHIND;
        break;
    default: {
        static const uint16_t codes[KVG_OUTCOME_UNKNOWN + 1] = {
            [KVG_INVALID] = KVG_FDB_INVALID_OPERATION,
            [KVG_UNSUPPORTED] = KVG_FDB_UNSUPPORTED,
            [KVG_TOO_LARGE] = KVG_FDB_TRANSACTION_TOO_LARGE,
            [KVG_DENIED] = KVG_FDB_PERMISSION_DENIED,
            [KVG_FULL] = KVG_FDB_IO_ERROR,
            [KVG_IO] = KVG_FDB_IO_ERROR,
            [KVG_CORRUPT] = KVG_FDB_IO_ERROR,
            [KVG_NO_MEMORY] = KVG_FDB_NO_MEMORY,
            [KVG_UNAVAILABLE] = KVG_FDB_BEHIND,
            [KVG_TIMEOUT] = KVG_FDB_BEHIND,
            [KVG_OUTCOME_UNKNOWN] = KVG_FDB_COMMIT_UNKNOWN,
        };
        reply.code = err->code == KVG_PROTOCOL ? (uint16_t)err->protocol_code : codes[err->code];
        if (reply.code == 0)
            reply.code = KVG_FDB_OPERATION_FAILED;
        if (reply.code == KVG_FDB_UNSUPPORTED)
            kvg_meter_unsupported(peer->session, err->message);
        reply.body = kvg_text(err->message);
    }
    }
    kvg_fdb_frame_put(kvg_conn_output(peer->conn), reply);
    if (err->code == KVG_READ_ONLY)
        kvg_conn_finish(peer->conn);
}
