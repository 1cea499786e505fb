/* Keys that stay in a device, behind a provider that the administrator has configured. */
#ifndef LOAD_HARDWARE_H
#define LOAD_HARDWARE_H

#include "decorator/load/pin.h"
#include "decorator/pki/pem.h"
#include "decorator/pki/signature.h"

#include <pthread.h>

/* What a process's hardware keys share. */
struct hardware {
	const struct store *store; /* for the caller, and the record of wrong PINs */
	pthread_mutex_t lock;      /* Providers of devices are not all safe for threads. */
	OSSL_LIB_CTX *library;     /* apart from the default one, which was loaded before a fork */
	struct refusal *refusals;
};

#define HARDWARE_FOR(its_store) \
	{ \
		.store = (its_store), .lock = PTHREAD_MUTEX_INITIALIZER \
	}

/*
 * provider_config may be NULL for the system's, and is read only for the first key. pin_text is the
 * content of pinpath, and has no data if there is none. pin is NULL if the key has no PIN at all.
 */
struct key_address {
	const char *provider_config, *uri;
	const struct file *pin_text;
	const struct pin_version *pin;
};

/* No error quotes the URI, which may hold a PIN. */
EVP_PKEY *hardware_open(struct hardware *hardware, const struct key_address *address,
                        struct error *error);
MUST_CHECK bool hardware_sign(struct hardware *hardware, EVP_PKEY *key, struct pin_version *pin,
                              const struct signing *signing, struct signature *ret,
                              struct error *error);
void hardware_close(struct hardware *hardware, EVP_PKEY *key);

#endif
