/* The table of settings, and the rules by which they combine. All that is unknown is refused. */
#include "decorator/policy/stanza.h"

#include "decorator/policy/select.h"
#include "paths.h"

#include <stdio.h>
#include <string.h>

/* The values of one group of settings. Those outside the stanza are combined into it afterwards. */
struct level {
	struct stanza stanza;
	struct identity plain[ROLE_COUNT];
	const config_setting_t *identities[ROLE_COUNT], *programs;
	struct strings users, groups;
	bool signing;
	struct quorum quorum;
	struct strings pins;
	struct globals globals;
};

/* Where a setting may stand, what it is for, and its shape. */
enum where {
	IN_TOP = 1,
	IN_STANZA = 2,
	IN_DROP_IN = 4,
	IN_IDENTITY = 8,
	FOR_SERVERS = 16,
	SELECTOR = 32,
	LIST = 64,          /* Its reader is for one item, and its field is a struct strings. */
	LIST_OR_NONE = 128, /* The same, and it may be empty. */
};

#define AT(field) offsetof(struct level, field)
#define IN_BOTH (IN_TOP | IN_STANZA)

/* An entry of an identities list is read as a level, into its plain server identity. */
static const struct setting {
	const char *name;
	unsigned where;
	reader *read;
	size_t offset;
} settings[] = {
	{ "path", IN_STANZA | SELECTOR, read_path, AT(stanza.path) },
	{ "profile", IN_STANZA | SELECTOR, read_string, AT(stanza.profile) },
	{ "host", IN_STANZA | SELECTOR, read_host, AT(stanza.host) },
	{ "user", IN_STANZA | SELECTOR, read_string, AT(stanza.user) },
	{ "verification", IN_BOTH, read_methods, AT(quorum.methods) },
	{ "enough", IN_BOTH, read_count, AT(quorum.enough) },
	{ "required", IN_BOTH, read_methods, AT(quorum.required) },
	{ "pins", IN_BOTH | LIST, read_pin, AT(pins) },
	{ "crlpath", IN_BOTH | LIST_OR_NONE, read_path, AT(stanza.crlpath) },
	{ "client_crlpath", IN_BOTH | FOR_SERVERS | LIST_OR_NONE, read_path,
	  AT(stanza.client_crlpath) },
	{ "debug", IN_BOTH, read_bool, AT(stanza.debug) },
	{ "log_peers", IN_BOTH, read_bool, AT(stanza.log_peers) },
	{ "stall_timeout", IN_BOTH, read_count, AT(stanza.stall_timeout) },
	{ "exempt_from_run", IN_STANZA, read_bool, AT(stanza.exempt_from_run) },
	{ "capath", IN_BOTH | LIST, read_anchor, AT(stanza.capath) },
	{ "client_capath", IN_BOTH | FOR_SERVERS | LIST, read_anchor, AT(stanza.client_capath) },
	{ "require_client_cert", IN_BOTH | FOR_SERVERS, read_bool, AT(stanza.require_client_cert) },
	{ "min_version", IN_BOTH, read_version, AT(stanza.min_version) },
	{ "ciphers", IN_BOTH | LIST, read_string, AT(stanza.ciphers) },
	{ "key_exchange", IN_BOTH | LIST, read_string, AT(stanza.key_exchange) },
	{ "certpath", IN_BOTH | IN_IDENTITY | FOR_SERVERS, read_path,
	  AT(plain[ROLE_SERVER].certpath) },
	{ "privkeypath", IN_BOTH | IN_IDENTITY | FOR_SERVERS, read_key_path,
	  AT(plain[ROLE_SERVER].privkeypath) },
	{ "ocsppath", IN_BOTH | IN_IDENTITY | FOR_SERVERS, read_path,
	  AT(plain[ROLE_SERVER].ocsppath) },
	{ "pinpath", IN_BOTH | IN_IDENTITY | FOR_SERVERS, read_path,
	  AT(plain[ROLE_SERVER].pinpath) },
	{ "name", IN_IDENTITY, read_string, AT(plain[ROLE_SERVER].name) },
	{ "hosts", IN_IDENTITY | LIST, read_host, AT(plain[ROLE_SERVER].hosts) },
	{ "client_certpath", IN_BOTH, read_path, AT(plain[ROLE_CLIENT].certpath) },
	{ "client_privkeypath", IN_BOTH, read_key_path, AT(plain[ROLE_CLIENT].privkeypath) },
	{ "client_pinpath", IN_BOTH, read_path, AT(plain[ROLE_CLIENT].pinpath) },
	{ "identities", IN_BOTH | FOR_SERVERS, read_groups, AT(identities[ROLE_SERVER]) },
	{ "client_identities", IN_BOTH, read_groups, AT(identities[ROLE_CLIENT]) },
	{ "users", IN_BOTH | LIST_OR_NONE, read_string, AT(users) },
	{ "groups", IN_BOTH | LIST_OR_NONE, read_string, AT(groups) },
	{ "signing", IN_BOTH | IN_IDENTITY, read_bool, AT(signing) },
	{ "root_becomes", IN_STANZA | FOR_SERVERS, read_string, AT(stanza.root_becomes) },
	{ "programs", IN_TOP | IN_DROP_IN, read_groups, AT(programs) },
	{ "require_isolation", IN_TOP, read_bool, AT(globals.require_isolation) },
	{ "log_socket", IN_TOP, read_path, AT(globals.log_socket) },
	{ "state_directory", IN_TOP, read_path, AT(globals.state_directory) },
	{ "dane_resolvers", IN_TOP | LIST, read_resolver, AT(globals.dane_resolvers) },
	{ "dane_anchors", IN_TOP, read_path, AT(globals.dane_anchors) },
	{ "provider_config", IN_TOP, read_path, AT(globals.provider_config) },
	{ "devices", IN_TOP | LIST_OR_NONE, read_path, AT(globals.devices) },
};

static const char *describe(enum where where)
{
	if (where == IN_TOP)
		return "at the top level";
	if (where == IN_STANZA)
		return "in a stanza";
	if (where == IN_IDENTITY)
		return "in an identity";
	return "at the top of a drop-in, which holds only programs";
}

static const struct setting *find_setting(const char *name)
{
	for (size_t i = 0; i < COUNT(settings); i++)
		if (strcmp(settings[i].name, name) == 0)
			return &settings[i];
	return NULL;
}

static bool read_value(struct parser *parser, const config_setting_t *member,
                       const struct setting *known, struct level *level)
{
	void *field = (char *)level + known->offset;

	if (known->where & (LIST | LIST_OR_NONE))
		return read_list(parser, member, known->read, known->where & LIST_OR_NONE, field);
	return known->read(parser, member, field);
}

static bool read_values(struct parser *parser, const config_setting_t *group, enum where where,
                        struct level *level)
{
	for (int i = 0; i < config_setting_length(group); i++) {
		const config_setting_t *member = config_setting_get_elem(group, (unsigned)i);
		const struct setting *known = find_setting(name_of(member));

		if (!known)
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
		if (!read_value(parser, member, known, level))
			return false;
	}
	return true;
}

/* Blames the setting of that name if the group has it, and otherwise the group. */
#define fault_in(parser, group, name, format, ...) \
	fault(parser, config_setting_get_member(group, name) ?: (group), format, ##__VA_ARGS__)

static bool add_identity(struct parser *parser, const config_setting_t *group, const char *prefix,
                         const struct identity *identity, bool signing, struct keyring *keyring)
{
	if (!identity->certpath || !identity->privkeypath) {
		char name[sizeof "client_privkeypath"];

		(void)snprintf(name, sizeof name, "%s%s", prefix,
		               identity->certpath ? "certpath" : "privkeypath");
		return fault_in(parser, group, name,
		                "an identity needs both %scertpath and %sprivkeypath", prefix,
		                prefix);
	}
	if (identity->pinpath && !is_in_hardware(identity))
		return fault(parser, group, "%spinpath is for a hardware key, whose path is a URI",
		             prefix);
	keyring->item[keyring->count] = *identity;
	keyring->item[keyring->count].policy_file = parser->file;
	keyring->item[keyring->count].signing = signing;
	keyring->count++;
	return true;
}

static bool has_plain_identity(const struct level *level, enum role role)
{
	const struct identity *plain = &level->plain[role];

	return plain->certpath || plain->privkeypath || plain->ocsppath || plain->pinpath;
}

static bool names_identities(const struct level *level, enum role role)
{
	return has_plain_identity(level, role) || level->identities[role];
}

/* Replaces the inherited keyring if this level names any identity for the role. */
static bool settle_keyring(struct parser *parser, const config_setting_t *group,
                           struct level *level, enum role role)
{
	const config_setting_t *list = level->identities[role];
	const char *prefix = role == ROLE_CLIENT ? "client_" : "";
	size_t listed = list ? (size_t)config_setting_length(list) : 0;
	struct keyring *keyring = &level->stanza.keyring[role];

	if (!names_identities(level, role))
		return true;
	*keyring = (struct keyring){
		.item = allocate(parser, (listed + 1) * sizeof *keyring->item),
		.users = level->users,
		.groups = level->groups,
		.profile = level->stanza.profile,
	};
	if (!keyring->item)
		return false;
	if (has_plain_identity(level, role) &&
	    !add_identity(parser, group, prefix, &level->plain[role], level->signing, keyring))
		return false;
	for (unsigned i = 0; i < listed; i++) {
		const config_setting_t *entry = config_setting_get_elem(list, i);
		struct level inner = { .signing = level->signing };

		if (!read_values(parser, entry, IN_IDENTITY, &inner) ||
		    !add_identity(parser, entry, "", &inner.plain[ROLE_SERVER], inner.signing,
		                  keyring))
			return false;
	}

	struct label *room = allocate(parser, count_labels(keyring) * sizeof *room);
	if (!room)
		return false;
	index_keyring(keyring, room);
	return true;
}

static bool settle_quorum(struct parser *parser, const config_setting_t *group, struct level *level)
{
	const struct quorum *said = &level->quorum;
	struct quorum *quorum = &level->stanza.quorum;

	if (said->methods)
		*quorum = (struct quorum){ said->methods, method_count(said->methods), 0 };
	if (said->enough)
		quorum->enough = said->enough;
	if (said->required)
		quorum->required = said->required;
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

static bool read_level(struct parser *parser, const config_setting_t *group, enum where where,
                       struct level *level)
{
	level->stanza = parser->config->top;
	level->stanza.place = place_of(parser, group);
	return read_values(parser, group, where, level) && settle_quorum(parser, group, level) &&
	       settle_pins(parser, group, where, level) &&
	       settle_keyring(parser, group, level, ROLE_SERVER) &&
	       settle_keyring(parser, group, level, ROLE_CLIENT);
}

bool read_top(struct parser *parser, const config_setting_t *root, bool drop_in,
              const config_setting_t **ret_programs)
{
	struct config *config = parser->config;
	struct level top = { .globals = config->globals };

	if (!read_level(parser, root, drop_in ? IN_DROP_IN : IN_TOP, &top))
		return false;
	if (!drop_in) {
		config->top = top.stanza;
		config->globals = top.globals;
	}
	*ret_programs = top.programs;
	return true;
}

static bool has_selector(const struct stanza *stanza)
{
	return stanza->path || stanza->profile || stanza->host || stanza->user;
}

bool read_stanza(struct parser *parser, const config_setting_t *group, struct stanza *ret)
{
	struct level level = { .programs = NULL };
	const struct stanza *stanza = &level.stanza;

	if (!read_level(parser, group, IN_STANZA, &level))
		return false;
	if (stanza->require_client_cert && stanza->client_capath.count == 0)
		return fault(parser, group, "require_client_cert needs client_capath");
	if (!has_selector(stanza))
		return fault(parser, group,
		             "a stanza needs a selector: path, profile, host or user");
	if (stanza->exempt_from_run && (!stanza->path || stanza->host))
		return fault_in(
			parser, group, "exempt_from_run",
			"exempt_from_run needs a stanza that selects by path, and not by host");

	const struct strings *grant = level.users.count ? &level.users : &level.groups;
	bool names_keys =
		names_identities(&level, ROLE_SERVER) || names_identities(&level, ROLE_CLIENT);
	if (level.signing && (!names_keys || stanza->host))
		return fault_in(
			parser, group, "signing",
			"signing needs a stanza that names keys, and does not select by host");
	if (grant->count && !names_keys)
		return fail_at(parser->error, grant->place,
		               "users and groups grant the keys named beside them, and this stanza "
		               "names none");
	*ret = level.stanza;
	return true;
}

bool read_selectors(struct parser *parser, const config_setting_t *group, struct stanza *ret)
{
	struct level level = { .stanza.place = place_of(parser, group) };

	for (size_t i = 0; i < COUNT(settings); i++) {
		const struct setting *known = &settings[i];
		const config_setting_t *member = config_setting_get_member(group, known->name);

		if (member && known->where & SELECTOR && !read_value(parser, member, known, &level))
			return false;
	}
	*ret = level.stanza;
	return has_selector(ret);
}
