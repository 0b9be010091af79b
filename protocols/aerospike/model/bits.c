/* bits.c: operations on a blob as a string of bits. An offset below zero counts from the end. */
#include "protocols/aerospike/model/bit_field.h"
#include "protocols/aerospike/model/outcome.h"

enum { RESIZE, INSERT, REMOVE, SET, OR, XOR, AND, NOT, LEFT, RIGHT, ADD, SUBTRACT, SET_INTEGER };
enum { GET = 50, COUNT, FIND_FIRST, FIND_LAST, GET_INTEGER };

enum { PARTIAL = 8 }; /* A write that runs past the end is cut there. */
enum { FROM_FRONT = 1, ONLY_GROW = 2, ONLY_SHRINK = 4 };
enum { SIGNED = 1, SATURATE = 2, WRAP = 4 };
enum { WORD_BITS = 64, WORK_PER_BYTE = 8 };

/* A letter for each argument, a capital if it is required: Offset, Size, Bytes, Number, Truth,
 * write Flags and Mode. */
static const char *const SIGNATURES[] = {
    [RESIZE] = "Sfm",       [INSERT] = "OBf",      [REMOVE] = "OSf", [SET] = "OSBf",
    [OR] = "OSBf",          [XOR] = "OSBf",        [AND] = "OSBf",   [NOT] = "OSf",
    [LEFT] = "OSNf",        [RIGHT] = "OSNf",      [ADD] = "OSNfm",  [SUBTRACT] = "OSNfm",
    [SET_INTEGER] = "OSNf", [GET] = "OS",          [COUNT] = "OS",   [FIND_FIRST] = "OST",
    [FIND_LAST] = "OST",    [GET_INTEGER] = "OSm",
};

typedef struct {
    uint64_t code;
    int64_t offset;
    uint64_t size; /* Like the offset, in bytes for the first three codes and otherwise in bits. */
    uint64_t number, flags, mode;
    kvg_bytes bytes;

    kvg_bytes blob;
    kvg_buffer made; /* The new value, or the result. */
} call;

/* ---- The request ---- */

static bool read_argument(kvg_bytes *in, char letter, call *c)
{
    kvg_as_item item;
    if (!kvg_as_next(in, &item))
        return false;
    if (letter == 'b') {
        c->bytes = item.bytes;
        return kvg_as_is_blob(item.type);
    }
    if (letter == 't') {
        c->number = item.type == KVG_AS_BOOLEAN && item.boolean;
        return item.type == KVG_AS_BOOLEAN;
    }
    if (letter == 'o')
        c->offset = item.integer;
    else
        *(letter == 's'   ? &c->size
          : letter == 'n' ? &c->number
          : letter == 'f' ? &c->flags
                          : &c->mode) = (uint64_t)item.integer;
    return item.type == KVG_AS_INTEGER;
}

static bool arguments_agree(const call *c)
{
    const uint64_t code = c->code;
    const bool takes_word = (code >= ADD && code <= SET_INTEGER) || code == GET_INTEGER;
    const bool takes_bits = code >= SET && code <= AND;
    return c->size <= (takes_word ? WORD_BITS : UINT32_MAX) && (code <= INSERT || c->size > 0) &&
           c->offset >= INT32_MIN && c->offset <= INT32_MAX &&
           (!takes_bits || c->size <= 8 * c->bytes.size) &&
           (code <= INSERT || !(c->flags & KVG_AS_ONLY_CREATE)) &&
           (~c->flags & (KVG_AS_ONLY_CREATE | KVG_AS_ONLY_UPDATE)) != 0 &&
           (~c->mode & (ONLY_GROW | ONLY_SHRINK)) != 0 &&
           ((code != LEFT && code != RIGHT) || c->number <= UINT32_MAX);
}

static bool read_request(kvg_bytes in, call *c, kvg_error *err)
{
    enum { LOWER_CASE = 'a' - 'A' };
    if (!kvg_as_read_code(&in, &c->code, err))
        return false;
    const char *letter = c->code < KVG_COUNT(SIGNATURES) ? SIGNATURES[c->code] : NULL;
    if (letter == NULL)
        return kvg_fail(err, KVG_INVALID, "no bit operation has that code");
    bool valid = true;
    for (; valid && *letter != '\0' && in.size > 0; letter++)
        valid = read_argument(&in, (char)(*letter | LOWER_CASE), c);
    return (valid && in.size == 0 && (*letter == '\0' || *letter & LOWER_CASE) &&
            arguments_agree(c)) ||
           kvg_fail(err, KVG_INVALID, "wrong arguments for the bit operation %u",
                    (unsigned)c->code);
}

static bool locate_start(call *c, size_t total, kvg_error *err)
{
    if (c->offset < 0)
        c->offset += (int64_t)total;
    return c->offset >= 0 ||
           kvg_fail_protocol(err, KVG_AS_PARAMETER, "the offset lies before the blob");
}

/* Makes the offset and size name a run that lies within `total` units. */
static bool locate(call *c, size_t total, kvg_as_result past_the_end, kvg_error *err)
{
    if (!locate_start(c, total, err))
        return false;
    const size_t left = total - KVG_MIN((size_t)c->offset, total);
    if (c->flags & PARTIAL && left > 0)
        c->size = KVG_MIN(c->size, left);
    return c->size <= left || kvg_fail_protocol(err, past_the_end, "the run ends past the blob");
}

/* ---- Runs of bits ---- */

static unsigned word_width(size_t done, size_t total)
{
    return (unsigned)KVG_MIN(total - done, (size_t)WORD_BITS);
}

/* Combines `count` bits of `from`, or zeros if that is NULL, into `to`, as the code says. */
static void mix(uint64_t code, uint8_t *to, size_t to_at, const uint8_t *from, size_t from_at,
                size_t count)
{
    for (size_t done = 0; done < count; done += WORD_BITS) {
        const unsigned width = word_width(done, count);
        const uint64_t old = code != SET ? kvg_as_bits_get(to, to_at + done, width) : 0;
        const uint64_t given = from != NULL ? kvg_as_bits_get(from, from_at + done, width) : 0;
        kvg_as_bits_put(to, to_at + done, width,
                        code == NOT   ? ~old
                        : code == AND ? old & given
                        : code == XOR ? old ^ given
                                      : old | given);
    }
}

static __int128 as_number(const call *c, uint64_t bits)
{
    const __int128 span = (__int128)1 << c->size, value = bits & (span - 1);
    return c->mode & SIGNED && value >= span / 2 ? value - span : value;
}

static __int128 number_there(const call *c)
{
    return as_number(c, kvg_as_bits_get(c->blob.data, (size_t)c->offset, (unsigned)c->size));
}

/* Starts c->made as a blob of zeros, and returns them. */
static uint8_t *make_blob(call *c, size_t size, kvg_error *err)
{
    enum { LARGEST_HEAD_BYTES = 6 };
    if (!kvg_as_check_size(size, err))
        return NULL;
    kvg_buffer_reserve(&c->made, LARGEST_HEAD_BYTES + size);
    kvg_as_put_string_head(&c->made, KVG_AS_BLOB, size);
    uint8_t *bytes = kvg_buffer_extend(&c->made, size);
    if (bytes != NULL)
        return memset(bytes, 0, size);
    kvg_fail_memory(err);
    return NULL;
}

/* ---- Reads ---- */

static int64_t find_bit(const call *c)
{
    for (size_t done = 0; done < c->size; done += WORD_BITS) {
        const unsigned width = word_width(done, c->size);
        const size_t at = c->code == FIND_FIRST ? done : c->size - done - width;
        const uint64_t word = kvg_as_bits_get(c->blob.data, (size_t)c->offset + at, width);
        const uint64_t hits = c->number ? word : ~word & kvg_as_low_bits(width);
        if (hits != 0)
            return (int64_t)(at + width) - 1 -
                   (c->code == FIND_FIRST ? 63 - __builtin_clzll(hits) : __builtin_ctzll(hits));
    }
    return -1;
}

static int64_t count_bits(const call *c)
{
    int64_t count = 0;
    for (size_t done = 0; done < c->size; done += WORD_BITS)
        count += __builtin_popcountll(
            kvg_as_bits_get(c->blob.data, (size_t)c->offset + done, word_width(done, c->size)));
    return count;
}

static bool read_bits(call *c, kvg_error *err)
{
    if (!locate(c, 8 * c->blob.size, KVG_AS_NOT_APPLICABLE, err))
        return false;
    if (c->code != GET) {
        kvg_mp_put_int(&c->made, c->code == COUNT         ? count_bits(c)
                                 : c->code == GET_INTEGER ? (int64_t)number_there(c)
                                                          : find_bit(c));
        return true;
    }
    uint8_t *bytes = make_blob(c, (c->size + 7) / 8, err);
    if (bytes != NULL)
        mix(SET, bytes, 0, c->blob.data, (size_t)c->offset, c->size);
    return bytes != NULL;
}

/* ---- Writes. What they refuse with KVG_PROTOCOL, the flags may have skipped instead. ---- */

static bool resize(call *c, kvg_error *err)
{
    const size_t old = c->blob.size, kept = KVG_MIN(old, c->size);
    if ((c->mode & ONLY_GROW && c->size < old) || (c->mode & ONLY_SHRINK && c->size > old))
        return kvg_fail_protocol(err, KVG_AS_PARAMETER, "the flags forbid that change of size");
    uint8_t *bytes = make_blob(c, c->size, err);
    if (bytes != NULL && c->mode & FROM_FRONT)
        kvg_bytes_copy(bytes + c->size - kept, kvg_bytes_after(c->blob, old - kept));
    else if (bytes != NULL)
        kvg_bytes_copy(bytes, kvg_bytes_of(c->blob.data, kept));
    return bytes != NULL;
}

/* Puts c->bytes in place of the run. Zeros fill any gap before it. */
static bool splice(call *c, kvg_error *err)
{
    const size_t at = (size_t)c->offset, before = KVG_MIN(at, c->blob.size);
    const kvg_bytes after = kvg_bytes_after(c->blob, before + c->size);
    uint8_t *bytes = make_blob(c, at + c->bytes.size + after.size, err);
    if (bytes == NULL)
        return false;
    kvg_bytes_copy(bytes, kvg_bytes_of(c->blob.data, before));
    kvg_bytes_copy(kvg_bytes_copy(bytes + at, c->bytes), after);
    return true;
}

/* Replaces c->number with the sum or difference. */
static bool add(call *c, kvg_error *err)
{
    const __int128 span = (__int128)1 << c->size, least = c->mode & SIGNED ? -span / 2 : 0;
    /* A signed step may come as the run's own bits, such as 0xff for -1 in a byte. */
    const bool fits = c->size == WORD_BITS || c->number < span;
    const __int128 step = fits               ? as_number(c, c->number)
                          : c->mode & SIGNED ? (__int128)(int64_t)c->number
                                             : c->number;
    const __int128 sum = number_there(c) + (c->code == ADD ? step : -step);
    const __int128 nearest = KVG_MIN(KVG_MAX(sum, least), least + span - 1);
    c->number = (uint64_t)(c->mode & SATURATE ? nearest : sum);
    return sum == nearest || c->mode & (SATURATE | WRAP) ||
           kvg_fail_protocol(err, KVG_AS_NOT_APPLICABLE, "the number does not fit its bits");
}

static bool overwrite(call *c, kvg_error *err)
{
    if (!locate(c, 8 * c->blob.size, KVG_AS_NOT_APPLICABLE, err) ||
        ((c->code == ADD || c->code == SUBTRACT) && !add(c, err)))
        return false;
    uint8_t *bytes = make_blob(c, c->blob.size, err);
    if (bytes == NULL)
        return false;
    kvg_bytes_copy(bytes, c->blob);

    const size_t at = (size_t)c->offset;
    if (c->code <= NOT) {
        mix(c->code, bytes, at, c->bytes.data, 0, c->size);
    } else if (c->code <= RIGHT) {
        const size_t shift = KVG_MIN(c->number, c->size), kept = c->size - shift;
        const bool left = c->code == LEFT;
        mix(SET, bytes, left ? at : at + shift, c->blob.data, left ? at + shift : at, kept);
        mix(SET, bytes, left ? at + kept : at, NULL, 0, shift);
    } else {
        kvg_as_bits_put(bytes, at, (unsigned)c->size, c->number);
    }
    return true;
}

static bool write_bits(call *c, bool exists, kvg_error *err)
{
    if (!kvg_as_check_bin_flags(c->flags | (c->code > INSERT ? KVG_AS_ONLY_UPDATE : 0), exists,
                                err))
        return false;
    switch (c->code) {
    case RESIZE:
        return resize(c, err);
    case INSERT:
        return locate_start(c, c->blob.size, err) && splice(c, err);
    case REMOVE:
        return locate(c, c->blob.size, KVG_AS_PARAMETER, err) && splice(c, err);
    default:
        return overwrite(c, err);
    }
}

bool kvg_as_bits_run(kvg_bytes request, bool may_modify, kvg_bytes value, kvg_arena *arena,
                     kvg_as_outcome *out, kvg_error *err)
{
    call c = {.made = kvg_buffer_in(arena)};
    *out = (kvg_as_outcome){0};
    if (!read_request(request, &c, err))
        return false;
    const bool reads = c.code >= GET, exists = value.size > 0;
    if (reads == may_modify)
        return kvg_fail(err, KVG_INVALID, "a bit operation was sent as the wrong kind of op");
    if (exists) {
        const kvg_as_item blob = kvg_as_peek(value);
        if (blob.type != KVG_AS_BLOB)
            return kvg_fail_protocol(err, KVG_AS_INCOMPATIBLE_TYPE, "the operation needs a blob");
        c.blob = blob.bytes;
    }

    if (reads ? exists && !read_bits(&c, err) : !write_bits(&c, exists, err))
        return err->code == KVG_PROTOCOL && c.flags & KVG_AS_NO_FAIL;
    out->work_bytes = c.made.size + c.size / 8 * WORK_PER_BYTE;
    return kvg_buffer_finish(&c.made, reads ? &out->result : &out->value, err);
}
