/*
 * Each failure of a system call comes back with its cause. A child makes one call fail for itself
 * with a seccomp filter, which the decorator of its parent's context does not share.
 */
#include <seccomp.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "support.h"

/* With a condition on the arguments, or NULL. */
static void break_call_if(int call, int error, const struct scmp_arg_cmp *condition)
{
	scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);

	must(seccomp_rule_add_array(filter, SCMP_ACT_ERRNO((unsigned)error), call,
	                            condition != NULL, condition));
	must(seccomp_load(filter));
	seccomp_release(filter);
}

static void break_call(int call, int error)
{
	break_call_if(call, error, NULL);
}

static tlssep_status_t start_server(tlssep_context_t *context, tlssep_desc_t *desc)
{
	tlssep_options_t options = { .flags = TLSSEP_SERVER | TLSSEP_NO_SOCKET };

	return tlssep_start(context, -1, &options, desc);
}

/* This comes first, because only a process's first init maps the page. */
static void an_old_kernel_fails_init(void **state)
{
	(void)state;
	if (in_child()) {
		break_call_if(SCMP_SYS(madvise), EINVAL, &SCMP_A2(SCMP_CMP_EQ, MADV_WIPEONFORK, 0));
		assert_fails(tlssep_init(&(tlssep_context_t){ 0 }), SYSTEM, "needs Linux 4.14");
		_exit(0);
	}
}

static void a_kernel_without_pidfds_works(void **state)
{
	if (in_child()) {
		break_call(SCMP_SYS(pidfd_open), ENOSYS);
		assert_context_works(*state);
		_exit(0);
	}
}

static void each_step_of_a_start_names_itself(void **state)
{
	const struct {
		int call;
		const char *words;
	} steps[] = {
		{ SCMP_SYS(socketpair), "cannot make a socket pair: Input/output error" },
		{ SCMP_SYS(memfd_create), "cannot make shared memory: Input/output error" },
		{ SCMP_SYS(eventfd2), "cannot make an eventfd: Input/output error" },
		{ SCMP_SYS(pidfd_open), "cannot make a pidfd: Input/output error" },
		{ SCMP_SYS(sendmsg), "for a worker: Input/output error" },
		{ SCMP_SYS(sendto), "cannot write to the notification socket: Input/output error" },
	};

	for (size_t i = 0; i < COUNT(steps); i++) {
		if (in_child()) {
			tlssep_desc_t desc;

			break_call(steps[i].call, EIO);
			assert_fails(start_server(*state, &desc), SYSTEM, steps[i].words);
			assert_ok(tlssep_terminate(*state));
			_exit(0);
		}
	}
}

static void the_context_socket_fails(void **state)
{
	if (in_child()) {
		/* The lane's own socket is yet to be made. */
		for (unsigned fd = 0; fd < 64; fd++)
			if (is_open((int)fd))
				break_call_if(SCMP_SYS(sendmsg), ENOBUFS,
				              &SCMP_A0(SCMP_CMP_EQ, fd, 0));
		assert_fails(tlssep_check_identity(*state, NULL), LIMIT,
		             "cannot ask the decorator for a worker");
		_exit(0);
	}
	if (in_child()) {
		break_call(SCMP_SYS(sendmsg), ENOBUFS);
		assert_fails(tlssep_init(&(tlssep_context_t){ 0 }), LIMIT, "cannot greet");
		_exit(0);
	}
}

static void a_request_that_cannot_be_passed_leaves_the_connection_usable(void **state)
{
	if (in_child()) {
		int file = scratch_file(payload(), MIB);
		tlssep_desc_t desc;
		struct pair pair;

		pair_open(*state, &pair);
		break_call(SCMP_SYS(sendmsg), ENOBUFS);
		assert_fails(start_server(*state, &desc), LIMIT, "cannot pass a request");
		assert_fails(tlssep_sendfile(&pair.client, file, 0, MIB), LIMIT,
		             "cannot pass a request");
		pair_talk(&pair);
		_exit(0);
	}
}

static void too_many_descriptors_in_flight_for_good_is_named(void **state)
{
	if (in_child()) {
		tlssep_desc_t desc;

		assert_ok(tlssep_check_identity(*state, NULL));
		break_call(SCMP_SYS(sendmsg), ETOOMANYREFS);
		assert_fails(start_server(*state, &desc), LIMIT, "than RLIMIT_NOFILE allows");
		_exit(0);
	}
}

static void ciphertext_cannot_be_moved(void **state)
{
	if (in_child()) {
		tlssep_desc_t desc;
		char out[16];
		int size;

		assert_ok(start_server(*state, &desc));
		break_call(SCMP_SYS(recvfrom), EIO);
		assert_fails(tlssep_feed(&desc, NULL, 0, NULL, out, sizeof out, &size), SYSTEM,
		             "cannot take ciphertext");
		_exit(0);
	}
}

static void a_detach_fails_and_frees_the_connection(void **state)
{
	if (in_child()) {
		struct pair pair;
		int fd;

		pair_open(*state, &pair);
		break_call(SCMP_SYS(sendto), EIO);
		assert_fails(tlssep_detach(&pair.client, &fd), SYSTEM,
		             "cannot write to a socket pair");
		assert_int_equal(fd, -1);
		assert_fails(write_byte(&pair.client), INVALID, "not open");
		_exit(0);
	}
}

static void poll_fails(void **state)
{
	if (in_child()) {
		struct pair pair;

		pair_open(*state, &pair);
		/* poll() refuses more descriptors than a process may have. */
		must(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 0 }));
		assert_fails(read_nothing(&pair.client), SYSTEM, "cannot wait for the decorator");
		assert_fails(tlssep_poll(&pair.client, 0), SYSTEM, "cannot wait for the decorator");
		_exit(0);
	}
}

static void shared_memory_cannot_be_mapped(void **state)
{
	if (in_child()) {
		tlssep_desc_t desc;
		struct pair pair;

		pair_open(*state, &pair);
		break_call_if(SCMP_SYS(mmap), ENOMEM, &SCMP_A3(SCMP_CMP_EQ, MAP_SHARED, 0));
		assert_fails(start_server(*state, &desc), LIMIT, "cannot map memory");
		pair_talk(&pair);
		pair_close(&pair);
		_exit(0);
	}
}

static void the_heap_is_exhausted(void **state)
{
	static void *volatile hoard;

	if (SANITIZED)
		skip();
	if (in_child()) {
		tlssep_desc_t desc;

		/* Linux would take a limit of 0 for none. */
		must(setrlimit(RLIMIT_DATA, &(struct rlimit){ 1, 1 }));
		for (size_t size = MIB; size > 0; size = size > KIB ? size / 2 : size - 8)
			while ((hoard = malloc(size)))
				continue;
		assert_fails(tlssep_init(&(tlssep_context_t){ 0 }), LIMIT, "cannot make a context");
		assert_fails(tlssep_check_identity(*state, NULL), LIMIT, "cannot make a lane");
		assert_fails(start_server(*state, &desc), LIMIT, "cannot make a connection");
		_exit(0);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(an_old_kernel_fails_init),
		TEST(a_kernel_without_pidfds_works),
		TEST(each_step_of_a_start_names_itself),
		TEST(the_context_socket_fails),
		TEST(a_request_that_cannot_be_passed_leaves_the_connection_usable),
		TEST(too_many_descriptors_in_flight_for_good_is_named),
		TEST(ciphertext_cannot_be_moved),
		TEST(a_detach_fails_and_frees_the_connection),
		TEST(poll_fails),
		TEST(shared_memory_cannot_be_mapped),
		TEST(the_heap_is_exhausted),
	};

	return RUN_TESTS(tests);
}
