/* hll.c: operations on a HyperLogLog. */
#include <math.h>

#include "protocols/aerospike/model/outcome.h"
#include "protocols/aerospike/model/sketch.h"

enum { INIT, ADD, SET_UNION, REFRESH_COUNT, FOLD };
enum { COUNT = 50, UNION, UNION_COUNT, INTERSECTION_COUNT, SIMILARITY, DESCRIBE, MAY_CONTAIN };

enum {
    ALLOW_FOLD = 8,
    AS_IT_IS = -1,            /* For a number of bits. */
    MOST_WITHOUT_MINHASH = 3, /* Sketches, whose intersection is then found from their unions. */
    WORK_PER_SKETCH_BYTE = 32,
};

typedef struct {
    bool takes_list;
    uint8_t most_bit_counts;
    uint8_t known_flags;
} signature;

static const signature SIGNATURES[] = {
    [INIT] = {false, 2, KVG_AS_ONLY_CREATE | KVG_AS_ONLY_UPDATE | KVG_AS_NO_FAIL},
    [ADD] = {true, 2, KVG_AS_ONLY_CREATE | KVG_AS_NO_FAIL},
    [SET_UNION] = {true, 0, KVG_AS_ONLY_CREATE | KVG_AS_ONLY_UPDATE | KVG_AS_NO_FAIL | ALLOW_FOLD},
    [FOLD] = {false, 1, 0},
    [UNION] = {.takes_list = true},
    [UNION_COUNT] = {.takes_list = true},
    [INTERSECTION_COUNT] = {.takes_list = true},
    [SIMILARITY] = {.takes_list = true},
    [MAY_CONTAIN] = {.takes_list = true},
};

typedef struct {
    uint64_t code, flags;
    int64_t bits[2];   /* Of the index and of the minhash. */
    kvg_bytes members; /* Of the list. */

    bool exists;
    kvg_as_sketch own;
    kvg_as_sketch *sketches; /* Those in the list, and then the bin's if it exists. */
    size_t count;

    kvg_arena *arena;
    kvg_bytes value;
    kvg_buffer result;
} call;

/* ---- The request ---- */

/* An expression may give one sketch in place of a list of them. */
static bool read_list(kvg_bytes *in, call *c)
{
    kvg_as_item head;
    if (!kvg_mp_read_raw(in, &c->members))
        return false;
    if (kvg_as_is_blob(kvg_as_peek(c->members).type))
        return c->code != ADD && c->code != MAY_CONTAIN;
    return kvg_as_next(&c->members, &head) && head.type == KVG_AS_LIST;
}

/* The shape that was asked for, with that of `otherwise` where it was left as it is. */
static kvg_as_sketch_shape shape_asked(const call *c, kvg_as_sketch_shape otherwise)
{
    return (kvg_as_sketch_shape){
        c->bits[0] == AS_IT_IS ? otherwise.index_bits : (unsigned)c->bits[0],
        c->bits[1] == AS_IT_IS ? otherwise.minhash_bits : (unsigned)c->bits[1],
    };
}

static bool read_request(kvg_bytes in, call *c, kvg_error *err)
{
    if (!kvg_as_read_code(&in, &c->code, err))
        return false;
    if ((c->code > FOLD && c->code < COUNT) || c->code > MAY_CONTAIN)
        return kvg_fail(err, KVG_INVALID, "no HyperLogLog operation has that code");
    const signature takes = SIGNATURES[c->code];
    bool valid = !takes.takes_list || read_list(&in, c);
    for (size_t i = 0; valid && i < takes.most_bit_counts && in.size > 0; i++)
        valid = kvg_mp_read_int(&in, &c->bits[i]) && c->bits[i] >= AS_IT_IS && c->bits[i] <= 64;
    valid = valid && (in.size == 0 || kvg_mp_read_uint(&in, &c->flags)) && in.size == 0;
    return (valid && (c->flags & ~(uint64_t)takes.known_flags) == 0 &&
            (~c->flags & (KVG_AS_ONLY_CREATE | KVG_AS_ONLY_UPDATE)) != 0 &&
            kvg_as_sketch_shape_is_valid(shape_asked(c, (kvg_as_sketch_shape){4, 0}))) ||
           kvg_fail(err, KVG_INVALID, "wrong arguments for the HyperLogLog operation %u",
                    (unsigned)c->code);
}

static bool add_sketch(call *c, kvg_as_sketch sketch, kvg_error *err)
{
    c->sketches = kvg_arena_extend(c->arena, c->sketches, c->count, sizeof sketch, err);
    if (c->sketches != NULL)
        c->sketches[c->count++] = sketch;
    return c->sketches != NULL;
}

static bool gather_sketches(call *c, kvg_error *err)
{
    for (kvg_bytes rest = c->members; rest.size > 0;) {
        kvg_as_item item;
        kvg_as_sketch sketch;
        if (!kvg_as_next(&rest, &item) || !kvg_as_is_blob(item.type) ||
            !kvg_as_sketch_open(item.bytes, &sketch))
            return kvg_fail(err, KVG_INVALID, "the list holds something that is no HyperLogLog");
        if (!add_sketch(c, sketch, err))
            return false;
    }
    if (c->count == 0)
        return kvg_fail(err, KVG_INVALID, "the list of HyperLogLogs is empty");
    return !c->exists || add_sketch(c, c->own, err);
}

/* ---- Several sketches ---- */

static kvg_as_sketch_shape shape_shared(const kvg_as_sketch *sketches, size_t count)
{
    kvg_as_sketch_shape shape = sketches[0].shape;
    for (size_t i = 1; i < count; i++)
        shape = kvg_as_sketch_shared_shape(shape, sketches[i].shape);
    return shape;
}

/* Makes the union of the sketches whose bit is set in `chosen`; of all, if all its bits are. */
static bool unite(const call *c, uint64_t chosen, kvg_as_sketch *out, kvg_bytes *value,
                  kvg_error *err)
{
    if (!kvg_as_sketch_make(shape_shared(c->sketches, c->count), c->arena, out, value, err))
        return false;
    for (size_t i = 0; i < c->count; i++)
        if (chosen >> i % 64 & 1)
            kvg_as_sketch_merge(out, &c->sketches[i]);
    return true;
}

static bool count_union(const call *c, uint64_t chosen, double *out, kvg_error *err)
{
    kvg_as_sketch united;
    if (!unite(c, chosen, &united, &(kvg_bytes){0}, err))
        return false;
    *out = round(kvg_as_sketch_count(&united));
    return true;
}

/* By inclusion and exclusion. */
static bool count_intersection(const call *c, double *out, kvg_error *err)
{
    if (c->count > MOST_WITHOUT_MINHASH)
        return kvg_fail_protocol(
            err,
            shape_shared(c->sketches, c->count - 1).minhash_bits == 0 ? KVG_AS_PARAMETER
                                                                      : KVG_AS_NOT_APPLICABLE,
            "more than %d HyperLogLogs need the same minhash bits", MOST_WITHOUT_MINHASH);
    double sum = 0, count;
    for (uint64_t chosen = 1; chosen >> c->count == 0; chosen++) {
        if (!count_union(c, chosen, &count, err))
            return false;
        sum += __builtin_parityll(chosen) ? count : -count;
    }
    *out = fmax(sum, 0);
    return true;
}

static void put_count(call *c, double count)
{
    kvg_mp_put_int(&c->result, llround(fmin(count, 0x1p62)));
}

static bool compare_sketches(call *c, kvg_error *err)
{
    double united, shared, similarity;
    if (!count_union(c, UINT64_MAX, &united, err))
        return false;
    if (c->code == UNION_COUNT) {
        put_count(c, united);
        return true;
    }
    if (shape_shared(c->sketches, c->count).minhash_bits > 0) {
        similarity = kvg_as_sketch_similarity(c->sketches, c->count);
        shared = united > 0 ? similarity * united : 0;
    } else if (count_intersection(c, &shared, err)) {
        similarity = united > 0 ? fmin(shared / united, 1) : NAN;
    } else {
        return false;
    }
    if (c->code == SIMILARITY)
        kvg_mp_put_double(&c->result, similarity);
    else
        put_count(c, shared);
    return true;
}

/* ---- Reads and writes ---- */

/* How many of the list's members change the sketch, or without `adds` would. */
static uint64_t offer_members(const call *c, const kvg_as_sketch *sketch, bool adds)
{
    uint64_t changes = 0;
    for (kvg_bytes rest = c->members, member; kvg_mp_read_raw(&rest, &member);)
        changes += kvg_as_sketch_offer(sketch, member, adds);
    return changes;
}

static bool read_sketch(call *c, kvg_error *err)
{
    kvg_as_sketch united;
    kvg_bytes value;
    switch (c->code) {
    case COUNT:
    case REFRESH_COUNT:
        put_count(c, kvg_as_sketch_count(&c->own));
        return true;
    case DESCRIBE:
        kvg_mp_put_array(&c->result, 2);
        kvg_mp_put_uint(&c->result, c->own.shape.index_bits);
        kvg_mp_put_uint(&c->result, c->own.shape.minhash_bits);
        return true;
    case MAY_CONTAIN:
        kvg_mp_put_uint(&c->result, offer_members(c, &c->own, false) == 0);
        return true;
    case UNION:
        if (!gather_sketches(c, err) || !unite(c, UINT64_MAX, &united, &value, err))
            return false;
        kvg_buffer_put(&c->result, value);
        return true;
    default:
        return gather_sketches(c, err) && compare_sketches(c, err);
    }
}

static bool fail_shape(const char *why, kvg_error *err)
{
    return kvg_fail_protocol(err, KVG_AS_NOT_APPLICABLE, "%s", why);
}

static bool set_union(call *c, kvg_error *err)
{
    if (!gather_sketches(c, err))
        return false;
    if (c->exists && !(c->flags & ALLOW_FOLD) &&
        !kvg_as_sketch_shapes_equal(c->own.shape, shape_shared(c->sketches, c->count)))
        return fail_shape("the union has fewer bits than the bin, which may not be folded", err);
    return unite(c, UINT64_MAX, &(kvg_as_sketch){0}, &c->value, err);
}

/* What this refuses with KVG_PROTOCOL, the flags may have skipped instead. */
static bool write_sketch(call *c, kvg_error *err)
{
    if (!kvg_as_check_bin_flags(c->code >= REFRESH_COUNT ? KVG_AS_ONLY_UPDATE : c->flags, c->exists,
                                err))
        return false;
    if (c->code == REFRESH_COUNT)
        return read_sketch(c, err);
    if (c->code == SET_UNION)
        return set_union(c, err);

    const kvg_as_sketch_shape old = c->own.shape;
    const kvg_as_sketch_shape shape = c->code == ADD && c->exists ? old : shape_asked(c, old);
    if (!kvg_as_sketch_shape_is_valid(shape))
        return fail_shape("the bit counts are missing, or do not fit the bin's", err);
    if (c->code == FOLD && (old.minhash_bits > 0 || shape.index_bits > old.index_bits))
        return fail_shape("a fold goes to fewer index bits, and takes no minhash bits", err);

    kvg_as_sketch made;
    if (!kvg_as_sketch_make(shape, c->arena, &made, &c->value, err))
        return false;
    if (c->code == FOLD) {
        kvg_as_sketch_merge(&made, &c->own);
    } else if (c->code == ADD) {
        if (c->exists)
            memcpy(made.registers, c->own.registers,
                   (size_t)(c->value.data + c->value.size - made.registers));
        kvg_mp_put_uint(&c->result, offer_members(c, &made, true));
    }
    return true;
}

bool kvg_as_hll_run(kvg_bytes request, bool may_modify, kvg_bytes value, kvg_arena *arena,
                    kvg_as_outcome *out, kvg_error *err)
{
    call c = {.bits = {AS_IT_IS, AS_IT_IS},
              .exists = value.size > 0,
              .arena = arena,
              .result = kvg_buffer_in(arena)};
    *out = (kvg_as_outcome){0};
    if (!read_request(request, &c, err))
        return false;
    const bool reads = c.code >= COUNT;
    if (reads == may_modify)
        return kvg_fail(err, KVG_INVALID,
                        "a HyperLogLog operation was sent as the wrong kind of op");
    const kvg_as_item bin = kvg_as_peek(value);
    if (c.exists && (bin.type != KVG_AS_HLL || !kvg_as_sketch_open(bin.bytes, &c.own)))
        return kvg_fail_protocol(err, KVG_AS_INCOMPATIBLE_TYPE,
                                 "the operation needs a HyperLogLog");

    if (reads ? c.exists && !read_sketch(&c, err) : !write_sketch(&c, err))
        return err->code == KVG_PROTOCOL && c.flags & KVG_AS_NO_FAIL;
    out->value = c.value;
    out->work_bytes =
        c.value.size + (c.code != ADD ? WORK_PER_SKETCH_BYTE * (value.size + request.size) : 0);
    return kvg_buffer_finish(&c.result, &out->result, err);
}
