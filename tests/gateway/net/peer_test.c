/* Outgoing connections, to a server that the test plays on its own fiber. */
#include "gateway/net/peer.h"

#include <poll.h>
#include <unistd.h>

#include "tests/support/on_fiber.h"

typedef struct {
    kvg_peer peer;
    kvg_buffer heard;
    bool failed;
} client;

static void received(kvg_peer *peer, kvg_bytes bytes)
{
    kvg_buffer_put(&((client *)peer)->heard, bytes);
}

static void drained(kvg_peer *peer)
{
}

static void failed(kvg_peer *peer, const kvg_error *why)
{
    ((client *)peer)->failed = true;
}

static void refuse_then_send(void *argument)
{
    static const kvg_peer_handler HANDLER = {received, drained, failed};
    client *self = argument;
    kvg_address *address = &self->peer.address;
    const int listening = socket(AF_INET, SOCK_STREAM, 0);
    assert_ok(kvg_address_parse("127.0.0.1:0", address, &err));
    require(bind(listening, (struct sockaddr *)&address->socket, address->size) == 0 &&
            listen(listening, 1) == 0);
    assert_ok(kvg_address_of_socket(listening, address, &err));
    assert_ok(kvg_peer_open(&self->peer, &HANDLER, &err));
    while (self->peer.state != KVG_PEER_OPEN)
        kvg_fiber_yield();

    const int server = accept(listening, NULL, NULL);
    require(write(server, "go away", 7) == 7 &&
            setsockopt(server, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0},
                       sizeof(struct linger)) == 0);
    close(server);
    close(listening);
    require(poll(&(struct pollfd){.fd = self->peer.io.fd}, 1, -1) == 1);

    kvg_buffer_put(&self->peer.output, KVG_LITERAL("hello"));
    kvg_peer_send(&self->peer);
    while (!self->failed)
        kvg_fiber_yield();
}

static void a_refusal_is_heard_though_a_send_fails_first(void **state)
{
    kvg_gate gate = KVG_GATE_INITIALIZER;
    kvg_loop *loop;
    client self = {0};
    assert_ok(kvg_loop_open("test", &gate, &loop, &err));
    on_fiber(loop, refuse_then_send, &self);
    kvg_loop_close(loop);
    assert_true(kvg_bytes_equal(kvg_buffer_bytes(&self.heard), KVG_LITERAL("go away")));
    kvg_buffer_free(&self.heard);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_refusal_is_heard_though_a_send_fails_first),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
