#include "decorator/worker/tls/facts.h"

#include "decorator/worker/verify/names.h"

#include <string.h>

DEFINE_AUTO(BIO, BIO_free)
DEFINE_AUTO(BIGNUM, BN_free)

static void put_text(struct message *value, const char *text)
{
	if (text)
		put_raw(value, text, strlen(text));
}

static void put_methods(struct message *value, unsigned methods)
{
	for (enum method method = 0; method < METHOD_COUNT; method++) {
		if (!(methods & METHOD(method)))
			continue;
		if (value->at > 0)
			put_text(value, ",");
		put_text(value, method_name(method));
	}
}

static void put_protocol(struct message *value, const SSL *ssl)
{
	const uint8_t *protocol;
	unsigned size;

	SSL_get0_alpn_selected(ssl, &protocol, &size);
	put_raw(value, protocol, size);
}

/* RFC 9266. Without the extended master secret, two TLS 1.2 connections could share one. */
static void put_channel_binding(struct message *value, SSL *ssl)
{
	static const char label[] = "EXPORTER-Channel-Binding";
	uint8_t binding[32];

	if (SSL_version(ssl) < TLS1_3_VERSION && SSL_get_extms_support(ssl) != 1)
		return;
	if (SSL_export_keying_material(ssl, binding, sizeof binding, label, strlen(label),
	                               (const uint8_t *)"", 0, 1) == 1)
		put_raw(value, binding, sizeof binding);
}

static void put_subject(struct message *value, const X509 *leaf)
{
	AUTO(BIO) printed = BIO_new(BIO_s_mem());
	char *text;

	if (!printed ||
	    X509_NAME_print_ex(printed, X509_get_subject_name(leaf), 0, XN_FLAG_RFC2253) <= 0)
		return;
	size_t size = (size_t)BIO_get_mem_data(printed, &text);
	put_raw(value, text, size);
}

static void put_common_name(struct message *value, const X509 *leaf)
{
	char name[TLSSEP_MAX_NAME_SIZE];

	if (read_common_name(X509_get_subject_name(leaf), name, &(struct error){ 0 }))
		put_text(value, name);
}

static void put_serial(struct message *value, const X509 *leaf)
{
	AUTO(BIGNUM) number = ASN1_INTEGER_to_BN(X509_get0_serialNumber(leaf), NULL);

	if (!number || BN_num_bytes(number) >= TLSSEP_MAX_NAME_SIZE / 4)
		return;
	char *text = BN_bn2hex(number);
	put_text(value, text);
	OPENSSL_free(text);
}

const char *group_of(SSL *ssl)
{
	int group = (int)SSL_get_negotiated_group(ssl);

	return group == NID_undef ? NULL : SSL_group_to_name(ssl, group);
}

/* These facts exist only on a server, and only for a client that has been verified. */
static void put_client_fact(struct message *value, tlssep_info_t fact, const X509 *client)
{
	if (fact == TLSSEP_INFO_PEER_SUBJECT)
		put_subject(value, client);
	else if (fact == TLSSEP_INFO_PEER_COMMON_NAME)
		put_common_name(value, client);
	else if (fact == TLSSEP_INFO_PEER_SERIAL)
		put_serial(value, client);
	else if (fact == TLSSEP_INFO_PEER_NAMES)
		put_client_names(value, client);
}

static void put_fact(struct message *value, tlssep_info_t fact, const struct tls *tls,
                     const struct proof *proof)
{
	const struct handshake *handshake = tls->handshake;
	SSL *ssl = tls->ssl;

	switch (fact) {
	case TLSSEP_INFO_VERSION:
		put_text(value, SSL_get_version(ssl));
		break;
	case TLSSEP_INFO_CIPHER:
		put_text(value, SSL_CIPHER_standard_name(SSL_get_current_cipher(ssl)));
		break;
	case TLSSEP_INFO_GROUP:
		put_text(value, group_of(ssl));
		break;
	case TLSSEP_INFO_ALPN:
		put_protocol(value, ssl);
		break;
	case TLSSEP_INFO_SERVER_NAME:
		put_text(value, handshake->server_name);
		break;
	case TLSSEP_INFO_PEER_NAME:
		put_text(value, proof->peer_name);
		break;
	case TLSSEP_INFO_METHODS:
		put_methods(value, proof->methods);
		break;
	case TLSSEP_INFO_RESUMED:
		put_text(value, SSL_session_reused(ssl) ? "yes" : "no");
		break;
	case TLSSEP_INFO_LOCAL_ADDRESS:
		put_text(value, handshake->local.text);
		break;
	case TLSSEP_INFO_PEER_ADDRESS:
		put_text(value, handshake->remote.text);
		break;
	case TLSSEP_INFO_MODE:
		put_text(value, mode_name((tlssep_mode_t)keeper_notice.mode));
		break;
	case TLSSEP_INFO_PEER_CHAIN:
		put_raw(value, proof->chain.data, proof->chain.size);
		break;
	case TLSSEP_INFO_CHANNEL_BINDING:
		put_channel_binding(value, ssl);
		break;
	case TLSSEP_INFO_EXPLANATION:
		put_text(value, handshake->verification.explanation);
		break;
	default:
		if (SSL_is_server(ssl) && SSL_get0_peer_certificate(ssl))
			put_client_fact(value, fact, SSL_get0_peer_certificate(ssl));
	}
}

static void put_refusal_fact(struct message *value, tlssep_info_t fact, const struct tls *tls)
{
	if (fact == TLSSEP_INFO_PEER_CHAIN && tls->ssl)
		put_peer_chain(value, tls->ssl);
	else if (fact == TLSSEP_INFO_EXPLANATION)
		put_text(value, tls->handshake->verification.explanation);
}

/* proof is NULL if the handshake has failed. An absent fact is written as no bytes. */
static bool publish(const struct tls *tls, const struct proof *proof)
{
	static uint8_t buffer[FACTS_MAX];
	struct message facts = MESSAGE(tls->handshake->facts, FACTS_MAX);

	for (tlssep_info_t fact = 0; fact < FACT_COUNT; fact++) {
		struct message value = MESSAGE(buffer, sizeof buffer);

		if (proof)
			put_fact(&value, fact, tls, proof);
		else
			put_refusal_fact(&value, fact, tls);
		if (value.bad)
			return false;
		put_bytes(&facts, value.data, value.at);
	}
	return !facts.bad;
}

bool facts_publish(const struct tls *tls, const struct proof *proof, struct error *error)
{
	if (!publish(tls, proof))
		return fail(error, TLSSEP_STATUS_LIMIT, "the peer's chain is too large");
	return true;
}

void facts_publish_refusal(const struct tls *tls)
{
	publish(tls, NULL);
}
