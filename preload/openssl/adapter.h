/* The adapter for libssl. What we keep about its objects hangs on their ex_data. */
#ifndef PRELOAD_OPENSSL_ADAPTER_H
#define PRELOAD_OPENSSL_ADAPTER_H

#include "preload/tunnel.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

struct context_notes {
	struct alpn alpn;
	int (*verify)(X509_STORE_CTX *, void *); /* from SSL_CTX_set_cert_verify_callback() */
	void *verify_argument;
};

struct connection {
	SSL *ssl;
	struct tunnel tunnel;
	struct alpn alpn;
	bool has_alpn;     /* its own, in place of its context's */
	_Atomic int error; /* of the last call that did not succeed */
	_Atomic bool waiting;
	const SSL_CIPHER *cipher;
	STACK_OF(X509) * chain, *verified_chain;
};

/* objects.c */

/* Each makes what it does not find, and gives NULL if memory runs out. */
struct context_notes *notes_of(SSL_CTX *context);
struct connection *connection_of(const SSL *ssl);

/* Whether libssl itself is still barred from a handshake on this object. */
bool is_barred(const SSL *ssl);

/* start.c */

extern const struct adapter openssl_adapter;
void connection_start(struct connection *connection);
void connection_announce_failure(struct connection *connection);

/* store.c */

/* Whether the program asked for the system's CAs and no others. */
bool store_is_system(X509_STORE *store);

/* Writes the program's own CAs in PEM, if it has named a few in files. False on failure. */
MUST_CHECK bool store_export(X509_STORE *store, BIO *out);

/* verify.c */

X509_STORE *store_of(SSL *ssl);
tlssep_status_t connection_approve(void *owner);

/* OpenSSL's macros for stacks would link us to it. */
#define STACK_SIZE(stack) REAL(OPENSSL_sk_num)((const OPENSSL_STACK *)(stack))
#define STACK_ITEM(stack, index) REAL(OPENSSL_sk_value)((const OPENSSL_STACK *)(stack), index)

static inline void chain_free(STACK_OF(X509) * chain)
{
	OPENSSL_sk_freefunc release = (OPENSSL_sk_freefunc)REAL(X509_free);

	REAL(OPENSSL_sk_pop_free)((OPENSSL_STACK *)chain, release);
}

#endif
