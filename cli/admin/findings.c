#include "cli/admin/findings.h"

#include <stdarg.h>

static enum severity worst;

void finding(enum severity severity, struct place place, const char *format, ...)
{
	static const char *const labels[] = { "note", "warning", "error", "unchecked" };
	struct error where = { .text = "" }, what;
	char raw[sizeof what.text];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(raw, sizeof raw, format, arguments);
	va_end(arguments);
	error_set(&what, TLSSEP_STATUS_OK, "%s", raw);
	if (place.line)
		error_set(&where, TLSSEP_STATUS_OK, "%s:%u: ", place.file, place.line);
	printf("%s: %s%s\n", labels[severity], where.text, what.text);
	worst = MAX(worst, severity);
}

void account_finding(struct place place, const struct error *error)
{
	finding(error->status == TLSSEP_STATUS_INVALID ? WARNING : ERROR, place, "%s", error->text);
}

enum severity worst_finding(void)
{
	return worst;
}

struct job {
	void (*check)(const void *);
	const void *argument;
};

/* A child that dies on the way exits with 1, which must not read as a warning. */
#define FINISHED 16

static int run_job(const void *argument)
{
	const struct job *job = argument;

	job->check(job->argument);
	return fflush(stdout) == 0 ? FINISHED + (int)worst : -1;
}

void check_in_child(void (*check)(const void *), const void *argument)
{
	int result = in_child(run_job, &(struct job){ check, argument }) - FINISHED;

	if (result < 0 || result > UNCHECKED)
		finding(UNCHECKED, NOWHERE, "a part of the check did not finish");
	else
		worst = MAX(worst, (enum severity)result);
}
