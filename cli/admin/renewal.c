#include "cli/admin/renewal.h"

#include "cli/admin/account.h"

#include <openssl/x509v3.h>

DEFINE_AUTO(GENERAL_NAMES, GENERAL_NAMES_free)

/* A wildcard in the certificate counts, since a site may move to one or from one. */
static bool has_name(X509 *certificate, const GENERAL_NAMES *names, GENERAL_NAME *name)
{
	for (int i = 0; i < sk_GENERAL_NAME_num(names); i++)
		if (GENERAL_NAME_cmp(sk_GENERAL_NAME_value(names, i), name) == 0)
			return true;
	if (name->type != GEN_DNS)
		return false;
	return X509_check_host(certificate, (const char *)ASN1_STRING_get0_data(name->d.dNSName),
	                       (size_t)ASN1_STRING_length(name->d.dNSName), 0, NULL) == 1;
}

static bool share_a_name(X509 *old, X509 *renewed)
{
	AUTO(GENERAL_NAMES) old_names = X509_get_ext_d2i(old, NID_subject_alt_name, NULL, NULL);
	AUTO(GENERAL_NAMES) new_names = X509_get_ext_d2i(renewed, NID_subject_alt_name, NULL, NULL);

	for (int i = 0; i < sk_GENERAL_NAME_num(old_names); i++)
		if (has_name(renewed, new_names, sk_GENERAL_NAME_value(old_names, i)))
			return true;
	for (int i = 0; i < sk_GENERAL_NAME_num(new_names); i++)
		if (has_name(old, old_names, sk_GENERAL_NAME_value(new_names, i)))
			return true;
	/* A client's certificate may be known by its subject alone. */
	return !old_names &&
	       X509_NAME_cmp(X509_get_subject_name(old), X509_get_subject_name(renewed)) == 0;
}

bool check_renewal(const char *installed, X509 *renewed, struct error *error)
{
	AUTO_FILE file = { 0 };

	if (!read_own_file(installed, &file, error))
		return false;
	AUTO(certificates) chain = decode_certificates(&file, error);
	if (!chain)
		return false;
	if (!share_a_name(sk_X509_value(chain, 0), renewed))
		return fail(
			error, TLSSEP_STATUS_IDENTITY,
			"the new certificate shares no name with %s; to replace it all the same, "
			"leave out --renew",
			installed);
	return true;
}
