#include "decorator/worker/requests.h"

#include "channel/file.h"
#include "decorator/worker/base/ask.h"
#include "decorator/worker/check.h"
#include "decorator/worker/stream/feed_transport.h"
#include "decorator/worker/stream/relay_transport.h"
#include "decorator/worker/stream/room.h"
#include "decorator/worker/stream/sets.h"
#include "decorator/worker/stream/turn.h"

#define REQUESTS_PER_ROUND 64

/* A slot as the application knows it. A connection that has failed since is in the same state. */
enum slot_state {
	SLOT_FREE = 1 << 0, /* or we had no room for its connection */
	SLOT_STARTED = 1 << 1,
	SLOT_ESTABLISHED = 1 << 2,
	SLOT_SENDING_FILE = 1 << 3,
	SLOT_SHUT = 1 << 4,
	SLOT_GIVEN_AWAY = 1 << 5, /* closed or relayed */
	SLOT_ANY = (1 << 6) - 1,
};

struct call {
	struct request_header header;
	struct connection *connection; /* NULL if the slot is free */
	struct message untrusted;
	struct fds fds;
};

static const struct error no_descriptor = { TLSSEP_STATUS_LIMIT,
	                                    "the worker has no descriptor left (RLIMIT_NOFILE)" };

static bool has_transport(const struct connection *connection, const struct transport_calls *calls)
{
	return connection->transport->calls == calls;
}

/* For the ring transport and the feed transport, which is built on it. */
static struct ring_transport *rings_of(const struct connection *connection)
{
	return (struct ring_transport *)connection->transport;
}

static enum slot_state state_of(const struct connection *connection)
{
	if (!connection)
		return SLOT_FREE;
	if (connection->released || has_transport(connection, &relay_transport_calls))
		return SLOT_GIVEN_AWAY;
	if (!connection->established)
		return SLOT_STARTED;
	if (rings_of(connection)->ending & ENDING_SHUT_DOWN)
		return SLOT_SHUT;
	return connection->file.fd >= 0 ? SLOT_SENDING_FILE : SLOT_ESTABLISHED;
}

/* Every handler calls this after decoding, and before it acts. */
static void finish_decoding(const struct call *call)
{
	if (!message_done(&call->untrusted))
		die_lied_to("a malformed request");
}

static bool open_connection(uint32_t index, const struct open_request *untrusted, int *network,
                            int *notification, uint32_t set)
{
	struct connection *connection = connection_new(index, network);
	struct ring_transport *rings;

	if (!connection)
		return false;
	if (untrusted->flags & TLSSEP_NO_SOCKET)
		rings = feed_transport_new(notification);
	else
		rings = ring_transport_new(sizeof *rings, notification, untrusted->idle_timeout);
	if (!rings) {
		wire_close(&connection->wire);
		connection_free(connection);
		return false;
	}
	rings->set = set;
	connection->transport = &rings->base;
	turn_first(connection, untrusted);
	return true;
}

static void require_unix_stream(int fd, const char *lie)
{
	if (socket_option(fd, SO_DOMAIN) != AF_UNIX || socket_option(fd, SO_TYPE) != SOCK_STREAM)
		die_lied_to(lie);
}

/* The application learns of a refusal from its set, or when its notification socket closes. */
static void open_or_refuse(struct call *call, const struct open_request *untrusted,
                           int *notification, uint32_t set)
{
	uint32_t index = call->header.slot;

	if (!call->fds.dropped) {
		if (open_connection(index, untrusted, &call->fds.fd[0], notification, set))
			return;
		lane.board->out_of_memory[index / 64] |= BIT(index);
		room_make_for_memory();
	}
	lane.board->refused[index / 64] |= BIT(index);
	lane_free_slot(index);
	if (set != NO_SET)
		set_mark(set, index);
}

/*
 * A liar gains a handshake under its own policy, with a peer of its choice, or resumes a session of
 * its own that the same policy would let it resume.
 */
static void serve_open(struct call *call)
{
	struct open_request request;

	code_open_request(DECODER(&call->untrusted), &request);
	finish_decoding(call);
	if (!call->fds.dropped)
		require_unix_stream(call->fds.fd[1], "the notification socket is something else");
	open_or_refuse(call, &request, &call->fds.fd[1], NO_SET);
}

/* The same. A liar that names the wrong set misses its own events. */
static void serve_open_in_set(struct call *call)
{
	struct set_request set;
	struct open_request request;
	int no_notification = -1;

	code_set_request(DECODER(&call->untrusted), &set);
	code_open_request(DECODER(&call->untrusted), &request);
	finish_decoding(call);
	open_or_refuse(call, &request, &no_notification, set.number);
}

/* A liar has us send single bytes on a socket of its own. */
static void serve_set(struct call *call)
{
	struct set_request request;
	int socket = -1;

	code_set_request(DECODER(&call->untrusted), &request);
	finish_decoding(call);
	if (!call->fds.dropped) {
		require_unix_stream(call->fds.fd[0], "the socket of a set is something else");
		socket = take_fd(&call->fds.fd[0]);
	}
	set_adopt(request.number, &socket);
}

/* A liar has us read a file that it could read itself. */
static void serve_file(struct call *call)
{
	struct connection *connection = call->connection;
	struct file_request request;
	uint32_t stall = STALL_FILE;
	struct error error;

	code_file_request(DECODER(&call->untrusted), &request);
	finish_decoding(call);
	rings_of(connection)->files++;
	atomic_compare_exchange_strong(&connection->slot->out.stall, &stall, STALL_FLUSH);
	if (call->fds.dropped) {
		connection_fail(connection, &no_descriptor);
	} else if (!file_sendable(call->fds.fd[0], request.offset, request.length, &error)) {
		connection_fail(connection, &error);
	} else if (connection->writing == WRITING_OPEN && request.length > 0) {
		connection->file.fd = lane_keep_descriptor(&call->fds.fd[0]);
		connection->file.offset = request.offset;
		connection->file.left = request.length;
	}
	lane_schedule(connection->index);
}

/* A liar has us carry its own plaintext, over a socket that it could use itself. */
static void serve_relay(struct call *call)
{
	struct connection *connection = call->connection;
	struct relay_request request;
	struct error error = no_descriptor;

	code_relay_request(DECODER(&call->untrusted), &request);
	finish_decoding(call);
	if (!has_transport(connection, &ring_transport_calls))
		die_lied_to("it relays a connection with no socket");
	lane_schedule(connection->index);

	/* The application may have shut the connection down since its last turn. */
	ring_transport_calls.collect(connection);
	if (connection->released)
		die_lied_to("a request in the wrong state");
	if (!call->fds.dropped &&
	    relay_transport_take_over(connection, &call->fds.fd[0], request.detached, &error))
		return;
	ask_log(LOG_WARNING, "cannot relay a connection: %s", error.text);
	connection_release(connection, NEVER);
}

/*
 * A liar plays the peer, as it could with a socket of its own. The slot may be in any state, since
 * the library may have given up on the reply and closed the connection.
 */
static void serve_feed(struct call *call)
{
	struct connection *connection = call->connection;
	struct feed_request request;

	code_feed_request(DECODER(&call->untrusted), &request);
	finish_decoding(call);
	if (connection && !has_transport(connection, &feed_transport_calls))
		die_lied_to("it feeds a connection that has a socket");
	if (connection && !connection->released)
		feed_transport_feed(connection, call->header.serial, request.size);
	else
		feed_transport_reply(call->header.serial,
		                     (struct feed_reply){ request.size, false });
}

/* A liar learns what a handshake would have told it. */
static void serve_check(struct call *call)
{
	struct check_request request;

	code_check_request(DECODER(&call->untrusted), &request);
	finish_decoding(call);
	check_begin(call->header.serial, request.identity);
}

/* A forgotten row has no states, so it is refused. */
static const struct handler {
	unsigned states;
	size_t fds;
	void (*serve)(struct call *call);
} handlers[REQUEST_COUNT] = {
	[REQUEST_OPEN] = { SLOT_FREE, 2, serve_open },
	[REQUEST_FILE] = { SLOT_ESTABLISHED, 1, serve_file },
	[REQUEST_FEED] = { SLOT_ANY, 0, serve_feed },
	[REQUEST_CHECK] = { SLOT_ANY, 0, serve_check },
	[REQUEST_RELAY] = { SLOT_ESTABLISHED | SLOT_SENDING_FILE | SLOT_SHUT, 1, serve_relay },
	[REQUEST_SET] = { SLOT_ANY, 1, serve_set },
	[REQUEST_OPEN_IN_SET] = { SLOT_FREE, 1, serve_open_in_set },
};

/* If we are out of descriptors, fewer arrive, and that is not the sender's fault. */
static bool has_right_descriptors(const struct fds *fds, size_t wanted)
{
	return fds->dropped ? fds->count < wanted : fds->count == wanted;
}

static void serve(struct call *call)
{
	code_request_header(DECODER(&call->untrusted), &call->header);
	if (call->untrusted.bad || call->header.slot >= lane.capacity)
		die_lied_to("an unknown request or slot");

	const struct handler *handler = &handlers[call->header.request];
	call->connection = lane.connections[call->header.slot];
	if (!(handler->states & state_of(call->connection)))
		die_lied_to("a request in the wrong state");
	if (!has_right_descriptors(&call->fds, handler->fds))
		die_lied_to("the wrong number of descriptors");
	handler->serve(call);
}

bool serve_requests(void)
{
	static uint8_t buffer[REQUEST_MAX];

	for (int served = 0; served < REQUESTS_PER_ROUND; served++) {
		struct call call = { .untrusted = MESSAGE(buffer, sizeof buffer) };

		if (!message_receive(CONTEXT_FD, &call.untrusted, &call.fds, MSG_DONTWAIT)) {
			fds_close(&call.fds);
			return errno == EAGAIN;
		}
		serve(&call);
		fds_close(&call.fds);
		/* A request may have brought two descriptors, and a cut frees only one at once. */
		room_keep();
		room_keep();
	}
	return true;
}
