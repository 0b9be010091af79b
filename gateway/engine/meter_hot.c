/* Finds the hot keys, from a sample of the operations. */
#include <math.h>
#include <stdlib.h>

#include "gateway/engine/meter_internal.h"

static void age(kvg_hot_keys *hot, uint64_t now_us)
{
    const uint64_t elapsed_us = now_us - hot->aged_at_us;
    if (elapsed_us < KVG_SECOND_US || -elapsed_us < KVG_SECOND_US)
        return;
    const double kept = exp2(-(double)elapsed_us / KVG_SECOND_US / KVG_HOT_HALF_LIFE_S);
    hot->aged_at_us = now_us;
    hot->total *= kept;
    for (size_t i = 0; i < KVG_HOT_KEYS; i++) {
        hot->ranks[i] *= kept;
        hot->keys[i].operations *= kept;
        hot->keys[i].writes *= kept;
    }
}

static void count_key(kvg_hot_keys *hot, const kvg_op *op, double weight)
{
    const kvg_collection_info *info = &op->collection->layout->info;
    const uint64_t hash = kvg_hash(op->key, info->id);
    size_t at = 0;
    for (size_t i = 1; i < KVG_HOT_KEYS && hot->hashes[at] != hash; i++) {
        if (hot->hashes[i] == hash || hot->ranks[i] < hot->ranks[at])
            at = i;
    }
    kvg_hot_key *key = &hot->keys[at];
    if (hot->hashes[at] != hash) {
        hot->hashes[at] = hash;
        key->operations = key->writes = 0;
        kvg_excerpt_take(&key->collection, info->name);
        kvg_excerpt_take(&key->key, op->key);
    }
    hot->ranks[at] += weight;
    key->operations += weight;
    key->writes += op->kind != KVG_OP_GET ? weight : 0;
}

void kvg_meter_sample_key(kvg_meter *meter, const kvg_metered_batch *batch, uint64_t weight)
{
    kvg_hot_keys *hot = &meter->hot;
    const uint64_t chance = kvg_hash(kvg_bytes_of(&batch->ended_us, sizeof batch->ended_us), 0);
    const kvg_op *op = &batch->ops[chance % batch->count];
    if (kvg_metered_collection(op) == NULL || pthread_mutex_trylock(&hot->lock) != 0)
        return;
    if (op->kind == KVG_OP_COMMIT)
        op = &op->commit.ops[(chance >> 32) % op->commit.op_count];
    age(hot, batch->ended_us);
    hot->total += (double)weight;
    if (op->kind != KVG_OP_SCAN && op->kind != KVG_OP_CLEAR)
        count_key(hot, op, (double)weight);
    pthread_mutex_unlock(&hot->lock);
}

static int hottest_first(const void *left, const void *right)
{
    const kvg_hot_key *a = left, *b = right;
    return (a->operations < b->operations) - (a->operations > b->operations);
}

size_t kvg_meter_read_hot(kvg_engine *engine, kvg_hot_key out[KVG_HOT_KEYS])
{
    kvg_hot_keys *hot = &engine->meter->hot;
    size_t count = 0;
    pthread_mutex_lock(&hot->lock);
    age(hot, kvg_engine_now_us(engine));
    for (size_t i = 0; i < KVG_HOT_KEYS; i++) {
        if (hot->keys[i].operations < 0.5)
            continue;
        out[count] = hot->keys[i];
        out[count++].share = hot->keys[i].operations / hot->total;
    }
    pthread_mutex_unlock(&hot->lock);
    qsort(out, count, sizeof *out, hottest_first);
    return count;
}
