/* What the files that judge a peer's chain share. */
#ifndef WORKER_TRIAL_H
#define WORKER_TRIAL_H

#include "decorator/worker/verify/verification.h"

DEFINE_AUTO(X509_STORE_CTX, X509_STORE_CTX_free)

/* One peer before the methods. */
struct trial {
	X509_STORE_CTX *presented;
	X509 *leaf;
	certificates *sent; /* with the leaf */
	struct verification *verification;
	char subject[TLSSEP_MAX_NAME_SIZE]; /* for messages */
};

enum vote {
	VOTE_FAIL,
	VOTE_PASS,          /* if the certificate also has the name */
	VOTE_PASS_ANY_NAME, /* the method has tied the key itself to the name */
	VOTE_VETO,
};

/* A method that cannot vote at all gives a reason whose status is not UNTRUSTED. */
typedef enum vote voter(const struct trial *trial, struct error *reason);

#endif
