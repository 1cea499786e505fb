#include "decorator/worker/base/keeper_link.h"

#include "decorator/process/process.h"
#include "decorator/worker/base/cache.h"
#include "decorator/worker/base/events.h"
#include "decorator/worker/base/task.h"

#include <string.h>
#include <sys/socket.h>

/*
 * How long an answer is remembered. The keeper's view of a file may be half a second old already,
 * and a change has to apply within two seconds.
 */
#define ANSWER_MS 1000

#define OPEN_MAX_EACH 8 /* the most questions that any queue has with the keeper */

/* A question that a task is waiting on. It lies on that task's stack. */
struct pending {
	TAILQ_ENTRY(pending) in_queue;
	struct task *task;
	struct message question; /* a private copy */
	bool cacheable;
	int64_t (*expiry)(struct message body);

	enum { QUEUED, SENT, ANSWERED } state;
	struct open_question *open; /* while it is SENT */
	struct answer *answer;      /* NULL after a failure */
	struct error *error;
};

/* A question that is with the keeper. Its place in the table is its id. */
struct open_question {
	struct pending *pending; /* NULL if nobody waits for the answer */
	bool in_use;
	bool outdated; /* A change was announced after it was sent. */
};

/* Two signatures keep the keeper busy while an answer travels. A device makes one at a time. */
static const unsigned open_limits[QUEUE_COUNT] = {
	[QUEUE_GENERAL] = OPEN_MAX_EACH,
	[QUEUE_SIGN] = 2,
	[QUEUE_SIGN_IN_DEVICE] = 1,
	[QUEUE_STORE] = 2,
	[QUEUE_STANDING] = 1,
};

static TAILQ_HEAD(, pending) queues[QUEUE_COUNT];
static struct open_question open_questions[QUEUE_COUNT * OPEN_MAX_EACH];
static struct watch watch;
static bool awaiting_room;
static bool notified;
static void (*serve_order)(struct message untrusted, int socket);
static struct error loss; /* unless its status is OK, why no answer will ever come */

/* Until the first notice, a question must name its host. */
struct notice keeper_notice = { .hosts_matter = true };

void answer_release(struct answer *answer)
{
	if (!answer || --answer->references > 0)
		return;
	close_fd(&answer->fd);
	free(answer);
}

static void release_cached(void *answer)
{
	answer_release(answer);
}

DEFINE_CACHE(answers, MEGABYTES(16), release_cached);

struct message question_begin(enum question question)
{
	static uint8_t buffer[QUESTION_MAX];
	struct message message = MESSAGE(buffer, sizeof buffer);

	code_question_header(ENCODER(&message), &(struct question_header){ .question = question });
	return message;
}

/* The id is set only while a question is being sent, so equal questions have equal bytes. */
static void set_id(struct message question, uint32_t id)
{
	struct message start = MESSAGE(question.data, question.at);
	struct question_header header;

	code_question_header(DECODER(&start), &header);
	header.id = id;
	start.at = 0;
	code_question_header(ENCODER(&start), &header);
}

static struct span key_of(const struct message *question)
{
	return (struct span){ question->data, question->at };
}

static struct answer *remembered(const struct message *question)
{
	struct answer *answer = cache_get(&answers, key_of(question));

	if (answer)
		answer->references++;
	return answer;
}

static void remember(const struct pending *pending, struct answer *answer)
{
	int64_t deadline = deadline_in(ANSWER_MS);

	if (pending->expiry)
		deadline = MIN(deadline, pending->expiry(MESSAGE(answer->body, answer->size)));
	answer->references++;
	(void)!cache_put(&answers, key_of(&pending->question), answer, answer->size, deadline,
	                 &(struct error){ 0 });
}

static void complete(struct pending *pending, struct answer *answer)
{
	pending->state = ANSWERED;
	pending->answer = answer;
	task_wake(pending->task);
}

static void complete_as_lost(struct pending *pending)
{
	*pending->error = loss;
	complete(pending, NULL);
}

/* Also forgets the answers, because nobody is left to tell us when they change. */
static void lose_keeper(const struct error *cause)
{
	loss = *cause;
	events_forget(KEEPER_FD);
	cache_clear(&answers);
	for (size_t id = 0; id < COUNT(open_questions); id++) {
		if (open_questions[id].pending)
			complete_as_lost(open_questions[id].pending);
		open_questions[id] = (struct open_question){ .in_use = false };
	}
	for (enum queue queue = 0; queue < QUEUE_COUNT; queue++) {
		while (!TAILQ_EMPTY(&queues[queue])) {
			struct pending *pending = TAILQ_FIRST(&queues[queue]);

			TAILQ_REMOVE(&queues[queue], pending, in_queue);
			complete_as_lost(pending);
		}
	}
}

static void await_room(bool wanted)
{
	if (wanted != awaiting_room &&
	    !events_change(KEEPER_FD, wanted ? EPOLLIN | EPOLLOUT : EPOLLIN, &watch))
		die_errno("the worker cannot wait for the keeper");
	awaiting_room = wanted;
}

static bool send_now(const struct message *question)
{
	return send(KEEPER_FD, question->data, question->at, MSG_DONTWAIT | MSG_NOSIGNAL) >= 0;
}

static struct open_question *find_unused_id(enum queue queue)
{
	struct open_question *own = &open_questions[queue * OPEN_MAX_EACH];

	for (unsigned i = 0; i < open_limits[queue]; i++)
		if (!own[i].in_use)
			return &own[i];
	return NULL;
}

/* Returns false if the socket would not take a question. If the keeper is gone, epoll will say. */
static bool advance_queue(enum queue queue)
{
	while (!TAILQ_EMPTY(&queues[queue])) {
		struct pending *pending = TAILQ_FIRST(&queues[queue]);
		struct open_question *open = find_unused_id(queue);

		/* In a burst, many handshakes queue up with the same question. */
		struct answer *answer = pending->cacheable ? remembered(&pending->question) : NULL;
		if (answer) {
			TAILQ_REMOVE(&queues[queue], pending, in_queue);
			complete(pending, answer);
			continue;
		}
		if (!open)
			return true;

		set_id(pending->question, (uint32_t)(open - open_questions));
		bool sent = send_now(&pending->question);
		set_id(pending->question, 0);
		if (!sent && errno != EMSGSIZE)
			return false;
		TAILQ_REMOVE(&queues[queue], pending, in_queue);
		if (!sent) {
			fail(pending->error, TLSSEP_STATUS_LIMIT,
			     "the handshake is too large for a socket's buffer "
			     "(net.core.wmem_default)");
			complete(pending, NULL);
			continue;
		}
		*open = (struct open_question){ .in_use = true, .pending = pending };
		pending->open = open;
		pending->state = SENT;
	}
	return true;
}

static void advance_queues(void)
{
	bool all_taken = true;

	for (enum queue queue = 0; all_taken && queue < QUEUE_COUNT; queue++)
		all_taken = advance_queue(queue);
	await_room(!all_taken);
}

/* An answer that is on its way may be from before the change, so it must not be remembered. */
static bool take_notice(struct message *message, struct error *error)
{
	struct notice notice;

	if (!get_success(message, error))
		return false;
	code_notice(DECODER(message), &notice);
	if (!message_done(message))
		return fail(error, TLSSEP_STATUS_LOST, "the keeper sent a malformed notice");

	if (notified && notice.changes != keeper_notice.changes) {
		cache_clear(&answers);
		for (size_t id = 0; id < COUNT(open_questions); id++)
			open_questions[id].outdated = true;
	}
	keeper_notice = notice;
	notified = true;
	return true;
}

static struct answer *read_answer(struct message *message, struct fds *fds, struct error *error)
{
	if (!get_success(message, error))
		return NULL;
	if (fds->dropped) {
		fail(error, TLSSEP_STATUS_LIMIT,
		     "the worker has no descriptor left (RLIMIT_NOFILE)");
		return NULL;
	}
	size_t size = message->size - message->at;
	struct answer *answer = malloc(sizeof *answer + size);
	if (!answer) {
		fail_memory(error);
		return NULL;
	}
	answer->references = 1;
	answer->fd = fds->count > 0 ? take_fd(&fds->fd[0]) : -1;
	answer->size = size;
	get_raw(message, answer->body, size);
	return answer;
}

/* Fails only if the keeper can no longer be used. */
static bool take_message(struct message *message, struct fds *fds, struct error *error)
{
	uint32_t id = get_u32(message);

	if (id == NOTICE_ID)
		return take_notice(message, error);
	if (id == ORDER_ID) {
		if (serve_order && fds->count == 1)
			serve_order(
				MESSAGE(message->data + message->at, message->size - message->at),
				fds->fd[0]);
		return true;
	}
	if (message->bad || !notified || id >= COUNT(open_questions) || !open_questions[id].in_use)
		return fail(error, TLSSEP_STATUS_LOST, "the keeper sent a malformed answer");

	struct open_question open = open_questions[id];
	open_questions[id] = (struct open_question){ .in_use = false };
	if (!open.pending)
		return true;
	struct answer *answer = read_answer(message, fds, open.pending->error);
	if (answer && open.pending->cacheable && !open.outdated)
		remember(open.pending, answer);
	complete(open.pending, answer);
	return true;
}

/* Takes one message. Epoll reports the socket again if there are more. */
static void on_event(void *unused, uint32_t events)
{
	static uint8_t buffer[QUESTION_MAX];
	struct message message = MESSAGE(buffer, sizeof buffer);
	struct error error = { TLSSEP_STATUS_LOST, "the decorator's keeper is gone" };
	AUTO_FDS fds = { .count = 0 };
	bool usable;

	(void)unused, (void)events;
	if (message_receive(KEEPER_FD, &message, &fds, MSG_DONTWAIT))
		usable = take_message(&message, &fds, &error);
	else
		usable = errno == EAGAIN;

	if (usable)
		advance_queues();
	else
		lose_keeper(&error);
}

bool keeper_link_start(void)
{
	for (enum queue queue = 0; queue < QUEUE_COUNT; queue++)
		TAILQ_INIT(&queues[queue]);
	watch.ready = on_event;
	return events_watch(KEEPER_FD, EPOLLIN, &watch);
}

void keeper_link_on_order(void (*serve)(struct message untrusted, int socket))
{
	serve_order = serve;
}

static void withdraw(struct pending *pending, enum queue queue)
{
	if (pending->state == QUEUED)
		TAILQ_REMOVE(&queues[queue], pending, in_queue);
	else if (pending->state == SENT)
		pending->open->pending = NULL;
	else
		answer_release(pending->answer);
}

static struct answer *await_answer(struct pending *pending, const struct message *question,
                                   enum queue queue)
{
	if (loss.status != TLSSEP_STATUS_OK) {
		*pending->error = loss;
		return NULL;
	}
	if (question->bad) {
		fail(pending->error, TLSSEP_STATUS_LIMIT,
		     "the handshake is too large to be signed");
		return NULL;
	}
	AUTO_FREE uint8_t *copy = malloc(question->at);
	if (!copy) {
		fail_memory(pending->error);
		return NULL;
	}
	pending->task = task_current();
	pending->question = MESSAGE(copy, question->at);
	put_raw(&pending->question, question->data, question->at);

	TAILQ_INSERT_TAIL(&queues[queue], pending, in_queue);
	advance_queues();
	while (pending->state != ANSWERED) {
		if (!task_wait(NEVER, pending->error)) {
			withdraw(pending, queue);
			return NULL;
		}
	}
	return pending->answer;
}

struct answer *keeper_ask(const struct message *question, enum queue queue, struct error *error)
{
	struct pending pending = { .state = QUEUED, .error = error };

	return await_answer(&pending, question, queue);
}

struct answer *keeper_ask_cached(const struct message *question,
                                 int64_t (*expiry)(struct message body), struct error *error)
{
	struct pending pending = {
		.state = QUEUED,
		.cacheable = true,
		.expiry = expiry,
		.error = error,
	};
	struct answer *answer = remembered(question);

	if (answer)
		return answer;
	return await_answer(&pending, question, QUEUE_GENERAL);
}

void keeper_prompt(const struct message *question)
{
	struct open_question *open = find_unused_id(QUEUE_GENERAL);

	if (!open)
		return;
	set_id(*question, (uint32_t)(open - open_questions));
	*open = (struct open_question){ .in_use = send_now(question) };
}

void keeper_tell(const struct message *question)
{
	send_now(question);
}
