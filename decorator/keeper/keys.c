#include "decorator/keeper/keys.h"

#include "decorator/keeper/log.h"
#include "decorator/keeper/vault.h"
#include "decorator/load/grant.h"
#include "decorator/load/watch.h"

#include <search.h>
#include <string.h>
#include <sys/queue.h>

/* A handshake that has sent the old certificate still needs the old key. */
#define REPLACED_KEY_MS 30000
#define DEVICE_RETRY_MS 60000 /* for a renewal, while the old key still serves */
#define WITHDRAWN (-1)        /* in place of the time at which a key expires */

enum { CERTIFICATE_FILE, KEY_FILE, PIN_FILE, FILES };

/* The files of one identity, in one role. It is never freed. */
struct slot {
	enum role role;
	const char *certpath, *privkeypath, *pinpath;

	/* Under the table's lock. */
	struct holding *current;
	uint64_t granted_in; /* the last version of the policy that is known to grant it */

	/* Under this lock, which is held while the files are read and decoded. */
	pthread_mutex_t lock;
	struct stamp stamps[FILES];
	struct digest digest; /* of the files that the current key came from */
	int64_t next_look;
	int64_t next_retry; /* NEVER unless the last try failed */
	char *fault;        /* of that try */
	tlssep_status_t status;
	char paths[];
};

/* The table's reference to a key. */
struct holding {
	uint32_t number;
	struct key *key;
	struct slot *slot;
	int64_t expires; /* once it has left the list of current ones */
	LIST_ENTRY(holding) link;
};

LIST_HEAD(holdings, holding);

/* The lock is held only to search and to link. */
static struct {
	pthread_mutex_t lock;
	void *slots, *numbers;
	struct holdings current, outgoing;
	uint64_t reviewed; /* the version of the policy that decides which keys are granted */
} table = { .lock = PTHREAD_MUTEX_INITIALIZER };

static struct hardware *hardware;

void keys_prepare(struct hardware *shared)
{
	hardware = shared;
}

static int compare_numbers(const void *first, const void *second)
{
	const struct holding *a = first, *b = second;

	if (a->number == b->number)
		return 0;
	return a->number < b->number ? -1 : 1;
}

static int compare_slots(const void *first, const void *second)
{
	const struct slot *a = first, *b = second;
	int order = (int)a->role - (int)b->role;

	if (order == 0)
		order = strcmp(a->certpath, b->certpath);
	if (order == 0)
		order = strcmp(a->privkeypath, b->privkeypath);
	if (order == 0)
		order = strcmp(a->pinpath, b->pinpath);
	return order;
}

/* The next four functions need the table's lock. */

static struct slot *find_slot(const struct identity *identity, enum role role)
{
	struct slot wanted = { role, identity->certpath, identity->privkeypath,
		               .pinpath = identity->pinpath ?: "" };
	struct slot **found = tfind(&wanted, &table.slots, compare_slots);

	return found ? *found : NULL;
}

static struct slot *add_slot(const struct identity *identity, enum role role)
{
	const char *pinpath = identity->pinpath ?: "";
	size_t size =
		strlen(identity->certpath) + strlen(identity->privkeypath) + strlen(pinpath) + 3;
	AUTO_FREE struct slot *slot = calloc(1, sizeof *slot + size);

	if (!slot)
		return NULL;
	char *second = stpcpy(slot->paths, identity->certpath) + 1;
	char *third = stpcpy(second, identity->privkeypath) + 1;
	stpcpy(third, pinpath);
	slot->role = role;
	slot->certpath = slot->paths;
	slot->privkeypath = second;
	slot->pinpath = third;
	pthread_mutex_init(&slot->lock, NULL);
	return tsearch(slot, &table.slots, compare_slots) ? TAKE(slot) : NULL;
}

static bool is_withdrawn(const struct slot *slot)
{
	return slot->granted_in < table.reviewed;
}

static void retire(struct holding *holding, int64_t expires)
{
	holding->slot->current = NULL;
	holding->expires = expires;
	LIST_REMOVE(holding, link);
	LIST_INSERT_HEAD(&table.outgoing, holding, link);
}

static bool fail_withdrawn(struct error *error)
{
	return fail(error, TLSSEP_STATUS_DENIED,
	            "the key is not, or no longer, granted to this context");
}

static bool install(struct slot *slot, struct key *key, struct error *error)
{
	AUTO_FREE struct holding *holding = malloc(sizeof *holding);
	bool installed = false;

	if (!holding)
		return fail_memory(error);
	*holding = (struct holding){ .number = key->number, .key = key, .slot = slot };

	pthread_mutex_lock(&table.lock);
	if (is_withdrawn(slot)) {
		fail_withdrawn(error);
	} else if (!tsearch(holding, &table.numbers, compare_numbers)) {
		fail_memory(error);
	} else {
		if (slot->current)
			retire(slot->current, deadline_in(REPLACED_KEY_MS));
		LIST_INSERT_HEAD(&table.current, holding, link);
		slot->current = TAKE(holding);
		key_retain(key);
		installed = true;
	}
	pthread_mutex_unlock(&table.lock);
	return installed;
}

static struct key *current_key(const struct slot *slot)
{
	pthread_mutex_lock(&table.lock);
	struct key *key = slot->current ? key_retain(slot->current->key) : NULL;
	pthread_mutex_unlock(&table.lock);
	return key;
}

/* A new version of the PIN's file counts as a change, so that touching it allows another try. */
static bool digest_files(const struct identity_files *files, struct digest *digest,
                         struct error *error)
{
	return digest_add(digest, files->certificate.data, files->certificate.size, error) &&
	       digest_add(digest, files->key.data, files->key.size, error) &&
	       digest_add(digest, files->pin.marker, strlen(files->pin.marker), error);
}

/* A pair that is out of its dates is better than none, and worse than one within them. */
static bool renew(struct slot *slot, const struct wanted_key *wanted, const struct key *old,
                  struct error *error)
{
	const char *certpath = wanted->identity->certpath;
	AUTO_IDENTITY_FILES files = { 0 };
	struct digest digest = { { 0 } };
	struct error ignored;

	if (!identity_read(hardware->store->caller, wanted->identity, &files, error) ||
	    !digest_files(&files, &digest, error))
		return false;
	if (old && digests_equal(&digest, &slot->digest))
		return true;

	AUTO(key_s)
	fresh = key_new(wanted->identity, wanted->role, &files, hardware,
	                wanted->config->globals.provider_config, error);
	if (!fresh)
		return false;
	if (!credential_current(&fresh->credential, certpath, error)) {
		if (old && credential_current(&old->credential, certpath, &ignored))
			return false;
		log_line(LOG_ERR, "%s", error->text);
	}
	if (!install(slot, fresh, error))
		return false;
	slot->digest = digest;
	log_line(LOG_NOTICE, "using the key of %s as a %s%s", certpath,
	         wanted->role == ROLE_SERVER ? "server" : "client",
	         vault_is_locked() ? "" : "; RLIMIT_MEMLOCK is too low to keep it out of swap");
	return true;
}

/* Needs the slot's lock. */
static void refresh(struct slot *slot, const struct wanted_key *wanted)
{
	const struct identity *identity = wanted->identity;
	const char *paths[FILES] = { identity->certpath, file_with_key(identity),
		                     file_with_pin(identity) };
	AUTO(key_s) old = current_key(slot);
	bool has_answer = old || slot->fault;
	struct error fault;

	if (has_answer && now_ms() < slot->next_look)
		return;
	slot->next_look = deadline_in(LOOK_INTERVAL_MS);
	bool due = !old || now_ms() >= slot->next_retry;
	for (size_t i = 0; i < FILES && !due; i++)
		due = paths[i] && stamp_outdated(&slot->stamps[i], paths[i]);
	if (!due)
		return;

	for (size_t i = 0; i < FILES; i++)
		if (paths[i])
			slot->stamps[i] = stamp_of(paths[i]);
	if (renew(slot, wanted, old, &fault)) {
		slot->next_retry = NEVER;
		free(TAKE(slot->fault));
		return;
	}
	slot->next_retry = old && is_in_hardware(identity) ? deadline_in(DEVICE_RETRY_MS) : 0;
	slot->status = fault.status;
	if (is_new_fault(&slot->fault, &fault) && old)
		log_line(LOG_ERR, "keeping the last good certificate and key: %s", fault.text);
}

struct key *keys_load(const struct wanted_key *wanted, struct error *error)
{
	if (!check_grant(hardware->store->caller, wanted->keyring, wanted->identity->certpath,
	                 error))
		return NULL;

	pthread_mutex_lock(&table.lock);
	struct slot *slot = find_slot(wanted->identity, wanted->role);
	if (!slot)
		slot = add_slot(wanted->identity, wanted->role);
	if (slot)
		slot->granted_in = MAX(slot->granted_in, wanted->version);
	pthread_mutex_unlock(&table.lock);
	if (!slot) {
		fail_memory(error);
		return NULL;
	}

	pthread_mutex_lock(&slot->lock);
	refresh(slot, wanted);
	struct key *key = current_key(slot);
	if (!key && slot->fault)
		error_set(error, slot->status, "%s", slot->fault);
	else if (!key && slot->status == TLSSEP_STATUS_LIMIT)
		fail_memory(error);
	else if (!key)
		fail_withdrawn(error);
	pthread_mutex_unlock(&slot->lock);
	return key;
}

struct key *keys_find(uint32_t number, struct error *error)
{
	struct key *key = NULL;

	pthread_mutex_lock(&table.lock);
	struct holding **found =
		tfind(&(struct holding){ .number = number }, &table.numbers, compare_numbers);
	if (found && (*found)->expires != WITHDRAWN)
		key = key_retain((*found)->key);
	pthread_mutex_unlock(&table.lock);
	if (!key)
		fail_withdrawn(error);
	return key;
}

/* Users and groups are looked up only for a keyring that has been used, and outside the lock. */
static void confirm_grants(const struct keyring *keyring, enum role role, uint64_t version)
{
	bool granted = false;
	struct error ignored;

	for (size_t i = 0; i < keyring->count; i++) {
		pthread_mutex_lock(&table.lock);
		struct slot *slot = find_slot(&keyring->item[i], role);
		pthread_mutex_unlock(&table.lock);
		if (!slot)
			continue;
		if (!granted &&
		    !check_grant(hardware->store->caller, keyring, slot->certpath, &ignored))
			return;
		granted = true;
		pthread_mutex_lock(&table.lock);
		slot->granted_in = MAX(slot->granted_in, version);
		pthread_mutex_unlock(&table.lock);
	}
}

void keys_review(const struct config *config, uint64_t version)
{
	for (size_t i = 0; config && i <= config->stanza_count; i++) {
		const struct stanza *stanza = config_level(config, i);

		for (enum role role = 0; role < ROLE_COUNT; role++)
			if (has_own_keyring(config, stanza, role))
				confirm_grants(&stanza->keyring[role], role, version);
	}

	pthread_mutex_lock(&table.lock);
	table.reviewed = version;
	for (struct holding *holding = LIST_FIRST(&table.current), *next; holding; holding = next) {
		next = LIST_NEXT(holding, link);
		if (is_withdrawn(holding->slot))
			retire(holding, WITHDRAWN);
	}
	for (struct holding *holding = LIST_FIRST(&table.outgoing); holding;
	     holding = LIST_NEXT(holding, link))
		if (is_withdrawn(holding->slot))
			holding->expires = WITHDRAWN;
	pthread_mutex_unlock(&table.lock);
}

void keys_expire(void)
{
	struct holdings expired = LIST_HEAD_INITIALIZER(expired);
	int64_t now = now_ms();

	pthread_mutex_lock(&table.lock);
	for (struct holding *holding = LIST_FIRST(&table.outgoing), *next; holding;
	     holding = next) {
		next = LIST_NEXT(holding, link);
		if (holding->expires > now)
			continue;
		tdelete(holding, &table.numbers, compare_numbers);
		LIST_REMOVE(holding, link);
		LIST_INSERT_HEAD(&expired, holding, link);
	}
	pthread_mutex_unlock(&table.lock);

	for (struct holding *holding = LIST_FIRST(&expired), *next; holding; holding = next) {
		next = LIST_NEXT(holding, link);
		key_release(holding->key);
		free(holding);
	}
}
