#include "cli/proxy/stdio-relay.h"

#include "cli/proxy/signals.h"

#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

/* In milliseconds. */
#define LEAST_FOR_INIT 1000 /* however short the limit on the network is */
#define LIBRARY_FIRST 2000  /* the library's own limits name the cause, so they get a start */

/* One direction. It waits for its source when it is empty, and for its sink otherwise. */
struct flow {
	char bytes[65536];
	int start, end;
	bool ended;
};

struct relay {
	tlssep_desc_t connection;
	struct flow up, down;
	/* A failure to send is held back until the peer's last bytes have been shown. */
	tlssep_status_t send_status;
	char send_detail[1024];
};

static bool is_empty(const struct flow *flow)
{
	return flow->start == flow->end;
}

static struct pollfd awaited(const struct flow *flow, int source, int sink)
{
	if (flow->ended)
		return (struct pollfd){ .fd = -1 };
	if (is_empty(flow))
		return (struct pollfd){ .fd = source, .events = POLLIN };
	return (struct pollfd){ .fd = sink, .events = POLLOUT };
}

static enum exit_code fail_unless_transient(const char *what)
{
	if (errno == EAGAIN || errno == EINTR)
		return EXIT_OK;
	return refuse(EXIT_OTHER, "%s: %s", what, strerror(errno));
}

static void note_sending(struct relay *relay, tlssep_status_t status)
{
	if (status == TLSSEP_STATUS_OK || status == TLSSEP_STATUS_AGAIN)
		return;
	relay->up.ended = true;
	relay->send_status = status;
	snprintf(relay->send_detail, sizeof relay->send_detail, "%s", tlssep_detail());
}

static enum exit_code move_up(struct relay *relay)
{
	struct flow *up = &relay->up;
	int taken = 0;

	if (is_empty(up)) {
		ssize_t count = read(STDIN_FILENO, up->bytes, sizeof up->bytes);
		if (count < 0)
			return fail_unless_transient("standard input");
		up->start = 0;
		up->end = (int)count;
		up->ended = count == 0;
	}
	if (up->ended)
		note_sending(relay, tlssep_shutdown(&relay->connection));
	else
		note_sending(relay, tlssep_write(&relay->connection, up->bytes + up->start,
		                                 up->end - up->start, &taken));
	up->start += taken;
	return EXIT_OK;
}

/*
 * If our output is the same socket as our input, closing it would end nothing, so it is shut down.
 * Any other socket is only closed, since other programs may still be writing to it.
 */
static enum exit_code end_output(void)
{
	struct stat in, out;

	if (fstat(STDIN_FILENO, &in) == 0 && fstat(STDOUT_FILENO, &out) == 0 &&
	    in.st_dev == out.st_dev && in.st_ino == out.st_ino)
		shutdown(STDOUT_FILENO, SHUT_WR);
	if (close(STDOUT_FILENO) < 0)
		return fail_unless_transient("standard output");
	return EXIT_OK;
}

static enum exit_code receive(struct relay *relay)
{
	struct flow *down = &relay->down;
	int count;

	/* A pipe that polls writable takes PIPE_BUF bytes. More could block the other direction. */
	tlssep_status_t status = tlssep_read(&relay->connection, down->bytes, PIPE_BUF, &count);
	if (status == TLSSEP_STATUS_AGAIN)
		return EXIT_OK;
	if (status != TLSSEP_STATUS_OK)
		return fail_with(status);
	down->start = 0;
	down->end = count;
	if (count > 0)
		return EXIT_OK;

	/* The peer may still be reading, so input goes on; but a person wants the prompt back. */
	down->ended = true;
	if (isatty(STDIN_FILENO) && is_empty(&relay->up))
		relay->up.ended = true;
	return end_output();
}

static enum exit_code move_down(struct relay *relay)
{
	struct flow *down = &relay->down;

	if (is_empty(down))
		return receive(relay);
	ssize_t count =
		write(STDOUT_FILENO, down->bytes + down->start, (size_t)(down->end - down->start));
	if (count < 0)
		return fail_unless_transient("standard output");
	down->start += (int)count;
	return EXIT_OK;
}

static enum exit_code move_all(struct relay *relay, int idle_timeout)
{
	int peer = relay->connection.notificationfd;
	enum exit_code code = EXIT_OK;

	while (code == EXIT_OK && !(relay->up.ended && relay->down.ended)) {
		struct pollfd ready[] = { awaited(&relay->up, STDIN_FILENO, peer),
			                  awaited(&relay->down, peer, STDOUT_FILENO) };
		int count = poll(ready, 2, idle_timeout);

		if (count < 0)
			code = fail_unless_transient("poll");
		if (count == 0)
			code = refuse(EXIT_TIMEOUT, "nothing moved for %g s",
			              idle_timeout / 1000.0);
		if (code == EXIT_OK && ready[0].revents)
			code = move_up(relay);
		if (code == EXIT_OK && ready[1].revents)
			code = move_down(relay);
	}
	if (code == EXIT_OK && relay->send_status != TLSSEP_STATUS_OK)
		code = refuse(exit_code_of(relay->send_status), "%s", relay->send_detail);
	return code;
}

static tlssep_status_t open_connection(const struct settings *settings, const char *target,
                                       tlssep_context_t *context, tlssep_desc_t *ret)
{
	tlssep_context_options_t options = settings->context;
	int timeout = settings_timeout(settings);

	options.timeout = (unsigned long)MAX(timeout, LEAST_FOR_INIT);
	options.flags = TLSSEP_PREFER_SERVICE;
	tlssep_status_t status = tlssep_init_with(context, &options);
	if (status != TLSSEP_STATUS_OK)
		return status;

	/* The library cannot interrupt the system's resolver. */
	exit_after(timeout + LIBRARY_FIRST, EXIT_TIMEOUT,
	           "tlssep: timed out resolving the host or connecting to it\n");
	status = tlssep_dial(context, target, NULL, &settings->tls, ret);
	exit_after(-1, EXIT_OK, "");
	return status;
}

static tlssep_status_t close_connection(tlssep_context_t *context, tlssep_desc_t *connection,
                                        int timeout)
{
	tlssep_status_t status = tlssep_settimeout(connection, TLSSEP_CLOSE, timeout);

	if (status == TLSSEP_STATUS_OK)
		status = tlssep_close(connection);
	if (status != TLSSEP_STATUS_OK)
		return status;
	exit_after(timeout, EXIT_TIMEOUT, "tlssep: timed out closing the connection\n");
	return tlssep_terminate(context);
}

enum exit_code relay_stdio(const struct settings *settings, const char *target)
{
	static struct relay relay;
	static tlssep_context_t context;
	int timeout = (int)settings->tls.handshake_timeout ?: -1;
	int idle_timeout = (int)settings->tls.idle_timeout ?: timeout;

	tlssep_status_t status = open_connection(settings, target, &context, &relay.connection);
	if (status != TLSSEP_STATUS_OK)
		return fail_with(status);

	/* No close after a failure: the peer must not mistake part of our input for the whole. */
	enum exit_code code = move_all(&relay, idle_timeout);
	if (code != EXIT_OK)
		return code;

	status = close_connection(&context, &relay.connection, timeout);
	if (status != TLSSEP_STATUS_OK)
		return fail_with(status);
	return EXIT_OK;
}
