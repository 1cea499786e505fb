/*
 * One connection between an honest application and a peer, through any order of events and on any
 * transport. Whatever happens:
 *  - the connection ends, once, and leaves nothing behind;
 *  - the worker comes to rest after each event, and loses no wake-up;
 *  - each end receives a prefix of what the other sent, and a clean end only after all of it;
 *  - all accepted bytes arrive, unless an event has cut the connection;
 *  - the handshake asks the keeper at most two questions before it signs.
 *
 * An input has one byte each for the use, the options and the finale. Then come two bytes for each
 * event: its kind and pace, and an amount. An input is accepted if both streams arrived whole.
 */
#include "decorator/worker/stream/connection.h"
#include "connection/application.h"
#include "connection/peer.h"
#include "decorator/keeper/answers.h"
#include "decorator/worker/base/keeper_link.h"
#include "decorator/worker/requests.h"
#include "decorator/worker/round.h"
#include "decorator/worker/tls/handshake.h"
#include "decorator/worker/worker.h"

#define EVENTS_MAX 64
#define ROUNDS_MAX 100000
#define STALL_TIMEOUT 900 /* the default, in seconds */

enum { OPTION_TLS_12 = 1, OPTION_HANDSHAKE_FIRST = 2 };

enum act {
	ACT_WRITE,
	ACT_SEND_FILE,
	ACT_READ,
	ACT_HAND_OVER,
	ACT_SHUT_DOWN,
	ACT_CLOSE,
	ACT_EXIT,
	ACT_PEER_WRITE,
	ACT_PEER_READ,
	ACT_PEER_CLOSE_NOTIFY,
	ACT_PAUSE_KEEPER,     /* or let it continue */
	ACT_WAIT,             /* All of these in one input stay below STALL_TIMEOUT. */
	ACT_CLOSE_WITH_LIMIT, /* This one, and those below it, may cut the connection. */
	ACT_WAIT_LONG,
	ACT_PEER_DAMAGE,
	ACT_PEER_HALF_CLOSE,
	ACT_PEER_CLOSE,
	ACTS
};

/* What the worker does before the next event. This is in the top two bits of an event's kind. */
enum pace { PACE_REST, PACE_NOTHING, PACE_ONE_ROUND, PACE_DOORBELL_FIRST };

/* What follows the last event. An end that is left behind neither reads nor closes. */
enum finale { FINALE_BOTH_READ, FINALE_APPLICATION_LEAVES, FINALE_PEER_LEAVES, FINALES };

void __real_connection_free(struct connection *connection);
void __wrap_connection_free(struct connection *connection);
void __real_answer_question(int socket, struct message untrusted, struct workspace *workspace);
void __wrap_answer_question(int socket, struct message untrusted, struct workspace *workspace);

static struct run {
	enum use use;
	bool keeper_paused, may_be_cut;
	unsigned frees, questions;
} run;

void __wrap_connection_free(struct connection *connection)
{
	run.frees++;
	__real_connection_free(connection);
}

void __wrap_answer_question(int socket, struct message untrusted, struct workspace *workspace)
{
	struct message copy = untrusted;
	uint32_t question = get_u32(&copy);

	if (question == ASK_SIGN)
		require(run.questions <= 2);
	else if (question != ASK_LOG)
		run.questions++;
	__real_answer_question(socket, untrusted, workspace);
}

void fuzz_prepare(void)
{
	keeper_prepare();
	worker_prepare();
	application_prepare();
	require(events_start() && keeper_link_start());
	keeper_notify();
}

/* Returns whether anything happened. */
static bool run_round(void)
{
	require(serve_requests());
	if (!run.keeper_paused)
		keeper_answer();
	bool busy = events_collect(0) || round_has_work();
	events_dispatch();
	round_serve();
	return busy || round_has_work();
}

static void run_until_rest(void)
{
	/* A second idle round lets the keeper see what the first one asked. */
	for (int round = 0, idle = 0; idle < 2; round++) {
		require(round < ROUNDS_MAX);
		idle = run_round() ? 0 : idle + 1;
	}
	application_check_at_rest();
}

/* Runs the worker, and gives it the peer's queued bytes for as long as it takes any. */
static void settle(void)
{
	bool moved;

	do {
		if (run.use == USE_FEED) {
			application_take_reply();
			application_feed();
			run_until_rest();
			moved = application_take_reply();
		} else {
			run_until_rest();
			moved = peer_push();
		}
	} while (moved);
}

static void read_both_ends(void)
{
	bool moved;

	do {
		settle();
		moved = peer_read(STREAM_PIECE_MAX);
		moved |= application_read(STREAM_PIECE_MAX);
	} while (moved);
}

/* A stall is found by comparing two looks, so time has to pass in steps. */
static void outwait_stall_timeout(void)
{
	for (int step = 0; step < 6; step++) {
		pass_time(STALL_TIMEOUT / 3);
		settle();
	}
}

static void perform(enum act act, uint8_t amount)
{
	size_t size = 1 + (size_t)amount * amount * 12; /* up to one and a half rings */

	if (act >= ACT_CLOSE_WITH_LIMIT)
		run.may_be_cut = true;
	switch (act) {
	case ACT_WRITE:
		application_write(size);
		break;
	case ACT_SEND_FILE:
		application_send_file(size);
		break;
	case ACT_READ:
		application_read(size);
		break;
	case ACT_HAND_OVER:
		application_hand_over();
		break;
	case ACT_SHUT_DOWN:
		application_shut_down();
		break;
	case ACT_CLOSE:
		application_close(0);
		break;
	case ACT_EXIT:
		application_exit();
		break;
	case ACT_PEER_WRITE:
		peer_write(size);
		break;
	case ACT_PEER_READ:
		peer_read(size);
		break;
	case ACT_PEER_CLOSE_NOTIFY:
		peer_send_close_notify();
		break;
	case ACT_PAUSE_KEEPER:
		run.keeper_paused = !run.keeper_paused;
		break;
	case ACT_WAIT:
		pass_time(1 + amount % (STALL_TIMEOUT / EVENTS_MAX - 1));
		break;
	case ACT_CLOSE_WITH_LIMIT:
		application_close(1 + amount * 10U);
		break;
	case ACT_WAIT_LONG:
		outwait_stall_timeout();
		break;
	case ACT_PEER_DAMAGE:
		peer_send_damaged_record();
		break;
	case ACT_PEER_HALF_CLOSE:
		peer_half_close();
		break;
	default:
		peer_close();
	}
}

static void run_events(struct message input)
{
	for (int count = 0; count < EVENTS_MAX && input.at < input.size; count++) {
		uint8_t kind = next_byte(&input);
		enum pace pace = kind / 64;

		perform(kind % 64 % ACTS, next_byte(&input));
		if (pace == PACE_REST)
			settle();
		else if (pace == PACE_ONE_ROUND)
			run_round();
		else if (pace == PACE_DOORBELL_FIRST)
			round_serve();
	}
}

static void let_both_read(void)
{
	run.keeper_paused = false;
	read_both_ends();
	application_shut_down();
	peer_send_close_notify();
	read_both_ends();
	if (!run.may_be_cut) {
		require(peer.received == application.sent);
		if (application_is_established() && !application.closed)
			require(application.received == peer.sent);
	}
	application_close(0);
	peer_close();
}

/* A relay ends by itself after a cut. After a clean end, it waits for its plain side. */
static void let_peer_leave(void)
{
	peer_half_close();
	if (!application_has_handed_over() || peer.sent_clean_end)
		application_close(0);
}

static void check_all_is_freed(void)
{
	require(run.frees == 1 && lane.board->busy[0] == 0);
	require(lane.connection_count == 0 && lane.descriptor_count == 0);
	require(!tasks_unfinished() && handshakes_under_way() == 0);
}

static bool arrived_whole(const struct tally *sender, const struct tally *receiver)
{
	require(receiver->received <= sender->sent);
	if (receiver->received_clean_end)
		require(sender->sent_clean_end && receiver->received == sender->sent);
	return sender->sent > 0 && receiver->received == sender->sent;
}

bool fuzz_one(struct message input)
{
	uint64_t descriptors = open_descriptors();

	run = (struct run){ .use = next_byte(&input) % USES };
	uint8_t options = next_byte(&input);
	enum finale finale = next_byte(&input) % FINALES;

	application_begin(run.use, peer_begin(options & OPTION_TLS_12));
	if (options & OPTION_HANDSHAKE_FIRST) {
		read_both_ends();
		require(application_is_established());
	}
	run_events(input);
	if (finale == FINALE_BOTH_READ)
		let_both_read();
	else if (finale == FINALE_APPLICATION_LEAVES)
		application_close(0);
	else
		let_peer_leave();
	outwait_stall_timeout();
	check_all_is_freed();

	/* An end that was left behind must not mistake a cut for a clean end either. */
	run.keeper_paused = false;
	read_both_ends();
	application_end();
	peer_end();
	require(open_descriptors() == descriptors);
	bool outgoing_whole = arrived_whole(&application, &peer);
	return arrived_whole(&peer, &application) && outgoing_whole;
}
