/* The adapter for GnuTLS. Its objects have no room for us, so we keep tables by their addresses. */
#ifndef PRELOAD_GNUTLS_ADAPTER_H
#define PRELOAD_GNUTLS_ADAPTER_H

#include "preload/tunnel.h"

#include <gnutls/gnutls.h>
#include <gnutls/x509.h>

#define CHAIN_MAX 16

/* In both of these, the key comes first. */

struct credentials {
	gnutls_certificate_credentials_t real;
	bool wants_system, has_crl;
	gnutls_certificate_verify_function *verify;
};

struct session {
	gnutls_session_t real;
	unsigned flags; /* of gnutls_init() */
	struct tunnel tunnel;

	gnutls_pull_func pull;
	gnutls_push_func push;
	gnutls_vec_push_func vector_push;
	gnutls_errno_func get_errno;

	bool corked;
	uint8_t *held; /* what was sent while corked */
	size_t held_size;

	char *server_name;
	struct alpn alpn;
	bool refuses_tls12, refuses_tls13;
	uint64_t refused_ciphers; /* a bit for each gnutls_cipher_algorithm_t */

	gnutls_certificate_verify_function *verify;
	gnutls_typed_vdata_st host, *demands; /* these three: of gnutls_session_set_verify_cert() */
	unsigned demand_count, verify_flags;
	unsigned verify_status;

	gnutls_cipher_algorithm_t cipher;
	gnutls_datum_t chain[CHAIN_MAX]; /* points into the tunnel's */
	unsigned chain_length;
};

/* objects.c */

/* NULL for an object that was made behind our back. */
struct session *session_of(gnutls_session_t real);
struct credentials *credentials_of(gnutls_certificate_credentials_t real);

/* The certificate credentials that are set on a session, or NULL. */
struct credentials *session_credentials(const struct session *session);

/* start.c */

extern const struct adapter gnutls_adapter;
void session_start(struct session *session);

/* verify.c */

/* Counts the program's own CAs, up to limit. Unless list is NULL, it receives copies. */
unsigned list_own_cas(const struct credentials *credentials, gnutls_x509_crt_t *list,
                      unsigned limit);
void free_certificates(gnutls_x509_crt_t *list, unsigned count);
tlssep_status_t session_approve(void *owner);

#endif
