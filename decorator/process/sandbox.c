/* What each process may still ask of the kernel. forbidden.h says what other calls come to. */
#include "decorator/process/sandbox.h"

#include "decorator/process/forbidden.h"
#include "decorator/process/process.h"

#include <fcntl.h>
#include <linux/landlock.h>
#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <seccomp.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <termios.h>

/* A filter is inherited, so the spawner may do all that a worker or a resolver may. */
enum {
	SPAWNER = 1 << SANDBOX_SPAWNER,
	KEEPER = 1 << SANDBOX_KEEPER,
	WORKER = 1 << SANDBOX_WORKER | SPAWNER,
	RESOLVER = 1 << SANDBOX_RESOLVER | SPAWNER,
	ALL = WORKER | KEEPER | RESOLVER,
};

#define IS(argument, value) \
	{ \
		argument, SCMP_CMP_MASKED_EQ, UINT32_MAX, value \
	}
#define IS_NULL(argument) \
	{ \
		argument, SCMP_CMP_EQ, 0, 0 \
	}
#define WITH(argument, bits) \
	{ \
		argument, SCMP_CMP_MASKED_EQ, bits, bits \
	}
#define WITHOUT(argument, bits) \
	{ \
		argument, SCMP_CMP_MASKED_EQ, bits, 0 \
	}
#define ALLOW(who, call, ...) \
	{ \
		who, SCMP_SYS(call), \
		{ \
			__VA_ARGS__ \
		} \
	}
/* SCMP_SYS() lags behind the kernel's headers. These calls exist on every architecture. */
#define ALLOW_RECENT(who, call) \
	{ \
		who, SYS_##call, \
		{ \
			ANY \
		} \
	}
/* 32-bit architectures have two calls for it. */
#define ALLOW_FCNTL(who, command) \
	ALLOW(who, fcntl, IS(1, command)), ALLOW(who, fcntl64, IS(1, command))
#define ANY \
	{ \
		0 \
	}

/* Which argument of clone(2) holds its flags. */
#ifdef __s390__
#define CLONE_FLAGS 1
#else
#define CLONE_FLAGS 0
#endif

#define NAMESPACES \
	(CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWPID | CLONE_NEWIPC | CLONE_NEWUTS | \
	 CLONE_NEWCGROUP)

static const struct rule {
	unsigned who;
	int call;
	struct scmp_arg_cmp when[2];
} rules[] = {
	/* Memory, time, randomness and leaving. */
	ALLOW(ALL, brk, ANY),
	ALLOW(ALL, mmap, WITHOUT(2, PROT_EXEC)),
	ALLOW(ALL, mmap2, WITHOUT(2, PROT_EXEC)),
	ALLOW(ALL, mprotect, WITHOUT(2, PROT_EXEC)),
	ALLOW(ALL, munmap, ANY),
	ALLOW(ALL, mremap, ANY),
	ALLOW(ALL, madvise, ANY),
	ALLOW(ALL, futex, ANY),
	ALLOW(ALL, futex_time64, ANY),
	ALLOW(ALL, set_robust_list, ANY),
	ALLOW(ALL, clock_gettime, ANY),
	ALLOW(ALL, clock_gettime64, ANY),
	ALLOW(ALL, gettimeofday, ANY),
	ALLOW(ALL, time, ANY),
	ALLOW(ALL, sched_yield, ANY),
	ALLOW(ALL, getrandom, ANY),
	ALLOW(ALL, getpid, ANY),
	ALLOW(ALL, gettid, ANY),
	ALLOW(ALL, restart_syscall, ANY),
	ALLOW(ALL, exit_group, ANY),
	ALLOW(ALL, rt_sigreturn, ANY),
	ALLOW(ALL, sigreturn, ANY),

	/* Reading our own limits. */
	ALLOW(ALL, getrlimit, ANY),
	ALLOW(ALL, ugetrlimit, ANY),
	ALLOW(ALL, prlimit64, IS(0, 0), IS_NULL(2)),

	/* Descriptors that we were given. MSG_FASTOPEN would be a connect(2). */
	ALLOW(ALL, close, ANY),
	ALLOW(ALL, shutdown, ANY),
	ALLOW(ALL, recv, ANY),
	ALLOW(ALL, recvfrom, ANY),
	ALLOW(ALL, recvmsg, ANY),
	ALLOW(ALL, send, WITHOUT(3, MSG_FASTOPEN)),
	ALLOW(ALL, sendto, WITHOUT(3, MSG_FASTOPEN)),
	ALLOW(ALL, sendmsg, WITHOUT(2, MSG_FASTOPEN)),
	ALLOW(ALL, getsockopt, ANY),
	ALLOW(ALL, getsockname, ANY),
	ALLOW(ALL, getpeername, ANY),
	ALLOW(ALL, pread64, ANY),
	ALLOW(ALL, fstat, ANY),
	ALLOW(ALL, fstat64, ANY),
	ALLOW(ALL, fstatfs, ANY),
	ALLOW(ALL, fstatfs64, ANY),
	ALLOW(ALL, epoll_create1, ANY),
	ALLOW(ALL, epoll_ctl, ANY),
	ALLOW(ALL, epoll_wait, ANY),
	ALLOW(ALL, epoll_pwait, ANY),
	ALLOW_RECENT(ALL, epoll_pwait2),
	ALLOW(WORKER, setsockopt, IS(1, IPPROTO_TCP), IS(2, TCP_NODELAY)),
	ALLOW(WORKER, setsockopt, IS(1, SOL_SOCKET), IS(2, SO_LINGER)),
	ALLOW(WORKER, ioctl, IS(1, SIOCINQ)),
	ALLOW(WORKER, ioctl, IS(1, SIOCOUTQ)),
	ALLOW_FCNTL(ALL, F_GETFL),
	ALLOW_FCNTL(WORKER, F_GET_SEALS),

	/* Starting a worker or a resolver, up to its own filter. */
	ALLOW(SPAWNER, clone, WITHOUT(CLONE_FLAGS, NAMESPACES)),
	ALLOW(SPAWNER, wait4, ANY),
	ALLOW(SPAWNER, dup2, ANY),
	ALLOW(SPAWNER, dup3, ANY),
	ALLOW_RECENT(SPAWNER, close_range),
	ALLOW(SPAWNER, getdents64, ANY), /* closefrom(3) before Linux 5.9 */
	ALLOW(SPAWNER, capset, ANY),
	ALLOW(SPAWNER, seccomp, ANY),
	ALLOW(SPAWNER, openat, WITHOUT(2, O_ACCMODE | O_CREAT | O_TRUNC)),
	ALLOW(SPAWNER | KEEPER, prctl, IS(0, PR_SET_NAME)),

	/* Ending a worker that does not obey. The spawner checks that it is its own child. */
	ALLOW(SPAWNER, waitid, ANY),
	ALLOW(SPAWNER, kill, IS(1, SIGKILL)),

	/* Loading modules: NSS, providers of hardware keys, and libunbound. */
	ALLOW(SPAWNER | KEEPER, mmap, ANY),
	ALLOW(SPAWNER | KEEPER, mmap2, ANY),
	ALLOW(SPAWNER | KEEPER, mprotect, ANY),
	ALLOW(SPAWNER | KEEPER, newfstatat, ANY),
	ALLOW(SPAWNER | KEEPER, fstatat64, ANY),
	ALLOW(SPAWNER | KEEPER, statx, ANY),
	ALLOW(SPAWNER | KEEPER, lseek, ANY),
	ALLOW(SPAWNER | KEEPER, _llseek, ANY),

	/* Threads, and the sockets of the log, of those modules and of DNS. */
	ALLOW(KEEPER | RESOLVER, clone, WITH(CLONE_FLAGS, CLONE_THREAD)),
	ALLOW(KEEPER | RESOLVER, exit, ANY),
	ALLOW(KEEPER | RESOLVER, rseq, ANY),
	ALLOW(KEEPER | RESOLVER, rt_sigaction, ANY),
	ALLOW(KEEPER | RESOLVER, poll, ANY),
	ALLOW(KEEPER | RESOLVER, ppoll, ANY),
	ALLOW(KEEPER | RESOLVER, ppoll_time64, ANY),
	ALLOW(KEEPER | RESOLVER, pselect6, ANY),
	ALLOW(KEEPER | RESOLVER, pselect6_time64, ANY),
	ALLOW(KEEPER | RESOLVER, read, ANY),
	ALLOW(KEEPER | RESOLVER, write, ANY),
	ALLOW(KEEPER | RESOLVER, writev, ANY),
	ALLOW(KEEPER | RESOLVER, socketpair, IS(0, AF_UNIX)),
	ALLOW(KEEPER, socket, IS(0, AF_UNIX)),
	ALLOW(KEEPER | RESOLVER, socket, IS(0, AF_INET)),
	ALLOW(KEEPER | RESOLVER, socket, IS(0, AF_INET6)),
	ALLOW(KEEPER | RESOLVER, connect, ANY),
	ALLOW(KEEPER | RESOLVER, setsockopt, ANY),
	ALLOW_FCNTL(KEEPER | RESOLVER, F_SETFL),
	ALLOW_FCNTL(KEEPER | RESOLVER, F_GETFD),
	ALLOW_FCNTL(KEEPER | RESOLVER, F_SETFD),
	ALLOW(KEEPER | RESOLVER, getuid, ANY),
	ALLOW(KEEPER | RESOLVER, getuid32, ANY),
	ALLOW(KEEPER | RESOLVER, geteuid, ANY),
	ALLOW(KEEPER | RESOLVER, geteuid32, ANY),
	ALLOW(KEEPER | RESOLVER, getgid, ANY),
	ALLOW(KEEPER | RESOLVER, getgid32, ANY),
	ALLOW(KEEPER | RESOLVER, getegid, ANY),
	ALLOW(KEEPER | RESOLVER, getegid32, ANY),
	ALLOW(RESOLVER, sendmsg, ANY), /* libunbound opens TCP connections with MSG_FASTOPEN. */
	ALLOW(KEEPER | RESOLVER, bind, ANY),
	ALLOW(RESOLVER, pipe2, ANY),

	/* The event loops of the keeper, of nss-systemd, and of GLib in a TPM's module. */
	ALLOW(KEEPER, eventfd2, ANY),
	ALLOW(KEEPER, timerfd_create, ANY),
	ALLOW(KEEPER, timerfd_settime, ANY),
	ALLOW(KEEPER, timerfd_settime64, ANY),
	ALLOW(KEEPER, inotify_init1, ANY),
	ALLOW(KEEPER, inotify_add_watch, ANY),
	ALLOW(KEEPER, inotify_rm_watch, ANY),
	ALLOW(KEEPER, pipe2, ANY),
	ALLOW(KEEPER, sched_getaffinity, ANY),
	ALLOW(KEEPER, sched_getattr, ANY),
	ALLOW(KEEPER, statfs, ANY),
	ALLOW(KEEPER, statfs64, ANY),
	ALLOW_RECENT(KEEPER, faccessat2),
	ALLOW_FCNTL(KEEPER, F_DUPFD_CLOEXEC),
	ALLOW(KEEPER, ioctl, IS(1, TCGETS)), /* isatty(3), before a warning */
	ALLOW(KEEPER, prctl, IS(0, PR_CAPBSET_READ)),
	ALLOW(KEEPER, prctl, IS(0, PR_GET_NAME)),

	/* Sealed memory that the keeper shares with its workers. */
	ALLOW(KEEPER, memfd_create, ANY),
	ALLOW(KEEPER, ftruncate, ANY),
	ALLOW(KEEPER, ftruncate64, ANY),
	ALLOW(KEEPER, pwrite64, ANY),
	ALLOW_FCNTL(KEEPER, F_ADD_SEALS),
	ALLOW_FCNTL(KEEPER, F_GET_SEALS),

	/* The keeper's files. Landlock says where it may write. */
	ALLOW(KEEPER, openat, ANY),
	ALLOW(KEEPER, stat, ANY),
	ALLOW(KEEPER, stat64, ANY),
	ALLOW(KEEPER, access, ANY),
	ALLOW(KEEPER, faccessat, ANY),
	ALLOW(KEEPER, readlink, ANY),
	ALLOW(KEEPER, readlinkat, ANY),
	ALLOW(KEEPER, getdents64, ANY),
	ALLOW(KEEPER, mkdirat, ANY),
	ALLOW(KEEPER, linkat, ANY),
	ALLOW(KEEPER, unlinkat, ANY),
	ALLOW(KEEPER, fsync, ANY),
	ALLOW(KEEPER, flock, ANY),
	ALLOW_FCNTL(KEEPER, F_SETLK),
	ALLOW_FCNTL(KEEPER, F_SETLKW),
	ALLOW(KEEPER, mlock, ANY),
	ALLOW(KEEPER, mlock2, ANY),
	ALLOW(KEEPER, clock_nanosleep, ANY),
	ALLOW(KEEPER, clock_nanosleep_time64, ANY),
	ALLOW(KEEPER, uname, ANY),
	ALLOW_RECENT(KEEPER, landlock_create_ruleset),
	ALLOW_RECENT(KEEPER, landlock_add_rule),
	ALLOW_RECENT(KEEPER, landlock_restrict_self),

#ifdef __SANITIZE_ADDRESS__
	ALLOW(WORKER, write, IS(0, STDERR_FILENO)),
	ALLOW(ALL, sigaltstack, ANY),
	ALLOW(KEEPER | RESOLVER, sched_getaffinity, ANY),
	ALLOW(ALL, pipe2, ANY),
#endif
};

/* Calls that never run and are not logged, because their callers do well without them. */
static const struct exception {
	int call;
	unsigned error;
} exceptions[] = {
	/* A filter cannot see its flags. The C library falls back on clone(2). */
	{ SCMP_SYS(clone3), ENOSYS },
	/* qsort(3), which OpenSSL uses, asks how much memory there is. */
	{ SCMP_SYS(sysinfo), ENOSYS },
	/* GLib tries whether its threads can copy their scheduling policy. */
	{ SCMP_SYS(sched_setattr), ENOSYS },
	/*
	 * This one seems to succeed, and blocks nothing. Libraries block all signals in their
	 * threads, and the kernel would kill one that made a forbidden call with SIGSYS blocked.
	 */
	{ SCMP_SYS(rt_sigprocmask), 0 },
};

static unsigned count_conditions(const struct rule *rule)
{
	unsigned count = 0;

	while (count < COUNT(rule->when) && rule->when[count].op != 0)
		count++;
	return count;
}

/* libseccomp returns a negative error number. */
static void check_or_die(int result)
{
	if (result == 0)
		return;
	errno = -result;
	die_errno("cannot enter the seccomp sandbox");
}

void enter_sandbox_or_die(enum sandbox sandbox)
{
	scmp_filter_ctx filter =
		seccomp_init(FORBIDDEN_CALLS_ARE_LOGGED ? SCMP_ACT_TRAP : SCMP_ACT_ERRNO(ENOSYS));

	if (!filter)
		check_or_die(-ENOMEM);
	check_or_die(seccomp_attr_set(filter, SCMP_FLTATR_CTL_NNP, 0)); /* It is set already. */
	check_or_die(seccomp_attr_set(filter, SCMP_FLTATR_CTL_OPTIMIZE, 2)); /* a binary tree */
	check_or_die(
		seccomp_attr_set(filter, SCMP_FLTATR_API_SYSRAWRC, 1)); /* the kernel's errors */
	check_or_die(seccomp_attr_set(filter, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_KILL_PROCESS));

	for (const struct rule *rule = rules; rule < rules + COUNT(rules); rule++)
		if (rule->who & 1U << sandbox)
			check_or_die(seccomp_rule_add_array(filter, SCMP_ACT_ALLOW, rule->call,
			                                    count_conditions(rule), rule->when));
	for (size_t i = 0; i < COUNT(exceptions); i++) {
		/* libseccomp refuses a rule that repeats the default action. */
		if (!FORBIDDEN_CALLS_ARE_LOGGED && exceptions[i].error == ENOSYS)
			continue;
		check_or_die(seccomp_rule_add(filter, SCMP_ACT_ERRNO(exceptions[i].error),
		                              exceptions[i].call, 0));
	}

	forbidden_set_process(sandbox);
	check_or_die(seccomp_load(filter));
	seccomp_release(filter);
}

/* Older headers lack this one, which came with the third version of Landlock. */
#define ACCESS_TRUNCATE (1ULL << 14)
#define ACCESS_STATE \
	(LANDLOCK_ACCESS_FS_WRITE_FILE | LANDLOCK_ACCESS_FS_REMOVE_FILE | \
	 LANDLOCK_ACCESS_FS_MAKE_DIR | LANDLOCK_ACCESS_FS_MAKE_REG)
#define ACCESS_NOWHERE \
	(LANDLOCK_ACCESS_FS_EXECUTE | LANDLOCK_ACCESS_FS_REMOVE_DIR | \
	 LANDLOCK_ACCESS_FS_MAKE_CHAR | LANDLOCK_ACCESS_FS_MAKE_SOCK | \
	 LANDLOCK_ACCESS_FS_MAKE_FIFO | LANDLOCK_ACCESS_FS_MAKE_BLOCK | \
	 LANDLOCK_ACCESS_FS_MAKE_SYM)

/* A path that we cannot reach gets no rule, and whatever needs it fails later with a cause. */
static void permit_or_die(int ruleset, const char *path, uint64_t access)
{
	AUTO_CLOSE int fd = open(path, O_PATH | O_CLOEXEC);
	struct landlock_path_beneath_attr rule = { .allowed_access = access, .parent_fd = fd };

	if (fd >= 0 &&
	    syscall(SYS_landlock_add_rule, ruleset, LANDLOCK_RULE_PATH_BENEATH, &rule, 0))
		die_errno("cannot add a Landlock rule");
}

void confine_files_or_die(const char *state_directory, const char *status_directory,
                          const char *const *devices, size_t count)
{
	long version =
		syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);
	uint64_t state = ACCESS_STATE | (version >= 3 ? ACCESS_TRUNCATE : 0);
	struct landlock_ruleset_attr handled = { .handled_access_fs = state | ACCESS_NOWHERE };

	if (version < 1)
		return;
	AUTO_CLOSE int ruleset =
		(int)syscall(SYS_landlock_create_ruleset, &handled, sizeof handled, 0);
	if (ruleset < 0)
		die_errno("cannot make a Landlock ruleset");
	permit_or_die(ruleset, state_directory, state);
	permit_or_die(ruleset, status_directory, state);
	for (size_t i = 0; i < count; i++)
		permit_or_die(ruleset, devices[i], LANDLOCK_ACCESS_FS_WRITE_FILE);
	if (syscall(SYS_landlock_restrict_self, ruleset, 0) < 0)
		die_errno("cannot enter the Landlock sandbox");
}
