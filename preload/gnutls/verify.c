/*
 * The checks that GnuTLS would have made for the program, on top of the policy's. A request for the
 * system's CAs is only noted, since the policy's verdict stands in for them.
 */
#include "preload/gnutls/adapter.h"

#include <string.h>

/* Gives the number of CAs that were "loaded". */
static int want_system(gnutls_certificate_credentials_t real)
{
	struct credentials *credentials = credentials_of(real);

	if (!credentials)
		return GNUTLS_E_INVALID_REQUEST;
	credentials->wants_system = true;
	return 1;
}

HOOK int gnutls_certificate_set_x509_system_trust(gnutls_certificate_credentials_t real)
{
	return want_system(real);
}

HOOK int gnutls_certificate_set_x509_trust_file(gnutls_certificate_credentials_t real,
                                                const char *path, gnutls_x509_crt_fmt_t format)
{
	return is_system_store(path)
	               ? want_system(real)
	               : REAL(gnutls_certificate_set_x509_trust_file)(real, path, format);
}

HOOK int gnutls_certificate_set_x509_trust_dir(gnutls_certificate_credentials_t real,
                                               const char *path, gnutls_x509_crt_fmt_t format)
{
	return is_system_store(path)
	               ? want_system(real)
	               : REAL(gnutls_certificate_set_x509_trust_dir)(real, path, format);
}

/* GnuTLS looks at CRLs only once it has found the CA, so nothing can stand in for that. */
static gnutls_certificate_credentials_t with_crl(gnutls_certificate_credentials_t real)
{
	struct credentials *credentials = credentials_of(real);

	if (credentials)
		credentials->has_crl = true;
	return real;
}

HOOK int gnutls_certificate_set_x509_crl_file(gnutls_certificate_credentials_t real,
                                              const char *path, gnutls_x509_crt_fmt_t format)
{
	return REAL(gnutls_certificate_set_x509_crl_file)(with_crl(real), path, format);
}

HOOK int gnutls_certificate_set_x509_crl_mem(gnutls_certificate_credentials_t real,
                                             const gnutls_datum_t *crl,
                                             gnutls_x509_crt_fmt_t format)
{
	return REAL(gnutls_certificate_set_x509_crl_mem)(with_crl(real), crl, format);
}

HOOK int gnutls_certificate_set_x509_crl(gnutls_certificate_credentials_t real,
                                         gnutls_x509_crl_t *list, int count)
{
	return REAL(gnutls_certificate_set_x509_crl)(with_crl(real), list, count);
}

static gnutls_x509_trust_list_t trust_of(const struct credentials *credentials)
{
	gnutls_x509_trust_list_t trust;

	REAL(gnutls_certificate_get_trust_list)(credentials->real, &trust);
	return trust;
}

void free_certificates(gnutls_x509_crt_t *list, unsigned count)
{
	for (unsigned i = 0; i < count; i++)
		REAL(gnutls_x509_crt_deinit)(list[i]);
}

unsigned list_own_cas(const struct credentials *credentials, gnutls_x509_crt_t *list,
                      unsigned limit)
{
	gnutls_x509_trust_list_t trust = trust_of(credentials);
	gnutls_x509_trust_list_iter_t cursor = NULL;
	gnutls_x509_crt_t ca;
	unsigned count = 0;

	for (; count < limit && REAL(gnutls_x509_trust_list_iter_get_ca)(trust, &cursor, &ca) >= 0;
	     count++) {
		if (list)
			list[count] = ca;
		else
			free_certificates(&ca, 1);
	}
	REAL(gnutls_x509_trust_list_iter_deinit)(cursor);
	return count;
}

HOOK int gnutls_certificate_verify_peers(gnutls_session_t real, gnutls_typed_vdata_st *demands,
                                         unsigned int demand_count, unsigned int *status)
{
	const struct session *session = session_of(real);
	const struct credentials *credentials = session ? session_credentials(session) : NULL;
	gnutls_x509_crt_t chain[CHAIN_MAX];
	unsigned length = 0;
	int result = 0;

	*status = GNUTLS_CERT_INVALID;
	if (!credentials || session->chain_length == 0)
		return GNUTLS_E_NO_CERTIFICATE_FOUND;
	while (result >= 0 && length < session->chain_length &&
	       (result = REAL(gnutls_x509_crt_init)(&chain[length])) >= 0) {
		result = REAL(gnutls_x509_crt_import)(chain[length], &session->chain[length],
		                                      GNUTLS_X509_FMT_DER);
		length++;
	}
	unsigned flags = REAL(gnutls_certificate_get_verify_flags)(credentials->real) |
	                 session->verify_flags;
	if (result >= 0)
		result = REAL(gnutls_x509_trust_list_verify_crt2)(trust_of(credentials), chain,
		                                                  length, demands, demand_count,
		                                                  flags, status, NULL);
	free_certificates(chain, length);

	if (result >= 0 && *status == (GNUTLS_CERT_INVALID | GNUTLS_CERT_SIGNER_NOT_FOUND) &&
	    credentials->wants_system && !credentials->has_crl &&
	    list_own_cas(credentials, NULL, 1) == 0)
		*status = 0;
	return MIN(result, 0);
}

HOOK int gnutls_certificate_verify_peers3(gnutls_session_t real, const char *name,
                                          unsigned int *status)
{
	gnutls_typed_vdata_st host = { GNUTLS_DT_DNS_HOSTNAME, (unsigned char *)name, 0 };

	return gnutls_certificate_verify_peers(real, &host, name ? 1 : 0, status);
}

HOOK int gnutls_certificate_verify_peers2(gnutls_session_t real, unsigned int *status)
{
	return gnutls_certificate_verify_peers(real, NULL, 0, status);
}

HOOK void gnutls_certificate_set_verify_function(gnutls_certificate_credentials_t real,
                                                 gnutls_certificate_verify_function *function)
{
	struct credentials *credentials = credentials_of(real);

	if (credentials)
		credentials->verify = function;
}

HOOK void gnutls_session_set_verify_function(gnutls_session_t real,
                                             gnutls_certificate_verify_function *function)
{
	struct session *session = session_of(real);

	if (session)
		session->verify = function;
}

static int verify_as_demanded(gnutls_session_t real)
{
	struct session *session = session_of(real);

	return gnutls_certificate_verify_peers(real, session->demands, session->demand_count,
	                                       &session->verify_status) < 0 ||
	       session->verify_status != 0;
}

HOOK void gnutls_session_set_verify_cert2(gnutls_session_t real, gnutls_typed_vdata_st *demands,
                                          unsigned demand_count, unsigned flags)
{
	struct session *session = session_of(real);

	if (session) {
		session->verify = verify_as_demanded;
		session->demands = demands;
		session->demand_count = demand_count;
		session->verify_flags |= flags;
	}
}

HOOK void gnutls_session_set_verify_cert(gnutls_session_t real, const char *name, unsigned flags)
{
	struct session *session = session_of(real);

	if (session) {
		session->host =
			(gnutls_typed_vdata_st){ GNUTLS_DT_DNS_HOSTNAME, (unsigned char *)name, 0 };
		gnutls_session_set_verify_cert2(real, &session->host, name ? 1 : 0, flags);
	}
}

HOOK unsigned int gnutls_session_get_verify_cert_status(gnutls_session_t real)
{
	const struct session *session = session_of(real);

	return session ? session->verify_status : ~0U;
}

static gnutls_cipher_algorithm_t cipher_of(const char *suite)
{
	static const struct {
		const char *name;
		gnutls_cipher_algorithm_t cipher;
	} ciphers[] = {
		{ "AES_128_GCM", GNUTLS_CIPHER_AES_128_GCM },
		{ "AES_256_GCM", GNUTLS_CIPHER_AES_256_GCM },
		{ "CHACHA20_POLY1305", GNUTLS_CIPHER_CHACHA20_POLY1305 },
		{ "AES_128_CCM", GNUTLS_CIPHER_AES_128_CCM },
		{ "AES_256_CCM", GNUTLS_CIPHER_AES_256_CCM },
	};

	for (size_t i = 0; i < COUNT(ciphers); i++)
		if (strstr(suite, ciphers[i].name))
			return ciphers[i].cipher;
	return GNUTLS_CIPHER_UNKNOWN;
}

/* Each certificate is a DER sequence: a tag, then a length in the short or the long form. */
static bool split_chain(struct session *session)
{
	uint8_t *at = session->tunnel.chain;
	size_t left = session->tunnel.chain_size;
	unsigned count = 0;

	while (left >= 5 && count < CHAIN_MAX) {
		size_t digits = at[1] & 0x80 ? at[1] & 0x7FU : 0, size = digits ? 0 : at[1];

		if (digits > 3)
			return false;
		for (size_t i = 0; i < digits; i++)
			size = size << 8 | at[2 + i];
		size += 2 + digits;
		if (size > left)
			return false;
		session->chain[count++] = (gnutls_datum_t){ at, (unsigned)size };
		at += size;
		left -= size;
	}
	session->chain_length = left == 0 ? count : 0;
	return left == 0;
}

tlssep_status_t session_approve(void *owner)
{
	struct session *session = owner;
	const struct credentials *credentials = session_credentials(session);

	session->cipher = cipher_of(session->tunnel.suite);
	if (session->refused_ciphers >> session->cipher & 1)
		return tunnel_reject_suite(&session->tunnel);
	if (!credentials || !split_chain(session))
		return TLSSEP_STATUS_PROTOCOL;
	gnutls_certificate_verify_function *verify = session->verify ?: credentials->verify;
	return verify && verify(session->real) != 0 ? TLSSEP_STATUS_UNTRUSTED : TLSSEP_STATUS_OK;
}
