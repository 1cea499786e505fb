/* An application that lies on its sockets loses its own lane, and no more. */
#include "liar.h"

#include <fcntl.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>

enum state { FREE, STALE, REFUSED, STARTED, ESTABLISHED, SENDING, SHUT, CLOSING, RELAYED, STATES };

#define IN(state) (1U << (state))
#define OPEN (IN(ESTABLISHED) | IN(SENDING) | IN(SHUT))
#define ANY (IN(STATES) - 1)

static const struct {
	unsigned states;
	size_t fds;
} rules[REQUEST_COUNT] = {
	[REQUEST_OPEN] = { IN(FREE) | IN(STALE) | IN(REFUSED), 2 },
	[REQUEST_FILE] = { IN(ESTABLISHED), 1 },
	[REQUEST_FEED] = { ANY, 0 },
	[REQUEST_CHECK] = { ANY, 0 },
	[REQUEST_RELAY] = { OPEN, 1 },
	[REQUEST_SET] = { ANY, 1 },
	[REQUEST_OPEN_IN_SET] = { IN(FREE) | IN(STALE) | IN(REFUSED), 1 },
};

static int large_file, nulls[16];

/* A handshake with a peer that says nothing, whose socket is the result. */
static int start_in_vain(struct liar *liar)
{
	int fds[2];

	tcp_pair(fds);
	start(&liar->context, fds[0], TLSSEP_NONBLOCK, &liar->desc);
	return fds[1];
}

static int have_refused(struct liar *liar)
{
	pid_t worker = (pid_t)liar->lane->board->life;
	struct rlimit usual;

	must(prlimit(worker, RLIMIT_NOFILE, NULL, &usual));
	must(prlimit(worker, RLIMIT_NOFILE, &(struct rlimit){ 0, usual.rlim_max }, NULL));
	int peer = start_in_vain(liar);
	assert_true(survives_or_objects(liar));
	must(prlimit(worker, RLIMIT_NOFILE, &usual, NULL));
	return peer;
}

/* Brings slot 0 to a state that lasts. Returns a descriptor to close afterwards, or -1. */
static int reach(struct liar *liar, enum state state)
{
	int plain = -1;

	liar_begin(liar);
	if (state == FREE)
		return -1;
	if (state == REFUSED || state == STARTED)
		return state == REFUSED ? have_refused(liar) : start_in_vain(liar);

	liar_connect(liar);
	if (state == SENDING || state == CLOSING)
		assert_ok(tlssep_sendfile(&liar->desc, large_file, 0, PAYLOAD_SIZE));
	if (state == SHUT)
		assert_ok(tlssep_shutdown(&liar->desc));
	if (state == CLOSING || state == STALE)
		assert_ok(tlssep_close(&liar->desc));
	if (state == RELAYED)
		assert_ok(tlssep_detach(&liar->desc, &plain));
	/* An ending goes through the slot. The worker has seen it after one more round. */
	if (state == SHUT || state == CLOSING)
		assert_true(survives_or_objects(liar));
	if (state == STALE) {
		tlssep_close(&liar->peer);
		assert_soon(liar->lane->board->busy[0] == 0);
	}
	return plain;
}

/* The body is one byte, which suits no request: a lie that is looked for after all the others. */
static void assert_objection(uint32_t request, enum state state, size_t fds, const char *words)
{
	struct message message = WORDS(request, 0, 0, 0);
	struct liar liar;
	AUTO_CLOSE int held = reach(&liar, state);

	message.at = sizeof(struct request_header) + 1;
	send_packet(liar.lane->socket, &message, nulls, fds);
	assert_last_words(liar.lane->socket, words);
	liar_end(&liar);
}

static void every_request_in_every_state(void **state)
{
	(void)state;
	for (uint32_t request = 0; request < REQUEST_COUNT; request++)
		for (enum state slot = 0; slot < STATES; slot++)
			assert_objection(request, slot, rules[request].fds,
			                 rules[request].states & IN(slot) ? "a malformed request"
			                                                  : "in the wrong state");
}

static void every_request_with_extra_or_missing_descriptors(void **state)
{
	static const size_t counts[] = { 0, 1, 2, 3, COUNT(nulls) };

	(void)state;
	for (uint32_t request = 0; request < REQUEST_COUNT; request++)
		for (size_t i = 0; i < COUNT(counts); i++)
			if (counts[i] != rules[request].fds)
				assert_objection(request,
				                 rules[request].states & IN(FREE) ? FREE
				                                                  : ESTABLISHED,
				                 counts[i], "the wrong number of descriptors");
}

static void unknown_requests_and_slots(void **state)
{
	static uint32_t oversized[REQUEST_MAX] = { REQUEST_CHECK };
	const struct message lies[] = {
		WORDS(REQUEST_COUNT, 0, 0),
		WORDS(UINT32_MAX, 0, 0),
		WORDS(REQUEST_CHECK, 0),
		WORDS(REQUEST_CHECK, TLSSEP_MAX_CONNECTIONS, 0, 0),
		WORDS(REQUEST_FEED, UINT32_MAX, 0, 0),
		{ .data = (uint8_t *)oversized, .at = sizeof oversized },
	};
	struct liar liar;

	(void)state;
	for (size_t i = 0; i < COUNT(lies); i++) {
		liar_begin(&liar);
		send_packet(liar.lane->socket, &lies[i], NULL, 0);
		assert_last_words(liar.lane->socket, "an unknown request or slot");
		liar_end(&liar);
	}
}

static void more_than_the_slot_holds(void **state)
{
	const struct message lies[] = {
		WORDS(REQUEST_FEED, 0, 0, FED_MAX + 1),
		WORDS(REQUEST_FEED, 0, 0, UINT32_MAX),
	};
	struct liar liar;

	(void)state;
	for (size_t i = 0; i < COUNT(lies); i++) {
		reach(&liar, ESTABLISHED);
		send_packet(liar.lane->socket, &lies[i], NULL, 0);
		assert_last_words(liar.lane->socket, "a malformed request");
		liar_end(&liar);
	}
}

static void a_request_for_another_transport(void **state)
{
	struct liar liar;

	(void)state;
	for (enum state slot = STARTED; slot < STATES; slot++) {
		AUTO_CLOSE int held = reach(&liar, slot);

		send_packet(liar.lane->socket, &WORDS(REQUEST_FEED, 0, 0, 0), NULL, 0);
		assert_last_words(liar.lane->socket, "it feeds a connection that has a socket");
		liar_end(&liar);
	}
}

/* It supplies more than the slot holds, or resumes a connection beyond the last slot. */
static void opening_with_numbers_out_of_range(void **state)
{
	static const uint32_t numbers[][3] = {
		{ TLSSEP_MAX_SUPPLIED, 1, 0 },
		{ UINT32_MAX, 0, 0 },
		{ 0, 0, TLSSEP_MAX_CONNECTIONS + 1 },
	};
	struct liar liar;

	(void)state;
	for (size_t i = 0; i < COUNT(numbers); i++) {
		/* A server with no strings, then the four supplied sizes, and resume. */
		struct message lie = WORDS(REQUEST_OPEN, 0, 0, TLSSEP_SERVER, 1000, 0, 0, 0, 0, 0,
		                           0, 0, numbers[i][0], numbers[i][1], 0, 0, numbers[i][2]);
		int pair[2];

		liar_begin(&liar);
		must(socketpair(AF_UNIX, SOCK_STREAM, 0, pair));
		send_packet(liar.lane->socket, &lie, pair, 2);
		assert_last_words(liar.lane->socket, "a malformed request");
		must(close(pair[0]));
		must(close(pair[1]));
		liar_end(&liar);
	}
}

/* Between these two, the library's one request is held up and has a descriptor changed. */
struct tap {
	int lane, ends[2];
};

static struct tap tap_begin(struct liar *liar)
{
	struct tap tap = { .lane = liar->lane->socket };

	must(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, tap.ends));
	liar->lane->socket = tap.ends[0];
	return tap;
}

static void tap_end(struct liar *liar, struct tap *tap, size_t which, int replacement)
{
	uint8_t buffer[REQUEST_MAX];
	struct message request = MESSAGE(buffer, sizeof buffer);
	AUTO_FDS fds = { .count = 0 };

	liar->lane->socket = tap->lane;
	assert_true(message_receive(tap->ends[1], &request, &fds, MSG_DONTWAIT));
	request.at = request.size;
	must(dup2(replacement, fds.fd[which]));
	send_packet(tap->lane, &request, fds.fd, fds.count);
	must(close(tap->ends[0]));
	must(close(tap->ends[1]));
}

enum kind { DEVICE, DIRECTORY, KERNEL_FILE, EVENT, PIPE, DATAGRAM, UNCONNECTED, LISTENER, KINDS };

/* None is a connected stream socket or a regular file. */
static int open_kind(enum kind kind)
{
	static const char *const paths[] = { "/dev/null", "/", "/proc/self/status" };
	int fds[2];

	if (kind <= KERNEL_FILE)
		return must(open(paths[kind], O_RDONLY));
	if (kind == EVENT)
		return must(eventfd(0, 0));
	if (kind == PIPE || kind == DATAGRAM) {
		must(kind == PIPE ? pipe(fds) : socketpair(AF_UNIX, SOCK_DGRAM, 0, fds));
		must(close(fds[0]));
		return fds[1];
	}
	int fd = tcp_bound();
	if (kind == LISTENER)
		must(listen(fd, 1));
	return fd;
}

static void descriptors_of_the_wrong_kind_to_open(void **state)
{
	struct liar liar;

	(void)state;
	for (enum kind kind = 0; kind < KINDS; kind++) {
		for (size_t which = 0; which < 2; which++) {
			AUTO_CLOSE int wrong = open_kind(kind);

			liar_begin(&liar);
			struct tap tap = tap_begin(&liar);
			AUTO_CLOSE int peer = start_in_vain(&liar);
			tap_end(&liar, &tap, which, wrong);
			if (which == 0) {
				assert_true(polls(liar.desc.notificationfd, POLLIN, PATIENCE));
				assert_fails(tlssep_handshake(&liar.desc), INVALID,
				             "socket is not");
				assert_true(survives_or_objects(&liar));
			} else {
				assert_last_words(liar.lane->socket, "the notification socket");
			}
			liar_end(&liar);
			assert_true(kind != LISTENER || socket_option(wrong, SO_ACCEPTCONN) == 1);
		}
	}
}

static void descriptors_of_the_wrong_kind_to_send_or_relay(void **state)
{
	struct liar liar;

	(void)state;
	for (enum kind kind = 0; kind < KINDS; kind++) {
		for (int relay = 0; relay < 2; relay++) {
			AUTO_CLOSE int wrong = open_kind(kind), plain = -1;

			liar_begin(&liar);
			liar_connect(&liar);
			struct tap tap = tap_begin(&liar);
			assert_ok(relay ? tlssep_detach(&liar.desc, &plain)
			                : tlssep_sendfile(&liar.desc, large_file, 0, MIB));
			tap_end(&liar, &tap, 0, wrong);
			assert_fails(read_nothing(&liar.peer), TRUNCATED, "");
			assert_true(survives_or_objects(&liar));
			liar_end(&liar);
		}
	}
}

static int make_memory(off_t size, int seals)
{
	int fd = must(memfd_create("liar", MFD_ALLOW_SEALING));

	must(ftruncate(fd, size));
	must(fcntl(fd, F_ADD_SEALS, seals));
	return fd;
}

static void assert_set_up_refused(tlssep_context_t *context, uint32_t slots, const int *fds,
                                  size_t count, const char *words)
{
	int lane[2];

	must(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, lane));
	if (fds)
		send_packet(lane[0], &WORDS(slots), fds, count);
	else
		must(shutdown(lane[0], SHUT_WR));
	send_packet(((struct context *)context->opaque)->socket, &WORDS(PROTOCOL_VERSION), &lane[1],
	            1);
	must(close(lane[1]));
	assert_last_words(lane[0], words);
	must(close(lane[0]));
}

static void false_set_ups(void **state)
{
	enum { SEALS = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL };
	AUTO_CLOSE int good = make_memory(slot_offset(1), SEALS), bell = open_kind(EVENT);
	AUTO_CLOSE int shrinkable = make_memory(slot_offset(1), SEALS & ~F_SEAL_SHRINK);
	AUTO_CLOSE int small = make_memory(slot_offset(1) - 1, SEALS), other = open_kind(PIPE);

	assert_set_up_refused(*state, 1, NULL, 0, "never set up");
	assert_set_up_refused(*state, 0, (int[]){ good, bell }, 2, "malformed");
	assert_set_up_refused(*state, TLSSEP_MAX_CONNECTIONS + 1, (int[]){ good, bell }, 2,
	                      "malformed");
	assert_set_up_refused(*state, 1, &good, 1, "malformed");
	assert_set_up_refused(*state, 1, (int[]){ good, bell, bell, bell }, 4, "malformed");
	assert_set_up_refused(*state, 2, (int[]){ good, bell }, 2, "not sealed at its size");
	assert_set_up_refused(*state, 1, (int[]){ small, bell }, 2, "not sealed at its size");
	assert_set_up_refused(*state, 1, (int[]){ shrinkable, bell }, 2, "not sealed");
	assert_set_up_refused(*state, 1, (int[]){ large_file, bell }, 2, "not sealed");
	assert_set_up_refused(*state, 1, (int[]){ good, other }, 2, "something else");
	assert_set_up_refused(*state, 1, (int[]){ good, bell, other }, 3, "something else");
}

static void false_requests_for_lanes_are_dropped(void **state)
{
	const struct message lies[] = { WORDS(PROTOCOL_VERSION + 1), WORDS(PROTOCOL_VERSION, 0) };
	int socket = ((struct context *)((tlssep_context_t *)*state)->opaque)->socket, lane[2];
	struct liar liar;

	must(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, lane));
	for (size_t i = 0; i < COUNT(lies); i++)
		send_packet(socket, &lies[i], &lane[1], 1);
	send_packet(socket, &WORDS(PROTOCOL_VERSION), NULL, 0);
	send_packet(socket, &WORDS(PROTOCOL_VERSION), (int[]){ lane[1], lane[1] }, 2);
	for (enum kind kind = 0; kind < KINDS; kind++) {
		AUTO_CLOSE int wrong = open_kind(kind);

		send_packet(socket, &WORDS(PROTOCOL_VERSION), &wrong, 1);
	}
	must(close(lane[1]));

	/* A worker would have objected, and a spawner that kept the socket would not hang up. */
	assert_last_words(lane[0], "no word");
	must(close(lane[0]));
	liar_begin(&liar);
	liar_end(&liar);
}

static void assert_greeting_refused(struct message greeting, const char *words)
{
	const char *decorator = getenv("TLSSEP_DECORATOR") ?: "";
	int ends[2];

	must(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends));
	pid_t child = fork_child();
	if (child == 0) {
		must(dup2(must(dup(ends[1])), CONTEXT_FD));
		must(execl(decorator, decorator, "--config", getenv("TLSSEP_CONFIG"), NULL));
	}
	must(close(ends[1]));
	send_packet(ends[0], &greeting, nulls, 2);
	assert_last_words(ends[0], words);
	assert_child_passes(child);
	must(close(ends[0]));
}

static void false_greetings(void **state)
{
	(void)state;
	assert_greeting_refused(WORDS(PROTOCOL_VERSION + 1, 0, 0), "the library speaks protocol");
	assert_greeting_refused(WORDS(PROTOCOL_VERSION), "malformed");
	assert_greeting_refused(WORDS(PROTOCOL_VERSION, UINT32_MAX, 0), "malformed");
	assert_greeting_refused(WORDS(PROTOCOL_VERSION, 4, 0x41414141, 0), "malformed");
	assert_greeting_refused(WORDS(PROTOCOL_VERSION, 0, 0, 0), "malformed");
}

static void a_flood_whose_replies_are_never_read(void **state)
{
	struct liar liar;

	(void)state;
	liar_begin(&liar);
	AUTO_CLOSE int log = open_log();
	for (int i = 0; i < 100000 && !polls(liar.lane->socket, POLLRDHUP, 0); i++)
		send_packet(liar.lane->socket, &WORDS(REQUEST_FEED, 0, 0, 0), NULL, 0);

	/* There is no room for its last words on the socket. */
	assert_logged(log, "does not read its replies");
	liar_end(&liar);
}

static void a_flood_of_connections_and_of_lanes(void **state)
{
	struct liar liars[32];

	(void)state;
	for (size_t i = 0; i < COUNT(liars); i++)
		liar_begin(&liars[i]);
	for (int i = 0; i < 500; i++) {
		must(close(start_in_vain(liars)));
		tlssep_close(&liars->desc);
	}
	assert_soon(liars->lane->board->busy[0] == 0);
	assert_true(survives_or_objects(liars));
	for (size_t i = 0; i < COUNT(liars); i++)
		liar_end(&liars[i]);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		LIAR_TEST(every_request_in_every_state),
		LIAR_TEST(every_request_with_extra_or_missing_descriptors),
		LIAR_TEST(unknown_requests_and_slots),
		LIAR_TEST(more_than_the_slot_holds),
		LIAR_TEST(a_request_for_another_transport),
		LIAR_TEST(opening_with_numbers_out_of_range),
		LIAR_TEST(descriptors_of_the_wrong_kind_to_open),
		LIAR_TEST(descriptors_of_the_wrong_kind_to_send_or_relay),
		LIAR_TEST(false_set_ups),
		LIAR_TEST(false_requests_for_lanes_are_dropped),
		LIAR_TEST(false_greetings),
		LIAR_TEST(a_flood_whose_replies_are_never_read),
		LIAR_TEST(a_flood_of_connections_and_of_lanes),
	};

	large_file = make_memory(PAYLOAD_SIZE, 0);
	nulls[0] = open_kind(DEVICE);
	for (size_t i = 1; i < COUNT(nulls); i++)
		nulls[i] = nulls[0];
	return RUN_TESTS(tests);
}
