/* Connections in a row leave descriptors, mappings and memory flat in every process. */
#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support.h"

/*
 * What a heap may gain by chance, and the stacks and arenas of the keeper's threads when they
 * overlap. A leak of 1 KiB a connection, or of one mapping a lane, exceeds it in the short run.
 */
enum { SLACK_KIB = 512, SLACK_MAPPINGS = 12 };

struct usage {
	const char *name;
	pid_t pid;
	int descriptors, mappings;
	long kib;
};

/* Two connections, which end cleanly after a file, are refused, cancelled or detached. */
static void connect_twice(tlssep_context_t *context, int file, int round)
{
	struct pair pair;
	int fds[2];

	/* TCP would run out of ports in the long run. */
	must(socketpair(AF_UNIX, SOCK_STREAM, 0, fds));
	if (round % 8 == 5) {
		pair_open_on(context, fds, &pair);
		assert_ok(tlssep_detach(&pair.client, &fds[0]));
		must(close(fds[0]));
		expect_end(&pair.server);
		assert_ok(tlssep_close(&pair.server));
		return;
	}
	if (round % 8 < 5) {
		pair_open_on(context, fds, &pair);
		assert_ok(tlssep_sendfile(&pair.server, file, 0, 4));
		expect_text(&pair.client, "file");
		pair_talk(&pair);
		pair_close(&pair);
		return;
	}
	start(context, fds[1], TLSSEP_SERVER, &pair.server);
	if (round % 8 == 6)
		assert_fails(tlssep_connect(context, fds[0], "other.test", NULL, &pair.client),
		             UNTRUSTED, "other.test");
	else
		start(context, fds[0], TLSSEP_NONBLOCK, &pair.client);
	tlssep_close(&pair.client);
	tlssep_close(&pair.server);
}

static void connect_often(tlssep_context_t *context, int file, int connections)
{
	for (int round = 0; round < connections / 2; round++) {
		alarm(WATCHDOG);
		connect_twice(context, file, round);
	}
}

static void measure(struct usage *usage)
{
	usage->descriptors = count_descriptors(usage->pid);
	usage->mappings = count_mappings(usage->pid);
	usage->kib = resident_kib(usage->pid);
}

static void assert_flat(const struct usage *before)
{
	struct usage after = *before;

	assert_soon(count_descriptors(before->pid) <= before->descriptors);
	measure(&after);
	print_message("%s: %d to %d descriptors, %d to %d mappings, %ld to %ld KiB\n", before->name,
	              before->descriptors, after.descriptors, before->mappings, after.mappings,
	              before->kib, after.kib);
	if (!SANITIZED) {
		assert_in_range(after.mappings, 1, before->mappings + SLACK_MAPPINGS);
		assert_in_range(after.kib, 1, before->kib + SLACK_KIB);
	}
}

static void connections_in_a_row_leave_nothing_behind(void **state)
{
	int file = scratch_file("file", 4);

	connect_often(*state, file, 100);
	struct usage usages[] = {
		{ .name = "program", .pid = getpid() },
		{ .name = "spawner", .pid = own_process("tlssep-spawner") },
		{ .name = "keeper", .pid = own_process("tlssep-keeper") },
		{ .name = "worker", .pid = own_process("tlssep-worker") },
	};
	size_t visible = geteuid() == 0 ? COUNT(usages) : 1;

	for (size_t i = 0; i < visible; i++)
		measure(&usages[i]);
	connect_often(*state, file, long_run() ? 100000 : SANITIZED ? 200 : 1000);
	for (size_t i = 0; i < visible; i++)
		assert_flat(&usages[i]);
	must(close(file));
}

/* The size of the pages that the only lane's memory holds. */
static long shared_kib(void)
{
	for (int fd = 0; fd < 64; fd++) {
		struct stat file;

		if (fcntl(fd, F_GET_SEALS) > F_SEAL_SEAL && fstat(fd, &file) == 0)
			return file.st_blocks / 2;
	}
	return must(-1);
}

static void idle_connections_give_back_their_pages_but_never_their_data(void **state)
{
	struct pair unread, idle;
	tlssep_desc_t unsent;
	struct peer peer;

	/* One holds bytes only in its incoming ring, and one only in its outgoing ring. */
	pair_open(*state, &unread);
	assert_ok(tlssep_write(&unread.client, payload(), 40 * KIB, NULL));
	assert_ok(tlssep_flush(&unread.client));
	peer_open(*state, TLS1_3_VERSION, &unsent, &peer);
	assert_ok(tlssep_setnonblock(&unsent));
	int taken = write_until_full(&unsent);

	pair_open(*state, &idle);
	long before = shared_kib();
	assert_ok(tlssep_write(&idle.client, payload(), 400 * KIB, NULL));
	assert_true(shared_kib() > before);
	expect_bytes(&idle.server, payload(), 400 * KIB);
	assert_soon(shared_kib() <= before);

	pair_talk(&idle);
	expect_bytes(&unread.server, payload(), 40 * KIB);
	peer_expect(&peer, payload(), taken);
	pair_close(&idle);
	pair_close(&unread);
	peer_close(&peer);
	tlssep_close(&unsent);
}

static void connect_in_children(tlssep_context_t *context, int count)
{
	for (int i = 0; i < count; i++) {
		if (in_child()) {
			assert_context_works(context);
			_exit(0);
		}
		assert_soon(own_processes("tlssep-worker").count == 0);
	}
}

static void lanes_in_a_row_leave_nothing_behind(void **state)
{
	struct usage usages[] = {
		{ .name = "spawner", .pid = own_process("tlssep-spawner") },
		{ .name = "keeper", .pid = own_process("tlssep-keeper") },
	};

	if (geteuid() != 0)
		skip();
	connect_in_children(*state, 3);
	for (size_t i = 0; i < COUNT(usages); i++)
		measure(&usages[i]);
	connect_in_children(*state, long_run() ? 500 : 15);
	for (size_t i = 0; i < COUNT(usages); i++)
		assert_flat(&usages[i]);
}

static void contexts_in_a_row_leave_nothing_behind(void **state)
{
	struct usage usage = { .name = "program", .pid = getpid() };

	assert_context_works(*state);
	measure(&usage);
	for (int i = 0; i < 8; i++) {
		assert_ok(tlssep_terminate(*state));
		assert_ok(tlssep_init(*state));
		assert_context_works(*state);
	}
	assert_flat(&usage);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(connections_in_a_row_leave_nothing_behind),
		TEST(idle_connections_give_back_their_pages_but_never_their_data),
		TEST(lanes_in_a_row_leave_nothing_behind),
		TEST(contexts_in_a_row_leave_nothing_behind),
	};

	return RUN_TESTS(tests);
}
