/* The functions of reduce phases. Each is applied once, to all its inputs. */
#include <stdlib.h>

#include "gateway/net/fiber.h"
#include "protocols/riak/mapreduce/function.h"
#include "protocols/riak/model/integer.h"

#define INTEGER_OF(digits) ((kvg_riak_term){KVG_RIAK_INTEGER, KVG_LITERAL(digits)})

enum { MOST_SORTED_ON_A_WORKER = 4096 };

const kvg_riak_function kvg_riak_input_function = {"inputs", kvg_riak_stage_give, NULL};

static bool give_key(kvg_riak_stage *stage, kvg_riak_term input)
{
    kvg_riak_target target;
    if (!kvg_riak_target_read(input, &target))
        return kvg_riak_stage_fail(stage, input, "the input is not a bucket and a key");
    target.data = (kvg_riak_term){0};
    kvg_buffer result = kvg_buffer_in(stage->arena);
    kvg_riak_target_put_list(&result, &target);
    return kvg_riak_stage_give_run(stage, &result);
}

static bool give_integer(kvg_riak_stage *stage, kvg_riak_term input)
{
    kvg_riak_term result = {.kind = KVG_RIAK_INTEGER};
    return (input.kind == KVG_RIAK_BINARY || input.kind == KVG_RIAK_INTEGER) &&
                   kvg_riak_integer_read(input.body, stage->arena, &result.body, stage->err)
               ? kvg_riak_stage_give(stage, result)
               : kvg_riak_stage_fail(stage, input, "the input is not an integer");
}

/* ---- Sums ---- */

/* Replaces the number in `total`, which starts empty. */
static bool add(const kvg_riak_stage *stage, kvg_buffer *total, kvg_riak_term number)
{
    kvg_riak_term sum = INTEGER_OF("0");
    kvg_riak_term_next(&(kvg_bytes){total->data, total->size}, &sum);
    if (!kvg_riak_term_is_number(number))
        return kvg_riak_stage_fail(stage, number, "the input is not a number");
    total->size = 0;
    if (sum.kind == KVG_RIAK_REAL || number.kind == KVG_RIAK_REAL)
        kvg_riak_term_put_real(total, kvg_riak_term_real(sum) + kvg_riak_term_real(number));
    else if (kvg_riak_integer_add(sum.body, number.body, stage->arena, &sum.body, stage->err))
        kvg_riak_term_put(total, sum);
    else
        return false;
    return !total->failed || kvg_fail_memory(stage->err);
}

static bool take_addend(kvg_riak_stage *stage, kvg_riak_term input)
{
    return add(stage, &stage->held, input);
}

/* Riak takes an integer for a count that was made before. */
static bool take_to_count(kvg_riak_stage *stage, kvg_riak_term input)
{
    return add(stage, &stage->held, input.kind == KVG_RIAK_INTEGER ? input : INTEGER_OF("1"));
}

static bool give_total(kvg_riak_stage *stage)
{
    return add(stage, &stage->held, INTEGER_OF("0")) &&
           kvg_riak_stage_give_run(stage, &stage->held);
}

/* ---- Those that sort ---- */

typedef struct {
    kvg_riak_term *terms;
    size_t count;
} sorted;

static int compare_terms(const void *left, const void *right)
{
    return kvg_riak_term_compare(*(const kvg_riak_term *)left, *(const kvg_riak_term *)right);
}

static void sort(void *argument)
{
    const sorted *all = argument;
    qsort(all->terms, all->count, sizeof *all->terms, compare_terms);
}

static bool sort_held(kvg_riak_stage *stage, sorted *out)
{
    *out = (sorted){0};
    kvg_riak_term term;
    for (kvg_bytes rest = kvg_buffer_bytes(&stage->held); kvg_riak_term_next(&rest, &term);)
        out->count++;
    out->terms = KVG_NEW(stage->arena, kvg_riak_term, out->count, stage->err);
    if (out->terms == NULL)
        return false;
    kvg_bytes rest = kvg_buffer_bytes(&stage->held);
    for (size_t i = 0; i < out->count; i++)
        kvg_riak_term_next(&rest, &out->terms[i]);
    if (out->count > MOST_SORTED_ON_A_WORKER)
        kvg_fiber_offload(sort, out);
    else
        sort(out);
    return true;
}

static bool give_in_order(kvg_riak_stage *stage, bool with_repeats)
{
    sorted all;
    bool ok = sort_held(stage, &all);
    for (size_t i = 0; ok && i < all.count; i++)
        if (with_repeats || i == 0 || kvg_riak_term_compare(all.terms[i - 1], all.terms[i]) != 0)
            ok = kvg_riak_stage_give(stage, all.terms[i]);
    return ok;
}

static bool give_sorted(kvg_riak_stage *stage)
{
    return give_in_order(stage, true);
}

static bool give_distinct(kvg_riak_stage *stage)
{
    return give_in_order(stage, false);
}

/* A pair of a name and a number, or a list or an object of them. */
static bool take_pairs(kvg_riak_stage *stage, kvg_riak_term input)
{
    kvg_riak_term pair[2];
    if (kvg_riak_term_split(input, pair, 2) == 2 && kvg_riak_term_is_number(pair[1]))
        return kvg_riak_stage_hold(stage, (kvg_riak_term){KVG_RIAK_TUPLE, input.body});
    if (input.kind != KVG_RIAK_LIST && input.kind != KVG_RIAK_OBJECT)
        return kvg_riak_stage_fail(stage, input, "the input is not a name and a number");
    for (kvg_riak_term part; kvg_riak_term_next(&input.body, &part);)
        if (!take_pairs(stage, part))
            return false;
    return true;
}

/* Gives the sum of the pairs from *at on that have one name, and moves *at past them. */
static bool give_one_sum(kvg_riak_stage *stage, const sorted *all, size_t *at)
{
    kvg_riak_term first[2], pair[2], sum;
    kvg_riak_term_split(all->terms[*at], first, 2);
    kvg_buffer total = kvg_buffer_in(stage->arena);
    for (; *at < all->count; ++*at) {
        kvg_riak_term_split(all->terms[*at], pair, 2);
        if (kvg_riak_term_compare(pair[0], first[0]) != 0)
            break;
        if (!add(stage, &total, pair[1]))
            return false;
    }
    kvg_buffer result = kvg_buffer_in(stage->arena);
    if (!kvg_riak_term_finish(&total, &sum, stage->err))
        return false;
    kvg_riak_term_put_pair(&result, first[0], sum);
    return kvg_riak_stage_give_run(stage, &result);
}

static bool give_sums(kvg_riak_stage *stage)
{
    sorted all;
    bool ok = sort_held(stage, &all);
    const kvg_arena_mark mark = kvg_arena_save(stage->arena);
    for (size_t at = 0; ok && at < all.count; kvg_arena_rewind(stage->arena, mark))
        ok = give_one_sum(stage, &all, &at);
    return ok;
}

const kvg_riak_function kvg_riak_reduce_functions[] = {
    {"reduce_identity", give_key, NULL},
    {"reduce_string_to_integer", give_integer, NULL},
    {"reduce_sum", take_addend, give_total},
    {"reduce_count_inputs", take_to_count, give_total},
    {"reduce_sort", kvg_riak_stage_hold, give_sorted},
    {"reduce_set_union", kvg_riak_stage_hold, give_distinct},
    {"reduce_plist_sum", take_pairs, give_sums},
    {0},
};
