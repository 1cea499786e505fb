#include "cli/proxy/owner.h"

#include "channel/socket.h"

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>

/* What the kernel reports for a user whom our user namespace does not map, unless told otherwise.
 */
#define DEFAULT_OVERFLOW_UID 65534

/* The client's socket, as seen from its own side. */
static struct inet_diag_sockid id_of(const struct client_ends *ends)
{
	struct inet_diag_sockid id = {
		.idiag_sport = htons(address_port(&ends->from)),
		.idiag_dport = htons(address_port(&ends->to)),
		.idiag_cookie = { INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE },
	};

	if (ends->from.any.sa_family == AF_INET) {
		id.idiag_src[0] = ends->from.v4.sin_addr.s_addr;
		id.idiag_dst[0] = ends->to.v4.sin_addr.s_addr;
	} else {
		memcpy(id.idiag_src, &ends->from.v6.sin6_addr, sizeof id.idiag_src);
		memcpy(id.idiag_dst, &ends->to.v6.sin6_addr, sizeof id.idiag_dst);
		id.idiag_if = ends->from.v6.sin6_scope_id;
	}
	return id;
}

/* See sock_diag(7). The kernel has answered by the time that send() returns. Sets errno. */
static bool describe_socket(const struct client_ends *ends, struct inet_diag_msg *ret)
{
	struct {
		struct nlmsghdr header;
		struct inet_diag_req_v2 body;
	} question = {
		.header.nlmsg_len = sizeof question,
		.header.nlmsg_type = SOCK_DIAG_BY_FAMILY,
		.header.nlmsg_flags = NLM_F_REQUEST,
		.body.sdiag_family = (uint8_t)ends->from.any.sa_family,
		.body.sdiag_protocol = IPPROTO_TCP,
		.body.id = id_of(ends),
	};
	struct {
		struct nlmsghdr header;
		union {
			struct inet_diag_msg socket;
			int negative_errno;
		};
	} answer = { .header.nlmsg_type = NLMSG_NOOP };
	AUTO_CLOSE int kernel = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);

	if (kernel < 0 || send(kernel, &question, sizeof question, 0) < 0 ||
	    recv(kernel, &answer, sizeof answer, MSG_DONTWAIT) < 0)
		return false;
	if (answer.header.nlmsg_type != SOCK_DIAG_BY_FAMILY) {
		errno = answer.header.nlmsg_type == NLMSG_ERROR ? -answer.negative_errno : EPROTO;
		return false;
	}
	*ret = answer.socket;
	return true;
}

/*
 * Where no connection has the client's addresses, the kernel describes a listener on its port. A
 * socket that is only connecting, or that we find after a reset, has reused those addresses.
 */
static bool is_the_clients(const struct inet_diag_msg *found, int client)
{
	struct address peer = { .size = sizeof peer.local };

	if (found->idiag_state != TCP_ESTABLISHED && found->idiag_state != TCP_FIN_WAIT1 &&
	    found->idiag_state != TCP_FIN_WAIT2)
		return false;
	return getpeername(client, &peer.any, &peer.size) == 0;
}

static bool find_tcp_owner(int client, const struct client_ends *ends, uid_t *ret,
                           struct error *error)
{
	struct inet_diag_msg found;
	bool described = describe_socket(ends, &found);

	if (!described && errno != ENOENT)
		return fail_errno(error, "cannot ask the kernel over AF_NETLINK");
	if (!described || !is_the_clients(&found, client))
		return fail(error, TLSSEP_STATUS_DENIED, "it has no open socket on this machine");
	/* For such a socket the kernel may report user 0. */
	if (found.idiag_inode == 0)
		return fail(error, TLSSEP_STATUS_DENIED, "it has already closed its socket");
	*ret = found.idiag_uid;
	return true;
}

/* Gives the number at this place in a file of numbers, counting from 0, or else the fallback. */
static unsigned long read_number(const char *path, int place, unsigned long fallback)
{
	AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
	char text[64] = "", *rest = text;
	unsigned long number = fallback;

	if (fd < 0 || read(fd, text, sizeof text - 1) <= 0)
		return fallback;
	for (int i = 0; i <= place; i++)
		number = strtoul(rest, &rest, 10);
	return number;
}

/* Inside a user namespace, one number stands for all the users outside it. */
static bool is_ambiguous(uid_t user)
{
	if (user != read_number("/proc/sys/kernel/overflowuid", 0, DEFAULT_OVERFLOW_UID))
		return false;
	unsigned long users_mapped = read_number("/proc/self/uid_map", 2, UINT32_MAX);
	return users_mapped != UINT32_MAX;
}

bool find_owner(int client, const struct client_ends *ends, uid_t *ret, struct error *error)
{
	struct ucred peer;

	if (ends->to.any.sa_family != AF_UNIX) {
		if (!find_tcp_owner(client, ends, &peer.uid, error))
			return false;
	} else if (!socket_peer(client, &peer)) {
		return fail_errno(error, "cannot ask the kernel");
	}
	if (is_ambiguous(peer.uid))
		return fail(error, TLSSEP_STATUS_DENIED, "it may be outside our user namespace");
	*ret = peer.uid;
	return true;
}
