/* The keys that are loaded: across reloads, through renewals, and until their grant ends. */
#include "decorator/keeper/keeper.h"

#include <search.h>
#include <string.h>
#include <sys/queue.h>

/* A handshake that has sent the old certificate still needs the old key. */
#define REPLACED_KEY_MS 30000
#define RETRY_MS 500
#define DEVICE_RETRY_MS 60000

struct held {
	struct key key;
	LIST_ENTRY(held) link;
	int64_t expires; /* NEVER until it has been replaced */
	struct pair *pair;
};

/* The files of one identity, in one role. */
struct pair {
	enum role role;
	const char *certpath, *privkeypath;
	struct held *current;
	uint64_t read_in, granted_in; /* generations */
	struct error fault;           /* why there is no current key */
	int64_t retry;                /* when to read faulty files again, changed or not */
	char paths[];
};

static LIST_HEAD(, held) keys;
static void *pairs;

static int compare_pairs(const void *first, const void *second)
{
	const struct pair *a = first, *b = second;
	int order = (int)a->role - (int)b->role ?: strcmp(a->certpath, b->certpath);

	return order ?: strcmp(a->privkeypath, b->privkeypath);
}

static struct pair *find_pair(const struct identity *identity, enum role role)
{
	struct pair wanted = { role, identity->certpath, identity->privkeypath, .current = NULL };
	struct pair **found = tfind(&wanted, &pairs, compare_pairs);

	return found ? *found : NULL;
}

static struct pair *add_pair(const struct identity *identity, enum role role)
{
	AUTO_FREE struct pair *pair = calloc(1, sizeof *pair + strlen(identity->certpath) +
	                                                strlen(identity->privkeypath) + 2);

	if (!pair)
		return NULL;
	char *second = stpcpy(pair->paths, identity->certpath) + 1;
	stpcpy(second, identity->privkeypath);
	pair->role = role;
	pair->certpath = pair->paths;
	pair->privkeypath = second;
	return tsearch(pair, &pairs, compare_pairs) ? TAKE(pair) : NULL;
}

static void held_free(struct held *held)
{
	if (!held)
		return;
	identity_free(&held->key);
	free(held);
}

typedef struct held held_t;
DEFINE_AUTO(held_t, held_free)

static bool same_chain(const certificates *a, const certificates *b)
{
	for (int i = 0; i < sk_X509_num(a) && sk_X509_num(a) == sk_X509_num(b); i++)
		if (X509_cmp(sk_X509_value(a, i), sk_X509_value(b, i)) != 0)
			return false;
	return sk_X509_num(a) == sk_X509_num(b);
}

/* A pair that is out of its dates is better than none, and worse than one within them. */
static bool renew(struct pair *pair, const struct identity *identity, struct error *error)
{
	static uint32_t last_number;
	AUTO(held_t) fresh = calloc(1, sizeof *fresh);
	struct held *old = pair->current;
	struct error dates;

	if (!fresh)
		return fail_memory(error);
	if (!identity_read(identity, &fresh->key, error))
		return false;
	if (old && same_chain(old->key.chain, fresh->key.chain))
		return true;
	if (!identity_current(identity, &fresh->key, error)) {
		int64_t wait =
			certificate_time(X509_get0_notBefore(sk_X509_value(fresh->key.chain, 0))) -
			time(NULL);

		pair->retry = wait > 0 ? deadline_in(wait * 1000) : NEVER;
		if (old && identity_current(identity, &old->key, &dates))
			return false;
		log_line(LOG_ERR, "%s", error->text);
	}
	log_line(LOG_NOTICE, "using the key of %s as a %s", identity->certpath,
	         pair->role == ROLE_SERVER ? "server" : "client");
	if (old)
		old->expires = deadline_in(REPLACED_KEY_MS);
	fresh->key.number = ++last_number;
	fresh->key.role = pair->role;
	fresh->expires = NEVER;
	fresh->pair = pair;
	LIST_INSERT_HEAD(&keys, fresh, link);
	pair->current = TAKE(fresh);
	return true;
}

/* Workers remember a key until the next generation, so only that may replace one. */
static void refresh(struct pair *pair, const struct identity *identity)
{
	struct error fault;

	if (pair->read_in == state_generation() && (pair->current || now_ms() < pair->retry))
		return;
	pair->read_in = state_generation();
	pair->retry = identity->privkeypath[0] == '/' ? NEVER : deadline_in(DEVICE_RETRY_MS);
	if (renew(pair, identity, &fault)) {
		pair->retry = NEVER;
		return;
	}
	if (pair->current)
		log_line(LOG_ERR, "keeping the last good certificate and key: %s", fault.text);
	if (!pair->current || fault.status == TLSSEP_STATUS_LIMIT)
		pair->retry = deadline_in(RETRY_MS);
	pair->fault = fault;
}

const struct key *keys_load(const struct keyring *keyring, const struct identity *identity,
                            enum role role, bool strict, struct error *error)
{
	if (!granted(keyring)) {
		error_set(error, TLSSEP_STATUS_DENIED, "%s may not use the key of %s: %s",
		          served.caller.bound_profile ? "this socket" : "this user",
		          identity->certpath,
		          served.caller.bound_profile
		                  ? "its profile does not name it"
		                  : "users and groups beside it do not list them");
		return NULL;
	}
	struct pair *pair = find_pair(identity, role) ?: add_pair(identity, role);
	if (!pair) {
		fail_memory(error);
		return NULL;
	}
	pair->granted_in = state_generation();
	refresh(pair, identity);
	if (!pair->current) {
		*error = pair->fault;
		return NULL;
	}
	return !strict || identity_current(identity, &pair->current->key, error)
	               ? &pair->current->key
	               : NULL;
}

const struct key *keys_find(uint32_t number, struct error *error)
{
	const struct held *held;

	if (!state_serves(error))
		return NULL;
	LIST_FOREACH(held, &keys, link)
	if (held->key.number == number)
		return &held->key;
	error_set(error, TLSSEP_STATUS_DENIED,
	          "the key is not, or no longer, granted to this context");
	return NULL;
}

bool keys_expire(void)
{
	int64_t now = now_ms();
	bool due = false;

	for (struct held *held = LIST_FIRST(&keys), *next; held; held = next) {
		next = LIST_NEXT(held, link);
		if (held->pair->current == held && held->pair->retry <= now) {
			held->pair->retry = NEVER;
			due = true;
		}
		if (held->expires > now)
			continue;
		if (held->pair->current == held) {
			held->pair->current = NULL;
			held->pair->read_in = 0;
		}
		LIST_REMOVE(held, link);
		held_free(held);
	}
	return due;
}

static void confirm(const struct keyring *keyring, enum role role)
{
	if (keyring->count == 0 || !granted(keyring))
		return;
	for (size_t i = 0; i < keyring->count; i++) {
		struct pair *pair = find_pair(&keyring->item[i], role);

		if (pair)
			pair->granted_in = state_generation();
	}
}

void keys_review(const struct config *config)
{
	struct held *held;

	for (enum role role = 0; role < ROLE_COUNT; role++) {
		confirm(&config->top.keyring[role], role);
		for (size_t i = 0; i < config->stanza_count; i++)
			if (config->stanzas[i].keyring[role].item != config->top.keyring[role].item)
				confirm(&config->stanzas[i].keyring[role], role);
	}
	LIST_FOREACH(held, &keys, link)
	if (held->pair->granted_in != state_generation())
		held->expires = 0;
	keys_expire();
}
