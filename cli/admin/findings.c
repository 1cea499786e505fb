#include "cli/admin/findings.h"

#include "cli/json.h"

#include <stdarg.h>
#include <sys/mman.h>

static const char *const labels[] = { "note", "warning", "error", "unchecked" };
static enum severity worst;

/* How many findings have been printed as JSON, by our children too. NULL while we print text. */
static size_t *json_count;

void findings_begin_json(void)
{
	json_count = mmap(NULL, sizeof *json_count, PROT_READ | PROT_WRITE,
	                  MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (json_count == MAP_FAILED) {
		refuse(EXIT_OTHER, "out of memory");
		exit(UNCHECKED);
	}
	fputs("{\"findings\": [", stdout);
}

/* It is flushed at once, so that a child that dies leaves no part of one. */
static void print_json_finding(enum severity severity, struct place place, const char *text)
{
	fputs(*json_count > 0 ? ", " : "", stdout);
	print_json_string("{\"severity\": ", labels[severity]);
	print_json_string(", \"file\": ", place.line ? place.file : NULL);
	printf(", \"line\": %u", place.line);
	print_json_string(", \"text\": ", text);
	putchar('}');
	fflush(stdout);
	(*json_count)++;
}

void findings_end(void)
{
	if (json_count)
		printf("], \"status\": %d}\n", worst);
	else if (worst == NOTE)
		puts("ok: the policy and all that it names are sound");
}

void finding(enum severity severity, struct place place, const char *format, ...)
{
	struct error where = { .text = "" }, what;
	char raw[sizeof what.text];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(raw, sizeof raw, format, arguments);
	va_end(arguments);
	error_set(&what, TLSSEP_STATUS_OK, "%s", raw);
	if (place.line)
		error_set(&where, TLSSEP_STATUS_OK, "%s:%u: ", place.file, place.line);
	if (json_count)
		print_json_finding(severity, place, what.text);
	else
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
