/* Seeded kills at random moments: no hang, no orphan, no wrong byte and no false clean end. */
#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support.h"

enum target { APPLICATION, WORKER, KEEPER, STARTING_APPLICATION, TARGETS };
enum phase { HANDSHAKE, RECEIVING, SENDING, PHASES };
enum { EXIT_DELIVERED = 10, EXIT_CUT };

struct round {
	enum target target;
	unsigned int flags; /* the victim's side */
	int size;           /* each way */
	enum phase phase;   /* the victim's */
	int delay;          /* from the start of that phase, in microseconds */
	pid_t pid;
	pthread_t killer;
};

/* Reads to the end, which may be clean only if nothing is missing. Tells whether it was. */
static bool receives(tlssep_desc_t *desc, int size)
{
	int total;
	tlssep_status_t status = read_payload_to_end(desc, &total);

	assert_in_range(total, status == TLSSEP_STATUS_OK ? size : 0, size);
	return status == TLSSEP_STATUS_OK;
}

static bool sends(tlssep_desc_t *desc, int size)
{
	return tlssep_write(desc, payload(), size, NULL) == TLSSEP_STATUS_OK &&
	       tlssep_shutdown(desc) == TLSSEP_STATUS_OK;
}

/* Says when it has a worker, waits for the word, and after its work stays until the gate closes. */
static _Noreturn void run_victim(const struct round *round, int network, int gate)
{
	tlssep_options_t options = { .flags = round->flags,
		                     .expected_name = round->flags ? NULL : "localhost" };
	tlssep_context_t context;
	tlssep_desc_t desc;

	assert_ok(tlssep_init(&context));
	assert_ok(tlssep_check_identity(&context, NULL));
	must(send(gate, "", 1, 0));
	must(recv(gate, &(char){ 0 }, 1, 0));

	bool done = tlssep_start(&context, network, &options, &desc) == TLSSEP_STATUS_OK &&
	            receives(&desc, round->size) && sends(&desc, round->size);
	done &= tlssep_close(&desc) == TLSSEP_STATUS_OK;
	await_hangup(gate);
	assert_ok(tlssep_terminate(&context));
	_exit(done ? EXIT_DELIVERED : EXIT_CUT);
}

static void *kill_later(void *argument)
{
	const struct round *round = argument;

	usleep((useconds_t)round->delay);
	must(kill(round->pid, SIGKILL));
	return NULL;
}

static void begin_phase(struct round *round, enum phase phase)
{
	if (round->phase == phase)
		round->killer = start_thread(kill_later, round);
}

/* The test's own context is the peer. Tells whether the stream was cut. */
static bool play(tlssep_context_t *context, struct round *round)
{
	tlssep_desc_t peer;
	int network[2], gate[2], status;

	tcp_pair(network);
	must(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, gate));
	pid_t victim = round->pid = fork_child();
	if (victim == 0) {
		must(close(network[0]));
		must(close(gate[0]));
		run_victim(round, network[1], gate[1]);
	}
	must(close(network[1]));
	if (round->target != STARTING_APPLICATION)
		assert_true(polls(gate[0], POLLIN, PATIENCE));
	if (round->target == WORKER || round->target == KEEPER)
		round->pid =
			own_process(round->target == WORKER ? "tlssep-worker" : "tlssep-keeper");
	begin_phase(round, HANDSHAKE);
	must(send(gate[0], "", 1, 0));

	start(context, network[0], round->flags ^ TLSSEP_SERVER, &peer);
	tlssep_handshake(&peer);
	begin_phase(round, RECEIVING);
	sends(&peer, round->size);
	tlssep_poll(&peer, PATIENCE);
	begin_phase(round, SENDING);
	bool received = receives(&peer, round->size);
	tlssep_close(&peer);

	join_thread(round->killer);
	must(close(gate[0]));
	must(close(gate[1]));
	must(waitpid(victim, &status, 0));
	if (round->pid == victim)
		assert_int_equal(status, SIGKILL);
	else if (status != W_EXITCODE(EXIT_CUT, 0))
		assert_true(status == W_EXITCODE(EXIT_DELIVERED, 0) && received);
	assert_soon(own_processes("").count == 0);
	return !received;
}

/* Shows the seed of a round that fails; $TLSSEP_TEST_SEED begins there. */
static uint64_t seed;

static void show_seed(int signal)
{
	print_error("in the round with seed %llu\n", (unsigned long long)seed);
	raise(signal);
}

static void kills_leave_no_hang_orphan_or_false_end(void **state)
{
	struct sigaction once = { .sa_handler = show_seed, .sa_flags = (int)SA_RESETHAND };
	int rounds = long_run() ? 1000 : 32, cuts[TARGETS] = { 0 };

	assert_context_works(*state);
	payload();
	configure(""); /* the victims' */
	abort_on_failure();
	must(sigaction(SIGABRT, &once, NULL));
	must(sigaction(SIGALRM, &once, NULL));
	seed = strtoull(getenv("TLSSEP_TEST_SEED") ?: "1", NULL, 10);
	for (int i = 0; i < rounds; i++, seed++) {
		uint64_t random = seed;
		struct round round = { .target = (enum target)(seed % TARGETS) };

		round.flags = random_below(&random, 2) ? TLSSEP_SERVER : 0;
		round.size = 1 + random_below(&random, random_below(&random, 4) ? 2 * MIB : KIB);
		if (round.target != STARTING_APPLICATION)
			round.phase = (enum phase)random_below(&random, PHASES);
		round.delay = random_below(&random, 250 << random_below(&random, 6));
		alarm(WATCHDOG);
		cuts[round.target] += play(*state, &round);
	}
	print_message("%d kills; streams cut, by victim: application %d, worker %d, keeper %d, "
	              "starting application %d\n",
	              rounds, cuts[APPLICATION], cuts[WORKER], cuts[KEEPER],
	              cuts[STARTING_APPLICATION]);
	assert_true(cuts[APPLICATION] + cuts[WORKER] > 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = { TEST(kills_leave_no_hang_orphan_or_false_end) };

	return RUN_TESTS(tests);
}
