/* tlssep pins: lists, shows and forgets the entries of the first-use stores. */
#include "cli/admin/admin.h"

#include "channel/host.h"
#include "cli/admin/account.h"
#include "cli/admin/read-policy.h"
#include "cli/admin/text.h"
#include "cli/json.h"
#include "decorator/load/store.h"

#include <dirent.h>
#include <string.h>

struct visit {
	const char *target; /* NULL for every entry */
	struct digest_text wanted;
	struct store store;
	bool forget, json;
	size_t found, printed;
	enum exit_code code;
};

typedef void entry_handler(struct visit *visit, int directory, const char *owner, const char *name);

/* Calls handle for each name that is not hidden, in order. */
static void each_name(struct visit *visit, int directory, const char *owner, entry_handler *handle)
{
	AUTO_FREE struct dirent **entries = NULL;
	int count = scandirat(directory, ".", &entries, NULL, alphasort);

	if (count < 0)
		visit->code = refuse(EXIT_OTHER, "cannot list the store of %s: %m", owner);
	for (int i = 0; i < count; i++) {
		if (entries[i]->d_name[0] != '.')
			handle(visit, directory, owner, entries[i]->d_name);
		free(entries[i]);
	}
}

static void print_entry(struct visit *visit, const struct stored *entry, const char *owner)
{
	bool v6 = strchr(entry->host, ':');
	struct error line;

	if (visit->json) {
		print_json_string(visit->printed > 0 ? ", {\"host\": " : "{\"pins\": [{\"host\": ",
		                  entry->host);
		printf(", \"port\": %u", entry->port);
		print_json_string(", \"pin\": ", entry->pin.text);
		print_json_string(", \"since\": ", date_of(entry->since).text);
		print_json_string(", \"owner\": ", owner);
		putchar('}');
	} else {
		error_set(&line, TLSSEP_STATUS_OK, "%s%s%s:%u %s %s %s", v6 ? "[" : "", entry->host,
		          v6 ? "]" : "", entry->port, entry->pin.text, date_of(entry->since).text,
		          owner);
		printf("%s%s\n", visit->forget ? "forgot " : "", line.text);
	}
	visit->printed++;
}

/* A damaged entry can be forgotten too: its name is all that it takes. */
static void visit_entry(struct visit *visit, int directory, const char *owner, const char *name)
{
	struct stored entry;
	struct error text;
	bool sound = store_read(&visit->store, directory, name, &entry, &text);

	if (sound && !entry.pin.text[0])
		return;
	visit->found++;
	if (visit->forget && (unlinkat(directory, name, 0) < 0 || fsync(directory) < 0)) {
		visit->code = refuse(EXIT_OTHER, "cannot forget the entry of %s: %m", owner);
	} else if (sound) {
		print_entry(visit, &entry, owner);
	} else if (visit->forget) {
		if (!visit->json)
			puts("forgot a damaged entry");
	} else {
		visit->code = refuse(EXIT_OTHER, "%s: %s", owner, text.text);
	}
}

static void visit_store(struct visit *visit, int directory, const char *owner)
{
	if (visit->target)
		visit_entry(visit, directory, owner, visit->wanted.text);
	else
		each_name(visit, directory, owner, visit_entry);
}

static void visit_if_store(struct visit *visit, int state, const char *unused, const char *name)
{
	id_t uid;

	(void)unused;
	if (strncmp(name, STORE_PREFIX, strlen(STORE_PREFIX)) != 0)
		return;
	const char *owner = name + strlen(STORE_PREFIX);
	const struct passwd *user = parse_id(owner, &uid) ? getpwuid(uid) : NULL;
	AUTO_CLOSE int directory =
		openat(state, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	if (directory < 0)
		visit->code = refuse(EXIT_OTHER, "cannot open the store %s: %m", name);
	else
		visit_store(visit, directory, user ? user->pw_name : owner);
}

/* owner is the user or the profile that the caller stands for, or NULL for every store. */
static bool visit_stores(struct visit *visit, const struct caller *caller, const char *owner,
                         struct error *error)
{
	const char *path = visit->store.directory;

	if (!become_decorator(caller, error))
		return false;
	AUTO(config_s) config = policy_read(caller, NULL, NULL, error);
	if (!config)
		return false;
	store_prepare(&visit->store, caller, config);
	AUTO_CLOSE int state = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (state < 0 && errno == ENOENT)
		return true;
	if (state < 0)
		return fail(error, TLSSEP_STATUS_CONFIG, "cannot open %s: %m", path);
	if (!owner) {
		each_name(visit, state, "anyone", visit_if_store);
		return true;
	}
	AUTO_CLOSE int directory = store_open(&visit->store, false, error);
	if (directory >= 0)
		visit_store(visit, directory, owner);
	return directory >= 0 || errno == ENOENT;
}

/* Port 0, which stands for a socket that has none, is the one that host_parse() refuses. */
static bool name_entry(struct visit *visit, struct error *error)
{
	const char *port = strrchr(visit->target, ':') ?: "";
	bool portless = strcmp(port, ":0") == 0;
	char text[4 * TLSSEP_MAX_NAME_SIZE];
	struct host host;

	snprintf(text, sizeof text, "%.*s", (int)strlen(visit->target) - (portless ? 2 : 0),
	         visit->target);
	if (!host_parse(text, &host, error))
		return false;
	visit->wanted = store_entry_name(host.name, host.port);
	if (!host.port && !portless)
		return fail(error, TLSSEP_STATUS_INVALID, "no port was given for %s", host.name);
	return true;
}

enum exit_code run_pins(int argc, char **argv)
{
	static const struct option known[] = {
		{ "json", no_argument, NULL, 'j' },
		{ "profile", required_argument, NULL, 'p' },
		{ "user", required_argument, NULL, 'u' },
		{ "help", no_argument, NULL, 'h' },
		{ 0 },
	};
	struct caller caller = usual_caller();
	struct visit visit = { 0 };
	const char *user = NULL;
	struct error error;

	for (;;) {
		int option = next_option(argc, argv, known);

		if (option == -1)
			break;
		if (option == 'j')
			visit.json = true;
		else if (option == 'u')
			user = text_argument();
		else
			caller.bound_profile = text_argument();
	}
	const char *action = optind < argc ? argv[optind] : "";
	visit.forget = strcmp(action, "forget") == 0;
	bool takes_target = visit.forget || strcmp(action, "show") == 0;
	if (takes_target)
		optind++;
	else if (strcmp(action, "list") != 0)
		optind = argc; /* so that only_argument() refuses */
	const char *last = only_argument(argc, argv);
	visit.target = takes_target ? last : NULL;

	if (user && caller.bound_profile)
		return refuse(EXIT_USAGE, "a store is a user's or a profile's, not both");
	if (user) {
		const struct passwd *account = find_user(user, &error);

		if (!account)
			return refuse_with(&error);
		caller.uid = account->pw_uid;
	}
	if (visit.target && !name_entry(&visit, &error))
		return refuse_with(&error);
	if (!visit_stores(&visit, &caller, user ?: caller.bound_profile, &error))
		return refuse_with(&error);
	if (visit.json)
		puts(visit.printed > 0 ? "]}" : "{\"pins\": []}");
	if (visit.target && visit.found == 0 && visit.code == EXIT_OK)
		return refuse(EXIT_OTHER, "no key is stored for %s", visit.target);
	return visit.code;
}
