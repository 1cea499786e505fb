/* What the keeper and the worker both need of OpenSSL. */
#ifndef DECORATOR_X509_H
#define DECORATOR_X509_H

#include "channel/message.h"

#include <openssl/x509.h>

typedef STACK_OF(X509) certificates;

void certificates_free(certificates *stack);

DEFINE_AUTO(certificates, certificates_free)
DEFINE_AUTO(X509, X509_free)
DEFINE_AUTO(EVP_PKEY, EVP_PKEY_free)

/* Certificates travel as bytes of DER, one after another to the end of the message. */
void put_certificate(struct message *message, const X509 *certificate);
certificates *get_certificates(struct message *message);

/* Seconds since 1970, or 0 if it is no valid time. */
int64_t certificate_time(const ASN1_TIME *time);

struct date {
	char text[sizeof "-2147483648-12-31"];
};
struct date date_of(int64_t time);

/* The first cause on OpenSSL's queue of errors, which it clears. */
const char *openssl_cause(void);

#endif
