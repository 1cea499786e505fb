/* The life of a connection: start, handshake and facts. */
#include "lib/internal.h"

#include "channel/socket.h"

#include <poll.h>
#include <sched.h>
#include <string.h>

/* The worker enforces a handshake's limit. We step in this much later, if it is stuck. */
#define HANDSHAKE_GRACE 1000

void connection_free(struct connection *connection)
{
	if (!connection)
		return;
	/* A cancelled thread may get here before the one that cancelled it has finished. */
	while (connection->cancels_under_way > 0 && process_is(connection->lane->process))
		sched_yield();
	set_leave(connection);
	if (connection->slot)
		lane_return_slot(connection->lane, connection->index);
	lane_release(connection->lane);
	close_fd(&connection->notification);
	close_fd(&connection->ciphertext);
	for (enum side side = 0; side < SIDE_COUNT; side++)
		free(connection->details[side]);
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
	else if (connection->cancelled)
		report_abandoned(connection);
	else
		return connection;
	return NULL;
}

/* The connection that options->resume names, or NULL if there is none or its worker has died. */
static const struct connection *resumed_connection(const tlssep_options_t *options)
{
	const struct connection *other = options->resume ? options->resume->opaque : NULL;

	if (!other || !process_is(other->lane->process) || lane_dead(other->lane))
		return NULL;
	return other;
}

static bool attach_slot(struct connection *connection, struct context *context,
                        const struct connection *resumed)
{
	/* A session is known only to the worker that has its connection. */
	if (resumed)
		connection->lane = context_same_lane(context, resumed->lane);
	if (!connection->lane)
		connection->lane = context_lane(context, connection->handshake_deadline);
	if (!connection->lane || !lane_take_slot(connection->lane, &connection->index))
		return false;

	struct slot *slot = connection->lane->slots[connection->index];
	ring_reset(&slot->in);
	ring_reset(&slot->out);
	slot->ending = 0;
	slot->files = 0;
	slot->flushing = false;
	slot->flushed = 0;
	slot->established = false;
	slot->write_ended = false;
	connection->slot = slot;
	connection->in = incoming_ring(slot);
	connection->out = outgoing_ring(slot);
	return true;
}

/* Copies the program's own trust and key into the slot, and their sizes into the request. */
static bool put_supplied(const tlssep_options_t *options, struct slot *slot,
                         struct open_request *request)
{
	const tlssep_bytes_t parts[SUPPLY_COUNT] = { options->ca, options->crl,
		                                     options->certificate, options->key };
	struct message shared = MESSAGE(slot->out_data, TLSSEP_MAX_SUPPLIED);

	for (size_t i = 0; i < SUPPLY_COUNT; i++) {
		/* An empty file must not pass for no wish to narrow. */
		if ((parts[i].data == NULL) != (parts[i].size == 0))
			return fail(&last_error, TLSSEP_STATUS_INVALID,
			            "the program's ca, crl, certificate or key is empty, or has no "
			            "data");
		put_raw(&shared, parts[i].data, parts[i].size);
		request->supplied_sizes[i] = (uint32_t)parts[i].size;
	}
	if (shared.bad)
		return fail(&last_error, TLSSEP_STATUS_LIMIT,
		            "the program's ca, crl, certificate and key exceed %d bytes",
		            TLSSEP_MAX_SUPPLIED);
	return true;
}

static bool request_open(struct connection *connection, const int fds[static 2],
                         const tlssep_options_t *options, int64_t deadline)
{
	struct open_request body = {
		.flags = options->flags,
		.handshake_timeout = options->handshake_timeout ?: HANDSHAKE_TIMEOUT,
		.idle_timeout = options->idle_timeout,
		.expected_name = options->expected_name,
		.server_name = options->server_name,
		.alpn = options->alpn,
		.identity = options->identity,
		.pins = options->pins,
	};
	const struct connection *resumed = resumed_connection(options);
	struct outgoing request;

	if (resumed && resumed->lane == connection->lane)
		body.resume = resumed->index + 1;
	if (!put_supplied(options, connection->slot, &body))
		return false;
	if (connection->explained)
		memset(connection->slot->facts, 0, FACT_COUNT * sizeof(uint32_t));
	if (!options->set) {
		code_open_request(request_begin(&request, REQUEST_OPEN, connection->index), &body);
		return lane_send(connection->lane, &request, fds, 2, deadline);
	}

	struct set_request set;
	if (!set_join(options->set, connection, &set.number))
		return false;
	struct codec encoder = request_begin(&request, REQUEST_OPEN_IN_SET, connection->index);
	code_set_request(encoder, &set);
	code_open_request(encoder, &body);
	return lane_send(connection->lane, &request, fds, 1, deadline);
}

static bool check_arguments(int fd, const tlssep_options_t *options)
{
	bool no_socket = options->flags & TLSSEP_NO_SOCKET;

	if (!check_reserved(options->reserved, COUNT(options->reserved)))
		return false;
	if (no_socket && fd != -1)
		return fail(&last_error, TLSSEP_STATUS_INVALID,
		            "TLSSEP_NO_SOCKET takes -1 for the socket");
	if (!no_socket && socket_option(fd, SO_TYPE) != SOCK_STREAM)
		return fail(&last_error, TLSSEP_STATUS_INVALID,
		            "descriptor %d is not a stream socket", fd);
	return true;
}

static struct connection *connection_new(const tlssep_options_t *options)
{
	struct connection *connection = calloc(1, sizeof *connection);
	bool blocks = !options->set && !(options->flags & (TLSSEP_NO_SOCKET | TLSSEP_NONBLOCK));
	int timeout = blocks ? -1 : 0;
	int64_t handshake_timeout = options->handshake_timeout ?: HANDSHAKE_TIMEOUT;

	if (!connection)
		return NULL;
	connection->notification = -1;
	connection->ciphertext = -1;
	connection->set_data = options->set_data;
	connection->read_timeout = timeout;
	connection->write_timeout = timeout;
	connection->close_timeout = timeout;
	connection->handshake_deadline = deadline_in(handshake_timeout + HANDSHAKE_GRACE);
	connection->explained = options->flags & TLSSEP_EXPLAIN;
	return connection;
}

static bool make_notification_socket(struct connection *connection, int *ret_theirs)
{
	if (!socket_pair(SOCK_STREAM, &connection->notification, ret_theirs))
		return false;
	/* The kernel raises this to its minimum, which one plug fills. */
	setsockopt(connection->notification, SOL_SOCKET, SO_SNDBUF, &(int){ 1 }, sizeof(int));
	return true;
}

/* With waits false, we return before the handshake is over, and the program may poll for it. */
static tlssep_status_t start(tlssep_context_t *context, int fd, const tlssep_options_t *options,
                             bool waits, tlssep_desc_t *desc)
{
	AUTO_CLOSE int network = fd, theirs = -1;
	struct context *open = context_of(context);

	if (!desc)
		return report(TLSSEP_STATUS_INVALID, "the descriptor is NULL");
	*desc = (tlssep_desc_t){ .notificationfd = -1 };
	if (!open || !check_arguments(fd, options))
		return last_error.status;

	AUTO(connection_t) connection = connection_new(options);
	if (!connection)
		return report_errno("cannot make a connection");
	if (!options->set && !make_notification_socket(connection, &theirs))
		return last_error.status;
	if (options->flags & TLSSEP_NO_SOCKET &&
	    !socket_pair(SOCK_STREAM, &connection->ciphertext, &network))
		return last_error.status;
	if (!attach_slot(connection, open, resumed_connection(options)))
		return last_error.status;

	bool plugged = waits || options->set || notify_stall(connection, STALL_FLUSH);
	int64_t deadline = waits ? connection->handshake_deadline : 0;
	if (!plugged || !request_open(connection, (int[]){ network, theirs }, options, deadline)) {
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
	return start(context, file_descriptor, options ?: &(tlssep_options_t){ 0 }, false, desc);
}

/* The worker's first publish ends the handshake, and only a success makes us doze again. */
static bool handshake_over(struct connection *connection)
{
	return !ring_dozing(&connection->in) || connection->established;
}

/*
 * The worker makes notificationfd writable just before that publish. A program that was woken by
 * this must get the result, since it may not be woken again.
 */
static void await_due_publish(struct connection *connection)
{
	if (!connection->slot->established && !connection->slot->write_ended)
		return;
	/* In short waits, since another thread may take the token that would end a long one. */
	for (int waited = 0; waited < TOKEN_PATIENCE && !handshake_over(connection); waited++)
		poll_until(connection->notification, POLLIN, deadline_in(1));
}

static tlssep_status_t await_handshake(struct connection *connection, int timeout,
                                       int64_t *deadline)
{
	while (!connection->timed_out) {
		/* Looked at first, so that what a worker published before it left still counts. */
		bool abandoned = connection_abandoned(connection);

		await_due_publish(connection);
		if (handshake_over(connection))
			return TLSSEP_STATUS_OK;
		if (abandoned)
			return report_abandoned(connection);
		if (*deadline == 0)
			*deadline = deadline_in(timeout);
		int64_t until = MIN(*deadline, connection->handshake_deadline);
		tlssep_status_t status =
			notify_wait(connection, POLLIN, timeout, &until, "the handshake");
		if (status != TLSSEP_STATUS_OK && now_ms() < connection->handshake_deadline)
			return status;
		connection->timed_out = status != TLSSEP_STATUS_OK;
	}
	return report(TLSSEP_STATUS_TIMEOUT,
	              "the handshake timed out, and the decorator's worker does not answer");
}

tlssep_status_t connection_collect(struct connection *connection, int timeout, int64_t *deadline)
{
	tlssep_status_t status = await_handshake(connection, timeout, deadline);

	if (status != TLSSEP_STATUS_OK)
		return status;
	if (!connection->slot->established) {
		status = report_end(&connection->slot->read_end);
		return status != TLSSEP_STATUS_OK ? status : report_abandoned(connection);
	}
	connection->established = true;
	notify_settle(connection);
	return TLSSEP_STATUS_OK;
}

tlssep_status_t tlssep_handshake(tlssep_desc_t *desc)
{
	struct connection *connection = connection_of(desc);

	if (!connection)
		return keep_detail(desc, SIDE_READ, last_error.status);
	int timeout = connection->read_timeout == 0 ? 0 : -1;
	return keep_detail(desc, SIDE_READ,
	                   connection_establish(connection, timeout, &(int64_t){ 0 }));
}

tlssep_status_t connection_make(tlssep_context_t *context, int fd, const tlssep_options_t *options,
                                char *name, tlssep_desc_t *desc)
{
	if (name)
		name[0] = '\0';
	tlssep_status_t status = start(context, fd, options, true, desc);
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
	bool is_text =
		!explains && fact != TLSSEP_INFO_CHANNEL_BINDING && fact != TLSSEP_INFO_PEER_NAMES;
	size_t needed = is_text ? value.size + 1 : value.size;

	if (length)
		*length = value.size;
	if (value.size == 0)
		return report(TLSSEP_STATUS_ABSENT, "the connection has no such fact");
	if (!buf || buf_size < needed)
		return report(TLSSEP_STATUS_LIMIT, "the fact needs a buffer of %zu bytes", needed);
	memcpy(buf, value.data, value.size);
	if (is_text)
		((char *)buf)[value.size] = '\0';
	return TLSSEP_STATUS_OK;
}
