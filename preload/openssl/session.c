/*
 * Programs rely on having a session after a handshake, and pass it to another connection to resume
 * it. Ours holds the facts and the tunnel's token. It has no ID, no ticket and no key, so libssl
 * itself would never offer it, even if the program saves it and later runs without us.
 *
 * libssl has no calls that set a session's certificate, verdict or group, so we write its format
 * for saved sessions, and have it read that.
 */
#include "preload/openssl/session.h"

#include <string.h>

#define LIFETIME_SECONDS 7200 /* as in the decorator */

/* The tags of the optional fields in that format. */
enum { TAG_PEER = 3, TAG_VERIFY_RESULT = 5, TAG_GROUP = 19 };

/* The format's name for the key exchange is its number in TLS. 0 if we do not know it. */
static uint16_t group_number(const char *name)
{
	static const struct {
		const char *name;
		uint16_t number;
	} groups[] = {
		{ "secp256r1", 23 },
		{ "secp384r1", 24 },
		{ "secp521r1", 25 },
		{ "x25519", 29 },
		{ "x448", 30 },
		{ "ffdhe2048", 256 },
		{ "ffdhe3072", 257 },
		{ "ffdhe4096", 258 },
		{ "ffdhe6144", 259 },
		{ "ffdhe8192", 260 },
		{ "SecP256r1MLKEM768", 4587 },
		{ "X25519MLKEM768", 4588 },
		{ "SecP384r1MLKEM1024", 4589 },
	};

	for (size_t i = 0; i < COUNT(groups); i++)
		if (strcasecmp(name, groups[i].name) == 0)
			return groups[i].number;
	return 0;
}

static void put_header(uint8_t **at, int tag, int class, int size)
{
	bool constructed = class == V_ASN1_CONTEXT_SPECIFIC;

	REAL(ASN1_put_object)(at, constructed, size, tag, class);
}

static void put_octets(uint8_t **at, int tag, const uint8_t *bytes, int size)
{
	put_header(at, tag, V_ASN1_UNIVERSAL, size);
	if (size > 0)
		memcpy(*at, bytes, (size_t)size);
	*at += size;
}

/* The number must be below 128, or from 256 to 32,767. */
static void put_integer(uint8_t **at, unsigned number)
{
	const uint8_t bytes[] = { (uint8_t)(number >> 8), (uint8_t)number };

	if (number < 128)
		put_octets(at, V_ASN1_INTEGER, bytes + 1, 1);
	else
		put_octets(at, V_ASN1_INTEGER, bytes, 2);
}

static void put_tagged_integer(uint8_t **at, int tag, unsigned number)
{
	put_header(at, tag, V_ASN1_CONTEXT_SPECIFIC, number < 128 ? 3 : 4);
	put_integer(at, number);
}

static SSL_SESSION *session_new(const struct connection *connection, bool verified)
{
	enum { ROOM_BESIDE_LEAF = 64 };
	const struct tunnel *tunnel = &connection->tunnel;
	uint16_t suite = REAL(SSL_CIPHER_get_protocol_id)(connection->cipher);
	const uint8_t suite_bytes[] = { (uint8_t)(suite >> 8), (uint8_t)suite };
	X509 *leaf = STACK_ITEM(connection->chain, 0);
	int leaf_size = REAL(i2d_X509)(leaf, NULL);
	AUTO_FREE uint8_t *der =
		leaf_size > 0 ? malloc((size_t)leaf_size + ROOM_BESIDE_LEAF) : NULL;
	uint8_t *at = der;

	if (!der)
		return NULL;
	/* A sequence whose length is left open, and which an end mark closes. */
	REAL(ASN1_put_object)(&at, 2, 0, V_ASN1_SEQUENCE, V_ASN1_UNIVERSAL);
	put_integer(&at, SSL_SESSION_ASN1_VERSION);
	put_integer(&at, tunnel->tls13 ? TLS1_3_VERSION : TLS1_2_VERSION);
	put_octets(&at, V_ASN1_OCTET_STRING, suite_bytes, sizeof suite_bytes);
	put_octets(&at, V_ASN1_OCTET_STRING, NULL, 0); /* the ID */
	put_octets(&at, V_ASN1_OCTET_STRING, NULL, 0); /* the key */
	put_header(&at, TAG_PEER, V_ASN1_CONTEXT_SPECIFIC, leaf_size);
	REAL(i2d_X509)(leaf, &at);
	put_tagged_integer(&at, TAG_VERIFY_RESULT, verified ? X509_V_OK : X509_V_ERR_UNSPECIFIED);
	put_tagged_integer(&at, TAG_GROUP, group_number(tunnel->group));
	REAL(ASN1_put_eoc)(&at);

	const uint8_t *start = der;
	return REAL(d2i_SSL_SESSION)(NULL, &start, at - der);
}

bool session_attach(const struct connection *connection, bool verified)
{
	const uintptr_t *token = &connection->tunnel.token;
	SSL_SESSION *session = session_new(connection, verified);

	/* The application's data is the one field that libssl saves and copies, but never uses. */
	bool attached = session && REAL(SSL_SESSION_set_timeout)(session, LIFETIME_SECONDS) &&
	                REAL(SSL_SESSION_set1_ticket_appdata)(session, token, sizeof *token) &&
	                REAL(SSL_set_session)(connection->ssl, session);
	REAL(SSL_SESSION_free)(session);
	return attached;
}

void session_announce(SSL *ssl)
{
	SSL_CTX *context = REAL(SSL_get_SSL_CTX)(ssl);
	int (*callback)(SSL *, SSL_SESSION *) = REAL(SSL_CTX_sess_get_new_cb)(context);
	long mode = REAL(SSL_CTX_ctrl)(context, SSL_CTRL_GET_SESS_CACHE_MODE, 0, NULL);

	if (!callback || !(mode & SSL_SESS_CACHE_CLIENT))
		return;
	SSL_SESSION *session = REAL(SSL_get1_session)(ssl);

	/* The callback says whether it has kept our reference. */
	if (session && !callback(ssl, session))
		REAL(SSL_SESSION_free)(session);
}

uintptr_t session_token(const SSL *ssl)
{
	SSL_SESSION *session = REAL(SSL_get_session)(ssl);
	uintptr_t token = 0;
	void *data;
	size_t size;

	if (session && REAL(SSL_SESSION_get0_ticket_appdata)(session, &data, &size) &&
	    size == sizeof token)
		memcpy(&token, data, size);
	return token;
}
