/* SPDX-License-Identifier: ISC */
#include "port.h"

#include "base64.h"
#include "http_header.h"

#include <string.h>

#define CHAIN_MAX (32 * 1024) /* a little more than a client may send */
#define PEM_LINE 48           /* bytes, which make 64 characters */

static const struct {
	const char *name;
	tlssep_info_t fact;
} variables[] = {
	{ "SSL_PROTOCOL", TLSSEP_INFO_VERSION },
	{ "SSL_CIPHER", TLSSEP_INFO_CIPHER },
	{ "SSL_TLS_SNI", TLSSEP_INFO_SERVER_NAME },
	{ "SSL_CLIENT_NAME", TLSSEP_INFO_PEER_NAME },
	{ "SSL_CLIENT_S_DN", TLSSEP_INFO_PEER_SUBJECT },
	{ "SSL_CLIENT_S_DN_CN", TLSSEP_INFO_PEER_COMMON_NAME },
	{ "SSL_CLIENT_M_SERIAL", TLSSEP_INFO_PEER_SERIAL },
};

const char *text_fact(tlssep_desc_t *desc, tlssep_info_t fact)
{
	static char text[CHAIN_MAX]; /* A subject can be longer than a name. */

	return tlssep_info(desc, fact, text, sizeof text, NULL) == TLSSEP_STATUS_OK ? text : NULL;
}

bool has_client_certificate(tlssep_desc_t *desc)
{
	return text_fact(desc, TLSSEP_INFO_METHODS) != NULL;
}

static void set(request_st *r, const char *name, const char *value)
{
	if (value)
		http_header_env_set(r, name, (uint32_t)strlen(name), value,
		                    (uint32_t)strlen(value));
}

/* The size of the first certificate, or 0. Its length takes one or two bytes. */
static size_t leaf_size(const unsigned char *chain, size_t size)
{
	size_t leaf = 0;

	if (size >= 4 && chain[1] == 0x81)
		leaf = 3 + (size_t)chain[2];
	else if (size >= 4 && chain[1] == 0x82)
		leaf = 4 + ((size_t)chain[2] << 8 | chain[3]);
	return leaf <= size ? leaf : 0;
}

static void set_certificate(request_st *r, tlssep_desc_t *desc)
{
	static unsigned char chain[CHAIN_MAX];
	size_t size;

	if (tlssep_info(desc, TLSSEP_INFO_PEER_CHAIN, chain, sizeof chain, &size) !=
	            TLSSEP_STATUS_OK ||
	    (size = leaf_size(chain, size)) == 0)
		return;

	buffer *pem = http_header_env_set_ptr(r, CONST_STR_LEN("SSL_CLIENT_CERT"));

	buffer_copy_string(pem, "-----BEGIN CERTIFICATE-----\n");
	for (size_t done = 0; done < size; done += PEM_LINE) {
		buffer_append_base64_encode(pem, chain + done,
		                            size - done < PEM_LINE ? size - done : PEM_LINE,
		                            BASE64_STANDARD);
		buffer_append_char(pem, '\n');
	}
	buffer_append_string(pem, "-----END CERTIFICATE-----\n");
}

void set_variables(request_st *r, tlssep_desc_t *desc, bool remote_user)
{
	bool verified = has_client_certificate(desc);

	for (size_t i = 0; i < sizeof variables / sizeof *variables; i++)
		set(r, variables[i].name, text_fact(desc, variables[i].fact));
	set(r, "SSL_CLIENT_VERIFY", verified ? "SUCCESS" : "NONE");
	if (verified)
		set_certificate(r, desc);
	if (remote_user && text_fact(desc, TLSSEP_INFO_PEER_NAME)) {
		set(r, "REMOTE_USER", text_fact(desc, TLSSEP_INFO_PEER_NAME));
		set(r, "AUTH_TYPE", "SSL_CLIENT_VERIFY");
	}
}
