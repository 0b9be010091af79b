#include "protocols/riak/model/term.h"

#include <stdlib.h>

#include "protocols/riak/model/integer.h"

bool kvg_riak_term_is(kvg_riak_term term, const char *word)
{
    return (term.kind == KVG_RIAK_BINARY || term.kind == KVG_RIAK_ATOM) &&
           kvg_bytes_equal(term.body, kvg_text(word));
}

double kvg_riak_term_real(kvg_riak_term number)
{
    double real;
    if (number.kind == KVG_RIAK_REAL) {
        memcpy(&real, number.body.data, sizeof real);
        return real;
    }
    char digits[400]; /* Any more, like these, are infinity. */
    const kvg_bytes leading =
        kvg_bytes_of(number.body.data, KVG_MIN(number.body.size, sizeof digits - 1));
    *kvg_bytes_copy(digits, leading) = '\0';
    return strtod(digits, NULL);
}

int kvg_riak_term_compare(kvg_riak_term a, kvg_riak_term b)
{
    const int by_kind = (int)a.kind - (int)b.kind;
    if (a.kind == KVG_RIAK_INTEGER && b.kind == KVG_RIAK_INTEGER)
        return kvg_riak_integer_compare(a.body, b.body);
    if (kvg_riak_term_is_number(a) && kvg_riak_term_is_number(b)) {
        const double left = kvg_riak_term_real(a);
        const double right = kvg_riak_term_real(b);
        return left != right ? (left < right ? -1 : 1) : by_kind;
    }
    if (by_kind != 0 || !kvg_riak_term_has_parts(a))
        return by_kind != 0 ? by_kind : kvg_bytes_compare(a.body, b.body);
    int order = 0;
    while (order == 0 && (a.body.size > 0 || b.body.size > 0)) {
        kvg_riak_term left = {0}, right = {0};
        kvg_riak_term_next(&a.body, &left);
        kvg_riak_term_next(&b.body, &right);
        order = kvg_riak_term_compare(left, right);
    }
    return order;
}

bool kvg_riak_term_next(kvg_bytes *run, kvg_riak_term *out)
{
    if (run->size == 0)
        return false;
    *out = (kvg_riak_term){run->data[0], kvg_bytes_of(run->data + KVG_RIAK_TERM_HEAD_BYTES,
                                                      kvg_load_le32(run->data + 1))};
    *run = kvg_bytes_after(*run, KVG_RIAK_TERM_HEAD_BYTES + out->body.size);
    return true;
}

size_t kvg_riak_term_split(kvg_riak_term term, kvg_riak_term *parts, size_t most)
{
    kvg_bytes rest = kvg_riak_term_has_parts(term) ? term.body : (kvg_bytes){0};
    size_t count = 0;
    for (size_t i = 0; i < most; i++) {
        parts[i] = (kvg_riak_term){0};
        count += kvg_riak_term_next(&rest, &parts[i]);
    }
    return count + (rest.size > 0);
}

kvg_riak_term kvg_riak_term_member(kvg_riak_term object, const char *name)
{
    kvg_riak_term member, pair[2];
    while (kvg_riak_term_has_parts(object) && kvg_riak_term_next(&object.body, &member))
        if (member.kind == KVG_RIAK_TUPLE && kvg_riak_term_split(member, pair, 2) == 2 &&
            kvg_riak_term_is(pair[0], name))
            return pair[1];
    return (kvg_riak_term){0};
}

size_t kvg_riak_term_begin(kvg_buffer *out, kvg_riak_term_kind kind)
{
    const uint8_t head[KVG_RIAK_TERM_HEAD_BYTES] = {(uint8_t)kind};
    kvg_buffer_put(out, kvg_bytes_of(head, sizeof head));
    return out->size;
}

void kvg_riak_term_end(kvg_buffer *out, size_t start)
{
    if (!out->failed)
        kvg_store_le32(out->data + start - sizeof(uint32_t), (uint32_t)(out->size - start));
}

void kvg_riak_term_put(kvg_buffer *out, kvg_riak_term term)
{
    const size_t start = kvg_riak_term_begin(out, term.kind);
    kvg_buffer_put(out, term.body);
    kvg_riak_term_end(out, start);
}

void kvg_riak_term_put_real(kvg_buffer *out, double real)
{
    kvg_riak_term_put(out, (kvg_riak_term){KVG_RIAK_REAL, kvg_bytes_of(&real, sizeof real)});
}

void kvg_riak_term_put_pair(kvg_buffer *out, kvg_riak_term first, kvg_riak_term second)
{
    const size_t start = kvg_riak_term_begin(out, KVG_RIAK_TUPLE);
    kvg_riak_term_put(out, first);
    kvg_riak_term_put(out, second);
    kvg_riak_term_end(out, start);
}

bool kvg_riak_term_finish(const kvg_buffer *written, kvg_riak_term *out, kvg_error *err)
{
    kvg_bytes run;
    *out = (kvg_riak_term){0};
    if (!kvg_buffer_finish(written, &run, err))
        return false;
    kvg_riak_term_next(&run, out);
    return true;
}

/* ---- Targets ---- */

static bool read_text(kvg_riak_term term, kvg_bytes *out)
{
    *out = term.body;
    return term.kind == KVG_RIAK_BINARY;
}

bool kvg_riak_target_read_bucket(kvg_riak_term term, kvg_riak_target *out)
{
    kvg_riak_term names[2];
    if (kvg_riak_term_split(term, names, 2) == 2)
        return read_text(names[0], &out->type) && read_text(names[1], &out->bucket);
    return read_text(term, &out->bucket);
}

bool kvg_riak_target_read(kvg_riak_term term, kvg_riak_target *out)
{
    enum { BUCKET, KEY, DATA, TYPE, PARTS };
    kvg_riak_term parts[PARTS];
    size_t count = kvg_riak_term_split(term, parts, PARTS);
    *out = (kvg_riak_target){.data = parts[DATA]};
    if (term.kind == KVG_RIAK_TUPLE && count == 2 && parts[0].kind == KVG_RIAK_TUPLE) {
        out->data = parts[1];
        count = kvg_riak_term_split(parts[0], parts, PARTS);
    }
    if (out->data.kind == KVG_RIAK_ATOM && kvg_riak_term_is(out->data, "undefined"))
        out->data = (kvg_riak_term){0};
    return count <= (term.kind == KVG_RIAK_LIST ? PARTS : 2) &&
           kvg_riak_target_read_bucket(parts[BUCKET], out) && read_text(parts[KEY], &out->key) &&
           (count <= TYPE || read_text(parts[TYPE], &out->type));
}

void kvg_riak_target_put_tuple(kvg_buffer *out, const kvg_riak_target *target)
{
    const bool wrapped = target->type.size > 0 || target->data.kind != KVG_RIAK_NO_TERM;
    const size_t outer = wrapped ? kvg_riak_term_begin(out, KVG_RIAK_TUPLE) : 0;
    const size_t inner = kvg_riak_term_begin(out, KVG_RIAK_TUPLE);
    if (target->type.size > 0)
        kvg_riak_term_put_pair(out, kvg_riak_text_of(target->type),
                               kvg_riak_text_of(target->bucket));
    else
        kvg_riak_term_put(out, kvg_riak_text_of(target->bucket));
    kvg_riak_term_put(out, kvg_riak_text_of(target->key));
    kvg_riak_term_end(out, inner);
    if (!wrapped)
        return;
    kvg_riak_term_put(out, target->data.kind != KVG_RIAK_NO_TERM ? target->data
                                                                 : KVG_RIAK_ATOM_OF("undefined"));
    kvg_riak_term_end(out, outer);
}

void kvg_riak_target_put_list(kvg_buffer *out, const kvg_riak_target *target)
{
    const size_t start = kvg_riak_term_begin(out, KVG_RIAK_LIST);
    kvg_riak_term_put(out, kvg_riak_text_of(target->bucket));
    kvg_riak_term_put(out, kvg_riak_text_of(target->key));
    if (target->data.kind != KVG_RIAK_NO_TERM)
        kvg_riak_term_put(out, target->data);
    else if (target->type.size > 0)
        kvg_riak_term_put(out, KVG_RIAK_ATOM_OF("null"));
    if (target->type.size > 0)
        kvg_riak_term_put(out, kvg_riak_text_of(target->type));
    kvg_riak_term_end(out, start);
}
