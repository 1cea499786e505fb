/* The keys that are loaded: across reloads, through renewals, and until their grant ends. */
#ifndef KEEPER_KEYS_H
#define KEEPER_KEYS_H

#include "decorator/keeper/key.h"

/* hardware must last, and its store tells who the caller is. */
void keys_prepare(struct hardware *hardware);

/* An identity, and the version of the policy that it was chosen from. */
struct wanted_key {
	const struct config *config;
	uint64_t version;
	const struct keyring *keyring;
	const struct identity *identity;
	enum role role;
	bool afresh; /* look at its files now, however recent the last look was */
};

/*
 * A reference to an identity's key, if the caller may use it. Takes up any change to its files, at
 * most twice a second. Waits only for another thread that is loading the same identity.
 */
struct key *keys_load(const struct wanted_key *wanted, struct error *error);

/* The number of an identity's usage. 0 if it has never been loaded, or memory has run out. */
uint32_t keys_number_of(const struct identity *identity, enum role role);

/* A reference to a key that has been loaded, and is still granted. */
struct key *keys_find(uint32_t number, struct error *error);

/* Wipes the keys that a new version of the policy does not grant; all if config is NULL. */
void keys_review(const struct config *config, uint64_t version);

/* Wipes the keys that were replaced a while ago, and closes withdrawn ones that are in a device. */
void keys_expire(void);

#endif
