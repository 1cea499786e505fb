/*
 * What a worker decodes: requests, shared memory, a peer's bytes, and the resolver's answers. Each
 * part of an input is one step. Two connections that are opened in a row talk to each other, so an
 * input can reach the end of a real handshake.
 */
#include "fuzz.h"

#include "decorator/worker/base/keeper_link.h"
#include "decorator/worker/requests.h"
#include "decorator/worker/round.h"
#include "decorator/worker/stream/connection.h"
#include "decorator/worker/worker.h"

#include <setjmp.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>

#define SLOTS 4
#define STEPS_MAX 32
#define ROUNDS 64

enum step {
	STEP_REQUEST,  /* the packet; it gets the descriptors that its kind takes */
	STEP_SUPPLY,   /* the slot, and bytes for its outgoing ring */
	STEP_HEADERS,  /* the slot, an offset, and bytes for the rings' positions and the ending */
	STEP_PEER,     /* bytes for the connection that has no partner yet */
	STEP_RESOLVER, /* its answer */
	STEP_TIME,     /* seconds */
	STEPS
};

noreturn void __wrap_die_lied_to(const char *how);
bool __real_message_receive(int socket, struct message *message, struct fds *ret_fds, int flags);
bool __wrap_message_receive(int socket, struct message *message, struct fds *ret_fds, int flags);

static jmp_buf lied_to;
static int application, file, unpaired = -1;
static int held[2 * STEPS_MAX];
static size_t held_count;
static struct fds *in_hand; /* the descriptors of the request being served */
static bool established;

void __wrap_die_lied_to(const char *how)
{
	(void)how;
	if (in_hand)
		fds_close(in_hand);
	longjmp(lied_to, 1);
}

bool __wrap_message_receive(int socket, struct message *message, struct fds *ret_fds, int flags)
{
	if (socket == CONTEXT_FD)
		in_hand = ret_fds;
	return __real_message_receive(socket, message, ret_fds, flags);
}

void fuzz_prepare(void)
{
	static struct board board;

	keeper_prepare();
	worker_prepare();
	application = new_context_socket();
	file = memfd_create("file", 0);
	lane.board = &board;
	lane.capacity = SLOTS;
	lane.memory = memfd_create("lane", 0);
	require(events_start() && keeper_link_start());
	keeper_notify();
	require(ftruncate(file, 100000) == 0 && ftruncate(lane.memory, slot_offset(SLOTS)) == 0);
	for (uint32_t index = 0; index < SLOTS; index++)
		require(lane_map_slot(index));
}

/* Returns one end, and keeps the other at *other. */
static int new_socket(int *other)
{
	int pair[2];

	require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair) == 0);
	*other = pair[1];
	return pair[0];
}

static void send_request(struct message packet)
{
	AUTO_FDS fds = { .count = 0 };
	uint32_t request = get_u32(&packet);

	if (request == REQUEST_OPEN)
		fds.fd[fds.count++] = unpaired >= 0 ? take_fd(&unpaired) : new_socket(&unpaired);
	if (request == REQUEST_OPEN || request == REQUEST_RELAY)
		fds.fd[fds.count++] = new_socket(&held[held_count++]);
	if (request == REQUEST_RELAY)
		require(send(held[held_count - 1], "plain", 5, 0) == 5);
	if (request == REQUEST_FILE)
		fds.fd[fds.count++] = dup(file);
	packet.at = packet.size;
	packet.bad = false;
	require(message_send(application, &packet, fds.fd, fds.count));
}

static void take_step(enum step step, struct message part)
{
	if (step == STEP_REQUEST)
		send_request(part);
	if (step == STEP_PEER || step == STEP_RESOLVER)
		send(step == STEP_PEER ? unpaired : resolver_end, part.data, part.size,
		     MSG_NOSIGNAL | MSG_DONTWAIT);
	if (step == STEP_TIME)
		pass_time(next_byte(&part));
	if (step != STEP_SUPPLY && step != STEP_HEADERS)
		return;

	uint32_t index = next_byte(&part) % SLOTS;
	struct slot *slot = lane.slots[index];
	size_t offset = step == STEP_HEADERS ? next_byte(&part) * sizeof(uint32_t) : 0;
	if (step == STEP_SUPPLY)
		copy_rest(slot->out_data, RING_SIZE, part);
	else if (offset < offsetof(struct slot, flushed))
		copy_rest((uint8_t *)slot + offset, offsetof(struct slot, flushed) - offset, part);
	lane_schedule(index); /* as the doorbell would */
}

/* Does what the worker's loop would, until nothing more happens. */
static void run_worker(void)
{
	serve_requests();
	in_hand = NULL;
	for (int round = 0; round < ROUNDS; round++) {
		keeper_answer();
		bool has_events = events_collect(0);

		if (round > 0 && !has_events && !round_has_work())
			break;
		events_dispatch();
		round_serve();
		for (uint32_t index = 0; index < SLOTS; index++)
			if (lane.connections[index] && lane.connections[index]->established)
				established = true;
	}
	while (recv(application, &(char){ 0 }, 1, 0) > 0)
		continue;
}

/* Whatever an input has left, giving up on it must free all of it. */
static void start_afresh(void)
{
	in_hand = NULL;
	for (uint32_t index = 0; index < SLOTS; index++) {
		struct connection *connection = lane.connections[index];

		if (!connection)
			continue;
		/* A false position in a ring would end the worker once more. */
		connection->in.broken = false;
		connection->out.broken = false;
		connection->slot->in.head = connection->in.position;
		connection->slot->in.tail = connection->in.position << RING_FLAG_BITS;
		connection->slot->out.tail = connection->out.position << RING_FLAG_BITS;
		connection_give_up(connection, &(struct error){ TLSSEP_STATUS_TRUNCATED, "cut" });
		connection->transport->calls->application_gone(connection);
	}
	close_fd(&unpaired);
	close_fd(&resolver_end);
	while (held_count > 0)
		close_fd(&held[--held_count]);

	run_worker();
	require(lane.connection_count == 0 && lane.descriptor_count == 0);
	for (uint32_t index = 0; index < SLOTS; index++) {
		ring_reset(&lane.slots[index]->in);
		ring_reset(&lane.slots[index]->out);
		lane.slots[index]->ending = 0;
		lane.slots[index]->files = 0;
	}
	pass_time(4000); /* The worker forgets the answers of the keeper and the resolver. */
}

static void run_steps(struct message input)
{
	for (int steps = 0; steps < STEPS_MAX && input.at < input.size; steps++) {
		enum step step = next_byte(&input) % STEPS;

		take_step(step, next_part(&input));
		run_worker();
	}
}

bool fuzz_one(struct message input)
{
	volatile bool accepted = false;

	established = false;
	if (setjmp(lied_to) == 0) {
		run_steps(input);
		accepted = established;
	}
	start_afresh();
	return accepted;
}
