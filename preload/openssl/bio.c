/*
 * The filter BIO that speaks TLS. libssl's own calls its internal functions, and so would pass our
 * hooks by. This one is made of the public calls. Its data is the SSL object.
 */
#include "preload/openssl/objects.h"

#include <limits.h>
#include <string.h>

static pthread_once_t once = PTHREAD_ONCE_INIT;
static BIO_METHOD *method;

static SSL *ssl_of(BIO *bio)
{
	return bio ? REAL(BIO_get_data)(bio) : NULL;
}

/* Sets the BIO's flags to say whether a call on its SSL object must be repeated. Gives result. */
static int note_retry(BIO *bio, int result)
{
	int wait = 0;
	int reason = 0;

	switch (SSL_get_error(ssl_of(bio), result)) {
	case SSL_ERROR_WANT_READ:
		wait = BIO_FLAGS_READ;
		break;
	case SSL_ERROR_WANT_WRITE:
		wait = BIO_FLAGS_WRITE;
		break;
	case SSL_ERROR_WANT_CONNECT:
		wait = BIO_FLAGS_IO_SPECIAL;
		reason = BIO_RR_CONNECT;
		break;
	default:
		break;
	}
	REAL(BIO_clear_flags)(bio, BIO_FLAGS_RWS | BIO_FLAGS_SHOULD_RETRY);
	if (wait)
		REAL(BIO_set_flags)(bio, wait | BIO_FLAGS_SHOULD_RETRY);
	REAL(BIO_set_retry_reason)(bio, reason);
	return result;
}

static int filter_read(BIO *bio, char *data, int size)
{
	return data ? note_retry(bio, SSL_read(ssl_of(bio), data, size)) : 0;
}

static int filter_write(BIO *bio, const char *data, int size)
{
	return data ? note_retry(bio, SSL_write(ssl_of(bio), data, size)) : 0;
}

static int filter_puts(BIO *bio, const char *text)
{
	return filter_write(bio, text, (int)MIN(strlen(text), (size_t)INT_MAX));
}

static void shut_down_if_open(SSL *ssl)
{
	if (ssl && SSL_is_init_finished(ssl))
		SSL_shutdown(ssl);
}

/* Lets go of the SSL object, and ends it if the BIO owns it. */
static int filter_release(BIO *bio)
{
	if (REAL(BIO_get_shutdown)(bio)) {
		shut_down_if_open(ssl_of(bio));
		REAL(SSL_free)(ssl_of(bio));
	}
	REAL(BIO_set_data)(bio, NULL);
	REAL(BIO_set_init)(bio, 0);
	return 1;
}

/* If the object has a transport already, that becomes the next BIO in the chain. */
static void adopt(BIO *bio, SSL *ssl, bool owned)
{
	BIO *transport = REAL(SSL_get_rbio)(ssl);
	BIO *next = REAL(BIO_next)(bio);

	filter_release(bio);
	REAL(BIO_set_data)(bio, ssl);
	REAL(BIO_set_shutdown)(bio, owned);
	REAL(BIO_set_init)(bio, 1);
	if (!transport)
		return;
	if (next)
		REAL(BIO_push)(transport, next);
	REAL(BIO_set_next)(bio, transport);
	REAL(BIO_up_ref)(transport); /* The chain and the SSL object each free it. */
}

static void use_next_as_transport(BIO *bio)
{
	BIO *next = REAL(BIO_next)(bio);

	if (next && next != REAL(SSL_get_rbio)(ssl_of(bio)) && REAL(BIO_up_ref)(next))
		REAL(SSL_set_bio)(ssl_of(bio), next, next);
}

static void choose_side(SSL *ssl, bool client)
{
	if (client)
		SSL_set_connect_state(ssl);
	else
		SSL_set_accept_state(ssl);
}

static long reset(SSL *ssl)
{
	BIO *transport = REAL(SSL_get_rbio)(ssl);

	shut_down_if_open(ssl);
	if (!SSL_clear(ssl))
		return 0;
	return transport ? REAL(BIO_ctrl)(transport, BIO_CTRL_RESET, 0, NULL) : 1;
}

static long flush(BIO *bio)
{
	long result = REAL(BIO_ctrl)(REAL(SSL_get_wbio)(ssl_of(bio)), BIO_CTRL_FLUSH, 0, NULL);

	REAL(BIO_clear_flags)(bio, BIO_FLAGS_RWS | BIO_FLAGS_SHOULD_RETRY);
	if (REAL(BIO_next)(bio))
		REAL(BIO_copy_next_retry)(bio);
	return result;
}

static long pending(SSL *ssl)
{
	int plaintext = SSL_pending(ssl);

	if (plaintext > 0)
		return plaintext;
	return REAL(BIO_ctrl)(REAL(SSL_get_rbio)(ssl), BIO_CTRL_PENDING, 0, NULL);
}

static long filter_control(BIO *bio, int request, long number, void *pointer)
{
	SSL *ssl = ssl_of(bio);

	if (request == BIO_C_SET_SSL) {
		adopt(bio, pointer, number != BIO_NOCLOSE);
		return 1;
	}
	if (!ssl)
		return 0;
	switch (request) {
	case BIO_C_GET_SSL:
		if (!pointer)
			return 0;
		*(SSL **)pointer = ssl;
		return 1;
	case BIO_C_SSL_MODE:
		choose_side(ssl, number != 0);
		return 1;
	case BIO_C_DO_STATE_MACHINE:
		return note_retry(bio, SSL_do_handshake(ssl));
	case BIO_CTRL_PUSH:
		use_next_as_transport(bio);
		return 1;
	case BIO_CTRL_POP:
		/* Every BIO in the chain is told, and pointer is the one that leaves. */
		if (pointer == bio)
			REAL(SSL_set_bio)(ssl, NULL, NULL);
		return 1;
	case BIO_CTRL_DUP:
		REAL(BIO_set_data)(pointer, SSL_dup(ssl));
		return ssl_of(pointer) != NULL;
	case BIO_CTRL_RESET:
		return reset(ssl);
	case BIO_CTRL_GET_CLOSE:
		return REAL(BIO_get_shutdown)(bio);
	case BIO_CTRL_SET_CLOSE:
		REAL(BIO_set_shutdown)(bio, (int)number);
		return 1;
	case BIO_CTRL_FLUSH:
		return flush(bio);
	case BIO_CTRL_PENDING:
		return pending(ssl);
	case BIO_CTRL_WPENDING:
		return REAL(BIO_ctrl)(REAL(SSL_get_wbio)(ssl), request, number, pointer);
	case BIO_C_SET_SSL_RENEGOTIATE_BYTES: /* The decorator changes keys by itself. */
	case BIO_C_SET_SSL_RENEGOTIATE_TIMEOUT:
	case BIO_C_GET_SSL_NUM_RENEGOTIATES:
	case BIO_CTRL_INFO: /* The transport would answer with ciphertext. */
		return 0;
	default:
		return REAL(BIO_ctrl)(REAL(SSL_get_rbio)(ssl), request, number, pointer);
	}
}

static long filter_set_callback(BIO *bio, int request, BIO_info_cb *callback)
{
	if (!ssl_of(bio))
		return 0;
	return REAL(BIO_callback_ctrl)(REAL(SSL_get_rbio)(ssl_of(bio)), request, callback);
}

/* Without this function, libcrypto would call a BIO ready that has no SSL object yet. */
static int filter_create(BIO *bio)
{
	REAL(BIO_set_init)(bio, 0);
	return 1;
}

static void make_method(void)
{
	method = REAL(BIO_meth_new)(BIO_TYPE_SSL, "ssl");
	if (!method) {
		complain("out of memory");
		abort(); /* BIO_f_ssl() cannot fail, so no program looks at its result. */
	}
	REAL(BIO_meth_set_create)(method, filter_create);
	REAL(BIO_meth_set_destroy)(method, filter_release);
	REAL(BIO_meth_set_read)(method, filter_read);
	REAL(BIO_meth_set_write)(method, filter_write);
	REAL(BIO_meth_set_puts)(method, filter_puts);
	REAL(BIO_meth_set_ctrl)(method, filter_control);
	REAL(BIO_meth_set_callback_ctrl)(method, filter_set_callback);
}

HOOK const BIO_METHOD *BIO_f_ssl(void)
{
	pthread_once(&once, make_method);
	return method;
}

HOOK BIO *BIO_new_ssl(SSL_CTX *context, int client)
{
	BIO *bio = REAL(BIO_new)(BIO_f_ssl());
	SSL *ssl = bio ? REAL(SSL_new)(context) : NULL;

	if (!ssl) {
		REAL(BIO_free)(bio);
		return NULL;
	}
	choose_side(ssl, client != 0);
	adopt(bio, ssl, true);
	return bio;
}

/* Puts one BIO in front of a chain. If either is NULL, frees the other. */
static BIO *join(BIO *front, BIO *rest)
{
	if (front && rest)
		return REAL(BIO_push)(front, rest);
	REAL(BIO_free)(front);
	REAL(BIO_free_all)(rest);
	return NULL;
}

HOOK BIO *BIO_new_ssl_connect(SSL_CTX *context)
{
	const BIO_METHOD *dialer = REAL(BIO_s_connect)();

	return join(BIO_new_ssl(context, 1), REAL(BIO_new)(dialer));
}

HOOK BIO *BIO_new_buffer_ssl_connect(SSL_CTX *context)
{
	const BIO_METHOD *buffer = REAL(BIO_f_buffer)();

	return join(REAL(BIO_new)(buffer), BIO_new_ssl_connect(context));
}

HOOK int BIO_ssl_copy_session_id(BIO *to, BIO *from)
{
	SSL *target = ssl_of(REAL(BIO_find_type)(to, BIO_TYPE_SSL));
	SSL *source = ssl_of(REAL(BIO_find_type)(from, BIO_TYPE_SSL));

	return target && source && REAL(SSL_copy_session_id)(target, source);
}

HOOK void BIO_ssl_shutdown(BIO *chain)
{
	for (BIO *bio = chain; bio; bio = REAL(BIO_next)(bio))
		if (REAL(BIO_method_type)(bio) == BIO_TYPE_SSL)
			shut_down_if_open(ssl_of(bio));
}
