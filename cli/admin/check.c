/* tlssep check: loads the policy and all that it names, as the decorator would, ahead of time. */
#include "cli/admin/admin.h"

#include "channel/socket.h"
#include "cli/admin/candidates.h"
#include "cli/admin/check-grants.h"
#include "cli/admin/check-keys.h"
#include "cli/admin/check-live.h"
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
	struct candidates candidates;
	const char *installed[2]; /* their paths, if they are in place already */
	int64_t horizon;
};

/* Takes the faulty stanzas out of the policy, and reports them if asked to. */
static struct config *read_policy(const struct order *order, bool report, struct error *error)
{
	struct config *policy = policy_with(&order->caller, &order->candidates, error);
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

static void each_stanza(const struct inspection *inspection,
                        void (*check)(const struct inspection *, const struct stanza *))
{
	for (size_t i = 0; i <= inspection->policy->stanza_count; i++)
		check(inspection, config_level(inspection->policy, i));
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
	if (strcmp(path, LOG_OFF) == 0 || (caller->config && strcmp(path, DEFAULT_LOG_SOCKET) == 0))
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
	const struct inspection inspection = { caller, policy, order->horizon, &hardware };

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
	each_stanza(&inspection, check_trust);
	each_stanza(&inspection, check_conflicts);
	each_stanza(&inspection, check_identities);
	each_stanza(&inspection, check_signing);
}

static void check_as_root(const struct order *order)
{
	struct error reported_already;
	AUTO(config_s) policy = read_policy(order, false, &reported_already);

	if (policy)
		each_stanza(&(struct inspection){ .caller = &order->caller, .policy = policy },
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

	if (order->candidates.main_file.data &&
	    is_same_file(order->candidates.main_file.path, main_file))
		order->installed[0] = main_file;
	if (!order->candidates.drop_in.data)
		return;
	snprintf(drop_in, sizeof drop_in, "%s/%s", DROP_INS,
	         basename(order->candidates.drop_in.path));
	if (is_same_file(order->candidates.drop_in.path, drop_in))
		order->installed[1] = drop_in;
}

enum exit_code run_check(int argc, char **argv)
{
	static const struct option known[] = {
		{ "candidate", required_argument, NULL, 'c' },
		{ "days", required_argument, NULL, 'd' },
		{ "drop-in", required_argument, NULL, 'D' },
		{ "json", no_argument, NULL, 'j' },
		{ "help", no_argument, NULL, 'h' },
		{ 0 },
	};
	static struct order order;
	id_t days = DEFAULT_DAYS;
	bool json = false;

	order.caller = usual_caller();
	for (;;) {
		int option = next_option(argc, argv, known);

		if (option == -1)
			break;
		if (option == 'j')
			json = true;
		else if (option != 'd')
			read_candidate(&order.caller, &order.candidates, option == 'D');
		else if (!parse_id(optarg, &days) || days > MAX_DAYS)
			return refuse(EXIT_USAGE, "--days takes a number from 0 to %d, not \"%s\"",
			              MAX_DAYS, optarg);
	}
	if (optind < argc)
		return refuse(EXIT_USAGE,
		              "to check a file, give --candidate or --drop-in before it");
	order.horizon = time(NULL) + (int64_t)days * 86400;
	find_installed_candidates(&order);

	if (json)
		findings_begin_json();
	check_in_child(check_as_decorator, &order);
	if (is_isolated(&order.caller) && geteuid() == 0)
		check_as_root(&order);
	if (has_candidates(&order.candidates) && worst_finding() != UNCHECKED)
		check_live_contexts(&order.caller, &order.candidates);
	findings_end();
	return (enum exit_code)worst_finding();
}
