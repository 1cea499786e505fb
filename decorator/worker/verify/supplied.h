/* The CAs, CRLs, pins and identity that a program brings. The keeper never sees them. */
#ifndef WORKER_VERIFY_SUPPLIED_H
#define WORKER_VERIFY_SUPPLIED_H

#include "channel/protocol.h"
#include "channel/requests.h"
#include "decorator/pki/x509.h"

#include <openssl/sha.h>

/* Any part may be NULL or empty. Connections that bring the same things share one. */
struct supplied {
	unsigned references;
	uint8_t hash[SHA256_DIGEST_LENGTH];
	certificates *anchors;
	struct crl_index *crls;
	uint8_t pin_bytes[2 * REQUEST_MAX];
	struct message pins;
	EVP_PKEY *key;
	certificates *chain; /* of that key, the leaf first */
};

/* Where an open_request has left them. */
struct supplies {
	uint8_t *untrusted; /* the slot's out_data, whose pages supplied_read() gives back */
	uint32_t sizes[SUPPLY_COUNT];
	char *pins;
};

/* Leaves *ret NULL if the program brought nothing. The caller releases it, on failure too. */
MUST_CHECK bool supplied_read(const struct supplies *supplies, struct supplied **ret,
                              struct error *error);
void supplied_release(struct supplied *supplied);

/* Whether the program brought something to trust, beyond what to distrust. */
bool supplied_trust(const struct supplied *supplied);

#endif
