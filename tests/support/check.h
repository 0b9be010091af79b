/* check.h: cmocka, with the assertions that kvgate's tests share. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdlib.h>

#include "gateway/base/bytes.h"
#include "gateway/base/error.h"

/* Like assert_true, but the analyzer knows that it does not return. */
#define require(condition)                                                                         \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fail_msg("%s", #condition);                                                            \
            abort();                                                                               \
        }                                                                                          \
    } while (0)

/* `call` names `&err` as its kvg_error. */
#define assert_ok(call)                                                                            \
    do {                                                                                           \
        kvg_error err = {0};                                                                       \
        if (!(call)) {                                                                             \
            fail_msg("%s: %s", #call, err.message);                                                \
            abort();                                                                               \
        }                                                                                          \
    } while (0)

/* `call` must fail with `wanted`, and a message that holds `text`. */
#define assert_fails(call, wanted, text)                                                           \
    do {                                                                                           \
        kvg_error err = {0};                                                                       \
        if (call)                                                                                  \
            fail_msg("%s did not fail", #call);                                                    \
        if (err.code != (wanted) || strstr(err.message, text) == NULL)                             \
            fail_msg("%s: code %d, \"%s\"", #call, err.code, err.message);                         \
    } while (0)

#define assert_bytes_equal(actual, expected)                                                       \
    do {                                                                                           \
        const kvg_bytes actual_ = (actual), expected_ = (expected);                                \
        assert_int_equal(actual_.size, expected_.size);                                            \
        if (!kvg_bytes_equal(actual_, expected_))                                                  \
            assert_memory_equal(actual_.data, expected_.data, actual_.size);                       \
    } while (0)
