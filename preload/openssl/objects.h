/* What we keep about libssl's contexts and connections. It hangs on their ex_data. */
#ifndef PRELOAD_OPENSSL_OBJECTS_H
#define PRELOAD_OPENSSL_OBJECTS_H

#include "preload/alpn.h"
#include "preload/tunnel.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

typedef STACK_OF(X509) chain_t;

struct context_notes {
	struct alpn alpn;
	int (*verify)(X509_STORE_CTX *, void *); /* from SSL_CTX_set_cert_verify_callback() */
	void *verify_argument;
};

struct connection {
	SSL *ssl;
	struct tunnel tunnel;
	struct alpn alpn;
	bool has_alpn;        /* its own, in place of its context's */
	_Atomic int error;    /* of the last call that did not succeed */
	_Atomic bool waiting; /* the last call must be repeated */
	const SSL_CIPHER *cipher;
	chain_t *chain, *verified_chain;
};

/* Each makes what it does not find, and gives NULL if memory runs out. */
struct context_notes *notes_of(SSL_CTX *context);
struct connection *connection_of(const SSL *ssl);

/* NULL if the object has not been used yet. */
struct connection *find_connection(const SSL *ssl);

/* Whether libssl itself is still barred from a handshake on this object. */
bool is_barred(const SSL *ssl);

/* OpenSSL's macros for stacks would link us to it. */
#define STACK_SIZE(stack) REAL(OPENSSL_sk_num)((const OPENSSL_STACK *)(stack))
#define STACK_ITEM(stack, index) REAL(OPENSSL_sk_value)((const OPENSSL_STACK *)(stack), index)

void chain_free(chain_t *chain);
DEFINE_AUTO(chain_t, chain_free)

#endif
