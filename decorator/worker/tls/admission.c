#include "decorator/worker/tls/admission.h"

#include "decorator/worker/base/ask.h"

#include <stdio.h>

#define SERIAL_MAX 20 /* bytes, as RFC 5280 allows */

struct serial_text {
	char text[2 * SERIAL_MAX + 1];
};

static struct serial_text serial_of(const X509 *certificate)
{
	const ASN1_INTEGER *serial = X509_get0_serialNumber(certificate);
	size_t size = MIN((size_t)ASN1_STRING_length(serial), SERIAL_MAX);
	struct serial_text hex = { "" };

	for (size_t i = 0; i < size; i++)
		(void)snprintf(hex.text + 2 * i, 3, "%02X", ASN1_STRING_get0_data(serial)[i]);
	return hex;
}

/* The name comes last, so that nothing in it can pass for another field. */
bool admission_log(const struct tls *tls, const char *peer_name, struct error *error)
{
	const X509 *leaf = SSL_get0_peer_certificate(tls->ssl);
	char proof[sizeof(struct error)] = "no certificate", text[2 * sizeof proof];

	if (leaf)
		(void)snprintf(proof, sizeof proof, "serial %s, name %s", serial_of(leaf).text,
		               peer_name ?: "");
	(void)snprintf(text, sizeof text, "%s %s, %s%s, %s",
	               SSL_is_server(tls->ssl) ? "client" : "server", tls_peer(tls),
	               SSL_get_version(tls->ssl), SSL_session_reused(tls->ssl) ? " resumed" : "",
	               proof);
	return ask_admission((struct admission_question){ tls->wish.host, text }, error);
}
