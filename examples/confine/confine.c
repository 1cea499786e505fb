/*
 * Runs a program whose only way out is one verified TLS connection, on its standard input and
 * output. docs/confinement.md says what that does and does not guarantee.
 */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <linux/landlock.h>
#include <seccomp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <tlssep.h>
#include <unistd.h>

/* None of these makes a socket, changes a file by its name or reaches into another process. */
static char permitted[] =
	"read readv pread64 write writev recvfrom recvmsg sendto sendmsg shutdown getsockopt "
	"getsockname getpeername close close_range dup dup2 dup3 fcntl fcntl64 pipe pipe2 "
	"poll ppoll select pselect6 epoll_create1 epoll_ctl epoll_wait epoll_pwait "
	"open openat lseek _llseek getdents64 stat lstat fstat fstat64 newfstatat fstatat64 statx "
	"access faccessat faccessat2 readlink readlinkat getcwd chdir fchdir "
	"brk mmap mmap2 mprotect mremap munmap madvise futex getrandom uname sched_yield "
	"clock_gettime clock_nanosleep nanosleep gettimeofday restart_syscall "
	"getpid getppid gettid getuid geteuid getgid getegid "
	"rt_sigaction rt_sigprocmask rt_sigreturn rt_sigsuspend sigaltstack "
	"execve clone fork vfork wait4 waitid exit exit_group "
	"arch_prctl set_thread_area set_tid_address set_robust_list rseq";

static void check(tlssep_status_t status)
{
	if (status != TLSSEP_STATUS_OK)
		errx(1, "%s", tlssep_detail());
}

/* The TCP socket stays with the decorator. What we get is a UNIX socket that leads only there. */
static int connect_to(const char *host)
{
	tlssep_context_t context;
	tlssep_desc_t server;
	int plaintext;

	check(tlssep_init(&context));
	check(tlssep_dial(&context, host, "443", NULL, &server));
	check(tlssep_detach(&server, &plaintext));
	check(tlssep_terminate(&context));
	return plaintext;
}

static void drop_privilege(void)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = { 0 };

	if (syscall(SYS_capset, &header, none) < 0 || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
		err(1, "cannot drop privilege");
}

/* Landlock also closes /proc/PID/mem and /proc/PID/fd of every process outside. */
static void forbid_writing_files(void)
{
	enum { TRUNCATE = 1 << 14 }; /* from the third version of Landlock */
	long version =
		syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);
	struct landlock_ruleset_attr handled = {
		.handled_access_fs = LANDLOCK_ACCESS_FS_WRITE_FILE | LANDLOCK_ACCESS_FS_MAKE_REG |
		                     (version >= 3 ? TRUNCATE : 0),
	};
	struct landlock_path_beneath_attr null = {
		.allowed_access = LANDLOCK_ACCESS_FS_WRITE_FILE,
		.parent_fd = open("/dev/null", O_PATH | O_CLOEXEC),
	};
	long ruleset = syscall(SYS_landlock_create_ruleset, &handled, sizeof handled, 0);

	if (ruleset < 0 ||
	    syscall(SYS_landlock_add_rule, ruleset, LANDLOCK_RULE_PATH_BENEATH, &null, 0) < 0 ||
	    syscall(SYS_landlock_restrict_self, ruleset, 0) < 0)
		err(1, "cannot enter a Landlock sandbox");
}

static void forbid_other_calls(void)
{
	scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(ENOSYS));

	errno = filter ? 0 : ENOMEM;
	for (char *rest = permitted; rest && !errno;) {
		int call = seccomp_syscall_resolve_name(strsep(&rest, " "));

		errno = -seccomp_rule_add(filter, SCMP_ACT_ALLOW, call, 0);
	}
	errno = errno ? errno : -seccomp_load(filter);
	if (errno)
		err(1, "cannot enter a seccomp sandbox");
	seccomp_release(filter);
}

int main(int argc, char **argv)
{
	struct stat errors;

	if (argc < 3)
		errx(2, "usage: confine HOST[:PORT] PROGRAM [ARGUMENT...]");
	if (fstat(STDERR_FILENO, &errors) < 0 || S_ISSOCK(errors.st_mode))
		errx(2, "standard error must be open, and not a socket");

	int plaintext = connect_to(argv[1]);
	if (dup2(plaintext, STDIN_FILENO) < 0 || dup2(plaintext, STDOUT_FILENO) < 0)
		err(1, "cannot hand over the connection");
	closefrom(STDERR_FILENO + 1);
	drop_privilege();
	forbid_writing_files();
	forbid_other_calls();
	execvp(argv[2], argv + 2);
	err(127, "cannot run the program");
}
