#include "channel/dialer.h"

#include "channel/socket.h"

#include <poll.h>

/* In milliseconds. */
#define PATIENCE 2000  /* with one address, while there is another to try */
#define RETRY_AFTER 20 /* a full backlog, which a UNIX socket gives no way to wait on */

struct dialer dialer_new(const struct addresses *addresses, int64_t deadline)
{
	return (struct dialer){
		.socket = -1,
		.addresses = addresses,
		.first_silent = addresses->count,
		.deadline = deadline,
	};
}

/* These two give 0 once connected, EINPROGRESS while that is open, or the cause of a failure. */

static int begin_attempt(struct dialer *dialer)
{
	const struct address *address = &dialer->addresses->item[dialer->current];
	bool has_another = !dialer->last_try && dialer->current + 1 < dialer->addresses->count;

	dialer->wake = dialer->deadline;
	if (has_another)
		dialer->wake = now_ms() + MIN(PATIENCE, (dialer->deadline - now_ms()) / 2);

	dialer->socket = above_stdio(
		socket(address->any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
	if (dialer->socket < 0)
		return errno;
	if (address->any.sa_family != AF_UNIX)
		socket_keep_alive(dialer->socket);
	if (connect(dialer->socket, &address->any, address->size) == 0)
		return 0;
	if (errno != EAGAIN || address->any.sa_family != AF_UNIX)
		return errno;

	close_fd(&dialer->socket);
	dialer->wake = MIN(deadline_in(RETRY_AFTER), dialer->deadline);
	return now_ms() < dialer->deadline ? EINPROGRESS : ETIMEDOUT;
}

static int check_attempt(const struct dialer *dialer)
{
	struct pollfd outcome = { .fd = dialer->socket, .events = POLLOUT };

	if (poll(&outcome, 1, 0) > 0)
		return socket_option(dialer->socket, SO_ERROR);
	return now_ms() < dialer->wake ? EINPROGRESS : ETIMEDOUT;
}

/* After a failure: chooses the address to try next, if there is one and time is left. */
static bool move_on(struct dialer *dialer)
{
	size_t count = dialer->addresses->count;

	if (dialer->last_try || now_ms() >= dialer->deadline)
		return false;
	if (dialer->current + 1 < count) {
		if (dialer->cause == ETIMEDOUT)
			dialer->first_silent = MIN(dialer->first_silent, dialer->current);
		dialer->current++;
		return true;
	}
	dialer->last_try = true;
	dialer->current = dialer->first_silent;
	return dialer->current < count;
}

enum dial dialer_step(struct dialer *dialer)
{
	for (;;) {
		int result = EINPROGRESS;

		if (dialer->socket < 0)
			result = begin_attempt(dialer);
		/* On loopback, even an attempt that has only just begun is often over. */
		if (result == EINPROGRESS && dialer->socket >= 0)
			result = check_attempt(dialer);
		if (result == 0)
			return DIAL_CONNECTED;
		if (result == EINPROGRESS)
			return DIAL_PENDING;

		close_fd(&dialer->socket);
		dialer->cause = result;
		if (!move_on(dialer))
			return DIAL_FAILED;
	}
}
