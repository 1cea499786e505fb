/* Sessions and credentials: their lives, their settings and the facts that a program asks for. */
#include "preload/gnutls/adapter.h"

#include <search.h>
#include <string.h>

static void *sessions, *all_credentials;

static int compare_keys(const void *one, const void *other)
{
	return memcmp(one, other, sizeof(void *));
}

static bool table_add(void **table, void *entry)
{
	process_lock();
	bool added = tsearch(entry, table, compare_keys);
	process_unlock();
	return added;
}

static void *table_find(void **table, const void *key, bool remove)
{
	process_lock();
	void **node = tfind(&key, table, compare_keys);
	void *entry = node ? *node : NULL;
	if (remove)
		tdelete(&key, table, compare_keys);
	process_unlock();
	return entry;
}

struct session *session_of(gnutls_session_t real)
{
	return table_find(&sessions, real, false);
}

struct credentials *credentials_of(gnutls_certificate_credentials_t real)
{
	return table_find(&all_credentials, real, false);
}

struct credentials *session_credentials(const struct session *session)
{
	void *real = NULL;

	REAL(gnutls_credentials_get)(session->real, GNUTLS_CRD_CERTIFICATE, &real);
	return credentials_of(real);
}

HOOK int gnutls_init(gnutls_session_t *ret, unsigned int flags)
{
	int result = REAL(gnutls_init)(ret, flags);

	if (result < 0)
		return result;
	struct session *session = malloc(sizeof *session);
	if (session) {
		*session = (struct session){ .real = *ret, .flags = flags, .verify_status = ~0U };
		tunnel_init(&session->tunnel, &gnutls_adapter, session);
	}
	if (session && table_add(&sessions, session))
		return result;
	free(session);
	REAL(gnutls_deinit)(TAKE(*ret));
	return GNUTLS_E_MEMORY_ERROR;
}

HOOK void gnutls_deinit(gnutls_session_t real)
{
	AUTO_FREE struct session *session = table_find(&sessions, real, true);

	if (session) {
		tunnel_done(&session->tunnel);
		free(session->held);
		free(session->server_name);
	}
	REAL(gnutls_deinit)(real);
}

HOOK int gnutls_certificate_allocate_credentials(gnutls_certificate_credentials_t *ret)
{
	int result = REAL(gnutls_certificate_allocate_credentials)(ret);

	if (result < 0)
		return result;
	struct credentials *credentials = malloc(sizeof *credentials);
	if (credentials)
		*credentials = (struct credentials){ .real = *ret };
	if (credentials && table_add(&all_credentials, credentials))
		return result;
	free(credentials);
	REAL(gnutls_certificate_free_credentials)(TAKE(*ret));
	return GNUTLS_E_MEMORY_ERROR;
}

HOOK void gnutls_certificate_free_credentials(gnutls_certificate_credentials_t real)
{
	free(table_find(&all_credentials, real, true));
	REAL(gnutls_certificate_free_credentials)(real);
}

/* Settings that GnuTLS offers no way to read back */

HOOK int gnutls_server_name_set(gnutls_session_t real, gnutls_server_name_type_t type,
                                const void *name, size_t size)
{
	struct session *session = session_of(real);
	int result = REAL(gnutls_server_name_set)(real, type, name, size);

	if (result < 0 || !session)
		return result;
	free(TAKE(session->server_name));
	if (size > 0 && !(session->server_name = strndup(name, size)))
		return GNUTLS_E_MEMORY_ERROR;
	return result;
}

HOOK int gnutls_alpn_set_protocols(gnutls_session_t real, const gnutls_datum_t *protocols,
                                   unsigned count, unsigned flags)
{
	struct session *session = session_of(real);
	struct alpn alpn = { "" };

	(void)flags;
	for (unsigned i = 0; i < count; i++)
		if (!alpn_add(&alpn, protocols[i].data, protocols[i].size))
			return GNUTLS_E_INVALID_REQUEST;
	if (!session)
		return GNUTLS_E_INVALID_SESSION;
	session->alpn = alpn;
	return 0;
}

/* A bit for each item that is missing. The numbers that matter to us are all small. */
static uint64_t missing_from(const unsigned *list, int count)
{
	uint64_t missing = UINT64_MAX;

	for (int i = 0; i < count; i++)
		if (list[i] < 64)
			missing &= ~((uint64_t)1 << list[i]);
	return missing;
}

HOOK int gnutls_priority_set(gnutls_session_t real, gnutls_priority_t priority)
{
	struct session *session = session_of(real);
	int result = REAL(gnutls_priority_set)(real, priority);
	const unsigned *list;

	if (result < 0 || !session)
		return result;
	int count = REAL(gnutls_priority_protocol_list)(priority, &list);
	session->refuses_tls12 = missing_from(list, count) >> GNUTLS_TLS1_2 & 1;
	session->refuses_tls13 = missing_from(list, count) >> GNUTLS_TLS1_3 & 1;
	count = REAL(gnutls_priority_cipher_list)(priority, &list);
	session->refused_ciphers = missing_from(list, count);
	return result;
}

HOOK int gnutls_priority_set_direct(gnutls_session_t real, const char *text, const char **fault)
{
	gnutls_priority_t priority;
	int result = REAL(gnutls_priority_init)(&priority, text, fault);

	if (result < 0)
		return result;
	result = gnutls_priority_set(real, priority);
	REAL(gnutls_priority_deinit)(priority);
	return result;
}

/* Facts */

/* An empty one stands in until the policy has accepted the server. */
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

HOOK gnutls_cipher_algorithm_t gnutls_cipher_get(gnutls_session_t real)
{
	return facts_of(real)->cipher ?: GNUTLS_CIPHER_NULL;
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

/* The decorator resumes sessions by itself. A program that saves them gets a token to keep. */
static const char token[] = "tlssep";

HOOK int gnutls_session_get_data(gnutls_session_t real, void *data, size_t *size)
{
	size_t room = *size;

	(void)real;
	*size = sizeof token;
	if (room < sizeof token)
		return GNUTLS_E_SHORT_MEMORY_BUFFER;
	if (data)
		memcpy(data, token, sizeof token);
	return 0;
}

HOOK int gnutls_session_get_data2(gnutls_session_t real, gnutls_datum_t *ret)
{
	size_t size = sizeof token;

	*ret = (gnutls_datum_t){ (*REAL(gnutls_malloc))(size), sizeof token };
	return ret->data ? gnutls_session_get_data(real, ret->data, &size) : GNUTLS_E_MEMORY_ERROR;
}

HOOK int gnutls_session_set_data(gnutls_session_t real, const void *data, size_t size)
{
	(void)real, (void)data, (void)size;
	return 0;
}
