/* All that the application can ask of its worker. Anything else ends the lane. */
#include "decorator/worker/worker.h"

#include "channel/file.h"
#include "channel/socket.h"

#define REQUESTS_PER_TURN 64

/* A slot as the application knows it. One that has failed since is in the same state. */
enum state {
	SLOT_FREE = 1 << 0,
	SLOT_REFUSED = 1 << 1,
	SLOT_STARTED = 1 << 2,
	SLOT_ESTABLISHED = 1 << 3,
	SLOT_SENDING_FILE = 1 << 4,
	SLOT_SHUT = 1 << 5,
	SLOT_CLOSING = 1 << 6,
	SLOT_HELD = SLOT_REFUSED | SLOT_STARTED | SLOT_ESTABLISHED | SLOT_SENDING_FILE | SLOT_SHUT,
	SLOT_ANY = SLOT_FREE | SLOT_HELD | SLOT_CLOSING,
};

struct call {
	uint32_t index;
	struct connection *connection; /* NULL if the slot is free or refused */
	struct message untrusted;
	struct fds fds;
};

static enum state state_of(uint32_t index)
{
	const struct connection *connection = lane.connections[index];

	if (!connection)
		return lane.refused[index] ? SLOT_REFUSED : SLOT_FREE;
	if (connection->released || connection->relay)
		return SLOT_CLOSING;
	if (connection->shut)
		return SLOT_SHUT;
	if (connection->file >= 0)
		return SLOT_SENDING_FILE;
	return connection->established ? SLOT_ESTABLISHED : SLOT_STARTED;
}

/* Every handler calls this after decoding, and before it acts. */
static void finish_decoding(const struct call *call)
{
	if (!message_done(&call->untrusted))
		die_lied_to("a malformed request");
}

static void reply(const struct error *error, const void *body, size_t size)
{
	uint8_t buffer[REPLY_MAX];
	struct message message = MESSAGE(buffer, sizeof buffer);

	put_error(&message, error);
	put_raw(&message, body, size);
	if (!message_send(CONTEXT_FD, &message, NULL, 0) && errno == EAGAIN)
		die_lied_to("it does not read its replies");
}

/* A liar gains a handshake under its own policy, with a peer of its choice. */
static void serve_open(struct call *call)
{
	struct open_request request;

	request.flags = get_u32(&call->untrusted);
	request.timeout = get_u32(&call->untrusted);
	request.expected_name = get_string(&call->untrusted);
	request.server_name = get_string(&call->untrusted);
	request.alpn = get_string(&call->untrusted);
	request.identity = get_string(&call->untrusted);
	request.pins = get_string(&call->untrusted);
	get_raw(&call->untrusted, request.sizes, sizeof request.sizes);
	finish_decoding(call);

	if (!call->fds.dropped && (socket_option(call->fds.fd[1], SO_DOMAIN) != AF_UNIX ||
	                           socket_option(call->fds.fd[1], SO_TYPE) != SOCK_STREAM))
		die_lied_to("the notification socket is something else");
	/* The application learns of a refusal when its notification socket closes. */
	lane.refused[call->index] =
		call->fds.dropped ||
		!connection_open(call->index, &call->fds.fd[0], &call->fds.fd[1], &request);
	/* The hello goes ahead of other work, so that the peer has its own to do meanwhile. */
	if (!lane.refused[call->index])
		connection_serve(lane.connections[call->index]);
}

/* A liar has us read a file that it could read itself. */
static void serve_file(struct call *call)
{
	struct connection *connection = call->connection;
	uint64_t offset = get_u64(&call->untrusted), length = get_u64(&call->untrusted);
	uint32_t stall = STALL_FILE;
	struct error error;

	finish_decoding(call);
	atomic_compare_exchange_strong(&connection->slot->out.stall, &stall, STALL_FLUSH);
	if (call->fds.dropped) {
		error_set(&error, TLSSEP_STATUS_LIMIT,
		          "the decorator has no descriptor left for the file");
		connection_fail(connection, &error);
	} else if (!file_sendable(call->fds.fd[0], offset, length, &error)) {
		connection_fail(connection, &error);
	} else if (!connection->write_ended && length > 0) {
		connection->file = take_fd(&call->fds.fd[0]);
		connection->file_offset = offset;
		connection->file_left = length;
	}
	lane_schedule(connection);
}

static void serve_shutdown(struct call *call)
{
	finish_decoding(call);
	call->connection->shut = true;
	lane_schedule(call->connection);
}

static void serve_close(struct call *call)
{
	uint32_t timeout = get_u32(&call->untrusted);
	bool clean = get_u32(&call->untrusted);

	finish_decoding(call);
	if (!call->connection) {
		lane_free_slot(call->index);
		return;
	}
	call->connection->shut |= clean;
	connection_release(call->connection, timeout ? deadline_in(timeout) : NEVER);
}

/* A liar has us carry its own plaintext, over a socket that it could use itself. */
static void serve_relay(struct call *call)
{
	struct connection *connection = call->connection;
	struct error error;

	connection->detached = get_u32(&call->untrusted);
	finish_decoding(call);
	lane_publish_held();
	connection_hang_up(connection);
	lane_schedule(connection);
	if (call->fds.dropped)
		error_set(&error, TLSSEP_STATUS_LIMIT, "the decorator has no descriptor left");
	else if (relay_begin(connection, &call->fds.fd[0], &error))
		return;
	ask_log(LOG_WARNING, "cannot relay a connection: %s", error.text);
	connection_release(connection, NEVER);
}

/* The connection is not released, so serving it cannot free it. */
static enum sync catch_up(struct connection *connection, uint32_t *fed)
{
	struct wire *wire = &connection->wire;

	/* We may be ahead of epoll. */
	wire->fed = (struct span){ connection->slot->fed, *fed };
	wire->readable = true;
	wire->blocked = false;
	for (int turns = 0; turns < REQUESTS_PER_TURN && connection_serve(connection); turns++)
		continue;
	lane_publish_held();
	lane_schedule(connection);

	/* Once reading is over, all input counts as taken, and the other calls say why. */
	*fed -= connection->read_ended ? 0 : (uint32_t)wire->fed.size;
	wire->fed.size = 0;
	if (connection->handshake && connection->handshake->awaiting)
		return SYNC_LOOKING_UP;
	return wire->backlog || connection->file >= 0 || (wire->readable && !connection->read_ended)
	               ? SYNC_UNFINISHED
	               : SYNC_FINISHED;
}

/* A liar plays the peer, as it could with a socket of its own. */
static void serve_sync(struct call *call)
{
	uint32_t fed = get_u32(&call->untrusted);

	finish_decoding(call);
	if (fed > FED_MAX)
		die_lied_to("it feeds more than fits");
	uint32_t state = call->connection ? catch_up(call->connection, &fed) : SYNC_FINISHED;
	reply(&(struct error){ .status = TLSSEP_STATUS_OK }, (uint32_t[]){ state, fed },
	      2 * sizeof(uint32_t));
}

/* A liar learns what a handshake would have told it. */
static void serve_check(struct call *call)
{
	const char *identity = get_string(&call->untrusted);
	struct error error;

	finish_decoding(call);
	if (identity_check(identity, &error))
		error.status = TLSSEP_STATUS_OK;
	reply(&error, NULL, 0);
}

/* A forgotten row has no states, so it is refused. */
static const struct {
	unsigned states;
	size_t fds;
	void (*serve)(struct call *call);
} requests[REQUEST_COUNT] = {
	[REQUEST_OPEN] = { SLOT_FREE, 2, serve_open },
	[REQUEST_FILE] = { SLOT_ESTABLISHED, 1, serve_file },
	[REQUEST_SHUTDOWN] = { SLOT_ESTABLISHED | SLOT_SENDING_FILE, 0, serve_shutdown },
	[REQUEST_CLOSE] = { SLOT_HELD, 0, serve_close },
	[REQUEST_SYNC] = { SLOT_HELD, 0, serve_sync },
	[REQUEST_CHECK] = { SLOT_ANY, 0, serve_check },
	[REQUEST_RELAY] = { SLOT_ESTABLISHED | SLOT_SENDING_FILE | SLOT_SHUT, 1, serve_relay },
};

static void serve(struct call *call)
{
	uint32_t request = get_u32(&call->untrusted);

	call->index = get_u32(&call->untrusted);
	if (call->untrusted.bad || request >= REQUEST_COUNT || call->index >= lane.capacity)
		die_lied_to("an unknown request or slot");
	if (!(requests[request].states & state_of(call->index)))
		die_lied_to("a request in the wrong state");
	/* If we are out of descriptors, fewer arrive, and that is not the sender's fault. */
	if (call->fds.dropped ? call->fds.count >= requests[request].fds
	                      : call->fds.count != requests[request].fds)
		die_lied_to("the wrong number of descriptors");
	call->connection = lane.connections[call->index];
	requests[request].serve(call);
}

bool serve_requests(void)
{
	static uint8_t buffer[REQUEST_MAX];

	for (int served = 0; served < REQUESTS_PER_TURN; served++) {
		struct call call = { .untrusted = MESSAGE(buffer, sizeof buffer) };
		bool received =
			message_receive(CONTEXT_FD, &call.untrusted, &call.fds, MSG_DONTWAIT);

		if (received)
			serve(&call);
		fds_close(&call.fds);
		if (!received)
			return errno == EAGAIN;
	}
	return true;
}
