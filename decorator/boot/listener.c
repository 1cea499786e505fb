/* Service mode: a spawner for each caller that connects, within a limit for each user. */
#include "decorator/boot/listener.h"

#include "channel/socket.h"
#include "channel/start.h"
#include "decorator/boot/service_log.h"
#include "decorator/boot/spare.h"
#include "decorator/process/process.h"

#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/wait.h>

#define CONTEXTS_MAX 8192
#define SHORTAGE_PAUSE_MS 100
#define WAIT_LIMIT_US 10000

/* How many processes one context has. Its spawner keeps the count. */
struct account {
	_Atomic uid_t uid;
	_Atomic unsigned processes;
	pid_t spawner; /* 0 if the entry is free */
};

#define ACCOUNTS_SIZE (CONTEXTS_MAX * sizeof(struct account))

static struct account *accounts;    /* shared by the listener and all its spawners */
static struct account *own_account; /* a spawner's entry there */
static unsigned user_limit;

static unsigned processes_of(uid_t uid)
{
	unsigned total = 0;

	for (size_t i = 0; i < CONTEXTS_MAX; i++)
		if (accounts[i].uid == uid)
			total += accounts[i].processes;
	return total;
}

bool listener_account(unsigned processes)
{
	if (!own_account)
		return true;
	/* Claim before counting, so that two spawners cannot both take the last place. */
	unsigned before = atomic_exchange(&own_account->processes, processes);
	if (processes <= before || processes_of(own_account->uid) <= user_limit)
		return true;
	own_account->processes = before;
	return false;
}

static void map_accounts_or_die(int file, unsigned processes_per_user)
{
	accounts = mmap(NULL, ACCOUNTS_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
	if (accounts == MAP_FAILED)
		die_errno("cannot map the service's accounts");
	user_limit = processes_per_user;
}

void listener_forget(void)
{
	if (accounts && munmap(accounts, ACCOUNTS_SIZE) < 0)
		die_errno("cannot unmap the service's accounts");
	accounts = NULL;
	own_account = NULL;
}

static bool reachable_by_everyone(const char *path)
{
	char resolved[PATH_MAX];
	struct stat directory;

	if (!realpath(path, resolved))
		die_errno("cannot resolve the socket's path");
	for (char *at = resolved; strcmp(at, "/") != 0;) {
		at = dirname(at);
		if (stat(at, &directory) == 0 && !(directory.st_mode & S_IXOTH))
			return false;
	}
	return true;
}

/* Whether this is a socket on which nobody listens any more. */
static bool is_dead_socket(const struct sockaddr_un *address)
{
	struct stat node;

	if (lstat(address->sun_path, &node) < 0 || !S_ISSOCK(node.st_mode))
		return false;
	AUTO_CLOSE int probe = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0);
	if (connect(probe, (const struct sockaddr *)address, sizeof *address) == 0)
		return false;
	return errno == ECONNREFUSED;
}

static int bind_or_die(const char *path)
{
	struct sockaddr_un address;
	struct error error;

	if (!unix_address(path, &address, &error))
		die(error.status, "%s", error.text);
	if (is_dead_socket(&address))
		unlink(path);

	int fd = socket(AF_UNIX, SOCK_SEQPACKET, 0);
	umask(0111);
	if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof address) < 0 ||
	    listen(fd, SOMAXCONN) < 0) {
		close_fd(&fd); /* It may be CONTEXT_FD, which die() would take for a caller. */
		die(TLSSEP_STATUS_SYSTEM, "cannot listen on %s: %m", path);
	}
	return fd;
}

/* Whether this is a listening sequential-packet socket with a path, and if so its address. */
static bool is_listener(int fd, struct sockaddr_un *ret)
{
	socklen_t size = sizeof *ret - 1; /* so that the path ends with a NUL */

	*ret = (struct sockaddr_un){ 0 };
	if (socket_option(fd, SO_TYPE) != SOCK_SEQPACKET || socket_option(fd, SO_ACCEPTCONN) != 1)
		return false;
	if (getsockname(fd, (struct sockaddr *)ret, &size) < 0)
		return false;
	return ret->sun_family == AF_UNIX && ret->sun_path[0] != '\0';
}

static bool is_open_to_everyone(const char *path)
{
	struct stat node;

	/* If we are locked out of the directory ourselves, it is not open to everyone. */
	if (stat(path, &node) < 0)
		return false;
	return (node.st_mode & S_IWOTH) && reachable_by_everyone(path);
}

int listener_socket_or_die(const char *path, const char *bound_profile)
{
	struct sockaddr_un address;

	if (strcmp(path, "-") != 0)
		move_fd_or_die(bind_or_die(path), STDIN_FILENO);
	if (!is_listener(STDIN_FILENO, &address))
		die(TLSSEP_STATUS_INVALID,
		    "standard input is not a listening sequential-packet socket with a path");
	if (bound_profile && is_open_to_everyone(address.sun_path))
		die(TLSSEP_STATUS_DENIED,
		    "%s would grant the profile to every user; put it below a directory of mode "
		    "0700",
		    address.sun_path);
	return STDIN_FILENO;
}

/* With 0, finds a free account. */
static struct account *account_of(pid_t spawner)
{
	for (size_t i = 0; i < CONTEXTS_MAX; i++)
		if (accounts[i].spawner == spawner)
			return &accounts[i];
	return NULL;
}

static void reap_spawners(void)
{
	for (;;) {
		pid_t ended = waitpid(-1, NULL, WNOHANG);

		if (ended <= 0)
			return;
		struct account *account = account_of(ended);
		if (account) {
			account->processes = 0;
			account->spawner = 0;
		}
	}
}

static void open_account_or_die(void)
{
	struct ucred peer;

	if (!socket_peer(CONTEXT_FD, &peer))
		die_errno("cannot identify the caller");
	if (!own_account)
		die(TLSSEP_STATUS_LIMIT, "the service is at its limit of %d contexts",
		    CONTEXTS_MAX);
	own_account->uid = peer.uid;
	if (!listener_account(2))
		die(TLSSEP_STATUS_LIMIT, "the service is at its limit of %u processes for user %u",
		    user_limit, peer.uid);
}

/* While this is on, a signal ends any system call that waits. */
static void limit_waits(bool on)
{
	struct timeval limit = { .tv_usec = on ? WAIT_LIMIT_US : 0 };

	setitimer(ITIMER_REAL, &(struct itimerval){ .it_interval = limit, .it_value = limit },
	          NULL);
}

/*
 * Closing a caller's socket also closes the descriptors that it has sent, and SO_LINGER on one of
 * those could hold us for as long as the caller likes. A signal ends that wait.
 */
static void close_promptly(int socket)
{
	limit_waits(true);
	close(socket);
	limit_waits(false);
}

/* Tells the next caller what errno says has run out. */
static void turn_away(int listener)
{
	struct error error;

	error_set_fork(&error, "the service cannot start a decorator");
	int socket = accept4(listener, NULL, NULL, SOCK_NONBLOCK);
	if (socket < 0) {
		poll(NULL, 0, SHORTAGE_PAUSE_MS);
		return;
	}
	error_send(socket, &error);
	close_promptly(socket);
}

/*
 * Returns true in a new spawner. The spawner accepts the caller itself, so that the listener has
 * no socket to close. It closes a pipe when it has done so, and the listener waits for that, or
 * it would find the same caller still waiting and fork again.
 */
static bool admit(int listener)
{
	int accepted[2];
	char nothing;

	if (pipe(accepted) < 0) {
		turn_away(listener);
		return false;
	}
	AUTO_CLOSE int read_end = accepted[0], write_end = accepted[1];

	own_account = account_of(0);
	pid_t spawner = fork_named("tlssep-spawner");
	if (spawner < 0) {
		turn_away(listener);
		return false;
	}
	if (spawner == 0) {
		close_fd(&read_end);
		int socket = accept(listener, NULL, NULL);
		close_fd(&write_end);
		if (socket < 0)
			_exit(1);
		move_fd_or_die(socket, CONTEXT_FD);
		return true;
	}

	if (own_account)
		own_account->spawner = spawner;
	close_fd(&write_end);
	(void)!TEMP_FAILURE_RETRY(read(read_end, &nothing, 1));
	return false;
}

/* If the spare ends without accepting, the caller is still waiting in the next round. */
static bool admit_to_spare(int listener, int accounts_file)
{
	struct account *account = account_of(0);

	if (!account)
		return false;
	struct spare_order order = {
		.listener = listener,
		.accounts = accounts_file,
		.account = (uint32_t)(account - accounts),
		.user_limit = user_limit,
	};
	account->spawner = spare_give(&order);
	return account->spawner != 0;
}

void listener_await_caller(void)
{
	struct spare_order order = spare_await_order();

	if (order.account >= CONTEXTS_MAX)
		_exit(1);
	map_accounts_or_die(order.accounts, order.user_limit);
	own_account = &accounts[order.account];
	close(order.accounts);

	int socket = accept(order.listener, NULL, NULL);
	if (socket < 0)
		_exit(1);
	close(order.listener);
	move_fd_or_die(socket, CONTEXT_FD);
	open_account_or_die();
}

/* Its only effect is to end the system call that we are waiting in. */
static void interrupt(int signal)
{
	(void)signal;
}

/* Like poll(2) until a deadline, with these signals blocked meanwhile. */
static int await_events(struct pollfd *watch, size_t count, int64_t deadline, const sigset_t *mask)
{
	if (deadline == NEVER)
		return ppoll(watch, count, NULL, mask);
	int ms = ms_until(deadline);
	struct timespec limit = { .tv_sec = ms / 1000, .tv_nsec = ms % 1000 * 1000000L };
	return ppoll(watch, count, &limit, mask);
}

void listen_for_callers(int listener, unsigned processes_per_user, const char *bound_profile)
{
	enum { CALLERS, LINES, SPARE };
	struct pollfd watch[] = {
		[CALLERS] = { .fd = listener, .events = POLLIN },
		[LINES] = { .fd = service_log_open_or_die(), .events = POLLIN },
		[SPARE] = { .events = POLLIN },
	};
	sigset_t children, none;

	int accounts_file = above_fixed_fds(memfd_create("tlssep-accounts", 0));
	if (accounts_file < 0 || ftruncate(accounts_file, ACCOUNTS_SIZE) < 0 ||
	    fcntl(listener, F_SETFL, O_NONBLOCK) < 0)
		die_errno("cannot set up the service");
	map_accounts_or_die(accounts_file, processes_per_user);
	/* The listener stops when it is told to. The decorators that it started go on. */
	(void)signal(SIGTERM, SIG_DFL);
	(void)signal(SIGINT, SIG_DFL);
	sigaction(SIGALRM, &(struct sigaction){ .sa_handler = interrupt }, NULL);
	/* SIGCHLD arrives only within ppoll(2), so that we never miss one and leave a zombie. */
	sigaction(SIGCHLD, &(struct sigaction){ .sa_handler = interrupt }, NULL);
	sigemptyset(&children);
	sigaddset(&children, SIGCHLD);
	sigprocmask(SIG_BLOCK, &children, &none);

	for (;;) {
		int64_t next_spare = spare_tend(bound_profile);

		watch[SPARE].fd = spare_link();
		int ready = await_events(watch, COUNT(watch), next_spare, &none);
		reap_spawners();
		if (ready <= 0)
			continue;
		if (watch[SPARE].revents)
			spare_hear();
		if (watch[LINES].revents) {
			limit_waits(true);
			service_log_copy(watch[LINES].fd);
			limit_waits(false);
		}
		if (!watch[CALLERS].revents || admit_to_spare(listener, accounts_file))
			continue;
		if (admit(listener))
			break;
	}
	closefrom(CONTEXT_FD + 1);
	open_account_or_die();
	reset_inherited_state_or_die();
}
