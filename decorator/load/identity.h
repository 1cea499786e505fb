/* An identity's files: its key, its chain and its staple. */
#ifndef LOAD_IDENTITY_H
#define LOAD_IDENTITY_H

#include "decorator/load/hardware.h"

/* The contents of an identity's files. Those that it does not have are without data. */
struct identity_files {
	struct file certificate, key, pin_text;
	struct pin_version pin; /* its marker is empty if there is no PIN */
};

#define AUTO_IDENTITY_FILES __attribute__((cleanup(identity_files_wipe))) struct identity_files
void identity_files_wipe(struct identity_files *files);

/* A private key and the certificates that go with it. */
struct credential {
	EVP_PKEY *private;
	certificates *chain;       /* the leaf first */
	struct hardware *hardware; /* NULL for a key in software */
	struct pin_version pin;
};

#define AUTO_CREDENTIAL __attribute__((cleanup(credential_clear))) struct credential
void credential_clear(struct credential *credential);

static inline X509 *leaf_of(const struct credential *credential)
{
	return sk_X509_value(credential->chain, 0);
}

/* Each of these two fills in a ret that begins as all zeros, and needs clearing after a failure. */
MUST_CHECK bool identity_read(const struct caller *caller, const struct identity *identity,
                              struct identity_files *ret, struct error *error);

/* hardware and provider_config are used only for a key that is in hardware. */
MUST_CHECK bool identity_decode(const struct identity *identity, const struct identity_files *files,
                                struct hardware *hardware, const char *provider_config,
                                struct credential *ret, struct error *error);

/* Whether the certificate is within its dates. certpath names it in the error. */
MUST_CHECK bool credential_current(const struct credential *credential, const char *certpath,
                                   struct error *error);

MUST_CHECK bool credential_sign(struct credential *credential, const struct signing *signing,
                                struct signature *ret, struct error *error);

/* Whether a file holds a current OCSP response for the leaf. The client judges the rest. */
MUST_CHECK bool check_staple(const struct file *file, const X509 *leaf, int64_t *ret_expires,
                             struct error *error);

#endif
