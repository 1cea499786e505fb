#include "application.h"

#include "channel/requests.h"
#include "decorator/worker/requests.h"
#include "decorator/worker/stream/connection.h"
#include "peer.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>

#define CAPACITY 64 /* enough that the worker is never short of slots */

struct tally application;

static int lane_socket, file;
static struct slot *slot;

static struct state {
	enum use use;
	struct ring in, out;
	int notification, plain;
	bool handed_over, shut, feeding, input_ended;
	bool has_write_result;
	tlssep_status_t write_result;
} state;

void application_prepare(void)
{
	static struct board board;
	size_t file_size = STREAM_PERIOD + STREAM_PIECE_MAX;

	lane_socket = new_context_socket();
	file = memfd_create("file", 0);
	require(write(file, stream_at(0), file_size) == (ssize_t)file_size);
	lane.board = &board;
	lane.capacity = CAPACITY;
	lane.memory = memfd_create("lane", 0);
	require(ftruncate(lane.memory, slot_offset(CAPACITY)) == 0);
	slot = lane_map_slot(0);
	require(slot);
}

static struct message begin_request(enum request kind)
{
	static uint8_t buffer[REQUEST_MAX];
	struct message request = MESSAGE(buffer, sizeof buffer);

	code_request_header(ENCODER(&request), &(struct request_header){ .request = kind });
	return request;
}

static void ring_doorbell(void)
{
	lane.board->called[0] |= 1;
	lane.board->called_words[0] |= 1;
}

void application_begin(enum use use, int network)
{
	struct open_request body = { .flags = TLSSEP_SERVER, .handshake_timeout = 30000 };
	struct message request = begin_request(REQUEST_OPEN);
	AUTO_FDS fds = { .fd = { network }, .count = 2 };

	memset(slot, 0, offsetof(struct slot, facts));
	ring_reset(&slot->in);
	ring_reset(&slot->out);
	lane.board->busy[0] = 1;
	application = (struct tally){ .closed = false };
	state = (struct state){
		.use = use,
		.in = incoming_ring(slot),
		.out = outgoing_ring(slot),
		.plain = -1,
	};
	if (use == USE_FEED)
		body.flags |= TLSSEP_NO_SOCKET;
	small_socket_pair(&state.notification, &fds.fd[1]);
	code_open_request(ENCODER(&request), &body);
	require(message_send(lane_socket, &request, fds.fd, fds.count));
}

void application_end(void)
{
	application_take_reply();
	close_fd(&state.notification);
	close_fd(&state.plain);
}

bool application_is_established(void)
{
	return slot->established;
}

bool application_has_handed_over(void)
{
	return state.handed_over;
}

static bool uses_rings(void)
{
	return slot->established && !application.closed && !state.handed_over;
}

static bool can_write_ring(void)
{
	return uses_rings() && !state.shut && !slot->write_ended && slot->out.stall == STALL_NONE;
}

static void write_ring(size_t size)
{
	size_t room = ring_room(&state.out);

	require(room > 0);
	for (size_t left = MIN(size, room); left > 0;) {
		struct span span = ring_span(&state.out, 0, left);

		memcpy(span.data, stream_at(application.sent), span.size);
		state.out.position += span.size;
		application.sent += span.size;
		left -= span.size;
	}
	if (ring_publish(&state.out, 0))
		ring_doorbell();
	if (size >= room && !ring_stall(&state.out))
		ring_doorbell();
}

void application_write(size_t size)
{
	if (can_write_ring()) {
		write_ring(size);
	} else if (state.plain >= 0 && !state.shut) {
		ssize_t sent = send(state.plain, stream_at(application.sent), size, MSG_NOSIGNAL);

		application.sent += (size_t)MAX(sent, 0);
	}
}

void application_send_file(size_t size)
{
	struct file_request range = { application.sent % STREAM_PERIOD, size };

	if (!can_write_ring())
		return;
	struct message request = begin_request(REQUEST_FILE);
	slot->out.stall = STALL_FILE;
	code_file_request(ENCODER(&request), &range);
	require(message_send(lane_socket, &request, &file, 1));
	slot->files++;
	application.sent += size;
}

static bool read_ring(size_t size)
{
	size_t used = ring_used(&state.in);

	if (used == 0) {
		application.received_clean_end =
			state.in.ended && slot->read_end.status == TLSSEP_STATUS_OK;
		return false;
	}
	struct span span = ring_span(&state.in, 0, MIN(used, size));
	stream_receive(&application, span.data, span.size);
	ring_consume(&state.in, span.size);
	if (ring_unstall(&state.in))
		ring_doorbell();
	return true;
}

/* A reset is reported only once. A relayed UNIX socket cannot show a cut at all. */
static bool read_plain(size_t size)
{
	static uint8_t buffer[STREAM_PIECE_MAX];
	ssize_t received = recv(state.plain, buffer, size, 0);

	if (received > 0) {
		stream_receive(&application, buffer, (size_t)received);
		return true;
	}
	if (received == 0 && state.use == USE_DETACH)
		application.received_clean_end = true;
	state.input_ended = received == 0 || errno != EAGAIN;
	return false;
}

bool application_read(size_t size)
{
	if (uses_rings())
		return read_ring(size);
	return state.plain >= 0 && !state.input_ended && read_plain(size);
}

static void ask_to_end(uint32_t ending)
{
	slot->ending |= ending;
	ring_doorbell();
}

void application_shut_down(void)
{
	if (uses_rings())
		ask_to_end(ENDING_SHUT_DOWN);
	else if (state.plain >= 0)
		shutdown(state.plain, SHUT_WR);
	else
		return;
	state.shut = true;
	application.sent_clean_end = true;
}

void application_close(uint32_t timeout)
{
	if (application.closed)
		return;
	if (state.handed_over) {
		close_fd(&state.plain);
	} else {
		slot->close_timeout = timeout;
		ask_to_end(ENDING_SHUT_DOWN | ENDING_CLOSE);
	}
	application.sent_clean_end = true;
	application.closed = true;
}

/* The worker learns of an exit only after the last request. */
void application_exit(void)
{
	require(serve_requests());
	struct connection *connection = lane.connections[0];
	if (connection) {
		connection->transport->calls->application_gone(connection);
		lane_schedule(0);
	}
	if (!state.handed_over)
		application.closed = true;
}

void application_hand_over(void)
{
	struct relay_request body = { .detached = state.use == USE_DETACH };
	AUTO_CLOSE int theirs = -1;

	if (!uses_rings() || (state.use != USE_RELAY && state.use != USE_DETACH))
		return;
	struct message request = begin_request(REQUEST_RELAY);
	small_socket_pair(&state.plain, &theirs);
	if (body.detached)
		require(send(state.plain, "", 1, 0) == 1);
	code_relay_request(ENCODER(&request), &body);
	require(message_send(lane_socket, &request, &theirs, 1));
	state.handed_over = true;
}

void application_feed(void)
{
	struct span queued = peer_queued();
	struct feed_request body = { (uint32_t)MIN(queued.size, FED_MAX) };

	if (state.feeding || application.closed || body.size == 0)
		return;
	struct message request = begin_request(REQUEST_FEED);
	memcpy(slot->fed, queued.data, body.size);
	code_feed_request(ENCODER(&request), &body);
	require(message_send(lane_socket, &request, NULL, 0));
	state.feeding = true;
}

bool application_take_reply(void)
{
	uint8_t buffer[REPLY_MAX];
	struct message reply = MESSAGE(buffer, sizeof buffer);
	struct reply_header header;
	struct feed_reply body;

	if (!message_receive(lane_socket, &reply, NULL, 0))
		return false;
	code_reply_header(DECODER(&reply), &header);
	require(state.feeding && get_success(&reply, &(struct error){ 0 }));
	code_feed_reply(DECODER(&reply), &body);
	require(message_done(&reply));
	state.feeding = false;
	peer_dequeue(body.taken);
	return body.taken > 0;
}

void application_check_at_rest(void)
{
	if (state.has_write_result)
		require(slot->write_ended && slot->write_end.status == state.write_result);
	state.has_write_result = slot->write_ended;
	state.write_result = slot->write_end.status;

	if (!uses_rings() || slot->out.stall == STALL_NONE)
		return;
	/* Only a peer that is behind may keep a writer waiting. */
	require(!slot->write_ended && lane.connections[0]->wire.backlog);
}
