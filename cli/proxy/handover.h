/* Telling a backend who its client is: by the PROXY protocol, or in a command's environment. */
#ifndef PROXY_HANDOVER_H
#define PROXY_HANDOVER_H

#include "cli/proxy/endpoint.h"

/* Each text is empty if the connection has no such fact. */
struct facts {
	bool has_certificate, resumed;
	char name[TLSSEP_MAX_NAME_SIZE], server_name[TLSSEP_MAX_NAME_SIZE];
	char alpn[TLSSEP_MAX_NAME_SIZE], version[TLSSEP_MAX_NAME_SIZE];
	char cipher[TLSSEP_MAX_NAME_SIZE];
	char subject[4096]; /* empty too if it is longer */
};
void read_facts(tlssep_desc_t *tls, struct facts *ret);

enum proxy_protocol { PROXY_NONE, PROXY_VERSION_1, PROXY_VERSION_2 };

/* Sends the header on a new connection. Sets errno. */
MUST_CHECK bool send_proxy_header(int backend, enum proxy_protocol version,
                                  const struct client_ends *ends, const struct facts *facts);

/* Puts the facts and the addresses in our environment. Sets errno. */
MUST_CHECK bool export_facts(const struct client_ends *ends, const struct facts *facts);

#endif
