/* syslog(3) would wait for a stalled reader, and would not tell us that there is none. */
#include "decorator/keeper/log.h"

#include "channel/limiter.h"
#include "channel/socket.h"
#include "decorator/process/forbidden.h"
#include "decorator/process/lock.h"
#include "decorator/process/process.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/time.h>

/* How long an admission waits for a log that has been keeping up. */
#define PATIENCE_US 100000

static int sender = -1;
static int callers_socket = -1;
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
	setsockopt(sender, SOL_SOCKET, SO_SNDTIMEO, &(struct timeval){ .tv_usec = PATIENCE_US },
	           sizeof(struct timeval));
	error_set(&who, TLSSEP_STATUS_OK, "uid %u, program %.200s%s%.64s", caller->uid,
	          program->path ?: "unknown", program->profile ? ", profile " : "",
	          program->profile ?: "");
}

void log_use_socket(const char *path)
{
	struct error ignored;

	HOLD(&lock);
	has_destination = strcmp(path, LOG_OFF) != 0 && unix_address(path, &destination, &ignored);
	if (has_destination)
		forbidden_log_to(sender, &destination, who.text);
}

void log_fall_back_on(int socket)
{
	callers_socket = socket;
}

/* Returns false if the line is lost because its reader is behind. */
static bool deliver(int priority, const char *raw, const char *note, int flags)
{
	struct error what;
	char line[3 * sizeof what.text];

	pthread_mutex_lock(&lock);
	struct sockaddr_un address = destination;
	bool is_on = has_destination;
	pthread_mutex_unlock(&lock);
	if (!is_on)
		return true;

	error_set(&what, TLSSEP_STATUS_OK, "%s", raw);
	int size = snprintf(line, sizeof line, "<%d>tlssep[%d]: %s: %s%s", LOG_AUTHPRIV | priority,
	                    getpid(), who.text, what.text, note);
	if (sendto(sender, line, (size_t)size, flags, (struct sockaddr *)&address,
	           sizeof address) >= 0)
		return true;
	if (errno != ENOENT && errno != ECONNREFUSED)
		return false;

	/* There is no syslog. Another process copies these to standard error, and may wait there.
	 */
	const char *text = strchr(line, '>') + 1;
	const int copiers[] = { SERVICE_LOG_FD, callers_socket };
	bool taken = true;
	for (size_t i = 0; i < COUNT(copiers); i++)
		if (send(copiers[i], text, strlen(text), MSG_DONTWAIT | MSG_NOSIGNAL) < 0 &&
		    errno == EAGAIN)
			taken = false;
	return taken;
}

void log_line(int priority, const char *format, ...)
{
	struct limiter_note note;
	char raw[sizeof who.text];
	va_list arguments;

	pthread_mutex_lock(&lock);
	bool admitted = has_destination && limiter_admit(&limiters[priority], now_ms(), &note);
	pthread_mutex_unlock(&lock);
	if (!admitted)
		return;

	va_start(arguments, format);
	(void)vsnprintf(raw, sizeof raw, format, arguments);
	va_end(arguments);
	deliver(priority, raw, note.text, MSG_DONTWAIT);
}

void log_admission(const char *text)
{
	static atomic_ulong lost;
	unsigned long earlier = atomic_exchange(&lost, 0);
	char raw[sizeof who.text];

	(void)snprintf(raw, sizeof raw, "worker: admitted %s", text);
	if (!deliver(LOG_INFO, raw, limiter_note_of(earlier).text, earlier > 0 ? MSG_DONTWAIT : 0))
		lost += earlier + 1;
}
