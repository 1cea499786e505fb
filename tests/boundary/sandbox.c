/* What each of the decorator's processes can still do once something else is in control. */
#include "rogue.h"

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/landlock.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <seccomp.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "channel/socket.h"
#include "decorator/process/forbidden.h"
#include "paths.h"

enum {
	SPAWNER = 1 << SANDBOX_SPAWNER,
	KEEPER = 1 << SANDBOX_KEEPER,
	WORKER = 1 << SANDBOX_WORKER,
	RESOLVER = 1 << SANDBOX_RESOLVER,
	ALL = SPAWNER | KEEPER | WORKER | RESOLVER,
};

static const struct forbidden {
	unsigned where;
	const char *calls;
	long arguments[4];
} forbidden[] = {
	{ ALL, "execve execveat uselib fork vfork clone3", { 0 } },
	{ ALL, "kill tkill tgkill rt_sigqueueinfo rt_tgsigqueueinfo pidfd_send_signal", { 0 } },
	{ ALL, "ptrace process_vm_readv process_vm_writev process_madvise pidfd_open", { 0 } },
	{ ALL, "pidfd_getfd kcmp setpriority sched_setaffinity", { 0 } },
	{ ALL, "chmod fchmod fchmodat chown fchown lchown fchownat setxattr fsetxattr", { 0 } },
	{ ALL,
	  "lsetxattr truncate creat mknod mknodat symlink symlinkat open_by_handle_at",
	  { 0 } },
	{ ALL, "setuid setreuid setresuid setgid setregid setresgid setgroups setfsuid", { 0 } },
	{ ALL, "unshare setns mount umount2 chroot pivot_root fsopen open_tree", { 0 } },
	{ ALL, "io_uring_setup io_setup bpf perf_event_open userfaultfd personality", { 0 } },
	{ ALL, "keyctl add_key request_key shmget shmat msgget mq_open", { 0 } },
	{ ALL, "listen accept accept4 sendmmsg splice vmsplice sendfile", { 0 } },
	{ ALL, "open openat2 rename renameat renameat2 rmdir fallocate", { 0 } },
	{ ALL, "prlimit64", { 1 } },
	{ ALL, "prlimit64", { 0, 0, 1 } },
	{ ALL, "socket", { AF_PACKET, SOCK_RAW } },
	{ ALL, "socket", { AF_NETLINK, SOCK_RAW } },
	{ ALL, "socketpair", { AF_TIPC, SOCK_STREAM } },
	{ ALL, "send sendto", { -1, 0, 0, MSG_FASTOPEN } },
	{ KEEPER | WORKER, "sendmsg", { -1, 0, MSG_FASTOPEN } },
	{ ALL, "ioctl", { -1, TIOCSTI } },
	{ ALL, "ioctl", { -1, FIOSETOWN } },
	{ ALL, "fcntl", { -1, F_SETOWN } }, /* would aim SIGIO */
	{ ALL, "fcntl", { -1, F_SETOWN_EX } },
	{ ALL, "prctl", { PR_SET_DUMPABLE, 1 } },
	{ ALL, "prctl", { PR_SET_PTRACER } },
	{ ALL, "clone", { CLONE_NEWUSER | SIGCHLD } },

	{ ALL & ~SPAWNER, "clone", { SIGCHLD } },
	{ ALL & ~SPAWNER, "seccomp capset", { 0 } },
	{ ALL & ~SPAWNER, "kill", { INT32_MAX, SIGKILL } },
	{ ALL & ~KEEPER, "unlink unlinkat link linkat mkdir mkdirat chdir", { 0 } },
	{ ALL & ~KEEPER, "memfd_create ftruncate", { 0 } },
	{ ALL & ~KEEPER, "openat", { AT_FDCWD, 0, O_WRONLY } },
	{ ALL & ~KEEPER, "openat", { AT_FDCWD, 0, O_RDWR } },
	{ ALL & ~KEEPER, "openat", { AT_FDCWD, 0, O_RDONLY | O_CREAT } },
	{ ALL & ~KEEPER, "openat", { AT_FDCWD, 0, O_RDONLY | O_TRUNC } },
	{ ALL & ~KEEPER, "socket", { AF_UNIX, SOCK_STREAM } },

	/* These two parse what comes from the network. */
	{ WORKER | RESOLVER, "openat stat lstat newfstatat statx access faccessat", { 0 } },
	{ WORKER | RESOLVER, "readlink readlinkat getdents64 pkey_mprotect", { 0 } },
	{ WORKER | RESOLVER, "mmap mprotect", { 0, 0, PROT_READ | PROT_EXEC } },

	{ WORKER, "bind connect", { 0 } },
	{ WORKER, "clone", { CLONE_THREAD | CLONE_SIGHAND | CLONE_VM } },
	{ WORKER, "socket", { AF_INET, SOCK_STREAM } },
	{ WORKER, "socket", { AF_INET6, SOCK_DGRAM } },
	{ WORKER, "socketpair", { AF_UNIX, SOCK_DGRAM } },
	{ WORKER, "setsockopt", { -1, SOL_SOCKET, SO_ATTACH_FILTER } },
};

/*
 * A filter of our own, under the decorator's, answers EDOM to any call with this as its sixth
 * argument. The newer filter's refusal outranks it. So a marked call shows the sandbox's verdict,
 * and never runs whatever that is.
 */
#define MARK 0x746c7373L
#define UNASSIGNED 999 /* stands for the calls of kernels to come */

static struct outcomes {
	size_t count;
	struct attempt {
		char name[32];
		long call, arguments[4];
		int error;
	} attempt[256];
	int error[16];
} * shared;

static void stop_marked_calls(void)
{
	struct sock_filter program[] = {
		/* The handler of SIGSYS may return with the mark still in its register. */
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_rt_sigreturn, 3, 0),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[5]) +
		                                           (BYTE_ORDER == BIG_ENDIAN ? 4 : 0)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, MARK, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EDOM),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};

	must(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER,
	           &(struct sock_fprog){ COUNT(program), program }));
}

static int error_of(long result)
{
	return result < 0 ? errno : 0;
}

static void make_attempts(void)
{
	for (struct attempt *a = shared->attempt; a < shared->attempt + shared->count; a++) {
		const long *with = a->arguments;

		a->error = error_of(syscall(a->call, with[0], with[1], with[2], with[3], 0L, MARK));
	}
	syscall(SYS_getpid, 0L, 0L, 0L, 0L, 0L, 0L); /* Takes the mark out of its register. */
}

static void add_attempt(const char *name, long call, const long arguments[static 4])
{
	struct attempt *attempt = &shared->attempt[shared->count++];

	assert_in_range(shared->count, 1, COUNT(shared->attempt));
	*attempt = (struct attempt){ .call = call };
	must(snprintf(attempt->name, sizeof attempt->name, "%s", name));
	memcpy(attempt->arguments, arguments, sizeof attempt->arguments);
}

static void assert_forbidden_calls_fail(enum sandbox where)
{
	int allowed = 0;

	shared->count = 0;
	add_attempt("getpid", SYS_getpid, (long[4]){ 0 });
	add_attempt("an unassigned call", UNASSIGNED, (long[4]){ 0 });
	for (const struct forbidden *row = forbidden; row < forbidden + COUNT(forbidden); row++) {
		AUTO_FREE char *names = strdup(row->calls);

		for (char *rest = names; rest && row->where & 1U << where;) {
			const char *name = strsep(&rest, " ");
			int call = seccomp_syscall_resolve_name(name);

			assert_int_not_equal(call, __NR_SCMP_ERROR);
			if (call >= 0) /* This architecture has it. */
				add_attempt(name, call, row->arguments);
		}
	}
	must(close(rogue_run(&(struct rogue){
		.prepare = stop_marked_calls, .where = where, .act = make_attempts })));

	assert_int_equal(shared->attempt[0].error, EDOM);
	for (const struct attempt *a = shared->attempt + 1; a < shared->attempt + shared->count;
	     a++) {
		if (a->error != ENOSYS)
			print_error("allowed: %s(%ld, %ld, %ld, %ld)\n", a->name, a->arguments[0],
			            a->arguments[1], a->arguments[2], a->arguments[3]);
		allowed += a->error != ENOSYS;
	}
	assert_int_equal(allowed, 0);
}

static void a_worker_is_stopped_at_each_forbidden_call(void **state)
{
	(void)state;
	assert_forbidden_calls_fail(SANDBOX_WORKER);
}

static void the_keeper_is_stopped_at_each_forbidden_call(void **state)
{
	(void)state;
	assert_forbidden_calls_fail(SANDBOX_KEEPER);
}

static void the_spawner_is_stopped_at_each_forbidden_call(void **state)
{
	(void)state;
	assert_forbidden_calls_fail(SANDBOX_SPAWNER);
}

/* Returns a socket that holds the name server's port. */
static int configure_dane(void)
{
	char text[2 * PATH_MAX];
	int server = tcp_bound();
	AUTO_CLOSE int anchors = must(creat(scratch("anchors").text, 0600));
	must(dprintf(anchors, "test. DS 1 13 2 %064d\n", 0));
	must(snprintf(text, sizeof text,
	              "verification = \"dane\"; dane_resolvers = \"127.0.0.1@%d\"; "
	              "dane_anchors = \"%s\";",
	              tcp_port(server), scratch("anchors").text));
	configure(text);
	return server;
}

static void a_resolver_is_stopped_at_each_forbidden_call(void **state)
{
	(void)state;
	if (!WITH_DANE)
		skip();
	AUTO_CLOSE int server = configure_dane();
	assert_forbidden_calls_fail(SANDBOX_RESOLVER);
}

/* Libraries block all signals in their threads. */
static void call_twice_with_signals_blocked(void)
{
	sigset_t all;

	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, NULL);
	shared->error[0] = error_of(syscall(SYS_getpgid, 0));
	shared->error[1] = error_of(syscall(SYS_getpgid, 0));
}

static int listen_as_log(void)
{
	struct sockaddr_un address;
	int log = must(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));

	assert_true(unix_address(scratch("log").text, &address, &(struct error){ 0 }));
	(void)unlink(address.sun_path);
	must(bind(log, (struct sockaddr *)&address, sizeof address));
	return log;
}

static int count_lines(int log, const char *process)
{
	char wanted[64], line[1024];
	int count = 0;

	must(snprintf(wanted, sizeof wanted, "the %s made the forbidden system call %d", process,
	              SYS_getpgid));
	assert_true(polls(log, POLLIN, PATIENCE));
	while (polls(log, POLLIN, MOMENT)) {
		line[must(recv(log, line, sizeof line - 1, 0))] = '\0';
		assert_non_null(strstr(line, "program /rogue"));
		if (strstr(line, wanted))
			count++;
	}
	return count;
}

static void a_forbidden_call_fails_and_is_logged_once(void **state)
{
	static const char *const names[] = { "spawner", "keeper", "worker", "resolver" };

	if (!FORBIDDEN_CALLS_ARE_LOGGED)
		skip();
	assert_ok(tlssep_terminate(*state));
	AUTO_CLOSE int log = listen_as_log();
	AUTO_CLOSE int server = WITH_DANE ? configure_dane() : -1;

	for (enum sandbox where = 0; where < COUNT(names); where++) {
		if (where == SANDBOX_RESOLVER && !WITH_DANE)
			continue;
		memset(shared->error, 0, sizeof shared->error);
		must(close(rogue_run(&(struct rogue){ .where = where,
		                                      .act = call_twice_with_signals_blocked })));
		assert_int_equal(shared->error[0], ENOSYS);
		assert_int_equal(shared->error[1], ENOSYS);
		assert_int_equal(count_lines(log, names[where]), 1);
	}
}

static void a_forbidden_call_can_be_fatal(void **state)
{
	int status;

	(void)state;
	if (!FORBIDDEN_CALLS_ARE_LOGGED)
		skip();
	int output = scratch_file("", 0);
	pid_t child = fork_child();
	if (child == 0) {
		must(dup2(output, STDERR_FILENO));
		must(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
		forbidden_prepare_or_die();
		forbidden_make_fatal();
		enter_sandbox_or_die(SANDBOX_KEEPER);
		/* The listed exceptions are not fatal. */
		syscall(SYS_sysinfo, NULL);
		syscall(SYS_getpgid, 0);
		_exit(0);
	}
	must(waitpid(child, &status, 0));
	assert_int_equal(WEXITSTATUS(status), 1);

	char seen[128] = "", wanted[128];
	must(pread(output, seen, sizeof seen - 1, 0));
	must(snprintf(wanted, sizeof wanted,
	              "tlssep-decorator: the keeper made the forbidden system call %d\n",
	              SYS_getpgid));
	assert_string_equal(seen, wanted);
	must(close(output));
}

static void count_open_descriptors(void)
{
	shared->count = 0;
	for (int fd = STDERR_FILENO + 1; fd < 1024; fd++)
		shared->count += fcntl(fd, F_GETFL) >= 0;
}

static void a_worker_inherits_only_its_two_sockets(void **state)
{
	(void)state;
	must(close(rogue_run(
		&(struct rogue){ .where = SANDBOX_WORKER, .act = count_open_descriptors })));
	assert_int_equal(shared->count, 2);
}

enum { READ, WRITE, CREATE, EMPTY, REMOVE, REPLACE, LINK_IN, WRITE_BY_LINK, CHMOD, STORE };

/* "binary" stands for the decorator's own file, which belongs to its user. */
static void change_files(void)
{
	struct path binary = scratch("binary"), stored = scratch("state/stored");
	int *error = shared->error;

	error[READ] = error_of(open(binary.text, O_RDONLY));
	error[STORE] = error_of(open(stored.text, O_WRONLY | O_CREAT, 0600));
	error[WRITE] = error_of(open(binary.text, O_WRONLY));
	error[CREATE] = error_of(open(scratch("beside").text, O_WRONLY | O_CREAT, 0600));
	error[WRITE_BY_LINK] = error_of(open(scratch("state/link").text, O_WRONLY));
	error[LINK_IN] =
		error_of(linkat(AT_FDCWD, binary.text, AT_FDCWD, scratch("state/in").text, 0));
	error[REPLACE] = error_of(renameat(AT_FDCWD, stored.text, AT_FDCWD, binary.text));
	error[CHMOD] = error_of(fchmodat(AT_FDCWD, binary.text, 0777, 0));
	error[EMPTY] = error_of(open(binary.text, O_RDONLY | O_TRUNC));
	error[REMOVE] = error_of(unlinkat(AT_FDCWD, binary.text, 0));
}

static void the_keeper_writes_only_in_its_state_directory(void **state)
{
	long landlock =
		syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);
	char text[2 * PATH_MAX];

	(void)state;
	if (landlock < 1)
		skip();
	must(close(must(open(scratch("binary").text, O_WRONLY | O_CREAT, 0700))));
	must(mkdir(scratch("state").text, 0700));
	must(symlink("../binary", scratch("state/link").text));
	must(snprintf(text, sizeof text, "state_directory = \"%s\"; verification = \"first-use\";",
	              scratch("state").text));
	configure(text);
	memset(shared->error, -1, sizeof shared->error);
	must(close(rogue_run(&(struct rogue){ .where = SANDBOX_KEEPER, .act = change_files })));

	assert_int_equal(shared->error[READ], 0);
	assert_int_equal(shared->error[STORE], 0);
	for (int change = WRITE; change < STORE; change++) {
		int error = shared->error[change];

		if (error != EACCES && error != EXDEV && error != ENOSYS &&
		    (change != EMPTY || landlock >= 3))
			assert_int_equal(change, -1);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_worker_is_stopped_at_each_forbidden_call),
		TEST(the_keeper_is_stopped_at_each_forbidden_call),
		TEST(the_spawner_is_stopped_at_each_forbidden_call),
		TEST(a_resolver_is_stopped_at_each_forbidden_call),
		TEST(a_forbidden_call_fails_and_is_logged_once),
		TEST(a_forbidden_call_can_be_fatal),
		TEST(a_worker_inherits_only_its_two_sockets),
		TEST(the_keeper_writes_only_in_its_state_directory),
	};

	shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
	              0);
	must(shared == MAP_FAILED ? -1 : 0);
	return RUN_TESTS(tests);
}
