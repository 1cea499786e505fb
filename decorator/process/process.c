/* Dying with a reason, and resetting the state that a hostile caller could have set up for us. */
#include "decorator/process/process.h"

#include "channel/socket.h"
#include "channel/start.h"

#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/time.h>

#define DESCRIPTORS_NEEDED 16

/* Enough for OpenSSL or libunbound to start, and for one handshake or look-up. */
#define MEMORY_NEEDED ((size_t)4 * 1024 * 1024)

void error_send(int socket, const struct error *error)
{
	uint8_t buffer[REPLY_MAX];
	struct message message = MESSAGE(buffer, sizeof buffer);

	put_error(&message, error);
	(void)!message_send(socket, &message, NULL, 0);
}

void die(tlssep_status_t status, const char *format, ...)
{
	struct error error;
	char text[sizeof error.text];
	va_list arguments;

	va_start(arguments, format);
	(void)vsnprintf(text, sizeof text, format, arguments);
	va_end(arguments);
	error_set(&error, status, "%s", text);

	if (socket_option(CONTEXT_FD, SO_TYPE) == SOCK_SEQPACKET) {
		error_send(CONTEXT_FD, &error);
		shutdown(CONTEXT_FD, SHUT_RDWR); /* Our other processes may hold it too. */
	} else {
		(void)fprintf(stderr, "tlssep-decorator: %s\n", error.text);
	}
	_exit(1);
}

void die_errno(const char *what)
{
	struct error error;

	error_set_errno(&error, what);
	die(error.status, "%s", error.text);
}

void die_fork(const char *what)
{
	struct error error;

	error_set_fork(&error, what);
	die(error.status, "%s", error.text);
}

bool memory_is_short(void)
{
	void *probe = mmap(NULL, MEMORY_NEEDED, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
	                   -1, 0);

	if (probe == MAP_FAILED)
		return true;
	munmap(probe, MEMORY_NEEDED);
	return false;
}

void die_if_memory_is_short(const char *who)
{
	if (memory_is_short())
		die(TLSSEP_STATUS_LIMIT,
		    "%s is out of memory or address space; see RLIMIT_AS and RLIMIT_DATA", who);
}

static rlim_t raise_limit_or_die(unsigned resource)
{
	struct rlimit limit;

	if (getrlimit(resource, &limit) < 0)
		die_errno("cannot read a resource limit");
	limit.rlim_cur = limit.rlim_max;
	if (setrlimit(resource, &limit) < 0)
		die_errno("cannot raise a resource limit");
	return limit.rlim_cur;
}

/*
 * A service manager or a terminal stops a program by signalling all of its processes. We ignore
 * that and end when our sockets close, so that the program's last bytes are still sent.
 */
static bool stays_ignored(int number)
{
	return number == SIGTERM || number == SIGINT || number == SIGHUP || number == SIGPIPE ||
	       number == SIGXFSZ;
}

static void reset_signals(void)
{
	sigset_t none;

	setitimer(ITIMER_REAL, &(struct itimerval){ 0 }, NULL);
	setitimer(ITIMER_VIRTUAL, &(struct itimerval){ 0 }, NULL);
	setitimer(ITIMER_PROF, &(struct itimerval){ 0 }, NULL);
	for (int number = 1; number < NSIG; number++) {
		/* Ignoring a signal discards it if it is pending. */
		(void)signal(number, SIG_IGN);
		if (!stays_ignored(number))
			(void)signal(number, SIG_DFL);
	}
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
}

void reset_inherited_state_or_die(void)
{
	clearenv();
	reset_signals();
	umask(077);
	if (chdir("/") < 0)
		die_errno("cannot change to the root directory");
	if (setrlimit(RLIMIT_CORE, &(struct rlimit){ 0 }) < 0)
		die_errno("cannot forbid core dumps");
	raise_limit_or_die(RLIMIT_FSIZE);
	raise_limit_or_die(RLIMIT_MEMLOCK);
	raise_limit_or_die(RLIMIT_NPROC);
	if (raise_limit_or_die(RLIMIT_NOFILE) < DESCRIPTORS_NEEDED)
		die(TLSSEP_STATUS_LIMIT, "the decorator needs RLIMIT_NOFILE of %d or more",
		    DESCRIPTORS_NEEDED);
}

void detach_from_stdio_or_die(void)
{
	int null = open("/dev/null", O_RDWR);
	int last = STDERR_FILENO;

#ifdef __SANITIZE_ADDRESS__
	/* The sanitizer's reports go to standard error. */
	if (fcntl(STDERR_FILENO, F_GETFD) >= 0)
		last = STDOUT_FILENO;
#endif
	if (null < 0)
		die_errno("the decorator cannot open /dev/null");
	for (int fd = 0; fd <= last; fd++)
		if (dup2(null, fd) < 0)
			die_errno("cannot replace a standard descriptor");
	if (null > STDERR_FILENO)
		close(null);
}

void detach_from_stdio_but_log_or_die(void)
{
	int log = dup(SERVICE_LOG_FD);

	detach_from_stdio_or_die();
	move_fd_or_die(log, SERVICE_LOG_FD);
}

int above_fixed_fds(int fd)
{
	if (fd < 0)
		return -1;
	int moved = fcntl(fd, F_DUPFD, KEEPER_FD + 1);
	close(fd);
	return moved;
}

void move_fd_or_die(int from, int to)
{
	if (from == to)
		return;
	if (dup2(from, to) < 0)
		die_errno("cannot move a descriptor");
	close(from);
}

pid_t fork_named(const char *name)
{
	pid_t child = fork();

	if (child == 0)
		prctl(PR_SET_NAME, name, 0, 0, 0);
	return child;
}
