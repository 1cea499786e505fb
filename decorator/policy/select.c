#include "decorator/policy/select.h"

#include "channel/host.h"

#include <string.h>

static bool matches(const struct stanza *stanza, const char *host)
{
	return !stanza->host || (host && host_match(stanza->host, host) != MATCH_NONE);
}

static int program_rank(const struct stanza *stanza)
{
	return (stanza->profile ? 2 : 0) + (stanza->path ? 1 : 0);
}

static int host_rank(const struct stanza *stanza)
{
	if (!stanza->host)
		return 0;
	return stanza->host[0] == '*' ? 1 : 2;
}

/* Whether a is at least as specific as b in every way, and more so in one. */
static bool outranks(const struct stanza *a, const struct stanza *b)
{
	int program = program_rank(a) - program_rank(b), host = host_rank(a) - host_rank(b);
	int user = (a->user != NULL) - (b->user != NULL);

	return program >= 0 && host >= 0 && user >= 0 && program + host + user > 0;
}

const struct stanza *select_stanza(const struct config *config, const char *host,
                                   struct error *error)
{
	const struct stanza *best = &config->top;

	for (size_t i = 0; i < config->stanza_count; i++)
		if (matches(&config->stanzas[i], host) && outranks(&config->stanzas[i], best))
			best = &config->stanzas[i];

	for (size_t i = 0; i < config->stanza_count; i++) {
		const struct stanza *rival = &config->stanzas[i];

		if (rival != best && matches(rival, host) && !outranks(best, rival)) {
			fail_at(error, best->place,
			        "this stanza and the one at %s:%u both apply, and neither is more "
			        "specific; add one with the selectors of both",
			        rival->place.file, rival->place.line);
			return NULL;
		}
	}
	return best;
}

bool hosts_matter(const struct config *config)
{
	for (size_t i = 0; i <= config->stanza_count; i++) {
		const struct stanza *stanza = config_level(config, i);

		if (stanza->host)
			return true;
		for (enum role role = 0; role < ROLE_COUNT; role++)
			for (size_t j = 0; j < stanza->keyring[role].count; j++)
				if (stanza->keyring[role].item[j].hosts.count > 0)
					return true;
	}
	return false;
}

/* How well an identity suits a connection; 0 is not at all. */
static int fitness(const struct identity *identity, const char *name, const char *host)
{
	enum match best = MATCH_NONE;

	if (name && (!identity->name || strcmp(identity->name, name) != 0))
		return 0;
	for (size_t i = 0; host && i < identity->hosts.count; i++)
		best = MAX(best, host_match(identity->hosts.item[i], host));
	if (best != MATCH_NONE)
		return 1 + (int)best;
	return name || (!identity->name && identity->hosts.count == 0);
}

bool select_identities(const struct keyring *keyring, const char *name, const char *host,
                       struct choice *ret, struct error *error)
{
	size_t count = 0;
	int best = 1;

	for (size_t i = 0; i < keyring->count; i++) {
		int fit = fitness(&keyring->item[i], name, host);

		if (fit > best) {
			best = fit;
			count = 0;
		}
		if (fit == best && count++ < IDENTITIES_MAX)
			ret->item[count - 1] = &keyring->item[i];
	}
	if (count > IDENTITIES_MAX)
		return fail(error, TLSSEP_STATUS_CONFIG,
		            "more than %d identities apply, the first %s", IDENTITIES_MAX,
		            ret->item[0]->certpath);
	if (count == 0 && name)
		return fail(error, TLSSEP_STATUS_IDENTITY,
		            "the policy has no identity named \"%s\"", name);
	ret->count = count;
	return true;
}
