#include "decorator/keeper/keys.h"

#include "decorator/keeper/items.h"
#include "decorator/keeper/log.h"
#include "decorator/keeper/vault.h"
#include "decorator/load/grant.h"
#include "decorator/load/watch.h"
#include "decorator/status/tally.h"

#include <search.h>
#include <stdio.h>
#include <string.h>

/* A handshake that has sent the old certificate still needs the old key. */
#define REPLACED_KEY_MS 30000
#define DEVICE_RETRY_MS 60000 /* for a renewal, while the old key still serves */

enum { CERTIFICATE_FILE, KEY_FILE, PIN_FILE, FILES };

/* The files of one identity, in one role. */
struct slot {
	struct item item;
	struct key *current; /* under the table's lock */
	uint64_t granted_in; /* the same; the last version of the policy known to grant it */
	struct usage *_Atomic usage; /* NULL until a key has been loaded */

	/* Under the item's lock. */
	struct stamp stamps[FILES];
	struct digest digest; /* of the files that the current key came from */
	int64_t next_retry;   /* after a fault */
};

static struct items slots = ITEMS_OF(struct slot);
static struct hardware *hardware;

/* It has one reference to each of its keys. The lock is held only to search and to link. */
static struct {
	pthread_mutex_t lock;
	void *by_number;
	struct key *outgoing; /* those that are in no slot */
	uint64_t reviewed;    /* the version of the policy that decides which keys are granted */
} table = { .lock = PTHREAD_MUTEX_INITIALIZER };

void keys_prepare(struct hardware *shared)
{
	hardware = shared;
}

static int compare_numbers(const void *first, const void *second)
{
	const struct key *a = first, *b = second;

	if (a->number == b->number)
		return 0;
	return a->number < b->number ? -1 : 1;
}

/* No value in a policy holds a newline. */
static struct slot *find_slot(const struct identity *identity, enum role role, bool add)
{
	char *name;

	if (asprintf(&name, "%d\n%s\n%s\n%s", role, identity->certpath, identity->privkeypath,
	             identity->pinpath ?: "") < 0)
		return NULL;
	struct slot *slot = items_find(&slots, name, add);
	free(name);
	return slot;
}

uint32_t keys_number_of(const struct identity *identity, enum role role)
{
	const struct slot *slot = find_slot(identity, role, false);

	return slot && slot->usage ? slot->usage->number : 0;
}

static void confirm(struct slot *slot, uint64_t version)
{
	HOLD(&table.lock);
	slot->granted_in = MAX(version, slot->granted_in);
}

/* Needs the table's lock. */
static void retire(struct slot *slot, int64_t expires)
{
	struct key *key = TAKE(slot->current);

	if (!key)
		return;
	key->usage->expires = 0;
	key->expires = expires;
	key->next = table.outgoing;
	table.outgoing = key;
}

static bool fail_withdrawn(struct error *error)
{
	return fail(error, TLSSEP_STATUS_DENIED,
	            "the key is not, or no longer, granted to this context");
}

static bool install(struct slot *slot, struct key *key, struct error *error)
{
	HOLD(&table.lock);
	if (slot->granted_in < table.reviewed)
		return fail_withdrawn(error);
	if (!tsearch(key, &table.by_number, compare_numbers))
		return fail_memory(error);
	retire(slot, deadline_in(REPLACED_KEY_MS));
	key->granted_in = &slot->granted_in;
	key->usage = slot->usage;
	key->usage->expires = certificate_time(X509_get0_notAfter(leaf_of(&key->credential)));
	slot->current = key_retain(key);
	return true;
}

static struct key *current_key(const struct slot *slot)
{
	HOLD(&table.lock);
	return key_retain(slot->current);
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
	enum usage_kind kind = wanted->role == ROLE_SERVER ? USAGE_SERVER_KEY : USAGE_CLIENT_KEY;
	if (!slot->usage)
		slot->usage = usage_add(kind, certpath, wanted->identity->name);
	if (!slot->usage)
		return fail_memory(error);
	if (!install(slot, fresh, error))
		return false;
	slot->digest = digest;
	log_line(LOG_NOTICE, "using the key of %s as a %s%s", certpath,
	         wanted->role == ROLE_SERVER ? "server" : "client",
	         vault_is_locked() ? "" : "; RLIMIT_MEMLOCK is too low to keep it out of swap");
	return true;
}

/* Needs the item's lock. */
static void refresh(struct slot *slot, const struct wanted_key *wanted)
{
	const struct identity *identity = wanted->identity;
	const char *paths[FILES] = { identity->certpath, file_with_key(identity),
		                     file_with_pin(identity) };
	struct error *last = &slot->item.fault, fault;
	bool has_failed = last->status != TLSSEP_STATUS_OK;
	AUTO(key_s) old = current_key(slot);

	if (!item_is_due(&slot->item) && !wanted->afresh && (old || has_failed))
		return;
	bool outdated = !old || (has_failed && now_ms() >= slot->next_retry);
	for (size_t i = 0; i < FILES && !outdated; i++)
		outdated = paths[i] && stamp_outdated(&slot->stamps[i], paths[i]);
	if (!outdated)
		return;

	for (size_t i = 0; i < FILES; i++)
		if (paths[i])
			slot->stamps[i] = stamp_of(paths[i]);
	if (renew(slot, wanted, old, &fault)) {
		*last = (struct error){ .status = TLSSEP_STATUS_OK };
		return;
	}
	slot->next_retry = is_in_hardware(identity) ? deadline_in(DEVICE_RETRY_MS) : 0;
	if (old && strcmp(last->text, fault.text) != 0) {
		if (fault.status == TLSSEP_STATUS_LIMIT)
			log_line(LOG_ERR, "refusing handshakes until a key reloads: %s",
			         fault.text);
		else
			log_line(LOG_ERR, "keeping the last good certificate and key: %s",
			         fault.text);
		tally_add(COUNT_RELOAD_FAILURES, 1);
	}
	*last = fault;
}

struct key *keys_load(const struct wanted_key *wanted, struct error *error)
{
	if (!check_grant(hardware->store->caller, wanted->keyring, wanted->identity->certpath,
	                 error))
		return NULL;
	struct slot *slot = find_slot(wanted->identity, wanted->role, true);
	if (!slot) {
		fail_memory(error);
		return NULL;
	}
	confirm(slot, wanted->version);

	HOLD(&slot->item.lock);
	refresh(slot, wanted);
	*error = slot->item.fault;
	/* The caller can use up our descriptors, and would so keep a key that has been replaced. */
	if (error->status == TLSSEP_STATUS_LIMIT)
		return NULL;
	struct key *key = current_key(slot);
	if (!key && error->status == TLSSEP_STATUS_OK)
		fail_withdrawn(error);
	return key;
}

struct key *keys_find(uint32_t number, struct error *error)
{
	HOLD(&table.lock);
	struct key **found =
		tfind(&(struct key){ .number = number }, &table.by_number, compare_numbers);

	if (found && *(*found)->granted_in >= table.reviewed)
		return key_retain(*found);
	fail_withdrawn(error);
	return NULL;
}

/* Users and groups are looked up only for a keyring that has been used. */
static void confirm_grants(const struct keyring *keyring, enum role role, uint64_t version)
{
	bool granted = false;
	struct error ignored;

	for (size_t i = 0; i < keyring->count; i++) {
		struct slot *slot = find_slot(&keyring->item[i], role, false);

		if (!slot)
			continue;
		if (!granted && !check_grant(hardware->store->caller, keyring, "", &ignored))
			return;
		granted = true;
		confirm(slot, version);
	}
}

/* Closing a key in a device may have to wait for that device, which a reload must not do. */
static void wipe_outgoing(bool in_devices_too)
{
	struct key *doomed = NULL;
	int64_t now = now_ms();

	pthread_mutex_lock(&table.lock);
	for (struct key **link = &table.outgoing; *link;) {
		struct key *key = *link;
		bool is_over = key->expires <= now || *key->granted_in < table.reviewed;

		if (!is_over || (key->credential.hardware && !in_devices_too)) {
			link = &key->next;
			continue;
		}
		tdelete(key, &table.by_number, compare_numbers);
		*link = key->next;
		key->next = doomed;
		doomed = key;
	}
	pthread_mutex_unlock(&table.lock);

	while (doomed) {
		AUTO(key_s) key = doomed;

		doomed = key->next;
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
	for (uint32_t i = 0; items_at(&slots, i); i++) {
		struct slot *slot = items_at(&slots, i);

		if (slot->granted_in < version)
			retire(slot, 0);
	}
	pthread_mutex_unlock(&table.lock);
	wipe_outgoing(false);
}

void keys_expire(void)
{
	wipe_outgoing(true);
}
