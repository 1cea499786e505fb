/*
 * The spawner: forks the keeper, and then workers and resolvers. It reads no key and no byte from
 * the network, so every worker begins from memory that holds neither.
 */
#include "decorator/boot/spawner.h"

#include "channel/signing.h"
#include "channel/socket.h"
#include "channel/start.h"
#include "decorator/boot/listener.h"
#include "decorator/boot/privilege.h"
#include "decorator/keeper/keeper.h"
#include "decorator/process/forbidden.h"
#include "decorator/process/process.h"
#include "decorator/process/sandbox.h"
#include "decorator/resolver/resolver.h"
#include "decorator/status/messages.h"
#include "decorator/worker/worker.h"

#include <fcntl.h>
#include <openssl/decoder.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#define PROCESSES_MAX 4096
#define WORKER_SOCKET 0 /* begins an introduction to the keeper, as SIGNING_SOCKET does */

static unsigned processes = 2; /* The keeper and the spawner count too. */

static void start_keeper_or_die(const struct caller *caller)
{
	int pair[2];

	if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair) < 0)
		die_errno("cannot make a socket pair");
	int ours = pair[0], theirs = pair[1];

	pid_t keeper = fork_named("tlssep-keeper");
	if (keeper < 0)
		die_fork("cannot start the keeper");
	if (keeper == 0) {
		close(ours);
		move_fd_or_die(theirs, KEEPER_FD);
		listener_forget();
		keeper_run(caller);
	}
	close(theirs);
	move_fd_or_die(ours, KEEPER_FD);

	/* Only the keeper may write to the log. Standard input is /dev/null. */
	if (dup2(STDIN_FILENO, SERVICE_LOG_FD) < 0)
		die_errno("cannot close the log");
}

/* Takes from a new process the spawner's other descriptors, its accounts and its capabilities. */
static void shed_or_die(int last_fd)
{
	closefrom(last_fd + 1);
	listener_forget();
	drop_capabilities_or_die();
}

/* The lane's socket and the worker's socket to the keeper replace those of the spawner. */
static noreturn void become_worker(int lane, int keeper)
{
	move_fd_or_die(lane, CONTEXT_FD);
	move_fd_or_die(keeper, KEEPER_FD);
	shed_or_die(KEEPER_FD);
	enter_sandbox_or_die(SANDBOX_WORKER);
	tally_join();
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
		return -1;
	}
	processes++;
	return child;
}

static bool introduce_worker(pid_t worker, int lane, int socket)
{
	struct worker_facts pids = { .pid = (uint32_t)worker };
	uint32_t words[3];
	struct message introduction = MESSAGE(words, sizeof words);
	struct ucred served;

	if (socket_peer(lane, &served))
		pids.served_pid = (uint32_t)served.pid;
	put_u32(&introduction, WORKER_SOCKET);
	code_worker_facts(ENCODER(&introduction), &pids);
	return message_send(KEEPER_FD, &introduction, &socket, 1);
}

/* Only a child of ours can be waited for, and until we have reaped it, its pid stays its own. */
static void kill_child(pid_t child)
{
	siginfo_t unused;

	if (child > 0 && waitid(P_PID, (id_t)child, &unused, WEXITED | WNOHANG | WNOWAIT) == 0)
		kill(child, SIGKILL);
}

static bool start_worker(int lane, struct error *error)
{
	int pair[2];

	if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair) < 0)
		return fail_errno(error, "cannot connect a worker to the keeper");
	AUTO_CLOSE int workers_end = pair[0], keepers_end = pair[1];

	pid_t worker = fork_counted("tlssep-worker", error);
	if (worker == 0)
		become_worker(lane, workers_end);
	if (worker < 0)
		return false;
	if (introduce_worker(worker, lane, keepers_end))
		return true;
	error_set_errno(error, "cannot connect a worker to the keeper");
	kill_child(worker);
	return false;
}

static void start_resolver(int socket)
{
	struct error error;

	pid_t resolver = fork_counted("tlssep-resolver", &error);
	if (resolver == 0) {
		move_fd_or_die(socket, CONTEXT_FD);
		shed_or_die(CONTEXT_FD);
		resolver_run();
	}
	if (resolver < 0)
		error_send(socket, &error);
}

/*
 * The keeper sends a socket for a new resolver, or the pid of a worker that is to be ended. Returns
 * false when the keeper is gone.
 */
static bool serve_keeper(void)
{
	uint32_t word;
	struct message request = MESSAGE(&word, sizeof word);
	AUTO_FDS fds = { .count = 0 };

	if (!message_receive(KEEPER_FD, &request, &fds, 0))
		return false;
	if (fds.count == 1)
		start_resolver(fds.fd[0]);
	else
		kill_child((pid_t)get_u32(&request));
	return true;
}

static bool is_packet_socket(int fd)
{
	return socket_option(fd, SO_DOMAIN) == AF_UNIX &&
	       socket_option(fd, SO_TYPE) == SOCK_SEQPACKET;
}

/* If the keeper is gone, the caller sees its socket close, and starts another decorator. */
static bool pass_to_keeper(int signing_socket, struct error *error)
{
	uint32_t word;
	struct message introduction = MESSAGE(&word, sizeof word);

	put_u32(&introduction, SIGNING_SOCKET);
	if (message_send(KEEPER_FD, &introduction, &signing_socket, 1))
		return true;
	if (errno == EPIPE || errno == ECONNRESET)
		return true;
	return fail_errno(error, "cannot pass a signing socket to the keeper");
}

/*
 * A hostile caller gains workers of its own, up to the limits, and signing sockets. Returns false
 * when every copy of the context socket has been closed.
 */
static bool serve_caller(void)
{
	uint32_t words[2];
	struct message untrusted = MESSAGE(words, sizeof words);
	AUTO_FDS fds = { .count = 0 };
	struct error error;

	if (!message_receive(CONTEXT_FD, &untrusted, &fds, MSG_DONTWAIT))
		return errno == EAGAIN;
	if (get_u32(&untrusted) != PROTOCOL_VERSION || fds.count != 1)
		return true;
	int socket = fds.fd[0];
	if (!is_packet_socket(socket) || fcntl(socket, F_SETFL, O_NONBLOCK) < 0)
		return true;

	if (message_done(&untrusted)) {
		if (!start_worker(socket, &error))
			error_send(socket, &error);
	} else if (get_u32(&untrusted) == SIGNING_SOCKET && message_done(&untrusted)) {
		if (!pass_to_keeper(socket, &error))
			error_send(socket, &error);
	}
	return true;
}

static void reap(int options)
{
	while (waitpid(-1, NULL, options) > 0) {
		processes--;
		listener_account(processes);
	}
}

/* A descriptor that becomes readable when a child has ended. */
static int watch_children_or_die(void)
{
	sigset_t children;

	sigemptyset(&children);
	sigaddset(&children, SIGCHLD);
	sigprocmask(SIG_BLOCK, &children, NULL);
	int fd = signalfd(-1, &children, 0);
	if (fd < 0)
		die_errno("cannot make a signalfd");
	return fd;
}

/* Returns when the keeper is gone. Connections may outlive their callers, and so may the keeper. */
static void serve(int children)
{
	enum { CALLERS, KEEPER, CHILDREN };
	struct pollfd watch[] = {
		[CALLERS] = { .fd = CONTEXT_FD, .events = POLLIN },
		[KEEPER] = { .fd = KEEPER_FD, .events = POLLIN },
		[CHILDREN] = { .fd = children, .events = POLLIN },
	};
	struct signalfd_siginfo signal;

	while (TEMP_FAILURE_RETRY(poll(watch, COUNT(watch), -1)) > 0) {
		if (watch[CHILDREN].revents && read(children, &signal, sizeof signal) > 0)
			reap(WNOHANG);
		if (watch[KEEPER].revents && !serve_keeper())
			return;
		if (watch[CALLERS].revents && !serve_caller()) {
			shutdown(CONTEXT_FD, SHUT_RDWR);
			watch[CALLERS].fd = -1;
			shutdown(KEEPER_FD, SHUT_WR);
		}
	}
}

void spawner_prepare(void)
{
	die_if_memory_is_short("the decorator");
	forbidden_prepare_or_die();
	tally_share();

	/* OpenSSL may open descriptors of its own, and none of them may be KEEPER_FD. */
	if (dup2(CONTEXT_FD, KEEPER_FD) < 0)
		die_errno("cannot reserve a descriptor");
	keeper_hook_free();
	worker_prepare();
	close(KEEPER_FD);
}

/* OpenSSL lists its decoders at their first use, which each worker would repeat. */
static void list_decoders(void)
{
	EVP_PKEY *none = NULL;

	OSSL_DECODER_CTX_free(
		OSSL_DECODER_CTX_new_for_pkey(&none, "DER", NULL, "EC", 0, NULL, NULL));
}

void spawner_run(const struct caller *caller)
{
	char greeted;

	start_keeper_or_die(caller);
	/* The caller waits for the keeper, which may have begun on our core. */
	sched_yield();
	list_decoders(); /* The keeper reads the policy meanwhile. */
	int children = watch_children_or_die();
	enter_sandbox_or_die(SANDBOX_SPAWNER);

	/* The keeper reads the context socket first, and sends a byte once it has answered. */
	if (recv(KEEPER_FD, &greeted, 1, 0) == 1)
		serve(children);
	close(CONTEXT_FD);
	close(KEEPER_FD);
	reap(0);
	_exit(0);
}
