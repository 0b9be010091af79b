/* Chooses samples among clients' requests. trial.c answers them. */
#include "protocols/aerospike/upstream/sample.h"

#include "gateway/base/hash_set.h"
#include "protocols/aerospike/model/key.h"
#include "protocols/aerospike/wire/draft.h"

static uint64_t shape_of(const kvg_as_message *request, kvg_bytes batch_filter)
{
    enum { OPERATION_BYTES = 2 }; /* The head of a list, and the operation's code. */
    const uint64_t numbers[] = {request->flags, request->present,
                                batch_filter.size +
                                    kvg_as_message_field(request, KVG_AS_FIELD_FILTER).size};
    uint64_t shape = kvg_hash(kvg_bytes_of(numbers, sizeof numbers), 0);
    if (kvg_as_message_is_udf(request))
        shape = kvg_hash(kvg_as_message_field(request, KVG_AS_FIELD_FUNCTION),
                         kvg_hash(kvg_as_message_field(request, KVG_AS_FIELD_MODULE), shape));
    kvg_as_op op;
    for (kvg_bytes ops = request->ops; kvg_as_op_next(&ops, &op);) {
        const bool has_value = op.code == KVG_AS_OP_WRITE || op.code == KVG_AS_OP_ADD ||
                               op.code == KVG_AS_OP_APPEND || op.code == KVG_AS_OP_PREPEND;
        const size_t size = has_value ? 0 : KVG_MIN(op.particle.size, (size_t)OPERATION_BYTES);
        shape = kvg_hash(kvg_bytes_of(op.particle.data, size), shape + op.code);
    }
    return shape;
}

static const char *label_of(const kvg_as_place *place, const kvg_as_message *request,
                            kvg_arena *arena)
{
    const kvg_bytes name = kvg_as_set_name_bytes(&place->name);
    if (kvg_as_message_is_udf(request))
        return kvg_arena_printf(arena, NULL, "the UDF %.*s.%.*s on %.*s",
                                KVG_PRINT(kvg_as_message_field(request, KVG_AS_FIELD_MODULE)),
                                KVG_PRINT(kvg_as_message_field(request, KVG_AS_FIELD_FUNCTION)),
                                KVG_PRINT(name));
    const bool writes = request->flags & KVG_AS_WRITE;
    const char *kind = request->digest.data != NULL ? (writes ? "write" : "read")
                       : writes                     ? "background job"
                       : kvg_as_message_has(request, KVG_AS_FIELD_INDEX_RANGE) ? "query"
                                                                               : "scan";
    return kvg_arena_printf(arena, NULL, "a %s of %.*s%s%s", kind, KVG_PRINT(name),
                            request->op_count > 0 && !writes ? ", with ops" : "",
                            kvg_as_message_has(request, KVG_AS_FIELD_FILTER) ? ", with a filter"
                                                                             : "");
}

static bool frame_of(kvg_as_message request, kvg_bytes batch_filter, kvg_arena *arena,
                     kvg_bytes *out, kvg_error *err)
{
    request.flags &= ~(KVG_AS_WANTS_COMPRESSION | KVG_AS_FORWARDED);
    if (request.digest.data == NULL) {
        kvg_buffer frame = kvg_buffer_in(arena);
        kvg_as_draft draft = kvg_as_draft_begin(&frame, &request);
        kvg_as_draft_copy_fields(&draft, &request, 0);
        return kvg_as_draft_end(&draft, &request, out, err);
    }
    if (!kvg_as_message_writes(&request)) {
        request.ttl = KVG_AS_TTL_NEVER; /* It renews nothing. */
        if (request.op_count == 0 && !(request.flags & KVG_AS_NO_BINS))
            request.flags |= KVG_AS_ALL_BINS; /* As in a batch. */
    }
    return kvg_as_draft_single(&request, batch_filter, arena, out, err);
}

void kvg_as_sample_offer(kvg_session *session, const kvg_as_place *place,
                         const kvg_as_message *request, kvg_bytes batch_filter, kvg_arena *arena)
{
    /* The replies to a wide one may differ for as long as any set has writes on their way. */
    const kvg_as_set_name name = place->is_wide ? kvg_as_any_set(&place->name) : place->name;
    const bool is_single = request->digest.data != NULL;
    kvg_sample sample = {
        .collection = kvg_as_set_name_bytes(&name),
        .is_compared = !kvg_as_message_writes(request) &&
                       (is_single || kvg_as_message_lists_partitions(request)),
    };
    if (!kvg_upstream_wants_sample(session, sample.collection, shape_of(request, batch_filter)))
        return;
    const char *label = label_of(place, request, arena);
    uint8_t key[KVG_AS_KEY_BYTES];
    kvg_error left_to_the_next;
    if (label == NULL ||
        !frame_of(*request, batch_filter, arena, &sample.request, &left_to_the_next))
        return;
    if (is_single)
        sample.key = kvg_as_key_of_digest(request->digest.data, key);
    sample.label = kvg_text(label);
    kvg_upstream_sample(session, &sample);
}
