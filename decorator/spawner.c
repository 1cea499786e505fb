/*
 * The spawner: forks the keeper, and then a worker for each lane. It reads no key and no byte from
 * the network, so every worker begins from memory that holds neither.
 */
#include "decorator/decorator.h"

#include "channel/socket.h"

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
	pid_t keeper = fork_named("tlssep-keeper");
	if (keeper < 0)
		die_errno("cannot start the keeper");
	close(pair[keeper == 0]);
	move_fd_or_die(pair[keeper != 0], KEEPER_FD);
	if (keeper == 0) {
		listener_forget();
		keeper_run(caller);
	}
}

/* The lane and its link to the keeper take the places of ours; nothing else survives. */
static noreturn void become_worker(int lane, int keeper)
{
	move_fd_or_die(lane, CONTEXT_FD);
	move_fd_or_die(keeper, KEEPER_FD);
	closefrom(KEEPER_FD + 1);
	listener_forget();
	drop_capabilities_or_die();
	enter_sandbox_or_die(SANDBOX_WORKER);
	worker_run();
}

static bool start_worker(int lane, struct error *error)
{
	uint32_t word = 0;
	struct message adopt = { .data = (uint8_t *)&word, .size = sizeof word, .at = sizeof word };
	int pair[2];

	if (processes >= PROCESSES_MAX || !listener_account(processes + 1))
		return fail(error, TLSSEP_STATUS_LIMIT,
		            "the decorator is at its limit of processes for this context or user");
	if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair) < 0)
		return fail_errno(error, "cannot connect a worker to the keeper");
	AUTO_CLOSE int ours = pair[0], theirs = pair[1];
	if (!message_send(KEEPER_FD, &adopt, &theirs, 1))
		return fail_errno(error, "cannot connect a worker to the keeper");

	pid_t worker = fork_named("tlssep-worker");
	if (worker < 0)
		return fail_errno(error, "cannot start a worker");
	if (worker == 0)
		become_worker(lane, ours);
	processes++;
	return true;
}

/* A liar gains workers of its own, up to the limits. Returns false when the callers are gone. */
static bool serve_lane_request(void)
{
	uint8_t buffer[REPLY_MAX];
	struct message untrusted = MESSAGE(buffer, sizeof buffer);
	AUTO_FDS fds = { .count = 0 };
	struct error error;

	if (!message_receive(CONTEXT_FD, &untrusted, &fds, MSG_DONTWAIT))
		return errno == EAGAIN;
	if (get_u32(&untrusted) != PROTOCOL_VERSION || !message_done(&untrusted) ||
	    fds.count != 1 || socket_option(fds.fd[0], SO_DOMAIN) != AF_UNIX ||
	    socket_option(fds.fd[0], SO_TYPE) != SOCK_SEQPACKET ||
	    fcntl(fds.fd[0], F_SETFL, O_NONBLOCK) < 0)
		return true;

	if (!start_worker(fds.fd[0], &error)) {
		struct message refusal = MESSAGE(buffer, sizeof buffer);

		put_error(&refusal, &error);
		(void)!message_send(fds.fd[0], &refusal, NULL, 0);
	}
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

	setsid();
	start_keeper_or_die(caller);
	worker_prepare();
	sigemptyset(&children);
	sigaddset(&children, SIGCHLD);
	sigprocmask(SIG_BLOCK, &children, NULL);
	struct pollfd watch[] = {
		{ .fd = CONTEXT_FD, .events = POLLIN },
		{ .fd = KEEPER_FD },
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
		serving = !watch[1].revents && (!watch[0].revents || serve_lane_request());
	}
	close(CONTEXT_FD);
	close(KEEPER_FD);
	reap(0);
	_exit(0);
}
