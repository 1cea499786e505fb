/*
 * The calls that write. Nearly every write passes after a look at its first byte and at its
 * descriptor's route, with no lock and no system call.
 */
#include "channel/socket.h"
#include "preload/guard/exempt.h"
#include "preload/guard/fallback.h"
#include "preload/guard/hello.h"
#include "preload/guard/libc.h"
#include "preload/guard/self.h"
#include "preload/preload.h"

#include <limits.h>
#include <string.h>

static void gather(const struct iovec *parts, size_t count, struct outgoing *ret)
{
	*ret = (struct outgoing){ .size = 0 };
	for (size_t i = 0; i < count; i++) {
		const uint8_t *data = parts[i].iov_base;
		size_t size = parts[i].iov_len;
		size_t for_head = MIN(size, sizeof ret->head - ret->head_size);
		size_t for_tail = MIN(size, sizeof ret->tail);

		if (!data)
			continue;
		memcpy(ret->head + ret->head_size, data, for_head);
		ret->head_size += for_head;
		memmove(ret->tail, ret->tail + for_tail, sizeof ret->tail - for_tail);
		memcpy(ret->tail + sizeof ret->tail - for_tail, data + size - for_tail, for_tail);
		ret->size += size;
	}
}

static void explain_foreign(void)
{
	complain("stopped a TLS handshake that the policy cannot judge: %s has TLS code of its "
	         "own; " EXEMPT_ADVICE,
	         self_path(), self_path());
}

static bool permits_stream_hello(int fd, const struct outgoing *outgoing)
{
	struct route *route = fallback_begin_tls(fd);

	/* A file or a pipe may hold anything. */
	if (!route)
		return socket_option(fd, SO_TYPE) < 0;
	if (hello_is_ours(outgoing, (struct socket_id){ fd, route->inode }) || self_is_exempt())
		return true;
	explain_foreign();
	fallback_forbid("", fd, route);
	return false;
}

static bool permits_datagram_hello(int fd)
{
	if (socket_option(fd, SO_TYPE) != SOCK_DGRAM || self_is_exempt())
		return true;
	explain_foreign();
	return false;
}

/* It is kept out of line, so that the common case does not pay for its stack frame. */
__attribute__((noinline)) static bool examine(int fd, struct route *unsettled,
                                              const struct iovec *parts, size_t count)
{
	struct outgoing outgoing;
	int saved = errno;
	bool permitted = true;

	gather(parts, count, &outgoing);
	if (unsettled)
		permitted = fallback_permits(fd, unsettled, &outgoing);
	if (permitted && hello_in_stream(&outgoing))
		permitted = permits_stream_hello(fd, &outgoing);
	if (permitted && hello_in_datagram(&outgoing))
		permitted = permits_datagram_hello(fd);
	errno = permitted ? saved : ECONNABORTED;
	return permitted;
}

enum action {
	ACTION_WRITE,
	ACTION_FAIL,    /* errno is set */
	ACTION_NOTHING, /* the write was the empty one of peer_find_socket() */
	ACTION_ONE,     /* it was the byte of peer_find_socket_with_a_byte(), which we drop */
};

static enum action decide(int fd, const struct iovec *parts, size_t count)
{
	/* The kernel will refuse these. */
	if (count > IOV_MAX || (count > 0 && !parts))
		return ACTION_WRITE;

	while (count > 0 && parts->iov_len == 0) {
		parts++;
		count--;
	}
	if (count == 0 && peer_finding_socket()) {
		peer_found_socket(fd);
		return ACTION_NOTHING;
	}
	if (count == 1 && parts->iov_len == 1 && peer_is_probe(parts->iov_base)) {
		peer_found_socket(fd);
		return ACTION_ONE;
	}
	if (count == 0 || !parts->iov_base)
		return ACTION_WRITE;

	size_t largest_size = count == 1 ? parts->iov_len : SIZE_MAX;
	struct route *unsettled = route_unsettled(fd);
	if (!unsettled && !hello_may_begin(*(const uint8_t *)parts->iov_base, largest_size))
		return ACTION_WRITE;
	return examine(fd, unsettled, parts, count) ? ACTION_WRITE : ACTION_FAIL;
}

static enum action decide_for_buffer(int fd, const void *data, size_t size)
{
	struct iovec part = { (void *)data, size };

	return decide(fd, &part, 1);
}

/* What a hook returns when it does not write. */
static int result_of(enum action action)
{
	if (action == ACTION_FAIL)
		return -1;
	return action == ACTION_ONE ? 1 : 0;
}

HOOK ssize_t write(int fd, const void *data, size_t size)
{
	enum action action = decide_for_buffer(fd, data, size);

	if (action != ACTION_WRITE)
		return result_of(action);
	return libc()->write(fd, data, size);
}

HOOK ssize_t send(int fd, const void *data, size_t size, int flags)
{
	enum action action = decide_for_buffer(fd, data, size);

	if (action != ACTION_WRITE)
		return result_of(action);
	return libc()->send(fd, data, size, flags);
}

HOOK ssize_t sendto(int fd, const void *data, size_t size, int flags, __CONST_SOCKADDR_ARG address,
                    socklen_t address_size)
{
	enum action action = decide_for_buffer(fd, data, size);

	if (action != ACTION_WRITE)
		return result_of(action);
	return libc()->sendto(fd, data, size, flags, address, address_size);
}

HOOK ssize_t writev(int fd, const struct iovec *parts, int count)
{
	enum action action = decide(fd, parts, (size_t)count);

	if (action != ACTION_WRITE)
		return result_of(action);
	return libc()->writev(fd, parts, count);
}

HOOK ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
	enum action action = ACTION_WRITE;

	if (message)
		action = decide(fd, message->msg_iov, message->msg_iovlen);
	if (action != ACTION_WRITE)
		return result_of(action);
	return libc()->sendmsg(fd, message, flags);
}

HOOK int sendmmsg(int fd, struct mmsghdr *messages, unsigned int count, int flags)
{
	for (unsigned int i = 0; messages && i < count; i++) {
		const struct msghdr *message = &messages[i].msg_hdr;
		enum action action = decide(fd, message->msg_iov, message->msg_iovlen);

		if (action != ACTION_WRITE)
			return result_of(action);
	}
	return libc()->sendmmsg(fd, messages, count, flags);
}
