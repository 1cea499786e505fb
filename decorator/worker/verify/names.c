#include "decorator/worker/verify/names.h"

#include "decorator/worker/verify/verification.h"

#include <arpa/inet.h>
#include <openssl/x509v3.h>
#include <stdio.h>
#include <string.h>

#define HOST_FLAGS (X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS | X509_CHECK_FLAG_NEVER_CHECK_SUBJECT)

DEFINE_AUTO(GENERAL_NAMES, GENERAL_NAMES_free)

/* The C1 controls take two bytes in UTF-8. */
static bool has_control_character(const uint8_t *untrusted, int size)
{
	for (int i = 0; i < size; i++) {
		if (untrusted[i] < ' ' || untrusted[i] == 0x7f)
			return true;
		if (untrusted[i] == 0xc2 && i + 1 < size && untrusted[i + 1] < 0xa0)
			return true;
	}
	return false;
}

/* A name is used whole or not at all. */
static bool copy_name(const uint8_t *untrusted, int size, char ret[static TLSSEP_MAX_NAME_SIZE],
                      struct error *error)
{
	if (size <= 0 || size >= TLSSEP_MAX_NAME_SIZE)
		return fail_untrusted(error,
		                      "a name in the peer's certificate is empty or too long");
	if (memchr(untrusted, '\0', (size_t)size))
		return fail_untrusted(error, "a name in the peer's certificate holds a NUL byte");
	if (has_control_character(untrusted, size))
		return fail_untrusted(error,
		                      "a name in the peer's certificate holds a control character");
	memcpy(ret, untrusted, (size_t)size);
	ret[size] = '\0';
	return true;
}

static bool has_plain_text(const GENERAL_NAME *name)
{
	return name->type == GEN_DNS || name->type == GEN_EMAIL || name->type == GEN_URI ||
	       name->type == GEN_IPADD;
}

/* For a name that has plain text. One that is too long to be expected gives an empty string. */
static bool read_alternative(const GENERAL_NAME *name, char ret[static TLSSEP_MAX_NAME_SIZE],
                             struct error *error)
{
	const ASN1_STRING *value = GENERAL_NAME_get0_value(name, NULL);
	const uint8_t *untrusted = ASN1_STRING_get0_data(value);
	int size = ASN1_STRING_length(value);

	ret[0] = '\0';
	if (name->type == GEN_IPADD) {
		if (size != 4 && size != 16)
			return fail_untrusted(error,
			                      "an address in the peer's certificate is malformed");
		inet_ntop(size == 4 ? AF_INET : AF_INET6, untrusted, ret, TLSSEP_MAX_NAME_SIZE);
		return true;
	}
	if (size >= TLSSEP_MAX_NAME_SIZE)
		return true;
	return copy_name(untrusted, size, ret, error);
}

/*
 * A CA's name constraints apply to each kind of name separately. So a name counts only if its text
 * cannot be mistaken for another kind, such as a URI that reads like a host name.
 */
static bool looks_its_kind(int type, const char *text)
{
	struct in6_addr address;
	bool has_colon = strchr(text, ':'), has_at = strchr(text, '@');

	if (!text[0])
		return false;
	if (type == GEN_URI)
		return has_colon && inet_pton(AF_INET6, text, &address) != 1;
	if (type == GEN_EMAIL)
		return has_at && !has_colon;
	if (type == GEN_DNS)
		return !has_at && !has_colon && inet_pton(AF_INET, text, &address) != 1;
	return true;
}

struct alternatives {
	int count;                        /* of those with plain text, usable or not */
	char first[TLSSEP_MAX_NAME_SIZE]; /* the first usable one, or empty */
	bool has_wanted;                  /* A usable one has the wanted text. */
	bool has_lookalike;               /* An unusable one has it. */
};

static bool read_alternatives(const X509 *leaf, const char *wanted, struct alternatives *ret,
                              struct error *error)
{
	enum { NO_SUCH_EXTENSION = -1 };
	int found;
	AUTO(GENERAL_NAMES) names = X509_get_ext_d2i(leaf, NID_subject_alt_name, &found, NULL);

	*ret = (struct alternatives){ .first = "" };
	if (!names && found != NO_SUCH_EXTENSION)
		return fail_untrusted(
			error, "the alternative names in the peer's certificate are malformed");
	for (int i = 0; i < sk_GENERAL_NAME_num(names); i++) {
		const GENERAL_NAME *name = sk_GENERAL_NAME_value(names, i);
		char text[TLSSEP_MAX_NAME_SIZE];

		if (!has_plain_text(name))
			continue;
		if (!read_alternative(name, text, error))
			return false;
		ret->count++;

		bool is_wanted = wanted && strcmp(text, wanted) == 0;
		bool usable = looks_its_kind(name->type, text);
		if (usable && !ret->first[0])
			memcpy(ret->first, text, sizeof text);
		if (is_wanted && usable)
			ret->has_wanted = true;
		else if (is_wanted)
			ret->has_lookalike = true;
	}
	return true;
}

bool read_common_name(const X509_NAME *subject, char ret[static TLSSEP_MAX_NAME_SIZE],
                      struct error *error)
{
	int index = X509_NAME_get_index_by_NID(subject, NID_commonName, -1);
	uint8_t *text = NULL;

	if (index < 0)
		return fail_untrusted(error, "the client's certificate has no name");
	if (X509_NAME_get_index_by_NID(subject, NID_commonName, index) >= 0)
		return fail_untrusted(error,
		                      "the client's certificate has more than one common name");
	int size = ASN1_STRING_to_UTF8(
		&text, X509_NAME_ENTRY_get_data(X509_NAME_get_entry(subject, index)));
	bool copied = copy_name(text, size, ret, error);
	OPENSSL_free(text);
	return copied;
}

struct name_label label_of(const X509_NAME *name)
{
	char common[TLSSEP_MAX_NAME_SIZE];
	struct name_label label = { "" };

	if (read_common_name(name, common, &(struct error){ 0 }))
		OPENSSL_strlcpy(label.text, common, sizeof label.text);
	else
		X509_NAME_oneline(name, label.text, sizeof label.text);
	return label;
}

static bool names_host(X509 *leaf, const struct host *host)
{
	if (host->address_size)
		return X509_check_ip(leaf, host->address, host->address_size, HOST_FLAGS) == 1;
	return X509_check_host(leaf, host->name, strlen(host->name), HOST_FLAGS, NULL) == 1;
}

static bool fail_misnamed(const X509 *leaf, const struct alternatives *names, const char *expected,
                          const char *hint, struct error *error)
{
	char others[sizeof " and -2147483648 more"] = "";

	if (names->count == 0)
		return fail_untrusted(
			error,
			"certificate \"%s\" is not for %s: it has no alternative names, "
			"and a common name does not count",
			label_of(X509_get_subject_name(leaf)).text, expected);
	if (names->count > 1)
		(void)snprintf(others, sizeof others, " and %d more", names->count - 1);
	if (names->has_wanted || names->has_lookalike)
		hint = " (it has that text, but as the wrong kind of name)";
	return fail_untrusted(error, "certificate is for %.128s%s, not for %s%s",
	                      names->first[0] ? names->first : "a malformed or overlong name",
	                      others, expected, hint);
}

bool check_server_name(X509 *leaf, const struct host *host, struct error *error)
{
	struct alternatives names;
	const char *hint = "";

	if (!read_alternatives(leaf, host->name, &names, error))
		return false;
	if (names_host(leaf, host))
		return true;
	if (strchr(host->name, '_'))
		hint = " (a wildcard does not stand for a label with an underscore)";
	return fail_misnamed(leaf, &names, host->name, hint, error);
}

/* No other kind of name is usable if its text is that of a URI. */
bool check_server_uri(const X509 *leaf, const char *uri, struct error *error)
{
	struct alternatives names;

	if (!read_alternatives(leaf, uri, &names, error))
		return false;
	if (names.has_wanted)
		return true;
	return fail_misnamed(leaf, &names, uri, "", error);
}

bool is_nameless(const X509 *leaf)
{
	const X509_NAME *subject = X509_get_subject_name(leaf);
	int common = X509_NAME_get_index_by_NID(subject, NID_commonName, -1);
	struct alternatives names;
	struct error ignored;

	if (!read_alternatives(leaf, NULL, &names, &ignored) || names.count > 0)
		return false;
	return common < 0 || X509_NAME_get_index_by_NID(subject, NID_commonName, common) >= 0;
}

bool check_client_name(X509 *leaf, const char *expected, char ret[static TLSSEP_MAX_NAME_SIZE],
                       struct error *error)
{
	struct alternatives names;
	struct host host;

	if (!read_alternatives(leaf, expected, &names, error))
		return false;
	memcpy(ret, names.first, sizeof names.first);
	if (names.count == 0 && !read_common_name(X509_get_subject_name(leaf), ret, error))
		return false;
	if (!ret[0])
		return fail_untrusted(error,
		                      "each name in the client's certificate is too long, or "
		                      "lacks the form of its kind");
	if (!expected || names.has_wanted || strcmp(ret, expected) == 0)
		return true;
	if (host_parse(expected, &host, error) && names_host(leaf, &host))
		return true;
	return fail_untrusted(error, "the client's certificate is for %.128s, not for %s", ret,
	                      expected);
}

static void put_line(struct message *message, const char *text)
{
	put_raw(message, text, strlen(text));
	put_raw(message, "\n", 1);
}

void put_client_names(struct message *message, const X509 *leaf)
{
	AUTO(GENERAL_NAMES) names = X509_get_ext_d2i(leaf, NID_subject_alt_name, NULL, NULL);
	char text[TLSSEP_MAX_NAME_SIZE];
	bool has_alternatives = false;
	struct error ignored;

	for (int i = 0; i < sk_GENERAL_NAME_num(names); i++) {
		const GENERAL_NAME *name = sk_GENERAL_NAME_value(names, i);

		if (!has_plain_text(name))
			continue;
		has_alternatives = true;
		if (read_alternative(name, text, &ignored) && looks_its_kind(name->type, text))
			put_line(message, text);
	}
	if (!has_alternatives && read_common_name(X509_get_subject_name(leaf), text, &ignored))
		put_line(message, text);
}
