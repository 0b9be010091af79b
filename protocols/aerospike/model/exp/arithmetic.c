/* arithmetic.c: the operators on numbers. Integers wrap. */
#include <math.h>

#include "protocols/aerospike/model/exp/node.h"

/* Sets *a to what the operator makes of it and `b`. False if that is undefined. */
static bool combine_integers(kvg_as_exp_code code, int64_t *a, int64_t b)
{
    const uint64_t x = (uint64_t)*a, y = (uint64_t)b, hits = b ? x : ~x;
    if ((code == EXP_DIVIDE || code == EXP_MODULO) && (b == 0 || (*a == INT64_MIN && b == -1)))
        return false;
    switch (code) {
    case EXP_ADD:
        *a = (int64_t)(x + y);
        break;
    case EXP_SUBTRACT:
        *a = (int64_t)(x - y);
        break;
    case EXP_MULTIPLY:
        *a = (int64_t)(x * y);
        break;
    case EXP_DIVIDE:
        *a /= b;
        break;
    case EXP_MODULO:
        *a %= b;
        break;
    case EXP_BIT_AND:
        *a &= b;
        break;
    case EXP_BIT_OR:
        *a |= b;
        break;
    case EXP_BIT_XOR:
        *a ^= b;
        break;
    case EXP_SHIFT_LEFT:
        *a = (int64_t)(x << y % 64);
        break;
    case EXP_SHIFT_RIGHT:
        *a = (int64_t)(x >> y % 64);
        break;
    case EXP_SHIFT_RIGHT_SIGNED:
        *a >>= b & 63;
        break;
    case EXP_FIRST_BIT:
        *a = hits != 0 ? __builtin_clzll(hits) : -1;
        break;
    case EXP_LAST_BIT:
        *a = hits != 0 ? 63 - __builtin_ctzll(hits) : -1;
        break;
    default:
        *a = (code == EXP_MIN) == (b < *a) ? b : *a;
    }
    return true;
}

static double combine_floats(kvg_as_exp_code code, double a, double b)
{
    switch (code) {
    case EXP_ADD:
        return a + b;
    case EXP_SUBTRACT:
        return a - b;
    case EXP_MULTIPLY:
        return a * b;
    case EXP_DIVIDE:
        return a / b;
    case EXP_POWER:
        return pow(a, b);
    case EXP_LOGARITHM:
        return log(a) / log(b);
    default:
        return code == EXP_MIN ? fmin(a, b) : fmax(a, b);
    }
}

static bool combine(kvg_as_exp_code code, kvg_as_item *a, kvg_as_item b)
{
    if (a->type == KVG_AS_INTEGER)
        return combine_integers(code, &a->integer,
                                b.type == KVG_AS_BOOLEAN ? b.boolean : b.integer);
    a->real = combine_floats(code, a->real, b.real);
    return true;
}

/* With one operand, a subtraction negates it and a division inverts it. */
static bool apply_to_one(kvg_as_exp_code code, kvg_as_item *number)
{
    const kvg_as_item given = *number, zero = {.type = given.type, .integer = 0};
    const bool is_float = given.type == KVG_AS_FLOAT;
    if (code == EXP_ABSOLUTE && (is_float ? signbit(given.real) : given.integer < 0))
        code = EXP_SUBTRACT;
    switch (code) {
    case EXP_SUBTRACT:
    case EXP_DIVIDE:
        *number = kvg_as_add(zero, kvg_as_exp_integer(code == EXP_DIVIDE).item);
        return combine(code, number, given);
    case EXP_TO_INTEGER:
    case EXP_TO_FLOAT:
        *number = kvg_as_add(
            (kvg_as_item){.type = is_float ? KVG_AS_INTEGER : KVG_AS_FLOAT, .integer = 0}, given);
        return true;
    case EXP_FLOOR:
    case EXP_CEILING:
        number->real = code == EXP_FLOOR ? floor(given.real) : ceil(given.real);
        return true;
    case EXP_BIT_NOT:
    case EXP_BIT_COUNT:
        number->integer =
            code == EXP_BIT_NOT ? ~given.integer : __builtin_popcountll((uint64_t)given.integer);
        return true;
    default:
        return true;
    }
}

kvg_as_exp_value kvg_as_evaluate_arithmetic(kvg_as_evaluation *e, const kvg_as_node *node)
{
    kvg_as_item number, next;
    bool known = kvg_as_evaluate_item(e, &node->operands[0], &number) &&
                 (node->count > 1 || apply_to_one(node->code, &number));
    for (uint32_t i = 1; known && i < node->count; i++)
        known = kvg_as_evaluate_item(e, &node->operands[i], &next) &&
                combine(node->code, &number, next);
    return (kvg_as_exp_value){.state = known ? KVG_AS_KNOWN : KVG_AS_UNKNOWN, .item = number};
}
