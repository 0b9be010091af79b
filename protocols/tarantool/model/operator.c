#include "protocols/tarantool/model/operator.h"

#include <float.h>
#include <math.h>
#include <stdio.h>

#include "protocols/tarantool/model/datetime.h"
#include "protocols/tarantool/model/decimal.h"
#include "protocols/tarantool/model/key.h"

enum {
    TEXT = KVG_TNT_KIND(KVG_MP_STR) | KVG_TNT_KIND(KVG_MP_BIN),
    TIMES = KVG_TNT_DATETIME | KVG_TNT_INTERVAL,
};

static int shown_number(const kvg_tnt_operation *operation)
{
    return (int)KVG_MIN(operation->field + (operation->field >= 0), INT32_MAX);
}

static kvg_tnt_label label(const kvg_tnt_operation *operation)
{
    kvg_tnt_label out;
    if (operation->name.data != NULL)
        snprintf(out.text, sizeof out.text, "'%.*s'", KVG_PRINT(operation->name));
    else
        snprintf(out.text, sizeof out.text, "%d", shown_number(operation));
    return out;
}

bool kvg_tnt_fail_no_field(const kvg_tnt_operation *operation, kvg_error *err)
{
    return operation->name.data != NULL
               ? kvg_tnt_fail(err, NO_SUCH_FIELD_NAME, label(operation).text)
               : kvg_tnt_fail(err, NO_SUCH_FIELD_NO, shown_number(operation));
}

bool kvg_tnt_fail_field(const kvg_tnt_operation *operation, const char *reason, kvg_error *err)
{
    return kvg_tnt_fail(err, UPDATE_FIELD, label(operation).text, reason);
}

bool kvg_tnt_fail_path(const kvg_tnt_operation *operation, const kvg_tnt_path *path, kvg_error *err)
{
    char reason[64];
    snprintf(reason, sizeof reason, "invalid JSON in position %d", kvg_tnt_path_position(path));
    return kvg_tnt_fail_field(operation, reason, err);
}

static bool fail_type(const kvg_tnt_operation *operation, const char *expected, kvg_error *err)
{
    return kvg_tnt_fail(err, UPDATE_ARG_TYPE, operation->symbol, label(operation).text, expected);
}

static bool fail_offset(const kvg_tnt_operation *operation, kvg_error *err)
{
    return kvg_tnt_fail(err, UPDATE_SPLICE, label(operation).text, "offset is out of bound");
}

/* An operator asks the same of its operand and of the field. */
static bool check_type(const kvg_tnt_operation *operation, const kvg_mp_item *value, kvg_error *err)
{
    const kvg_tnt_type kind = kvg_tnt_kind_of(value);
    switch (operation->symbol[0]) {
    case '=':
    case '!':
        return true;
    case '+':
    case '-':
        return (kind & (KVG_TNT_NUMBER | TIMES)) != 0 || fail_type(operation, "a number", err);
    case ':':
        return (kind & TEXT) != 0 || fail_type(operation, "a string or varbinary", err);
    default:
        return value->type == KVG_MP_UINT || fail_type(operation, "a positive integer", err);
    }
}

static bool find_field(const kvg_tnt_space *space, kvg_tnt_operation *out, kvg_error *err)
{
    if ((out->field = kvg_tnt_field_named(space, out->name)) >= 0)
        return true;
    kvg_tnt_path path = {.text = out->name};
    kvg_tnt_step step;
    if (!kvg_tnt_path_next(&path, &step))
        return kvg_tnt_fail_path(out, &path, err);
    out->field =
        step.kind == KVG_TNT_STEP_INDEX ? step.index : kvg_tnt_field_named(space, step.key);
    out->path_start = path.at < path.text.size ? path.at : 0;
    return out->field >= 0 ||
           kvg_tnt_fail(err, NO_SUCH_FIELD_NAME, kvg_tnt_label_of(out->name).text);
}

static bool read_field(kvg_bytes *in, uint32_t index_base, const kvg_tnt_space *space,
                       kvg_tnt_operation *out, kvg_error *err)
{
    if (!kvg_mp_read_int(in, &out->field))
        return kvg_mp_read_str(in, &out->name)
                   ? find_field(space, out, err)
                   : kvg_tnt_fail(err, ILLEGAL_PARAMS, "field id must be a number or a string");
    out->field = KVG_MAX(KVG_MIN(out->field, INT32_MAX), INT32_MIN);
    if (out->field < 0)
        return true;
    if (out->field < index_base)
        return kvg_tnt_fail(err, NO_SUCH_FIELD_NO, (int)out->field);
    out->field -= index_base;
    return true;
}

static bool read_splice_bounds(kvg_bytes *in, uint32_t index_base, kvg_tnt_operation *out,
                               kvg_error *err)
{
    if (!kvg_mp_read_int(in, &out->splice_offset) || !kvg_mp_read_int(in, &out->splice_size))
        return fail_type(out, "an integer", err);
    if (out->splice_offset < 0)
        return true;
    out->splice_offset -= index_base;
    return out->splice_offset >= 0 || fail_offset(out, err);
}

static bool read_symbol(kvg_bytes *in, uint32_t number, kvg_tnt_operation *out, kvg_error *err)
{
    static const char SYMBOLS[] = "=+-!#:&|^";
    uint32_t count;
    kvg_bytes symbol;
    if (!kvg_mp_read_array(in, &count))
        return kvg_tnt_fail(err, ILLEGAL_PARAMS, "update operation must be an array {op,..}");
    if (count == 0)
        return kvg_tnt_fail(err, ILLEGAL_PARAMS,
                            "update operation must be an array {op,..}, got empty array");
    if (!kvg_mp_read_str(in, &symbol))
        return kvg_tnt_fail(err, ILLEGAL_PARAMS, "update operation name must be a string");

    char reason[sizeof(kvg_tnt_label) + 2];
    if (symbol.size == 1 && memchr(SYMBOLS, symbol.data[0], sizeof SYMBOLS - 1) != NULL) {
        out->symbol[0] = (char)symbol.data[0];
        const uint32_t expected = out->symbol[0] == ':' ? 5 : 3;
        if (count == expected)
            return true;
        snprintf(reason, sizeof reason, "wrong number of arguments, expected %u, got %u", expected,
                 count);
    } else {
        snprintf(reason, sizeof reason, "\"%s\"", kvg_tnt_label_of(symbol).text);
    }
    return kvg_tnt_fail(err, UNKNOWN_UPDATE_OP, (int)number, reason);
}

bool kvg_tnt_read_operation(kvg_bytes *in, uint32_t number, uint32_t index_base,
                            const kvg_tnt_space *space, kvg_tnt_operation *out, kvg_error *err)
{
    *out = (kvg_tnt_operation){0};
    if (!read_symbol(in, number, out, err) || !read_field(in, index_base, space, out, err) ||
        (out->symbol[0] == ':' && !read_splice_bounds(in, index_base, out, err)))
        return false;
    kvg_mp_read_raw(in, &out->argument);
    kvg_bytes argument = out->argument;
    kvg_mp_next(&argument, &out->operand);
    if (!check_type(out, &out->operand, err))
        return false;
    return out->symbol[0] != '#' || out->operand.uint > 0 ||
           kvg_tnt_fail_field(out, "cannot delete 0 fields", err);
}

static __int128 integer_of(const kvg_mp_item *item)
{
    return item->type == KVG_MP_INT ? (__int128)item->sint : item->uint;
}

/* A datetime or an interval, and an interval; or one datetime less another. */
static bool put_time_sum(kvg_buffer *out, const kvg_tnt_operation *operation,
                         const kvg_mp_item *left, int sign, kvg_error *err)
{
    kvg_tnt_datetime time, earlier;
    kvg_tnt_interval sum, interval;
    const bool is_time = kvg_tnt_datetime_of(left, &time);
    if (is_time && sign < 0 && kvg_tnt_datetime_of(&operation->operand, &earlier)) {
        sum = kvg_tnt_datetime_difference(&time, &earlier);
        kvg_tnt_interval_put(out, &sum);
        return true;
    }
    if (!is_time && !kvg_tnt_interval_of(left, &sum))
        return fail_type(operation, "a number", err);
    if (!kvg_tnt_interval_of(&operation->operand, &interval))
        return fail_type(operation, "an interval", err);
    if (is_time ? !kvg_tnt_datetime_add(&time, sign, &interval)
                : !kvg_tnt_interval_add(&sum, sign, &interval))
        return kvg_tnt_fail_field(operation, "the result is out of range", err);
    if (is_time)
        kvg_tnt_datetime_put(out, &time);
    else
        kvg_tnt_interval_put(out, &sum);
    return true;
}

/* The result has the wider of the two types: integer, floating, decimal. As in Tarantool, a
 * floating one is a float if that loses nothing. */
static bool put_sum(kvg_buffer *out, const kvg_tnt_operation *operation, const kvg_mp_item *left,
                    kvg_error *err)
{
    const kvg_mp_item *right = &operation->operand;
    const int sign = operation->symbol[0] == '-' ? -1 : 1;
    const kvg_mp_type wider = KVG_MAX(left->type, right->type);
    if (wider <= KVG_MP_INT) {
        const __int128 sum = integer_of(left) + sign * integer_of(right);
        if (sum > UINT64_MAX || sum < INT64_MIN)
            return kvg_tnt_fail(err, UPDATE_INTEGER_OVERFLOW, operation->symbol,
                                label(operation).text);
        if (sum < 0)
            kvg_mp_put_int(out, (int64_t)sum);
        else
            kvg_mp_put_uint(out, (uint64_t)sum);
    } else if (wider <= KVG_MP_DOUBLE) {
        const double sum = kvg_tnt_real_of(left) + sign * kvg_tnt_real_of(right);
        if (!operation->on_double && fabs(sum) <= FLT_MAX && (float)sum == sum)
            kvg_mp_put_float(out, (float)sum);
        else
            kvg_mp_put_double(out, sum);
    } else if (((kvg_tnt_kind_of(left) | kvg_tnt_kind_of(right)) & TIMES) != 0) {
        return put_time_sum(out, operation, left, sign, err);
    } else {
        kvg_tnt_decimal a, b, sum;
        if (!kvg_tnt_decimal_of(left, &a) || !kvg_tnt_decimal_of(right, &b))
            return fail_type(operation, "a number convertible to decimal", err);
        b.negative ^= sign < 0;
        if (!kvg_tnt_decimal_add(&a, &b, &sum))
            return kvg_tnt_fail(err, UPDATE_DECIMAL_OVERFLOW, operation->symbol,
                                label(operation).text);
        kvg_tnt_decimal_put(out, &sum);
    }
    return true;
}

static bool put_spliced(kvg_buffer *out, const kvg_tnt_operation *operation, const kvg_mp_item *old,
                        kvg_error *err)
{
    const int64_t size = (int64_t)old->bytes.size;
    const int64_t offset = operation->splice_offset < 0 ? operation->splice_offset + size + 1
                                                        : KVG_MIN(operation->splice_offset, size);
    if (offset < 0)
        return fail_offset(operation, err);
    const int64_t cut = operation->splice_size < 0
                            ? KVG_MAX(size - offset + operation->splice_size, 0)
                            : KVG_MIN(operation->splice_size, size - offset);
    const kvg_bytes paste = operation->operand.bytes;
    const size_t new_size = (size_t)(size - cut) + paste.size;
    if (old->type == KVG_MP_STR)
        kvg_mp_put_str_head(out, new_size);
    else
        kvg_mp_put_bin_head(out, new_size);
    kvg_buffer_reserve(out, new_size);
    kvg_buffer_put(out, kvg_bytes_of(old->bytes.data, (size_t)offset));
    kvg_buffer_put(out, paste);
    kvg_buffer_put(out, kvg_bytes_after(old->bytes, (size_t)(offset + cut)));
    return true;
}

bool kvg_tnt_compute(const kvg_tnt_operation *operation, kvg_bytes old, kvg_arena *arena,
                     kvg_bytes *out, kvg_error *err)
{
    kvg_mp_item value = {0};
    kvg_mp_next(&old, &value);
    if (!check_type(operation, &value, err))
        return false;
    kvg_buffer result = kvg_tnt_key_buffer(arena);
    switch (operation->symbol[0]) {
    case '&':
        kvg_mp_put_uint(&result, value.uint & operation->operand.uint);
        break;
    case '|':
        kvg_mp_put_uint(&result, value.uint | operation->operand.uint);
        break;
    case '^':
        kvg_mp_put_uint(&result, value.uint ^ operation->operand.uint);
        break;
    case ':':
        if (!put_spliced(&result, operation, &value, err))
            return false;
        break;
    default:
        if (!put_sum(&result, operation, &value, err))
            return false;
    }
    return kvg_buffer_finish(&result, out, err);
}
