#include "decorator/keeper/loans.h"

#include "decorator/keeper/keys.h"
#include "decorator/keeper/state.h"
#include "decorator/load/replaced.h"
#include "decorator/load/watch.h"
#include "decorator/policy/select.h"
#include "decorator/process/lock.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#define IDLE_REVIEW_MS 10000

struct loan {
	enum role role;
	char identity[TLSSEP_MAX_NAME_SIZE]; /* empty for the default one */
	struct digest_text id;               /* of the public key; empty asks for the current one */

	struct key *key;
	struct digest_text certpath; /* a digest of the one that the key was found under */
	time_t last_current;         /* when it was last seen to be its identity's current key */
	uint64_t version;            /* of the policy at the last review */
	int64_t reviewed;
	struct loan *next;
};

static const struct caller *caller;

/* A thread reviews a copy of a loan, so the lock is held only to search and to link. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct loan *loans;

void loans_prepare(const struct caller *served)
{
	caller = served;
}

/* Needs the lock. Gives the link to the loan of the same key, or else the last link. */
static struct loan **find(const struct loan *wanted)
{
	struct loan **link = &loans;

	for (; *link; link = &(*link)->next)
		if (strcmp((*link)->id.text, wanted->id.text) == 0 &&
		    strcmp((*link)->identity, wanted->identity) == 0 &&
		    (*link)->role == wanted->role)
			break;
	return link;
}

static void recall(struct loan *copy)
{
	HOLD(&lock);
	const struct loan *found = *find(copy);

	if (found)
		*copy = *found;
	key_retain(copy->key);
}

/* Puts the copy in place of its loan. A copy with no key ends the loan. */
static void record(const struct loan *copy)
{
	struct loan *fresh = copy->key ? malloc(sizeof *fresh) : NULL;

	pthread_mutex_lock(&lock);
	struct loan **link = find(copy), *old = *link;
	if (old)
		*link = old->next;
	if (fresh) {
		*fresh = *copy;
		key_retain(fresh->key);
		fresh->next = *link;
		*link = fresh;
	}
	pthread_mutex_unlock(&lock);
	if (old)
		key_release(old->key);
	free(old);
}

static bool is_wanted(const struct loan *loan, const struct key *key)
{
	struct digest_text id = key_id_of(leaf_of(&key->credential));

	return !loan->id.text[0] || strcmp(id.text, loan->id.text) == 0;
}

/*
 * Where renewals keep replaced keys on disk, that alone decides which of them sign. Otherwise the
 * loan's own key goes on, until this context ends.
 */
static struct key *find_replaced(const struct loan *loan, const struct identity *identity,
                                 struct error *error)
{
	bool is_loaded = loan->key &&
	                 strcmp(loan->certpath.text, digest_in_hex(identity->certpath).text) == 0;
	char directory[PATH_MAX], path[sizeof directory + sizeof loan->id];
	const struct identity replaced = { .certpath = path, .privkeypath = path };
	AUTO_IDENTITY_FILES files = { 0 };
	struct stat status;

	(void)snprintf(directory, sizeof directory, "%s" REPLACED_SUFFIX, identity->certpath);
	(void)snprintf(path, sizeof path, "%s/%s", directory, loan->id.text);
	if (is_loaded && file_absent(directory) && is_within_grace(loan->last_current))
		return key_retain(loan->key);
	if (stat(path, &status) < 0 || !is_within_grace(status.st_mtime)) {
		error_set(error, TLSSEP_STATUS_IDENTITY,
		          "the program's certificate is not for the key of %s, nor for one that is "
		          "kept for a day after a renewal; reload the program",
		          identity->certpath);
		return NULL;
	}
	if (is_loaded)
		return key_retain(loan->key);
	if (!identity_read(caller, &replaced, &files, error))
		return NULL;
	return key_new(&replaced, loan->role, &files, NULL, NULL, error);
}

static struct key *find_key(struct loan *loan, const struct wanted_key *wanted, struct error *error)
{
	if (!wanted->identity->signing) {
		error_set(
			error, TLSSEP_STATUS_DENIED,
			"the key of %s does not sign for a program's own TLS: that needs signing = "
			"true beside it",
			wanted->identity->certpath);
		return NULL;
	}
	AUTO(key_s) current = keys_load(wanted, error);
	if (!current)
		return NULL;
	if (!is_wanted(loan, current)) {
		struct key *replaced = find_replaced(loan, wanted->identity, error);

		if (replaced && !replaced->usage)
			replaced->usage = current->usage;
		return replaced;
	}
	loan->id = key_id_of(leaf_of(&current->credential));
	loan->last_current = time(NULL);
	return TAKE(current);
}

/* The caller does the handshake, so no host is known here, and none selects a stanza or a key. */
static struct key *find_granted(struct loan *loan, const struct snapshot *policy, bool afresh,
                                struct error *error)
{
	const struct stanza *stanza = select_stanza(policy->config, NULL, error);
	const char *name = loan->identity[0] ? loan->identity : NULL;
	struct choice choice;

	if (!stanza || !select_identities(&stanza->keyring[loan->role], name, NULL, &choice, error))
		return NULL;
	error_set(error, TLSSEP_STATUS_IDENTITY,
	          "the policy gives this program no default %s identity",
	          loan->role == ROLE_CLIENT ? "client" : "server");
	for (size_t i = 0; i < choice.count; i++) {
		const struct wanted_key wanted = {
			policy->config, policy->version, &stanza->keyring[loan->role],
			choice.item[i], loan->role,      afresh
		};
		struct key *key = find_key(loan, &wanted, error);

		if (key) {
			loan->certpath = digest_in_hex(choice.item[i]->certpath);
			return key;
		}
	}
	return NULL;
}

/* Leaves the copy with the key that it may have now, or with none. policy may be NULL. */
static void review(struct loan *copy, const struct snapshot *policy, bool afresh,
                   struct error *error)
{
	struct key *key = policy ? find_granted(copy, policy, afresh, error) : NULL;

	key_release(copy->key);
	copy->key = key;
	copy->version = policy ? policy->version : 0;
	copy->reviewed = now_ms();
	record(copy);
}

struct key *loans_take(const struct key_name *name, bool afresh, struct error *error)
{
	struct loan copy = { .role = name->client ? ROLE_CLIENT : ROLE_SERVER };
	AUTO(snapshot_s) policy = state_acquire(error);

	if (!policy)
		return NULL;
	(void)snprintf(copy.identity, sizeof copy.identity, "%s", name->identity ?: "");
	if (name->public_key.size > 0)
		copy.id = digest_bytes_in_hex(name->public_key.data, name->public_key.size);
	if (name->public_key.size > 0 && !copy.id.text[0]) {
		fail_memory(error);
		return NULL;
	}
	recall(&copy);
	if (afresh || copy.version != policy->version ||
	    now_ms() > copy.reviewed + LOOK_INTERVAL_MS)
		review(&copy, policy, afresh, error);
	return copy.key;
}

static bool recall_any_due(int64_t reviewed_before, struct loan *copy)
{
	AUTO(snapshot_s) policy = state_last();

	HOLD(&lock);
	for (const struct loan *loan = loans; loan; loan = loan->next) {
		if (loan->version < policy->version || loan->reviewed < reviewed_before) {
			*copy = *loan;
			key_retain(copy->key);
			return true;
		}
	}
	return false;
}

void loans_expire(void)
{
	int64_t reviewed_before = now_ms() - IDLE_REVIEW_MS;
	struct error ignored;
	struct loan copy;

	while (recall_any_due(reviewed_before, &copy)) {
		AUTO(snapshot_s) policy = state_acquire(&ignored);

		review(&copy, policy, false, &ignored);
		key_release(copy.key);
	}
}
