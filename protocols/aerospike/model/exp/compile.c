/* compile.c: checks an expression, and makes its nodes. */
#include "protocols/aerospike/model/exp/node.h"

enum { NESTED_CODE = 0xff, CALL_MODIFIES = 0x40 };

typedef struct scope {
    const struct scope *outer;
    kvg_bytes name;
    kvg_as_exp_type type;
    uint32_t slot;
} scope;

typedef struct {
    kvg_arena *arena;
    kvg_error *err;
    kvg_as_exp *exp;
    const scope *scope; /* The innermost variable. */

    bool in_path;
} compiler;

/* The operands' types and then the result's, as letters of TYPE_LETTERS. `#` is an integer or a
 * float and `?` is anything, the same throughout. After `+`, the operand before it may repeat. */
static const char TYPE_LETTERS[] = "nbitlmxfgh";
static const char *const SIGNATURES[] = {
    [EXP_UNKNOWN] = "?",       [EXP_EQUAL] = "??b",       [EXP_UNEQUAL] = "??b",
    [EXP_GREATER] = "??b",     [EXP_NOT_LESS] = "??b",    [EXP_LESS] = "??b",
    [EXP_NOT_GREATER] = "??b", [EXP_REGEX] = "tb",        [EXP_GEO] = "ggb",
    [EXP_IN_LIST] = "?lb",     [EXP_AND] = "b+b",         [EXP_OR] = "b+b",
    [EXP_NOT] = "bb",          [EXP_EXCLUSIVE] = "b+b",   [EXP_ADD] = "#+#",
    [EXP_SUBTRACT] = "#+#",    [EXP_MULTIPLY] = "#+#",    [EXP_DIVIDE] = "#+#",
    [EXP_POWER] = "fff",       [EXP_LOGARITHM] = "fff",   [EXP_MODULO] = "iii",
    [EXP_ABSOLUTE] = "##",     [EXP_FLOOR] = "ff",        [EXP_CEILING] = "ff",
    [EXP_TO_INTEGER] = "fi",   [EXP_TO_FLOAT] = "if",     [EXP_BIT_AND] = "i+i",
    [EXP_BIT_OR] = "i+i",      [EXP_BIT_XOR] = "i+i",     [EXP_BIT_NOT] = "ii",
    [EXP_SHIFT_LEFT] = "iii",  [EXP_SHIFT_RIGHT] = "iii", [EXP_SHIFT_RIGHT_SIGNED] = "iii",
    [EXP_BIT_COUNT] = "ii",    [EXP_FIRST_BIT] = "ibi",   [EXP_LAST_BIT] = "ibi",
    [EXP_MIN] = "#+#",         [EXP_MAX] = "#+#",         [EXP_DIGEST_MODULO] = "ii",
    [EXP_DEVICE_SIZE] = "i",   [EXP_LAST_UPDATE] = "i",   [EXP_SINCE_UPDATE] = "i",
    [EXP_VOID_TIME] = "i",     [EXP_TTL] = "i",           [EXP_SET_NAME] = "t",
    [EXP_HAS_KEY] = "b",       [EXP_IS_TOMBSTONE] = "b",  [EXP_MEMORY_SIZE] = "i",
    [EXP_RECORD_SIZE] = "i",   [EXP_REMOVE] = "?",        [EXP_MAP_KEYS] = "ml",
    [EXP_MAP_VALUES] = "ml",
};

static bool compile(compiler *c, kvg_bytes *in, kvg_as_node *node);

static bool refuse(const compiler *c, const kvg_as_node *node, const char *why)
{
    return kvg_fail(c->err, KVG_INVALID, "an expression with the code %d %s", node->code, why);
}

static bool refuse_operands(const compiler *c, const kvg_as_node *node)
{
    return refuse(c, node, "has the wrong number or types of operands");
}

kvg_as_exp_type kvg_as_exp_type_of(kvg_as_type type)
{
    switch (type) {
    case KVG_AS_NIL:
        return KVG_AS_EXP_NIL;
    case KVG_AS_BOOLEAN:
        return KVG_AS_EXP_BOOLEAN;
    case KVG_AS_INTEGER:
        return KVG_AS_EXP_INTEGER;
    case KVG_AS_TEXT:
        return KVG_AS_EXP_TEXT;
    case KVG_AS_LIST:
        return KVG_AS_EXP_LIST;
    case KVG_AS_MAP:
        return KVG_AS_EXP_MAP;
    case KVG_AS_FLOAT:
        return KVG_AS_EXP_FLOAT;
    case KVG_AS_GEOJSON:
        return KVG_AS_EXP_GEOJSON;
    case KVG_AS_HLL:
        return KVG_AS_EXP_HLL;
    default:
        return kvg_as_is_blob(type) ? KVG_AS_EXP_BLOB : KVG_AS_EXP_ANY;
    }
}

/* Whether one of `type` can stand beside those of *shared, which it may make more exact. */
static bool join(kvg_as_exp_type *shared, kvg_as_exp_type type)
{
    if (*shared == KVG_AS_EXP_ANY)
        *shared = type;
    return type == *shared || type == KVG_AS_EXP_ANY;
}

static bool can_be(const kvg_as_node *node, kvg_as_exp_type type)
{
    return join(&type, node->type);
}

static bool make_nodes(compiler *c, size_t count, kvg_as_node **out)
{
    if ((c->exp->part_count += count) > KVG_AS_MAX_EXPRESSION_PARTS)
        return kvg_fail(c->err, KVG_TOO_LARGE, "an expression may have at most %d parts",
                        KVG_AS_MAX_EXPRESSION_PARTS);
    return (*out = KVG_NEW(c->arena, kvg_as_node, count, c->err)) != NULL;
}

static bool make_operands(compiler *c, uint32_t count, kvg_as_node *node)
{
    node->count = count;
    return make_nodes(c, count, &node->operands);
}

static bool compile_each(compiler *c, kvg_bytes *in, kvg_as_node *nodes, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (!compile(c, in, &nodes[i]))
            return false;
    return true;
}

static bool compile_alone(compiler *c, kvg_bytes *in, const kvg_as_node **out)
{
    kvg_as_node *node;
    return make_nodes(c, 1, &node) && compile(c, in, node) && (*out = node) != NULL;
}

static bool read_type(kvg_bytes *in, kvg_as_node *node)
{
    uint64_t type = KVG_AS_EXP_ANY;
    kvg_mp_read_uint(in, &type);
    node->type = (kvg_as_exp_type)type;
    return type < KVG_AS_EXP_ANY;
}

/* ---- Operators ---- */

static bool match_letter(char letter, kvg_as_exp_type type, kvg_as_exp_type *shared)
{
    if (letter == '#' || letter == '?')
        return join(shared, type) && (letter == '?' || type == KVG_AS_EXP_INTEGER ||
                                      type == KVG_AS_EXP_FLOAT || type == KVG_AS_EXP_ANY);
    return type == KVG_AS_EXP_ANY || TYPE_LETTERS[type] == letter;
}

static bool compile_operator(compiler *c, kvg_bytes *in, uint32_t count, kvg_as_node *node)
{
    const char *letter = node->code < KVG_COUNT(SIGNATURES) ? SIGNATURES[node->code] : NULL;
    if (letter == NULL)
        return refuse(c, node, "is unknown");
    if (!make_operands(c, count, node) || !compile_each(c, in, node->operands, count))
        return false;

    kvg_as_exp_type shared = KVG_AS_EXP_ANY;
    for (uint32_t i = 0; i < count; i++) {
        letter -= *letter == '+';
        if (letter[1] == '\0' || !match_letter(*letter++, node->operands[i].type, &shared))
            return refuse_operands(c, node);
    }
    letter += *letter == '+';
    const char *exact = strchr(TYPE_LETTERS, *letter);
    node->type = exact != NULL ? (kvg_as_exp_type)(exact - TYPE_LETTERS) : shared;
    c->exp->reads_header |=
        node->code >= EXP_DEVICE_SIZE && node->code <= EXP_RECORD_SIZE && node->code != EXP_HAS_KEY;
    return letter[1] == '\0' || refuse_operands(c, node);
}

static bool compile_regex(compiler *c, kvg_bytes *in, uint32_t count, kvg_as_node *node)
{

    uint64_t flags;
    kvg_bytes pattern;
    if (count != 3 || !kvg_mp_read_uint(in, &flags) || !kvg_mp_read_str(in, &pattern))
        return refuse_operands(c, node);
    return kvg_as_regex_compile(pattern, flags, c->arena, &node->regex, &c->exp->part_count,
                                c->err) &&
           compile_operator(c, in, 1, node);
}

/* Spares each record the reading of the region that it is compared with. */
static bool read_shapes(compiler *c, kvg_as_node *node)
{
    for (kvg_as_node *each = node->operands; each < node->operands + node->count; each++) {
        if (each->code != EXP_LITERAL || each->type != KVG_AS_EXP_GEOJSON)
            continue;
        kvg_as_shape *shape = KVG_NEW(c->arena, kvg_as_shape, 1, c->err);
        if (shape == NULL)
            return false;
        if (!kvg_as_shape_read(each->literal.value.item.bytes, c->arena, shape, c->err))
            return kvg_fail(c->err, KVG_INVALID, "%s", c->err->message);
        each->literal.shape = shape;
    }
    return true;
}

static bool compile_literal(compiler *c, kvg_bytes *in, kvg_as_node *node)
{
    kvg_as_exp_value *value = &node->literal.value;
    node->code = EXP_LITERAL;
    value->state = KVG_AS_AS_SENT;
    kvg_mp_read_raw(in, &value->encoded);
    kvg_bytes head = value->encoded;
    const bool valid = kvg_as_next(&head, &value->item);
    node->type = kvg_as_exp_type_of(value->item.type);
    return valid || refuse(c, node, "holds a malformed value");
}

/* ---- Choices and variables ---- */

/* Conditions and their values take turns, and the last is for when none holds. */
static bool compile_cond(compiler *c, kvg_bytes *in, uint32_t count, kvg_as_node *node)
{
    if (count < 3 || count % 2 == 0)
        return refuse_operands(c, node);
    if (!make_operands(c, count, node) || !compile_each(c, in, node->operands, count))
        return false;
    node->type = KVG_AS_EXP_ANY;
    for (uint32_t i = 0; i < count; i++) {
        const kvg_as_node *each = &node->operands[i];
        const bool is_condition = i % 2 == 0 && i + 1 < count;
        if (is_condition ? !can_be(each, KVG_AS_EXP_BOOLEAN)
                         : each->type != KVG_AS_EXP_NIL && !join(&node->type, each->type))
            return refuse_operands(c, node);
    }
    return true;
}

/* Names and their values take turns, and the last is the body. */
static bool compile_let(compiler *c, kvg_bytes *in, uint32_t count, kvg_as_node *node)
{
    const scope *outer = c->scope;
    const uint32_t defined = count / 2;
    node->slot = outer != NULL ? outer->slot + 1 : 0;
    if (count < 3 || count % 2 == 0)
        return refuse_operands(c, node);
    if (defined > KVG_AS_MAX_VARIABLES - node->slot)
        return kvg_fail(c->err, KVG_TOO_LARGE, "an expression may have at most %d variables",
                        KVG_AS_MAX_VARIABLES);
    scope *added = KVG_NEW(c->arena, scope, defined, c->err);
    if (added == NULL || !make_operands(c, defined + 1, node))
        return false;
    c->exp->variable_count = KVG_MAX(c->exp->variable_count, node->slot + defined);

    for (uint32_t i = 0; i < defined; i++) {
        kvg_bytes name;
        if (!kvg_mp_read_str(in, &name))
            return refuse_operands(c, node);
        if (!compile(c, in, &node->operands[i]))
            return false;
        added[i] = (scope){c->scope, name, node->operands[i].type, node->slot + i};
        c->scope = &added[i];
    }
    const bool ok = compile(c, in, &node->operands[defined]);
    node->type = node->operands[defined].type;
    c->scope = outer;
    return ok;
}

static bool compile_variable(compiler *c, kvg_bytes *in, uint32_t count, kvg_as_node *node)
{
    kvg_bytes name;
    if (count != 1 || !kvg_mp_read_str(in, &name))
        return refuse_operands(c, node);
    for (const scope *each = c->scope; each != NULL; each = each->outer) {
        if (kvg_bytes_equal(each->name, name)) {
            node->slot = each->slot;
            node->type = each->type;
            return true;
        }
    }
    return refuse(c, node, "names a variable that is not defined");
}

/* ---- Paths and calls ---- */

static bool compile_step(compiler *c, kvg_bytes *steps, kvg_as_path *path)
{
    kvg_as_step step;
    if (!kvg_as_step_read(steps, &step, c->err))
        return false;
    if (step.creates != KVG_AS_CREATE_NOTHING)
        return kvg_fail(c->err, KVG_INVALID, "a path cannot create members");
    if (!step.narrows)
        path->steps[path->count++].pick = step;
    if (step.filter.size == 0)
        return true;

    const kvg_as_node **filter = path->count > 0 ? &path->steps[path->count - 1].filter : NULL;
    if (filter == NULL || *filter != NULL)
        return kvg_fail(c->err, KVG_INVALID, "a further filter must follow a step that has none");
    return compile_alone(c, &step.filter, filter) &&
           (can_be(*filter, KVG_AS_EXP_BOOLEAN) ||
            kvg_fail(c->err, KVG_INVALID, "a path's filter must be a boolean"));
}

/* `in` is all of the request. */
static bool compile_path(compiler *c, kvg_bytes in, bool may_modify, kvg_as_node *node)
{
    kvg_as_path *path = KVG_NEW(c->arena, kvg_as_path, 1, c->err);
    if (path == NULL)
        return false;
    node->code = EXP_PATH;
    node->path = path;
    uint32_t count;
    kvg_bytes steps;
    if (!kvg_mp_read_array(&in, &count) || !kvg_mp_skip(&in, 1) || !kvg_mp_read_raw(&in, &steps) ||
        !kvg_mp_read_uint(&in, &path->flags) ||
        count != (path->flags & KVG_AS_PATH_REPLACES ? 4 : 3) || (count == 4) != may_modify ||
        !kvg_mp_read_array(&steps, &count) || count == 0 || count % 2 != 0)
        return kvg_fail(c->err, KVG_INVALID, "a path is malformed");
    if (!kvg_as_check_step_count(count / 2, c->err) ||
        (path->steps = KVG_NEW(c->arena, kvg_as_path_step, count / 2, c->err)) == NULL)
        return false;

    const bool was_in_path = c->in_path;
    c->in_path = true;
    while (steps.size > 0)
        if (!compile_step(c, &steps, path))
            return false;
    const bool ok = !may_modify || compile_alone(c, &in, &path->replacement);
    c->in_path = was_in_path;
    return ok;
}

/* The request's arguments are expressions. Those at its start that are plain values stay in its
 * head, which for most calls is all of them. */
static bool compile_request(compiler *c, kvg_bytes request, kvg_as_node *node)
{
    kvg_bytes in = request;
    uint32_t count = 0;
    uint64_t code;
    bool valid = kvg_mp_read_array(&in, &count) && kvg_mp_read_uint(&in, &code);
    if (valid && code == NESTED_CODE)
        valid = count == 3 && kvg_mp_skip(&in, 1) && kvg_mp_read_array(&in, &count) &&
                kvg_mp_read_uint(&in, &code);
    if (!valid)
        return refuse_operands(c, node);
    for (count--; count > 0 && kvg_as_peek(in).type != KVG_AS_LIST; count--)
        kvg_mp_skip(&in, 1);
    node->call.head = kvg_bytes_of(request.data, request.size - in.size);
    return make_operands(c, count + 1, node) && compile_each(c, &in, node->operands, count);
}

static bool compile_call(compiler *c, kvg_bytes *in, uint32_t count, kvg_as_node *node)
{
    static kvg_as_operation *const FAMILIES[] = {kvg_as_cdt_run, kvg_as_bits_run, kvg_as_hll_run};
    uint64_t family;
    kvg_bytes request;
    if (count != 4 || !read_type(in, node) || !kvg_mp_read_uint(in, &family) ||
        !kvg_mp_read_raw(in, &request))
        return refuse_operands(c, node);
    const bool modifies = family & CALL_MODIFIES;
    if ((family &= ~(uint64_t)CALL_MODIFIES) >= KVG_COUNT(FAMILIES))
        return refuse(c, node, "calls an unknown kind of operation");

    node->call.run = FAMILIES[family];
    node->call.modifies = modifies;
    return (FAMILIES[family] == kvg_as_cdt_run && kvg_as_is_path(request)
                ? compile_path(c, request, modifies, node) && make_operands(c, 1, node)
                : compile_request(c, request, node)) &&
           compile(c, in, &node->operands[node->count - 1]);
}

/* ---- Any expression ---- */

static bool read_bin_name(kvg_bytes *in, kvg_as_node *node)
{
    return kvg_mp_read_str(in, &node->bin) && kvg_as_is_bin_name(node->bin);
}

static bool compile(compiler *c, kvg_bytes *in, kvg_as_node *node)
{
    uint32_t count;
    uint64_t code, part = 0;
    if (!kvg_mp_read_array(in, &count))
        return compile_literal(c, in, node);
    if (count-- == 0 || !kvg_mp_read_uint(in, &code) || code > EXP_CALL)
        return kvg_fail(c->err, KVG_INVALID, "an expression starts with no known code");

    bool valid;
    switch (node->code = (kvg_as_exp_code)code) {
    case EXP_REGEX:
        return compile_regex(c, in, count, node);
    case EXP_GEO:
        return compile_operator(c, in, count, node) && read_shapes(c, node);
    case EXP_COND:
        return compile_cond(c, in, count, node);
    case EXP_LET:
        return compile_let(c, in, count, node);
    case EXP_VARIABLE:
        return compile_variable(c, in, count, node);
    case EXP_CALL:
        return compile_call(c, in, count, node);
    case EXP_LITERAL:
        return count == 1 ? compile_literal(c, in, node) : refuse_operands(c, node);
    case EXP_KEY:
        valid = count == 1 && read_type(in, node);
        break;
    case EXP_BIN:
        valid = count == 2 && read_type(in, node) && read_bin_name(in, node);
        break;
    case EXP_BIN_TYPE:
        node->type = KVG_AS_EXP_INTEGER;
        valid = count == 1 && read_bin_name(in, node);
        break;
    case EXP_LOOP_VARIABLE:
        valid = c->in_path && count == 2 && read_type(in, node) && kvg_mp_read_uint(in, &part) &&
                part < KVG_AS_LOOP_PARTS;
        node->slot = (uint32_t)part;
        break;
    default:
        return compile_operator(c, in, count, node);
    }
    return valid || refuse_operands(c, node);
}

/* Checking the source bounds its depth, and so that of all recursion over it. */
static bool begin(kvg_bytes source, kvg_arena *arena, kvg_as_exp *exp, compiler *out,
                  kvg_error *err)
{
    *exp = (kvg_as_exp){0};
    *out = (compiler){.arena = arena, .err = err, .exp = exp};
    return kvg_as_check_size(source.size, err) && kvg_mp_check(source, err);
}

bool kvg_as_exp_compile(kvg_bytes source, kvg_arena *arena, kvg_as_exp *out, kvg_error *err)
{
    compiler c;
    if (!begin(source, arena, out, &c, err) || !compile_alone(&c, &source, &out->root))
        return false;
    out->type = out->root->type;
    return true;
}

bool kvg_as_filter_compile(kvg_bytes source, kvg_arena *arena, const kvg_as_exp **out,
                           kvg_error *err)
{
    kvg_as_exp *filter = KVG_NEW(arena, kvg_as_exp, 1, err);
    *out = filter;
    return filter != NULL && kvg_as_exp_compile(source, arena, filter, err) &&
           (can_be(filter->root, KVG_AS_EXP_BOOLEAN) ||
            kvg_fail(err, KVG_INVALID, "a filter must be a boolean"));
}

bool kvg_as_is_path(kvg_bytes request)
{
    uint32_t count;
    uint64_t code;
    return kvg_mp_read_array(&request, &count) && count > 0 && kvg_mp_read_uint(&request, &code) &&
           code == KVG_AS_PATH_CODE;
}

bool kvg_as_path_compile(kvg_bytes request, bool may_modify, kvg_arena *arena, kvg_as_exp *out,
                         kvg_error *err)
{
    compiler c;
    kvg_as_node *root;
    if (!begin(request, arena, out, &c, err) || !make_nodes(&c, 1, &root))
        return false;
    out->root = root;
    return compile_path(&c, request, may_modify, root);
}
