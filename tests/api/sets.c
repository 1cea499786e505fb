/* Sets: one descriptor, and readiness from shared memory, for many connections. */
#include <seccomp.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "support.h"

/* A server in a set, with an ordinary client. */
struct member {
	struct pair pair;
	unsigned events; /* reported, and not yet taken by await_events() */
};

static tlssep_set_t set;

static tlssep_status_t start_in(tlssep_set_t *which, tlssep_context_t *context, int fd,
                                struct member *member)
{
	tlssep_options_t options = { .flags = TLSSEP_SERVER, .set = which, .set_data = member };

	return tlssep_start(context, fd, &options, &member->pair.server);
}

/* Notes what one call reports, and gives how many connections that was. */
static int collect(tlssep_set_t *which, int capacity, int timeout)
{
	tlssep_event_t events[64];
	int count;

	assert_ok(tlssep_set_wait(which, events, capacity, timeout, &count));
	assert_in_range(count, 0, capacity);
	for (int i = 0; i < count; i++)
		((struct member *)events[i].data)->events |= events[i].events;
	return count;
}

static void await_in(tlssep_set_t *which, struct member *member, unsigned events)
{
	while ((member->events & events) != events)
		assert_true(collect(which, 64, PATIENCE) > 0);
	member->events = 0;
}

static void await_events(struct member *member, unsigned events)
{
	await_in(&set, member, events);
}

static void join(tlssep_set_t *which, tlssep_context_t *context, struct member *member)
{
	int fds[2];

	*member = (struct member){ .events = 0 };
	tcp_pair(fds);
	assert_ok(start_in(which, context, fds[1], member));
	assert_ok(tlssep_connect(context, fds[0], "localhost", NULL, &member->pair.client));
	await_in(which, member, TLSSEP_READ | TLSSEP_WRITE);
	assert_again(read_nothing(&member->pair.server));
}

static void leave(struct member *member)
{
	tlssep_close(&member->pair.server);
	tlssep_close(&member->pair.client);
}

static void read_text(struct member *member, const char *text)
{
	char seen[64] = "";

	assert_ok(tlssep_read(&member->pair.server, seen, sizeof seen - 1, &(int){ 0 }));
	assert_string_equal(seen, text);
	assert_again(read_nothing(&member->pair.server));
}

static int setup(void **state)
{
	fixture_setup(state);
	assert_ok(tlssep_set_open(&set));
	return 0;
}

static int teardown(void **state)
{
	assert_ok(tlssep_set_close(&set));
	return fixture_teardown(state);
}

static void data_room_and_the_end_are_reported(void **state)
{
	struct member member;

	join(&set, *state, &member);
	assert_int_equal(member.pair.server.notificationfd, -1);
	assert_int_equal(collect(&set, 64, MOMENT), 0);
	write_text(&member.pair.client, "hello");
	await_events(&member, TLSSEP_READ);
	read_text(&member, "hello");

	int size = write_until_full(&member.pair.server);
	expect_bytes(&member.pair.client, payload(), size);
	await_events(&member, TLSSEP_WRITE);
	assert_ok(write_byte(&member.pair.server));

	assert_ok(tlssep_shutdown(&member.pair.client));
	await_events(&member, TLSSEP_READ);
	assert_ok(read_nothing(&member.pair.server));
	leave(&member);
}

static void the_descriptor_is_readable_only_when_there_may_be_more(void **state)
{
	struct member member;

	join(&set, *state, &member);
	/* This is more than the socket that wakes the set could hold. */
	for (int i = 0; i < 1000; i++) {
		while (collect(&set, 64, 0) > 0)
			continue;
		write_text(&member.pair.client, "x");
		member.events = 0;
		while (!(member.events & TLSSEP_READ)) {
			assert_true(polls(set.fd, POLLIN, PATIENCE));
			collect(&set, 64, 0);
		}
		read_text(&member, "x");
	}
	assert_soon(collect(&set, 64, 0) == 0 && !polls(set.fd, POLLIN, MOMENT));
	leave(&member);
}

static void every_connection_gets_its_turn_and_needs_no_descriptor(void **state)
{
	static struct member members[150];
	tlssep_context_t lanes;

	(void)state;
	assert_ok(tlssep_init_with(&lanes, &(tlssep_context_options_t){ .lanes = 3 }));
	for (size_t i = 0; i < 3; i++)
		join(&set, &lanes, &members[i]);
	int before = count_descriptors(getpid());
	for (size_t i = 3; i < COUNT(members); i++)
		join(&set, &lanes, &members[i]);
	assert_int_equal(count_descriptors(getpid()) - before,
	                 COUNT(members) - 3); /* the clients' */

	/* The first connection is always ready again, and there is room for one event. */
	for (size_t i = 0; i < COUNT(members); i++)
		write_text(&members[i].pair.client, "x");
	for (size_t i = 1; i < COUNT(members); i++) {
		while (!(members[i].events & TLSSEP_READ)) {
			assert_int_equal(collect(&set, 1, PATIENCE), 1);
			while (tlssep_read(&members->pair.server, &(char){ 0 }, 1, &(int){ 0 }) ==
			       0)
				write_text(&members->pair.client, "x");
		}
		read_text(&members[i], "x");
	}
	for (size_t i = 0; i < COUNT(members); i++)
		leave(&members[i]);
	assert_ok(tlssep_terminate(&lanes));
}

static void two_sets_share_a_lane(void **state)
{
	struct member ours, theirs;
	tlssep_set_t other;

	assert_ok(tlssep_set_open(&other));
	join(&set, *state, &ours);
	join(&other, *state, &theirs);
	write_text(&theirs.pair.client, "theirs");
	write_text(&ours.pair.client, "ours");
	await_events(&ours, TLSSEP_READ);
	assert_int_equal(theirs.events, 0);
	await_in(&other, &theirs, TLSSEP_READ);
	read_text(&theirs, "theirs");

	/* A set may be closed before its connections. */
	assert_ok(tlssep_set_close(&other));
	leave(&theirs);
	leave(&ours);
}

/* The worker may still be marking the last set's connections when the next takes its number. */
static void a_set_is_woken_whatever_the_last_one_left(void **state)
{
	static tlssep_desc_t others[100];
	struct member member;
	int fds[2];

	join(&set, *state, &member);
	pid_t worker = own_process("tlssep-worker");
	assert_ok(tlssep_setnonblock(&member.pair.client));
	stop_process(worker);
	leave(&member);
	assert_ok(tlssep_set_close(&set));

	/* These requests keep the worker from hearing of the new set in its first round. */
	for (size_t i = 0; i < COUNT(others); i++)
		assert_ok(tlssep_start(
			*state, tcp_bound(),
			&(tlssep_options_t){ .flags = TLSSEP_SERVER | TLSSEP_NONBLOCK },
			&others[i]));
	assert_ok(tlssep_set_open(&set));
	tcp_pair(fds);
	assert_ok(start_in(&set, *state, fds[1], &member));
	must(close(fds[0]));
	must(kill(worker, SIGCONT));
	assert_true(polls(set.fd, POLLIN, PATIENCE));

	tlssep_close(&member.pair.server);
	for (size_t i = 0; i < COUNT(others); i++)
		tlssep_close(&others[i]);
}

static void a_busy_program_makes_no_system_call(void **state)
{
	if (!in_child())
		return;
	struct member member;
	tlssep_event_t event;
	tlssep_set_t own;
	char byte;
	int count;

	assert_ok(tlssep_set_open(&own));
	join(&own, *state, &member);
	assert_soon(collect(&own, 1, 0) == 0);
	write_text(&member.pair.client, "y");
	assert_true(polls(own.fd, POLLIN, PATIENCE));
	assert_soon(tlssep_peek(&member.pair.server, &byte, 1, &count) == TLSSEP_STATUS_OK);
	nap(MOMENT); /* The mark follows the data. */

	scmp_filter_ctx filter = seccomp_init(SCMP_ACT_KILL_PROCESS);
	must(seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(exit_group), 0));
	must(seccomp_load(filter));
	bool served = tlssep_set_wait(&own, &event, 1, -1, &count) == TLSSEP_STATUS_OK &&
	              event.data == &member &&
	              tlssep_read(&member.pair.server, &byte, 1, &count) == TLSSEP_STATUS_OK &&
	              tlssep_read(&member.pair.server, &byte, 1, &count) == TLSSEP_STATUS_AGAIN;
	syscall(SYS_exit_group, served && byte == 'y' ? 0 : 1);
}

/* A program that was woken for the first would find the others only in later calls. */
static void one_wake_up_brings_all_the_messages_of_a_round(void **state)
{
	enum { MEMBERS = 20 };
	struct member members[MEMBERS];

	for (int i = 0; i < MEMBERS; i++)
		join(&set, *state, &members[i]);
	for (int round = 0; round < 10; round++) {
		stop_process(own_process("tlssep-worker"));
		for (int i = 0; i < MEMBERS; i++)
			write_text(&members[i].pair.client, "x");
		assert_int_equal(collect(&set, 64, 0), 0);
		kill(own_process("tlssep-worker"), SIGCONT);
		assert_true(polls(set.fd, POLLIN, PATIENCE));
		assert_int_equal(collect(&set, 64, 0), MEMBERS);
		for (int i = 0; i < MEMBERS; i++)
			read_text(&members[i], "x");
	}
	for (int i = 0; i < MEMBERS; i++)
		leave(&members[i]);
}

static void a_dead_worker_is_reported_and_replaced(void **state)
{
	struct member member;

	join(&set, *state, &member);
	assert_int_equal(collect(&set, 64, 0), 0);
	kill_process(own_process("tlssep-worker"));
	assert_true(polls(set.fd, POLLIN, PATIENCE));
	await_events(&member, TLSSEP_READ | TLSSEP_WRITE);
	assert_fails(read_nothing(&member.pair.server), DIED, "worker");
	leave(&member);
	join(&set, *state, &member);
	leave(&member);
}

static void a_dead_worker_is_reported_while_another_keeps_the_set_busy(void **state)
{
	struct member lost, busy;
	tlssep_context_t other;

	join(&set, *state, &lost);
	pid_t worker = own_process("tlssep-worker");
	assert_ok(tlssep_init_with(&other, &(tlssep_context_options_t){ .lanes = 1 }));
	join(&set, &other, &busy);
	assert_soon(collect(&set, 64, 0) == 0);
	lost.events = 0;
	write_text(&busy.pair.client, "x");
	assert_true(polls(set.fd, POLLIN, PATIENCE));
	kill_process(worker);
	assert_int_equal(collect(&set, 64, 0), 2);
	assert_int_equal(lost.events, TLSSEP_READ | TLSSEP_WRITE);
	leave(&lost);
	leave(&busy);
	assert_ok(tlssep_terminate(&other));
}

static void a_worker_with_no_descriptor_left_is_reported(void **state)
{
	struct member first, refused = { .events = 0 };
	struct rlimit usual;
	int fds[2];

	join(&set, *state, &first);
	pid_t worker = own_process("tlssep-worker");
	must(prlimit(worker, RLIMIT_NOFILE, NULL, &usual));
	must(prlimit(worker, RLIMIT_NOFILE, &(struct rlimit){ 0, usual.rlim_max }, NULL));
	tcp_pair(fds);
	assert_ok(start_in(&set, *state, fds[1], &refused));
	await_events(&refused, TLSSEP_READ);
	assert_fails(tlssep_handshake(&refused.pair.server), LIMIT, "out of descriptors");
	must(prlimit(worker, RLIMIT_NOFILE, &usual, NULL));
	tlssep_close(&refused.pair.server);
	must(close(fds[0]));
	leave(&first);
}

static void a_failed_handshake_is_reported(void **state)
{
	struct member member = { .events = 0 };
	int fds[2];

	tcp_pair(fds);
	assert_ok(start_in(&set, *state, fds[1], &member));
	assert_again(tlssep_handshake(&member.pair.server));
	must(write(fds[0], "GET / HTTP/1.0\r\n\r\n", 18));
	await_events(&member, TLSSEP_READ);
	assert_fails(tlssep_handshake(&member.pair.server), PROTOCOL, "does not speak TLS");
	tlssep_close(&member.pair.server);
	must(close(fds[0]));
}

static void a_member_can_be_detached_once_it_is_established(void **state)
{
	struct member member;
	int fds[2], plain;

	join(&set, *state, &member);
	assert_ok(tlssep_detach(&member.pair.server, &plain));
	must(write(plain, "plain", 5));
	expect_text(&member.pair.client, "plain");
	must(close(plain));
	leave(&member);

	tcp_pair(fds);
	assert_ok(start_in(&set, *state, fds[1], &member));
	assert_fails(tlssep_detach(&member.pair.server, &plain), INVALID, "must finish");
	must(close(fds[0]));
}

static void misuse_is_refused(void **state)
{
	static tlssep_set_t many[TLSSEP_MAX_SETS];
	tlssep_options_t options = { .set = &set };
	struct member member;
	tlssep_event_t event;
	int count;

	assert_fails(tlssep_set_open(NULL), INVALID, "NULL");
	assert_fails(tlssep_set_close(NULL), INVALID, "NULL");
	assert_fails(tlssep_set_wait(many, &event, 1, 0, &count), INVALID, "not open");
	assert_fails(tlssep_set_wait(&set, &event, 0, 0, &count), INVALID, "room for an event");
	assert_fails(tlssep_set_wait(&set, &event, 1, -2, &count), INVALID, "timeout");
	assert_fails(start_in(many, *state, tcp_bound(), &member), INVALID, "not open");
	assert_fails(tlssep_dial(*state, "localhost", "1", &options, &member.pair.client), INVALID,
	             "use tlssep_start");

	join(&set, *state, &member);
	assert_fails(tlssep_settimeout(&member.pair.server, TLSSEP_READ, 1), INVALID, "block");
	assert_fails(tlssep_poll(&member.pair.server, 0), INVALID, "tlssep_set_wait");
	if (in_child()) {
		assert_fails(tlssep_set_wait(&set, &event, 1, 0, &count), FORKED, "the set");
		leave(&member);
		assert_ok(tlssep_set_close(&set));
		_exit(0);
	}
	write_text(&member.pair.client, "still ours");
	await_events(&member, TLSSEP_READ);
	leave(&member);

	for (size_t i = 1; i < COUNT(many); i++)
		assert_ok(tlssep_set_open(&many[i]));
	assert_fails(tlssep_set_open(many), LIMIT, "at most 64 sets");
	for (size_t i = 0; i < COUNT(many); i++)
		assert_ok(tlssep_set_close(&many[i]));
}

#define SET_TEST(function) cmocka_unit_test_setup_teardown(function, setup, teardown)

int main(void)
{
	const struct CMUnitTest tests[] = {
		SET_TEST(data_room_and_the_end_are_reported),
		SET_TEST(the_descriptor_is_readable_only_when_there_may_be_more),
		SET_TEST(every_connection_gets_its_turn_and_needs_no_descriptor),
		SET_TEST(two_sets_share_a_lane),
		SET_TEST(a_set_is_woken_whatever_the_last_one_left),
		SET_TEST(a_busy_program_makes_no_system_call),
		SET_TEST(one_wake_up_brings_all_the_messages_of_a_round),
		SET_TEST(a_dead_worker_is_reported_and_replaced),
		SET_TEST(a_dead_worker_is_reported_while_another_keeps_the_set_busy),
		SET_TEST(a_worker_with_no_descriptor_left_is_reported),
		SET_TEST(a_failed_handshake_is_reported),
		SET_TEST(a_member_can_be_detached_once_it_is_established),
		SET_TEST(misuse_is_refused),
	};

	return RUN_TESTS(tests);
}
