#include "protocols/fdb/client/spans.h"

typedef struct {
    kvg_fdb_spans *spans;
    kvg_arena *arena;
    bool failed;
} change;

static kvg_fdb_span *copy_node(change *self, const kvg_fdb_span *node)
{
    kvg_fdb_span *copy = kvg_arena_alloc(self->arena, sizeof *copy, NULL);
    if (copy == NULL) {
        self->failed = true;
        return NULL;
    }
    *copy = *node;
    copy->epoch = self->spans->epoch;
    return copy;
}

static kvg_fdb_span *new_node(change *self, kvg_bytes begin, kvg_bytes end, void *value)
{
    uint64_t *random = &self->spans->random;
    *random = *random * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return copy_node(self,
                     &(kvg_fdb_span){begin, end, value, .priority = (uint32_t)(*random >> 32)});
}

static kvg_fdb_span *writable(change *self, kvg_fdb_span *node)
{
    if (self->spans->frozen == 0 || node->epoch == self->spans->epoch)
        return node;
    kvg_fdb_span *copy = copy_node(self, node);
    return copy != NULL ? copy : node;
}

/* Parts the tree into the spans that begin below `key`, and the rest. */
static void split(change *self, kvg_fdb_span *node, kvg_bytes key, kvg_fdb_span **below,
                  kvg_fdb_span **rest)
{
    while (node != NULL) {
        node = writable(self, node);
        if (kvg_bytes_compare(node->begin, key) < 0) {
            *below = node;
            below = &node->right;
            node = node->right;
        } else {
            *rest = node;
            rest = &node->left;
            node = node->left;
        }
    }
    *below = *rest = NULL;
}

/* Every span of `low` comes before every span of `high`. */
static kvg_fdb_span *join(change *self, kvg_fdb_span *low, kvg_fdb_span *high)
{
    kvg_fdb_span *root, **place = &root;
    while (low != NULL && high != NULL) {
        if (low->priority > high->priority) {
            *place = writable(self, low);
            place = &(*place)->right;
            low = *place;
        } else {
            *place = writable(self, high);
            place = &(*place)->left;
            high = *place;
        }
    }
    *place = low != NULL ? low : high;
    return root;
}

bool kvg_fdb_spans_assign(kvg_fdb_spans *spans, kvg_arena *arena, kvg_range range, void *value)
{
    const kvg_fdb_span *first = kvg_fdb_spans_first(spans->root, range, false);
    if (first == NULL && (value == NULL || kvg_range_is_empty(&range)))
        return true;

    change self = {spans, arena, false};
    kvg_fdb_span *middle = value == NULL ? NULL : new_node(&self, range.begin, range.end, value);
    kvg_fdb_span *low, *high, *replaced;
    if (first == NULL) {
        split(&self, spans->root, range.begin, &low, &high);
    } else {
        /* The overlapped spans go whole, and what stuck out at either end is put back. */
        const kvg_fdb_span *last = kvg_fdb_spans_first(spans->root, range, true);
        if (kvg_bytes_compare(first->begin, range.begin) < 0)
            middle = join(&self, new_node(&self, first->begin, range.begin, first->value), middle);
        if (kvg_bytes_compare(last->end, range.end) > 0)
            middle = join(&self, middle, new_node(&self, range.end, last->end, last->value));
        split(&self, spans->root, first->begin, &low, &high);
        split(&self, high, range.end, &replaced, &high);
    }
    spans->root = join(&self, join(&self, low, middle), high);
    return !self.failed;
}

const kvg_fdb_span *kvg_fdb_spans_freeze(kvg_fdb_spans *spans)
{
    spans->epoch++;
    spans->frozen++;
    return spans->root;
}

void kvg_fdb_spans_thaw(kvg_fdb_spans *spans)
{
    spans->frozen--;
}

const kvg_fdb_span *kvg_fdb_spans_first(const kvg_fdb_span *root, kvg_range range, bool reverse)
{
    const kvg_fdb_span *found = NULL;
    for (const kvg_fdb_span *node = root; node != NULL;) {
        const bool reaches = reverse ? kvg_range_ends_after(&range, node->begin)
                                     : kvg_bytes_compare(node->end, range.begin) > 0;
        if (reaches)
            found = node;
        node = reaches == reverse ? node->right : node->left;
    }
    const bool overlaps = found != NULL && !kvg_range_is_empty(&range) &&
                          (reverse ? kvg_bytes_compare(found->end, range.begin) > 0
                                   : kvg_range_ends_after(&range, found->begin));
    return overlaps ? found : NULL;
}

const kvg_fdb_span *kvg_fdb_spans_at(const kvg_fdb_span *root, kvg_bytes key)
{
    const kvg_fdb_span *span =
        kvg_fdb_spans_first(root, (kvg_range){.begin = key, .endless = true}, false);
    return span != NULL && kvg_bytes_compare(span->begin, key) <= 0 ? span : NULL;
}

bool kvg_fdb_range_of_key(kvg_bytes key, kvg_arena *arena, kvg_range *out)
{
    uint8_t *copy = kvg_arena_alloc(arena, key.size + 1, NULL);
    if (copy == NULL)
        return false;
    *kvg_bytes_copy(copy, key) = 0;
    *out =
        (kvg_range){.begin = kvg_bytes_of(copy, key.size), .end = kvg_bytes_of(copy, key.size + 1)};
    return true;
}
