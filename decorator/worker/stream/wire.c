#include "decorator/worker/stream/wire.h"

#include "decorator/pki/x509.h"
#include "decorator/worker/stream/lane.h"

#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/ioctl.h>

/* We stop encrypting while there is a backlog, so only a peer that provokes alerts gets here. */
#define BACKLOG_MAX (4 * BATCH_SIZE)

static BIO_METHOD *method;

static uint8_t input[BATCH_SIZE];
static struct span unread; /* of the batch. OpenSSL copies each byte once, before it parses. */
static const struct wire *input_owner;

static uint8_t output[BATCH_SIZE + BATCH_SIZE / 16];
static size_t output_size;
static struct wire *output_owner;

static void on_event(void *owner, uint32_t events)
{
	struct wire *wire = owner;

	if (events & EPOLLERR)
		wire->failed = true;
	if (events & (EPOLLERR | EPOLLHUP))
		wire->closed = true;
	if (wire->closed || events & EPOLLRDHUP)
		wire->hung_up = true;
	if (wire->hung_up || events & EPOLLIN)
		wire->readable = true;
	if (wire->closed || events & EPOLLOUT)
		wire->blocked = false;
	lane_schedule(wire->index);
}

void wire_open(struct wire *wire, int *socket, uint32_t index)
{
	*wire = (struct wire){
		.fd = lane_keep_descriptor(socket),
		.index = index,
		.watch = { on_event, wire },
	};
}

bool wire_watch(struct wire *wire, struct error *error)
{
	if (!events_watch(wire->fd, EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLET, &wire->watch))
		return fail_errno(error, "cannot watch the socket");
	return true;
}

/* We do our own batching, and a close that lingered would block every connection. */
void wire_configure(struct wire *wire, bool reset_on_close)
{
	struct linger linger = { .l_onoff = reset_on_close };

	setsockopt(wire->fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
	setsockopt(wire->fd, SOL_SOCKET, SO_LINGER, &linger, sizeof linger);
}

size_t wire_receive(struct wire *wire, struct span to)
{
	if (!wire->readable || wire->ended) {
		wire->readable = false;
		return 0;
	}
	ssize_t size = recv(wire->fd, to.data, to.size, MSG_DONTWAIT);
	if (size > 0) {
		wire->received += (size_t)size;
		wire->readable = (size_t)size == to.size || wire->hung_up;
		return (size_t)size;
	}
	wire->readable = false;
	if (size < 0 && errno == EAGAIN)
		return 0;
	wire->ended = true;
	wire->receive_errno = size < 0 ? errno : 0;
	return 0;
}

static void forget_kept(struct wire *wire)
{
	free(wire->kept.data);
	wire->kept = (struct span){ NULL, 0 };
}

size_t wire_fill(struct wire *wire, size_t limit)
{
	input_owner = wire;
	unread = (struct span){ input, 0 };
	if (wire->kept.size > 0) {
		unread.size = wire->kept.size;
		memcpy(input, wire->kept.data, unread.size);
		forget_kept(wire);
	} else if (wire->fed.size > 0) {
		unread = (struct span){ wire->fed.data, MIN(wire->fed.size, limit) };
		wire->fed.data += unread.size;
		wire->fed.size -= unread.size;
		wire->readable = wire->fed.size > 0;
	} else if (limit > 0) {
		unread.size = wire_receive(wire, (struct span){ input, limit });
	}
	return unread.size;
}

bool wire_has_input(const struct wire *wire)
{
	return input_owner == wire && unread.size > 0;
}

bool wire_keep_input(struct wire *wire, struct error *error)
{
	if (!wire_has_input(wire))
		return true;
	wire->kept.data = malloc(unread.size);
	if (!wire->kept.data)
		return fail_memory(error);
	memcpy(wire->kept.data, unread.data, unread.size);
	wire->kept.size = unread.size;
	unread.size = 0;
	return true;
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

static void add_to_backlog(struct wire *wire, const uint8_t *bytes, size_t size)
{
	size_t total = wire->backlog_size + size;

	if (total > BACKLOG_MAX) {
		wire->send_errno = ENOBUFS;
		return;
	}
	uint8_t *grown = realloc(wire->backlog, total);
	if (!grown) {
		wire->send_errno = ENOMEM;
		return;
	}
	memcpy(grown + wire->backlog_size, bytes, size);
	wire->backlog = grown;
	wire->backlog_size = total;
}

static void clear_backlog(struct wire *wire)
{
	free(TAKE(wire->backlog));
	wire->backlog_at = 0;
	wire->backlog_size = 0;
}

void wire_flush(struct wire *wire)
{
	if (wire->backlog) {
		wire->backlog_at += wire_send(wire, wire->backlog + wire->backlog_at,
		                              wire->backlog_size - wire->backlog_at);
		if (wire->backlog_at == wire->backlog_size)
			clear_backlog(wire);
	}
	if (output_owner == wire) {
		size_t sent = wire->backlog ? 0 : wire_send(wire, output, output_size);

		if (sent < output_size)
			add_to_backlog(wire, output + sent, output_size - sent);
		output_size = 0;
		output_owner = NULL;
	}
	if (wire->send_errno)
		clear_backlog(wire);
}

void wire_send_ahead(struct wire *wire)
{
	if (wire->flight)
		(void)BIO_flush(wire->flight);
}

static size_t unacknowledged(const struct wire *wire)
{
	int size = 0;

	if (wire->fd < 0 || ioctl(wire->fd, SIOCOUTQ, &size) < 0)
		return 0;
	return (size_t)MAX(size, 0);
}

uint64_t wire_progress(const struct wire *wire)
{
	return wire->sent - unacknowledged(wire);
}

/* What was sent on a UNIX socket is with its reader already, and TCP_INFO fails there. */
bool wire_is_delivering(const struct wire *wire)
{
	struct tcp_info info;
	socklen_t size = sizeof info;

	return unacknowledged(wire) > 0 &&
	       getsockopt(wire->fd, IPPROTO_TCP, TCP_INFO, &info, &size) == 0 &&
	       info.tcpi_state != TCP_CLOSE;
}

struct endpoint wire_peer(const struct wire *wire)
{
	struct sockaddr_storage address = { .ss_family = AF_UNSPEC };

	getpeername(wire->fd, (struct sockaddr *)&address, &(socklen_t){ sizeof address });
	return endpoint_of(&address);
}

void wire_close(struct wire *wire)
{
	if (input_owner == wire)
		input_owner = NULL;
	if (output_owner == wire) {
		output_owner = NULL;
		output_size = 0;
	}
	events_forget(wire->fd);
	lane_close_descriptor(&wire->fd);
	forget_kept(wire);
	clear_backlog(wire);
	wire->readable = false;
}

/* The end of input looks like a pause. transfer.c tells them apart, alike in every OpenSSL. */
static int bio_read(BIO *bio, char *to, size_t size, size_t *ret_size)
{
	BIO_clear_retry_flags(bio);
	if (!wire_has_input(BIO_get_data(bio)) || size == 0) {
		*ret_size = 0;
		BIO_set_retry_read(bio);
		return 0;
	}
	*ret_size = MIN(size, unread.size);
	memcpy(to, unread.data, *ret_size);
	unread.data += *ret_size;
	unread.size -= *ret_size;
	return 1;
}

static int bio_write(BIO *bio, const char *from, size_t size, size_t *ret_size)
{
	struct wire *wire = BIO_get_data(bio);

	if (output_owner && (output_owner != wire || size > sizeof output - output_size))
		wire_flush(output_owner);
	*ret_size = MIN(size, sizeof output);
	memcpy(output + output_size, from, *ret_size);
	output_size += *ret_size;
	output_owner = wire;
	return 1;
}

/* In a handshake, OpenSSL pushes a buffer in front of us, to hold a flight until it is whole. */
static long bio_control(BIO *bio, int command, long number, void *pointer)
{
	struct wire *wire = BIO_get_data(bio);

	(void)number;
	if (command == BIO_CTRL_PUSH)
		wire->flight = pointer;
	if (command == BIO_CTRL_POP)
		wire->flight = NULL;
	if (command == BIO_CTRL_FLUSH && wire->obeys_flush)
		wire_flush(wire);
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
