#include "cli/admin/check-live.h"

#include "cli/admin/findings.h"
#include "cli/admin/read-policy.h"
#include "cli/admin/text.h"
#include "cli/status/survey.h"
#include "cli/status/words.h"
#include "decorator/keeper/becoming.h"
#include "decorator/load/grant.h"
#include "decorator/policy/select.h"

#include <string.h>

struct live {
	struct caller caller;
	struct program program;
	char *label;
};

/* One policy as it applies to one context. */
struct view {
	struct config config; /* with only the stanzas that select it */
	bool lacks_profile;
};

static struct view view_of(const struct config *whole, struct live *live)
{
	struct view view = { *whole, .lacks_profile = live->program.profile != NULL };
	struct config *config = &view.config;
	struct error ignored;

	config->stanzas = NULL;
	config->stanza_count = 0;
	for (size_t i = 0; i < whole->stanza_count; i++) {
		const struct stanza *stanza = &whole->stanzas[i];

		if (stanza_selects(stanza, &live->caller, &live->program, &ignored) != IS_TRUE)
			continue;
		*APPEND(config->stanzas, config->stanza_count) = *stanza;
		if (stanza->profile)
			view.lacks_profile = false;
	}
	return view;
}

/* NULL if handshakes would fail. */
static const struct stanza *stanza_in(const struct view *view, const char *host,
                                      struct error *error)
{
	if (!view->lacks_profile)
		return select_stanza(&view->config, host, error);
	error_set(error, TLSSEP_STATUS_CONFIG, "its profile is not in the policy");
	return NULL;
}

static bool is_same_text(const char *a, const char *b)
{
	return strcmp(a ?: "", b ?: "") == 0;
}

/* An edit moves lines, so a stanza is known by its selectors. */
static bool is_same_stanza(const struct stanza *a, const struct stanza *b)
{
	if (!a || !b)
		return a == b;
	return is_same_text(a->path, b->path) && is_same_text(a->profile, b->profile) &&
	       is_same_text(a->user, b->user) && is_same_text(a->host, b->host);
}

/* The certpaths of the keys that a stanza grants, sorted. */
static struct strings keys_of(const struct live *live, const struct stanza *stanza, enum role role)
{
	struct strings keys = { .item = resize_or_exit(NULL, 1, sizeof *keys.item) };
	struct error ignored;

	if (!stanza || !check_grant(&live->caller, &stanza->keyring[role], "", &ignored))
		return keys;
	for (size_t i = 0; i < stanza->keyring[role].count; i++)
		*APPEND(keys.item, keys.count) = stanza->keyring[role].item[i].certpath;
	qsort(keys.item, keys.count, sizeof *keys.item, compare_strings);
	return keys;
}

static void note_missing(const char *who, const char *change, const struct strings *these,
                         const struct strings *from)
{
	for (size_t i = 0; i < these->count; i++)
		if (!bsearch(&these->item[i], from->item, from->count, sizeof *from->item,
		             compare_strings))
			finding(NOTE, NOWHERE, "%s would %s key of %s", who, change,
			        these->item[i]);
}

static void compare_keys(const struct live *live, const char *who, const struct stanza *old,
                         const struct stanza *fresh, enum role role)
{
	struct strings had = keys_of(live, old, role), gets = keys_of(live, fresh, role);
	bool is_server = role == ROLE_SERVER;

	note_missing(who, is_server ? "lose the server" : "lose the client", &had, &gets);
	note_missing(who, is_server ? "gain the server" : "gain the client", &gets, &had);
	free(had.item);
	free(gets.item);
}

static void note_stanza(const char *who, const struct stanza *fresh, const struct error *failure)
{
	if (!fresh)
		finding(NOTE, NOWHERE, "%s would fail its handshakes: %s", who, failure->text);
	else if (fresh->place.line == 0)
		finding(NOTE, NOWHERE, "%s would come under the top level", who);
	else
		finding(NOTE, NOWHERE, "%s would come under the stanza at %s:%u", who,
		        fresh->place.file, fresh->place.line);
}

/* host is NULL for a server, and for the hosts that no stanza selects. */
static void compare_for_host(const struct live *live, const struct view *now,
                             const struct view *then, const char *host)
{
	AUTO_FREE char *who =
		formatted("%s%s%s", live->label, host ? ", towards " : "", host ?: "");
	struct error failure;
	const struct stanza *old = stanza_in(now, host, &failure);
	const struct stanza *fresh = stanza_in(then, host, &failure);

	if (!is_same_stanza(old, fresh))
		note_stanza(who, fresh, &failure);
	if (!host)
		compare_keys(live, who, old, fresh, ROLE_SERVER);
	compare_keys(live, who, old, fresh, ROLE_CLIENT);
}

static void add_hosts(struct strings *hosts, const struct view *view)
{
	for (size_t i = 0; i < view->config.stanza_count; i++)
		if (view->config.stanzas[i].host)
			*APPEND(hosts->item, hosts->count) = view->config.stanzas[i].host;
}

static void compare_views(const struct live *live, const struct view *now, const struct view *then)
{
	struct strings hosts = { .item = resize_or_exit(NULL, 1, sizeof *hosts.item) };

	compare_for_host(live, now, then, NULL);
	add_hosts(&hosts, now);
	add_hosts(&hosts, then);
	qsort(hosts.item, hosts.count, sizeof *hosts.item, compare_strings);
	for (size_t i = 0; i < hosts.count; i++)
		if (i == 0 || strcmp(hosts.item[i - 1], hosts.item[i]) != 0)
			compare_for_host(live, now, then, hosts.item[i]);
	free(hosts.item);
}

static void compare_policies(const struct live_context *context, const struct config *installed,
                             const struct config *candidate)
{
	const struct context_facts *facts = &context->facts;
	AUTO_FREE gid_t *groups = resize_or_exit(NULL, facts->groups.size, 1);
	AUTO_FREE char *program = as_word(facts->program);
	AUTO_FREE char *profile = as_word(facts->profile);
	AUTO_FREE char *label = formatted("pid %u (%.150s, user %s, profile %.64s)", facts->pid,
	                                  program, user_name(context->keeper.user), profile);
	struct live live = {
		.caller = { (tlssep_mode_t)facts->mode, context->keeper.user, groups,
		            facts->groups.size / sizeof *groups,
		            .bound_profile = facts->bound_profile },
		.program = { .path = facts->program, .profile = facts->profile },
		.label = label,
	};

	memcpy(groups, facts->groups.data, facts->groups.size);

	/* root_becomes took effect when the program started, so the candidate has no say in it. */
	struct view at_start = view_of(installed, &live);
	(void)!apply_root_becomes(&at_start.config, &live.caller, &(struct error){ 0 });
	struct view now = view_of(installed, &live), then = view_of(candidate, &live);
	compare_views(&live, &now, &then);
	free(at_start.config.stanzas);
	free(now.config.stanzas);
	free(then.config.stanzas);
}

struct policies {
	const struct config *installed, *candidate;
	const struct error *fault; /* why installed is NULL, if it is */
};

/* This runs in a child, because it exits if it cannot start a decorator. */
static int compare_for_all(const void *argument)
{
	const struct policies *policies = argument;

	calls_begin(STATUS_PATIENCE_MS);
	struct survey survey = survey_contexts();
	if (!policies->installed && survey.count > 0)
		finding(NOTE, NOWHERE, "cannot tell what running programs have now: %s",
		        policies->fault->text);
	for (size_t i = 0; policies->installed && i < survey.count; i++) {
		const struct live_context *context = &survey.contexts[i];

		if (context->is_silent)
			finding(NOTE, NOWHERE,
			        "the keeper with pid %u does not answer, so its program is left "
			        "out",
			        context->keeper_pid);
		else
			compare_policies(context, policies->installed, policies->candidate);
	}
	return fflush(stdout) == 0 ? EXIT_OK : EXIT_OTHER;
}

void check_live_contexts(const struct caller *caller, const struct candidates *candidates)
{
	struct error error;
	AUTO(config_s) candidate = policy_with(caller, candidates, &error);

	/* That has been reported already. */
	if (!candidate)
		return;
	AUTO(config_s) installed = policy_read(caller, NULL, NULL, &error);
	if (in_child(compare_for_all, &(struct policies){ installed, candidate, &error }) !=
	    EXIT_OK)
		finding(NOTE, NOWHERE, "cannot list the running programs");
}
