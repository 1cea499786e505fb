/*
 * SPDX-License-Identifier: ISC
 *
 * The core keeps con->fd, which it asks for addresses, and the library gets a duplicate.
 */
#include "port.h"

#include "chunk.h"

#include <fcntl.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>

#define COPY_SIZE (64 * 1024)        /* a file with less left is copied, not handed over */
#define LONG_RANGE (4 * 1024 * 1024) /* of a file, for a client that keeps up */

enum { IO_OK = 0, IO_FAILED = -1, IO_CLOSED = -2 }; /* as the core understands them */

struct transport {
	tlssep_desc_t desc;
	struct watch watch;
	fdnode *socket_node;
	unix_time64_t last_range; /* when a part of a file was last handed over */
	bool established;
	bool end_noticed;
};

static struct transport *transport_of(const connection *con)
{
	return con->plugin_ctx[module_slot];
}

tlssep_desc_t *transport_desc(const connection *con)
{
	struct transport *transport = transport_of(con);

	return transport ? &transport->desc : NULL;
}

/* Clients that just go away are not logged, as on a plain socket. */
static int outcome(connection *con, tlssep_status_t status, int event, signed char *ready)
{
	if (status == TLSSEP_STATUS_AGAIN) {
		watch_not_ready(&transport_of(con)->watch, event);
		*ready = 0;
	}
	if (status == TLSSEP_STATUS_OK || status == TLSSEP_STATUS_AGAIN)
		return IO_OK;
	if (status == TLSSEP_STATUS_CLOSED || status == TLSSEP_STATUS_TRUNCATED)
		return IO_CLOSED;
	LOG(con->request.conf.errh, "%s: %s", con->dst_addr_buf.ptr, tlssep_detail());
	return IO_FAILED;
}

static tlssep_status_t establish(connection *con, struct transport *transport)
{
	if (transport->established)
		return TLSSEP_STATUS_OK;
	tlssep_status_t status = tlssep_handshake(&transport->desc);
	if (status != TLSSEP_STATUS_OK)
		return status;

	const char *protocol = text_fact(&transport->desc, TLSSEP_INFO_ALPN);

	if (protocol && strcmp(protocol, "h2") == 0)
		con->request.http_version = HTTP_VERSION_2;
	transport->established = true;
	return TLSSEP_STATUS_OK;
}

static int transport_read(connection *con, chunkqueue *queue, off_t max_bytes)
{
	struct transport *transport = transport_of(con);
	off_t total = 0;

	if (!transport)
		return IO_CLOSED;
	tlssep_status_t status = establish(con, transport);
	while (status == TLSSEP_STATUS_OK && total < max_bytes) {
		chunk *last = queue->last;
		size_t room = total ? COPY_SIZE / 2 : 0; /* 0 is the core's usual size */
		char *memory = chunkqueue_get_memory(queue, &room);
		int wanted =
			(int)((off_t)room < max_bytes - total ? (off_t)room : max_bytes - total);
		int got = 0;

		status = tlssep_read(&transport->desc, memory, wanted, &got);
		chunkqueue_use_memory(queue, last, (size_t)got);
		total += got;
		if (status == TLSSEP_STATUS_OK && got == 0)
			status = TLSSEP_STATUS_CLOSED;
	}
	/* The core drops what came with an end, and the next read repeats the end. */
	if (total > 0 && status != TLSSEP_STATUS_AGAIN)
		return IO_OK;
	return outcome(con, status, FDEVENT_IN, &con->is_readable);
}

/*
 * The core's limit shares its time among connections, and a range takes none of that. Where it is
 * a rate limit, or the client is slow enough to run into server.max-write-idle, it stays.
 */
static off_t longest_range(const connection *con, const struct transport *transport, off_t limit)
{
	const request_config *conf = &con->request.conf;
	bool keeps_up = log_monotonic_secs - transport->last_range <= 1;

	return keeps_up && !conf->bytes_per_second && !conf->global_bytes_per_second ? LONG_RANGE
	                                                                             : limit;
}

/* Each of these gives the bytes that were taken, or -1 if the core could not read its file. */

static off_t hand_over_range(connection *con, chunkqueue *queue, off_t limit, tlssep_status_t *ret)
{
	struct transport *transport = transport_of(con);
	const chunk *file = queue->first;
	off_t left = file->file.length - file->offset, most = longest_range(con, transport, limit);
	off_t length = left < most ? left : most;

	if (file->file.fd < 0 && chunkqueue_open_file_chunk(queue, con->request.conf.errh) != 0)
		return -1;
	*ret = tlssep_sendfile(&transport->desc, file->file.fd, (uint64_t)file->offset,
	                       (uint64_t)length);
	if (*ret != TLSSEP_STATUS_OK)
		return 0;
	transport->last_range = log_monotonic_secs;
	return length;
}

/* Joins small chunks, so that a header and a short body share a record. */
static off_t copy_chunks(connection *con, chunkqueue *queue, off_t limit, tlssep_status_t *ret)
{
	static char joined[COPY_SIZE];
	char *data = joined;
	uint32_t size = limit < COPY_SIZE ? (uint32_t)limit : COPY_SIZE;
	int taken = 0;

	if (chunkqueue_peek_data(queue, &data, &size, con->request.conf.errh) != 0)
		return -1;
	*ret = tlssep_write(transport_desc(con), data, (int)size, &taken);
	if (*ret == TLSSEP_STATUS_OK && (uint32_t)taken < size)
		*ret = TLSSEP_STATUS_AGAIN;
	return taken;
}

static int transport_write(connection *con, chunkqueue *queue, off_t max_bytes)
{
	tlssep_status_t status = TLSSEP_STATUS_OK;

	if (!transport_of(con))
		return IO_CLOSED;
	while (status == TLSSEP_STATUS_OK && max_bytes > 0 && !chunkqueue_is_empty(queue)) {
		const chunk *first = queue->first;
		bool large = first->type == FILE_CHUNK &&
		             first->file.length - first->offset >= COPY_SIZE;
		off_t taken;

		if (large)
			taken = hand_over_range(con, queue, max_bytes, &status);
		else
			taken = copy_chunks(con, queue, max_bytes, &status);
		if (taken < 0)
			return IO_FAILED;
		chunkqueue_mark_written(queue, taken);
		max_bytes -= taken;
	}
	return outcome(con, status, FDEVENT_OUT, &con->is_writable);
}

bool transport_open(connection *con, tlssep_context_t *context, tlssep_options_t *options)
{
	server *srv = con->srv;

	options->set = events_start(srv);
	if (!options->set)
		return false;

	int duplicate = fcntl(con->fd, F_DUPFD_CLOEXEC, 0);

	if (duplicate < 0) {
		LOG(srv->errh, "%s: out of descriptors; raise server.max-fds",
		    con->dst_addr_buf.ptr);
		return false;
	}

	struct transport *transport = ck_calloc(1, sizeof *transport);

	options->set_data = &transport->watch;
	if (tlssep_start(context, duplicate, options, &transport->desc) != TLSSEP_STATUS_OK) {
		LOG(srv->errh, "%s: %s", con->dst_addr_buf.ptr, tlssep_detail());
		free(transport);
		return false;
	}
	watch_begin(&transport->watch, con->fdn);
	transport->socket_node = con->fdn;
	con->fdn = &transport->watch.node;
	con->plugin_ctx[module_slot] = transport;
	con->network_read = transport_read;
	con->network_write = transport_write;
	return true;
}

/* HTTP/2 frames its responses, but over HTTP/1 the stream's end may be all that marks one's. */
static bool is_mid_response(const request_st *r)
{
	return r->http_version <= HTTP_VERSION_1_1 && r->resp_header_len > 0 &&
	       !(r->resp_body_finished && chunkqueue_is_empty(&r->write_queue));
}

void transport_close(connection *con)
{
	struct transport *transport = transport_of(con);

	if (!transport)
		return;
	if (is_mid_response(&con->request))
		shutdown(con->fd, SHUT_RDWR); /* so that no close_notify follows */
	watch_end(&transport->watch);
	con->fdn = transport->socket_node;
	con->plugin_ctx[module_slot] = NULL;
	tlssep_close(&transport->desc);
	free(transport);
}

/*
 * While a back end works, the core watches only for a hang-up, and a set reports
 * none. The real socket's is passed on once no plaintext is left before it.
 */
void transport_notice_end(connection *con)
{
	struct transport *transport = transport_of(con);
	struct pollfd socket = { .fd = con->fd, .events = POLLRDHUP };
	char byte;
	int got = 0;

	if (!transport || !transport->established || transport->end_noticed ||
	    tlssep_peek(&transport->desc, &byte, 1, &got) == TLSSEP_STATUS_AGAIN || got > 0 ||
	    poll(&socket, 1, 0) <= 0)
		return;
	transport->end_noticed = true;
	con->fdn->handler(con, socket.revents == POLLRDHUP ? FDEVENT_RDHUP : FDEVENT_HUP);
}

/* A slow client can need longer than server.max-write-idle for what the decorator already holds. */
void transport_notice_progress(connection *con)
{
	struct tcp_info tcp;

	if (transport_of(con) && !chunkqueue_is_empty(con->write_queue) &&
	    getsockopt(con->fd, IPPROTO_TCP, TCP_INFO, &tcp, &(socklen_t){ sizeof tcp }) == 0 &&
	    tcp.tcpi_last_data_sent < 2000)
		con->write_request_ts = log_monotonic_secs;
}
