/* Who is at the other end of a connection on loopback, as the kernel tells for that end's socket.
 */
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include "gateway/replication/replication_internal.h"

static void put_end(const kvg_address *address, __be32 host[4], __be16 *port)
{
    const struct sockaddr_in6 *six = (const struct sockaddr_in6 *)&address->socket;
    if (address->socket.ss_family == AF_INET6)
        memcpy(host, &six->sin6_addr, sizeof six->sin6_addr);
    else
        host[0] = ((const struct sockaddr_in *)&address->socket)->sin_addr.s_addr;
    *port = htons(kvg_address_port(address));
}

bool kvg_peer_is_own_user(int fd)
{
    kvg_address own, peer;
    kvg_error it_has_gone;
    kvg_address_of_peer(fd, &peer);
    if (!kvg_address_of_socket(fd, &own, &it_has_gone))
        return false;
    struct {
        struct nlmsghdr head;
        struct inet_diag_req_v2 body;
    } question = {{.nlmsg_len = sizeof question,
                   .nlmsg_type = SOCK_DIAG_BY_FAMILY,
                   .nlmsg_flags = NLM_F_REQUEST},
                  {.sdiag_family = (uint8_t)own.socket.ss_family,
                   .sdiag_protocol = IPPROTO_TCP,
                   .id.idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}}};
    put_end(&peer, question.body.id.idiag_src, &question.body.id.idiag_sport);
    put_end(&own, question.body.id.idiag_dst, &question.body.id.idiag_dport);
    struct {
        struct nlmsghdr head;
        struct inet_diag_msg body;
    } answer;
    const int kernel = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
    if (kernel < 0)
        return false;
    const bool answered = send(kernel, &question, sizeof question, 0) == sizeof question &&
                          recv(kernel, &answer, sizeof answer, 0) == sizeof answer &&
                          answer.head.nlmsg_type == SOCK_DIAG_BY_FAMILY;
    close(kernel);
    /* A socket that its owner has closed counts as root's. */
    return answered && answer.body.idiag_state == TCP_ESTABLISHED &&
           (answer.body.idiag_uid == 0 || answer.body.idiag_uid == geteuid());
}
