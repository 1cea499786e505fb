#include "cli/admin/identity-order.h"

#include "cli/admin/account.h"
#include "cli/admin/signing-files.h"
#include "cli/admin/sites.h"
#include "cli/admin/text.h"

#include <string.h>

static const struct option known[] = {
	{ "cert", required_argument, NULL, 'c' },    { "key", required_argument, NULL, 'k' },
	{ "user", required_argument, NULL, 'u' },    { "group", required_argument, NULL, 'g' },
	{ "profile", required_argument, NULL, 'p' }, { "program", required_argument, NULL, 'P' },
	{ "host", required_argument, NULL, 'H' },    { "client", no_argument, NULL, 'C' },
	{ "site", required_argument, NULL, 'S' },    { "signing", no_argument, NULL, 's' },
	{ "renew", no_argument, NULL, 'r' },         { "reload", required_argument, NULL, 'R' },
	{ "drop-old-keys", no_argument, NULL, 'D' }, { "json", no_argument, NULL, 'j' },
	{ "help", no_argument, NULL, 'h' },          { 0 },
};

#define STANZA_OPTIONS "ugpPHCSs"

static const struct {
	const char *word;
	const char *options; /* that it takes */
	const char *usage;   /* for any other */
} verbs[VERB_COUNT] = {
	[VERB_ADD] = { "add", STANZA_OPTIONS "ckrRD", "--json is for list" },
	[VERB_LIST] = { "list", "j", "list takes only --json" },
	[VERB_REFERENCE] = { "reference", "p", "reference takes only NAME and --profile" },
	[VERB_REMOVE] = { "remove", "", "remove takes only NAME" },
};

static void append_argument(struct strings *list)
{
	list->item = reallocarray(list->item, list->count + 1, sizeof *list->item);
	if (!list->item)
		exit((int)refuse(EXIT_OTHER, "out of memory"));
	list->item[list->count++] = text_argument();
}

static void take_option(int option, struct order *order)
{
	if (strchr(STANZA_OPTIONS, option))
		order->describes_stanza = true;
	switch (option) {
	case 'c':
		order->cert = optarg;
		break;
	case 'k':
		order->key = optarg;
		break;
	case 'u':
		append_argument(&order->users);
		break;
	case 'g':
		append_argument(&order->groups);
		break;
	case 'p':
		order->selectors.profile = text_argument();
		break;
	case 'P':
		order->selectors.path = program_argument();
		break;
	case 'H':
		order->selectors.host = text_argument();
		break;
	case 'C':
		order->client = true;
		break;
	case 'S':
		append_argument(&order->sites);
		break;
	case 's':
		order->signing = true;
		break;
	case 'R':
		append_argument(&order->units);
		break;
	case 'D':
		order->drop_old_keys = true;
		break;
	case 'j':
		order->json = true;
		break;
	default:
		order->renew = true;
	}
}

static void name_files(struct order *order)
{
	snprintf(order->pair_path, PATH_MAX, "%s", identity_path(order->name, ".pem").text);
	if (order->sites.count > 0 && order->selectors.profile)
		snprintf(order->drop_in_path, PATH_MAX, "%s%s.cfg", SITES_PREFIX,
		         order->selectors.profile);
	else
		snprintf(order->drop_in_path, PATH_MAX, "%s/identity-%s.cfg", DROP_INS,
		         order->name);
}

/* Anything but a verb with its name, or list alone, is left for only_argument() to refuse. */
static void read_verb(int argc, char **argv, struct order *order)
{
	const char *word = optind < argc ? argv[optind] : "";

	while (order->verb < VERB_COUNT && strcmp(word, verbs[order->verb].word) != 0)
		order->verb++;
	if (order->verb == VERB_COUNT)
		optind = argc;
	else if (order->verb != VERB_LIST)
		optind++;
	order->name = only_argument(argc, argv);
}

void read_order(int argc, char **argv, struct order *order)
{
	char given[COUNT(known)] = "";

	order->caller = usual_caller();
	for (;;) {
		int option = next_option(argc, argv, known);

		if (option == -1)
			break;
		if (!strchr(given, option))
			given[strlen(given)] = (char)option;
		take_option(option, order);
	}
	read_verb(argc, argv, order);

	if (strspn(given, verbs[order->verb].options) < strlen(given))
		exit((int)refuse(EXIT_USAGE, "%s", verbs[order->verb].usage));
	if (order->verb == VERB_ADD && (!order->cert || !order->key))
		exit((int)refuse(EXIT_USAGE, "both --cert and --key are needed"));
	if (order->renew && (order->describes_stanza || order->units.count > 0))
		exit((int)refuse(EXIT_USAGE,
		                 "--renew takes only NAME, --cert, --key and --drop-old-keys"));
	name_files(order);
}

#define fail_usage(error, ...) fail(error, TLSSEP_STATUS_INVALID, __VA_ARGS__)

static bool check_signing_options(const struct order *order, struct error *error)
{
	const struct stanza *by = &order->selectors;

	if (order->signing && by->host)
		return fail_usage(error, "--signing cannot go with --host: a program that does its "
		                         "own TLS could show the key to any host");
	if (order->sites.count > 0 && (!by->profile || by->path || order->client))
		return fail_usage(error,
		                  "--site needs --profile, and neither --program nor --client");
	if (order->sites.count > 0 && !is_name(by->profile))
		return fail_usage(error, "with --site, the profile is spelt like a name");
	for (size_t i = 0; i < order->units.count; i++)
		if (!is_unit_name(order->units.item[i]))
			return fail_usage(error, "\"%s\" is no name of a systemd unit",
			                  order->units.item[i]);
	return true;
}

bool check_order(const struct order *order, struct error *error)
{
	bool isolated = is_isolated(&order->caller);

	if (!is_name(order->name))
		return fail_usage(error,
		                  "a name is up to %d letters, digits, '-', '_' and '.', and does "
		                  "not begin with a dot",
		                  NAME_LENGTH_MAX);
	if (order->selectors.host && !order->client)
		return fail_usage(error,
		                  "--host selects outgoing connections, so it needs --client");
	if (!check_signing_options(order, error))
		return false;
	for (size_t i = 0; i < order->users.count; i++)
		if (!find_user(order->users.item[i], error))
			return false;
	for (size_t i = 0; i < order->groups.count; i++)
		if (!find_group(order->groups.item[i], &(gid_t){ 0 }, error))
			return false;
	if (order->caller.config)
		return fail_usage(error,
		                  "this changes the system's policy, but TLSSEP_CONFIG is set");
	if (!isolated && order->users.count + order->groups.count > 0)
		return fail(error, TLSSEP_STATUS_ISOLATION,
		            "no key can be granted: " DECORATOR_PATH " is not setuid tlssep");
	if (isolated && geteuid() != 0)
		return fail(error, TLSSEP_STATUS_DENIED, "this needs root");
	return true;
}
