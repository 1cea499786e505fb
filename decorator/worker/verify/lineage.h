/*
 * What it takes to hold a peer against later CRLs, without keeping its certificates. Each
 * certificate of the verified chain gives its serial number's digest, and its issuer's name and
 * key.
 */
#ifndef WORKER_VERIFY_LINEAGE_H
#define WORKER_VERIFY_LINEAGE_H

#include "decorator/worker/verify/crl_set.h"

struct lineage {
	struct digest leaf_serial;
	struct ancestry *ancestry; /* all the rest, which peers of one CA share; NULL for no peer */
};

/* Writes the lineage for a session to carry. chain may be NULL, and so may leaf. */
void put_lineage(struct message *message, X509 *leaf, const certificates *chain);

/* Takes what put_lineage() wrote. Fails only for lack of memory. */
MUST_CHECK bool lineage_keep(struct message encoded, struct lineage *ret);
void lineage_release(struct lineage *lineage);

/*
 * Whether a CRL lists one of the certificates, and is signed by that certificate's issuer. If so,
 * *ret_is_leaf says which. A CRL's dates do not matter, since a revocation is never taken back.
 */
bool lineage_revoked(const struct lineage *lineage, const struct crl_set *set, bool *ret_is_leaf);

#endif
