#include "protocols/fdb/client/dial.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    RECEIVE_BYTES = 64 * 1024,
    CONNECT_TIMEOUT_S = 2,
    GREETING_TIMEOUT_S = 5,
    /* A gateway whose machine has gone silent is given up after SILENCE_MS. */
    PROBE_INTERVAL_S = 3,
    SILENCE_MS = 15000,
};

static void set_number(int fd, int level, int option, int value)
{
    setsockopt(fd, level, option, &value, sizeof value);
}

static void set_timeout(int fd, int option, int seconds)
{
    const struct timeval timeout = {.tv_sec = seconds};
    setsockopt(fd, SOL_SOCKET, option, &timeout, sizeof timeout);
}

static int open_socket(const struct addrinfo *address)
{
    const int fd = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -1;
    set_timeout(fd, SO_SNDTIMEO, CONNECT_TIMEOUT_S);
    set_timeout(fd, SO_RCVTIMEO, GREETING_TIMEOUT_S);
    set_number(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    set_number(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
    set_number(fd, IPPROTO_TCP, TCP_KEEPIDLE, PROBE_INTERVAL_S);
    set_number(fd, IPPROTO_TCP, TCP_KEEPINTVL, PROBE_INTERVAL_S);
    set_number(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, SILENCE_MS);
    if (connect(fd, address->ai_addr, address->ai_addrlen) == 0)
        return fd;
    close(fd);
    return -1;
}

static bool send_hello(int fd, kvg_fdb_tls *tls, const kvg_fdb_hello *hello)
{
    kvg_buffer out = {0}, sealed = {0};
    const size_t start = kvg_fdb_frame_begin(&out, 0, KVG_FDB_HELLO);
    kvg_fdb_hello_put(&out, hello);
    kvg_fdb_frame_end(&out, start);
    const kvg_buffer *wire = tls != NULL ? &sealed : &out;
    const bool sent = !out.failed &&
                      (tls == NULL || kvg_fdb_tls_seal(tls, kvg_buffer_bytes(&out), &sealed)) &&
                      send(fd, wire->data, wire->size, MSG_NOSIGNAL) == (ssize_t)wire->size;
    kvg_buffer_free(&sealed);
    kvg_buffer_free(&out);
    return sent;
}

ssize_t kvg_fdb_receive(int fd, kvg_fdb_tls *tls, int flags, kvg_buffer *input)
{
    uint8_t sealed[RECEIVE_BYTES];
    uint8_t *room = tls != NULL ? sealed : kvg_buffer_reserve(input, RECEIVE_BYTES);
    if (room == NULL)
        return 0;
    const ssize_t got =
        recv(fd, room, tls != NULL ? sizeof sealed : input->capacity - input->size, flags);
    if (got > 0 && tls == NULL)
        input->size += (size_t)got;
    return got <= 0 || tls == NULL ||
                   kvg_fdb_tls_unseal(tls, kvg_bytes_of(room, (size_t)got), input)
               ? got
               : 0;
}

static bool receive_answer(int fd, kvg_fdb_tls *tls, kvg_buffer *received, kvg_fdb_answer *out)
{
    kvg_fdb_frame frame;
    kvg_fdb_framing framing = KVG_FDB_FRAME_PARTIAL;
    for (bool open = true; framing == KVG_FDB_FRAME_PARTIAL;) {
        if (!open) {
            *out = (kvg_fdb_answer){.refusal = tls != NULL ? kvg_fdb_tls_refusal(tls) : 0};
            return out->refusal != 0;
        }
        open = kvg_fdb_receive(fd, tls, 0, received) > 0;
        kvg_bytes in = kvg_buffer_bytes(received);
        framing = kvg_fdb_frame_next(&in, KVG_FDB_MAX_HELLO_BYTES, &frame);
    }
    /* Another kind of server may be there, or the socket may have connected to itself. */
    if (framing != KVG_FDB_FRAME_WHOLE || frame.id != 0 ||
        (frame.code == 0 ? frame.body.size != sizeof out->token
                         : frame.code < KVG_FDB_OPERATION_FAILED))
        return false;
    *out = (kvg_fdb_answer){.refusal = frame.code, .fd = fd, .tls = tls};
    if (frame.code == 0)
        kvg_bytes_copy(&out->token, frame.body);
    else if (frame.code == KVG_FDB_NOT_PRIMARY)
        snprintf(out->primary, sizeof out->primary, "%.*s", KVG_PRINT(frame.body));
    else
        kvg_fdb_explain(frame.code, "the gateway refuses: %.*s", KVG_PRINT(frame.body));
    return true;
}

static bool try_address(const kvg_fdb_address *named, const struct addrinfo *address,
                        const kvg_fdb_hello *hello, kvg_fdb_answer *out)
{
    const int fd = open_socket(address);
    if (fd < 0)
        return false;
    *out = (kvg_fdb_answer){0};
    kvg_fdb_tls *tls = named->tls ? kvg_fdb_tls_connect(fd, named->host, &out->refusal) : NULL;
    kvg_buffer received = {0};
    bool answered = out->refusal != 0;
    /* A gateway that has refused our certificate may close first, and its reason can still be read.
     */
    if (tls != NULL || !named->tls)
        answered =
            (send_hello(fd, tls, hello) || tls != NULL) && receive_answer(fd, tls, &received, out);
    kvg_buffer_free(&received);
    if (!answered || out->refusal != 0) {
        kvg_fdb_tls_close(tls);
        close(fd);
    }
    return answered && out->refusal != KVG_FDB_NOT_PRIMARY;
}

static bool try_name(const kvg_fdb_address *named, const kvg_fdb_hello *hello, kvg_fdb_answer *out)
{
    static const struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    *out = (kvg_fdb_answer){0};
    if (!named->tls && kvg_fdb_tls_is_required()) {
        out->refusal = kvg_fdb_explain(
            KVG_FDB_TLS_ERROR, "the application forbids plain connections, and %s lacks :tls",
            named->host);
        return true;
    }
    struct addrinfo *found;
    if (getaddrinfo(named->host, named->port, &hints, &found) != 0)
        return false;
    bool answered = false;
    for (const struct addrinfo *at = found; at != NULL && !answered && out->refusal == 0;
         at = at->ai_next)
        answered = try_address(named, at, hello, out);
    freeaddrinfo(found);
    return answered;
}

/* What went to the replica over TLS goes no other way. */
static bool try_primary(const kvg_fdb_address *replica, const char *primary,
                        const kvg_fdb_hello *hello, kvg_fdb_answer *out)
{
    kvg_arena arena = {0};
    kvg_error malformed;
    kvg_fdb_cluster named;
    const char *text = kvg_arena_printf(&arena, &malformed, "primary:@%s", primary);
    const bool answered =
        text != NULL && kvg_fdb_cluster_parse(kvg_text(text), &arena, &named, &malformed) &&
        named.addresses->tls >= replica->tls && try_name(named.addresses, hello, out);
    kvg_arena_free(&arena);
    return answered;
}

bool kvg_fdb_dial(const kvg_fdb_cluster *cluster, const kvg_fdb_hello *hello, kvg_fdb_answer *out)
{
    const kvg_fdb_address *replica = NULL;
    kvg_fdb_answer referral;
    for (size_t i = 0; i < cluster->address_count; i++) {
        if (try_name(&cluster->addresses[i], hello, out))
            return true;
        if (out->primary[0] != '\0') {
            replica = &cluster->addresses[i];
            referral = *out;
        }
    }
    return replica != NULL && try_primary(replica, referral.primary, hello, out);
}
