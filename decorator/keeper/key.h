/* One private key with its chain. Any thread that holds a reference may sign with it. */
#ifndef KEEPER_KEY_H
#define KEEPER_KEY_H

#include "decorator/load/identity.h"
#include "decorator/status/usage.h"

#include <stdatomic.h>

struct key {
	uint32_t number; /* never used again */
	enum role role;
	struct credential credential; /* without its private key if that is in encrypted */
	struct file encrypted;        /* the key's file, if the vault had no room */
	struct usage *usage;          /* its identity's */
	atomic_uint references;

	/* For keys.c, which lists the keys that are no longer their identity's current one. */
	const uint64_t *granted_in;
	int64_t expires;
	struct key *next;
};

/* hardware and provider_config are as for identity_decode(). */
struct key *key_new(const struct identity *identity, enum role role,
                    const struct identity_files *files, struct hardware *hardware,
                    const char *provider_config, struct error *error);

struct key *key_retain(struct key *key);

/* The last release wipes the key. For one in hardware, it waits for the device. */
void key_release(struct key *key);
typedef struct key key_s;
DEFINE_AUTO(key_s, key_release)

MUST_CHECK bool key_sign(struct key *key, const struct signing *signing, struct signature *ret,
                         struct error *error);

#endif
