/*
 * Stand-in keys for OpenSSL. Each is a public key and a handle, and has its host get each signature
 * from the keeper. There are two hosts: the worker, and the provider that other programs load.
 */
#ifndef STANDIN_KEY_H
#define STANDIN_KEY_H

#include "channel/message.h"

#include <openssl/core_dispatch.h>
#include <openssl/evp.h>

/* The name of the operations on these keys, and of the parameter that imports one. */
#define STANDIN_NAME "TLSSEP-KEEPER"
#define STANDIN_PROPERTY "provider=tlssep"

#define DISPATCH(id, function) \
	{ \
		id, (void (*)(void))(function) \
	}

struct standin_host;

struct standin {
	const struct standin_host *host;
	EVP_PKEY *public;
	void *handle; /* means something only to the host */
};

struct standin_request {
	const char *digest; /* such as "SHA256", or NULL */
	bool pss;
	struct message message;
};

struct standin_host {
	/* size comes in as the room in ret. The host reports a failure itself. */
	bool (*sign)(const struct standin *key, const struct standin_request *request, uint8_t *ret,
	             size_t *size);

	/* Reports that the program has asked for something that the keeper never does. */
	void (*refuse)(const struct standin *key, const char *cause);

	/* Optional. Gives a handle for the same identity's key with this public half, or NULL. */
	void *(*reopen)(const struct standin *key, EVP_PKEY *public);

	void (*close)(void *handle);
};

/* What OpenSSL holds for a key. */
struct standin_key;

/*
 * The key management, for OSSL_OP_KEYMGMT. A host makes a key by giving OpenSSL a struct standin:
 * as a decoder's reference, or as the parameter STANDIN_NAME of an import. If OpenSSL gets as far
 * as making the key, public and handle are taken and set to NULL.
 */
extern const OSSL_ALGORITHM standin_keys[];

/*
 * Only the last entry of standin_keys: the type STANDIN_NAME, which no key has. It exists because
 * OpenSSL tries a decoder only if that is named after some type of key.
 */
extern const OSSL_ALGORITHM standin_unused_type[];

/* The result lasts as long as the key. It is NULL for a key that cannot sign. */
const struct standin *standin_of(const struct standin_key *key);

/* Releases whatever has not been taken. */
void standin_done(struct standin *standin);

#endif
