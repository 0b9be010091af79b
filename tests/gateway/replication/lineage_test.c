#include "gateway/engine/lineage.h"

#include "tests/support/check.h"
#include "tests/support/random.h"

enum { NODES = 4, STEPS = 3000, MOST_COMMITS = STEPS + 1 };

/* A node that knows every commit of its history, to judge the lineage by. */
typedef struct {
    kvg_pedigree pedigree;
    bool is_writing;
    size_t count;
    struct {
        uint64_t version, mark;
    } commits[MOST_COMMITS];
} node;

static uint64_t true_fork(const node *a, const node *b)
{
    size_t shared = 0;
    while (shared < KVG_MIN(a->count, b->count) &&
           a->commits[shared].mark == b->commits[shared].mark)
        shared++;
    return shared == 0 ? 0 : a->commits[shared - 1].version;
}

/* Versions rise by little, so that histories which have parted often use the same ones. */
static void commit(node *writer, test_random *random)
{
    kvg_pedigree *pedigree = &writer->pedigree;
    if (!writer->is_writing)
        kvg_lineage_extend(&pedigree->lineage, (kvg_reign){0}, pedigree->position);
    writer->is_writing = true;
    pedigree->position += 1 + test_random_below(random, 2);
    writer->commits[writer->count].version = pedigree->position;
    writer->commits[writer->count++].mark = test_random_next(random);
}

/* As a replica that lags, a backup, or a crash that loses the last commits. */
static void copy_prefix(node *to, const node *from, test_random *random)
{
    memmove(to, from, sizeof *to);
    to->is_writing = false;
    to->count -= test_random_below(random, KVG_MIN(to->count, (size_t)3) + 1);
    kvg_pedigree *pedigree = &to->pedigree;
    pedigree->position = to->count == 0 ? 0 : to->commits[to->count - 1].version;
    while (pedigree->lineage.count > 0 &&
           pedigree->lineage.tenures[pedigree->lineage.count - 1].follows >= pedigree->position)
        pedigree->lineage.count--;
}

static void the_fork_is_the_last_commit_that_two_histories_share(void **state)
{
    static node nodes[NODES];
    test_random random = test_random_seeded(1);
    for (int step = 0; step < STEPS; step++) {
        node *one = &nodes[test_random_below(&random, NODES)];
        node *other = &nodes[test_random_below(&random, NODES)];
        if (test_random_below(&random, 4) == 0)
            copy_prefix(one, other, &random);
        else
            commit(one, &random);
        for (size_t i = 0; i < NODES; i++)
            assert_int_equal(kvg_pedigree_fork(&one->pedigree, &nodes[i].pedigree),
                             true_fork(one, &nodes[i]));
    }
}

static void a_full_lineage_forgets_its_oldest_and_keeps_its_epoch(void **state)
{
    static kvg_lineage lineage, read;
    kvg_lineage_extend(&lineage, (kvg_reign){7, 1}, 0);
    for (uint64_t position = 1; position <= KVG_MAX_TENURES; position++)
        kvg_lineage_extend(&lineage, (kvg_reign){6, 2}, position);
    kvg_buffer encoded = {0};
    kvg_lineage_encode(&lineage, &encoded);
    kvg_bytes in = kvg_buffer_bytes(&encoded);
    require(kvg_lineage_decode(&in, &read) && in.size == 0);
    assert_int_equal(read.count, KVG_MAX_TENURES);
    assert_int_equal(read.tenures[0].follows, 1);
    assert_int_equal(kvg_lineage_reign(&read).epoch, 7);
    kvg_buffer_free(&encoded);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_fork_is_the_last_commit_that_two_histories_share),
        cmocka_unit_test(a_full_lineage_forgets_its_oldest_and_keeps_its_epoch),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
