/* From what the program has set on its session to a tunnel over its transport. */
#include "preload/gnutls/adapter.h"

#include <string.h>
#include <sys/socket.h>

/* What a transport's callback said through gnutls_transport_set_errno(). */
static _Thread_local int given_errno;

HOOK void gnutls_transport_set_errno(gnutls_session_t real, int number)
{
	(void)real;
	given_errno = number;
}

HOOK void gnutls_transport_set_errno_function(gnutls_session_t real, gnutls_errno_func function)
{
	struct session *session = session_of(real);

	if (session)
		session->get_errno = function;
}

HOOK void gnutls_transport_set_pull_function(gnutls_session_t real, gnutls_pull_func function)
{
	struct session *session = session_of(real);

	if (session)
		session->pull = function;
}

static void set_push(struct session *session, gnutls_push_func plain, gnutls_vec_push_func vector)
{
	if (session) {
		session->push = plain;
		session->vector_push = vector;
	}
}

HOOK void gnutls_transport_set_push_function(gnutls_session_t real, gnutls_push_func function)
{
	set_push(session_of(real), function, NULL);
}

HOOK void gnutls_transport_set_vec_push_function(gnutls_session_t real,
                                                 gnutls_vec_push_func function)
{
	set_push(session_of(real), NULL, function);
}

/* The argument of the program's callback. Where it has set none, a socket. */
static void *transport_of(const struct session *session, bool sending)
{
	gnutls_transport_ptr_t in, out;

	REAL(gnutls_transport_get_ptr2)(session->real, &in, &out);
	return sending ? out : in;
}

static ssize_t with_errno(const struct session *session, void *transport, ssize_t result)
{
	if (result < 0 && (given_errno || session->get_errno))
		errno = given_errno ?: session->get_errno(transport);
	return result;
}

static ssize_t pull(void *owner, void *data, size_t size)
{
	const struct session *session = owner;
	void *transport = transport_of(session, false);

	given_errno = 0;
	if (!session->pull)
		return recv((int)(intptr_t)transport, data, size, 0);
	return with_errno(session, transport, session->pull(transport, data, size));
}

static ssize_t push(void *owner, const void *data, size_t size)
{
	const struct session *session = owner;
	void *transport = transport_of(session, true);
	giovec_t vector = { (void *)data, size };

	given_errno = 0;
	if (!session->push && !session->vector_push)
		return send((int)(intptr_t)transport, data, size, MSG_NOSIGNAL);
	return with_errno(session, transport,
	                  session->push ? session->push(transport, data, size)
	                                : session->vector_push(transport, &vector, 1));
}

const struct adapter gnutls_adapter = { pull, push, session_approve };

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
	(*REAL(gnutls_free))(more->data);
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

	return list_own_cas(credentials, NULL, OFFERED_CAS_MAX + 1) > OFFERED_CAS_MAX ||
	       export_certificates(list, list_own_cas(credentials, list, OFFERED_CAS_MAX), out);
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
	(*REAL(gnutls_free))(list);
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
	if (unsupported) {
		tunnel_refuse(&session->tunnel, unsupported);
		return;
	}
	tlssep_options_t options = {
		.flags = session->refuses_tls12 ? TLSSEP_TLS13 : 0,
		.expected_name = demanded_name(session),
		.server_name = session->server_name,
		.alpn = session->alpn.text,
		.ca = ca,
		.certificate = certificates,
		.key = key,
	};
	bool own_transport = session->push || session->vector_push;
	tunnel_start(&session->tunnel, options,
	             own_transport ? -1 : (int)(intptr_t)transport_of(session, true));
}
