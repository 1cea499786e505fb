/* The workloads, written once for all contestants. */
#include "workloads.h"
#include "peers.h"

#include <err.h>
#include <stdlib.h>
#include <unistd.h>

/* stream: on request, the server sends count messages without waiting for an answer. */

static void stream_server(void)
{
	struct peer peer = open_peer();
	bool flush = is(settings.send, "flush");
	bool file = is(settings.send, "file");

	put_message(&peer, 1);
	take_message(&peer, 1);
	for (size_t i = 0; i < settings.count; i++) {
		if (file)
			put_file(&peer, settings.size);
		else
			put(&peer, settings.size);
		if (flush)
			conn_flush(peer.conn);
	}
	conn_push(peer.conn);
	conn_close(peer.conn);
}

static void stream_client(void)
{
	struct peer peer = open_peer();

	take_message(&peer, 1); /* Behind a tunnel, only this shows that the handshake is over. */
	timing_begin();
	put_message(&peer, 1);
	take_message(&peer, settings.count * settings.size);
	timing_end();
	take_end(&peer);
	conn_close(peer.conn);
}

/* connects: count connections in a row, each for one byte from the server. */

static void connect_once(void)
{
	struct peer peer = open_peer();

	if (!peer.conn)
		return;
	if (settings.server)
		put_message(&peer, 1);
	else
		take_message(&peer, 1);
	conn_close(peer.conn);
}

static void connects_server(void)
{
	for (size_t i = 0; i < settings.count + !settings.cold; i++)
		connect_once();
}

static void connects_client(void)
{
	if (!settings.cold)
		connect_once();
	timing_begin();
	for (size_t i = 0; i < settings.count; i++)
		connect_once();
	timing_end();
}

/* idle: the connections stay open between the driver's two samples of memory. */

static void idle_server(void)
{
	connect_once();

	struct peer *peers = open_peers();

	take_end(&peers[0]);
	close_peers(peers);
}

static void idle_client(void)
{
	connect_once(); /* What the first connection loads is no cost of each. */
	timing_begin();

	struct peer *peers = open_peers();

	timing_end();
	close_peers(peers);
}

/* stalled: the same, but the server writes all that it can, and the client reads none of it. */

static void stalled_server(void)
{
	if (!extras.try_write)
		errx(2, "this contestant cannot write without blocking");
	connect_once();

	struct peer *peers = open_peers();
	bool moved = true;

	take_message(&peers[0], 1);
	for (size_t i = 0; i < settings.connections; i++)
		conn_nonblock(peers[i].conn);
	while (moved) {
		moved = false;
		for (size_t i = 0; i < settings.connections; i++)
			while (try_put(&peers[i]))
				moved = true;
		usleep(100000);
	}

	/* These connections cannot be closed in good order. */
	await_driver();
	exit(0);
}

static void stalled_client(void)
{
	connect_once();
	timing_begin();

	struct peer *peers = open_peers();

	/* Until now, more bytes could have come in one read with the last greeting. */
	put_message(&peers[0], 1);
	timing_end();
	close_peers(peers);
}

/* facts: asks count times for version, cipher, group and resumption. The server is idle's. */

static void facts_client(void)
{
	connect_once();

	struct peer *peers = open_peers();
	struct facts facts;

	timing_begin();
	for (size_t i = 0; i < settings.count; i++)
		conn_facts(peers->conn, &facts);
	timing_end();
	close_peers(peers);
}

/* contexts: ends and starts the library count times. */

static void contexts_server(void)
{
}

static void contexts_client(void)
{
	timing_begin();
	for (size_t i = 0; i < settings.count; i++) {
		backend_stop();
		backend_start();
	}
	timing_end();
}

const struct workload *workload_prepare(const char *name)
{
	static const struct workload workloads[] = {
		{ "stream", stream_server, stream_client },
		{ "connects", connects_server, connects_client },
		{ "idle", idle_server, idle_client },
		{ "stalled", stalled_server, stalled_client },
		{ "requests", requests_server, requests_client },
		{ "facts", idle_server, facts_client },
		{ "contexts", contexts_server, contexts_client },
	};

	if (!is(settings.send, "write") && !is(settings.send, "flush") &&
	    !is(settings.send, "file"))
		errx(2, "%s is no way to send", settings.send);
	for (size_t i = 0; i < sizeof workloads / sizeof *workloads; i++) {
		if (is(name, workloads[i].name)) {
			make_pattern();
			return &workloads[i];
		}
	}
	return NULL;
}
