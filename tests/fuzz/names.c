/* Names: a host as a program gives it, and after a NUL a certificate in DER to hold it against. */
#include "fuzz.h"

#include "decorator/worker/verify/names.h"

#include <openssl/err.h>
#include <string.h>

void fuzz_prepare(void)
{
}

/* The plain form is text that can go anywhere, and it is its own plain form. */
static void check_host(const struct host *host)
{
	struct host again;
	struct error error;

	require(host->name[0] &&
	        !host->name[strspn(host->name, "abcdefghijklmnopqrstuvwxyz0123456789-_.:")]);
	require(host_parse(host->name, &again, &error) && strcmp(again.name, host->name) == 0);
	require(again.address_size == host->address_size && again.port == 0);
	require(host_match(host->name, again.name) == MATCH_EXACT);
	require(host_match("*.a.test", host->name) != MATCH_EXACT);
}

static bool check_names(X509 *leaf, const char *expected, const struct host *host)
{
	char name[TLSSEP_MAX_NAME_SIZE];
	struct error error = { 0 };

	require(strlen(label_of(X509_get_subject_name(leaf)).text) < sizeof(struct name_label));
	bool named = check_outcome(
		check_client_name(leaf, *expected ? expected : NULL, name, &error), &error);
	for (const char *at = name; named && *at; at++)
		require((uint8_t)*at >= ' ' && *at != 0x7f);
	return host ? check_outcome(check_server_name(leaf, host, &error), &error) : named;
}

bool fuzz_one(struct message input)
{
	size_t length = strnlen((const char *)input.data, input.size);
	AUTO_FILE text = file_of(MESSAGE(input.data, length));
	struct error error = { 0 };
	struct host host;

	bool parsed = check_outcome(host_parse(text.data, &host, &error), &error);
	if (parsed)
		check_host(&host);
	struct host in_uri;
	bool uri = is_uri(text.data) &&
	           check_outcome(host_parse_uri(text.data, &in_uri, &error), &error);
	if (uri)
		check_host(&in_uri);
	if (length == input.size)
		return parsed;

	AUTO(X509)
	leaf = d2i_X509(NULL, &(const uint8_t *){ input.data + length + 1 },
	                (long)(input.size - length - 1));
	bool named = leaf && check_names(leaf, text.data, parsed ? &host : NULL);
	if (leaf && uri)
		check_outcome(check_server_uri(leaf, text.data, &error), &error);
	ERR_clear_error();
	return named;
}
