#include "decorator/keeper/loans.h"

#include "decorator/keeper/items.h"
#include "decorator/keeper/keys.h"
#include "decorator/keeper/state.h"
#include "decorator/load/replaced.h"
#include "decorator/load/watch.h"
#include "decorator/policy/select.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#define IDLE_REVIEW_MS 10000

/* Which key the caller asks for. */
struct request {
	enum role role;
	char identity[TLSSEP_MAX_NAME_SIZE]; /* empty for the default one */
	struct digest_text id;               /* of the public key; empty asks for the current one */
};

/* There is one for each key that has ever been granted. All of it is under the item's lock. */
struct loan {
	struct item item;
	struct request request;
	struct key *key;             /* NULL if the last review refused it */
	struct digest_text certpath; /* a digest of the one that the key was found under */
	time_t last_current;         /* when it was last seen to be its identity's current key */
	uint64_t version;            /* of the policy at the last review */
	int64_t reviewed;
};

static struct items loans = ITEMS_OF(struct loan);
static const struct caller *caller;

void loans_prepare(const struct caller *served)
{
	caller = served;
}

static struct loan *find_loan(const struct request *request, bool add)
{
	char name[sizeof *request + 8];

	(void)snprintf(name, sizeof name, "%d %s %s", request->role, request->id.text,
	               request->identity);
	return items_find(&loans, name, add);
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
	char directory[PATH_MAX], path[sizeof directory + sizeof loan->request.id];
	const struct identity replaced = { .certpath = path, .privkeypath = path };
	AUTO_IDENTITY_FILES files = { 0 };
	struct stat status;

	(void)snprintf(directory, sizeof directory, "%s" REPLACED_SUFFIX, identity->certpath);
	(void)snprintf(path, sizeof path, "%s/%s", directory, loan->request.id.text);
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
	return key_new(&replaced, loan->request.role, &files, NULL, NULL, error);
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
	struct digest_text id = key_id_of(leaf_of(&current->credential));
	if (loan->request.id.text[0] && strcmp(loan->request.id.text, id.text) != 0) {
		struct key *replaced = find_replaced(loan, wanted->identity, error);

		if (replaced && !replaced->usage)
			replaced->usage = current->usage;
		return replaced;
	}
	loan->request.id = id;
	loan->last_current = time(NULL);
	return TAKE(current);
}

/* The caller does the handshake, so no host is known here, and none selects a stanza or a key. */
static struct key *find_granted(struct loan *loan, const struct snapshot *policy, bool afresh,
                                struct error *error)
{
	const struct stanza *stanza = select_stanza(policy->config, NULL, error);
	const char *name = loan->request.identity[0] ? loan->request.identity : NULL;
	enum role role = loan->request.role;
	struct choice choice;

	if (!stanza || !select_identities(&stanza->keyring[role], name, NULL, &choice, error))
		return NULL;
	error_set(error, TLSSEP_STATUS_IDENTITY,
	          "the policy gives this program no default %s identity",
	          role == ROLE_CLIENT ? "client" : "server");
	for (size_t i = 0; i < choice.count; i++) {
		const struct wanted_key wanted = {
			policy->config, policy->version, &stanza->keyring[role], choice.item[i],
			role,           afresh
		};
		struct key *key = find_key(loan, &wanted, error);

		if (key) {
			loan->certpath = digest_in_hex(choice.item[i]->certpath);
			return key;
		}
	}
	return NULL;
}

/* Leaves the loan with the key that it may have now, or with none. policy may be NULL. */
static void review(struct loan *loan, const struct snapshot *policy, bool afresh,
                   struct error *error)
{
	struct key *key = policy ? find_granted(loan, policy, afresh, error) : NULL;

	key_release(loan->key);
	loan->key = key;
	loan->version = policy ? policy->version : 0;
	loan->reviewed = now_ms();
}

static bool is_due(const struct loan *loan, const struct snapshot *policy, int interval)
{
	return loan->version < policy->version || now_ms() > loan->reviewed + interval;
}

struct key *loans_take(const struct key_name *name, bool afresh, struct error *error)
{
	struct loan trial = { .request.role = name->client ? ROLE_CLIENT : ROLE_SERVER };
	struct request *request = &trial.request;
	AUTO(snapshot_s) policy = state_acquire(error);

	if (!policy)
		return NULL;
	(void)snprintf(request->identity, sizeof request->identity, "%s", name->identity ?: "");
	if (name->public_key.size > 0)
		request->id = digest_bytes_in_hex(name->public_key.data, name->public_key.size);
	if (name->public_key.size > 0 && !request->id.text[0]) {
		fail_memory(error);
		return NULL;
	}

	/* Loans are never freed, so a refused request must not make one. */
	struct loan *loan = find_loan(request, false);
	if (!loan) {
		AUTO(key_s) granted = find_granted(&trial, policy, afresh, error);

		if (!granted)
			return NULL;
		loan = find_loan(request, true);
	}
	if (!loan) {
		fail_memory(error);
		return NULL;
	}

	HOLD(&loan->item.lock);
	loan->request = *request;
	if (afresh || !loan->key || is_due(loan, policy, LOOK_INTERVAL_MS))
		review(loan, policy, afresh, error);
	return key_retain(loan->key);
}

void loans_expire(void)
{
	AUTO(snapshot_s) last = state_last();
	struct error ignored;

	for (uint32_t i = 0; items_at(&loans, i); i++) {
		struct loan *loan = items_at(&loans, i);

		HOLD(&loan->item.lock);
		if (loan->key && is_due(loan, last, IDLE_REVIEW_MS)) {
			AUTO(snapshot_s) policy = state_acquire(&ignored);

			review(loan, policy, false, &ignored);
		}
	}
}
