/* What the keeper and the worker both need of OpenSSL. */
#ifndef DECORATOR_X509_H
#define DECORATOR_X509_H

#include "channel/message.h"

#include <openssl/ocsp.h>
#include <openssl/x509.h>

#define ASN1_FAULT 0x80 /* in the result of ASN1_get_object() */

typedef STACK_OF(X509) certificates;
typedef STACK_OF(X509_CRL) crls;

void certificates_free(certificates *stack);
void crls_free(crls *stack);

DEFINE_AUTO(certificates, certificates_free)
DEFINE_AUTO(crls, crls_free)
DEFINE_AUTO(X509, X509_free)
DEFINE_AUTO(X509_CRL, X509_CRL_free)
DEFINE_AUTO(OCSP_BASICRESP, OCSP_BASICRESP_free)
DEFINE_AUTO(EVP_PKEY, EVP_PKEY_free)

/* Certificates travel as bytes of DER, one after another to the end of the message. */
void put_certificate(struct message *message, const X509 *certificate);

/* NULL unless this is an OCSP response whose status is "successful". */
OCSP_BASICRESP *decode_staple(const uint8_t *untrusted, long size);
MUST_CHECK bool staple_current(OCSP_SINGLERESP *single, int64_t *ret_expires);

/* Seconds since 1970, or 0 if it is no valid time. */
int64_t certificate_time(const ASN1_TIME *time);

struct date {
	char text[sizeof "-2147483648-12-31"];
};
struct date date_of(int64_t time);

/* The first cause on OpenSSL's queue of errors, which it clears. */
const char *openssl_cause(void);

#endif
