#include "protocols/aerospike/model/cdt/request.h"

enum { FIRST_MAP_CODE = 64, NESTED_CODE = 0xff };

typedef struct {
    /* A letter for each argument, a capital if it is required: Position, Count, Order, Flags,
     * Returns, Value (the operand) and Second. */
    const char *signature;
    kvg_as_effect effect;
    kvg_as_selector selector;
    kvg_as_cdt_action *action;
    uint32_t returns; /* These two are for operations that take no such argument. */
    uint32_t flags;
} operation;

/* clang-format off */
#define GET(arguments, by, ...) {arguments, KVG_AS_READS, .selector = KVG_AS_##by, __VA_ARGS__}
#define REMOVE(arguments, by, ...) {arguments, KVG_AS_REMOVES, .selector = KVG_AS_##by, __VA_ARGS__}
#define WRITE(arguments, how, ...) {arguments, KVG_AS_CREATES, .action = kvg_as_##how, __VA_ARGS__}

static const operation OPERATIONS[] = {
    [0] = WRITE("O", list_set_order),
    [1] = WRITE("Vof", list_append),
    [2] = WRITE("Vof", list_append_items),
    [3] = WRITE("PVf", list_insert),
    [4] = WRITE("PVf", list_insert_items),
    [5] = REMOVE("P", AT_INDEX, .returns = KVG_AS_RETURN_VALUE),
    [6] = REMOVE("Pc", INDEX_RANGE, .returns = KVG_AS_RETURN_VALUE),
    [7] = REMOVE("P", AT_INDEX, .returns = KVG_AS_RETURN_COUNT),
    [8] = REMOVE("Pc", INDEX_RANGE, .returns = KVG_AS_RETURN_COUNT),
    [9] = WRITE("PVf", list_set),
    [10] = REMOVE("PC", INDEX_RANGE, .returns = KVG_AS_RETURN_COUNT | KVG_AS_INVERTED),
    [11] = {"", KVG_AS_REMOVES, .action = kvg_as_cdt_clear},
    [12] = WRITE("Pvof", list_increment),
    [13] = {"f", KVG_AS_REARRANGES, .action = kvg_as_list_sort},
    [16] = {"", KVG_AS_READS, .action = kvg_as_cdt_size},
    [17] = GET("P", AT_INDEX, .returns = KVG_AS_RETURN_VALUE),
    [18] = GET("Pc", INDEX_RANGE, .returns = KVG_AS_RETURN_VALUE),
    [19] = GET("RP", AT_INDEX),
    [21] = GET("RP", AT_RANK),
    [22] = GET("RV", EQUAL_VALUE),
    [23] = GET("RV", VALUE_LIST),
    [24] = GET("RPc", INDEX_RANGE),
    [25] = GET("RVs", VALUE_RANGE),
    [26] = GET("RPc", RANK_RANGE),
    [27] = GET("RVPc", NEAR_VALUE),
    [32] = REMOVE("RP", AT_INDEX),
    [34] = REMOVE("RP", AT_RANK),
    [35] = REMOVE("RV", EQUAL_VALUE),
    [36] = REMOVE("RV", VALUE_LIST),
    [37] = REMOVE("RPc", INDEX_RANGE),
    [38] = REMOVE("RVs", VALUE_RANGE),
    [39] = REMOVE("RPc", RANK_RANGE),
    [40] = REMOVE("RVPc", NEAR_VALUE),

    [64] = WRITE("O", cdt_relabel),
    [65] = WRITE("VSo", map_put, .flags = KVG_AS_ONLY_CREATE),
    [66] = WRITE("Vo", map_put_items, .flags = KVG_AS_ONLY_CREATE),
    [67] = WRITE("VSof", map_put),
    [68] = WRITE("Vof", map_put_items),
    [69] = WRITE("VS", map_put, .flags = KVG_AS_ONLY_UPDATE),
    [70] = WRITE("V", map_put_items, .flags = KVG_AS_ONLY_UPDATE),
    [73] = WRITE("Vso", map_increment),
    [74] = WRITE("Vso", map_decrement),
    [75] = {"", KVG_AS_REMOVES, .action = kvg_as_cdt_clear},
    [76] = REMOVE("RV", AT_KEY),
    [77] = REMOVE("RP", AT_INDEX),
    [79] = REMOVE("RP", AT_RANK),
    [81] = REMOVE("RV", KEY_LIST),
    [82] = REMOVE("RV", EQUAL_VALUE),
    [83] = REMOVE("RV", VALUE_LIST),
    [84] = REMOVE("RVs", KEY_RANGE),
    [85] = REMOVE("RPc", INDEX_RANGE),
    [86] = REMOVE("RVs", VALUE_RANGE),
    [87] = REMOVE("RPc", RANK_RANGE),
    [88] = REMOVE("RVPc", NEAR_KEY),
    [89] = REMOVE("RVPc", NEAR_VALUE),
    [96] = {"", KVG_AS_READS, .action = kvg_as_cdt_size},
    [97] = GET("RV", AT_KEY),
    [98] = GET("RP", AT_INDEX),
    [100] = GET("RP", AT_RANK),
    [102] = GET("RV", EQUAL_VALUE),
    [103] = GET("RVs", KEY_RANGE),
    [104] = GET("RPc", INDEX_RANGE),
    [105] = GET("RVs", VALUE_RANGE),
    [106] = GET("RPc", RANK_RANGE),
    [107] = GET("RV", KEY_LIST),
    [108] = GET("RV", VALUE_LIST),
    [109] = GET("RVPc", NEAR_KEY),
    [110] = GET("RVPc", NEAR_VALUE),
};
/* clang-format on */

static bool read_argument(kvg_bytes *in, char letter, kvg_as_arguments *out)
{
    if (letter == 'v' || letter == 's')
        return kvg_mp_read_raw(in, letter == 'v' ? &out->operand : &out->second);
    kvg_as_item item;
    if (!kvg_as_next(in, &item) || item.type != KVG_AS_INTEGER)
        return false;
    if (letter == 'p')
        out->position = item.integer;
    else
        *(letter == 'c'   ? &out->count
          : letter == 'o' ? &out->order
          : letter == 'f' ? &out->flags
                          : &out->returns) = (uint64_t)item.integer;
    return true;
}

static bool read_arguments(kvg_bytes in, const char *signature, kvg_as_arguments *out)
{
    enum { LOWER_CASE = 'a' - 'A' };
    for (; *signature != '\0' && in.size > 0; signature++)
        if (!read_argument(&in, (char)(*signature | LOWER_CASE), out))
            return false;
    return in.size == 0 && (*signature == '\0' || *signature & LOWER_CASE);
}

/* Leaves `in` at the arguments. */
static bool read_code(kvg_bytes *in, uint64_t *code, kvg_bytes *steps, kvg_error *err)
{
    /* Older clients send two bytes of code, and then an array only if there are arguments. */
    const bool old_form = in->size >= 2 && in->data[0] == 0;
    if (old_form) {
        *code = in->data[1];
        *in = kvg_bytes_after(*in, 2);
        if (in->size == 0)
            return true;
    }
    if (!kvg_mp_check(*in, err))
        return false;
    uint32_t count;
    bool valid = kvg_mp_read_array(in, &count) && (old_form || kvg_mp_read_uint(in, code));
    if (valid && *code == NESTED_CODE)
        valid = kvg_mp_read_raw(in, steps) && kvg_mp_read_array(steps, &count) && count % 2 == 0 &&
                kvg_mp_read_array(in, &count) && kvg_mp_read_uint(in, code);
    return valid || kvg_fail(err, KVG_INVALID, "a list or map operation is malformed");
}

bool kvg_as_cdt_request_read(kvg_bytes encoded, kvg_as_cdt_request *out, kvg_error *err)
{
    uint64_t code;
    kvg_bytes steps = {0};
    if (!read_code(&encoded, &code, &steps, err))
        return false;
    if (code >= KVG_COUNT(OPERATIONS) || OPERATIONS[code].signature == NULL)
        return kvg_fail(err, KVG_INVALID, "no list or map operation has the code %llu",
                        (unsigned long long)code);

    const operation *known = &OPERATIONS[code];
    const bool is_map = code >= FIRST_MAP_CODE;
    *out = (kvg_as_cdt_request){
        .type = is_map ? KVG_AS_MAP : KVG_AS_LIST,
        .effect = known->effect,
        .action = known->action,
        .selector = known->selector,
        .arguments = {.count = UINT64_MAX, .returns = known->returns, .flags = known->flags},
        .steps = steps,
    };
    if (!read_arguments(encoded, known->signature, &out->arguments))
        return kvg_fail(err, KVG_INVALID, "wrong arguments for the %s operation %u",
                        is_map ? "map" : "list", (unsigned)code);
    /* The other bits ask the original to keep an index on disk. */
    out->arguments.order &= is_map ? KVG_AS_ORDER_BITS : KVG_AS_ORDERED;
    return true;
}
