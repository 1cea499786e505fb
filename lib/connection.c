/* The life of a connection: start, handshake, facts and close. */
#include "lib/internal.h"

#include "channel/socket.h"

#include <poll.h>
#include <string.h>

/* The worker enforces a handshake's limit. We step in this much later, if it is stuck. */
#define HANDSHAKE_GRACE 1000

void connection_free(struct connection *connection)
{
	if (!connection)
		return;
	if (connection->slot)
		lane_return_slot(connection->lane, connection->index);
	lane_release(connection->lane);
	close_fd(&connection->notification);
	close_fd(&connection->ciphertext);
	free(connection);
}

typedef struct connection connection_t;
DEFINE_AUTO(connection_t, connection_free)

struct connection *connection_of(tlssep_desc_t *desc)
{
	struct connection *connection = desc ? desc->opaque : NULL;

	if (!connection)
		error_set(&last_error, TLSSEP_STATUS_INVALID, "the connection is not open");
	else if (!process_is(connection->lane->process))
		error_set(&last_error, TLSSEP_STATUS_FORKED,
		          "the connection belongs to the process that made it, before the fork");
	else
		return connection;
	return NULL;
}

static bool attach_slot(struct connection *connection, struct context *context)
{
	connection->lane = context_lane(context);
	if (!connection->lane || !lane_take_slot(connection->lane, &connection->index))
		return false;

	struct slot *slot = connection->slot = connection->lane->slots[connection->index];
	ring_reset(&slot->in);
	ring_reset(&slot->out);
	slot->flushed = 0;
	slot->established = false;
	slot->write_ended = false;
	connection->in = (struct ring){ .shared = &slot->in, .data = slot->in_data };
	connection->out = (struct ring){ .shared = &slot->out, .data = slot->out_data };
	return true;
}

static bool put_supplied(struct message *request, struct slot *slot,
                         const tlssep_options_t *options)
{
	const tlssep_bytes_t parts[SUPPLY_COUNT] = { options->ca, options->crl,
		                                     options->certificate, options->key };
	struct message shared = MESSAGE(slot->out_data, TLSSEP_MAX_SUPPLIED);

	for (size_t i = 0; i < SUPPLY_COUNT; i++) {
		/* An empty file must not pass for no wish to narrow. */
		if (!parts[i].data != !parts[i].size)
			return fail(&last_error, TLSSEP_STATUS_INVALID,
			            "the program's ca, crl, certificate or key is empty, or has no "
			            "data");
		put_raw(&shared, parts[i].data, parts[i].size);
		put_u32(request, (uint32_t)parts[i].size);
	}
	return !shared.bad || fail(&last_error, TLSSEP_STATUS_LIMIT,
	                           "the program's ca, crl, certificate and key exceed %d bytes",
	                           TLSSEP_MAX_SUPPLIED);
}

static bool request_open(struct connection *connection, int network, int notification,
                         const tlssep_options_t *options)
{
	uint32_t timeout = options->handshake_timeout ?: HANDSHAKE_TIMEOUT;

	connection->handshake_deadline = deadline_in((int64_t)timeout + HANDSHAKE_GRACE);
	REQUEST(request, REQUEST_OPEN, connection->index);
	put_u32(&request, options->flags);
	put_u32(&request, timeout);
	put_string(&request, options->expected_name);
	put_string(&request, options->server_name);
	put_string(&request, options->alpn);
	put_string(&request, options->identity);
	put_string(&request, options->pins);
	connection->explained = options->flags & TLSSEP_EXPLAIN;
	if (connection->explained)
		memset(connection->slot->facts, 0, FACT_COUNT * sizeof(uint32_t));
	return put_supplied(&request, connection->slot, options) &&
	       lane_send(connection->lane, &request, (int[]){ network, notification }, 2);
}

/* polled: the program may look at the notification socket before the handshake is over. */
static tlssep_status_t start(tlssep_context_t *context, int fd, const tlssep_options_t *options,
                             bool polled, tlssep_desc_t *desc)
{
	AUTO_CLOSE int network = fd, theirs = -1;
	bool no_socket = options->flags & TLSSEP_NO_SOCKET;
	struct context *open = context_of(context);

	if (!desc)
		return report(TLSSEP_STATUS_INVALID, "the descriptor is NULL");
	*desc = (tlssep_desc_t){ .notificationfd = -1 };
	if (!open)
		return last_error.status;
	if (no_socket && fd != -1)
		return report(TLSSEP_STATUS_INVALID, "TLSSEP_NO_SOCKET takes -1 for the socket");
	if (!no_socket && socket_option(fd, SO_TYPE) != SOCK_STREAM)
		return report(TLSSEP_STATUS_INVALID, "descriptor %d is not a stream socket", fd);

	AUTO(connection_t) connection = calloc(1, sizeof *connection);
	if (!connection)
		return report_errno("cannot make a connection");
	connection->notification = connection->ciphertext = -1;
	connection->read_timeout = connection->write_timeout = connection->close_timeout =
		no_socket || options->flags & TLSSEP_NONBLOCK ? 0 : -1;
	if (!socket_pair(SOCK_STREAM, &connection->notification, &theirs) ||
	    (no_socket && !socket_pair(SOCK_STREAM, &connection->ciphertext, &network)) ||
	    !attach_slot(connection, open))
		return last_error.status;

	/* The kernel raises this to its minimum, which one plug fills. */
	setsockopt(connection->notification, SOL_SOCKET, SO_SNDBUF, &(int){ 1 }, sizeof(int));
	if ((polled && !notify_stall(connection, STALL_FLUSH)) ||
	    !request_open(connection, network, theirs, options)) {
		connection->lane->board->busy[connection->index / 64] &= ~BIT(connection->index);
		return last_error.status;
	}
	desc->notificationfd = connection->notification;
	desc->opaque = TAKE(connection);
	return TLSSEP_STATUS_OK;
}

tlssep_status_t tlssep_start(tlssep_context_t *context, int file_descriptor,
                             const tlssep_options_t *options, tlssep_desc_t *desc)
{
	return start(context, file_descriptor, options ?: &(tlssep_options_t){ 0 }, true, desc);
}

/* The worker's first publish ends the handshake, and only a success makes us doze again. */
static bool handshake_over(struct connection *connection)
{
	return !ring_dozing(&connection->in) || connection->established;
}

tlssep_status_t connection_establish(struct connection *connection, int timeout, int64_t *deadline)
{
	if (connection->established)
		return TLSSEP_STATUS_OK;

	for (bool last_look = false; !handshake_over(connection);) {
		if (last_look)
			return report_abandoned(connection);
		if (*deadline == 0)
			*deadline = deadline_in(timeout);
		int64_t until = MIN(*deadline, connection->handshake_deadline);
		tlssep_status_t status =
			notify_wait(connection, POLLIN, timeout, &until, "the handshake");
		if (status != TLSSEP_STATUS_OK)
			return status;
		last_look = connection_abandoned(connection);
	}
	if (!connection->slot->established)
		return report_end(&connection->slot->read_end) ?: report_abandoned(connection);
	connection->established = true;
	notify_settle(connection);
	return TLSSEP_STATUS_OK;
}

tlssep_status_t tlssep_handshake(tlssep_desc_t *desc)
{
	struct connection *connection = connection_of(desc);

	if (!connection)
		return last_error.status;
	return connection_establish(connection, connection->read_timeout == 0 ? 0 : -1,
	                            &(int64_t){ 0 });
}

tlssep_status_t connection_make(tlssep_context_t *context, int fd, const tlssep_options_t *options,
                                char *name, tlssep_desc_t *desc)
{
	if (name)
		name[0] = '\0';
	tlssep_status_t status = start(context, fd, options, false, desc);
	if (status != TLSSEP_STATUS_OK)
		return status;

	status = connection_establish(desc->opaque, -1, &(int64_t){ 0 });
	if (options->flags & TLSSEP_EXPLAIN)
		return TLSSEP_STATUS_OK;
	if (status == TLSSEP_STATUS_OK && name)
		status = tlssep_info(desc, TLSSEP_INFO_PEER_NAME, name, TLSSEP_MAX_NAME_SIZE, NULL);
	return status == TLSSEP_STATUS_OK ? status : connection_discard(desc);
}

tlssep_status_t tlssep_connect(tlssep_context_t *context, int file_descriptor,
                               const char *expected_name, char *name, tlssep_desc_t *desc)
{
	return connection_make(context, file_descriptor,
	                       &(tlssep_options_t){ .expected_name = expected_name }, name, desc);
}

tlssep_status_t tlssep_accept(tlssep_context_t *context, int file_descriptor,
                              const char *expected_name, char *name, tlssep_desc_t *desc)
{
	tlssep_options_t options = {
		.flags = TLSSEP_SERVER | (name ? TLSSEP_CLIENT_CERT : 0U),
		.expected_name = expected_name,
	};

	return connection_make(context, file_descriptor, &options, name, desc);
}

tlssep_status_t tlssep_info(tlssep_desc_t *desc, tlssep_info_t fact, void *buf, size_t buf_size,
                            size_t *length)
{
	struct connection *connection = connection_of(desc);

	if (length)
		*length = 0;
	if (!connection)
		return last_error.status;
	if ((unsigned)fact >= FACT_COUNT || (!buf && buf_size > 0))
		return report(TLSSEP_STATUS_INVALID, "no such kind of fact, or no buffer for it");
	tlssep_status_t status = connection_establish(connection, 0, &(int64_t){ 0 });
	bool explains = fact == TLSSEP_INFO_PEER_CHAIN || fact == TLSSEP_INFO_EXPLANATION;
	if (status != TLSSEP_STATUS_OK &&
	    !(explains && connection->explained && handshake_over(connection)))
		return status;

	struct message facts = MESSAGE(connection->slot->facts, FACTS_MAX);
	struct message value = get_bytes(&facts);
	for (unsigned i = 0; i < (unsigned)fact; i++)
		value = get_bytes(&facts);
	bool is_text = !explains && fact != TLSSEP_INFO_CHANNEL_BINDING;

	if (length)
		*length = value.size;
	if (value.size == 0)
		return report(TLSSEP_STATUS_ABSENT, "the connection has no such fact");
	if (!buf || buf_size < value.size + is_text)
		return report(TLSSEP_STATUS_LIMIT, "the fact needs a buffer of %zu bytes",
		              value.size + is_text);
	memcpy(buf, value.data, value.size);
	if (is_text)
		((char *)buf)[value.size] = '\0';
	return TLSSEP_STATUS_OK;
}

/* The worker hangs up the notification socket once it knows how the stream ended. */
static tlssep_status_t request_close(struct connection *connection, bool clean)
{
	int timeout = connection->close_timeout;
	bool established = connection->slot->established;
	/* A peer that has sent us data has accepted us, so then no failure is left to wait for. */
	bool settled = connection->in.position > 0 && connection->slot->out.stall == STALL_NONE &&
	               connection->slot->flushed == connection->out.position;
	tlssep_status_t status = TLSSEP_STATUS_OK;

	REQUEST(request, REQUEST_CLOSE, connection->index);
	put_u32(&request, timeout > 0 ? (uint32_t)timeout : 0);
	put_u32(&request, clean);
	bool sent = lane_send(connection->lane, &request, NULL, 0);
	if (!established)
		return TLSSEP_STATUS_OK;
	if (sent && (timeout == 0 || settled) && !connection->slot->write_ended)
		return TLSSEP_STATUS_OK;
	if (sent && !connection->slot->write_ended)
		status = notify_wait(connection, 0, timeout, &(int64_t){ 0 }, "closing");
	if (connection->slot->write_ended)
		return report_end(&connection->slot->write_end);
	return sent ? status ?: report_abandoned(connection) : last_error.status;
}

static tlssep_status_t close_descriptor(tlssep_desc_t *desc, bool clean)
{
	if (!desc)
		return report(TLSSEP_STATUS_INVALID, "the descriptor is NULL");
	AUTO(connection_t) connection = TAKE(desc->opaque);
	desc->notificationfd = -1;
	if (!connection || !process_is(connection->lane->process))
		return TLSSEP_STATUS_OK;
	return request_close(connection, clean);
}

tlssep_status_t tlssep_close(tlssep_desc_t *desc)
{
	return close_descriptor(desc, true);
}

tlssep_status_t connection_discard(tlssep_desc_t *desc)
{
	struct error cause = last_error;

	close_descriptor(desc, false);
	last_error = cause;
	return cause.status;
}
