/* What the files that judge a peer's chain share. */
#ifndef WORKER_TRIAL_H
#define WORKER_TRIAL_H

#include "decorator/worker/worker.h"

DEFINE_AUTO(X509_STORE_CTX, X509_STORE_CTX_free)

/* One peer before the methods. */
struct trial {
	X509_STORE_CTX *presented;
	X509 *leaf;
	certificates *sent; /* with the leaf */
	struct handshake *handshake;
	char subject[TLSSEP_MAX_NAME_SIZE]; /* for messages */
};

enum vote {
	VOTE_FAIL,
	VOTE_PASS,          /* if the certificate also has the name */
	VOTE_PASS_ANY_NAME, /* the method has tied the key itself to the name */
	VOTE_VETO,
};

#define fail_untrusted(error, ...) fail(error, TLSSEP_STATUS_UNTRUSTED, __VA_ARGS__)

/* A method that cannot vote at all gives a reason whose status is not UNTRUSTED. */
typedef enum vote voter(const struct trial *trial, struct error *reason);

/* methods.c */

extern voter *const voters[METHOD_COUNT];

/* tlsa.c */

voter vote_dane;

/* path.c */

/* Those of the policy's anchors that could end this peer's chain. */
certificates *find_anchors(const struct trial *trial, struct error *reason);

/* A search for a path from the leaf to any of the anchors. Each method has its own. */
X509_STORE_CTX *path_new(const struct trial *trial, certificates *anchors, struct error *reason);

/* Checks signatures, dates and purpose. The handshake keeps the longest chain that passes. */
MUST_CHECK bool path_check(const struct trial *trial, X509_STORE_CTX *path, struct error *reason);

/* revocation.c */

/* Fails with the reason for a veto. Adds the issuer to a chain that lacks it, if it was sent. */
MUST_CHECK bool check_crls(const struct trial *trial, unsigned passed, struct error *reason);

#endif
