#include "gateway/backup/stream.h"

#include <sys/mman.h>
#include <unistd.h>

#include "tests/support/check.h"
#include "tests/support/random.h"

enum { MESSAGES = 6, LONGEST_BYTES = 300 };

static kvg_bytes payload_of(size_t number, uint8_t out[LONGEST_BYTES])
{
    const size_t size = number * 59 % LONGEST_BYTES;
    test_random_fill(&(test_random){number % 2}, out, size);
    return kvg_bytes_of(out, size);
}

/* `starts` gets where each message begins, and where the last ends. */
static kvg_buffer encode(size_t starts[MESSAGES + 1])
{
    kvg_stream stream = kvg_stream_on(-1, "it");
    uint8_t room[LONGEST_BYTES];
    for (size_t i = 0; i < MESSAGES; i++) {
        assert_ok(kvg_stream_put(&stream, KVG_MESSAGE_COMMITS, payload_of(i, room), &err));
        starts[i + 1] = stream.output.size;
    }
    kvg_buffer whole = {0};
    kvg_buffer_put(&whole, kvg_buffer_bytes(&stream.output));
    kvg_stream_close(&stream);
    return whole;
}

/* How many messages come before the failure, all of which must be the right ones. */
static size_t receive_all(kvg_bytes bytes, size_t most_bytes, kvg_code *ending)
{
    kvg_stream stream = kvg_stream_on(memfd_create("stream", 0), "it");
    require(pwrite(stream.fd, bytes.data, bytes.size, 0) == (ssize_t)bytes.size);
    stream.most_bytes = most_bytes;
    size_t count = 0;
    uint8_t room[LONGEST_BYTES];
    kvg_error err;
    for (kvg_message message; kvg_stream_receive(&stream, &message, &err); count++) {
        assert_int_equal(message.kind, KVG_MESSAGE_COMMITS);
        assert_bytes_equal(message.payload, payload_of(count, room));
    }
    *ending = err.code;
    kvg_stream_close(&stream);
    return count;
}

static size_t whole_messages_before(const size_t *starts, size_t at)
{
    size_t count = 0;
    while (count < MESSAGES && starts[count + 1] <= at)
        count++;
    return count;
}

static void a_flipped_bit_or_a_cut_anywhere_stops_it_there(void **state)
{
    size_t starts[MESSAGES + 1] = {0};
    kvg_buffer whole = encode(starts);
    kvg_code ending;
    assert_int_equal(receive_all(kvg_buffer_bytes(&whole), SIZE_MAX, &ending), MESSAGES);
    assert_int_equal(ending, KVG_ABSENT);
    for (size_t at = 0; at < whole.size; at++) {
        const size_t expected = whole_messages_before(starts, at);
        assert_int_equal(receive_all(kvg_bytes_of(whole.data, at), SIZE_MAX, &ending), expected);
        require(ending == KVG_CORRUPT || ending == KVG_ABSENT);
        whole.data[at] ^= (uint8_t)(1 << at % 8);
        assert_int_equal(receive_all(kvg_buffer_bytes(&whole), SIZE_MAX, &ending), expected);
        require(ending == KVG_CORRUPT || ending == KVG_UNSUPPORTED);
        whole.data[at] ^= (uint8_t)(1 << at % 8);
    }
    kvg_buffer_free(&whole);
}

static void a_lost_message_is_damage(void **state)
{
    size_t starts[MESSAGES + 1] = {0};
    kvg_buffer whole = encode(starts);
    memmove(whole.data + starts[2], whole.data + starts[3], whole.size - starts[3]);
    whole.size -= starts[3] - starts[2];
    kvg_code ending;
    assert_int_equal(receive_all(kvg_buffer_bytes(&whole), SIZE_MAX, &ending), 2);
    assert_int_equal(ending, KVG_CORRUPT);
    kvg_buffer_free(&whole);
}

static void a_message_past_the_limit_is_refused(void **state)
{
    size_t starts[MESSAGES + 1] = {0};
    kvg_buffer whole = encode(starts);
    kvg_code ending;
    assert_int_equal(receive_all(kvg_buffer_bytes(&whole), 100, &ending), 2);
    assert_int_equal(ending, KVG_TOO_LARGE);
    kvg_buffer_free(&whole);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_flipped_bit_or_a_cut_anywhere_stops_it_there),
        cmocka_unit_test(a_lost_message_is_damage),
        cmocka_unit_test(a_message_past_the_limit_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
