/* The workloads, written once for all contestants. */
#include "workloads.h"
#include "bench.h"

#include <err.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/param.h>
#include <sys/select.h>
#include <unistd.h>

/*
 * Every stream repeats one random pattern, and every byte received is compared with it. The period
 * fits in the cache, so comparing is cheap, and is prime, so a lost or repeated record shows.
 */
#define PERIOD 32749
#define MAX_EVENTS 256

struct peer {
	struct conn *conn;
	int fd;
	size_t sent, received;
};

static unsigned char *pattern; /* PERIOD + size bytes: a message may start anywhere in a period */
static int pattern_file = -1;

static void make_pattern(void)
{
	size_t length = PERIOD + settings.size;
	uint32_t state = 1;

	pattern = allocate(length, 1);
	for (size_t i = 0; i < PERIOD; i++) {
		state = state * 1664525 + 1013904223;
		pattern[i] = (unsigned char)(state >> 24);
	}
	for (size_t i = PERIOD; i < length; i += PERIOD)
		memcpy(pattern + i, pattern, MIN(PERIOD, length - i));
	if (settings.server && is(settings.send, "file")) {
		pattern_file = open(P_tmpdir, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
		if (pattern_file < 0 || write(pattern_file, pattern, length) != (ssize_t)length)
			err(1, "temporary file");
	}
}

static void check_bytes(const unsigned char *buf, size_t size, size_t position)
{
	while (size > 0) {
		size_t offset = position % PERIOD, part = MIN(size, PERIOD - offset);

		if (memcmp(buf, pattern + offset, part) != 0)
			errx(1, "wrong bytes after %zu", position);
		buf += part;
		position += part;
		size -= part;
	}
}

static void check_facts(struct conn *conn)
{
	struct facts facts;

	if (!conn_facts(conn, &facts))
		return;
	if (!is(facts.version, settings.tls12 ? "TLSv1.2" : "TLSv1.3") ||
	    !is(facts.cipher, settings.tls12 ? SUITE_12 : SUITE_13) ||
	    /* TLS 1.2 resumes without a key exchange. */
	    (strcasecmp(facts.group, GROUP) != 0 && !(settings.tls12 && facts.resumed)))
		errx(1, "unequal terms: %s, %s, %s", facts.version, facts.cipher, facts.group);
	if (facts.resumed && (settings.fresh || settings.forget))
		errx(1, "a handshake that should be full was resumed");
	if (facts.resumed)
		count_resumed();
}

/* The connection is NULL after the refusal that the system's CAs must give. */
static struct peer open_peer(void)
{
	static atomic_size_t serial;
	char name[64];

	(void)snprintf(name, sizeof name, "n%zu.bench.example", settings.fresh ? serial++ : 0);

	struct conn *conn = conn_open(settings.server ? NULL : name);

	if (is(settings.ca, "system") != !conn)
		errx(1, "the server was %s", conn ? "accepted" : "refused");
	if (conn)
		check_facts(conn);
	return (struct peer){ .conn = conn,
		              .fd = conn && settings.nonblock ? conn_nonblock(conn) : -1 };
}

static void put(struct peer *peer, size_t size)
{
	conn_write(peer->conn, pattern + peer->sent % PERIOD, size);
	peer->sent += size;
}

static void put_message(struct peer *peer, size_t size)
{
	put(peer, size);
	conn_push(peer->conn);
}

/* One read, with its result. */
static ssize_t take(struct peer *peer)
{
	static _Thread_local unsigned char *buf;
	size_t size = settings.read;

	if (!buf)
		buf = allocate(size, 1);
	if (settings.peek) {
		ssize_t seen = conn_read(peer->conn, buf, size, true);

		if (seen <= 0)
			return seen;
		size = (size_t)seen;
		check_bytes(buf, size, peer->received);
	}

	ssize_t got = conn_read(peer->conn, buf, size, false);

	if (got > 0) {
		check_bytes(buf, (size_t)got, peer->received);
		peer->received += (size_t)got;
	}
	return got;
}

static ssize_t take_waiting(struct peer *peer)
{
	ssize_t got;

	while ((got = take(peer)) < 0)
		await_fd(peer->fd, POLLIN);
	return got;
}

static void take_message(struct peer *peer, size_t size)
{
	size_t end = peer->received + size;

	while (peer->received < end)
		if (take_waiting(peer) == 0)
			errx(1, "the stream ended after %zu bytes of %zu", peer->received, end);
	if (peer->received > end)
		errx(1, "%zu bytes came in place of %zu", peer->received, end);
}

static void take_end(struct peer *peer)
{
	if (take_waiting(peer) != 0)
		errx(1, "the stream is too long");
}

/* stream: on request, the server sends count messages without waiting for an answer. */

static void stream_server(void)
{
	struct peer peer = open_peer();
	bool flush = is(settings.send, "flush");

	put_message(&peer, 1);
	take_message(&peer, 1);
	for (size_t i = 0; i < settings.count; i++) {
		if (pattern_file >= 0) {
			conn_sendfile(peer.conn, pattern_file, peer.sent % PERIOD, settings.size);
			peer.sent += settings.size;
		} else {
			put(&peer, settings.size);
		}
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

/* Opens the connections, and sends one message each way on each. */
static struct peer *open_peers(void)
{
	struct peer *peers = allocate(settings.connections, sizeof *peers);

	for (size_t i = 0; i < settings.connections; i++) {
		peers[i] = open_peer();
		if (settings.server)
			take_message(&peers[i], settings.size);
		put_message(&peers[i], settings.size);
		if (!settings.server)
			take_message(&peers[i], settings.size);
	}
	return peers;
}

static void close_peers(struct peer *peers)
{
	for (size_t i = 0; i < settings.connections; i++)
		conn_close(peers[i].conn);
	free(peers);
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

/* requests: count requests and answers, with one under way on each connection. */

struct loop {
	struct peer *peers;
	enum { BLOCK, LIBRARY, SELECT, EPOLL } wait;
	int epoll;
};

static struct loop open_loop(void)
{
	static const char *const waits[] = { "block", "library", "select", "epoll" };
	struct loop loop = { .peers = open_peers(), .epoll = epoll_create1(EPOLL_CLOEXEC) };

	while (!is(settings.wait, waits[loop.wait]))
		if (loop.wait++ == EPOLL)
			errx(2, "%s is no way to wait", settings.wait);
	if (loop.wait < SELECT && settings.connections > 1)
		errx(2, "several connections need select or epoll");
	for (size_t i = 0; loop.wait != BLOCK && i < settings.connections; i++) {
		struct peer *peer = &loop.peers[i];
		struct epoll_event event = { .events = EPOLLIN, .data.ptr = peer };

		peer->fd = conn_nonblock(peer->conn);
		if (loop.wait == SELECT && peer->fd >= FD_SETSIZE)
			errx(2, "too many connections for select");
		if (loop.wait == EPOLL &&
		    epoll_ctl(loop.epoll, EPOLL_CTL_ADD, peer->fd, &event) < 0)
			err(1, "epoll_ctl");
	}
	return loop;
}

static int select_peers(struct peer *peers, struct epoll_event *ret)
{
	fd_set set;
	int highest = 0, count = 0;

	FD_ZERO(&set);
	for (size_t i = 0; i < settings.connections; i++) {
		FD_SET(peers[i].fd, &set);
		highest = MAX(highest, peers[i].fd);
	}
	if (select(highest + 1, &set, NULL, NULL, NULL) < 0)
		return -1;
	for (size_t i = 0; i < settings.connections && count < MAX_EVENTS; i++)
		if (FD_ISSET(peers[i].fd, &set))
			ret[count++].data.ptr = &peers[i];
	return count;
}

static int await_peers(const struct loop *loop, struct epoll_event *ret)
{
	if (loop->wait == EPOLL)
		return epoll_wait(loop->epoll, ret, MAX_EVENTS, -1);
	if (loop->wait == SELECT)
		return select_peers(loop->peers, ret);
	if (loop->wait == LIBRARY)
		conn_wait(loop->peers->conn);
	ret->data.ptr = loop->peers;
	return 1;
}

/* Answers each whole message with one of ours, while any are left to send. */
static void run_loop(const struct loop *loop, size_t to_send, size_t to_receive)
{
	struct epoll_event events[MAX_EVENTS];

	while (to_receive > 0) {
		int count = await_peers(loop, events);

		if (count < 0)
			err(1, "%s", settings.wait);
		for (int i = 0; i < count; i++) {
			struct peer *peer = events[i].data.ptr;
			ssize_t got = take(peer);

			if (got == 0)
				errx(1, "a connection ended early");
			if (got < 0 || peer->received % settings.size != 0)
				continue;
			to_receive--;
			if (to_send > 0) {
				put_message(peer, settings.size);
				to_send--;
			}
		}
	}
}

static void requests_server(void)
{
	struct loop loop = open_loop();

	run_loop(&loop, settings.count, settings.count);
	take_end(loop.peers); /* Closing is no part of the time, so the client goes first. */
	close_peers(loop.peers);
	close(loop.epoll);
}

static void requests_client(void)
{
	struct loop loop = open_loop();
	size_t first = MIN(settings.connections, settings.count);

	timing_begin();
	for (size_t i = 0; i < first; i++)
		put_message(&loop.peers[i], settings.size);
	run_loop(&loop, settings.count - first, settings.count);
	timing_end();
	close_peers(loop.peers);
	close(loop.epoll);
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
