/* What we keep about GnuTLS's objects. They have no room for it, so it is in tables by address. */
#ifndef PRELOAD_GNUTLS_OBJECTS_H
#define PRELOAD_GNUTLS_OBJECTS_H

#include "preload/alpn.h"
#include "preload/tunnel.h"

#include <gnutls/gnutls.h>
#include <gnutls/x509.h>
#include <limits.h>

#define CHAIN_MAX 16
#define NOT_VERIFIED UINT_MAX /* GnuTLS's status for a session that it has not verified */

struct credentials {
	gnutls_certificate_credentials_t real; /* first, as the key */
	bool wants_system, has_crl;
	gnutls_certificate_verify_function *verify;
};

struct session {
	gnutls_session_t real;   /* first, as the key */
	unsigned flags;          /* of gnutls_init() */
	const char *unsupported; /* a feature that the program has set up, and we lack */
	struct tunnel tunnel;

	gnutls_pull_func pull;
	gnutls_pull_timeout_func wait;
	gnutls_push_func push;
	gnutls_vec_push_func vector_push;
	gnutls_errno_func get_errno;
	unsigned handshake_timeout, record_timeout; /* in milliseconds, or 0 for none */
	int64_t handshake_deadline;

	bool corked;
	uint8_t *held; /* what was sent while corked */
	size_t held_size;

	char *server_name;
	struct alpn alpn;
	bool refuses_tls12, refuses_tls13;
	uint64_t refused_ciphers; /* a bit for each gnutls_cipher_algorithm_t */
	uintptr_t saved_token;    /* from gnutls_session_set_data() */
	gnutls_handshake_hook_func on_ticket;

	gnutls_certificate_verify_function *verify;
	int verify_error; /* what the handshake gives after that function has refused */

	/* From gnutls_session_set_verify_cert(), and its result. */
	gnutls_typed_vdata_st host, *demands;
	unsigned demand_count, verify_flags;
	unsigned verify_status;

	gnutls_cipher_algorithm_t cipher;
	gnutls_datum_t chain[CHAIN_MAX]; /* points into the tunnel's */
	unsigned chain_length;
};

/* NULL for an object that was made without passing our hooks. */
struct session *session_of(gnutls_session_t real);
struct credentials *credentials_of(gnutls_certificate_credentials_t real);
void credentials_forget(gnutls_certificate_credentials_t real);

/* The certificate credentials that are set on a session, or NULL. */
struct credentials *session_credentials(const struct session *session);

bool session_refuses_cipher(const struct session *session, gnutls_cipher_algorithm_t cipher);

/* Copies bytes into memory that the program will free with gnutls_free(). Gives GnuTLS's result. */
int give_copy(const void *data, size_t size, gnutls_datum_t *ret);

/* Frees what GnuTLS has allocated. */
void release(void *allocated);

#endif
