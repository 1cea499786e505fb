/*
 * The spawner: forks the keeper, and then workers and resolvers. It reads no key and no byte from
 * the network, so every worker begins from memory that holds neither.
 */
#include "decorator/boot/spawner.h"

#include "channel/socket.h"
#include "channel/start.h"
#include "decorator/boot/listener.h"
#include "decorator/boot/privilege.h"
#include "decorator/decorator.h"
#include "decorator/process/forbidden.h"
#include "decorator/process/process.h"
#include "decorator/process/sandbox.h"
#include "decorator/resolver/resolver.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#define PROCESSES_MAX 4096

static unsigned processes = 2; /* with the keeper and ourselves */

static void start_keeper_or_die(const struct caller *caller)
{
	int pair[2];

	if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair) < 0)
		die_errno("cannot make a socket pair");
	/* OpenSSL starts once, for all. It may open descriptors, so ours come first. */
	keeper_hook_free();
	worker_prepare();

	pid_t keeper = fork_named("tlssep-keeper");
	if (keeper < 0)
		die_fork("cannot start the keeper");
	close(pair[keeper == 0]);
	move_fd_or_die(pair[keeper != 0], KEEPER_FD);
	if (keeper == 0) {
		listener_forget();
		keeper_run(caller);
	}
}

/* Leaves a new process with no descriptor above this one, and nothing else of ours. */
static void shed_or_die(int last_fd)
{
	closefrom(last_fd + 1);
	listener_forget();
	drop_capabilities_or_die();
}

/* The lane and its link to the keeper take the places of ours. */
static noreturn void become_worker(int lane, int keeper)
{
	move_fd_or_die(lane, CONTEXT_FD);
	move_fd_or_die(keeper, KEEPER_FD);
	shed_or_die(KEEPER_FD);
	enter_sandbox_or_die(SANDBOX_WORKER);
	worker_run();
}

static pid_t fork_counted(const char *name, struct error *error)
{
	if (processes >= PROCESSES_MAX || !listener_account(processes + 1)) {
		error_set(error, TLSSEP_STATUS_LIMIT,
		          "the decorator is at its limit of processes for this context or user");
		return -1;
	}
	pid_t child = fork_named(name);
	if (child < 0) {
		error_set_fork(error, "the decorator cannot start a process");
		listener_account(processes);
	}
	processes += child > 0;
	return child;
}

static bool start_worker(int lane, struct error *error)
{
	int pair[2];

	if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair) < 0)
		return fail_errno(error, "cannot connect a worker to the keeper");
	AUTO_CLOSE int ours = pair[0], theirs = pair[1];
	if (!descriptor_send(KEEPER_FD, theirs))
		return fail_errno(error, "cannot connect a worker to the keeper");

	pid_t worker = fork_counted("tlssep-worker", error);
	if (worker == 0)
		become_worker(lane, ours);
	return worker > 0;
}

/* Returns false when the keeper is gone. */
static bool serve_resolver_request(void)
{
	AUTO_CLOSE int socket = -1;
	struct error error;

	if (!descriptor_receive(KEEPER_FD, &socket))
		return false;
	pid_t resolver = socket < 0 ? 1 : fork_counted("tlssep-resolver", &error);

	if (resolver == 0) {
		move_fd_or_die(socket, CONTEXT_FD);
		shed_or_die(CONTEXT_FD);
		resolver_run();
	}
	if (resolver < 0)
		error_send(socket, &error);
	return true;
}

/* A liar gains workers of its own, up to the limits. Returns false when the callers are gone. */
static bool serve_lane_request(void)
{
	struct message untrusted = MESSAGE(&(uint32_t){ 0 }, sizeof(uint32_t));
	AUTO_FDS fds = { .count = 0 };
	struct error error;

	if (!message_receive(CONTEXT_FD, &untrusted, &fds, MSG_DONTWAIT))
		return errno == EAGAIN;
	if (get_u32(&untrusted) != PROTOCOL_VERSION || !message_done(&untrusted) ||
	    fds.count != 1 || socket_option(fds.fd[0], SO_DOMAIN) != AF_UNIX ||
	    socket_option(fds.fd[0], SO_TYPE) != SOCK_SEQPACKET ||
	    fcntl(fds.fd[0], F_SETFL, O_NONBLOCK) < 0)
		return true;

	if (!start_worker(fds.fd[0], &error))
		error_send(fds.fd[0], &error);
	return true;
}

static void reap(int options)
{
	while (waitpid(-1, NULL, options) > 0)
		listener_account(--processes);
}

void spawner_run(const struct caller *caller)
{
	struct signalfd_siginfo signal;
	sigset_t children;

	forbidden_prepare_or_die();
	start_keeper_or_die(caller);
	sigemptyset(&children);
	sigaddset(&children, SIGCHLD);
	sigprocmask(SIG_BLOCK, &children, NULL);
	struct pollfd watch[] = {
		{ .fd = CONTEXT_FD, .events = POLLIN },
		{ .fd = KEEPER_FD, .events = POLLIN },
		{ .fd = signalfd(-1, &children, 0), .events = POLLIN },
	};
	if (watch[2].fd < 0)
		die_errno("cannot make a signalfd");
	enter_sandbox_or_die(SANDBOX_SPAWNER);

	/* The context socket is the keeper's until it has answered the greeting. */
	bool serving = recv(KEEPER_FD, &(char){ 0 }, 1, 0) == 1;
	while (serving && TEMP_FAILURE_RETRY(poll(watch, COUNT(watch), -1)) > 0) {
		if (watch[2].revents && read(watch[2].fd, &signal, sizeof signal) > 0)
			reap(WNOHANG);
		serving = (!watch[1].revents || serve_resolver_request()) &&
		          (!watch[0].revents || serve_lane_request());
	}
	close(CONTEXT_FD);
	close(KEEPER_FD);
	reap(0);
	_exit(0);
}
