#include "cli/proxy/log.h"

#include "channel/limiter.h"
#include "cli/cli.h"

#include <poll.h>
#include <stdarg.h>
#include <stdio.h>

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

	if (!log_has_room())
		limiters[topic].dropped++;
	else if (limiter_admit(&limiters[topic], now_ms(), &note))
		refuse(EXIT_OTHER, "%s%s", line, note.text);
}
