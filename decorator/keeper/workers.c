#include "decorator/keeper/workers.h"

#include "channel/signing.h"
#include "decorator/keeper/answers.h"
#include "decorator/keeper/notice.h"
#include "decorator/keeper/pool.h"
#include "decorator/keeper/signers.h"
#include "decorator/process/forbidden.h"
#include "decorator/process/lock.h"
#include "decorator/process/process.h"
#include "decorator/status/messages.h"
#include "decorator/status/presence.h"

#include <fcntl.h>
#include <sys/queue.h>
#include <sys/socket.h>

/* A worker that asks more at once is not read until one is answered, so it cannot take every
 * thread. */
#define OPEN_QUESTIONS_MAX 16

struct worker {
	struct pool_source source;
	LIST_ENTRY(worker) link;
	struct worker_facts pids;
	unsigned open_questions;
	bool has_hung_up;
	bool needs_notice;
};

/* Guards all of this, and each worker's fields. Nothing that can wait is done under it. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, worker) workers;
static struct notice notice;
static bool spawner_is_gone;

/* Holds a place, so that a worker can still be told that we are out of descriptors. */
static int reserve = -1;

/* Needs the lock. No library's exit handlers run, since other threads may be inside them. */
static void exit_if_alone(void)
{
	forbidden_log_new();
	if (spawner_is_gone && LIST_EMPTY(&workers)) {
		presence_end();
		_exit(0);
	}
}

/* Needs the lock. */
static void remove_if_done(struct worker *worker)
{
	if (!worker->has_hung_up || worker->open_questions > 0)
		return;
	LIST_REMOVE(worker, link);
	close(worker->source.fd);
	free(worker);
	exit_if_alone();
}

static void begin_question(struct worker *worker)
{
	HOLD(&lock);
	worker->open_questions++;
	if (worker->open_questions < OPEN_QUESTIONS_MAX)
		pool_resume(&worker->source);
}

static void end_question(struct worker *worker)
{
	HOLD(&lock);
	if (worker->open_questions == OPEN_QUESTIONS_MAX)
		pool_resume(&worker->source);
	worker->open_questions--;
	remove_if_done(worker);
}

static void on_question(struct pool_source *source, void *argument)
{
	struct worker *worker = (struct worker *)source;
	struct workspace *workspace = argument;
	struct message untrusted = MESSAGE(workspace->question, sizeof workspace->question);

	if (!message_receive(source->fd, &untrusted, NULL, MSG_DONTWAIT)) {
		HOLD(&lock);
		worker->has_hung_up = true;
		remove_if_done(worker);
		return;
	}
	/* A line is logged before the next question is read, so that lines keep their order. */
	if (is_log_question(untrusted)) {
		answer_question(source->fd, untrusted, workspace);
		pool_resume(source);
		return;
	}
	begin_question(worker);
	answer_question(source->fd, untrusted, workspace);
	forbidden_log_new();
	end_question(worker);
}

/* Needs the lock. */
static bool update_notice(struct error *error)
{
	bool changed = false;
	struct worker *worker;

	if (!notice_update(&notice, &changed, error))
		return false;
	if (changed)
		for (worker = LIST_FIRST(&workers); worker; worker = LIST_NEXT(worker, link))
			worker->needs_notice = true;
	return true;
}

void workers_notify(void)
{
	struct error error;

	HOLD(&lock);
	if (!update_notice(&error))
		_exit(1); /* Workers must not go on with ticket keys that we cannot replace. */
	/* A worker whose socket is full gets the notice next time. */
	for (struct worker *worker = LIST_FIRST(&workers); worker; worker = LIST_NEXT(worker, link))
		if (worker->needs_notice && notice_send(worker->source.fd, &notice))
			worker->needs_notice = false;
}

void workers_end_sessions(void)
{
	pthread_mutex_lock(&lock);
	notice_drop_ticket_keys();
	pthread_mutex_unlock(&lock);
	workers_notify();
}

void workers_list(struct message *room)
{
	HOLD(&lock);
	for (struct worker *worker = LIST_FIRST(&workers); worker; worker = LIST_NEXT(worker, link))
		code_worker_facts(ENCODER(room), &worker->pids);
}

/* Needs the lock. */
static struct worker *find_worker(uint32_t pid, struct error *error)
{
	for (struct worker *worker = LIST_FIRST(&workers); worker; worker = LIST_NEXT(worker, link))
		if (worker->pids.pid == pid)
			return worker;
	error_set(error, TLSSEP_STATUS_ABSENT, "the worker has ended");
	return NULL;
}

bool workers_pass_order(uint32_t pid, struct message request, int socket, struct error *error)
{
	uint8_t buffer[sizeof(uint32_t) + CONTROL_MAX];
	struct message order = MESSAGE(buffer, sizeof buffer);

	put_u32(&order, ORDER_ID);
	put_raw(&order, request.data, request.size);

	HOLD(&lock);
	const struct worker *worker = find_worker(pid, error);
	if (!worker)
		return false;
	if (!message_send_by(worker->source.fd, &order, &socket, 1, 0))
		return fail_errno(error, "the worker takes no order");
	return true;
}

bool workers_end(uint32_t pid, struct error *error)
{
	uint32_t word;
	struct message request = MESSAGE(&word, sizeof word);

	put_u32(&request, pid);

	HOLD(&lock);
	if (!find_worker(pid, error))
		return false;
	if (!message_send_by(KEEPER_FD, &request, NULL, 0, 0))
		return fail_errno(error, "the spawner takes no request");
	return true;
}

/* Needs the lock. Takes the socket if it succeeds. */
static bool adopt(int socket, struct worker_facts pids, struct error *error)
{
	AUTO_FREE struct worker *worker = calloc(1, sizeof *worker);

	if (reserve < 0)
		return fail(error, TLSSEP_STATUS_LIMIT,
		            "the keeper has no descriptor left for another lane (RLIMIT_NOFILE)");
	if (!worker)
		return fail_memory(error);
	worker->source = (struct pool_source){ socket, on_question };
	worker->pids = pids;
	if (!update_notice(error))
		return false;
	if (!notice_send(socket, &notice) || !pool_add(&worker->source))
		return fail_errno(error, "the keeper cannot take another lane");
	LIST_INSERT_HEAD(&workers, worker, link);
	worker = NULL;
	return true;
}

/* Closing a socket with questions unread would reset it, and the worker would miss the cause. */
static void turn_away(int socket, const struct error *cause)
{
	char ignored;

	notice_send_refusal(socket, cause);
	shutdown(socket, SHUT_RD);
	while (recv(socket, &ignored, 1, MSG_DONTWAIT) > 0)
		continue;
	close(socket);
}

static void take_reserve(void)
{
	if (reserve < 0)
		reserve = fcntl(KEEPER_FD, F_DUPFD_CLOEXEC, 0);
}

static void take_socket(struct message introduction, int socket)
{
	struct worker_facts pids;
	struct error error;

	if (get_u32(&introduction) == SIGNING_SOCKET) {
		signers_adopt(socket, reserve >= 0);
		return;
	}
	code_worker_facts(DECODER(&introduction), &pids);
	if (!adopt(socket, pids, &error))
		turn_away(socket, &error);
}

static void on_spawner(struct pool_source *source, void *unused)
{
	uint32_t words[3];
	struct message introduction = MESSAGE(words, sizeof words);
	AUTO_FDS fds = { .count = 0 };

	(void)unused;
	HOLD(&lock);
	close_fd(&reserve);
	if (message_receive(KEEPER_FD, &introduction, &fds, 0)) {
		take_reserve();
		if (fds.count == 1)
			take_socket(introduction, take_fd(&fds.fd[0]));
		take_reserve();
		pool_resume(source);
	} else {
		spawner_is_gone = true;
		exit_if_alone();
	}
}

bool workers_prepare(tlssep_mode_t mode, struct error *error)
{
	static struct pool_source spawner = { KEEPER_FD, on_spawner };

	notice.mode = mode;
	take_reserve();
	if (!update_notice(error))
		return false;
	if (!pool_add(&spawner))
		return fail_errno(error, "the keeper cannot wait for lanes");
	return true;
}
