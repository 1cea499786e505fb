#include "decorator/worker/verify/verifier.h"

#include "decorator/worker/verify/names.h"

#include <openssl/x509v3.h>
#include <stdio.h>

DEFINE_AUTO(AUTHORITY_INFO_ACCESS, AUTHORITY_INFO_ACCESS_free)

static bool configure(X509_STORE_CTX *verifier, const struct trial *trial)
{
	X509_VERIFY_PARAM *settings = X509_STORE_CTX_get0_param(verifier);

	if (!X509_VERIFY_PARAM_set1(settings, X509_STORE_CTX_get0_param(trial->presented)))
		return false;
	X509_STORE_CTX_set_flags(verifier, X509_V_FLAG_PARTIAL_CHAIN | X509_V_FLAG_POLICY_CHECK);
	/* Where a CA requires an explicit policy, any will do. By default, none would. */
	return X509_VERIFY_PARAM_add0_policy(settings, OBJ_nid2obj(NID_any_policy));
}

X509_STORE_CTX *verifier_new(const struct trial *trial, certificates *issuers,
                             certificates *anchors, struct error *error)
{
	AUTO(X509_STORE_CTX) verifier = X509_STORE_CTX_new();

	if (!verifier || !X509_STORE_CTX_init(verifier, NULL, trial->leaf, issuers) ||
	    !configure(verifier, trial)) {
		fail_memory(error);
		return NULL;
	}
	X509_STORE_CTX_set0_trusted_stack(verifier, anchors);
	return TAKE(verifier);
}

bool verifier_found_no_anchor(X509_STORE_CTX *verifier)
{
	switch (X509_STORE_CTX_get_error(verifier)) {
	case X509_V_ERR_DANE_NO_MATCH:
	case X509_V_ERR_DEPTH_ZERO_SELF_SIGNED_CERT:
	case X509_V_ERR_SELF_SIGNED_CERT_IN_CHAIN:
	case X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT:
	case X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY:
	case X509_V_ERR_UNABLE_TO_VERIFY_LEAF_SIGNATURE:
		return true;
	default:
		return false;
	}
}

static bool says_where_its_issuer_is(const X509 *certificate)
{
	AUTO(AUTHORITY_INFO_ACCESS)
	access = X509_get_ext_d2i(certificate, NID_info_access, NULL, NULL);

	for (int i = 0; i < sk_ACCESS_DESCRIPTION_num(access); i++)
		if (OBJ_obj2nid(sk_ACCESS_DESCRIPTION_value(access, i)->method) ==
		    NID_ad_ca_issuers)
			return true;
	return false;
}

/*
 * A certificate does not say whether its issuer is a root. But a CA that says where to fetch the
 * issuer's certificate, as the public ones do, nearly always issues from an intermediate.
 */
bool verifier_lacks_intermediate(const struct trial *trial, X509_STORE_CTX *verifier)
{
	if (X509_STORE_CTX_get_error(verifier) != X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY ||
	    X509_STORE_CTX_get_error_depth(verifier) > 0)
		return false;
	return says_where_its_issuer_is(trial->leaf);
}

static void describe_unknown_issuer(const struct trial *trial, X509_STORE_CTX *verifier,
                                    const X509 *last, struct error *ret)
{
	struct name_label issuer = label_of(X509_get_issuer_name(last));

	if (verifier_lacks_intermediate(trial, verifier))
		fail_untrusted(
			ret,
			"certificate for %s has an incomplete chain: the peer did not send the "
			"intermediate certificate \"%s\" (if that is a root, it is not trusted)",
			trial->subject, issuer.text);
	else
		fail_untrusted(ret,
		               "certificate for %s comes from an unknown CA, \"%s\" (if that is an "
		               "intermediate, the peer did not send it)",
		               trial->subject, issuer.text);
}

void verifier_describe(const struct trial *trial, X509_STORE_CTX *verifier, struct error *ret)
{
	const X509 *at = X509_STORE_CTX_get_current_cert(verifier) ?: trial->leaf;
	int fault = X509_STORE_CTX_get_error(verifier);
	char who[sizeof ret->text];

	if (X509_STORE_CTX_get_error_depth(verifier) == 0)
		(void)snprintf(who, sizeof who, "certificate for %s", trial->subject);
	else
		(void)snprintf(who, sizeof who, "issuer \"%s\" of the certificate for %s",
		               label_of(X509_get_subject_name(at)).text, trial->subject);

	switch (fault) {
	case X509_V_ERR_CERT_HAS_EXPIRED:
		fail_untrusted(ret, "%s expired on %s", who,
		               date_of(certificate_time(X509_get0_notAfter(at))).text);
		break;
	case X509_V_ERR_CERT_NOT_YET_VALID:
		fail_untrusted(ret, "%s is not valid until %s", who,
		               date_of(certificate_time(X509_get0_notBefore(at))).text);
		break;
	case X509_V_ERR_DEPTH_ZERO_SELF_SIGNED_CERT:
		fail_untrusted(ret, "%s is self-signed, and not a trusted anchor", who);
		break;
	case X509_V_ERR_SELF_SIGNED_CERT_IN_CHAIN:
		fail_untrusted(ret, "certificate for %s comes from an unknown CA, \"%s\"",
		               trial->subject, label_of(X509_get_issuer_name(at)).text);
		break;
	case X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT:
	case X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY:
	case X509_V_ERR_UNABLE_TO_VERIFY_LEAF_SIGNATURE:
		describe_unknown_issuer(trial, verifier, at, ret);
		break;
	case X509_V_ERR_INVALID_CA:
	case X509_V_ERR_KEYUSAGE_NO_CERTSIGN:
		fail_untrusted(ret, "%s is not a CA", who);
		break;
	case X509_V_ERR_INVALID_PURPOSE:
		fail_untrusted(ret, "%s has the wrong purpose: it is not for a TLS %s", who,
		               trial->verification->role == ROLE_CLIENT ? "server" : "client");
		break;
	case X509_V_ERR_NO_EXPLICIT_POLICY:
		fail_untrusted(
			ret,
			"certificate for %s breaks a policy constraint: an explicit policy is "
			"required, and none holds along the whole chain",
			trial->subject);
		break;
	default:
		fail_untrusted(ret, "%s is refused: %s", who, X509_verify_cert_error_string(fault));
	}
}
