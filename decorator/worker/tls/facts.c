/* What the application may know of a finished handshake. None of it is a secret of the session. */
#include "decorator/worker/worker.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

DEFINE_AUTO(BIO, BIO_free)
DEFINE_AUTO(BIGNUM, BN_free)

static void put_text(struct message *facts, const char *text)
{
	put_bytes(facts, text, text ? strlen(text) : 0);
}

static void put_methods(struct message *facts, unsigned methods)
{
	char text[TLSSEP_MAX_NAME_SIZE] = "";

	for (enum method method = 0; method < METHOD_COUNT; method++)
		if (methods & METHOD(method))
			(void)snprintf(text + strlen(text), sizeof text - strlen(text), "%s%s",
			               text[0] ? "," : "", method_name(method));
	put_text(facts, text);
}

/* RFC 9266. Without the extended master secret, two TLS 1.2 connections could share one. */
static void put_channel_binding(struct message *facts, SSL *ssl)
{
	static const char label[] = "EXPORTER-Channel-Binding";
	uint8_t binding[32];
	bool exported = (SSL_version(ssl) >= TLS1_3_VERSION || SSL_get_extms_support(ssl) == 1) &&
	                SSL_export_keying_material(ssl, binding, sizeof binding, label,
	                                           strlen(label), (const uint8_t *)"", 0, 1) == 1;

	put_bytes(facts, binding, exported ? sizeof binding : 0);
}

/* For a verified client, since a server's program may pass these on. */
static void put_client(struct message *facts, const X509 *leaf)
{
	AUTO(BIO) subject = leaf ? BIO_new(BIO_s_mem()) : NULL;
	AUTO(BIGNUM) number = leaf ? ASN1_INTEGER_to_BN(X509_get0_serialNumber(leaf), NULL) : NULL;
	char common[TLSSEP_MAX_NAME_SIZE], *text = NULL;
	long size = 0;

	if (subject &&
	    X509_NAME_print_ex(subject, X509_get_subject_name(leaf), 0, XN_FLAG_RFC2253) > 0)
		size = BIO_get_mem_data(subject, &text);
	put_bytes(facts, text, (size_t)size);
	put_text(facts,
	         leaf && read_common_name(X509_get_subject_name(leaf), common, &(struct error){ 0 })
	                 ? common
	                 : NULL);
	text = number && BN_num_bytes(number) < TLSSEP_MAX_NAME_SIZE / 4 ? BN_bn2hex(number) : NULL;
	put_text(facts, text);
	OPENSSL_free(text);
}

const char *group_of(SSL *ssl)
{
	int group = (int)SSL_get_negotiated_group(ssl);

	return group == NID_undef ? NULL : SSL_group_to_name(ssl, group);
}

void explain(struct handshake *handshake, const char *format, ...)
{
	char line[2 * sizeof(struct error)];
	va_list arguments;

	if (!handshake->explanation)
		return;
	va_start(arguments, format);
	(void)vsnprintf(line, sizeof line, format, arguments);
	va_end(arguments);
	OPENSSL_strlcat(handshake->explanation, line, EXPLANATION_MAX);
	OPENSSL_strlcat(handshake->explanation, "\n", EXPLANATION_MAX);
}

void facts_publish_refusal(struct connection *connection)
{
	struct message facts = MESSAGE(connection->slot->facts, FACTS_MAX);
	AUTO_FREE uint8_t *buffer = malloc(FACTS_MAX);
	struct message chain = MESSAGE(buffer, buffer ? FACTS_MAX : 0);

	if (connection->ssl)
		put_peer_chain(&chain, connection->ssl);
	for (unsigned fact = 0; fact < FACT_COUNT; fact++) {
		if (fact == TLSSEP_INFO_PEER_CHAIN)
			put_bytes(&facts, chain.data, chain.at);
		else
			put_text(&facts, fact == TLSSEP_INFO_EXPLANATION
			                         ? connection->handshake->explanation
			                         : NULL);
	}
}

bool facts_publish(struct connection *connection, struct error *error)
{
	const struct handshake *handshake = connection->handshake;
	struct message facts = MESSAGE(connection->slot->facts, FACTS_MAX);
	SSL *ssl = connection->ssl;
	const uint8_t *protocol;
	unsigned protocol_size;
	struct proof proof;

	if (!session_proof(connection, &proof))
		return fail_memory(error);
	/* However OpenSSL came to finish, no peer that needed verifying gets through without it. */
	bool must_verify = handshake->role == ROLE_CLIENT ||
	                   handshake->verify_mode & SSL_VERIFY_FAIL_IF_NO_PEER_CERT;
	if (must_verify && proof.methods == 0)
		return fail(error, TLSSEP_STATUS_UNTRUSTED, "the peer was not verified");

	SSL_get0_alpn_selected(ssl, &protocol, &protocol_size);

	/* In the order of tlssep_info_t. */
	put_text(&facts, SSL_get_version(ssl));
	put_text(&facts, SSL_CIPHER_standard_name(SSL_get_current_cipher(ssl)));
	put_text(&facts, group_of(ssl));
	put_bytes(&facts, protocol, protocol_size);
	put_text(&facts, handshake->server_name);
	put_text(&facts, proof.peer_name);
	put_methods(&facts, proof.methods);
	put_text(&facts, SSL_session_reused(ssl) ? "yes" : "no");
	put_text(&facts, handshake->local);
	put_text(&facts, handshake->remote);
	put_text(&facts, mode_name(keeper_state.mode));
	put_bytes(&facts, proof.chain.data, proof.chain.size);
	put_channel_binding(&facts, ssl);
	put_text(&facts, handshake->explanation);
	put_client(&facts, SSL_is_server(ssl) ? SSL_get0_peer_certificate(ssl) : NULL);
	return !facts.bad || fail(error, TLSSEP_STATUS_LIMIT, "the peer's chain is too large");
}
