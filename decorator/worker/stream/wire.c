/*
 * Ciphertext between OpenSSL and a socket, many records to a system call. The socket's flags are
 * shared with whoever else holds it, so every call says MSG_DONTWAIT itself.
 */
#include "decorator/worker/worker.h"

#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>

/* We stop encrypting while there is a backlog, so only a peer that provokes alerts gets here. */
#define BACKLOG_MAX (4 * BATCH_SIZE)
#define STALLED_MS 30000

/* One connection is served at a time, so these serve all of them. */
static uint8_t input[BATCH_SIZE], output[BATCH_SIZE + BATCH_SIZE / 16];
static struct span unread; /* of the batch. OpenSSL copies each byte once, before it parses. */
static size_t output_size;

static struct wire *serving;
static BIO_METHOD *method;

/* We do our own batching, and a close that lingered would block every connection. */
void wire_configure(int socket, bool reset_on_close)
{
	struct linger linger = { .l_onoff = reset_on_close };

	setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
	setsockopt(socket, SOL_SOCKET, SO_LINGER, &linger, sizeof linger);
}

void wire_note(struct wire *wire, uint32_t events)
{
	wire->broken |= (events & (EPOLLHUP | EPOLLERR)) != 0;
	wire->hung_up |= wire->broken || events & EPOLLRDHUP;
	wire->readable |= wire->hung_up || events & EPOLLIN;
	wire->blocked &= !wire->broken && !(events & EPOLLOUT);
}

size_t wire_receive(struct wire *wire, struct span to)
{
	if (!wire->readable || wire->ended) {
		wire->readable = false;
		return 0;
	}
	ssize_t size = recv(wire->fd, to.data, to.size, MSG_DONTWAIT);

	wire->ended = size == 0 || (size < 0 && errno != EAGAIN);
	wire->receive_errno = size < 0 && wire->ended ? errno : 0;
	wire->readable = size > 0 && ((size_t)size == to.size || wire->hung_up);
	return (size_t)MAX(size, 0);
}

size_t wire_fill(struct wire *wire, size_t limit)
{
	if (wire->fed.size == 0) {
		unread = (struct span){ input, wire_receive(wire, (struct span){ input, limit }) };
		return unread.size;
	}
	unread = (struct span){ wire->fed.data, MIN(wire->fed.size, limit) };
	wire->fed.data += unread.size;
	wire->fed.size -= unread.size;
	wire->readable = wire->fed.size > 0;
	return unread.size;
}

size_t wire_send(struct wire *wire, const uint8_t *bytes, size_t size)
{
	if (wire->send_errno)
		return size;
	if (wire->blocked)
		return 0;
	ssize_t sent = send(wire->fd, bytes, size, MSG_DONTWAIT | MSG_NOSIGNAL);
	if (sent < 0 && errno != EAGAIN) {
		wire->send_errno = errno;
		return size;
	}
	sent = MAX(sent, 0);
	wire->sent += (uint64_t)sent;
	wire->blocked = (size_t)sent < size;
	return (size_t)sent;
}

static void postpone(struct wire *wire, const uint8_t *bytes, size_t size)
{
	size_t total = wire->backlog_size + size;
	uint8_t *grown = total <= BACKLOG_MAX ? realloc(wire->backlog, total) : NULL;

	if (!grown) {
		wire->send_errno = ENOBUFS;
		return;
	}
	memcpy(grown + wire->backlog_size, bytes, size);
	wire->backlog = grown;
	wire->backlog_size = total;
}

static void clear_backlog(struct wire *wire)
{
	free(TAKE(wire->backlog));
	wire->backlog_at = wire->backlog_size = 0;
}

bool wire_has_input(void)
{
	return unread.size > 0;
}

void wire_begin_turn(struct wire *wire)
{
	serving = wire;
	unread.size = 0;
}

void wire_send_ahead(void)
{
	if (serving->flight && BIO_flush(serving->flight) > 0)
		wire_flush(serving);
}

void wire_flush(struct wire *wire)
{
	if (wire->backlog) {
		wire->backlog_at += wire_send(wire, wire->backlog + wire->backlog_at,
		                              wire->backlog_size - wire->backlog_at);
		if (wire->backlog_at == wire->backlog_size)
			clear_backlog(wire);
	}
	if (output_size > 0) {
		size_t sent = wire->backlog ? 0 : wire_send(wire, output, output_size);

		if (sent < output_size)
			postpone(wire, output + sent, output_size - sent);
		output_size = 0;
	}
	if (wire->send_errno)
		clear_backlog(wire);
}

size_t wire_unacknowledged(const struct wire *wire)
{
	int size = 0;

	return ioctl(wire->fd, SIOCOUTQ, &size) == 0 && size > 0 ? (size_t)size : 0;
}

bool wire_progressing(struct wire *wire)
{
	uint64_t taken = wire->sent - wire_unacknowledged(wire);

	if (taken != wire->taken || wire->progress_time == 0)
		wire->progress_time = now_ms();
	wire->taken = taken;
	return now_ms() - wire->progress_time < STALLED_MS;
}

void wire_close(struct wire *wire)
{
	/* Epoll would go on reporting a socket that someone else still holds. */
	if (wire->fd >= 0)
		epoll_ctl(lane.epoll, EPOLL_CTL_DEL, wire->fd, NULL);
	close_fd(&wire->fd);
	clear_backlog(wire);
	wire->readable = false;
}

/* The end of input looks like a pause. transfer.c tells them apart, alike in every OpenSSL. */
static int bio_read(BIO *bio, char *to, size_t size, size_t *ret_size)
{
	*ret_size = MIN(size, unread.size);
	BIO_clear_retry_flags(bio);
	if (*ret_size == 0) {
		BIO_set_retry_read(bio);
		return 0;
	}
	memcpy(to, unread.data, *ret_size);
	unread.data += *ret_size;
	unread.size -= *ret_size;
	return 1;
}

static int bio_write(BIO *bio, const char *from, size_t size, size_t *ret_size)
{
	if (size > sizeof output - output_size)
		wire_flush(BIO_get_data(bio));
	*ret_size = MIN(size, sizeof output);
	memcpy(output + output_size, from, *ret_size);
	output_size += *ret_size;
	return 1;
}

/* In a handshake, OpenSSL pushes a buffer in front of us, to hold a flight until it is whole. */
static long bio_control(BIO *bio, int command, long number, void *pointer)
{
	struct wire *wire = BIO_get_data(bio);

	(void)number;
	if (command == BIO_CTRL_PUSH || command == BIO_CTRL_POP)
		wire->flight = command == BIO_CTRL_PUSH ? pointer : NULL;
	return command == BIO_CTRL_FLUSH;
}

void wire_prepare(void)
{
	method = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "wire");
	if (!method || !BIO_meth_set_read_ex(method, bio_read) ||
	    !BIO_meth_set_write_ex(method, bio_write) || !BIO_meth_set_ctrl(method, bio_control))
		die(TLSSEP_STATUS_SYSTEM, "cannot start OpenSSL: %s", openssl_cause());
}

BIO *wire_bio(struct wire *wire)
{
	BIO *bio = BIO_new(method);

	if (bio) {
		BIO_set_data(bio, wire);
		BIO_set_init(bio, 1);
	}
	return bio;
}
