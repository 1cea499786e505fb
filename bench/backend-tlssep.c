/* libtlssep. Its certificates, cipher and group come from the file in TLSSEP_CONFIG. */
#include "bench.h"

#include <err.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <tlssep.h>
#include <unistd.h>

#define FEED_BYTES 65536

struct conn {
	tlssep_desc_t desc;

	int fd; /* carries the plaintext with detach=1, and the ciphertext with feed=1 */
	struct facts before_detach;

	bool nonblock;

	/* With feed=1 */
	bool work_left;
	int start, end;
	char in[]; /* FEED_BYTES */
};

static tlssep_context_t context;

/* With wait=set. A connection's set_data is the number of those that were opened before it. */
static _Thread_local tlssep_set_t set;
static _Thread_local size_t in_set;

static void check(tlssep_status_t status, const char *call)
{
	if (status != TLSSEP_STATUS_OK)
		errx(1, "%s: %s: %s", call, tlssep_strerror(status), tlssep_detail());
}

static int await_set(size_t *ret, int capacity)
{
	tlssep_event_t events[MAX_EVENTS];
	int count = 0;

	check(tlssep_set_wait(&set, events, capacity, -1, &count), "tlssep_set_wait");
	for (int i = 0; i < count; i++)
		ret[i] = (size_t)events[i].data;
	return count;
}

/* Outside the timed loop, only one connection of the set is in use at a time. */
static void await_any(void)
{
	size_t ready[MAX_EVENTS];

	await_set(ready, MAX_EVENTS);
}

static bool try_write(struct conn *conn, const void *buf, size_t size)
{
	int taken = 0;
	tlssep_status_t status = tlssep_write(&conn->desc, buf, (int)size, &taken);

	if (status != TLSSEP_STATUS_AGAIN)
		check(status, "tlssep_write");
	return taken > 0;
}

void backend_start(void)
{
	tlssep_context_options_t options = { .lanes = (unsigned int)settings.lanes };

	extras = (struct extras){ await_set, try_write };
	check(tlssep_init_with(&context, &options), "tlssep_init_with");
}

void backend_stop(void)
{
	check(tlssep_terminate(&context), "tlssep_terminate");
}

/* A failure to send shows at the other end, unless that has closed and wants no more. */
static void feed(struct conn *conn, const char *in, int in_size)
{
	char out[FEED_BYTES];
	int consumed = 0, produced = 0;
	tlssep_status_t status =
		tlssep_feed(&conn->desc, in, in_size, &consumed, out, sizeof out, &produced);

	conn->work_left = status == TLSSEP_STATUS_AGAIN;
	if (!conn->work_left)
		check(status, "tlssep_feed");
	conn->start += consumed;
	(void)tcp_send(conn->fd, out, (size_t)produced);
}

static void feed_output(struct conn *conn)
{
	do
		feed(conn, NULL, 0);
	while (conn->work_left);
}

static void feed_input(struct conn *conn)
{
	if (!conn->work_left && conn->start == conn->end) {
		ssize_t got = recv(conn->fd, conn->in, FEED_BYTES, 0);

		if (got <= 0) {
			feed(conn, NULL, TLSSEP_FEED_END);
			return;
		}
		conn->start = 0;
		conn->end = (int)got;
	}
	feed(conn, conn->in + conn->start, conn->end - conn->start);
}

static tlssep_status_t handshake_fed(struct conn *conn, const char *name)
{
	tlssep_options_t options = { .flags = TLSSEP_NO_SOCKET | (name ? 0 : TLSSEP_SERVER),
		                     .expected_name = name };
	tlssep_status_t status;

	conn->fd = tcp_open();
	check(tlssep_start(&context, -1, &options, &conn->desc), "tlssep_start");
	feed_output(conn);
	while ((status = tlssep_handshake(&conn->desc)) == TLSSEP_STATUS_AGAIN)
		feed_input(conn);
	return status;
}

static tlssep_bytes_t read_whole(const char *path)
{
	FILE *file = fopen(path, "re");
	char *data = NULL;
	ssize_t size = file ? getdelim(&data, &(size_t){ 0 }, '\0', file) : -1;

	if (size <= 0 || fclose(file) != 0)
		err(1, "%s", path);
	return (tlssep_bytes_t){ data, (size_t)size };
}

static tlssep_status_t accept_with_own_key(struct conn *conn)
{
	static _Thread_local tlssep_options_t options = { .flags = TLSSEP_SERVER };

	if (!options.key.data) {
		options.certificate = read_whole(settings.cert);
		options.key = read_whole(settings.key);
	}
	check(tlssep_start(&context, tcp_open(), &options, &conn->desc), "tlssep_start");
	return tlssep_handshake(&conn->desc);
}

static tlssep_status_t handshake_in_set(struct conn *conn, const char *name)
{
	tlssep_options_t options = { .flags = name ? 0 : TLSSEP_SERVER,
		                     .expected_name = name,
		                     .set = &set,
		                     /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
		                     .set_data = (void *)in_set };
	tlssep_status_t status;

	if (in_set == 0)
		check(tlssep_set_open(&set), "tlssep_set_open");
	in_set++;
	check(tlssep_start(&context, tcp_open(), &options, &conn->desc), "tlssep_start");
	while ((status = tlssep_handshake(&conn->desc)) == TLSSEP_STATUS_AGAIN)
		await_any();
	return status;
}

static tlssep_status_t handshake(struct conn *conn, const char *name)
{
	char port[8];

	if (settings.feed)
		return handshake_fed(conn, name);
	if (is(settings.wait, "set"))
		return handshake_in_set(conn, name);
	if (settings.own_key)
		return accept_with_own_key(conn);
	if (!name)
		return tlssep_accept(&context, tcp_open(), NULL, NULL, &conn->desc);
	if (!settings.dial)
		return tlssep_connect(&context, tcp_open(), name, NULL, &conn->desc);
	(void)snprintf(port, sizeof port, "%zu", settings.port);
	return tlssep_dial(&context, "127.0.0.1", port, NULL, &conn->desc);
}

static void get_fact(struct conn *conn, tlssep_info_t fact, char *ret, size_t size)
{
	tlssep_status_t status = tlssep_info(&conn->desc, fact, ret, size, NULL);

	if (status == TLSSEP_STATUS_ABSENT)
		*ret = '\0';
	else
		check(status, "tlssep_info");
}

static void get_facts(struct conn *conn, struct facts *ret)
{
	char resumed[4];

	get_fact(conn, TLSSEP_INFO_VERSION, ret->version, sizeof ret->version);
	get_fact(conn, TLSSEP_INFO_CIPHER, ret->cipher, sizeof ret->cipher);
	get_fact(conn, TLSSEP_INFO_GROUP, ret->group, sizeof ret->group);
	get_fact(conn, TLSSEP_INFO_RESUMED, resumed, sizeof resumed);
	ret->resumed = !is(resumed, "no");
}

/* A method that casts no vote would be cheap. */
static void check_methods(struct conn *conn)
{
	char methods[TLSSEP_MAX_NAME_SIZE];

	get_fact(conn, TLSSEP_INFO_METHODS, methods, sizeof methods);
	if (!is(methods, settings.methods))
		errx(1, "the server was verified by %s, not by %s", methods, settings.methods);
}

struct conn *conn_open(const char *name)
{
	struct conn *conn = allocate(1, sizeof *conn + (settings.feed ? FEED_BYTES : 0));
	tlssep_status_t status = handshake(conn, name);

	if (is(settings.ca, "system") &&
	    status == (name ? TLSSEP_STATUS_UNTRUSTED : TLSSEP_STATUS_REFUSED)) {
		free(conn);
		return NULL;
	}
	check(status, "handshake");
	if (name)
		check_methods(conn);
	if (settings.detach) {
		get_facts(conn, &conn->before_detach);
		check(tlssep_detach(&conn->desc, &conn->fd), "tlssep_detach");
	}
	return conn;
}

bool conn_facts(struct conn *conn, struct facts *ret)
{
	if (settings.detach)
		*ret = conn->before_detach;
	else
		get_facts(conn, ret);
	return true;
}

ssize_t conn_read(struct conn *conn, void *buf, size_t size, bool peek)
{
	if (settings.detach)
		return tcp_receive(conn->fd, buf, size, peek);
	for (;;) {
		int got = 0;
		tlssep_status_t status =
			(peek ? tlssep_peek : tlssep_read)(&conn->desc, buf, (int)size, &got);

		if (status != TLSSEP_STATUS_AGAIN) {
			check(status, "tlssep_read");
			return got;
		}
		if (settings.feed)
			feed_input(conn);
		else if (conn->nonblock)
			return -1;
		else
			await_any();
	}
}

void conn_write(struct conn *conn, const void *buf, size_t size)
{
	if (settings.detach && !tcp_send(conn->fd, buf, size))
		err(1, "send");
	for (size_t done = 0; !settings.detach && done < size;) {
		int taken = 0;
		tlssep_status_t status = tlssep_write(&conn->desc, (const char *)buf + done,
		                                      (int)(size - done), &taken);

		if (status == TLSSEP_STATUS_AGAIN)
			await_fd(conn->desc.notificationfd, POLLOUT);
		else
			check(status, "tlssep_write");
		done += (size_t)taken;
		if (settings.feed)
			feed_output(conn);
	}
}

void conn_sendfile(struct conn *conn, int file, size_t offset, size_t size)
{
	check(tlssep_sendfile(&conn->desc, file, offset, size), "tlssep_sendfile");
}

void conn_push(struct conn *conn)
{
	(void)conn;
}

void conn_flush(struct conn *conn)
{
	check(tlssep_flush(&conn->desc), "tlssep_flush");
}

void conn_wait(struct conn *conn)
{
	if (conn->desc.notificationfd >= 0) {
		check(tlssep_poll(&conn->desc, UINT_MAX), "tlssep_poll");
		return;
	}

	char byte;
	int got = 0;

	while (tlssep_peek(&conn->desc, &byte, 1, &got) == TLSSEP_STATUS_AGAIN)
		await_any();
}

int conn_nonblock(struct conn *conn)
{
	conn->nonblock = true;
	if (conn->desc.notificationfd >= 0)
		check(tlssep_setnonblock(&conn->desc), "tlssep_setnonblock");
	return conn->desc.notificationfd;
}

void conn_close(struct conn *conn)
{
	if (settings.detach)
		close(conn->fd);
	if (settings.feed) {
		check(tlssep_shutdown(&conn->desc), "tlssep_shutdown");
		feed_output(conn);
		close(conn->fd);
	}

	tlssep_status_t status = tlssep_close(&conn->desc);

	if (status != TLSSEP_STATUS_CLOSED) /* The peer may have gone already. */
		check(status, "tlssep_close");
	free(conn);
}
