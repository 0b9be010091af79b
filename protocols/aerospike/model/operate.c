#include "protocols/aerospike/model/operate.h"

#include "protocols/aerospike/model/geo/shape.h"
#include "protocols/aerospike/model/particle.h"

enum {
    REPLACES = KVG_AS_REPLACE | KVG_AS_REPLACE_ONLY,

    TIDY_AFTER_BYTES = 256 * 1024,

};

/* ---- Checks that need no record ---- */

static bool check_op(const kvg_as_op *op, uint32_t flags, kvg_error *err)
{
    switch (op->code) {
    case KVG_AS_OP_READ:
    case KVG_AS_OP_WRITE:
    case KVG_AS_OP_CDT_READ:
    case KVG_AS_OP_CDT_MODIFY:
    case KVG_AS_OP_EXPRESSION_READ:
    case KVG_AS_OP_EXPRESSION_MODIFY:
    case KVG_AS_OP_BIT_READ:
    case KVG_AS_OP_BIT_MODIFY:
    case KVG_AS_OP_HLL_READ:
    case KVG_AS_OP_HLL_MODIFY:
    case KVG_AS_OP_TOUCH:
    case KVG_AS_OP_DELETE:
        break;
    case KVG_AS_OP_ADD:
    case KVG_AS_OP_APPEND:
    case KVG_AS_OP_PREPEND:
        if (op->particle_type == KVG_AS_NIL)
            return kvg_fail(err, KVG_INVALID, "nil cannot be added, appended or prepended");
        break;
    default:
        return kvg_fail(err, KVG_INVALID, "no op has the code %u", op->code);
    }
    if (!kvg_as_is_bin_name(op->name))
        return kvg_fail_protocol(err, KVG_AS_BIN_NAME,
                                 "a bin name holds at most %d bytes, none NUL",
                                 KVG_AS_MAX_BIN_NAME_BYTES);
    if (!kvg_as_op_writes(op))
        return true;
    if (!(flags & KVG_AS_WRITE))
        return kvg_fail(err, KVG_INVALID, "a read holds an op that writes");
    if (flags & REPLACES && (op->code != KVG_AS_OP_WRITE || op->particle_type == KVG_AS_NIL))
        return kvg_fail(err, KVG_INVALID, "a replace may only write values");
    return true;
}

bool kvg_as_operate_check(const kvg_as_message *request, kvg_error *err)
{
    const uint32_t flags = request->flags;
    if (!(flags & (KVG_AS_READ | KVG_AS_WRITE)))
        return kvg_fail(err, KVG_INVALID, "the request neither reads nor writes");
    uint32_t reads = 0, writes = 0;
    kvg_as_op op;
    for (kvg_bytes ops = request->ops; kvg_as_op_next(&ops, &op);) {
        if (!check_op(&op, flags, err))
            return false;
        reads += !kvg_as_op_writes(&op);
        writes += kvg_as_op_writes(&op);
    }
    if (!(flags & KVG_AS_WRITE))
        return request->ttl <= KVG_AS_MAX_RENEWAL_PERCENT || request->ttl == KVG_AS_TTL_NEVER ||
               kvg_fail(err, KVG_INVALID, "a read's TTL is a percentage");
    if (flags & KVG_AS_DELETE)
        return true;
    if (writes == 0)
        return kvg_fail(err, KVG_INVALID, "a write holds no op that writes");
    if (flags & KVG_AS_ALL_BINS && (reads > 1 || flags & KVG_AS_RESPOND_ALL))
        return kvg_fail(err, KVG_INVALID, "a read of all bins must be the only answer");
    return kvg_as_check_ttl(request->ttl, err);
}

/* ---- Running the ops ---- */

typedef struct {
    uint32_t flags;
    const kvg_as_subject *subject;
    kvg_as_record *record; /* New values go in its arena. */
    kvg_buffer *out;
    size_t out_start;
    uint32_t answers;
    size_t work_bytes;
    size_t tidy_at_bytes;
    kvg_arena spare; /* Holds the record from the first tidying on. */
} run;

static bool answer(run *r, kvg_bytes name, kvg_bytes value, kvg_error *err)
{
    if (++r->answers > UINT16_MAX ||
        r->out->size - r->out_start + value.size > KVG_AS_MAX_ANSWER_BYTES)
        return kvg_fail(err, KVG_TOO_LARGE, "a reply may hold at most %d bins and %d bytes",
                        UINT16_MAX, KVG_AS_MAX_ANSWER_BYTES);
    kvg_as_particle_put_bin(r->out, name, value);
    return true;
}

/* Answers with `value` if it is `wanted`, or the client wants an answer to every op. */
static bool answer_if(run *r, bool wanted, kvg_bytes name, kvg_bytes value, kvg_error *err)
{
    return !(wanted || r->flags & KVG_AS_RESPOND_ALL) || answer(r, name, value, err);
}

static bool answer_all_bins(run *r, kvg_error *err)
{
    for (uint32_t i = 0; i < r->record->count; i++)
        if (!answer(r, r->record->bins[i].name, r->record->bins[i].value, err))
            return false;
    return true;
}

/* Each op on a large bin leaves a copy of it behind. Moving the record to a fresh arena now and
 * then keeps a request's memory in proportion to the record, however many ops it has. */
static bool tidy(run *r, kvg_error *err)
{
    kvg_arena used = r->spare;
    r->spare = (kvg_arena){0};
    kvg_bytes stored = {0};
    const bool ok = kvg_as_record_encode(r->record, &r->spare, &stored, err) &&
                    kvg_as_record_open(stored, &r->spare, r->record, err);
    kvg_arena_free(&used);
    r->tidy_at_bytes = r->work_bytes + stored.size + TIDY_AFTER_BYTES;
    return ok;
}

/* Looks up a bin for an op whose work grows with it, and which then adds to r->work_bytes. */
static bool work_on(run *r, kvg_bytes name, kvg_bytes *value, kvg_error *err)
{
    if (r->work_bytes > r->tidy_at_bytes && !tidy(r, err))
        return false;
    *value = kvg_as_record_get(r->record, name);
    return kvg_as_check_work(r->work_bytes, err);
}

static size_t work_of_compiling(const kvg_as_exp *exp, kvg_bytes source)
{
    enum { PER_PART = 256, PER_BYTE = 16 };
    return PER_PART * exp->part_count + PER_BYTE * source.size;
}

static bool run_path(run *r, const kvg_as_op *op, kvg_bytes value, kvg_as_outcome *out,
                     kvg_error *err)
{
    kvg_as_exp path;
    if (!kvg_as_path_compile(op->particle, kvg_as_op_writes(op), r->record->arena, &path, err))
        return false;
    r->work_bytes += work_of_compiling(&path, op->particle);
    return kvg_as_path_run(&path, r->subject, value, out, err);
}

static bool run_operation(run *r, const kvg_as_op *op, kvg_as_operation *operation, kvg_error *err)
{
    const bool is_cdt = operation == kvg_as_cdt_run, writes = kvg_as_op_writes(op);
    kvg_bytes value;
    kvg_as_outcome outcome;
    if (!work_on(r, op->name, &value, err) ||
        !(is_cdt && kvg_as_is_path(op->particle)
              ? run_path(r, op, value, &outcome, err)
              : operation(op->particle, writes, value, r->record->arena, &outcome, err)))
        return false;
    r->work_bytes += outcome.work_bytes;
    if (outcome.value.size > 0 && !kvg_as_record_set(r->record, op->name, outcome.value, err))
        return false;
    /* Among writes, a read of a list or map that exists is answered even with nil. */
    const bool wanted = !is_cdt || kvg_as_peek(outcome.result).type != KVG_AS_NIL ||
                        (r->flags & KVG_AS_WRITE && !writes && value.size > 0);
    return answer_if(r, wanted, op->name, outcome.result, err);
}

/* The flags of an expression's op, beside KVG_AS_ONLY_CREATE and KVG_AS_ONLY_UPDATE. */
enum { NIL_REMOVES = 4, SKIP_IF_FORBIDDEN = 8, SKIP_IF_UNKNOWN = 16 };

static bool store_computed(run *r, kvg_bytes name, kvg_bytes value, uint64_t flags, kvg_error *err)
{
    const kvg_as_item item = kvg_as_peek(value);
    if (item.type == KVG_AS_GEOJSON &&
        !kvg_as_shape_read(item.bytes, r->record->arena, &(kvg_as_shape){0}, err))
        return false;
    if (item.type != KVG_AS_NIL || flags & NIL_REMOVES)
        return kvg_as_record_set(r->record, name, item.type != KVG_AS_NIL ? value : (kvg_bytes){0},
                                 err);
    return flags & SKIP_IF_FORBIDDEN ||
           kvg_fail_protocol(err, KVG_AS_NOT_APPLICABLE,
                             "the expression is nil, and may not remove its bin");
}

/* The op is [expression, flags]. */
static bool run_expression(run *r, const kvg_as_op *op, kvg_error *err)
{
    const bool writes = kvg_as_op_writes(op);
    kvg_bytes in = op->particle, source, old;
    uint32_t count;
    uint64_t flags = 0;
    if (!kvg_mp_read_array(&in, &count) || !kvg_mp_read_raw(&in, &source) ||
        (count > 1 && !kvg_mp_read_uint(&in, &flags)) || in.size > 0)
        return kvg_fail(err, KVG_INVALID, "an expression's op is malformed");

    kvg_as_exp exp;
    kvg_as_outcome outcome;
    if (!work_on(r, op->name, &old, err) ||
        !kvg_as_exp_compile(source, r->record->arena, &exp, err))
        return false;
    r->work_bytes += work_of_compiling(&exp, source);
    if (writes && !kvg_as_check_bin_flags(flags, old.size > 0, err))
        return flags & SKIP_IF_FORBIDDEN && answer(r, op->name, (kvg_bytes){0}, err);
    if (!kvg_as_exp_evaluate(&exp, r->subject, writes, &outcome, err))
        return false;
    r->work_bytes += outcome.work_bytes;
    if (outcome.result.size == 0 && !(flags & SKIP_IF_UNKNOWN))
        return kvg_fail_protocol(err, KVG_AS_NOT_APPLICABLE, "the expression is unknown");
    return (!writes || outcome.result.size == 0 ||
            store_computed(r, op->name, outcome.result, flags, err)) &&
           answer(r, op->name, writes ? (kvg_bytes){0} : outcome.result, err);
}

/* The value of a bin that holds `old` after an add, append or prepend of *value. */
static bool combine(uint8_t code, kvg_bytes old, kvg_bytes *value, kvg_arena *arena, kvg_error *err)
{
    const kvg_as_item first = kvg_as_peek(code == KVG_AS_OP_PREPEND ? *value : old);
    const kvg_as_item second = kvg_as_peek(code == KVG_AS_OP_PREPEND ? old : *value);
    const bool fits = code == KVG_AS_OP_ADD
                          ? first.type == KVG_AS_INTEGER || first.type == KVG_AS_FLOAT
                          : kvg_as_is_string(first.type) && first.type != KVG_AS_HLL;
    if (kvg_as_peek(old).type == KVG_AS_GEOJSON)
        return kvg_fail_protocol(err, KVG_AS_SERVER_ERROR, "GeoJSON can only be replaced");
    if (!fits || first.type != second.type)
        return kvg_fail_protocol(err, KVG_AS_INCOMPATIBLE_TYPE, "the bin holds another type");

    kvg_buffer out = kvg_buffer_in(arena);
    if (code == KVG_AS_OP_ADD) {
        kvg_as_put(&out, kvg_as_add(first, second));
    } else {
        kvg_buffer_reserve(&out, old.size + value->size);
        kvg_as_put_string_head(&out, first.type, first.bytes.size + second.bytes.size);
        kvg_buffer_put(&out, first.bytes);
        kvg_buffer_put(&out, second.bytes);
    }
    return kvg_buffer_finish(&out, value, err);
}

static bool run_write(run *r, const kvg_as_op *op, kvg_error *err)
{
    kvg_bytes old = {0}, value;
    if (op->code != KVG_AS_OP_WRITE && !work_on(r, op->name, &old, err))
        return false;
    r->work_bytes += old.size;
    return kvg_as_particle_read(op->particle_type, op->particle, r->record->arena, &value, err) &&
           (old.size == 0 || combine(op->code, old, &value, r->record->arena, err)) &&
           kvg_as_record_set(r->record, op->name, value, err) &&
           answer_if(r, false, op->name, (kvg_bytes){0}, err);
}

static bool run_op(run *r, const kvg_as_op *op, kvg_error *err)
{
    switch (op->code) {
    case KVG_AS_OP_READ: {
        if (r->flags & KVG_AS_ALL_BINS)
            return answer_all_bins(r, err);
        const kvg_bytes value = kvg_as_record_get(r->record, op->name);
        return answer_if(r, value.size > 0, op->name, value, err);
    }
    case KVG_AS_OP_CDT_READ:
    case KVG_AS_OP_CDT_MODIFY:
        return run_operation(r, op, kvg_as_cdt_run, err);
    case KVG_AS_OP_BIT_READ:
    case KVG_AS_OP_BIT_MODIFY:
        return run_operation(r, op, kvg_as_bits_run, err);
    case KVG_AS_OP_HLL_READ:
    case KVG_AS_OP_HLL_MODIFY:
        return run_operation(r, op, kvg_as_hll_run, err);
    case KVG_AS_OP_EXPRESSION_READ:
    case KVG_AS_OP_EXPRESSION_MODIFY:
        return run_expression(r, op, err);
    case KVG_AS_OP_TOUCH:
        return r->subject->header != NULL ||
               kvg_fail(err, KVG_ABSENT, "there is no record to touch");
    case KVG_AS_OP_DELETE:
        kvg_as_record_clear(r->record);
        return answer_if(r, false, op->name, (kvg_bytes){0}, err);
    default:
        return run_write(r, op, err);
    }
}

static run start_run(const kvg_as_message *request, const kvg_as_subject *subject, kvg_buffer *out)
{
    return (run){
        .flags = request->flags,
        .subject = subject,
        .record = subject->record,
        .out = out,
        .out_start = out->size,
        .tidy_at_bytes = TIDY_AFTER_BYTES,
    };
}

static bool run_ops(run *r, kvg_bytes ops, kvg_error *err)
{
    for (kvg_as_op op; kvg_as_op_next(&ops, &op);)
        if (!run_op(r, &op, err))
            return false;
    return true;
}

static void end_run(run *r)
{
    if (r->spare.chunk != NULL)
        kvg_arena_free(&r->spare);
}

bool kvg_as_operate_read(const kvg_as_message *request, const kvg_as_subject *subject,
                         kvg_buffer *out, uint32_t *op_count, kvg_error *err)
{
    *op_count = 0;
    if (!kvg_as_operate_needs_value(request))
        return true;
    run r = start_run(request, subject, out);
    const bool ok = request->flags & KVG_AS_ALL_BINS || request->op_count == 0
                        ? answer_all_bins(&r, err)
                        : run_ops(&r, request->ops, err);
    end_run(&r);
    *op_count = r.answers;
    return ok;
}

static bool check_policies(const kvg_as_message *request, const kvg_record *old, kvg_error *err)
{
    const uint32_t flags = request->flags, generation = kvg_as_generation(old);
    if (old == NULL && flags & (KVG_AS_UPDATE_ONLY | KVG_AS_REPLACE_ONLY | KVG_AS_DELETE))
        return kvg_fail(err, KVG_ABSENT, "there is no such record");
    if (old != NULL && flags & KVG_AS_CREATE_ONLY)
        return kvg_fail(err, KVG_EXISTS, "the record exists");
    if ((flags & KVG_AS_GENERATION_EQUAL && request->generation != generation) ||
        (flags & KVG_AS_GENERATION_GREATER && request->generation <= generation))
        return kvg_fail_protocol(err, KVG_AS_GENERATION, "the record's generation is %u",
                                 generation);
    return true;
}

static bool apply(const kvg_edit *edit, kvg_edit_call *call, kvg_error *err)
{
    const kvg_as_operate *self = KVG_CONTAINER(edit, kvg_as_operate, edit);
    const kvg_as_message *request = self->request;
    kvg_as_record record;
    const kvg_as_subject subject = kvg_as_subject_of_edit(&record, request, call);
    if (!check_policies(request, call->old, err) ||
        !kvg_as_subject_admit(&subject, request, self->filter, call->arena, err))
        return false;
    if (request->flags & (REPLACES | KVG_AS_DELETE))
        kvg_as_record_clear(&record);

    kvg_buffer reply = kvg_buffer_in(call->arena);
    run r = start_run(request, &subject, &reply);
    const bool ok = (request->flags & KVG_AS_DELETE || run_ops(&r, request->ops, err)) &&
                    kvg_as_record_save(&record, request->ttl, call, err) &&
                    kvg_buffer_finish(&reply, &call->reply, err);
    end_run(&r);
    return ok;
}

kvg_as_operate kvg_as_operate_edit(const kvg_as_message *request, const kvg_as_exp *filter)
{
    return (kvg_as_operate){{.name = "operate", .apply = apply}, request, filter};
}
