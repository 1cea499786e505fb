#include "cli/proxy/log.h"

#include "channel/limiter.h"
#include "cli/cli.h"

#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/socket.h>

/* Held from log_has_room() to the write, so that no other thread takes that room. */
static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;

static void take_turn(void)
{
	pthread_mutex_lock(&turn);
}

static void end_turn(void)
{
	pthread_mutex_unlock(&turn);
}

bool log_has_room(void)
{
	struct pollfd output = { .fd = STDERR_FILENO, .events = POLLOUT };

	return poll(&output, 1, 0) > 0;
}

void complain(enum topic topic, const char *format, ...)
{
	static struct limiter limiters[TOPIC_COUNT];
	struct limiter_note note;
	char line[900]; /* even escaped, it fits the room that a pipe has if it has any */
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(line, sizeof line, format, arguments);
	va_end(arguments);

	take_turn();
	if (!log_has_room())
		limiters[topic].dropped++;
	else if (limiter_admit(&limiters[topic], now_ms(), &note))
		refuse(EXIT_OTHER, "%s%s", line, note.text);
	end_turn();
}

/* While this waits, the decorator's lines gather in their socket. */
static void print_when_there_is_room(const char *line, size_t size)
{
	struct pollfd output = { .fd = STDERR_FILENO, .events = POLLOUT };
	bool printed = false;

	while (!printed) {
		poll(&output, 1, -1);
		take_turn();
		printed = log_has_room();
		if (printed)
			(void)!write(STDERR_FILENO, line, size);
		end_turn();
	}
}

static void *print_lines(void *socket)
{
	char line[PIPE_BUF];

	for (;;) {
		ssize_t size = TEMP_FAILURE_RETRY(recv(*(int *)socket, line, sizeof line - 1, 0));

		if (size <= 0)
			return NULL;
		line[size] = '\n';
		print_when_there_is_room(line, (size_t)size + 1);
	}
}

int log_follow_decorator(void)
{
	static int pair[2];
	pthread_t thread;

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
		return -1;
	/* A command's process may complain before its exec, so it must not inherit a held lock. */
	int failure = pthread_atfork(take_turn, end_turn, end_turn);
	if (failure == 0)
		failure = pthread_create(&thread, NULL, print_lines, &pair[0]);
	if (failure != 0) {
		errno = failure;
		return -1;
	}
	pthread_detach(thread);
	return pair[1];
}
