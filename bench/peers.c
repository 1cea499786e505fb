#include "peers.h"
#include "workloads.h"

#include <err.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

/*
 * Every stream repeats one random pattern, and every byte received is compared with it. The period
 * fits in the cache, so comparing is cheap, and is prime, so a lost or repeated record shows.
 */
#define PERIOD 32749

static unsigned char *pattern; /* PERIOD + size bytes: a message may start anywhere in a period */
static int pattern_file = -1;

void make_pattern(void)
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

struct peer open_peer(void)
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

void put(struct peer *peer, size_t size)
{
	conn_write(peer->conn, pattern + peer->sent % PERIOD, size);
	peer->sent += size;
}

void put_file(struct peer *peer, size_t size)
{
	conn_sendfile(peer->conn, pattern_file, peer->sent % PERIOD, size);
	peer->sent += size;
}

bool try_put(struct peer *peer)
{
	return extras.try_write(peer->conn, pattern, PERIOD);
}

void put_message(struct peer *peer, size_t size)
{
	put(peer, size);
	conn_push(peer->conn);
}

ssize_t take(struct peer *peer)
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

void take_message(struct peer *peer, size_t size)
{
	size_t end = peer->received + size;

	while (peer->received < end)
		if (take_waiting(peer) == 0)
			errx(1, "the stream ended after %zu bytes of %zu", peer->received, end);
	if (peer->received > end)
		errx(1, "%zu bytes came in place of %zu", peer->received, end);
}

void take_end(struct peer *peer)
{
	if (take_waiting(peer) != 0)
		errx(1, "the stream is too long");
}

struct peer *open_peers(void)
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

void close_peers(struct peer *peers)
{
	for (size_t i = 0; i < settings.connections; i++)
		conn_close(peers[i].conn);
	free(peers);
}
