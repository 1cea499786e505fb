/* Lines to syslog. Never waits, and does without if nobody listens, which syslog(3) cannot. */
#include "decorator/keeper/keeper.h"

#include "channel/socket.h"
#include "decorator/process/forbidden.h"

#include <stdarg.h>
#include <stdio.h>

#define BURST 50
#define LINES_PER_SECOND 5

/* One for each priority, so that a flood of refusals cannot hide a failed reload. */
static struct budget {
	int64_t busy_until;
	unsigned dropped;
} budgets[LOG_DEBUG + 1];

static int sender = -1;

void log_prepare(void)
{
	sender = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
}

static void describe_caller(struct error *ret)
{
	error_set(ret, TLSSEP_STATUS_OK, "uid %u, program %.200s%s%.64s", served.caller.uid,
	          served.program ?: "unknown", served.profile ? ", profile " : "",
	          served.profile ?: "");
}

void log_forbidden_calls(void)
{
	struct error who, error;
	struct sockaddr_un address;

	describe_caller(&who);
	if (unix_address(state_config()->globals.log_socket, &address, &error))
		forbidden_log_to(sender, &address, who.text);
}

static bool within_budget(struct budget *budget)
{
	int64_t now = now_ms(), cost = 1000 / LINES_PER_SECOND;

	if (budget->busy_until > now + BURST * cost)
		return false;
	budget->busy_until = MAX(budget->busy_until, now) + cost;
	return true;
}

void log_line(int priority, const char *format, ...)
{
	struct budget *budget = &budgets[priority];
	struct error who, what;
	struct sockaddr_un address;
	char raw[sizeof what.text], line[3 * sizeof raw], note[64] = "";
	va_list arguments;

	if (!within_budget(budget)) {
		budget->dropped++;
		return;
	}
	if (!unix_address(state_config()->globals.log_socket, &address, &what))
		return;
	va_start(arguments, format);
	(void)vsnprintf(raw, sizeof raw, format, arguments);
	va_end(arguments);
	error_set(&what, TLSSEP_STATUS_OK, "%s", raw);
	describe_caller(&who);
	if (budget->dropped)
		(void)snprintf(note, sizeof note, " (%u earlier lines dropped)", budget->dropped);
	budget->dropped = 0;

	int size = snprintf(line, sizeof line, "<%d>tlssep[%d]: %s: %s%s", LOG_AUTHPRIV | priority,
	                    getpid(), who.text, what.text, note);
	sendto(sender, line, (size_t)size, MSG_DONTWAIT, (struct sockaddr *)&address,
	       sizeof address);
}
