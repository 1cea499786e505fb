/*
 * All that a worker decodes: requests, shared memory, a peer's bytes, and the answers of the keeper
 * and the resolver. Each part of an input is one step. Two connections that are opened in a row
 * talk to each other, so an input can reach the end of a real handshake.
 */
#include "fuzz.h"

#include "decorator/worker/worker.h"

#include <setjmp.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>

#define SLOTS 4
#define STEPS_MAX 32
#define TURNS 8

enum step {
	STEP_REQUEST,  /* the packet; it gets the descriptors that its kind takes */
	STEP_SUPPLY,   /* the slot, and bytes for its outgoing ring */
	STEP_HEADERS,  /* the slot, an offset, and bytes for the rings' positions */
	STEP_PEER,     /* bytes for the connection that has no partner yet */
	STEP_RESOLVER, /* its answer */
	STEP_SPOIL,    /* how many of the keeper's answers to spare, and a change to the next */
	STEP_TIME,     /* seconds */
	STEPS
};

noreturn void __wrap_die_lied_to(const char *how);
bool __real_message_receive(int socket, struct message *message, struct fds *ret_fds, int flags);
bool __wrap_message_receive(int socket, struct message *message, struct fds *ret_fds, int flags);
const char *__lsan_default_suppressions(void);

static jmp_buf lied_to;
static int application, file, unpaired = -1;
static int held[2 * STEPS_MAX];
static size_t held_count;
static struct fds *in_hand; /* the descriptors of the request being served */
static struct message spoil;
static unsigned spared;
static bool established;

/* A real worker exits where we jump, so this one place does not free what it holds. */
const char *__lsan_default_suppressions(void)
{
	return "leak:copy_parts";
}

void __wrap_die_lied_to(const char *how)
{
	(void)how;
	if (in_hand)
		fds_close(in_hand);
	longjmp(lied_to, 1);
}

/* The change is an offset, a flag to end the answer after it, and the new bytes. */
static void spoil_answer(struct message *answer)
{
	size_t offset = next_byte(&spoil);
	bool cut = next_byte(&spoil) & 1;
	size_t size = MIN(spoil.size - spoil.at, QUESTION_MAX / 2);

	offset = MIN(offset, answer->size);
	memcpy(answer->data + offset, spoil.data + spoil.at, size);
	answer->size = cut ? offset + size : MAX(answer->size, offset + size);
	spoil.data = NULL;
}

bool __wrap_message_receive(int socket, struct message *message, struct fds *ret_fds, int flags)
{
	if (socket == KEEPER_FD)
		keeper_answer();
	if (socket == CONTEXT_FD)
		in_hand = ret_fds;
	bool received = __real_message_receive(socket, message, ret_fds, flags);
	if (received && socket == KEEPER_FD && spoil.data && spared-- == 0)
		spoil_answer(message);
	return received;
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
	lane.epoll = epoll_create1(0);
	require(ftruncate(file, 100000) == 0 && ftruncate(lane.memory, slot_offset(SLOTS)) == 0);
	for (uint32_t index = 0; index < SLOTS; index++)
		require(lane_map(index));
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
	if (step == STEP_SPOIL) {
		spared = next_byte(&part);
		spoil = part;
	}
	if (step != STEP_SUPPLY && step != STEP_HEADERS)
		return;

	struct slot *slot = lane.slots[next_byte(&part) % SLOTS];
	size_t offset = step == STEP_HEADERS ? next_byte(&part) * sizeof(uint32_t) : 0;
	if (step == STEP_SUPPLY)
		copy_rest(slot->out_data, RING_SIZE, part);
	else if (offset < offsetof(struct slot, flushed))
		copy_rest((uint8_t *)slot + offset, offsetof(struct slot, flushed) - offset, part);
}

/* Does what the worker's loop would, as if epoll had reported everything. */
static void run_worker(void)
{
	serve_requests();
	in_hand = NULL;
	tlsa_serve_resolver();
	for (unsigned turn = 0; turn < TURNS * SLOTS; turn++) {
		struct connection *connection = lane.connections[turn % SLOTS];

		if (!connection)
			continue;
		established |= connection->established;
		wire_note(&connection->wire, EPOLLIN | EPOLLOUT);
		if (connection->relay)
			wire_note(&connection->relay->plain, EPOLLIN | EPOLLOUT);
		if (connection->deadline <= now_ms())
			connection_expire(connection);
		else
			connection_serve(connection);
	}
	keeper_answer();
	while (recv(application, &(char){ 0 }, 1, 0) > 0)
		continue;
}

/* Stands in for the worker's exit. */
static void discard(struct connection *connection)
{
	connection_fail(connection, &(struct error){ TLSSEP_STATUS_TRUNCATED, "discarded" });
	wire_flush(&connection->wire);
	wire_close(&connection->wire);
	if (connection->relay)
		wire_close(&connection->relay->plain);
	connection_hang_up(connection);
	close_fd(&connection->file);
	free(connection->relay);
	free(connection);
}

static void start_afresh(void)
{
	static uint64_t generation = UINT32_MAX;
	struct error error;

	in_hand = NULL;
	spoil.data = NULL;
	for (uint32_t index = 0; index < SLOTS; index++) {
		if (lane.connections[index])
			discard(lane.connections[index]);
		lane_free_slot(index);
		ring_reset(&lane.slots[index]->in);
		ring_reset(&lane.slots[index]->out);
	}
	while (held_count > 0)
		close_fd(&held[--held_count]);
	close_fd(&unpaired);
	close_fd(&resolver_end);
	tlsa_serve_resolver();

	/* A new generation empties the worker's cache, and leaves no session to resume. */
	pass_time(2);
	keeper_state.generation = 0;
	require(ask_state(&error));
	keeper_state.generation = ++generation;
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
	start_afresh();
	established = false;
	if (setjmp(lied_to))
		return false;
	run_steps(input);
	return established;
}
