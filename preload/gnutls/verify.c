#include "preload/gnutls/verify.h"

#include "preload/gnutls/trust.h"

#include <string.h>

gnutls_x509_crt_t import_certificate(const gnutls_datum_t *der)
{
	gnutls_x509_crt_t certificate;

	if (REAL(gnutls_x509_crt_init)(&certificate) < 0)
		return NULL;
	if (REAL(gnutls_x509_crt_import)(certificate, der, GNUTLS_X509_FMT_DER) < 0) {
		REAL(gnutls_x509_crt_deinit)(certificate);
		return NULL;
	}
	return certificate;
}

/* Notes why the chain failed, in case the program refuses the server for it. */
static void note_doubt(struct session *session, unsigned status)
{
	gnutls_datum_t text;

	if (REAL(gnutls_certificate_verification_status_print)(status, GNUTLS_CRT_X509, &text, 0) <
	    0)
		return;
	while (text.size > 0 && text.data[text.size - 1] == ' ')
		text.data[--text.size] = '\0';
	tunnel_doubt(&session->tunnel, (const char *)text.data);
	release(text.data);
}

static int verify_chain(const struct session *session, const struct credentials *credentials,
                        gnutls_typed_vdata_st *demands, unsigned demand_count, unsigned *status)
{
	gnutls_x509_crt_t chain[CHAIN_MAX];
	unsigned flags = REAL(gnutls_certificate_get_verify_flags)(credentials->real);

	for (unsigned i = 0; i < session->chain_length; i++) {
		chain[i] = import_certificate(&session->chain[i]);
		if (!chain[i]) {
			free_certificates(chain, i);
			return GNUTLS_E_CERTIFICATE_ERROR;
		}
	}
	int result = REAL(gnutls_x509_trust_list_verify_crt2)(
		trust_of(credentials), chain, session->chain_length, demands, demand_count,
		flags | session->verify_flags, status, NULL);
	free_certificates(chain, session->chain_length);
	return result;
}

HOOK int gnutls_certificate_verify_peers(gnutls_session_t real, gnutls_typed_vdata_st *demands,
                                         unsigned int demand_count, unsigned int *status)
{
	const unsigned unknown_ca = GNUTLS_CERT_INVALID | GNUTLS_CERT_SIGNER_NOT_FOUND;
	struct session *session = session_of(real);
	const struct credentials *credentials = session ? session_credentials(session) : NULL;

	*status = GNUTLS_CERT_INVALID;
	if (!credentials || session->chain_length == 0)
		return GNUTLS_E_NO_CERTIFICATE_FOUND;
	int result = verify_chain(session, credentials, demands, demand_count, status);
	if (result < 0)
		return result;

	/* The policy's verdict stands in for the system's CAs. */
	if (*status == unknown_ca && trust_is_system(credentials))
		*status = 0;
	if (*status != 0)
		note_doubt(session, *status);
	return 0;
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

	if (gnutls_certificate_verify_peers(real, session->demands, session->demand_count,
	                                    &session->verify_status) < 0)
		return GNUTLS_E_CERTIFICATE_ERROR;
	return session->verify_status == 0 ? 0 : GNUTLS_E_CERTIFICATE_VERIFICATION_ERROR;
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

	return session ? session->verify_status : NOT_VERIFIED;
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

/* The size of the DER sequence that begins here, with its header, or 0 if it is not all there. */
static size_t sequence_size(const uint8_t *der, size_t available)
{
	/* No certificate is short enough for a length of one byte, or long enough for four. */
	if (available < 5 || der[1] < 0x81 || der[1] > 0x83)
		return 0;
	size_t digits = der[1] - 0x80U;
	size_t length = 0;

	for (size_t i = 0; i < digits; i++)
		length = length << 8 | der[2 + i];
	size_t size = 2 + digits + length;
	return size <= available ? size : 0;
}

static bool split_chain(struct session *session)
{
	uint8_t *at = session->tunnel.chain;
	size_t left = session->tunnel.chain_size;
	unsigned count = 0;

	while (left > 0) {
		size_t size = sequence_size(at, left);

		if (size == 0 || count == CHAIN_MAX)
			return false;
		session->chain[count++] = (gnutls_datum_t){ at, (unsigned)size };
		at += size;
		left -= size;
	}
	session->chain_length = count;
	return true;
}

tlssep_status_t session_approve(void *owner)
{
	struct session *session = owner;
	struct tunnel *tunnel = &session->tunnel;
	const struct credentials *credentials = session_credentials(session);

	session->cipher = cipher_of(tunnel->suite);
	if (session_refuses_cipher(session, session->cipher))
		return tunnel_reject_suite(tunnel);
	if (!credentials)
		return tunnel_reject_server(tunnel, "it has dropped its credentials");
	if (!split_chain(session))
		return tunnel_reject_server(tunnel, "the chain is too long for GnuTLS");

	gnutls_certificate_verify_function *verify = session->verify;
	if (!verify)
		verify = credentials->verify;
	int verdict = verify ? verify(session->real) : 0;
	if (verdict == 0)
		return TLSSEP_STATUS_OK;

	/* The function may choose the handshake's error, but -1 only means "no". */
	session->verify_error = verdict < -1 ? verdict : GNUTLS_E_CERTIFICATE_ERROR;
	return tunnel_reject_server(tunnel, tunnel->doubt ? tunnel->doubt : "its callback refused");
}
