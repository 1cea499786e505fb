#include "decorator/worker/tls/records.h"

#include "decorator/status/tally.h"
#include "decorator/worker/base/ask.h"
#include "decorator/worker/tls/failure.h"

#include <openssl/err.h>

/* AES-GCM is good for 2^24.5 full records under one key. OpenSSL does not count them. */
#ifndef REKEY_BYTES
#define REKEY_BYTES ((uint64_t)RECORD_SIZE << 23)
#endif
#define KEY_LIMIT (2 * REKEY_BYTES)
#define RECORD_OVERHEAD 32

enum read_outcome tls_read(struct tls *tls, struct span to, size_t *ret_size, struct error *error)
{
	if (SSL_read_ex(tls->ssl, to.data, to.size, ret_size)) {
		tls->may_be_refused = false;
		tls->declined_renegotiation = false;
		tls->basis.received += *ret_size;
		tally_add(COUNT_RECEIVED, *ret_size);
		return READ_DATA;
	}
	switch (SSL_get_error(tls->ssl, 0)) {
	case SSL_ERROR_WANT_READ:
		return READ_WANTS_INPUT;
	case SSL_ERROR_WANT_X509_LOOKUP:
		return READ_WANTS_HANDSHAKE;
	case SSL_ERROR_ZERO_RETURN:
		if (tls->declined_renegotiation)
			ask_log(LOG_INFO, "%s closed the connection%s", tls_peer(tls),
			        likely_cause_of_end(tls));
		return READ_CLOSE_NOTIFY;
	default:
		describe_failure(tls->ssl, error);
		return READ_FAILED;
	}
}

bool tls_has_plaintext(const struct tls *tls)
{
	return SSL_pending(tls->ssl) > 0;
}

bool tls_is_mid_message(const struct tls *tls)
{
	return SSL_in_init(tls->ssl);
}

static bool count_key_usage(struct tls *tls, size_t size, struct error *error)
{
	tls->key_usage += size + RECORD_OVERHEAD * (size / RECORD_SIZE + 1);
	if (tls->key_usage <= REKEY_BYTES)
		return true;
	if (SSL_version(tls->ssl) >= TLS1_3_VERSION &&
	    SSL_key_update(tls->ssl, SSL_KEY_UPDATE_NOT_REQUESTED)) {
		tls->key_usage = size;
		return true;
	}
	int cipher = SSL_CIPHER_get_cipher_nid(SSL_get_current_cipher(tls->ssl));
	if (tls->key_usage > KEY_LIMIT && cipher != NID_chacha20_poly1305)
		return fail(
			error, TLSSEP_STATUS_LIMIT,
			"256 GiB is all that one AES key may protect, and TLS 1.2 cannot change "
			"keys");
	return true;
}

bool tls_write(struct tls *tls, struct span from, struct error *error)
{
	if (!count_key_usage(tls, from.size, error))
		return false;
	if (SSL_write_ex(tls->ssl, from.data, from.size, &(size_t){ 0 })) {
		tls->basis.sent += from.size;
		tally_add(COUNT_SENT, from.size);
		return true;
	}
	describe_failure(tls->ssl, error);
	return false;
}

bool tls_write_close_notify(struct tls *tls, struct error *error)
{
	ERR_clear_error();
	if (SSL_shutdown(tls->ssl) >= 0)
		return true;
	describe_failure(tls->ssl, error);
	return false;
}
