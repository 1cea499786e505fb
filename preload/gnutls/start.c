#include "preload/gnutls/start.h"

#include "preload/gnutls/transport.h"
#include "preload/gnutls/trust.h"
#include "preload/gnutls/verify.h"

#include <string.h>

static void bytes_free(tlssep_bytes_t *bytes)
{
	if (bytes->data)
		explicit_bzero((void *)bytes->data, bytes->size);
	free((void *)bytes->data);
}

#define AUTO_BYTES __attribute__((cleanup(bytes_free))) tlssep_bytes_t

/* Moves what GnuTLS has allocated to the end of bytes. */
static bool append(tlssep_bytes_t *bytes, gnutls_datum_t *more)
{
	uint8_t *grown = realloc((void *)bytes->data, bytes->size + more->size);

	if (grown) {
		memcpy(grown + bytes->size, more->data, more->size);
		*bytes = (tlssep_bytes_t){ grown, bytes->size + more->size };
	}
	explicit_bzero(more->data, more->size);
	release(more->data);
	return grown;
}

/* Frees the certificates too. */
static bool export_certificates(gnutls_x509_crt_t *list, unsigned count, tlssep_bytes_t *out)
{
	bool exported = true;
	gnutls_datum_t pem;

	for (unsigned i = 0; exported && i < count; i++)
		exported = REAL(gnutls_x509_crt_export2)(list[i], GNUTLS_X509_FMT_PEM, &pem) >= 0 &&
		           append(out, &pem);
	free_certificates(list, count);
	return exported;
}

static bool export_cas(const struct credentials *credentials, tlssep_bytes_t *out)
{
	gnutls_x509_crt_t list[OFFERED_CAS_MAX];

	if (trust_is_system(credentials) ||
	    trust_list_cas(credentials, NULL, OFFERED_CAS_MAX + 1) > OFFERED_CAS_MAX)
		return true;
	return export_certificates(list, trust_list_cas(credentials, list, OFFERED_CAS_MAX), out);
}

static bool export_identity(const struct credentials *credentials, tlssep_bytes_t *certificates,
                            tlssep_bytes_t *key)
{
	gnutls_x509_crt_t *list;
	gnutls_x509_privkey_t private_key;
	gnutls_datum_t pem;
	unsigned count;
	int found = REAL(gnutls_certificate_get_x509_crt)(credentials->real, 0, &list, &count);

	if (found < 0)
		return found == GNUTLS_E_REQUESTED_DATA_NOT_AVAILABLE;
	bool exported = export_certificates(list, count, certificates);
	release(list);
	if (!exported ||
	    REAL(gnutls_certificate_get_x509_key)(credentials->real, 0, &private_key) < 0)
		return false;
	exported = REAL(gnutls_x509_privkey_export2_pkcs8)(private_key, GNUTLS_X509_FMT_PEM, NULL,
	                                                   GNUTLS_PKCS_PLAIN, &pem) >= 0 &&
	           append(key, &pem);
	REAL(gnutls_x509_privkey_deinit)(private_key);
	return exported;
}

static const char *unsupported_feature(const struct session *session)
{
	if (session->unsupported)
		return session->unsupported;
	if (session->flags & GNUTLS_SERVER)
		return "the server's side of TLS";
	if (session->flags & GNUTLS_DATAGRAM)
		return "DTLS";
	if (session->refuses_tls12 && session->refuses_tls13)
		return "TLS older than 1.2";
	return session_credentials(session) ? NULL : "TLS without certificates";
}

static const char *demanded_name(const struct session *session)
{
	for (unsigned i = 0; i < session->demand_count; i++)
		if (session->demands[i].type == GNUTLS_DT_DNS_HOSTNAME)
			return (const char *)session->demands[i].data;
	return NULL;
}

void session_start(struct session *session)
{
	const char *unsupported = unsupported_feature(session);
	const struct credentials *credentials = session_credentials(session);
	AUTO_BYTES ca = { 0 };
	AUTO_BYTES certificates = { 0 };
	AUTO_BYTES key = { 0 };

	if (!unsupported &&
	    (!export_cas(credentials, &ca) || !export_identity(credentials, &certificates, &key)))
		unsupported = "a key or CA that cannot be exported";
	tlssep_options_t options = {
		.flags = session->refuses_tls12 ? TLSSEP_TLS13 : 0,
		.expected_name = demanded_name(session),
		.server_name = session->server_name,
		.alpn = session->alpn.text,
		.ca = ca,
		.certificate = certificates,
		.key = key,
	};
	struct tunnel_request request = {
		.transport = &session_transport,
		.approve = session_approve,
		.owner = session,
		.options = options,
		.socket = transport_socket(session),
		.drops_empty_writes = session->push || session->vector_push,
		.token = session->saved_token,
	};
	if (unsupported) {
		tunnel_refuse(&session->tunnel, &request, unsupported);
		return;
	}
	session->handshake_deadline = NEVER;
	if (session->handshake_timeout > 0)
		session->handshake_deadline = deadline_in(session->handshake_timeout);
	tunnel_start(&session->tunnel, &request);
}
