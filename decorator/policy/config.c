/* From libconfig's tree to a struct config, refusing all that is unknown or contradictory. */
#include "decorator/policy/values.h"

#include "paths.h"

#include <stdio.h>
#include <string.h>

/* What one group of settings says. Some of it takes its meaning only beside the rest. */
struct level {
	struct stanza stanza;
	struct identity plain[ROLE_COUNT];
	const config_setting_t *identities[ROLE_COUNT], *programs;
	struct strings users, groups;
	struct quorum quorum;
	struct strings pins;
	struct globals globals;
};

enum where { IN_TOP = 1, IN_STANZA = 2, IN_DROP_IN = 4, IN_IDENTITY = 8, FOR_SERVERS = 16 };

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
	{ "user", IN_STANZA, read_string, AT(stanza.user) },
	{ "verification", IN_BOTH, read_methods, AT(quorum.methods) },
	{ "enough", IN_BOTH, read_count, AT(quorum.enough) },
	{ "required", IN_BOTH, read_methods, AT(quorum.required) },
	{ "pins", IN_BOTH, read_pins, AT(pins) },
	{ "crlpath", IN_BOTH, read_paths, AT(stanza.crlpath) },
	{ "client_crlpath", IN_BOTH | FOR_SERVERS, read_paths, AT(stanza.client_crlpath) },
	{ "debug", IN_BOTH, read_bool, AT(stanza.debug) },
	{ "stall_timeout", IN_BOTH, read_count, AT(stanza.stall_timeout) },
	{ "exempt_from_run", IN_STANZA, read_bool, AT(stanza.exempt_from_run) },
	{ "capath", IN_BOTH, read_anchors, AT(stanza.capath) },
	{ "client_capath", IN_BOTH | FOR_SERVERS, read_anchors, AT(stanza.client_capath) },
	{ "require_client_cert", IN_BOTH | FOR_SERVERS, read_bool, AT(stanza.require_client_cert) },
	{ "min_version", IN_BOTH, read_version, AT(stanza.min_version) },
	{ "ciphers", IN_BOTH, read_strings, AT(stanza.ciphers) },
	{ "key_exchange", IN_BOTH, read_strings, AT(stanza.key_exchange) },
	{ "certpath", IN_BOTH | IN_IDENTITY | FOR_SERVERS, read_path,
	  AT(plain[ROLE_SERVER].certpath) },
	{ "privkeypath", IN_BOTH | IN_IDENTITY | FOR_SERVERS, read_key_path,
	  AT(plain[ROLE_SERVER].privkeypath) },
	{ "ocsppath", IN_BOTH | IN_IDENTITY | FOR_SERVERS, read_path,
	  AT(plain[ROLE_SERVER].ocsppath) },
	{ "pinpath", IN_BOTH | IN_IDENTITY | FOR_SERVERS, read_path,
	  AT(plain[ROLE_SERVER].pinpath) },
	{ "name", IN_IDENTITY, read_string, AT(plain[ROLE_SERVER].name) },
	{ "hosts", IN_IDENTITY, read_hosts, AT(plain[ROLE_SERVER].hosts) },
	{ "client_certpath", IN_BOTH, read_path, AT(plain[ROLE_CLIENT].certpath) },
	{ "client_privkeypath", IN_BOTH, read_key_path, AT(plain[ROLE_CLIENT].privkeypath) },
	{ "client_pinpath", IN_BOTH, read_path, AT(plain[ROLE_CLIENT].pinpath) },
	{ "identities", IN_BOTH | FOR_SERVERS, read_groups, AT(identities[ROLE_SERVER]) },
	{ "client_identities", IN_BOTH, read_groups, AT(identities[ROLE_CLIENT]) },
	{ "users", IN_BOTH, read_accounts, AT(users) },
	{ "groups", IN_BOTH, read_accounts, AT(groups) },
	{ "programs", IN_TOP | IN_DROP_IN, read_groups, AT(programs) },
	{ "require_isolation", IN_TOP, read_bool, AT(globals.require_isolation) },
	{ "log_socket", IN_TOP, read_path, AT(globals.log_socket) },
	{ "state_directory", IN_TOP, read_path, AT(globals.state_directory) },
	{ "dane_resolvers", IN_TOP, read_resolvers, AT(globals.dane_resolvers) },
	{ "dane_anchors", IN_TOP, read_path, AT(globals.dane_anchors) },
	{ "provider_config", IN_TOP, read_path, AT(globals.provider_config) },
	{ "devices", IN_TOP, read_paths, AT(globals.devices) },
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
		if (where == IN_STANZA && known->where & FOR_SERVERS &&
		    config_setting_get_member(group, "host"))
			return fault(
				parser, member,
				"%s is for servers, and host selects only outgoing connections",
				known->name);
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
		return !identity->pinpath || identity->privkeypath[0] != '/' ||
		       fault(parser, group, "%spinpath is for a hardware key, whose path is a URI",
		             prefix);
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
	bool has_plain = plain->certpath || plain->privkeypath || plain->ocsppath || plain->pinpath;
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
		struct level inner = { .programs = NULL };

		if (!read_level(parser, entry, IN_IDENTITY, &inner) ||
		    !check_pair(parser, entry, "", &inner.plain[ROLE_SERVER]))
			return false;
		keyring->item[keyring->count++] = inner.plain[ROLE_SERVER];
	}
	return true;
}

#define fault_in(parser, group, name, format, ...) \
	fault(parser, config_setting_get_member(group, name) ?: (group), format, ##__VA_ARGS__)

static bool settle_quorum(struct parser *parser, const config_setting_t *group, struct level *level)
{
	const struct quorum *said = &level->quorum;
	struct quorum *quorum = &level->stanza.quorum;

	if (said->methods)
		*quorum = (struct quorum){ said->methods, method_count(said->methods), 0 };
	quorum->enough = said->enough ?: quorum->enough;
	quorum->required = said->required ?: quorum->required;
	if (quorum->enough > method_count(quorum->methods))
		return fault_in(parser, group, "enough",
		                "enough is %u, but verification lists only %u", quorum->enough,
		                method_count(quorum->methods));
	if (quorum->required & ~quorum->methods)
		return fault_in(parser, group, "required",
		                "required names a method that verification does not list");
	if (quorum->methods & METHOD(METHOD_DANE) && !WITH_DANE)
		return fault_in(parser, group, "verification",
		                "this decorator was built without dane");
	return true;
}

static bool settle_pins(struct parser *parser, const config_setting_t *group, enum where where,
                        struct level *level)
{
	struct stanza *stanza = &level->stanza;

	if (level->pins.count && !(stanza->quorum.methods & METHOD(METHOD_PIN)))
		return fail_at(parser->error, level->pins.place,
		               "pins would be ignored, because verification does not list \"pin\"");
	if (level->pins.count)
		stanza->pins = level->pins;
	if (where == IN_STANZA && level->quorum.methods & METHOD(METHOD_PIN) && !stanza->pins.count)
		return fault_in(parser, group, "verification",
		                "verification lists \"pin\", but there are no pins");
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
	    !settle_pins(parser, group, where, level) ||
	    !settle_keyring(parser, group, level, ROLE_SERVER, &has_keys) ||
	    !settle_keyring(parser, group, level, ROLE_CLIENT, &has_keys))
		return false;
	if (stanza->require_client_cert && stanza->client_capath.count == 0 && where == IN_STANZA)
		return fault(parser, group, "require_client_cert needs client_capath");
	if (where != IN_STANZA)
		return true;
	if (!stanza->path && !stanza->profile && !stanza->host && !stanza->user)
		return fault(parser, group,
		             "a stanza needs a selector: path, profile, host or user");
	if (stanza->exempt_from_run && (!stanza->path || stanza->host))
		return fault_in(
			parser, group, "exempt_from_run",
			"exempt_from_run needs a stanza that selects by path, and not by host");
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
	struct level top = { .globals = config->globals };

	if (!read_stanza(parser, root, drop_in ? IN_DROP_IN : IN_TOP, &top))
		return false;
	if (!drop_in) {
		config->top = top.stanza;
		config->globals = top.globals;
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
		struct level level = { .programs = NULL };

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
	if (config_read_string(&tree, prepared))
		return read_file(&parser, config_root_setting(&tree), drop_in);

	/* libconfig puts a fault at the end of the text on the line after it. */
	int lines = 0;
	for (const char *c = prepared; *c; c++)
		lines += *c == '\n' && (c[1] || c == prepared || c[-1] != '\n');
	return fail(error, TLSSEP_STATUS_CONFIG, "%s:%d: %s", file,
	            MIN(config_error_line(&tree), lines), config_error_text(&tree));
}

static int compare_selectors(const struct stanza *a, const struct stanza *b)
{
	int order = strcmp(a->host ?: "", b->host ?: "");

	order = order ?: strcmp(a->profile ?: "", b->profile ?: "");
	order = order ?: strcmp(a->path ?: "", b->path ?: "");
	return order ?: strcmp(a->user ?: "", b->user ?: "");
}

static int compare_stanzas(const void *first, const void *second)
{
	const struct stanza *a = first, *b = second;
	int order = compare_selectors(a, b) ?: strcmp(a->place.file, b->place.file);

	return order ?: (int)a->place.line - (int)b->place.line;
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
		config->top.quorum = (struct quorum){ METHOD(METHOD_CA), 1, 0 };
		config->top.capath = (struct strings){ .item = system_trust, .count = 1 };
		config->top.stall_timeout = DEFAULT_STALL_TIMEOUT;
		config->globals.log_socket = "/dev/log";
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
