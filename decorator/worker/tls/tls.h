/*
 * The TLS state of one connection. The files of this directory fill it in, mostly in OpenSSL's
 * callbacks. The layer above uses only handshake.h, records.h and failure.h.
 */
#ifndef WORKER_TLS_TLS_H
#define WORKER_TLS_TLS_H

#include "decorator/worker/base/address.h"
#include "decorator/worker/base/keeper_link.h"
#include "decorator/worker/base/task.h"
#include "decorator/worker/tls/grounds.h"
#include "decorator/worker/verify/supplied.h"
#include "decorator/worker/verify/verification.h"

/* What is needed only until the handshake is over. */
struct handshake {
	/* From the application. */
	bool tls13_only;
	int verify_mode;
	char server_name[TLSSEP_MAX_NAME_SIZE]; /* the SNI; may be empty */
	uint8_t alpn[256];                      /* our protocols, in wire format */
	unsigned alpn_size;
	struct supplies supplies;
	SSL_SESSION *borrowed; /* a copy from the connection that it wants to resume, or NULL */
	struct endpoint local, remote;

	BIO *bio;       /* for the SSL, until there is one */
	uint8_t *facts; /* FACTS_MAX bytes of shared memory */

	/* From the keeper. The views in each struct point into the answer before it. */
	struct answer *rule_answer;
	struct rule rule;
	struct answer *identities_answer; /* NULL until they have been asked for */
	struct identities_answer identities;

	struct presented offers[IDENTITIES_MAX];
	X509 *leaves[IDENTITIES_MAX]; /* of those identities; the SSL holds them */
	bool certificate_requested;   /* of us, as a client */
	bool is_alone;                /* The worker has no other handshake just now. */
	struct verification verification;
	tlssep_status_t failure; /* OK until it has failed */
};

/* What picks our identity. A client keeps it, since a TLS 1.3 server may ask at any time. */
struct identity_wish {
	bool none;                 /* TLSSEP_NO_IDENTITY */
	char *host;                /* the server that a client expects */
	char *name;                /* may be NULL */
	struct supplied *supplied; /* NULL unless the program brought a key */
};

/*
 * What an established connection rests on, and what tlssep status shows of it. It outlasts
 * tls_end(), but for peer_name. basis.h fills it in.
 */
struct basis {
	char *peer_name; /* as verified, or empty; NULL until the handshake has succeeded */
	uint32_t identities[IDENTITIES_MAX]; /* those that we offered; 0 stands for none */
	bool is_server;
	struct endpoint remote;
	const char *version;
	char group[32];
	uint64_t received, sent; /* bytes of plaintext */
};

struct tls {
	SSL *ssl; /* NULL until the handshake has its rule, and after tls_end() */
	struct handshake *handshake;
	struct task task; /* for the steps that may wait for the keeper or the resolver */
	void (*woken)(void *owner);
	void (*send_ahead)(void *owner);
	void *owner;
	struct identity_wish wish;
	struct basis basis;

	uint8_t binding[SHA256_DIGEST_LENGTH]; /* what a session must not cross; see session.h */
	struct grounds grounds;
	bool is_tied; /* TLSSEP_TIED */
	bool keeps_sessions;
	bool asked_late;             /* The server asked for our certificate after the handshake. */
	bool declined_renegotiation; /* and no data has come since */
	bool may_be_refused;         /* A TLS 1.3 server has yet to show that it accepts us. */
	uint64_t key_usage;          /* bytes sent since the last key update */
	uint32_t stall_timeout;      /* the rule's, in seconds; 0 until the handshake is over */
};

static inline struct tls *tls_of(const SSL *ssl)
{
	return SSL_get_app_data(ssl);
}

/* For the log: the peer's address or, failing that, its name. */
static inline const char *tls_peer(const struct tls *tls)
{
	const struct handshake *handshake = tls->handshake;

	if (handshake && handshake->remote.text[0])
		return handshake->remote.text;
	return tls->wish.host ? tls->wish.host : "a peer";
}

#endif
