#include "decorator/pki/x509.h"

#include <openssl/err.h>
#include <string.h>

#define STAPLE_SKEW 300                /* seconds by which a responder's clock may be ahead */
#define STAPLE_SECONDS (7 * 24 * 3600) /* where it gives no nextUpdate */

DEFINE_AUTO(OCSP_RESPONSE, OCSP_RESPONSE_free)

void certificates_free(certificates *stack)
{
	sk_X509_pop_free(stack, X509_free);
}

void crls_free(crls *stack)
{
	sk_X509_CRL_pop_free(stack, X509_CRL_free);
}

/* The AUX forms carry any trust settings that a store has attached to an anchor. */
void put_certificate(struct message *message, const X509 *certificate)
{
	int size = i2d_X509_AUX(certificate, NULL);

	put_u32(message, (uint32_t)size);
	uint8_t *place = size > 0 ? message_claim(message, (size_t)size) : NULL;
	if (!place || i2d_X509_AUX(certificate, &place) != size)
		message->bad = true;
}

OCSP_BASICRESP *decode_staple(const uint8_t *untrusted, long size)
{
	AUTO(OCSP_RESPONSE) response = d2i_OCSP_RESPONSE(NULL, &untrusted, size);

	if (!response || OCSP_response_status(response) != OCSP_RESPONSE_STATUS_SUCCESSFUL)
		return NULL;
	return OCSP_response_get1_basic(response);
}

bool staple_current(OCSP_SINGLERESP *single, int64_t *ret_expires)
{
	ASN1_GENERALIZEDTIME *this_update = NULL, *next_update = NULL;

	OCSP_single_get0_status(single, NULL, NULL, &this_update, &next_update);
	int64_t start = certificate_time(this_update);
	*ret_expires = next_update ? certificate_time(next_update) : start + STAPLE_SECONDS;
	return start <= time(NULL) + STAPLE_SKEW && time(NULL) < *ret_expires;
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
