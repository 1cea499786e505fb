/* tlssep check: loads the policy and all that it names, as the decorator would, ahead of time. */
#include "cli/admin/check.h"

#include "paths.h"

#include <stdarg.h>

#define DEFAULT_DAYS 14
#define MAX_DAYS 36500

const struct config *policy;
int64_t horizon;

static enum severity worst;
static struct file main_file, drop_in;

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
		finding(UNCHECKED, (struct place){ 0 }, "a part of the check did not finish");
	else
		worst = MAX(worst, (enum severity)result);
}

void each_stanza(void (*check)(const struct stanza *))
{
	for (size_t i = 0; i <= policy->stanza_count; i++)
		check(config_level(policy, i));
}

static bool survey(struct error *error)
{
	policy = state_read(main_file.data ? &main_file : NULL, drop_in.data ? &drop_in : NULL,
	                    error);
	return policy;
}

static void check_as_decorator(const void *unused)
{
	const struct place nowhere = { 0 };
	struct error error;

	(void)unused;
	if (!become_decorator(&error))
		return finding(UNCHECKED, nowhere, "%s", error.text);
	if (!survey(&error))
		return finding(ERROR, nowhere, "%s", error.text);

	bool demanded = policy->globals.require_isolation;
	if (served.caller.config && demanded)
		finding(ERROR, nowhere, "require_isolation cannot be met under TLSSEP_CONFIG");
	if (!served.caller.config && served.caller.mode == TLSSEP_MODE_SAME_USER)
		finding(demanded ? ERROR : WARNING, nowhere,
		        "no key is isolated: " DECORATOR_PATH " is not setuid and setgid tlssep");
	hardware_prepare(policy);
	each_stanza(check_trust);
	each_stanza(check_conflicts);
	each_stanza(check_identities);
}

enum exit_code run_check(int argc, char **argv)
{
	static const struct option known[] = {
		{ "candidate", required_argument, NULL, 'c' },
		{ "days", required_argument, NULL, 'd' },
		{ "drop-in", required_argument, NULL, 'D' },
		{ "help", no_argument, NULL, 'h' },
		{ 0 },
	};
	bool isolated = imitate_decorator();
	id_t days = DEFAULT_DAYS;
	struct error error;

	for (int option; (option = next_option(argc, argv, known)) != -1;) {
		struct file *file = option == 'c' ? &main_file : &drop_in;

		if (option == 'd' && (!parse_id(optarg, &days) || days > MAX_DAYS))
			return refuse(EXIT_USAGE, "--days takes a number from 0 to %d, not \"%s\"",
			              MAX_DAYS, optarg);
		if (option != 'd' && file->data)
			return refuse(EXIT_USAGE, "--candidate and --drop-in each take one file");
		if (option != 'd' && !read_own_file(optarg, file, &error))
			return refuse(EXIT_SETUP, "%s", error.text);
	}
	if (optind < argc)
		return refuse(EXIT_USAGE,
		              "to check a file, give --candidate or --drop-in before it");
	if (drop_in.data && served.caller.config)
		return refuse(EXIT_USAGE, "a policy in TLSSEP_CONFIG has no drop-ins");
	horizon = time(NULL) + (int64_t)days * 86400;

	check_in_child(check_as_decorator, NULL);
	if (isolated && geteuid() == 0 && survey(&error))
		each_stanza(check_exposure);
	if (worst == NOTE)
		puts("ok: the policy and all that it names are sound");
	return (enum exit_code)worst;
}
