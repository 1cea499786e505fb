#include "cli/admin/identity-list.h"

#include "cli/admin/identity-files.h"
#include "cli/admin/read-policy.h"
#include "cli/admin/text.h"
#include "cli/json.h"

#include <glob.h>
#include <string.h>

#define PAIR_SUFFIX ".pem"

struct row {
	const struct identity *identity;
	const struct stanza *stanza; /* NULL if the policy does not name it */
	enum role role;

	char name[NAME_LENGTH_MAX + 1]; /* may be empty */
	struct date expires;            /* empty if the certificate cannot be read */
	struct error fault;             /* then says why */
};

struct listing_state {
	const struct caller *caller;
	bool json;
	size_t count;
	glob_t pairs; /* the installed ones, sorted */
	bool *is_named;
};

/* An installed pair goes by the name that it was added under. */
static void find_name(struct listing_state *state, struct row *row)
{
	const char *path = row->identity->certpath;
	char **pair = NULL;

	if (state->pairs.gl_pathc > 0)
		pair = bsearch(&path, state->pairs.gl_pathv, state->pairs.gl_pathc, sizeof *pair,
		               compare_strings);
	if (!pair) {
		snprintf(row->name, sizeof row->name, "%s", row->identity->name ?: "");
		return;
	}
	state->is_named[pair - state->pairs.gl_pathv] = true;
	snprintf(row->name, sizeof row->name, "%.*s",
	         (int)(strlen(basename(path)) - strlen(PAIR_SUFFIX)), basename(path));
}

static void find_expiry(const struct caller *caller, struct row *row)
{
	AUTO_FILE file = { 0 };

	if (!file_read(caller, row->identity->certpath, FILE_PUBLIC, &file, &row->fault))
		return;
	AUTO(certificates) chain = decode_certificates(&file, &row->fault);
	if (chain)
		row->expires =
			date_of(certificate_time(X509_get0_notAfter(sk_X509_value(chain, 0))));
}

static const char *role_of(const struct row *row)
{
	if (!row->stanza)
		return "unused";
	return row->role == ROLE_SERVER ? "server" : "client";
}

static void print_json_list(const char *before, const struct strings *list)
{
	printf("%s[", before);
	for (size_t i = 0; i < list->count; i++)
		print_json_string(i > 0 ? ", " : "", list->item[i]);
	putchar(']');
}

static void print_json_row(const struct row *row, const struct stanza *stanza)
{
	bool is_read = row->expires.text[0];

	print_json_string("{\"name\": ", row->name[0] ? row->name : NULL);
	print_json_string(", \"role\": ", role_of(row));
	print_json_string(", \"certificate\": ", row->identity->certpath);
	print_json_string(", \"expires\": ", is_read ? row->expires.text : NULL);
	print_json_string(", \"fault\": ", is_read ? NULL : row->fault.text);
	print_json_string(", \"file\": ", row->identity->policy_file);
	print_json_string(", \"path\": ", stanza->path);
	print_json_string(", \"profile\": ", stanza->profile);
	print_json_string(", \"user\": ", stanza->user);
	print_json_string(", \"host\": ", stanza->host);
	print_json_list(", \"sites\": ", &row->identity->hosts);
	print_json_list(", \"users\": ", &stanza->keyring[row->role].users);
	print_json_list(", \"groups\": ", &stanza->keyring[row->role].groups);
	putchar('}');
}

static void print_field(const char *label, const char *value)
{
	struct error escaped;

	if (!value)
		return;
	error_set(&escaped, TLSSEP_STATUS_OK, "%s", value);
	printf("  %-13s%s\n", label, escaped.text);
}

static void print_fields(const char *label, const struct strings *values)
{
	for (size_t i = 0; i < values->count; i++)
		print_field(label, values->item[i]);
}

static void print_text_row(const struct row *row, const struct stanza *stanza)
{
	struct error name;

	error_set(&name, TLSSEP_STATUS_OK, "%s", row->name[0] ? row->name : "(no name)");
	if (row->expires.text[0])
		printf("%s: %s, valid until %s\n", name.text, role_of(row), row->expires.text);
	else
		printf("%s: %s, %s\n", name.text, role_of(row), row->fault.text);
	print_field("certificate", row->identity->certpath);
	print_field("named in", row->identity->policy_file);
	print_field("for program", stanza->path);
	print_field("for profile", stanza->profile);
	print_field("for user", stanza->user);
	print_field("for host", stanza->host);
	print_fields("for site", &row->identity->hosts);
	print_fields("granted to", &stanza->keyring[row->role].users);
	print_fields("and to group", &stanza->keyring[row->role].groups);
}

static void list_one(struct listing_state *state, struct row row)
{
	static const struct stanza none;

	find_name(state, &row);
	find_expiry(state->caller, &row);
	if (state->json) {
		fputs(state->count > 0 ? ", " : "", stdout);
		print_json_row(&row, row.stanza ?: &none);
	} else {
		print_text_row(&row, row.stanza ?: &none);
	}
	state->count++;
}

static void list_stanza(struct listing_state *state, const struct config *config,
                        const struct stanza *stanza)
{
	for (enum role role = 0; role < ROLE_COUNT; role++) {
		const struct keyring *keyring = &stanza->keyring[role];

		if (!has_own_keyring(config, stanza, role))
			continue;
		for (size_t i = 0; i < keyring->count; i++)
			list_one(state, (struct row){ &keyring->item[i], stanza, .role = role });
	}
}

static enum exit_code list_all(struct listing_state *state, const struct config *config)
{
	enum exit_code code = EXIT_OK;

	for (size_t i = 0; i <= config->stanza_count; i++) {
		const struct stanza *stanza = config_level(config, i);

		if (stanza->fault)
			code = refuse_with(stanza->fault);
		else
			list_stanza(state, config, stanza);
	}
	for (size_t i = 0; i < state->pairs.gl_pathc; i++) {
		const struct identity unused = { .certpath = state->pairs.gl_pathv[i] };

		if (!state->is_named[i])
			list_one(state, (struct row){ .identity = &unused });
	}
	return code;
}

enum exit_code list_identities(const struct caller *caller, bool json)
{
	static struct listing_state state;
	struct error error;

	if (!become_decorator(caller, &error))
		return refuse_with(&error);
	AUTO(config_s) config = policy_read(caller, NULL, NULL, &error);
	if (!config)
		return refuse_with(&error);

	/* We set no locale, so glob() sorts as strcmp() does. */
	state = (struct listing_state){ .caller = caller, .json = json };
	if (!caller->config)
		glob(IDENTITIES "/*" PAIR_SUFFIX, 0, NULL, &state.pairs);
	state.is_named = calloc(state.pairs.gl_pathc + 1, sizeof *state.is_named);
	if (!state.is_named)
		return refuse(EXIT_OTHER, "out of memory");

	fputs(json ? "{\"identities\": [" : "", stdout);
	enum exit_code code = list_all(&state, config);
	fputs(json ? "]}\n" : "", stdout);
	return code;
}
