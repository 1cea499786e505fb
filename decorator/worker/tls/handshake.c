/* Setting OpenSSL up for a connection. */
#include "decorator/worker/worker.h"

#include <string.h>

/* A ticket carries the client's chain, and its leaf once more, in under 64 KiB. */
#define CLIENT_CHAIN_MAX_BYTES (30L * 1024)

static struct handshake *handshake_of(const SSL *ssl)
{
	return ((struct connection *)SSL_get_app_data(ssl))->handshake;
}

/* An address, or anything else that is no host name, counts as no SNI. */
static void read_server_name(SSL *ssl, struct handshake *handshake)
{
	enum { HEADER = 5 }; /* the list's length, the name's type, the name's length */
	char text[TLSSEP_MAX_NAME_SIZE] = "";
	const uint8_t *untrusted;
	struct error ignored;
	struct host host;
	size_t size;

	handshake->server_name[0] = '\0';
	if (!SSL_client_hello_get0_ext(ssl, TLSEXT_TYPE_server_name, &untrusted, &size) ||
	    size <= HEADER || size - HEADER >= sizeof text)
		return;
	memcpy(text, untrusted + HEADER, size - HEADER);
	if (strlen(text) == size - HEADER && host_parse(text, &host, &ignored) &&
	    !host.address_size)
		memcpy(handshake->server_name, host.name, sizeof host.name);
}

/* Runs before OpenSSL looks for a session, which the SNI callback does not. */
static int on_client_hello(SSL *ssl, int *alert, void *unused)
{
	struct connection *connection = SSL_get_app_data(ssl);

	(void)unused;
	*alert = SSL_AD_INTERNAL_ERROR;
	if (!connection->handshake)
		return SSL_CLIENT_HELLO_ERROR;
	read_server_name(ssl, connection->handshake);
	return session_bind(connection) ? SSL_CLIENT_HELLO_SUCCESS : SSL_CLIENT_HELLO_ERROR;
}

static int choose_protocol(SSL *ssl, const uint8_t **ret, uint8_t *ret_size, const uint8_t *offered,
                           unsigned offered_size, void *unused)
{
	struct handshake *handshake = handshake_of(ssl);

	(void)unused;
	if (handshake->alpn_size == 0)
		return SSL_TLSEXT_ERR_NOACK;
	if (SSL_select_next_proto((uint8_t **)ret, ret_size, handshake->alpn, handshake->alpn_size,
	                          offered, offered_size) == OPENSSL_NPN_NEGOTIATED)
		return SSL_TLSEXT_ERR_OK;
	error_set(&handshake->error, TLSSEP_STATUS_PROTOCOL,
	          "the client offers none of our application protocols (ALPN)");
	return SSL_TLSEXT_ERR_ALERT_FATAL;
}

static int on_staple(SSL *ssl, void *unused)
{
	(void)unused;
	return (SSL_is_server(ssl) ? identity_send_staple : check_staple)(ssl, handshake_of(ssl));
}

static SSL_CTX *context_new(struct message narrowing, struct error *error)
{
	AUTO(SSL_CTX) tls = suites_context(error);

	if (!tls || !suites_narrow(tls, narrowing, error))
		return NULL;
	/* The system's policy could turn these on. Anyone with the socket can read kTLS's keys. */
	SSL_CTX_clear_options(tls, SSL_OP_ENABLE_KTLS | SSL_OP_ALLOW_NO_DHE_KEX |
	                                   SSL_OP_ALLOW_UNSAFE_LEGACY_RENEGOTIATION);
	SSL_CTX_set_options(tls, SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_COMPRESSION);
	SSL_CTX_set_mode(tls, SSL_MODE_RELEASE_BUFFERS | SSL_MODE_NO_AUTO_CHAIN);
	SSL_CTX_set_read_ahead(tls, 0); /* so all input that OpenSSL has not parsed is still ours */
	SSL_CTX_set_cert_verify_callback(tls, verify_peer, NULL);
	SSL_CTX_set_cert_cb(tls, identity_present, NULL);
	SSL_CTX_set_client_hello_cb(tls, on_client_hello, NULL);
	SSL_CTX_set_alpn_select_cb(tls, choose_protocol, NULL);
	SSL_CTX_set_tlsext_status_cb(tls, on_staple);
	session_configure(tls);
	return TAKE(tls);
}

static void context_release(void *tls)
{
	SSL_CTX_free(tls);
}

static SSL_CTX *context_for(struct message narrowing, struct error *error)
{
	struct message key = ask_begin(CACHED_CONTEXT);

	put_raw(&key, narrowing.data, narrowing.size);
	SSL_CTX *tls = cache_get(&key);
	if (tls)
		return tls;
	tls = context_new(narrowing, error);
	return tls && cache_put(&key, tls, context_release, error) ? tls : NULL;
}

/* The rule is copied, since the cache may be emptied in mid-handshake. */
static bool fetch_rule(struct handshake *handshake, struct error *error)
{
	struct rule *rule = &handshake->rule;
	struct message answer;

	if (!ask_state(error))
		return false;
	struct message question = ask_begin(ASK_RULE);
	put_string(&question,
	           handshake->role == ROLE_CLIENT ? ask_host(handshake->host.name) : NULL);
	if (!ask_cached(&question, &answer, error))
		return ask_again(error) && fetch_rule(handshake, error);
	rule->answer = malloc(answer.size);
	if (!rule->answer)
		return fail_memory(error);
	answer.data = memcpy(rule->answer, answer.data, answer.size);

	handshake->generation = keeper_state.generation;
	rule->place.file = get_string(&answer);
	rule->place.line = get_u32(&answer);
	get_raw(&answer, &rule->quorum, sizeof rule->quorum);
	rule->require_client_cert = get_u32(&answer);
	rule->debug = get_u32(&answer);
	rule->ca_sources = get_bytes(&answer);
	rule->crl_sources = get_bytes(&answer);
	rule->pins = get_bytes(&answer);
	rule->narrowing = MESSAGE(answer.data + answer.at, answer.size - answer.at);
	return true;
}

static void explain_rule(struct handshake *handshake)
{
	const struct rule *rule = &handshake->rule;
	struct error escaped;

	error_set(&escaped, TLSSEP_STATUS_OK, "%s", rule->place.file);
	explain(handshake, "stanza\t%s:%u", escaped.text, rule->place.line);
	explain(handshake, "enough\t%u", rule->quorum.enough);
	for (enum method method = 0; method < METHOD_COUNT; method++)
		if (rule->quorum.required & METHOD(method))
			explain(handshake, "required\t%s", method_name(method));
}

static bool begin_server(SSL *ssl, struct handshake *handshake, struct error *error)
{
	struct rule *rule = &handshake->rule;
	bool brings_trust = supplied_trust(handshake->supplied);
	unsigned methods = rule->ca_sources.size > 0 ? METHOD(METHOD_CA) : 0;

	if (brings_trust)
		methods |= rule->quorum.methods & METHOD(METHOD_APPLICATION);
	rule->quorum = (struct quorum){ methods, 1, 0 };
	if (rule->require_client_cert)
		handshake->verify_mode = SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT;
	if (!handshake->verify_mode &&
	    (brings_trust || (handshake->supplied && handshake->supplied->crls)))
		return fail(error, TLSSEP_STATUS_INVALID,
		            "a server that brings a CA, a CRL or pins must ask for a client "
		            "certificate");
	if (handshake->verify_mode && !methods)
		return fail(error, brings_trust ? TLSSEP_STATUS_DENIED : TLSSEP_STATUS_CONFIG,
		            "a client certificate is wanted, but the policy has no client_capath%s",
		            brings_trust ? ", and does not list \"application\"" : "");
	SSL_set_max_cert_list(ssl, CLIENT_CHAIN_MAX_BYTES);
	SSL_set_accept_state(ssl);
	return true;
}

static bool begin_client(struct connection *connection, struct error *error)
{
	struct handshake *handshake = connection->handshake;
	SSL *ssl = connection->ssl;

	explain_rule(handshake);
	if (!first_use_look_up(handshake, error))
		return false;

	SSL_set_connect_state(ssl);
	/* SSL_set_alpn_protos() alone returns 0 for success. */
	if ((handshake->server_name[0] && !SSL_set_tlsext_host_name(ssl, handshake->server_name)) ||
	    SSL_set_alpn_protos(ssl, handshake->alpn, handshake->alpn_size) != 0 ||
	    !SSL_set_tlsext_status_type(ssl, TLSEXT_STATUSTYPE_ocsp) || !session_bind(connection))
		return fail_memory(error);
	return !(handshake->rule.quorum.methods & METHOD(METHOD_DANE)) ||
	       tlsa_request(connection, error);
}

bool handshake_begin(struct connection *connection, const struct open_request *untrusted,
                     struct error *error)
{
	struct handshake *handshake = connection->handshake = calloc(1, sizeof *handshake);

	if (!handshake)
		return fail_memory(error);
	lane.handshakes++;
	handshake->expires = NEVER;
	handshake->deadline = connection->deadline;
	if (!options_read(untrusted, connection->wire.fd, handshake, error) ||
	    !fetch_rule(handshake, error) ||
	    !supplied_read(untrusted, connection->slot, handshake, error))
		return false;
	/* A name that the program gave must exist, whether or not the peer asks for it. */
	if (handshake->identity && !identity_exists(handshake, error))
		return false;
	SSL_CTX *tls = context_for(handshake->rule.narrowing, error);
	if (!tls)
		return false;

	SSL *ssl = connection->ssl = SSL_new(tls);
	BIO *bio = ssl && SSL_set_app_data(ssl, connection) ? wire_bio(&connection->wire) : NULL;
	if (!bio)
		return fail_memory(error);
	SSL_set_bio(ssl, bio, bio);
	if (handshake->tls13_only)
		SSL_set_min_proto_version(ssl, TLS1_3_VERSION);
	if (handshake->rule.debug)
		debug_enable(ssl);
	if (handshake->role == ROLE_SERVER ? !begin_server(ssl, handshake, error)
	                                   : !begin_client(connection, error))
		return false;
	SSL_set_verify(ssl, handshake->verify_mode, NULL);
	return true;
}

bool handshake_finish(struct connection *connection, struct error *error)
{
	if (connection->handshake->rule.debug)
		debug_choice(connection);
	return first_use_commit(connection, error) && facts_publish(connection, error);
}

void handshake_free(struct connection *connection)
{
	struct handshake *handshake = connection->handshake;

	if (!handshake)
		return;
	lane.handshakes--;
	tlsa_forget(connection);
	supplied_release(handshake->supplied);
	certificates_free(handshake->chain);
	free(handshake->rule.answer);
	free(handshake->expected_client);
	free(handshake->identity);
	free(handshake->explanation);
	free(TAKE(connection->handshake));
}
