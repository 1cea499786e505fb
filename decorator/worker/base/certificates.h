/* Certificates as a worker gets them from the keeper, and their pins. */
#ifndef DECORATOR_WORKER_BASE_CERTIFICATES_H
#define DECORATOR_WORKER_BASE_CERTIFICATES_H

#include "decorator/pki/x509.h"
#include "decorator/policy/vote.h"

/* Reads what put_certificate() wrote, to the end of the message. NULL if any of it is damaged. */
certificates *get_certificates(struct message *message);

/* Empty if memory has run out, and so equal to no pin. */
struct pin pin_of(const X509 *certificate);

#endif
