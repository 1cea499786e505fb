#include "cli/status/selection.h"

#include "cli/admin/account.h"
#include "cli/status/words.h"

#include <string.h>

static const char *name_argument(const char *earlier)
{
	if (earlier)
		exit((int)refuse(EXIT_USAGE, "each option may be given only once"));
	if (!optarg[0])
		exit((int)refuse(EXIT_USAGE, "an option's value is empty"));
	return optarg;
}

static uint32_t parse_user(const char *text)
{
	struct error error;
	const struct passwd *user = find_user(text, &error);

	if (!user)
		exit((int)refuse_with(&error));
	if (getuid() != 0 && user->pw_uid != getuid())
		exit((int)refuse(EXIT_SETUP, "only root may cut another user's connections"));
	return user->pw_uid;
}

static uint32_t parse_pid(const char *text)
{
	char *end;
	long pid = strtol(text, &end, 10);

	if (*end != '\0' || pid <= 0 || pid > INT32_MAX)
		exit((int)refuse(EXIT_USAGE, "\"%s\" is no process id", text));
	return (uint32_t)pid;
}

struct selection read_selection(int argc, char **argv)
{
	enum { PEER, IDENTITY, PROFILE, USER, PID, SELECTORS };
	static const struct option known[] = {
		{ "peer", required_argument, NULL, PEER },
		{ "identity", required_argument, NULL, IDENTITY },
		{ "profile", required_argument, NULL, PROFILE },
		{ "user", required_argument, NULL, USER },
		{ "pid", required_argument, NULL, PID },
		{ "help", no_argument, NULL, 'h' },
		{ 0 },
	};
	const char *given[SELECTORS] = { NULL };
	bool has_any = false;

	for (;;) {
		int option = next_option(argc, argv, known);

		if (option == -1)
			break;
		given[option] = name_argument(given[option]);
		has_any = true;
	}
	if (optind < argc || !has_any)
		exit((int)refuse(
			EXIT_USAGE,
			"say what to cut with --peer, --identity, --profile, --user or --pid"));
	if (given[PEER] && strlen(given[PEER]) >= TLSSEP_MAX_NAME_SIZE)
		exit((int)refuse(EXIT_USAGE, "the peer's name is too long"));
	return (struct selection){
		.peer = given[PEER],
		.identity = given[IDENTITY],
		.profile = given[PROFILE],
		.has_user = given[USER] != NULL,
		.user = given[USER] ? parse_user(given[USER]) : 0,
		.pid = given[PID] ? parse_pid(given[PID]) : 0,
	};
}

/* The process that started a context stands for all that share it, such as its forked children. */
bool selects_worker(const struct selection *selection, const struct live_context *context,
                    const struct live_worker *worker)
{
	return selection->pid == 0 || selection->pid == context->facts.pid ||
	       selection->pid == worker->facts.served_pid;
}

/* tlssep identity add calls the file of an identity NAME.pem. */
bool selects_key(const struct selection *selection, const struct usage_facts *usage)
{
	AUTO_FREE char *file = formatted("%s.pem", selection->identity);

	if (usage->kind == USAGE_CRLS)
		return false;
	if (usage->name && strcmp(usage->name, selection->identity) == 0)
		return true;
	const char *slash = strrchr(usage->path, '/');
	return strcmp(usage->path, selection->identity) == 0 ||
	       (slash && strcmp(slash + 1, file) == 0);
}

static bool has_selected_pid(const struct selection *selection, const struct live_context *context)
{
	for (size_t i = 0; i < context->worker_count; i++)
		if (selects_worker(selection, context, &context->workers[i]))
			return true;
	return selection->pid == context->facts.pid;
}

static bool has_selected_key(const struct selection *selection, const struct live_context *context)
{
	for (size_t i = 0; i < context->usage_count; i++)
		if (selects_key(selection, &context->usages[i]))
			return true;
	return false;
}

bool selects_context(const struct selection *selection, const struct live_context *context)
{
	if (selection->has_user && selection->user != context->keeper.user)
		return false;
	if (context->is_silent)
		return true;
	if (selection->profile && strcmp(selection->profile, context->facts.profile ?: "") != 0)
		return false;
	if (selection->pid != 0 && !has_selected_pid(selection, context))
		return false;
	return !selection->identity || has_selected_key(selection, context);
}
