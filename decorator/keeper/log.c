/* Never waits, and does without if nobody listens, neither of which syslog(3) can do. */
#include "decorator/keeper/log.h"

#include "channel/limiter.h"
#include "channel/socket.h"
#include "decorator/process/forbidden.h"
#include "decorator/process/lock.h"

#include <stdarg.h>
#include <stdio.h>

static int sender = -1;
static struct error who; /* for its text, which is escaped */

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct sockaddr_un destination;
static bool has_destination;

/* One for each priority, so that a flood of refusals cannot hide a failed reload. */
static struct limiter limiters[LOG_DEBUG + 1];

void log_prepare(const struct caller *caller, const struct program *program)
{
	if (sender < 0)
		sender = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	error_set(&who, TLSSEP_STATUS_OK, "uid %u, program %.200s%s%.64s", caller->uid,
	          program->path ?: "unknown", program->profile ? ", profile " : "",
	          program->profile ?: "");
}

void log_use_socket(const char *path)
{
	struct error ignored;

	HOLD(&lock);
	has_destination = unix_address(path, &destination, &ignored);
	if (has_destination)
		forbidden_log_to(sender, &destination, who.text);
}

void log_line(int priority, const char *format, ...)
{
	struct limiter_note note;
	struct error what;
	char raw[sizeof what.text], line[3 * sizeof raw];
	va_list arguments;

	pthread_mutex_lock(&lock);
	bool admitted = has_destination && limiter_admit(&limiters[priority], now_ms(), &note);
	struct sockaddr_un address = destination;
	pthread_mutex_unlock(&lock);
	if (!admitted)
		return;

	va_start(arguments, format);
	(void)vsnprintf(raw, sizeof raw, format, arguments);
	va_end(arguments);
	error_set(&what, TLSSEP_STATUS_OK, "%s", raw);
	int size = snprintf(line, sizeof line, "<%d>tlssep[%d]: %s: %s%s", LOG_AUTHPRIV | priority,
	                    getpid(), who.text, what.text, note.text);
	sendto(sender, line, (size_t)size, MSG_DONTWAIT, (struct sockaddr *)&address,
	       sizeof address);
}
