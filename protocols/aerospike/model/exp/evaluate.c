/* evaluate.c: the value of a compiled expression for one record. */
#include "gateway/base/clock.h"
#include "protocols/aerospike/model/exp/node.h"
#include "protocols/aerospike/model/key.h"
#include "protocols/aerospike/model/normalize.h"

enum {
    WORK_PER_NODE = 16,
    WORK_PER_KEPT_BYTE = 4, /* Which bounds the memory that one evaluation takes. */
    WORK_PER_COMPARED_BYTE = 8,
    WORK_PER_GEOJSON_BYTE = 64,
};

typedef kvg_as_exp_value value;

static const value UNKNOWN = {.state = KVG_AS_UNKNOWN};

static value boolean(bool truth)
{
    return (value){.state = KVG_AS_KNOWN, .item = {.type = KVG_AS_BOOLEAN, .boolean = truth}};
}

static value typed(value found, kvg_as_exp_type type)
{
    return kvg_as_exp_type_of(found.item.type) == type ? found : UNKNOWN;
}

/* For a step that has filled *e->err. What is only wrong for this record makes it unknown. */
static value give_up(kvg_as_evaluation *e)
{
    e->failed |= e->err->code != KVG_PROTOCOL && e->err->code != KVG_INVALID;
    return UNKNOWN;
}

void kvg_as_exp_put(kvg_buffer *out, const value *known)
{
    if (known->encoded.size > 0)
        kvg_buffer_put(out, known->encoded);
    else
        kvg_as_put(out, known->item);
}

static bool encode(kvg_as_evaluation *e, const value *known, bool normal, kvg_bytes *out)
{
    const bool repairs = normal && known->state == KVG_AS_AS_SENT;
    *out = known->encoded;
    if (out->size > 0 && !repairs)
        return true;
    kvg_buffer made = kvg_buffer_in(e->arena);
    const kvg_as_normalizer how = {.arena = e->arena, .repairs = true};
    if (!repairs)
        kvg_as_exp_put(&made, known);
    else if (!kvg_as_normalize(how, known->encoded, &made, e->err))
        return false;
    e->work_bytes += WORK_PER_COMPARED_BYTE * made.size;
    return kvg_buffer_finish(&made, out, e->err);
}

static bool evaluate_known(kvg_as_evaluation *e, const kvg_as_node *node, value *out)
{
    *out = kvg_as_evaluate(e, node);
    return kvg_as_exp_is_known(out);
}

bool kvg_as_evaluate_item(kvg_as_evaluation *e, const kvg_as_node *node, kvg_as_item *out)
{
    const value found = kvg_as_evaluate(e, node);
    *out = found.item;
    return kvg_as_exp_is_known(&found) && kvg_as_exp_type_of(found.item.type) == node->type &&
           node->type != KVG_AS_EXP_ANY;
}

/* ---- Comparing ---- */

static bool is_unordered_map(const value *known)
{
    return known->item.type == KVG_AS_MAP && known->item.order == KVG_AS_UNORDERED;
}

static value compare(kvg_as_evaluation *e, const kvg_as_node *node)
{
    value a, b;
    if (!evaluate_known(e, &node->operands[0], &a) || !evaluate_known(e, &node->operands[1], &b) ||
        kvg_as_exp_type_of(a.item.type) != kvg_as_exp_type_of(b.item.type) ||
        is_unordered_map(&a) || is_unordered_map(&b))
        return UNKNOWN;

    bool less, equal, greater;
    if (a.item.type == KVG_AS_FLOAT) { /* NaN is none of the three. */
        less = a.item.real < b.item.real;
        equal = a.item.real == b.item.real;
        greater = a.item.real > b.item.real;
    } else {
        const int order =
            a.item.type == KVG_AS_INTEGER
                ? (a.item.integer > b.item.integer) - (a.item.integer < b.item.integer)
            : a.item.type == KVG_AS_BOOLEAN ? a.item.boolean - b.item.boolean
            : kvg_as_is_string(a.item.type) ? kvg_bytes_compare(a.item.bytes, b.item.bytes)
                                            : kvg_as_compare(a.encoded, b.encoded);
        e->work_bytes += WORK_PER_COMPARED_BYTE * KVG_MIN(a.encoded.size, b.encoded.size);
        less = order < 0;
        equal = order == 0;
        greater = order > 0;
    }
    const bool outcomes[] = {
        [EXP_EQUAL] = equal,     [EXP_UNEQUAL] = !equal,
        [EXP_GREATER] = greater, [EXP_NOT_LESS] = greater || equal,
        [EXP_LESS] = less,       [EXP_NOT_GREATER] = less || equal,
    };
    return boolean(outcomes[node->code]);
}

static value search_text(kvg_as_evaluation *e, const kvg_as_node *node)
{
    kvg_as_item text;
    bool found;
    if (!kvg_as_evaluate_item(e, &node->operands[0], &text))
        return UNKNOWN;
    return kvg_as_regex_search(node->regex, text.bytes, e->arena, &e->work_bytes, &found, e->err)
               ? boolean(found)
               : give_up(e);
}

static value compare_shapes(kvg_as_evaluation *e, const kvg_as_node *node)
{
    kvg_as_shape shapes[2];
    for (size_t i = 0; i < 2; i++) {
        const kvg_as_node *operand = &node->operands[i];
        kvg_as_item text;
        if (!kvg_as_evaluate_item(e, operand, &text))
            return UNKNOWN;
        if (operand->code == EXP_LITERAL)
            shapes[i] = *operand->literal.shape;
        else if (!kvg_as_shape_read(text.bytes, e->arena, &shapes[i], e->err))
            return give_up(e);
        e->work_bytes +=
            text.bytes.size * (operand->code == EXP_LITERAL ? 1 : WORK_PER_GEOJSON_BYTE);
    }
    return boolean(kvg_as_shapes_meet(&shapes[0], &shapes[1]));
}

/* Evaluates a list or map, and leaves *out at its members. */
static bool open_members(kvg_as_evaluation *e, const kvg_as_node *node, kvg_as_type type,
                         kvg_as_item *head, kvg_bytes *out)
{
    value whole;
    if (!evaluate_known(e, node, &whole) || whole.item.type != type)
        return false;
    if (!encode(e, &whole, type == KVG_AS_MAP, out)) {
        give_up(e);
        return false;
    }
    e->work_bytes += WORK_PER_COMPARED_BYTE * out->size;
    return kvg_as_next(out, head);
}

static value find_in_list(kvg_as_evaluation *e, const kvg_as_node *node)
{
    value sought;
    kvg_as_item head;
    kvg_bytes wanted, members, member;
    if (!evaluate_known(e, &node->operands[0], &sought) ||
        !open_members(e, &node->operands[1], KVG_AS_LIST, &head, &members))
        return UNKNOWN;
    if (!encode(e, &sought, false, &wanted))
        return give_up(e);
    while (kvg_mp_read_raw(&members, &member))
        if (kvg_as_compare(member, wanted) == 0)
            return boolean(true);
    return boolean(false);
}

static value list_parts(kvg_as_evaluation *e, const kvg_as_node *node)
{
    kvg_as_item head;
    kvg_bytes pairs, key, member, list;
    if (!open_members(e, &node->operands[0], KVG_AS_MAP, &head, &pairs))
        return UNKNOWN;
    kvg_buffer made = kvg_buffer_in(e->arena);
    kvg_mp_put_array(&made, head.count);
    while (kvg_mp_read_raw(&pairs, &key) && kvg_mp_read_raw(&pairs, &member))
        kvg_buffer_put(&made, node->code == EXP_MAP_KEYS ? key : member);
    return kvg_buffer_finish(&made, &list, e->err) ? kvg_as_exp_value_of(list) : give_up(e);
}

/* ---- Logic, in which an unknown operand matters only if the others leave the answer open ---- */

static value connect(kvg_as_evaluation *e, const kvg_as_node *node)
{
    uint32_t trues = 0;
    bool open = false;
    for (uint32_t i = 0; i < node->count; i++) {
        kvg_as_item truth;
        if (!kvg_as_evaluate_item(e, &node->operands[i], &truth)) {
            open = true;
            continue;
        }
        trues += truth.boolean;
        if (node->code == EXP_AND ? !truth.boolean : trues > (node->code == EXP_EXCLUSIVE))
            return boolean(node->code == EXP_OR);
    }
    return open ? UNKNOWN : boolean(node->code == EXP_NOT || trues > 0);
}

static value choose(kvg_as_evaluation *e, const kvg_as_node *node)
{
    for (uint32_t i = 0; i + 1 < node->count; i += 2) {
        kvg_as_item truth;
        if (!kvg_as_evaluate_item(e, &node->operands[i], &truth))
            return UNKNOWN;
        if (truth.boolean)
            return kvg_as_evaluate(e, &node->operands[i + 1]);
    }
    return kvg_as_evaluate(e, &node->operands[node->count - 1]);
}

static value define(kvg_as_evaluation *e, const kvg_as_node *node)
{
    for (uint32_t i = 0; i + 1 < node->count; i++)
        e->variables[node->slot + i] = kvg_as_evaluate(e, &node->operands[i]);
    return kvg_as_evaluate(e, &node->operands[node->count - 1]);
}

/* ---- The record ---- */

static value digest_modulo(kvg_as_evaluation *e, const kvg_as_node *node)
{
    kvg_as_item divisor;
    uint8_t digest[KVG_AS_DIGEST_BYTES];
    if (!kvg_as_evaluate_item(e, &node->operands[0], &divisor) || divisor.integer == 0)
        return UNKNOWN;
    kvg_as_digest_of_key(e->subject->key, digest);
    return kvg_as_exp_integer(kvg_load_le32(digest + sizeof digest - 4) % divisor.integer);
}

/* Moments are in nanoseconds since 1970, cut to what the original keeps of them. */
static int64_t header_number(const kvg_as_subject *subject, kvg_as_exp_code code)
{
    const kvg_record header =
        subject->header != NULL ? *subject->header : (kvg_record){.version = subject->now_us};
    const uint64_t expires_at_s = header.expires_at_us / KVG_SECOND_US;
    switch (code) {
    case EXP_LAST_UPDATE:
        return (int64_t)(header.version / 1000 * 1000 * 1000);
    case EXP_SINCE_UPDATE:
        return (int64_t)((subject->now_us - KVG_MIN(header.version, subject->now_us)) / 1000);
    case EXP_VOID_TIME:
        return expires_at_s == 0 ? -1 : (int64_t)(expires_at_s * 1000 * KVG_SECOND_US);
    case EXP_TTL:
        return expires_at_s == 0 ? -1 : (int64_t)(expires_at_s - subject->now_us / KVG_SECOND_US);
    default:
        return (int64_t)header.value.size;
    }
}

/* ---- Calls ---- */

static bool make_request(kvg_as_evaluation *e, const kvg_as_node *node, kvg_bytes *out)
{
    *out = node->call.head;
    if (node->count == 1)
        return true;
    kvg_buffer request = kvg_buffer_in(e->arena);
    kvg_buffer_put(&request, node->call.head);
    for (uint32_t i = 0; i + 1 < node->count; i++) {
        value argument;
        if (!evaluate_known(e, &node->operands[i], &argument))
            return false;
        kvg_as_exp_put(&request, &argument);
        e->work_bytes += WORK_PER_KEPT_BYTE * argument.encoded.size;
    }
    e->failed |= !kvg_buffer_finish(&request, out, e->err);
    return !e->failed;
}

/* An operation that modifies gives what it made of its target, and changes no bin. */
static value call(kvg_as_evaluation *e, const kvg_as_node *node)
{
    const bool is_path = node->code == EXP_PATH;
    value target;
    kvg_bytes request, subject = {0};
    kvg_as_outcome outcome;
    if (!evaluate_known(e, &node->operands[node->count - 1], &target) ||
        (!is_path && !make_request(e, node, &request)))
        return UNKNOWN;
    if ((target.item.type != KVG_AS_NIL && !encode(e, &target, true, &subject)) ||
        !(is_path ? kvg_as_path_follow(e, node->path, subject, &outcome)
                  : node->call.run(request, node->call.modifies, subject, e->arena, &outcome,
                                   e->err))) {
        e->work_bytes += WORK_PER_GEOJSON_BYTE * subject.size;
        return give_up(e);
    }
    e->work_bytes += outcome.work_bytes + (is_path ? 0 : request.size) +
                     WORK_PER_KEPT_BYTE * (outcome.value.size + outcome.result.size);

    if (is_path ? node->path->replacement != NULL : node->call.modifies)
        return kvg_as_exp_value_of(outcome.value.size > 0 ? outcome.value : subject);
    value result =
        kvg_as_exp_value_of(outcome.result.size > 0 ? outcome.result : KVG_LITERAL("\xc0"));
    if (result.item.type == KVG_AS_MAP && !is_path) /* Its pairs may be in order of rank. */
        result.state = KVG_AS_AS_SENT;
    return result;
}

/* ---- Any node ---- */

static value evaluate_operator(kvg_as_evaluation *e, const kvg_as_node *node)
{
    const kvg_as_subject *subject = e->subject;
    switch (node->code) {
    case EXP_UNKNOWN:
        return UNKNOWN;
    case EXP_REMOVE:
        return (value){.state = KVG_AS_REMOVAL};
    case EXP_EQUAL ... EXP_NOT_GREATER:
        return compare(e, node);
    case EXP_REGEX:
        return search_text(e, node);
    case EXP_GEO:
        return compare_shapes(e, node);
    case EXP_IN_LIST:
        return find_in_list(e, node);
    case EXP_AND ... EXP_EXCLUSIVE:
        return connect(e, node);
    case EXP_ADD ... EXP_MAX:
        return kvg_as_evaluate_arithmetic(e, node);
    case EXP_DIGEST_MODULO:
        return digest_modulo(e, node);
    case EXP_SET_NAME:
        return (value){.state = KVG_AS_KNOWN, .item = {.type = KVG_AS_TEXT, .bytes = subject->set}};
    case EXP_HAS_KEY:
        return boolean(subject->record->key.size > 0);
    case EXP_IS_TOMBSTONE:
        return boolean(false);
    case EXP_KEY:
        return typed(kvg_as_exp_value_of(subject->record->key), node->type);
    case EXP_BIN_TYPE:
        return kvg_as_exp_integer(kvg_as_peek(kvg_as_record_get(subject->record, node->bin)).type);
    case EXP_MAP_KEYS:
    case EXP_MAP_VALUES:
        return list_parts(e, node);
    case EXP_LOOP_VARIABLE:
        return typed(e->loop[node->slot], node->type);
    case EXP_COND:
        return choose(e, node);
    case EXP_VARIABLE:
        /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): compiling counted this variable. */
        return e->variables[node->slot];
    case EXP_LET:
        return define(e, node);
    case EXP_CALL:
    case EXP_PATH:
        return typed(call(e, node), node->type);
    default:
        return kvg_as_exp_integer(header_number(subject, node->code));
    }
}

value kvg_as_evaluate(kvg_as_evaluation *e, const kvg_as_node *node)
{
    if (node->code == EXP_LITERAL)
        return node->literal.value;
    if (e->failed || (e->failed = !kvg_as_check_work(e->work_bytes += WORK_PER_NODE, e->err)))
        return UNKNOWN;
    if (node->code == EXP_BIN)
        return typed(kvg_as_exp_value_of(kvg_as_record_get(e->subject->record, node->bin)),
                     node->type);

    const kvg_arena_mark mark = kvg_arena_save(e->arena);
    value result = evaluate_operator(e, node);
    const kvg_as_type type = result.item.type;
    if (type == KVG_AS_BOOLEAN || type == KVG_AS_INTEGER || type == KVG_AS_FLOAT) {
        result = (value){.state = result.state == KVG_AS_UNKNOWN ? KVG_AS_UNKNOWN : KVG_AS_KNOWN,
                         .item = result.item};
        kvg_arena_rewind(e->arena, mark);
    }
    return result;
}

bool kvg_as_evaluation_start(const kvg_as_exp *exp, const kvg_as_subject *subject,
                             kvg_as_evaluation *out, kvg_error *err)
{
    *out = (kvg_as_evaluation){.subject = subject, .arena = subject->record->arena, .err = err};
    return exp->variable_count == 0 ||
           (out->variables = KVG_NEW(out->arena, value, exp->variable_count, err)) != NULL;
}

bool kvg_as_exp_evaluate(const kvg_as_exp *exp, const kvg_as_subject *subject, bool for_storing,
                         kvg_as_outcome *out, kvg_error *err)
{
    kvg_as_evaluation e;
    value result;
    *out = (kvg_as_outcome){0};
    if (!kvg_as_evaluation_start(exp, subject, &e, err))
        return false;
    const bool known = evaluate_known(&e, exp->root, &result) && result.item.type < KVG_AS_WILDCARD;
    const bool ok = !e.failed && (!known || encode(&e, &result, for_storing, &out->result));
    out->work_bytes = e.work_bytes;
    return ok;
}

bool kvg_as_filter_test(const kvg_as_exp *filter, const kvg_as_subject *subject, bool *passes,
                        kvg_error *err)
{
    kvg_as_evaluation e;
    kvg_as_item truth;
    if ((*passes = filter == NULL))
        return true;
    if (!kvg_as_evaluation_start(filter, subject, &e, err))
        return false;
    *passes = kvg_as_evaluate_item(&e, filter->root, &truth) && truth.boolean;
    return !e.failed;
}
