/* tlssep check: loads the policy and all that it names, as the decorator would, ahead of time. */
#include "cli/admin/admin.h"

#include "channel/socket.h"
#include "cli/admin/check-grants.h"
#include "cli/admin/check-keys.h"
#include "cli/admin/check-signing.h"
#include "cli/admin/check-trust.h"
#include "cli/admin/read-policy.h"
#include "decorator/process/sandbox.h"

#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#define DEFAULT_DAYS 14
#define MAX_DAYS 36500

struct order {
	struct caller caller;
	struct file main_file, drop_in; /* the candidates, where they have data */
	const char *installed[2];       /* their paths, if they are in place already */
	int64_t horizon;
};

/* Takes the faulty stanzas out of the policy, and reports them if asked to. */
static struct config *read_policy(const struct order *order, bool report, struct error *error)
{
	struct config *policy =
		policy_read(&order->caller, order->main_file.data ? &order->main_file : NULL,
	                    order->drop_in.data ? &order->drop_in : NULL, error);
	const char *last = "";
	size_t kept = 0;

	if (!policy)
		return NULL;
	for (size_t i = 0; i < policy->stanza_count; i++) {
		const struct error *fault = policy->stanzas[i].fault;

		if (!fault) {
			policy->stanzas[kept++] = policy->stanzas[i];
			continue;
		}
		/* Two stanzas with the same selectors share one fault. */
		if (report && strcmp(fault->text, last) != 0)
			finding(ERROR, NOWHERE, "%s", fault->text);
		last = fault->text;
	}
	policy->stanza_count = kept;
	return policy;
}

static void each_stanza(const struct survey *survey,
                        void (*check)(const struct survey *, const struct stanza *))
{
	for (size_t i = 0; i <= survey->policy->stanza_count; i++)
		check(survey, config_level(survey->policy, i));
}

static void check_isolation(const struct caller *caller, const struct globals *globals)
{
	if (caller->config && globals->require_isolation)
		finding(ERROR, NOWHERE, "require_isolation cannot be met under TLSSEP_CONFIG");
	if (!caller->config && !is_isolated(caller))
		finding(globals->require_isolation ? ERROR : WARNING, NOWHERE,
		        "no key is isolated: " DECORATOR_PATH " is not setuid and setgid tlssep");
}

/* A candidate is read with our own rights. If it is installed, the decorator needs its own. */
static void check_installed(const struct caller *caller, const char *path)
{
	AUTO_FILE file = { 0 };
	struct error error;

	if (path && !file_read(caller, path, FILE_POLICY, &file, &error))
		finding(ERROR, NOWHERE, "%s", error.text);
}

static void check_readable_by_all(const char *path)
{
	struct stat node;

	if (stat(path, &node) < 0)
		return;
	mode_t needed = S_ISDIR(node.st_mode) ? S_IROTH | S_IXOTH : S_IROTH;
	if ((node.st_mode & needed) != needed)
		finding(WARNING, NOWHERE,
		        "not everyone can read %s, so programs that fall back to same-user mode "
		        "will "
		        "not start",
		        path);
}

static void check_policy_modes(const struct caller *caller)
{
	AUTO_TEXTS texts = { .caller = caller };
	struct error ignored;
	bool changed;

	/* With no candidate, a failure here has been reported already. */
	if (!texts_look(&texts, &changed, &ignored))
		return;
	check_readable_by_all(MAIN_FILE);
	check_readable_by_all(DROP_INS);
	for (size_t i = 0; i < texts.drop_in_count; i++)
		check_readable_by_all(texts.drop_ins[i]->path);
}

static void check_log(const struct caller *caller, const char *path)
{
	AUTO_CLOSE int sender = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	struct sockaddr_un address;
	struct error error;

	/* Whoever tries out a policy of their own need not have a log. */
	if (strcmp(path, "/dev/null") == 0 ||
	    (caller->config && strcmp(path, DEFAULT_LOG_SOCKET) == 0))
		return;
	if (!unix_address(path, &address, &error))
		finding(WARNING, NOWHERE, "nothing will be logged: %s", error.text);
	else if (connect(sender, (struct sockaddr *)&address, sizeof address) < 0)
		finding(WARNING, NOWHERE, "nothing will be logged: cannot reach log_socket %s: %m",
		        path);
}

static void check_as_decorator(const void *argument)
{
	const struct order *order = argument;
	const struct caller *caller = &order->caller;
	struct store store;
	struct hardware hardware = HARDWARE_FOR(&store);
	struct error error;

	if (!become_decorator(caller, &error)) {
		finding(UNCHECKED, NOWHERE, "%s", error.text);
		return;
	}
	AUTO(config_s) policy = read_policy(order, true, &error);
	if (!policy) {
		finding(ERROR, NOWHERE, "%s", error.text);
		return;
	}
	const struct globals *globals = &policy->globals;
	const struct survey survey = { caller, policy, order->horizon, &hardware };

	/* As in the keeper, a provider can write only to the devices that the policy lists. */
	store_prepare(&store, caller, policy);
	prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
	confine_files_or_die(store.directory, "", globals->devices.item, globals->devices.count);

	for (size_t i = 0; i < COUNT(order->installed); i++)
		check_installed(caller, order->installed[i]);
	check_isolation(caller, globals);
	if (!caller->config && !globals->require_isolation)
		check_policy_modes(caller);
	check_log(caller, globals->log_socket);
	each_stanza(&survey, check_trust);
	each_stanza(&survey, check_conflicts);
	each_stanza(&survey, check_identities);
	each_stanza(&survey, check_signing);
}

static void check_as_root(const struct order *order)
{
	struct error reported_already;
	AUTO(config_s) policy = read_policy(order, false, &reported_already);

	if (policy)
		each_stanza(&(struct survey){ .caller = &order->caller, .policy = policy },
		            check_exposure);
}

static bool is_same_file(const char *path, const char *other)
{
	struct stat first, second;

	return stat(path, &first) == 0 && stat(other, &second) == 0 &&
	       first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

static void find_installed_candidates(struct order *order)
{
	static char drop_in[PATH_MAX];
	const char *main_file = order->caller.config ?: MAIN_FILE;

	if (order->main_file.data && is_same_file(order->main_file.path, main_file))
		order->installed[0] = main_file;
	if (!order->drop_in.data)
		return;
	snprintf(drop_in, sizeof drop_in, "%s/%s", DROP_INS, basename(order->drop_in.path));
	if (is_same_file(order->drop_in.path, drop_in))
		order->installed[1] = drop_in;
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
	static struct order order;
	id_t days = DEFAULT_DAYS;
	struct error error;

	order.caller = usual_caller();
	for (;;) {
		int option = next_option(argc, argv, known);

		if (option == -1)
			break;
		struct file *file = option == 'c' ? &order.main_file : &order.drop_in;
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
	if (order.drop_in.data && order.caller.config)
		return refuse(EXIT_USAGE, "a policy in TLSSEP_CONFIG has no drop-ins");
	order.horizon = time(NULL) + (int64_t)days * 86400;
	find_installed_candidates(&order);

	check_in_child(check_as_decorator, &order);
	if (is_isolated(&order.caller) && geteuid() == 0)
		check_as_root(&order);
	if (worst_finding() == NOTE)
		puts("ok: the policy and all that it names are sound");
	return (enum exit_code)worst_finding();
}
