/* tlssep connect: joins standard input and output to a verified connection. */
#include "cli/proxy/proxy.h"

#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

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
	return fail(EXIT_OTHER, "%s: %s", what, strerror(errno));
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

/* Closing ends nothing on a socket that is our input too. Any other may have more writers. */
static enum exit_code end_output(void)
{
	struct stat in, out;

	if (fstat(STDIN_FILENO, &in) == 0 && fstat(STDOUT_FILENO, &out) == 0 &&
	    in.st_dev == out.st_dev && in.st_ino == out.st_ino)
		shutdown(STDOUT_FILENO, SHUT_WR);
	return close(STDOUT_FILENO) == 0 ? EXIT_OK : fail_unless_transient("standard output");
}

static enum exit_code receive(struct relay *relay)
{
	struct flow *down = &relay->down;
	int count;

	/* A pipe that polls writable takes PIPE_BUF bytes. More could block the other direction. */
	tlssep_status_t status = tlssep_read(&relay->connection, down->bytes, PIPE_BUF, &count);
	if (status != TLSSEP_STATUS_OK)
		return status == TLSSEP_STATUS_AGAIN ? EXIT_OK : fail_with(status);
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
			code = fail(EXIT_TIMEOUT, "nothing moved for %g s", idle_timeout / 1000.0);
		if (code == EXIT_OK && ready[0].revents)
			code = move_up(relay);
		if (code == EXIT_OK && ready[1].revents)
			code = move_down(relay);
	}
	if (code == EXIT_OK && relay->send_status != TLSSEP_STATUS_OK)
		code = fail(exit_code_of(relay->send_status), "%s", relay->send_detail);
	return code;
}

static enum exit_code join_stdio(const struct tunnel *settings)
{
	static struct relay relay;
	static tlssep_context_t context;
	int timeout = (int)settings->tls.handshake_timeout ?: -1;

	tlssep_status_t status = tlssep_init_with(&context, &settings->context);
	if (status == TLSSEP_STATUS_OK)
		status = tlssep_dial(&context, settings->target, NULL, &settings->tls,
		                     &relay.connection);
	if (status == TLSSEP_STATUS_OK)
		status = tlssep_settimeout(&relay.connection, TLSSEP_CLOSE, timeout);
	if (status != TLSSEP_STATUS_OK)
		return fail_with(status);

	/* No close after a failure: the peer must not mistake part of our input for the whole. */
	enum exit_code code = move_all(&relay, timeout);
	if (code != EXIT_OK)
		return code;

	status = tlssep_close(&relay.connection);
	if (status == TLSSEP_STATUS_OK)
		status = tlssep_terminate(&context);
	return status == TLSSEP_STATUS_OK ? EXIT_OK : fail_with(status);
}

static enum exit_code run(int argc, char **argv)
{
	static const struct option known[] = {
		{ "listen", required_argument, NULL, 'L' },
		{ "server-name", required_argument, NULL, 's' },
		SHARED_OPTIONS,
		{ 0 },
	};
	static struct tunnel settings = { .tls.flags = TLSSEP_NONBLOCK };

	for (int option; (option = next_option(argc, argv, known)) != -1;) {
		if (option == 'L')
			settings.listen = optarg;
		else if (option == 's')
			settings.tls.server_name = optarg;
		else
			take_shared_option(option, &settings);
	}
	settings.tls.expected_name = settings.target = only_argument(argc, argv);
	if (!settings.listen && (settings.grace || settings.context.lanes))
		return fail(EXIT_USAGE, "--grace and --lanes need --listen");
	return settings.listen ? run_tunnel(&settings) : join_stdio(&settings);
}

const struct command connect_command = {
	.name = "connect",
	.arguments = "[OPTION...] HOST:PORT",
	.summary = "Join standard input and output, or a local port, to a verified server",
	.help = "  --alpn LIST         protocols to offer, best first, such as h2,http/1.1\n"
		"  --identity NAME     the client identity to show\n"
		"  --profile NAME      the profile that selects the policy\n"
		"  --server-name NAME  the SNI, \"\" for none; the certificate must name HOST\n"
		"  --timeout SECONDS   the limit on connecting (default 30), then on idle time\n"
		"  --listen ADDRESS    take clients on PORT (loopback), HOST:PORT or a /path\n"
		"  --grace SECONDS     with --listen: how long a stop waits (default 10)\n"
		"  --lanes N           with --listen: how many workers to use (default 1)\n",
	.run = run,
};
