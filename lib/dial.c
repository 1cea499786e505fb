/* From a host and a port to a verified connection. */
#include "lib/internal.h"

#include "channel/dialer.h"

#include <poll.h>

static tlssep_status_t status_of(int cause)
{
	if (cause == ETIMEDOUT)
		return TLSSEP_STATUS_TIMEOUT;
	if (cause == EMFILE || cause == ENFILE || cause == ENOMEM || cause == ENOBUFS)
		return TLSSEP_STATUS_LIMIT;
	return TLSSEP_STATUS_NETWORK;
}

/* Returns a connected socket, or -1. */
static int reach(const struct host *host, const struct addresses *addresses, int64_t deadline)
{
	struct dialer dialer = dialer_new(addresses, deadline);
	enum dial state = dialer_step(&dialer);

	while (state == DIAL_PENDING) {
		if (poll_until(dialer.socket, POLLOUT, dialer.wake) < 0) {
			error_set_errno(&last_error, "cannot wait for the connection");
			close_fd(&dialer.socket);
			return -1;
		}
		state = dialer_step(&dialer);
	}
	if (state == DIAL_CONNECTED)
		return dialer.socket;

	errno = dialer.cause;
	error_set(&last_error, status_of(dialer.cause), "cannot connect to %s port %u: %m",
	          host->name, address_port(&addresses->item[0]));
	return -1;
}

tlssep_status_t tlssep_dial(tlssep_context_t *context, const char *host, const char *port,
                            const tlssep_options_t *options, tlssep_desc_t *desc)
{
	tlssep_options_t chosen = options ? *options : (tlssep_options_t){ 0 };
	int64_t deadline = deadline_in(chosen.handshake_timeout ?: HANDSHAKE_TIMEOUT);
	AUTO_FREE struct addresses *addresses = NULL;
	struct host parsed;

	if (!desc)
		return report(TLSSEP_STATUS_INVALID, "the descriptor is NULL");
	*desc = (tlssep_desc_t){ .notificationfd = -1 };
	if (chosen.flags & (TLSSEP_SERVER | TLSSEP_NO_SOCKET))
		return report(TLSSEP_STATUS_INVALID, "dialling makes a client, and its socket");
	if (chosen.set)
		return report(
			TLSSEP_STATUS_INVALID,
			"dialling blocks, and a connection in a set cannot; use tlssep_start");
	if (!context_of(context) || !host_parse(host, &parsed, &last_error))
		return last_error.status;
	if (addresses_look_up(&parsed, port, &addresses, &last_error) != LOOKUP_FOUND)
		return last_error.status;
	int fd = reach(&parsed, addresses, deadline);
	if (fd < 0)
		return last_error.status;

	if (!chosen.expected_name)
		chosen.expected_name = parsed.name;
	chosen.handshake_timeout = (unsigned)MAX(ms_until(deadline), 1);
	return connection_make(context, fd, &chosen, NULL, desc);
}
