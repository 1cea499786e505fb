#include "lib/signing_link.h"

#include "channel/signing.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>

#define LINES 16 /* More threads than this take turns. */
#define RESTART_PAUSE_MS 1000

/* One try finds its socket dead, and up to two more may still reach the dying decorator. */
#define TRIES 4

/*
 * A server that does not know of us may close our descriptors as it forks, and reuse their numbers
 * for its clients. So we check that a descriptor is still our socket before we use or close it.
 */
struct known_socket {
	int fd;
	dev_t device;
	ino_t inode;
};

struct line {
	pthread_mutex_t lock; /* held from a question to its answer */
	struct known_socket socket;
};

struct signing_link {
	const struct context *context;
	uint64_t process; /* whose locks and lines these are; under the process lock */
	_Atomic unsigned turn;
	struct line lines[LINES];

	pthread_mutex_t lock; /* for the fields below */
	struct known_socket decorator;
	struct context *replacement; /* owns that socket once the context's own decorator is gone */
	int64_t next_restart;
	struct error restart_failure;
};

static struct known_socket know(int fd)
{
	struct stat status = { 0 };

	(void)fstat(fd, &status);
	return (struct known_socket){ fd, status.st_dev, status.st_ino };
}

static bool is_still_ours(const struct known_socket *socket)
{
	struct stat status;

	if (socket->fd < 0 || fstat(socket->fd, &status) < 0)
		return false;
	return status.st_dev == socket->device && status.st_ino == socket->inode;
}

static void close_line(struct line *line)
{
	if (is_still_ours(&line->socket))
		close(line->socket.fd);
	line->socket.fd = -1;
}

static void drop_replacement(struct signing_link *link)
{
	AUTO_FREE struct context *replacement = TAKE(link->replacement);

	if (!replacement)
		return;
	if (!is_still_ours(&link->decorator))
		replacement->socket = -1;
	leave_decorator(replacement);
	link->decorator.fd = -1;
}

/* In a forked child, the lines are the parent's, and its threads may have held the locks. */
static void adopt_after_fork(struct signing_link *link)
{
	process_lock();
	if (link->process != process_claim()) {
		link->process = process_claim();
		pthread_mutex_init(&link->lock, NULL);
		for (size_t i = 0; i < LINES; i++) {
			pthread_mutex_init(&link->lines[i].lock, NULL);
			close_line(&link->lines[i]);
		}
	}
	process_unlock();
}

static struct signing_link *link_new(const struct context *context)
{
	struct signing_link *link = calloc(1, sizeof *link);

	if (!link) {
		fail_memory(&last_error);
		return NULL;
	}
	link->context = context;
	link->decorator = know(context->socket);
	for (size_t i = 0; i < LINES; i++)
		link->lines[i].socket.fd = -1;
	return link;
}

struct signing_link *signing_link_of(struct context *context)
{
	process_lock();
	if (!context->signing)
		context->signing = link_new(context);
	struct signing_link *link = context->signing;
	process_unlock();
	return link;
}

void signing_link_free(struct signing_link *link)
{
	if (!link)
		return;
	for (size_t i = 0; i < LINES; i++)
		close_line(&link->lines[i]);
	drop_replacement(link);
	free(link);
}

static bool fail_unanswered(void)
{
	return fail(&last_error, TLSSEP_STATUS_TIMEOUT,
	            "the decorator's keeper does not answer; it may have been stopped");
}

static bool fail_to_send(void)
{
	if (errno == EAGAIN)
		return fail_unanswered();
	return fail_errno(&last_error, "cannot reach the decorator's keeper");
}

static bool has_hung_up(void)
{
	return errno == EPIPE || errno == ECONNRESET;
}

/* Needs the link's lock. */
static bool restart_decorator(struct signing_link *link, int64_t deadline)
{
	const struct context *first = link->context;
	const tlssep_context_options_t options = {
		.program = first->program[0] ? first->program : NULL,
		.profile = first->profile[0] ? first->profile : NULL,
		.timeout = (unsigned long)MAX(ms_until(deadline), 1),
		.flags = first->flags,
	};

	if (now_ms() < link->next_restart) {
		last_error = link->restart_failure;
		return false;
	}
	drop_replacement(link);
	AUTO_FREE struct context *fresh = calloc(1, sizeof *fresh);
	if (!fresh)
		return fail_memory(&last_error);
	fresh->socket = -1;
	if (!launch(options, fresh)) {
		error_set(&last_error, TLSSEP_STATUS_LOST,
		          "the decorator that held the key is gone, and this process cannot start "
		          "another, so restart the program: %s",
		          last_error.text);
		link->restart_failure = last_error;
		link->next_restart = deadline_in(RESTART_PAUSE_MS);
		return false;
	}
	link->decorator = know(fresh->socket);
	link->replacement = TAKE(fresh);
	return true;
}

/* Needs the link's lock. Does not wait for the keeper: a question queues up until it is there. */
static bool hand_over(struct signing_link *link, int keepers_end, int64_t deadline)
{
	uint32_t words[2];
	struct message request = MESSAGE(words, sizeof words);

	put_u32(&request, PROTOCOL_VERSION);
	put_u32(&request, SIGNING_SOCKET);
	if (is_still_ours(&link->decorator)) {
		if (message_send_by(link->decorator.fd, &request, &keepers_end, 1, deadline))
			return true;
		if (!has_hung_up())
			return fail_to_send();
	}
	if (!restart_decorator(link, deadline))
		return false;
	if (!message_send_by(link->decorator.fd, &request, &keepers_end, 1, deadline))
		return fail_to_send();
	return true;
}

static bool open_line(struct signing_link *link, struct line *line, int64_t deadline)
{
	AUTO_CLOSE int ours = -1, theirs = -1;

	line->socket.fd = -1;
	if (!socket_pair(SOCK_SEQPACKET, &ours, &theirs))
		return false;
	if (!lock_until(&link->lock, deadline))
		return fail_unanswered();
	bool handed_over = hand_over(link, theirs, deadline);
	pthread_mutex_unlock(&link->lock);
	if (handed_over)
		line->socket = know(take_fd(&ours));
	return handed_over;
}

/* Gives a locked line. The first that is free is taken, so one thread needs only one socket. */
static struct line *take_line(struct signing_link *link, int64_t deadline)
{
	for (size_t i = 0; i < LINES; i++)
		if (pthread_mutex_trylock(&link->lines[i].lock) == 0)
			return &link->lines[i];

	struct line *line = &link->lines[link->turn++ % LINES];
	if (lock_until(&line->lock, deadline))
		return line;
	fail_unanswered();
	return NULL;
}

/* The status is DIED if the keeper has closed the socket without a word. */
static bool exchange(int socket, const struct message *question, struct message *answer,
                     int64_t deadline)
{
	/* A keeper that has turned the socket away has left its reason there. */
	if (!message_send_by(socket, question, NULL, 0, deadline) && !has_hung_up())
		return fail_to_send();

	int events = poll_until(socket, POLLIN, deadline);
	if (events < 0)
		return fail_errno(&last_error, "cannot wait for the decorator's keeper");
	if (events == 0)
		return fail_unanswered();
	if (!message_receive(socket, answer, NULL, MSG_DONTWAIT))
		return fail(&last_error, TLSSEP_STATUS_DIED, "the decorator's keeper died");
	return true;
}

static bool ask_on_line(struct signing_link *link, struct line *line,
                        const struct message *question, struct message *answer, int64_t deadline)
{
	for (int try = 0; try < TRIES; try++) {
		if (!is_still_ours(&line->socket) && !open_line(link, line, deadline))
			return false;
		if (exchange(line->socket.fd, question, answer, deadline))
			return true;
		/* An answer that came late would be taken for that of the next question. */
		close_line(line);
		if (last_error.status != TLSSEP_STATUS_DIED)
			return false;
	}
	return false;
}

bool signing_call(struct signing_link *link, const struct message *question, struct message *answer)
{
	int64_t deadline = deadline_in(HANDSHAKE_TIMEOUT);

	adopt_after_fork(link);
	struct line *line = take_line(link, deadline);
	if (!line)
		return false;
	bool answered = ask_on_line(link, line, question, answer, deadline);
	pthread_mutex_unlock(&line->lock);
	return answered && get_success(answer, &last_error);
}
