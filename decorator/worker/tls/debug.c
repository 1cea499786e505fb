#include "decorator/worker/tls/debug.h"

#include "decorator/worker/base/ask.h"
#include "decorator/worker/tls/facts.h"

#include <stdio.h>
#include <string.h>

#define LINE_MAX_TEXT 360

static unsigned get_number(struct message *untrusted, size_t size)
{
	uint8_t bytes[2] = { 0 };

	get_raw(untrusted, bytes + sizeof bytes - size, size);
	return (unsigned)bytes[0] << 8 | bytes[1];
}

/* What TLS calls a vector: a length of one or two bytes, and then that many. */
static struct message get_vector(struct message *untrusted, size_t length_size)
{
	size_t size = get_number(untrusted, length_size);
	uint8_t *bytes = message_claim(untrusted, size);

	return MESSAGE(bytes, bytes ? size : 0);
}

static const char *suite_name(SSL *ssl, unsigned code)
{
	const SSL_CIPHER *suite =
		SSL_CIPHER_find(ssl, (uint8_t[]){ (uint8_t)(code >> 8), (uint8_t)code });

	return suite ? SSL_CIPHER_get_name(suite) : NULL;
}

static const char *group_name(SSL *ssl, unsigned code)
{
	return SSL_group_to_name(ssl, (int)(TLSEXT_nid_unknown | code));
}

static const char *version_name(SSL *ssl, unsigned code)
{
	static const char *const names[] = { "TLSv1", "TLSv1.1", "TLSv1.2", "TLSv1.3" };

	(void)ssl;
	if (code < TLS1_VERSION || code > TLS1_3_VERSION)
		return NULL;
	return names[code - TLS1_VERSION];
}

static void log_list(SSL *ssl, const char *what, struct message codes,
                     const char *(*name_of)(SSL *, unsigned))
{
	char line[2 * LINE_MAX_TEXT] = "";

	for (int lines = 0; codes.at + 2 <= codes.size && lines < 4;) {
		unsigned code = get_number(&codes, 2);
		const char *name = name_of(ssl, code);
		size_t used = strlen(line);

		if (name)
			(void)snprintf(line + used, sizeof line - used, " %s", name);
		else
			(void)snprintf(line + used, sizeof line - used, " 0x%04x", code);
		if (strlen(line) > LINE_MAX_TEXT || codes.at + 2 > codes.size) {
			ask_log(LOG_DEBUG, "offer %s %s: %s%s", SSL_is_server(ssl) ? "from" : "to",
			        tls_peer(tls_of(ssl)), what, line);
			line[0] = '\0';
			lines++;
		}
	}
}

static void log_offer(SSL *ssl, struct message untrusted)
{
	message_claim(&untrusted, SSL3_HM_HEADER_LENGTH);
	uint8_t *legacy_version = message_claim(&untrusted, 2);
	struct message versions = MESSAGE(legacy_version, legacy_version ? 2 : 0);

	message_claim(&untrusted, SSL3_RANDOM_SIZE);
	get_vector(&untrusted, 1); /* the session's id */
	log_list(ssl, "suites", get_vector(&untrusted, 2), suite_name);
	get_vector(&untrusted, 1); /* compression */

	for (struct message all = get_vector(&untrusted, 2); !all.bad && all.at < all.size;) {
		unsigned type = get_number(&all, 2);
		struct message extension = get_vector(&all, 2);

		if (type == TLSEXT_TYPE_supported_versions)
			versions = get_vector(&extension, 1);
		if (type == TLSEXT_TYPE_supported_groups)
			log_list(ssl, "groups", get_vector(&extension, 2), group_name);
	}
	log_list(ssl, "versions", versions, version_name);
}

static void on_message(int sending, int version, int type, const void *bytes, size_t size, SSL *ssl,
                       void *unused)
{
	const uint8_t *untrusted = bytes;

	(void)version, (void)unused;
	if (type == SSL3_RT_HANDSHAKE && size > 0 && untrusted[0] == SSL3_MT_CLIENT_HELLO)
		log_offer(ssl, MESSAGE(untrusted, size));
	if (type == SSL3_RT_ALERT && size == 2 && untrusted[1] != SSL_AD_CLOSE_NOTIFY)
		ask_log(LOG_DEBUG, "alert %s %s: %s (%u)", sending ? "to" : "from",
		        tls_peer(tls_of(ssl)), SSL_alert_desc_string_long(untrusted[1]),
		        untrusted[1]);
}

void debug_enable(SSL *ssl)
{
	SSL_set_msg_callback(ssl, on_message);
}

void debug_choice(const struct tls *tls)
{
	SSL *ssl = tls->ssl;
	const uint8_t *protocol;
	unsigned size;

	SSL_get0_alpn_selected(ssl, &protocol, &size);
	ask_log(LOG_DEBUG, "choice with %s: %s, %s, group %s, SNI \"%s\", ALPN \"%.*s\", %s",
	        tls_peer(tls), SSL_get_version(ssl),
	        SSL_CIPHER_standard_name(SSL_get_current_cipher(ssl)), group_of(ssl) ?: "none",
	        tls->handshake->server_name, (int)size, size ? (const char *)protocol : "",
	        SSL_session_reused(ssl) ? "resumed" : "not resumed");
}
