/* Certificates, keys and CRLs from the contents of files. Faults have the status IDENTITY. */
#ifndef DECORATOR_PEM_H
#define DECORATOR_PEM_H

#include "decorator/pki/x509.h"

#define CHAIN_MAX 16
#define CHAIN_MAX_BYTES ((size_t)64 * 1024)

struct file {
	const char *path; /* or whatever else it goes by in messages */
	char *data;       /* with a NUL after it */
	size_t size;
};

#define AUTO_FILE __attribute__((cleanup(file_wipe))) struct file
void file_wipe(struct file *file);

/* At least one, or NULL. */
certificates *decode_certificates(const struct file *file, struct error *error);
crls *decode_crls(const struct file *file, struct error *error);
EVP_PKEY *decode_key(const struct file *file, struct error *error);

/* Calls handle with the DER of each PEM block that is labelled as certificates, until it fails. */
typedef bool block_handler(void *argument, const char *label, const struct file *der);
MUST_CHECK bool each_certificate_block(const struct file *file, block_handler *handle,
                                       void *argument, struct error *error);

/* chain.c: the file's certificate for this key, and then the rest of them in order. */
certificates *decode_chain(const struct file *file, const EVP_PKEY *key, const char *key_path,
                           struct error *error);

#endif
