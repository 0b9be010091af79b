#include "protocols/aerospike/model/predicate.h"

static bool take_sized(kvg_bytes *in, size_t size_bytes, kvg_bytes *out)
{
    if (in->size < size_bytes)
        return false;
    const size_t size = size_bytes == 1 ? in->data[0] : kvg_load_be32(in->data);
    *out = kvg_bytes_of(in->data + size_bytes, size);
    return size <= in->size - size_bytes && kvg_mp_advance(in, size_bytes + size);
}

static void add_span(kvg_as_predicate *predicate, int64_t first, int64_t last)
{
    size_t at = predicate->span_count++;
    for (; at > 0 && predicate->spans[at - 1].first > first; at--)
        predicate->spans[at] = predicate->spans[at - 1];
    predicate->spans[at].first = first;
    predicate->spans[at].last = last;
}

/* A region finds points in its cells, and a point finds regions by the cells around it. */
static void add_cells(kvg_as_predicate *predicate)
{
    int64_t cells[KVG_AS_MAX_COVER_CELLS];
    const size_t count = kvg_as_cells_cover(&predicate->shape, KVG_COUNT(cells), cells);
    for (size_t i = 0; i < count; i++)
        add_span(predicate, cells[i] - kvg_as_cell_spread(cells[i]),
                 cells[i] + kvg_as_cell_spread(cells[i]));
    for (unsigned levels = 1; predicate->shape.is_point && levels <= KVG_AS_CELL_LEVELS; levels++)
        add_span(predicate, kvg_as_cell_above(cells[0], levels),
                 kvg_as_cell_above(cells[0], levels));
}

static bool read_bounds(kvg_as_predicate *out, kvg_bytes first, kvg_bytes last, kvg_arena *arena,
                        kvg_error *err)
{
    switch (out->spec.type) {
    case KVG_AS_INTEGER:
        if (first.size != sizeof(int64_t) || last.size != sizeof(int64_t))
            return kvg_fail(err, KVG_INVALID, "a query's integers have 8 bytes");
        add_span(out, (int64_t)kvg_load_be64(first.data), (int64_t)kvg_load_be64(last.data));
        return out->spans[0].first <= out->spans[0].last ||
               kvg_fail(err, KVG_INVALID, "a query's range runs backwards");
    case KVG_AS_TEXT:
    case KVG_AS_BLOB:
        out->string = first;
        add_span(out, kvg_as_index_hash(first), kvg_as_index_hash(first));
        return kvg_bytes_equal(first, last) ||
               kvg_fail(err, KVG_INVALID, "only integers can be queried by range");
    case KVG_AS_GEOJSON:
        if (!kvg_as_check_size(first.size, err) ||
            !kvg_as_shape_read(first, arena, &out->shape, err))
            return false;
        add_cells(out);
        return true;
    default:
        return kvg_fail(err, KVG_INVALID, "no index holds values of type %d", out->spec.type);
    }
}

bool kvg_as_predicate_read(const kvg_as_message *request, kvg_arena *arena, kvg_as_predicate *out,
                           kvg_error *err)
{
    *out = (kvg_as_predicate){
        .index_name = kvg_as_message_field(request, KVG_AS_FIELD_INDEX_NAME),
        .spec.parts = (uint8_t)kvg_as_message_number(request, KVG_AS_FIELD_INDEX_PARTS),
        .spec.context = kvg_as_message_field(request, KVG_AS_FIELD_INDEX_CONTEXT),
        .spec.expression = kvg_as_message_field(request, KVG_AS_FIELD_INDEX_EXPRESSION),
    };
    kvg_bytes in = kvg_as_message_field(request, KVG_AS_FIELD_INDEX_RANGE), first, last;
    bool valid = in.size > 0 && in.data[0] == 1 && kvg_mp_advance(&in, 1) &&
                 take_sized(&in, 1, &out->spec.bin) && in.size > 0;
    if (valid) {
        out->spec.type = in.data[0];
        valid = kvg_mp_advance(&in, 1) && take_sized(&in, 4, &first) && take_sized(&in, 4, &last);
    }
    return valid && out->spec.parts < KVG_AS_SET_MEMBERSHIP
               ? read_bounds(out, first, last, arena, err)
               : kvg_fail(err, KVG_INVALID, "a query must have one whole predicate");
}

typedef struct {
    const kvg_as_predicate *predicate;
    int64_t enough;
    bool matches;
    int64_t least;
} search;

static bool looks_at(const kvg_as_predicate *predicate, int64_t number)
{
    for (size_t i = 0; i < predicate->span_count; i++)
        if (number >= predicate->spans[i].first && number <= predicate->spans[i].last)
            return true;
    return false;
}

static bool is_sought(const kvg_as_predicate *predicate, const kvg_as_index_entry *entry)
{
    return entry->item.type == KVG_AS_INTEGER ||
           (entry->item.type == KVG_AS_GEOJSON
                ? kvg_as_shapes_meet(&predicate->shape, &entry->shape)
                : kvg_bytes_equal(predicate->string, entry->item.bytes));
}

static bool consider(void *context, const kvg_as_index_entry *entry, bool *done, kvg_error *err)
{
    search *s = context;
    for (size_t i = 0; i < entry->count; i++) {
        const int64_t number = entry->numbers[i];
        if ((!s->matches || number < s->least) && looks_at(s->predicate, number) &&
            is_sought(s->predicate, entry)) {
            s->matches = true;
            s->least = number;
        }
    }
    *done = s->matches && s->least < s->enough;
    return true;
}

bool kvg_as_predicate_test(const kvg_as_predicate *predicate, const kvg_as_index *index,
                           const kvg_as_subject *subject, int64_t enough, bool *matches,
                           int64_t *least, kvg_error *err)
{
    search s = {.predicate = predicate, .enough = enough};
    const bool ok = kvg_as_index_visit(index, subject, consider, &s, err);
    *matches = s.matches;
    *least = s.least;
    return ok;
}
