/* From libconfig's tree to a struct config, refusing all that is unknown or contradictory. */
#include "decorator/policy/config.h"

#include "channel/host.h"

#include <libconfig.h>
#include <stdalign.h>
#include <stdio.h>
#include <string.h>

struct allocation {
	struct allocation *next;
	alignas(max_align_t) char data[];
};

struct parser {
	struct config *config;
	const char *file;
	struct error *error;
};

/* What one group of settings says. Some of it takes its meaning only beside the rest. */
struct level {
	struct stanza stanza;
	struct identity plain[ROLE_COUNT];
	const config_setting_t *identities[ROLE_COUNT], *programs;
	struct strings users, groups;
	unsigned methods, enough;
	bool require_isolation;
	const char *log_socket;
};

enum where { IN_TOP = 1, IN_STANZA = 2, IN_DROP_IN = 4, IN_IDENTITY = 8 };

#define fault(parser, setting, format, ...) \
	fail_at((parser)->error, place_of(parser, setting), format, ##__VA_ARGS__)

static struct place place_of(const struct parser *parser, const config_setting_t *setting)
{
	return (struct place){ parser->file, config_setting_source_line(setting) };
}

/* Zeroed memory that lives as long as the config. */
static void *allocate(struct parser *parser, size_t size)
{
	struct allocation *block = calloc(1, sizeof *block + size);

	if (!block) {
		fail_memory(parser->error);
		return NULL;
	}
	block->next = parser->config->allocations;
	parser->config->allocations = block;
	return block->data;
}

static bool keep(struct parser *parser, const char *string, const char **ret)
{
	char *copy = allocate(parser, strlen(string) + 1);

	*ret = copy;
	return copy && memcpy(copy, string, strlen(string) + 1);
}

/* An item of a list goes by the list's name. */
static const char *name_of(const config_setting_t *setting)
{
	return config_setting_name(setting) ?: config_setting_name(config_setting_parent(setting));
}

/* The readers. Each takes one setting and stores its value, of the type that it names, at ret. */
typedef bool reader(struct parser *parser, const config_setting_t *setting, void *ret);

static bool read_string(struct parser *parser, const config_setting_t *setting, void *ret)
{
	const char *value = config_setting_get_string(setting);

	if (!value)
		return fault(parser, setting, "%s takes text in double quotes", name_of(setting));
	if (!*value || *value == ' ' || value[strlen(value) - 1] == ' ')
		return fault(parser, setting,
		             "a value of %s is empty, or begins or ends with a space",
		             name_of(setting));
	return keep(parser, value, ret);
}

static bool read_path(struct parser *parser, const config_setting_t *setting, void *ret)
{
	return read_string(parser, setting, ret) &&
	       (**(const char **)ret == '/' ||
	        fault(parser, setting, "%s must be an absolute path", name_of(setting)));
}

static bool read_anchor(struct parser *parser, const config_setting_t *setting, void *ret)
{
	const char *value = config_setting_get_string(setting);

	if (!value || strcmp(value, SYSTEM_TRUST) != 0)
		return read_path(parser, setting, ret);
	if (strcmp(name_of(setting), "client_capath") == 0)
		return fault(
			parser, setting,
			"client_capath cannot be \"system\": public CAs do not vouch for clients");
	return keep(parser, value, ret);
}

static bool read_host(struct parser *parser, const config_setting_t *setting, void *ret)
{
	const char *value;
	struct host host;
	char plain[sizeof "*." + sizeof host.name];

	if (!read_string(parser, setting, &value))
		return false;
	int prefix = strncmp(value, "*.", 2) == 0 ? 2 : 0;
	if (!host_parse(value + prefix, &host, parser->error))
		return fault(parser, setting, "%s", parser->error->text);
	if (host.port || host.zone[0] || (prefix && host.address_size))
		return fault(parser, setting,
		             "%s takes no port, no zone, and no wildcard on an address",
		             name_of(setting));
	(void)snprintf(plain, sizeof plain, "%.*s%s", prefix, value, host.name);
	return keep(parser, plain, ret);
}

static bool read_bool(struct parser *parser, const config_setting_t *setting, void *ret)
{
	*(bool *)ret = config_setting_get_bool(setting);
	return config_setting_type(setting) == CONFIG_TYPE_BOOL ||
	       fault(parser, setting, "%s takes true or false, without quotes", name_of(setting));
}

static bool read_count(struct parser *parser, const config_setting_t *setting, void *ret)
{
	if (config_setting_type(setting) != CONFIG_TYPE_INT || config_setting_get_int(setting) < 1)
		return fault(parser, setting, "%s takes a whole number from 1 up, without quotes",
		             name_of(setting));
	*(unsigned *)ret = (unsigned)config_setting_get_int(setting);
	return true;
}

static bool read_version(struct parser *parser, const config_setting_t *setting, void *ret)
{
	const char *value = config_setting_get_string(setting) ?: "";

	value += strncmp(value, "TLSv", 4) == 0 ? 4 : 0;
	if (strcmp(value, "1.2") != 0 && strcmp(value, "1.3") != 0)
		return fault(parser, setting, "min_version takes \"1.2\" or \"1.3\", in quotes");
	*(unsigned *)ret = value[2] == '2' ? 0x0303 : 0x0304;
	return true;
}

static int compare_strings(const void *a, const void *b)
{
	return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static bool check_distinct(struct parser *parser, const config_setting_t *setting,
                           const struct strings *list)
{
	if (list->count < 2)
		return true;
	AUTO_FREE const char **sorted = calloc(list->count, sizeof *sorted);
	if (!sorted)
		return fail_memory(parser->error);
	memcpy(sorted, list->item, list->count * sizeof *sorted);
	qsort(sorted, list->count, sizeof *sorted, compare_strings);
	for (size_t i = 1; i < list->count; i++)
		if (strcmp(sorted[i - 1], sorted[i]) == 0)
			return fault(parser, setting, "%s lists \"%s\" twice", name_of(setting),
			             sorted[i]);
	return true;
}

static bool check_length(struct parser *parser, const config_setting_t *setting, size_t length)
{
	return length <= CONFIG_MAX_ENTRIES || fault(parser, setting, "%s has more than %d entries",
	                                             name_of(setting), CONFIG_MAX_ENTRIES);
}

/* Takes a list, an array, or one value that stands for a list of one. */
static bool read_list(struct parser *parser, const config_setting_t *setting, reader *read_item,
                      bool may_be_empty, struct strings *ret)
{
	bool several = config_setting_is_list(setting) || config_setting_is_array(setting);
	size_t count = several ? (size_t)config_setting_length(setting) : 1;

	if (count == 0 && !may_be_empty)
		return fault(parser, setting, "%s must not be empty", name_of(setting));
	if (!check_length(parser, setting, count))
		return false;
	*ret = (struct strings){ allocate(parser, count * sizeof *ret->item), count,
		                 place_of(parser, setting) };
	if (!ret->item)
		return false;
	for (unsigned i = 0; i < count; i++)
		if (!read_item(parser, several ? config_setting_get_elem(setting, i) : setting,
		               &ret->item[i]))
			return false;
	return check_distinct(parser, setting, ret);
}

static bool read_strings(struct parser *parser, const config_setting_t *setting, void *ret)
{
	return read_list(parser, setting, read_string, false, ret);
}

static bool read_accounts(struct parser *parser, const config_setting_t *setting, void *ret)
{
	return read_list(parser, setting, read_string, true, ret);
}

static bool read_anchors(struct parser *parser, const config_setting_t *setting, void *ret)
{
	return read_list(parser, setting, read_anchor, false, ret);
}

static bool read_hosts(struct parser *parser, const config_setting_t *setting, void *ret)
{
	return read_list(parser, setting, read_host, false, ret);
}

static bool read_methods(struct parser *parser, const config_setting_t *setting, void *ret)
{
	struct strings names;

	if (!read_strings(parser, setting, &names))
		return false;
	for (size_t i = 0; i < names.count; i++) {
		enum method method = method_named(names.item[i]);

		if (method == METHOD_COUNT)
			return fault(parser, setting, "unknown verification method \"%s\"",
			             names.item[i]);
		*(unsigned *)ret |= METHOD(method);
	}
	return true;
}

/* Only checks the shape: the groups are read once their level is complete. */
static bool read_groups(struct parser *parser, const config_setting_t *setting, void *ret)
{
	bool fits = config_setting_is_list(setting);

	for (int i = 0; fits && i < config_setting_length(setting); i++)
		fits = config_setting_is_group(config_setting_get_elem(setting, (unsigned)i));
	if (!fits)
		return fault(parser, setting, "%s takes a list of groups: ( { ... }, { ... } )",
		             name_of(setting));
	*(const config_setting_t **)ret = setting;
	return check_length(parser, setting, (size_t)config_setting_length(setting));
}

#define AT(field) offsetof(struct level, field)
#define IN_BOTH (IN_TOP | IN_STANZA)

/* An entry of an identities list is read as a level, into its plain server identity. */
static const struct setting {
	const char *name;
	unsigned where;
	reader *read;
	size_t offset;
} settings[] = {
	{ "path", IN_STANZA, read_path, AT(stanza.path) },
	{ "profile", IN_STANZA, read_string, AT(stanza.profile) },
	{ "host", IN_STANZA, read_host, AT(stanza.host) },
	{ "verification", IN_BOTH, read_methods, AT(methods) },
	{ "enough", IN_BOTH, read_count, AT(enough) },
	{ "capath", IN_BOTH, read_anchors, AT(stanza.capath) },
	{ "client_capath", IN_BOTH, read_anchors, AT(stanza.client_capath) },
	{ "require_client_cert", IN_BOTH, read_bool, AT(stanza.require_client_cert) },
	{ "min_version", IN_BOTH, read_version, AT(stanza.min_version) },
	{ "ciphers", IN_BOTH, read_strings, AT(stanza.ciphers) },
	{ "key_exchange", IN_BOTH, read_strings, AT(stanza.key_exchange) },
	{ "certpath", IN_BOTH | IN_IDENTITY, read_path, AT(plain[ROLE_SERVER].certpath) },
	{ "privkeypath", IN_BOTH | IN_IDENTITY, read_path, AT(plain[ROLE_SERVER].privkeypath) },
	{ "name", IN_IDENTITY, read_string, AT(plain[ROLE_SERVER].name) },
	{ "hosts", IN_IDENTITY, read_hosts, AT(plain[ROLE_SERVER].hosts) },
	{ "client_certpath", IN_BOTH, read_path, AT(plain[ROLE_CLIENT].certpath) },
	{ "client_privkeypath", IN_BOTH, read_path, AT(plain[ROLE_CLIENT].privkeypath) },
	{ "identities", IN_BOTH, read_groups, AT(identities[ROLE_SERVER]) },
	{ "client_identities", IN_BOTH, read_groups, AT(identities[ROLE_CLIENT]) },
	{ "users", IN_BOTH, read_accounts, AT(users) },
	{ "groups", IN_BOTH, read_accounts, AT(groups) },
	{ "programs", IN_TOP | IN_DROP_IN, read_groups, AT(programs) },
	{ "require_isolation", IN_TOP, read_bool, AT(require_isolation) },
	{ "log_socket", IN_TOP, read_path, AT(log_socket) },
};

static const char *describe(enum where where)
{
	if (where == IN_TOP)
		return "at the top level";
	if (where == IN_STANZA)
		return "in a stanza";
	return where == IN_IDENTITY ? "in an identity"
	                            : "at the top of a drop-in, which holds only programs";
}

static bool read_level(struct parser *parser, const config_setting_t *group, enum where where,
                       struct level *level)
{
	for (int i = 0; i < config_setting_length(group); i++) {
		const config_setting_t *member = config_setting_get_elem(group, (unsigned)i);
		const struct setting *known = settings;

		while (known < settings + COUNT(settings) &&
		       strcmp(known->name, name_of(member)) != 0)
			known++;
		if (known == settings + COUNT(settings))
			return fault(parser, member, "unknown setting \"%.40s\"", name_of(member));
		if (!(known->where & where))
			return fault(parser, member, "%s is not allowed %s", known->name,
			             describe(where));
		if (!known->read(parser, member, (char *)level + known->offset))
			return false;
	}
	return true;
}

static bool check_pair(struct parser *parser, const config_setting_t *group, const char *prefix,
                       const struct identity *identity)
{
	char name[sizeof "client_privkeypath"];

	if (identity->certpath && identity->privkeypath)
		return true;
	(void)snprintf(name, sizeof name, "%s%s", prefix,
	               identity->certpath ? "certpath" : "privkeypath");
	return fault(parser, config_setting_get_member(group, name) ?: group,
	             "an identity needs both %scertpath and %sprivkeypath", prefix, prefix);
}

/* Replaces the inherited keyring if this level names any identity for the role. */
static bool settle_keyring(struct parser *parser, const config_setting_t *group,
                           struct level *level, enum role role, bool *ret_named)
{
	const config_setting_t *list = level->identities[role];
	const struct identity *plain = &level->plain[role];
	bool has_plain = plain->certpath || plain->privkeypath;
	size_t listed = list ? (size_t)config_setting_length(list) : 0;

	if (!has_plain && !list)
		return true;
	*ret_named = true;
	struct keyring *keyring = &level->stanza.keyring[role];
	*keyring = (struct keyring){
		.item = allocate(parser, (listed + 1) * sizeof *keyring->item),
		.users = level->users,
		.groups = level->groups,
		.profile = level->stanza.profile,
	};
	if (!keyring->item)
		return false;
	if (has_plain) {
		if (!check_pair(parser, group, role == ROLE_CLIENT ? "client_" : "", plain))
			return false;
		keyring->item[keyring->count++] = *plain;
	}
	for (unsigned i = 0; i < listed; i++) {
		const config_setting_t *entry = config_setting_get_elem(list, i);
		struct level inner = { .methods = 0 };

		if (!read_level(parser, entry, IN_IDENTITY, &inner) ||
		    !check_pair(parser, entry, "", &inner.plain[ROLE_SERVER]))
			return false;
		keyring->item[keyring->count++] = inner.plain[ROLE_SERVER];
	}
	return true;
}

static bool settle_quorum(struct parser *parser, const config_setting_t *group, struct level *level)
{
	struct quorum *quorum = &level->stanza.quorum;

	if (level->methods)
		*quorum = (struct quorum){ level->methods, method_count(level->methods) };
	if (level->enough > method_count(quorum->methods))
		return fault(parser, config_setting_get_member(group, "enough"),
		             "enough is %u, but verification lists only %u", level->enough,
		             method_count(quorum->methods));
	quorum->enough = level->enough ?: quorum->enough;
	return true;
}

static bool read_stanza(struct parser *parser, const config_setting_t *group, enum where where,
                        struct level *level)
{
	const struct stanza *stanza = &level->stanza;
	bool has_keys = false;

	level->stanza = parser->config->top;
	level->stanza.place = place_of(parser, group);
	if (!read_level(parser, group, where, level) || !settle_quorum(parser, group, level) ||
	    !settle_keyring(parser, group, level, ROLE_SERVER, &has_keys) ||
	    !settle_keyring(parser, group, level, ROLE_CLIENT, &has_keys))
		return false;
	if (stanza->require_client_cert && stanza->client_capath.count == 0 && where == IN_STANZA)
		return fault(parser, group, "require_client_cert needs client_capath");
	if (where != IN_STANZA)
		return true;
	if (!stanza->path && !stanza->profile && !stanza->host)
		return fault(parser, group, "a stanza needs a selector: path, profile or host");
	if (!has_keys && (level->users.count || level->groups.count))
		return fail_at(parser->error,
		               level->users.count ? level->users.place : level->groups.place,
		               "users and groups grant the keys named beside them, and this stanza "
		               "names none");
	return true;
}

static bool read_file(struct parser *parser, const config_setting_t *root, bool drop_in)
{
	struct config *config = parser->config;
	struct level top = { .log_socket = config->log_socket };

	if (!read_stanza(parser, root, drop_in ? IN_DROP_IN : IN_TOP, &top))
		return false;
	if (!drop_in) {
		config->top = top.stanza;
		config->require_isolation = top.require_isolation;
		config->log_socket = top.log_socket;
	}
	size_t count = top.programs ? (size_t)config_setting_length(top.programs) : 0;
	if (count == 0)
		return true;
	if (!check_length(parser, top.programs, config->stanza_count + count))
		return false;

	struct stanza *grown =
		reallocarray(config->stanzas, config->stanza_count + count, sizeof *grown);
	if (!grown)
		return fail_memory(parser->error);
	config->stanzas = grown;
	for (unsigned i = 0; i < count; i++) {
		struct level level = { .methods = 0 };

		if (!read_stanza(parser, config_setting_get_elem(top.programs, i), IN_STANZA,
		                 &level))
			return false;
		grown[config->stanza_count++] = level.stanza;
	}
	return true;
}

bool config_add(struct config *config, const char *file, const char *text, size_t size,
                bool drop_in, struct error *error)
{
	struct parser parser = { .config = config, .error = error };
	AUTO_FREE char *prepared = config_prepare(file, text, size, error);
	__attribute__((cleanup(config_destroy))) config_t tree;

	config_init(&tree);
	if (!prepared || !keep(&parser, file, &parser.file))
		return false;
	if (!config_read_string(&tree, prepared))
		return fail(error, TLSSEP_STATUS_CONFIG, "%s:%d: %s", file,
		            config_error_line(&tree), config_error_text(&tree));
	return read_file(&parser, config_root_setting(&tree), drop_in);
}

static int compare_selectors(const struct stanza *a, const struct stanza *b)
{
	return strcmp(a->host ?: "", b->host ?: "")       ?:
	       strcmp(a->profile ?: "", b->profile ?: "") ?:
	                                                    strcmp(a->path ?: "", b->path ?: "");
}

static int compare_stanzas(const void *first, const void *second)
{
	const struct stanza *a = first, *b = second;

	return compare_selectors(a, b)            ?:
	       strcmp(a->place.file, b->place.file) ?:
	                                              (int)a->place.line - (int)b->place.line;
}

bool config_finish(struct config *config, struct error *error)
{
	if (config->stanza_count > 1)
		qsort(config->stanzas, config->stanza_count, sizeof *config->stanzas,
		      compare_stanzas);
	for (size_t i = 1; i < config->stanza_count; i++) {
		const struct stanza *stanza = &config->stanzas[i], *before = stanza - 1;

		if (compare_selectors(before, stanza) == 0)
			return fail_at(error, stanza->place,
			               "this stanza has the same selectors as the one at %s:%u",
			               before->place.file, before->place.line);
	}
	return true;
}

struct config *config_new(void)
{
	static const char *system_trust[] = { SYSTEM_TRUST };
	struct config *config = calloc(1, sizeof *config);

	if (config) {
		config->top.place.file = "the default policy";
		config->top.quorum = (struct quorum){ METHOD(METHOD_CA), 1 };
		config->top.capath = (struct strings){ .item = system_trust, .count = 1 };
		config->log_socket = "/dev/log";
	}
	return config;
}

void config_free(struct config *config)
{
	if (!config)
		return;
	for (struct allocation *block = config->allocations, *next; block; block = next) {
		next = block->next;
		free(block);
	}
	free(config->stanzas);
	free(config);
}
