/* What a program sees when the decorator's processes are killed or asked to stop. */
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "channel/protocol.h"
#include "support.h"

static void assert_every_call_fails(tlssep_desc_t *desc, int file)
{
	char byte;

	assert_true(polls(desc->notificationfd, POLLIN, PATIENCE));
	assert_true(polls(desc->notificationfd, POLLOUT, PATIENCE));
	assert_ok(tlssep_poll(desc, PATIENCE));
	assert_fails(read_nothing(desc), DIED, "worker");
	assert_fails(read_nothing(desc), DIED, "worker");
	assert_fails(tlssep_peek(desc, &byte, 1, &(int){ 0 }), DIED, "worker");
	assert_fails(write_byte(desc), DIED, "worker");
	assert_fails(tlssep_sendfile(desc, file, 0, 1), DIED, "worker");
	assert_fails(tlssep_flush(desc), DIED, "worker");
	assert_fails(tlssep_shutdown(desc), DIED, "worker");
	assert_fails(tlssep_close(desc), DIED, "worker");
}

static void a_dead_worker_fails_every_call_after_the_data(void **state)
{
	int file = scratch_file("x", 1);
	struct pair pair;

	pair_open(*state, &pair);
	assert_ok(tlssep_setnonblock(&pair.server));
	write_text(&pair.server, "last words");
	assert_ok(tlssep_poll(&pair.client, PATIENCE));
	kill_process(own_process("tlssep-worker"));
	expect_text(&pair.client, "last words");
	assert_every_call_fails(&pair.client, file);
	assert_every_call_fails(&pair.server, file);
	assert_ok(tlssep_mode(*state, NULL));
	assert_context_works(*state);
	must(close(file));
}

static void a_dead_worker_fails_a_handshake(void **state)
{
	tlssep_desc_t desc;
	int fds[2];

	tcp_pair(fds);
	start(*state, fds[0], TLSSEP_NONBLOCK, &desc);
	assert_true(polls(fds[1], POLLIN, PATIENCE));
	kill_process(own_process("tlssep-worker"));
	assert_true(polls(desc.notificationfd, POLLIN, PATIENCE));
	assert_fails(tlssep_handshake(&desc), DIED, "worker");
	await_hangup(fds[1]);
	tlssep_close(&desc);
	must(close(fds[1]));
}

static pid_t kill_worker_soon(void)
{
	pid_t worker = own_process("tlssep-worker");
	pid_t child = fork_child();

	if (child == 0) {
		nap(MOMENT);
		kill_process(worker);
		_exit(0);
	}
	return child;
}

static void a_dying_worker_wakes_every_blocked_call(void **state)
{
	enum { READ, WRITE, SENDFILE, FLUSH, CLOSE, CALLS };
	int file = scratch_file(payload(), PAYLOAD_SIZE);

	for (int call = 0; call < CALLS; call++) {
		tlssep_status_t status;
		tlssep_desc_t desc;
		struct peer peer;

		peer_open(*state, TLS1_3_VERSION, &desc, &peer);
		assert_ok(tlssep_write(&desc, payload(), 200 * KIB, NULL));
		pid_t killer = kill_worker_soon();
		if (call == READ)
			status = read_nothing(&desc);
		else if (call == WRITE)
			status = tlssep_write(&desc, payload(), PAYLOAD_SIZE, NULL);
		else if (call == SENDFILE)
			status = tlssep_sendfile(&desc, file, 0, PAYLOAD_SIZE);
		else if (call == FLUSH)
			status = tlssep_flush(&desc);
		else
			status = tlssep_close(&desc);
		assert_fails(status, DIED, "worker");
		assert_child_passes(killer);
		tlssep_close(&desc);
		peer_close(&peer);
	}
	must(close(file));
}

static void a_writer_that_never_waits_learns_of_the_death(void **state)
{
	struct pair pair;

	pair_open(*state, &pair);
	kill_process(own_process("tlssep-worker"));
	write_byte(&pair.client);
	assert_fails(tlssep_close(&pair.client), DIED, "worker");
	tlssep_close(&pair.server);
}

/* The memory of the only connection that this process has made. */
static struct slot *only_slot(void)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	char line[512];
	uintptr_t end = 0;

	assert_non_null(maps);
	/* The kernel may have joined it to the board's mapping, which it follows in the file. */
	while (fgets(line, sizeof line, maps)) {
		char *rest;
		uintptr_t from = strtoul(line, &rest, 16), to = strtoul(rest + 1, NULL, 16);

		if (strstr(line, "memfd:tlssep") && to - from >= sizeof(struct slot))
			end = to;
	}
	must(fclose(maps));
	assert_int_not_equal(end, 0);
	return (struct slot *)end - 1; /* NOLINT(performance-no-int-to-ptr) */
}

static void a_worker_that_garbles_the_rings_counts_as_dead(void **state)
{
	tlssep_desc_t desc;
	struct peer peer;

	peer_open(*state, TLS1_3_VERSION, &desc, &peer);
	pid_t worker = own_process("tlssep-worker");
	stop_process(worker);
	only_slot()->in.tail = (RING_SIZE + 1) << RING_FLAG_BITS;
	only_slot()->out.head = 1;
	assert_fails(read_nothing(&desc), DIED, "corrupted");
	assert_fails(write_byte(&desc), DIED, "corrupted");
	kill_process(worker);
	tlssep_close(&desc);
	peer_close(&peer);
}

static void a_worker_that_dies_holding_the_ring_blocks_no_write(void **state)
{
	tlssep_desc_t desc;
	struct peer peer;

	peer_open(*state, TLS1_3_VERSION, &desc, &peer);
	only_slot()->out.held = true;
	pid_t killer = kill_worker_soon();
	assert_fails(write_byte(&desc), DIED, "worker died");
	assert_child_passes(killer);
	tlssep_close(&desc);
	peer_close(&peer);
}

static void the_next_connection_works_though_nobody_saw_the_death(void **state)
{
	for (int round = 0; round < 3; round++) {
		assert_context_works(*state);
		kill_process(own_process("tlssep-worker"));
	}
	assert_context_works(*state);
}

static void a_dead_worker_is_replaced_inside_a_chroot(void **state)
{
	struct path root = scratch("empty");
	int gate[2];

	if (geteuid() != 0)
		skip();
	assert_ok(tlssep_terminate(*state));
	configure("");
	must(mkdir(root.text, 0755));
	must(pipe(gate));
	pid_t child = fork_child();
	if (child == 0) {
		struct pair pair;

		assert_ok(tlssep_init(*state));
		must(chroot(root.text));
		must(chdir("/"));
		pair_open(*state, &pair);
		must(write(gate[1], "", 1));
		assert_fails(read_nothing(&pair.client), DIED, "worker");
		assert_context_works(*state);
		_exit(0);
	}
	assert_true(polls(gate[0], POLLIN, PATIENCE));
	kill_process(own_process("tlssep-worker"));
	assert_child_passes(child);
	must(close(gate[0]));
	must(close(gate[1]));
}

static void a_dead_worker_takes_only_its_own_lane(void **state)
{
	tlssep_desc_t descs[4];
	struct peer peers[COUNT(descs)];
	int died = 0;

	assert_ok(tlssep_terminate(*state));
	configure("");
	assert_ok(tlssep_init_with(*state, &(tlssep_context_options_t){ .lanes = 2 }));
	for (size_t i = 0; i < COUNT(descs); i++)
		peer_open(*state, TLS1_3_VERSION, &descs[i], &peers[i]);
	struct processes workers = own_processes("tlssep-worker");
	assert_int_equal(workers.count, 2);
	kill_process(workers.pid[0]);

	for (size_t i = 0; i < COUNT(descs); i++) {
		if (polls(descs[i].notificationfd, POLLIN, 0)) {
			assert_fails(read_nothing(&descs[i]), DIED, "worker");
			died++;
		} else {
			peer_send(&peers[i], "alive");
			expect_text(&descs[i], "alive");
		}
		tlssep_close(&descs[i]);
		peer_close(&peers[i]);
	}
	assert_int_equal(died, COUNT(descs) / 2);
	assert_context_works(*state);
}

static tlssep_status_t greet_silence(tlssep_context_t *context)
{
	tlssep_options_t options = { .expected_name = "localhost", .handshake_timeout = MOMENT };
	tlssep_desc_t desc;
	int fds[2];

	tcp_pair(fds);
	tlssep_status_t status =
		tlssep_start(context, fds[0], &options, &desc) ?: tlssep_handshake(&desc);
	assert_ok(tlssep_close(&desc));
	await_hangup(fds[1]);
	must(close(fds[1]));
	return status;
}

static void assert_lost(tlssep_context_t *context)
{
	tlssep_status_t status;

	assert_soon(tlssep_mode(context, NULL) != TLSSEP_STATUS_OK);
	assert_fails(tlssep_mode(context, NULL), LOST, "decorator is gone");
	assert_fails(tlssep_check_identity(context, NULL), LOST, "decorator");

	/* A living worker goes by the keeper's earlier answers for a second. */
	assert_soon((status = greet_silence(context)) != TLSSEP_STATUS_TIMEOUT);
	assert_fails(status, LOST, "is gone");

	tlssep_terminate(context);
	assert_soon(own_processes("").count == 0);
	assert_ok(tlssep_init(context));
	assert_context_works(context);
}

static void the_context_is_lost_without_the_keeper(void **state)
{
	struct pair pair;

	pair_open(*state, &pair);
	kill_process(own_process("tlssep-keeper"));
	pair_talk(&pair);
	pair_close(&pair);
	assert_lost(*state);
}

static void the_context_is_lost_without_the_spawner(void **state)
{
	assert_context_works(*state);
	kill_process(own_process("tlssep-spawner"));
	assert_fails(tlssep_mode(*state, NULL), LOST, "decorator is gone");
	kill_process(own_process("tlssep-worker"));
	assert_lost(*state);
}

static void signals_that_stop_a_service_spare_the_decorator(void **state)
{
	struct pair pair;

	pair_open(*state, &pair);
	struct processes all = own_processes("");
	assert_int_equal(all.count, 3);
	for (int i = 0; i < all.count; i++) {
		must(kill(all.pid[i], SIGTERM));
		must(kill(all.pid[i], SIGINT));
		must(kill(all.pid[i], SIGHUP));
	}
	nap(MOMENT);
	pair_talk(&pair);
	pair_close(&pair);
	assert_context_works(*state);
	assert_int_equal(own_processes("").count, 3);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_dead_worker_fails_every_call_after_the_data),
		TEST(a_dead_worker_fails_a_handshake),
		TEST(a_dying_worker_wakes_every_blocked_call),
		TEST(a_writer_that_never_waits_learns_of_the_death),
		TEST(a_worker_that_garbles_the_rings_counts_as_dead),
		TEST(a_worker_that_dies_holding_the_ring_blocks_no_write),
		TEST(the_next_connection_works_though_nobody_saw_the_death),
		TEST(a_dead_worker_is_replaced_inside_a_chroot),
		TEST(a_dead_worker_takes_only_its_own_lane),
		TEST(the_context_is_lost_without_the_keeper),
		TEST(the_context_is_lost_without_the_spawner),
		TEST(signals_that_stop_a_service_spare_the_decorator),
	};

	return RUN_TESTS(tests);
}
