/* What a program asks about its session. GnuTLS's own object knows of no handshake. */
#include "preload/gnutls/objects.h"
#include "preload/gnutls/verify.h"

#include <gnutls/dtls.h>
#include <search.h>
#include <stdio.h>
#include <string.h>

/* Until the policy has accepted the server, an empty session answers. */
static const struct session *facts_of(gnutls_session_t real)
{
	static const struct session none;
	const struct session *session = session_of(real);

	return session && session->chain_length > 0 ? session : &none;
}

HOOK const gnutls_datum_t *gnutls_certificate_get_peers(gnutls_session_t real, unsigned int *length)
{
	const struct session *facts = facts_of(real);

	if (length)
		*length = facts->chain_length;
	return facts->real ? facts->chain : NULL;
}

HOOK gnutls_protocol_t gnutls_protocol_get_version(gnutls_session_t real)
{
	const struct session *facts = facts_of(real);

	if (!facts->real)
		return REAL(gnutls_protocol_get_version)(real);
	return facts->tunnel.tls13 ? GNUTLS_TLS1_3 : GNUTLS_TLS1_2;
}

/* Some programs look at the chain only if this says that there is one. */
HOOK gnutls_credentials_type_t gnutls_auth_get_type(gnutls_session_t real)
{
	return facts_of(real)->real ? GNUTLS_CRD_CERTIFICATE : 0;
}

HOOK gnutls_credentials_type_t gnutls_auth_server_get_type(gnutls_session_t real)
{
	return gnutls_auth_get_type(real);
}

HOOK gnutls_credentials_type_t gnutls_auth_client_get_type(gnutls_session_t real)
{
	return gnutls_auth_get_type(real);
}

HOOK gnutls_cipher_algorithm_t gnutls_cipher_get(gnutls_session_t real)
{
	const struct session *facts = facts_of(real);

	return facts->real ? facts->cipher : GNUTLS_CIPHER_NULL;
}

HOOK gnutls_mac_algorithm_t gnutls_mac_get(gnutls_session_t real)
{
	return facts_of(real)->real ? GNUTLS_MAC_AEAD : GNUTLS_MAC_NULL;
}

/* TLS 1.3's suites name no key exchange, and GnuTLS calls it ECDHE_RSA. */
HOOK gnutls_kx_algorithm_t gnutls_kx_get(gnutls_session_t real)
{
	const struct session *facts = facts_of(real);

	if (!facts->real)
		return GNUTLS_KX_UNKNOWN;
	if (strstr(facts->tunnel.suite, "_ECDHE_ECDSA_"))
		return GNUTLS_KX_ECDHE_ECDSA;
	return strstr(facts->tunnel.suite, "_DHE_RSA_") ? GNUTLS_KX_DHE_RSA : GNUTLS_KX_ECDHE_RSA;
}

HOOK int gnutls_alpn_get_selected_protocol(gnutls_session_t real, gnutls_datum_t *ret)
{
	const char *protocol = facts_of(real)->tunnel.protocol;

	if (!*protocol)
		return GNUTLS_E_REQUESTED_DATA_NOT_AVAILABLE;
	*ret = (gnutls_datum_t){ (unsigned char *)protocol, (unsigned)strlen(protocol) };
	return 0;
}

HOOK int gnutls_session_is_resumed(gnutls_session_t real)
{
	return facts_of(real)->tunnel.resumed;
}

HOOK gnutls_group_t gnutls_group_get(gnutls_session_t real)
{
	return REAL(gnutls_group_get_id)(facts_of(real)->tunnel.group);
}

HOOK gnutls_ecc_curve_t gnutls_ecc_curve_get(gnutls_session_t real)
{
	return REAL(gnutls_ecc_curve_get_id)(facts_of(real)->tunnel.group);
}

/* The caller frees the text with gnutls_free(). */
HOOK char *gnutls_session_get_desc(gnutls_session_t real)
{
	const struct session *facts = facts_of(real);
	const char *group = REAL(gnutls_group_get_name)(gnutls_group_get(real));
	char text[2 * TLSSEP_MAX_NAME_SIZE];
	gnutls_datum_t copy;

	if (!facts->real)
		return NULL;
	if (!group)
		group = facts->tunnel.group[0] ? facts->tunnel.group : "UNKNOWN";
	bool finite_field = gnutls_kx_get(real) == GNUTLS_KX_DHE_RSA || strstr(group, "FFDHE");
	(void)snprintf(text, sizeof text, "(%s)-(%s-%s)-(%s)",
	               REAL(gnutls_protocol_get_name)(gnutls_protocol_get_version(real)),
	               finite_field ? "DHE" : "ECDHE", group,
	               REAL(gnutls_cipher_get_name)(facts->cipher));
	return give_copy(text, strlen(text) + 1, &copy) == 0 ? (char *)copy.data : NULL;
}

#if GNUTLS_VERSION_NUMBER >= 0x030704
static int compare_names(const void *one, const void *other)
{
	return strcmp(one, other);
}

/* GnuTLS's names outlive the session, so we keep one copy of each. There are only a few. */
HOOK const char *gnutls_ciphersuite_get(gnutls_session_t real)
{
	static void *names;
	const struct session *facts = facts_of(real);
	char *copy = facts->real ? strdup(facts->tunnel.suite) : NULL;

	if (!copy)
		return NULL;
	process_lock();
	char **node = tsearch(copy, &names, compare_names);
	const char *name = node ? *node : NULL;
	process_unlock();
	if (name != copy)
		free(copy);
	return name;
}
#endif

#if GNUTLS_VERSION_NUMBER >= 0x03060d
HOOK gnutls_digest_algorithm_t gnutls_prf_hash_get(gnutls_session_t real)
{
	const struct session *facts = facts_of(real);

	if (!facts->real)
		return GNUTLS_DIG_UNKNOWN;
	return strstr(facts->tunnel.suite, "_SHA384") ? GNUTLS_DIG_SHA384 : GNUTLS_DIG_SHA256;
}
#endif

/* A header and a tag, and in TLS 1.3 the record's type, or in TLS 1.2 the nonce of AES. */
HOOK size_t gnutls_record_overhead_size(gnutls_session_t real)
{
	enum { HEADER = 5, TAG = 16, TYPE = 1, NONCE = 8 };
	const struct session *facts = facts_of(real);

	if (!facts->real)
		return HEADER;
	if (facts->tunnel.tls13)
		return HEADER + TAG + TYPE;
	return facts->cipher == GNUTLS_CIPHER_CHACHA20_POLY1305 ? HEADER + TAG
	                                                        : HEADER + TAG + NONCE;
}

/* The decorator never renegotiates, and refuses a server that could do so unsafely. */
HOOK unsigned gnutls_safe_renegotiation_status(gnutls_session_t real)
{
	const struct session *facts = facts_of(real);

	return facts->real && !facts->tunnel.tls13;
}

HOOK unsigned gnutls_session_ext_master_secret_status(gnutls_session_t real)
{
	const struct tunnel *tunnel = &facts_of(real)->tunnel;

	return !tunnel->tls13 && tunnel->has_binding;
}

/* In TLS 1.3, programs wait for the flag of a ticket before they save a session. */
HOOK unsigned gnutls_session_get_flags(gnutls_session_t real)
{
	unsigned flags = 0;

	if (gnutls_safe_renegotiation_status(real))
		flags |= GNUTLS_SFLAGS_SAFE_RENEGOTIATION;
	if (gnutls_session_ext_master_secret_status(real))
		flags |= GNUTLS_SFLAGS_EXT_MASTER_SECRET;
	if (facts_of(real)->tunnel.tls13)
		flags |= GNUTLS_SFLAGS_SESSION_TICKET;
	return flags;
}

static void lend_random(const struct hello_random *random, gnutls_datum_t *ret)
{
	if (!ret)
		return;
	ret->data = (unsigned char *)random->bytes;
	ret->size = random->seen ? sizeof random->bytes : 0;
}

HOOK void gnutls_session_get_random(gnutls_session_t real, gnutls_datum_t *client,
                                    gnutls_datum_t *server)
{
	const struct pump *pump = &facts_of(real)->tunnel.pump;

	lend_random(&pump->client_random, client);
	lend_random(&pump->server_random, server);
}

static time_t leaf_time(gnutls_session_t real, time_t (*get)(gnutls_x509_crt_t))
{
	const struct session *facts = facts_of(real);
	gnutls_x509_crt_t leaf = facts->real ? import_certificate(&facts->chain[0]) : NULL;

	if (!leaf)
		return -1;
	time_t moment = get(leaf);
	REAL(gnutls_x509_crt_deinit)(leaf);
	return moment;
}

HOOK time_t gnutls_certificate_activation_time_peers(gnutls_session_t real)
{
	return leaf_time(real, REAL(gnutls_x509_crt_get_activation_time));
}

HOOK time_t gnutls_certificate_expiration_time_peers(gnutls_session_t real)
{
	return leaf_time(real, REAL(gnutls_x509_crt_get_expiration_time));
}

HOOK int gnutls_prf_rfc5705(gnutls_session_t real, size_t label_size, const char *label,
                            size_t context_size, const char *context, size_t size, char *out)
{
	if (!tunnel_export(&facts_of(real)->tunnel, label, label_size, context != NULL,
	                   context_size, out, size))
		return GNUTLS_E_UNIMPLEMENTED_FEATURE;
	return 0;
}

#if GNUTLS_VERSION_NUMBER >= 0x030702
/* RFC 5929: the leaf's digest under its own signature's hash, but no weaker than SHA-256. */
static int server_end_point(const gnutls_datum_t *der, gnutls_datum_t *ret)
{
	gnutls_x509_crt_t leaf = import_certificate(der);
	uint8_t digest[64];
	size_t size = sizeof digest;

	if (!leaf)
		return GNUTLS_E_CHANNEL_BINDING_NOT_AVAILABLE;
	int signature = REAL(gnutls_x509_crt_get_signature_algorithm)(leaf);
	REAL(gnutls_x509_crt_deinit)(leaf);

	gnutls_digest_algorithm_t hash =
		REAL(gnutls_sign_get_hash_algorithm)((gnutls_sign_algorithm_t)signature);
	if (hash == GNUTLS_DIG_MD5 || hash == GNUTLS_DIG_SHA1)
		hash = GNUTLS_DIG_SHA256;
	if (hash == GNUTLS_DIG_UNKNOWN || REAL(gnutls_fingerprint)(hash, der, digest, &size) < 0)
		return GNUTLS_E_UNIMPLEMENTED_FEATURE;
	return give_copy(digest, size, ret);
}

/* tls-unique stays in the decorator. It is not available in TLS 1.3 either, so programs cope. */
HOOK int gnutls_session_channel_binding(gnutls_session_t real, gnutls_channel_binding_t kind,
                                        gnutls_datum_t *ret)
{
	const struct session *facts = facts_of(real);

	if (kind == GNUTLS_CB_TLS_SERVER_END_POINT && facts->real)
		return server_end_point(&facts->chain[0], ret);
	if (kind == GNUTLS_CB_TLS_EXPORTER && facts->tunnel.has_binding)
		return give_copy(facts->tunnel.binding, sizeof facts->tunnel.binding, ret);
	return GNUTLS_E_CHANNEL_BINDING_NOT_AVAILABLE;
}
#endif
