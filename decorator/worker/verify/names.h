/* The names in a peer's certificate. */
#ifndef WORKER_VERIFY_NAMES_H
#define WORKER_VERIFY_NAMES_H

#include "channel/host.h"
#include "decorator/pki/x509.h"

MUST_CHECK bool check_server_name(X509 *leaf, const struct host *host, struct error *error);

/* The URI must be one of the alternative names, byte for byte. */
MUST_CHECK bool check_server_uri(const X509 *leaf, const char *uri, struct error *error);

/* Whether it has no alternative name with plain text, and no common name or several. */
bool is_nameless(const X509 *leaf);

/* Finds the name of a client and, unless expected is NULL, holds it to that. */
MUST_CHECK bool check_client_name(X509 *leaf, const char *expected,
                                  char ret[static TLSSEP_MAX_NAME_SIZE], struct error *error);

/* Writes each name that check_client_name() would accept as its own text, and a newline. */
void put_client_names(struct message *message, const X509 *leaf);

MUST_CHECK bool read_common_name(const X509_NAME *subject, char ret[static TLSSEP_MAX_NAME_SIZE],
                                 struct error *error);

/* The common name, or failing that the whole subject, for a message. */
struct name_label {
	char text[96];
};
struct name_label label_of(const X509_NAME *name);

#endif
