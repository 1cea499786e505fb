/* Threads on one connection, on one lane and on several. Meant for ThreadSanitizer too. */
#include <stdatomic.h>
#include <unistd.h>

#include "support.h"

enum { THREADS = 6 };

static void *write_in_pieces(void *desc)
{
	int file = scratch_file(payload(), 4 * MIB);
	uint64_t random = 1;

	for (int sent = 0, size; sent < 4 * MIB; sent += size) {
		size = random_size(&random, 19);
		size = size < 4 * MIB - sent ? size : 4 * MIB - sent;
		if (random_below(&random, 4))
			assert_ok(tlssep_write(desc, payload() + sent, size, NULL));
		else
			assert_ok(tlssep_sendfile(desc, file, (uint64_t)sent, (uint64_t)size));
		if (random_below(&random, 8) == 0)
			assert_ok(tlssep_flush(desc));
	}
	assert_ok(tlssep_shutdown(desc));
	must(close(file));
	return NULL;
}

static void *read_to_the_end(void *desc)
{
	int total;

	assert_ok(tlssep_poll(desc, PATIENCE));
	assert_ok(tlssep_peek(desc, &(char){ 0 }, 1, &total));
	assert_ok(read_payload_to_end(desc, &total));
	assert_int_equal(total, 4 * MIB);
	return NULL;
}

static void one_thread_reads_while_another_writes(void **state)
{
	struct pair pair;

	pair_open(*state, &pair);
	pthread_t threads[] = {
		start_thread(write_in_pieces, &pair.client),
		start_thread(write_in_pieces, &pair.server),
		start_thread(read_to_the_end, &pair.client),
		start_thread(read_to_the_end, &pair.server),
	};
	for (size_t i = 0; i < COUNT(threads); i++)
		join_thread(threads[i]);
	pair_close(&pair);
}

static void run_threads(void *(*function)(void *), void *argument)
{
	pthread_t threads[THREADS];

	for (int i = 0; i < THREADS; i++)
		threads[i] = start_thread(function, argument);
	for (int i = 0; i < THREADS; i++)
		join_thread(threads[i]);
}

static void *make_connections(void *context)
{
	for (int i = 0; i < 8; i++) {
		assert_context_works(context);
		assert_ok(tlssep_mode(context, NULL));
		assert_ok(tlssep_check_identity(context, NULL));
	}
	return NULL;
}

static void threads_share_a_lane(void **state)
{
	run_threads(make_connections, *state);
	assert_int_equal(own_processes("tlssep-worker").count, 1);
}

static void threads_share_several_lanes(void **state)
{
	assert_ok(tlssep_terminate(*state));
	configure("");
	assert_ok(tlssep_init_with(*state, &(tlssep_context_options_t){ .lanes = 3 }));
	run_threads(make_connections, *state);
	assert_int_equal(own_processes("tlssep-worker").count, 3);
}

static void *use_a_context_of_its_own(void *unused)
{
	tlssep_context_t context;

	assert_ok(tlssep_init(&context));
	assert_context_works(&context);
	assert_ok(tlssep_terminate(&context));
	return unused;
}

static void threads_start_decorators_at_once(void **state)
{
	run_threads(use_a_context_of_its_own, NULL);
	assert_context_works(*state);
}

static void *init_context(void *context)
{
	assert_ok(tlssep_init(context));
	assert_context_works(context);
	return NULL;
}

static void a_context_outlives_the_thread_that_made_it(void **state)
{
	assert_ok(tlssep_terminate(*state));
	join_thread(start_thread(init_context, *state));
	nap(MOMENT);
	assert_context_works(*state);
}

static void *write_payload(void *desc)
{
	assert_ok(tlssep_write(desc, payload(), PAYLOAD_SIZE, NULL));
	return NULL;
}

static void *finish_handshake(void *desc)
{
	assert_ok(tlssep_handshake(desc));
	return NULL;
}

static void *close_connection(void *desc)
{
	assert_ok(tlssep_close(desc));
	return NULL;
}

static void blocked_calls_hold_up_no_other_connection(void **state)
{
	struct pair busy, late;
	tlssep_desc_t closing;
	struct peer peer;
	int fds[2];

	pair_open(*state, &busy);
	peer_open(*state, TLS1_3_VERSION, &closing, &peer);
	assert_ok(tlssep_write(&closing, payload(), 200 * KIB, NULL));
	tcp_pair(fds);
	start(*state, fds[0], 0, &late.client);
	struct reader reader = { &busy.client, "at last", 7, 0 };
	pthread_t threads[] = {
		start_reader(&reader),
		start_thread(write_payload, &busy.client),
		start_thread(finish_handshake, &late.client),
		start_thread(close_connection, &closing),
	};
	nap(MOMENT);

	assert_context_works(*state);

	write_text(&busy.server, "at last");
	expect_bytes(&busy.server, payload(), PAYLOAD_SIZE);
	assert_ok(tlssep_accept(*state, fds[1], NULL, NULL, &late.server));
	peer_expect(&peer, payload(), 200 * KIB);
	peer_expect_close_notify(&peer);
	peer_close(&peer);
	for (size_t i = 0; i < COUNT(threads); i++)
		join_thread(threads[i]);
	pair_close(&busy);
	pair_close(&late);
}

static void *fail_another_way(void *desc)
{
	assert_string_equal(tlssep_detail(), "no failure");
	assert_fails(tlssep_poll(desc, 0), TIMEOUT, "timed out");
	return NULL;
}

static void each_thread_has_its_own_detail(void **state)
{
	struct pair pair;

	pair_open(*state, &pair);
	tlssep_status_t status = tlssep_check_identity(*state, "unheard-of");
	join_thread(start_thread(fail_another_way, &pair.client));
	assert_fails(status, IDENTITY, "unheard-of");
	pair_close(&pair);
}

struct survivors {
	tlssep_context_t *context;
	atomic_int connected;
};

static void *outlive_the_worker(void *argument)
{
	struct survivors *survivors = argument;
	struct pair pair;

	pair_open(survivors->context, &pair);
	survivors->connected++;
	assert_fails(read_nothing(&pair.client), DIED, "worker");
	assert_context_works(survivors->context);
	tlssep_close(&pair.client);
	tlssep_close(&pair.server);
	return NULL;
}

static void *kill_the_worker(void *argument)
{
	struct survivors *survivors = argument;

	assert_soon(survivors->connected == THREADS);
	kill_process(own_process("tlssep-worker"));
	return NULL;
}

static void threads_replace_a_dead_worker_once(void **state)
{
	struct survivors survivors = { .context = *state };
	pthread_t killer = start_thread(kill_the_worker, &survivors);

	run_threads(outlive_the_worker, &survivors);
	join_thread(killer);
	assert_int_equal(own_processes("tlssep-worker").count, 1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(one_thread_reads_while_another_writes),
		TEST(threads_share_a_lane),
		TEST(threads_share_several_lanes),
		TEST(threads_start_decorators_at_once),
		TEST(a_context_outlives_the_thread_that_made_it),
		TEST(blocked_calls_hold_up_no_other_connection),
		TEST(each_thread_has_its_own_detail),
		TEST(threads_replace_a_dead_worker_once),
	};

	return RUN_TESTS(tests);
}
