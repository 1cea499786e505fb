/*
 * OpenSSL's own X509_V_FLAG_X509_STRICT would refuse public roots, and private CAs that its own
 * commands make. A rule belongs here only if no certificate in real use breaks it.
 */
#include "decorator/worker/verify/strict.h"

#include "channel/host.h"
#include "decorator/worker/verify/names.h"

#include <openssl/x509v3.h>
#include <string.h>

DEFINE_AUTO(AUTHORITY_INFO_ACCESS, AUTHORITY_INFO_ACCESS_free)
DEFINE_AUTO(AUTHORITY_KEYID, AUTHORITY_KEYID_free)
DEFINE_AUTO(GENERAL_NAMES, GENERAL_NAMES_free)
DEFINE_AUTO(NAME_CONSTRAINTS, NAME_CONSTRAINTS_free)

struct text {
	const char *data;
	size_t size;
};

/* Empty for any other kind of name. */
static struct text dns_name(const GENERAL_NAME *name)
{
	if (name->type != GEN_DNS)
		return (struct text){ "", 0 };
	return (struct text){ (const char *)ASN1_STRING_get0_data(name->d.dNSName),
		              (size_t)ASN1_STRING_length(name->d.dNSName) };
}

/* Whether the first is a wildcard that matches the second. */
static bool stands_for(struct text wildcard, struct text name)
{
	if (wildcard.size == 0 || wildcard.data[0] != '*' || name.size == 0)
		return false;
	const char *parent = memchr(name.data, '.', name.size);
	if (!parent)
		return false;
	size_t parent_size = name.size - (size_t)(parent - name.data);
	return wildcard.size - 1 == parent_size &&
	       strncasecmp(wildcard.data + 1, parent, parent_size) == 0;
}

/* These return what is wrong with a certificate, or NULL. */

/* OpenSSL compares names as text, so it lets *.a.test pass where x.a.test is excluded. */
static const char *check_constraints(const NAME_CONSTRAINTS *constraints, const X509 *leaf)
{
	const STACK_OF(GENERAL_SUBTREE) *excluded = constraints->excludedSubtrees;
	AUTO(GENERAL_NAMES) names = X509_get_ext_d2i(leaf, NID_subject_alt_name, NULL, NULL);

	if (sk_GENERAL_SUBTREE_num(constraints->permittedSubtrees) <= 0 &&
	    sk_GENERAL_SUBTREE_num(excluded) <= 0)
		return "has name constraints that are empty";
	for (int i = 0; i < sk_GENERAL_NAME_num(names); i++) {
		struct text name = dns_name(sk_GENERAL_NAME_value(names, i));

		if (name.size && (name.data[0] == '.' || memmem(name.data, name.size, "..", 2)))
			return "has name constraints, and a name under them has an empty label";
		for (int j = 0; j < sk_GENERAL_SUBTREE_num(excluded); j++)
			if (stands_for(name, dns_name(sk_GENERAL_SUBTREE_value(excluded, j)->base)))
				return "excludes a name that the peer's wildcard stands for";
	}
	return NULL;
}

static const char *check_issuer(X509 *issuer, const X509 *leaf)
{
	uint32_t flags = X509_get_extension_flags(issuer);
	EVP_PKEY *key = X509_get0_pubkey(issuer);
	AUTO(NAME_CONSTRAINTS)
	constraints = X509_get_ext_d2i(issuer, NID_name_constraints, NULL, NULL);
	AUTO(AUTHORITY_KEYID)
	authority = X509_get_ext_d2i(issuer, NID_authority_key_identifier, NULL, NULL);

	if (!(flags & (EXFLAG_CA | EXFLAG_V1)))
		return "signs certificates, but has no basic constraints that make it a CA";
	/* OpenSSL checks the next two only if the anchor must be a root, and ours need not be. */
	if (X509_NAME_entry_count(X509_get_subject_name(issuer)) == 0)
		return "has no name";
	if (flags & EXFLAG_SI && X509_check_akid(issuer, authority) != X509_V_OK &&
	    X509_verify(issuer, key) == 1)
		return "is self-signed, but its authority key identifier names another certificate";
	if (EVP_PKEY_get_base_id(key) == EVP_PKEY_DSA)
		return "signs with DSA, which is withdrawn";
	if (EVP_PKEY_get_base_id(key) == EVP_PKEY_RSA && EVP_PKEY_get_bits(key) % 8 != 0)
		return "signs with an RSA key whose size is not a multiple of 8 bits";
	if (constraints)
		return check_constraints(constraints, leaf);
	return NULL;
}

static const char *check_leaf(X509 *leaf)
{
	int found;
	AUTO(AUTHORITY_INFO_ACCESS) access = X509_get_ext_d2i(leaf, NID_info_access, &found, NULL);

	if (!access && found != -1)
		return "has a malformed authority information access extension";
	if (!(X509_get_extension_flags(leaf) & EXFLAG_CA) &&
	    X509_get_ext_by_NID(leaf, NID_name_constraints, -1) >= 0)
		return "has name constraints, but is not a CA";
	return NULL;
}

bool chain_strict(const certificates *verified, X509 **ret_culprit, struct error *error)
{
	X509 *leaf = sk_X509_value(verified, 0);
	const char *fault = check_leaf(leaf);

	if (fault) {
		*ret_culprit = leaf;
		return fail(error, TLSSEP_STATUS_UNTRUSTED, "certificate \"%s\" %s",
		            label_of(X509_get_subject_name(leaf)).text, fault);
	}
	for (int i = 1; i < sk_X509_num(verified); i++) {
		X509 *issuer = sk_X509_value(verified, i);

		fault = check_issuer(issuer, leaf);
		if (fault) {
			*ret_culprit = issuer;
			return fail(error, TLSSEP_STATUS_UNTRUSTED, "issuer \"%s\" %s",
			            label_of(X509_get_subject_name(issuer)).text, fault);
		}
	}
	return true;
}
