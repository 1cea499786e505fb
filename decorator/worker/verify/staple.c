/*
 * A server need not staple anything, so a staple that proves nothing counts as none. Only the
 * issuer's word against the certificate is a veto, unless the certificate is must-staple.
 */
#include "decorator/worker/verify/staple.h"

#include <openssl/err.h>
#include <openssl/x509v3.h>

DEFINE_AUTO(X509_STORE, X509_STORE_free)
DEFINE_AUTO(OCSP_CERTID, OCSP_CERTID_free)
DEFINE_AUTO(TLS_FEATURE, TLS_FEATURE_free)

struct finding {
	enum { STAPLE_USELESS, STAPLE_GOOD, STAPLE_BAD } kind;
	const char *text; /* what the staple is or says */
	int64_t expires;  /* of a good one */
};

static bool must_staple(const X509 *leaf)
{
	AUTO(TLS_FEATURE) features = X509_get_ext_d2i(leaf, NID_tlsfeature, NULL, NULL);

	for (int i = 0; i < sk_ASN1_INTEGER_num(features); i++)
		if (ASN1_INTEGER_get(sk_ASN1_INTEGER_value(features, i)) ==
		    TLSEXT_TYPE_status_request)
			return true;
	return false;
}

/* Only the issuer may sign, or a responder that the issuer itself has certified. */
static bool is_authentic(OCSP_BASICRESP *response, X509 *issuer)
{
	AUTO(X509_STORE) store = X509_STORE_new();
	AUTO(certificates) signers = sk_X509_new_null();

	if (!store || !X509_STORE_add_cert(store, issuer) ||
	    !X509_STORE_set_flags(store, X509_V_FLAG_PARTIAL_CHAIN))
		return false;
	if (!signers || !X509_add_cert(signers, issuer, X509_ADD_FLAG_UP_REF))
		return false;
	return OCSP_basic_verify(response, signers, store, OCSP_NOEXPLICIT) > 0;
}

/* The responder chooses the hash by which it names the issuer. */
static bool is_about(OCSP_SINGLERESP *single, const X509 *leaf, const X509 *issuer)
{
	OCSP_CERTID *id = (OCSP_CERTID *)OCSP_SINGLERESP_get0_id(single);
	ASN1_OBJECT *hash = NULL;

	OCSP_id_get0_info(NULL, &hash, NULL, NULL, id);
	AUTO(OCSP_CERTID) wanted = OCSP_cert_to_id(EVP_get_digestbyobj(hash), leaf, issuer);
	return wanted && OCSP_id_cmp(wanted, id) == 0;
}

static struct finding useless(const char *text)
{
	return (struct finding){ .kind = STAPLE_USELESS, .text = text };
}

static struct finding judge_single(OCSP_SINGLERESP *single)
{
	int status = OCSP_single_get0_status(single, NULL, NULL, NULL, NULL);
	int64_t expires;

	/* A revocation stays true however old the response is. */
	if (status == V_OCSP_CERTSTATUS_REVOKED)
		return (struct finding){ .kind = STAPLE_BAD, .text = "says that it is revoked" };
	if (!staple_current(single, &expires))
		return useless("is not current: it has expired, or is from the future");
	if (status != V_OCSP_CERTSTATUS_GOOD)
		return (struct finding){ .kind = STAPLE_BAD, .text = "says that it is unknown" };
	return (struct finding){ STAPLE_GOOD, "says good", expires };
}

static struct finding judge_staple(const uint8_t *untrusted, long size, const X509 *leaf,
                                   X509 *issuer)
{
	struct finding finding = useless("is for another certificate");

	if (size <= 0)
		return useless("is missing");
	if (!issuer)
		return useless("cannot be checked without the issuer");
	AUTO(OCSP_BASICRESP) response = decode_staple(untrusted, size);
	if (!response)
		return useless("is not a successful OCSP response");
	if (!is_authentic(response, issuer))
		return useless("is not signed by the issuer or its responder");

	for (int i = 0; i < OCSP_resp_count(response); i++) {
		OCSP_SINGLERESP *single = OCSP_resp_get0(response, i);

		if (!is_about(single, leaf, issuer))
			continue;
		struct finding found = judge_single(single);
		if (found.kind == STAPLE_BAD)
			return found;
		if (finding.kind != STAPLE_GOOD)
			finding = found;
	}
	return finding;
}

static bool veto(struct verification *verification, const char *fault, const char *remark,
                 struct error *error)
{
	fail_untrusted(error, "the stapled OCSP response on the certificate for %s %s%s",
	               verification->host.name, fault, remark);
	explain(verification, "vote\trevocation\tveto\t%s", error->text);
	return false;
}

bool verify_staple(struct verification *verification, SSL *ssl, struct error *error)
{
	const X509 *leaf = SSL_get0_peer_certificate(ssl);
	const uint8_t *untrusted = NULL;
	long size = SSL_get_tlsext_status_ocsp_resp(ssl, &untrusted);
	X509 *issuer = NULL;

	if (SSL_session_reused(ssl) || !leaf)
		return true;
	if (sk_X509_num(verification->chain) > 1)
		issuer = sk_X509_value(verification->chain, 1);

	/* The handshake may go on, and an error left on OpenSSL's queue would end it. */
	ERR_set_mark();
	struct finding finding = judge_staple(untrusted, size, leaf, issuer);
	ERR_pop_to_mark();

	if (finding.kind == STAPLE_BAD)
		return veto(verification, finding.text, "", error);
	if (finding.kind == STAPLE_GOOD) {
		verification->expires = MIN(verification->expires, finding.expires);
		explain(verification, "vote\trevocation\tpass\tthe stapled OCSP response %s",
		        finding.text);
		return true;
	}
	if (must_staple(leaf))
		return veto(verification, finding.text, ", and the certificate is must-staple",
		            error);
	if (size > 0)
		explain(verification,
		        "vote\trevocation\tfail\tthe stapled OCSP response counts as none, since "
		        "it %s",
		        finding.text);
	return true;
}
