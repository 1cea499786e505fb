/* Stanzas and identities are found by binary search, so that a large policy slows no handshake. */
#include "decorator/policy/select.h"

#include <stdio.h>
#include <string.h>

/* The pattern that matches a name by wildcard: "*.b.test" for "a.b.test". */
struct wildcard {
	char text[TLSSEP_MAX_NAME_SIZE + 1];
};

/* A name with no dot gives "*", which no policy can hold. So does one that is too long. */
static struct wildcard wildcard_for(const char *name)
{
	struct wildcard pattern = { "*" };

	if (strlen(name) < TLSSEP_MAX_NAME_SIZE)
		(void)snprintf(pattern.text, sizeof pattern.text, "*%s", strchrnul(name, '.'));
	return pattern;
}

/* A run of indices, from begin up to but without end. */
struct range {
	size_t begin, end;
};

typedef const char *text_at(const void *array, size_t index);

/* Finds the elements of a sorted array that have this text. */
static struct range find_range(const void *array, size_t count, text_at *text_of, const char *text)
{
	size_t low = 0, high = count;

	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (strcmp(text_of(array, middle), text) < 0)
			low = middle + 1;
		else
			high = middle;
	}
	while (high < count && strcmp(text_of(array, high), text) == 0)
		high++;
	return (struct range){ low, high };
}

static const char *host_at(const void *array, size_t index)
{
	const struct stanza *stanzas = array;

	return stanzas[index].host ?: "";
}

static const char *label_at(const void *array, size_t index)
{
	const struct label *labels = array;

	return labels[index].text;
}

static int program_rank(const struct stanza *stanza)
{
	if (stanza->profile)
		return stanza->path ? 3 : 2;
	return stanza->path ? 1 : 0;
}

static int host_rank(const struct stanza *stanza)
{
	if (!stanza->host)
		return 0;
	return stanza->host[0] == '*' ? 1 : 2;
}

static int user_rank(const struct stanza *stanza)
{
	return stanza->user ? 1 : 0;
}

/* Whether a is at least as specific as b in every way, and more so in one. */
static bool outranks(const struct stanza *a, const struct stanza *b)
{
	int program = program_rank(a) - program_rank(b);
	int host = host_rank(a) - host_rank(b);
	int user = user_rank(a) - user_rank(b);

	return program >= 0 && host >= 0 && user >= 0 && program + host + user > 0;
}

static bool check_rival(const struct stanza *best, const struct stanza *rival, struct error *error)
{
	if (rival == best || outranks(best, rival))
		return true;
	return fail_at(error, best->place,
	               "this stanza and the one at %s:%u both apply, and neither is more "
	               "specific; add one with the selectors of both",
	               rival->place.file, rival->place.line);
}

const struct stanza *select_stanza(const struct config *config, const char *host,
                                   struct error *error)
{
	const struct stanza *stanzas = config->stanzas, *best = &config->top;
	size_t count = config->stanza_count;

	/* The stanzas with no host, with a wildcard for this host, and with this very host. */
	struct range matching[3] = { find_range(stanzas, count, host_at, "") };
	if (host) {
		matching[1] = find_range(stanzas, count, host_at, wildcard_for(host).text);
		matching[2] = find_range(stanzas, count, host_at, host);
	}

	for (size_t kind = 0; kind < COUNT(matching); kind++) {
		for (size_t i = matching[kind].begin; i < matching[kind].end; i++) {
			if (stanzas[i].fault) {
				*error = *stanzas[i].fault;
				return NULL;
			}
			if (outranks(&stanzas[i], best))
				best = &stanzas[i];
		}
	}
	for (size_t kind = 0; kind < COUNT(matching); kind++)
		for (size_t i = matching[kind].begin; i < matching[kind].end; i++)
			if (!check_rival(best, &stanzas[i], error))
				return NULL;
	return best;
}

bool hosts_matter(const struct config *config)
{
	for (size_t i = 0; i <= config->stanza_count; i++) {
		const struct stanza *stanza = config_level(config, i);

		if (stanza->host || stanza->keyring[ROLE_CLIENT].hosts.count > 0 ||
		    stanza->keyring[ROLE_SERVER].hosts.count > 0)
			return true;
	}
	return false;
}

size_t count_labels(const struct keyring *keyring)
{
	size_t count = keyring->count;

	for (size_t i = 0; i < keyring->count; i++)
		count += keyring->item[i].hosts.count;
	return count;
}

static int compare_labels(const void *first, const void *second)
{
	const struct label *a = first, *b = second;
	int order = strcmp(a->text, b->text);

	if (order == 0)
		order = (int)(a->identity - b->identity);
	return order;
}

void index_keyring(struct keyring *keyring, struct label *room)
{
	struct labels names = { room, 0 }, hosts = { room + keyring->count, 0 };

	for (size_t i = 0; i < keyring->count; i++) {
		const struct identity *identity = &keyring->item[i];

		if (identity->name || identity->hosts.count == 0)
			names.item[names.count++] =
				(struct label){ identity->name ?: "", identity };
		for (size_t j = 0; j < identity->hosts.count; j++)
			hosts.item[hosts.count++] =
				(struct label){ identity->hosts.item[j], identity };
	}
	qsort(names.item, names.count, sizeof *room, compare_labels);
	qsort(hosts.item, hosts.count, sizeof *room, compare_labels);
	keyring->names = names;
	keyring->hosts = hosts;
}

/* Unless some are chosen already, chooses those with this label and, if it is given, this name. */
static bool choose(const struct labels *labels, const char *text, const char *name,
                   struct choice *choice, struct error *error)
{
	if (choice->count > 0)
		return true;

	struct range found = find_range(labels->item, labels->count, label_at, text);
	for (size_t i = found.begin; i < found.end; i++) {
		const struct identity *identity = labels->item[i].identity;

		if (name && (!identity->name || strcmp(identity->name, name) != 0))
			continue;
		if (choice->count == IDENTITIES_MAX)
			return fail(error, TLSSEP_STATUS_CONFIG,
			            "more than %d identities apply, the first %s", IDENTITIES_MAX,
			            choice->item[0]->certpath);
		choice->item[choice->count++] = identity;
	}
	return true;
}

bool select_identities(const struct keyring *keyring, const char *name, const char *host,
                       struct choice *ret, struct error *error)
{
	ret->count = 0;
	if (host && !choose(&keyring->hosts, host, name, ret, error))
		return false;
	if (host && !choose(&keyring->hosts, wildcard_for(host).text, name, ret, error))
		return false;
	if (!choose(&keyring->names, name ?: "", name, ret, error))
		return false;
	if (ret->count == 0 && name)
		return fail(error, TLSSEP_STATUS_IDENTITY,
		            "the policy has no identity named \"%s\"", name);
	return true;
}
