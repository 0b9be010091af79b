#include <errno.h>
#include <netdb.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>

#include "gateway/net/listener.h"

static void spell(kvg_address *address)
{
    char host[INET6_ADDRSTRLEN] = "?";
    getnameinfo((const struct sockaddr *)&address->socket, address->size, host, sizeof host, NULL,
                0, NI_NUMERICHOST);
    const bool six = address->socket.ss_family == AF_INET6;
    snprintf(address->text, sizeof address->text, "%s%s%s:%u", six ? "[" : "", host, six ? "]" : "",
             kvg_address_port(address));
}

bool kvg_address_parse(const char *text, kvg_address *out, kvg_error *err)
{
    const char *colon = strrchr(text, ':');
    const char *port = colon == NULL ? text : colon + 1;
    if (*port == 0 || port[strspn(port, "0123456789")] != 0 || strtoul(port, NULL, 10) > UINT16_MAX)
        return kvg_fail(err, KVG_INVALID,
                        "'%s' is not an address: write HOST:PORT, with a port up to 65535", text);

    kvg_bytes named = colon == NULL ? KVG_LITERAL("127.0.0.1") : kvg_bytes_of(text, colon - text);
    if (named.size >= 2 && named.data[0] == '[' && named.data[named.size - 1] == ']')
        named = kvg_bytes_of(named.data + 1, named.size - 2);
    if (named.size == 0)
        return kvg_fail(err, KVG_INVALID,
                        "'%s' has no host: write 127.0.0.1:%s for this machine alone, or "
                        "0.0.0.0:%s for every network",
                        text, port, port);
    char host[NI_MAXHOST];
    snprintf(host, sizeof host, "%.*s", KVG_PRINT(named));

    struct addrinfo *found;
    const int failure = getaddrinfo(
        host, port, &(struct addrinfo){.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM},
        &found);
    if (failure != 0)
        return kvg_fail(err, KVG_INVALID, "cannot resolve '%s': %s", host, gai_strerror(failure));
    /* Some clients of these protocols speak only IPv4, so a name such as localhost prefers it. */
    const struct addrinfo *chosen = found;
    while (chosen->ai_family != AF_INET && chosen->ai_next != NULL)
        chosen = chosen->ai_next;
    *out = (kvg_address){.size = chosen->ai_addrlen};
    memcpy(&out->socket, chosen->ai_addr, chosen->ai_addrlen);
    freeaddrinfo(found);
    spell(out);
    return true;
}

bool kvg_address_of_socket(int fd, kvg_address *out, kvg_error *err)
{
    *out = (kvg_address){.size = sizeof out->socket};
    if (getsockname(fd, (struct sockaddr *)&out->socket, &out->size) != 0)
        return kvg_fail_system(err, errno, "cannot read a socket's address");
    spell(out);
    return true;
}

void kvg_address_of_peer(int fd, kvg_address *out)
{
    *out = (kvg_address){.size = sizeof out->socket};
    if (getpeername(fd, (struct sockaddr *)&out->socket, &out->size) == 0 &&
        out->socket.ss_family != AF_UNIX)
        spell(out);
}

bool kvg_address_is_loopback(const kvg_address *address)
{
    if (address->socket.ss_family == AF_INET6)
        return IN6_IS_ADDR_LOOPBACK(&((const struct sockaddr_in6 *)&address->socket)->sin6_addr);
    const struct sockaddr_in *four = (const struct sockaddr_in *)&address->socket;
    return ntohl(four->sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
}

uint16_t kvg_address_port(const kvg_address *address)
{
    return ntohs(address->socket.ss_family == AF_INET6
                     ? ((const struct sockaddr_in6 *)&address->socket)->sin6_port
                     : ((const struct sockaddr_in *)&address->socket)->sin_port);
}
