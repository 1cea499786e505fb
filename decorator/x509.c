#include "decorator/x509.h"

#include <openssl/err.h>

void certificates_free(certificates *stack)
{
	sk_X509_pop_free(stack, X509_free);
}

/* The AUX forms carry any trust settings that a store has attached to an anchor. */
void put_certificate(struct message *message, const X509 *certificate)
{
	int size = i2d_X509_AUX(certificate, NULL);

	put_u32(message, (uint32_t)size);
	uint8_t *place = size > 0 ? message_claim(message, (size_t)size) : NULL;
	message->bad |= !place || i2d_X509_AUX(certificate, &place) != size;
}

certificates *get_certificates(struct message *message)
{
	AUTO(certificates) stack = sk_X509_new_null();

	while (stack && !message_done(message)) {
		struct message der = get_bytes(message);
		const uint8_t *at = der.data;
		X509 *certificate = der.bad ? NULL : d2i_X509_AUX(NULL, &at, (long)der.size);

		if (!certificate || !sk_X509_push(stack, certificate)) {
			X509_free(certificate);
			return NULL;
		}
	}
	return TAKE(stack);
}

int64_t certificate_time(const ASN1_TIME *time)
{
	struct tm parts;

	return time && ASN1_TIME_to_tm(time, &parts) ? timegm(&parts) : 0;
}

struct date date_of(int64_t time)
{
	struct date date = { "" };
	struct tm parts;

	if (gmtime_r(&(time_t){ (time_t)time }, &parts))
		(void)strftime(date.text, sizeof date.text, "%F", &parts);
	return date;
}

const char *openssl_cause(void)
{
	const char *cause = ERR_reason_error_string(ERR_peek_error());

	ERR_clear_error();
	return cause ?: "no cause given";
}
