#include "cli/admin/drop-in.h"

#include "channel/host.h"
#include "cli/admin/account.h"
#include "cli/admin/read-policy.h"
#include "cli/admin/text.h"

#include <string.h>

/* The second line has a digest of the settings as they were written, which tells them from edits.
 */
#define HEADING "# Written by tlssep identity add. Renewals leave it as it is.\n"
#define RECORD "# Options, format 1: "
#define OPENING "programs = ({\n"
#define CLOSING "});\n"

/* The settings that the options decide, and a line with one of them as we write it. */
#define OURS \
	"(path|profile|host|(client_)?certpath|(client_)?privkeypath|users|groups|signing|root_" \
	"becomes)"
#define OUR_LINE "^    " OURS " = (true|" QUOTED "|" QUOTED_LIST ");\n$"

/* Outside a comment: one of our settings in another form, another group, or a long comment. */
#define BEYOND_US "^([^#]*[^#a-z_])?" OURS "[ \t]*[=:]|^[^#]*(\\{|/\\*)"

/* An installed drop-in, taken apart. */
struct parts {
	struct digest_text record;   /* empty if there is none */
	char *before, *ours, *after; /* the lines up to OPENING, our settings, and all the others */
	bool beyond_us;              /* so we cannot be sure which lines to replace */
};

static void parts_clear(struct parts *parts)
{
	free(parts->before);
	free(parts->ours);
	free(parts->after);
}

static bool take_apart(const struct file *file, struct parts *ret, struct error *error)
{
	AUTO_FREE char *line = malloc(file->size + 1);
	bool opened = false;

	ret->before = calloc(1, file->size + 1);
	ret->ours = calloc(1, file->size + 1);
	ret->after = calloc(1, file->size + 1);
	if (!line || !ret->before || !ret->ours || !ret->after)
		return fail_memory(error);

	char *before = ret->before, *ours = ret->ours, *after = ret->after;
	for (const char *at = file->data + strlen(HEADING); *at; at += strlen(line)) {
		snprintf(line, file->size + 1, "%.*s", (int)strcspn(at, "\n") + 1, at);
		if (strncmp(line, RECORD, strlen(RECORD)) == 0) {
			snprintf(ret->record.text, sizeof ret->record.text, "%s",
			         line + strlen(RECORD));
		} else if (!opened && strcmp(line, OPENING) == 0) {
			opened = true;
		} else if (opened && matches_pattern(OUR_LINE, line)) {
			ours = stpcpy(ours, line);
		} else {
			if (matches_pattern(BEYOND_US, line))
				ret->beyond_us = true;
			if (opened)
				after = stpcpy(after, line);
			else
				before = stpcpy(before, line);
		}
	}
	if (!opened)
		ret->beyond_us = true;
	return true;
}

static bool put_together(const char *before, const char *settings, const char *after,
                         struct file *ret, struct error *error)
{
	char *text;
	int size = asprintf(&text, HEADING RECORD "%s\n%s" OPENING "%s%s",
	                    digest_in_hex(settings).text, before, settings, after);

	if (size < 0)
		return fail_memory(error);
	ret->data = text;
	ret->size = (size_t)size;
	return true;
}

bool compose_drop_in(const char *settings, struct file *ret, struct error *error)
{
	__attribute__((cleanup(parts_clear))) struct parts parts = { .beyond_us = false };
	AUTO_FILE old = { 0 };

	if (access(ret->path, F_OK) < 0)
		return put_together("", settings, CLOSING, ret, error);
	if (!read_own_file(ret->path, &old, error))
		return false;
	if (strncmp(old.data, HEADING, strlen(HEADING)) != 0)
		return fail(error, TLSSEP_STATUS_CONFIG,
		            "%s was not written by this command; move it away first", old.path);
	if (!take_apart(&old, &parts, error))
		return false;

	/* The options are those of last time, or ask for what is there. */
	if (strcmp(parts.record.text, digest_in_hex(settings).text) == 0 ||
	    strcmp(parts.ours, settings) == 0)
		return true;
	bool ours_edited = parts.record.text[0] &&
	                   strcmp(parts.record.text, digest_in_hex(parts.ours).text) != 0;
	if (ours_edited || parts.beyond_us)
		return fail(
			error, TLSSEP_STATUS_CONFIG,
			"these options would undo an edit of %s; make the change there, or move "
			"it away first",
			old.path);
	return put_together(parts.before, settings, parts.after, ret, error);
}

bool is_unedited_drop_in(const struct file *file)
{
	__attribute__((cleanup(parts_clear))) struct parts parts = { .beyond_us = false };

	if (strncmp(file->data, HEADING, strlen(HEADING)) != 0 ||
	    !take_apart(file, &parts, &(struct error){ 0 }))
		return false;
	if (parts.record.text[0] && strcmp(parts.record.text, digest_in_hex(parts.ours).text) != 0)
		return false;
	return !parts.beyond_us && !parts.before[0] && strcmp(parts.after, CLOSING) == 0;
}

static bool is_within(const char *selector, const char *wider)
{
	return !wider || (selector && strcmp(selector, wider) == 0);
}

/* Whether the new stanza takes over connections that are all the old one's now. */
static bool overrides(const struct stanza *added, const struct stanza *old)
{
	return is_within(added->path, old->path) && is_within(added->profile, old->profile) &&
	       !old->user &&
	       (is_within(added->host, old->host) ||
	        (added->host && host_match(old->host, added->host) != MATCH_NONE));
}

static bool trusts_alike(const struct stanza *a, const struct stanza *b)
{
	return memcmp(&a->quorum, &b->quorum, sizeof a->quorum) == 0 &&
	       a->pins.item == b->pins.item && a->capath.item == b->capath.item &&
	       a->client_capath.item == b->client_capath.item &&
	       a->crlpath.item == b->crlpath.item &&
	       a->client_crlpath.item == b->client_crlpath.item &&
	       a->require_client_cert == b->require_client_cert &&
	       a->min_version == b->min_version && a->ciphers.item == b->ciphers.item &&
	       a->key_exchange.item == b->key_exchange.item;
}

/* A stanza inherits from the top level alone, so ours could switch off another's pins. */
static bool check_overrides(const struct config *config, const struct stanza *added,
                            struct error *error)
{
	for (const struct stanza *old = config->stanzas;
	     old < config->stanzas + config->stanza_count; old++)
		if (overrides(added, old) && !trusts_alike(added, old))
			return fail_at(
				error, old->place,
				"the new stanza would override this one and lose its settings; add "
				"the identity with no selector, and name its file in a stanza "
				"of your own");
	return true;
}

bool check_drop_in(const struct caller *caller, const struct file *drop_in, struct error *error)
{
	AUTO(config_s) config = policy_read(caller, NULL, drop_in, error);

	if (!config)
		return false;
	for (size_t i = 0; i < config->stanza_count; i++) {
		const struct stanza *stanza = &config->stanzas[i];

		if (strcmp(stanza->place.file, drop_in->path) != 0)
			continue;
		if (stanza->fault) {
			*error = *stanza->fault;
			return false;
		}
		if (!check_overrides(config, stanza, error))
			return false;
	}
	return true;
}
