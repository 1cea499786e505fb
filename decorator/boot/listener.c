/* Service mode: a spawner for each caller that connects, within a limit for each user. */
#include "decorator/boot/listener.h"

#include "channel/socket.h"
#include "decorator/process/process.h"

#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>

#define CONTEXTS_MAX 8192

/* Shared with the spawners, each of which keeps its own count. */
static struct account {
	_Atomic uid_t uid;
	_Atomic unsigned processes;
	pid_t spawner; /* 0 if the entry is free */
} * accounts, *own_account;

static unsigned user_limit;

bool listener_account(unsigned processes)
{
	unsigned total = 0;

	if (!own_account)
		return true;
	/* Claim before counting, so that two spawners cannot both take the last place. */
	unsigned before = atomic_exchange(&own_account->processes, processes);
	for (size_t i = 0; i < CONTEXTS_MAX; i++)
		total += accounts[i].uid == own_account->uid ? accounts[i].processes : 0;
	if (total <= user_limit || processes <= before)
		return true;
	own_account->processes = before;
	return false;
}

void listener_forget(void)
{
	if (accounts && munmap(accounts, CONTEXTS_MAX * sizeof *accounts) < 0)
		die_errno("cannot unmap the service's accounts");
	accounts = own_account = NULL;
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

static int bind_or_die(const char *path)
{
	struct sockaddr_un address;
	struct error error;
	struct stat old;

	if (!unix_address(path, &address, &error))
		die(error.status, "%s", error.text);
	int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0);
	if (lstat(path, &old) == 0 && S_ISSOCK(old.st_mode) &&
	    connect(fd, (struct sockaddr *)&address, sizeof address) < 0 && errno == ECONNREFUSED)
		unlink(path);
	close_fd(&fd);

	fd = socket(AF_UNIX, SOCK_SEQPACKET, 0);
	umask(0111);
	if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof address) < 0 ||
	    listen(fd, SOMAXCONN) < 0) {
		int cause = errno;

		close_fd(&fd);
		die(TLSSEP_STATUS_SYSTEM, "cannot listen on %s: %s", path, strerror(cause));
	}
	return fd;
}

/* "-" is a socket on standard input, from a service manager. The result is there too. */
int listener_socket_or_die(const char *path, const char *bound_profile)
{
	struct sockaddr_un address = { 0 };
	socklen_t size = sizeof address - 1;

	if (strcmp(path, "-") != 0)
		move_fd_or_die(bind_or_die(path), STDIN_FILENO);
	if (socket_option(STDIN_FILENO, SO_TYPE) != SOCK_SEQPACKET ||
	    socket_option(STDIN_FILENO, SO_ACCEPTCONN) != 1 ||
	    getsockname(STDIN_FILENO, (struct sockaddr *)&address, &size) < 0 ||
	    address.sun_family != AF_UNIX || !address.sun_path[0])
		die(TLSSEP_STATUS_INVALID,
		    "standard input is not a listening sequential-packet socket with a path");

	/* We may ourselves be locked out of the directory, which is as it should be. */
	struct stat node;
	if (bound_profile && stat(address.sun_path, &node) == 0 && node.st_mode & S_IWOTH &&
	    reachable_by_everyone(address.sun_path))
		die(TLSSEP_STATUS_DENIED,
		    "%s would grant the profile to every user; put it below a directory of mode "
		    "0700",
		    address.sun_path);
	return STDIN_FILENO;
}

static void reap_spawners(void)
{
	for (pid_t ended; (ended = waitpid(-1, NULL, WNOHANG)) > 0;) {
		for (size_t i = 0; i < CONTEXTS_MAX; i++) {
			if (accounts[i].spawner == ended) {
				accounts[i].processes = 0;
				accounts[i].spawner = 0;
			}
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

/*
 * Returns true in a new spawner. It accepts the caller itself, because a close can be made to
 * linger by the descriptors that wait in a socket, and that must hold up nobody else.
 */
static bool admit(int listener)
{
	int accepted[2] = { -1, -1 };
	pid_t spawner = pipe(accepted) < 0 ? -1 : 0;
	AUTO_CLOSE int waiting_end = accepted[0], closing_end = accepted[1];

	own_account = NULL;
	for (size_t i = 0; !own_account && i < CONTEXTS_MAX; i++)
		own_account = accounts[i].spawner ? NULL : &accounts[i];
	spawner = spawner ?: fork_named("tlssep-spawner");
	if (spawner == 0) {
		close_fd(&waiting_end);
		int socket = accept(listener, NULL, NULL);
		close_fd(&closing_end);
		if (socket < 0)
			_exit(1);
		move_fd_or_die(socket, CONTEXT_FD);
		return true;
	}

	close_fd(&closing_end);
	if (spawner < 0)
		poll(NULL, 0, 100); /* Wait for the shortage to pass. */
	else if (own_account)
		own_account->spawner = spawner;
	(void)!TEMP_FAILURE_RETRY(read(waiting_end, &(char){ 0 }, 1));
	return false;
}

static void interrupt(int signal)
{
	(void)signal;
}

void listen_for_callers(int listener, unsigned processes_per_user)
{
	user_limit = processes_per_user;
	accounts = mmap(NULL, CONTEXTS_MAX * sizeof *accounts, PROT_READ | PROT_WRITE,
	                MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (accounts == MAP_FAILED || fcntl(listener, F_SETFL, O_NONBLOCK) < 0)
		die_errno("cannot set up the service");
	/* The listener stops when it is told to. The decorators that it started go on. */
	(void)signal(SIGTERM, SIG_DFL);
	(void)signal(SIGINT, SIG_DFL);
	sigaction(SIGCHLD, &(struct sigaction){ .sa_handler = interrupt }, NULL);

	for (bool admitted = false; !admitted;) {
		bool called = poll(&(struct pollfd){ listener, POLLIN, 0 }, 1, -1) > 0;

		reap_spawners();
		admitted = called && admit(listener);
	}
	closefrom(CONTEXT_FD + 1);
	open_account_or_die();
	reset_inherited_state_or_die();
}
