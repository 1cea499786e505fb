/* Reading the index that pki/crl.h describes. */
#ifndef WORKER_VERIFY_CRL_INDEX_H
#define WORKER_VERIFY_CRL_INDEX_H

#include "decorator/pki/crl.h"

struct indexed_crl {
	X509_CRL *header;
	struct message body, serials;
	EVP_PKEY *checked_key; /* the last one that the signature was checked with, or NULL */
	bool signed_by_it;
};

struct crl_index {
	unsigned references;
	uint64_t id; /* No other index of this process has had it. */
	uint8_t *data;
	size_t size;
	bool is_mapped;
	struct indexed_crl *lists;
	size_t count;
};

/* Maps the keeper's memfd, whose pages all workers share. */
struct crl_index *crl_index_map(int fd, struct error *error);

/* Decodes and indexes a file of CRLs in this process. */
struct crl_index *crl_index_decode(const struct file *file, struct error *error);

void crl_index_release(struct crl_index *index);

typedef struct crl_index crl_index_s;
DEFINE_AUTO(crl_index_s, crl_index_release)

bool crl_lists(const struct indexed_crl *list, const struct digest *serial);

/* This hashes the whole CRL, so the answer for the last key is kept. */
MUST_CHECK bool crl_signed_by(struct indexed_crl *list, EVP_PKEY *key);

#endif
