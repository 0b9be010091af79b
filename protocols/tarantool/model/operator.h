/* operator.h: one operation of an update: reading it, and what it makes of a field's value. */
#pragma once

#include "protocols/tarantool/model/space.h"

typedef struct {
    char symbol[2];      /* One of = ! # + - & | ^ : as a string. */
    int64_t field;       /* From 0, or back from the end if it is negative. */
    kvg_bytes name;      /* If the client named the field. */
    size_t path_start;   /* Where `name` goes on to something inside the field; 0 if it does not. */
    kvg_bytes argument;  /* The last, encoded. */
    kvg_mp_item operand; /* The same, decoded. */
    int64_t splice_offset, splice_size;
    bool on_double; /* The field is declared `double`. For the caller to set. */
} kvg_tnt_operation;

/* Reads the `number`th operation from well-formed `in`, checking all that needs no tuple. `space`
 * gives the fields' names, and may be NULL. */
bool kvg_tnt_read_operation(kvg_bytes *in, uint32_t number, uint32_t index_base,
                            const kvg_tnt_space *space, kvg_tnt_operation *out, kvg_error *err);

/* The new value of a field under + - & | ^ or :. */
bool kvg_tnt_compute(const kvg_tnt_operation *operation, kvg_bytes old, kvg_arena *arena,
                     kvg_bytes *out, kvg_error *err);

bool kvg_tnt_fail_no_field(const kvg_tnt_operation *operation, kvg_error *err);
bool kvg_tnt_fail_field(const kvg_tnt_operation *operation, const char *reason, kvg_error *err);
bool kvg_tnt_fail_path(const kvg_tnt_operation *operation, const kvg_tnt_path *path,
                       kvg_error *err);
