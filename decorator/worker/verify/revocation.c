#include "decorator/worker/verify/revocation.h"

#include "decorator/worker/base/cache.h"
#include "decorator/worker/verify/crl_set.h"
#include "decorator/worker/verify/names.h"
#include "decorator/worker/verify/supplied.h"
#include "decorator/worker/verify/verifier.h"

#include <openssl/x509v3.h>

#define COVERAGE_MS 1000 /* how long a chain's coverage by CRLs is remembered */

/* A stack that borrows its CRLs. */
typedef crls borrowed_crls;

static void borrowed_crls_free(borrowed_crls *stack)
{
	sk_X509_CRL_free(stack);
}

DEFINE_AUTO(borrowed_crls, borrowed_crls_free)

/* A method that trusts the leaf's key has not looked for its issuer. */
static bool complete_chain(const struct trial *trial, struct error *error)
{
	certificates **chain = &trial->verification->chain;

	for (int i = 1; sk_X509_num(*chain) < 2 && i < sk_X509_num(trial->sent); i++) {
		X509 *issuer = sk_X509_value(trial->sent, i);

		if (X509_cmp(issuer, trial->leaf) == 0 ||
		    X509_check_issued(issuer, trial->leaf) != X509_V_OK ||
		    X509_verify(trial->leaf, X509_get0_pubkey(issuer)) != 1)
			continue;
		certificates_free(*chain);
		*chain = sk_X509_new_null();
		if (!*chain || !X509_add_cert(*chain, trial->leaf, X509_ADD_FLAG_UP_REF) ||
		    !X509_add_cert(*chain, issuer, X509_ADD_FLAG_UP_REF))
			return fail_memory(error);
	}
	return true;
}

static bool fail_revoked(const struct trial *trial, const X509 *revoked, struct error *reason)
{
	if (X509_cmp(revoked, trial->leaf) == 0)
		return fail_untrusted(reason, "certificate for %s is revoked", trial->subject);
	return fail_untrusted(reason, "issuer \"%s\" of the certificate for %s is revoked",
	                      label_of(X509_get_subject_name(revoked)).text, trial->subject);
}

/* Returns the next CRL that has the name of this certificate's issuer, or NULL. */
static const struct indexed_crl *next_of_issuer(struct crl_cursor *cursor, const X509 *certificate)
{
	for (const struct indexed_crl *list = crl_next(cursor); list; list = crl_next(cursor))
		if (X509_NAME_cmp(X509_CRL_get_issuer(list->header),
		                  X509_get_issuer_name(certificate)) == 0)
			return list;
	return NULL;
}

/* A listing counts in any CRL of the issuer, and not only in the one that OpenSSL would choose. */
static bool check_unlisted(const struct trial *trial, X509 *certificate, const struct crl_set *set,
                           X509 **ret_revoked, struct error *reason)
{
	struct crl_cursor cursor = { .set = set };
	struct digest serial;

	if (!serial_digest(X509_get0_serialNumber(certificate), &serial))
		return fail_memory(reason);
	for (;;) {
		const struct indexed_crl *list = next_of_issuer(&cursor, certificate);

		if (!list)
			return true;
		if (crl_lists(list, &serial)) {
			*ret_revoked = certificate;
			return fail_revoked(trial, certificate, reason);
		}
	}
}

/* When the last CRL of this certificate's issuer runs out. */
static int64_t covered_until(const X509 *certificate, const struct crl_set *set)
{
	struct crl_cursor cursor = { .set = set };
	int64_t latest = 0;

	for (;;) {
		const struct indexed_crl *list = next_of_issuer(&cursor, certificate);

		if (!list)
			return latest > 0 ? latest : NEVER;
		latest = MAX(latest, certificate_time(X509_CRL_get0_nextUpdate(list->header)));
	}
}

/* Whether the issuer has signed the CRL whose header the verifier is looking at. */
static bool whole_crl_is_signed(X509_STORE_CTX *verifier)
{
	struct crl_cursor cursor = { .set = X509_STORE_CTX_get_app_data(verifier) };
	const X509 *issuer = X509_STORE_CTX_get0_current_issuer(verifier);

	if (!issuer)
		return false;
	for (struct indexed_crl *list = crl_next(&cursor); list; list = crl_next(&cursor))
		if (list->header == X509_STORE_CTX_get0_current_crl(verifier))
			return crl_signed_by(list, X509_get0_pubkey(issuer));
	return false;
}

/* OpenSSL's callback. It returns 1 to let the verification go on. */
static int on_crl_fault(int ok, X509_STORE_CTX *verifier)
{
	int fault = X509_STORE_CTX_get_error(verifier);
	int depth = X509_STORE_CTX_get_error_depth(verifier);

	if (ok)
		return 1;
	/* The anchor is trusted as it is, unless check_unlisted() has found it. */
	if (depth > 0 && depth == sk_X509_num(X509_STORE_CTX_get0_chain(verifier)) - 1)
		return 1;
	/* Only the leaf's issuer must have a CRL. */
	if (depth > 0 && fault == X509_V_ERR_UNABLE_TO_GET_CRL)
		return 1;
	/* OpenSSL has seen only the header, and the signature covers the entries too. */
	if (fault == X509_V_ERR_CRL_SIGNATURE_FAILURE)
		return whole_crl_is_signed(verifier);
	return 0;
}

/* Has OpenSSL choose a CRL for each certificate, and check its scope, dates and signer. */
static bool verify_coverage(const struct trial *trial, certificates *chain, struct crl_set *set,
                            struct error *reason)
{
	X509 *top = sk_X509_value(chain, sk_X509_num(chain) - 1);
	AUTO(certificates) anchor = sk_X509_new_null();
	AUTO(borrowed_crls) headers = sk_X509_CRL_new_null();
	struct crl_cursor cursor = { .set = set };

	if (!anchor || !headers || !X509_add_cert(anchor, top, X509_ADD_FLAG_UP_REF))
		return fail_memory(reason);
	for (struct indexed_crl *list = crl_next(&cursor); list; list = crl_next(&cursor))
		if (!sk_X509_CRL_push(headers, list->header))
			return fail_memory(reason);

	AUTO(X509_STORE_CTX) verifier = verifier_new(trial, chain, anchor, reason);
	if (!verifier || !X509_STORE_CTX_set_app_data(verifier, set))
		return fail_memory(reason);
	X509_STORE_CTX_set0_crls(verifier, headers);
	X509_STORE_CTX_set_flags(verifier, X509_V_FLAG_CRL_CHECK | X509_V_FLAG_CRL_CHECK_ALL);
	X509_STORE_CTX_set_verify_cb(verifier, on_crl_fault);
	if (X509_verify_cert(verifier) > 0)
		return true;

	const X509 *at = X509_STORE_CTX_get_current_cert(verifier) ?: trial->leaf;
	return fail_untrusted(reason,
	                      "cannot tell whether the certificate for %s is revoked by \"%s\": %s",
	                      trial->subject, label_of(X509_get_issuer_name(at)).text,
	                      X509_verify_cert_error_string(X509_STORE_CTX_get_error(verifier)));
}

/* Writes all that verify_coverage() depends on, except the time. */
static void put_coverage_key(struct message *key, const certificates *chain,
                             const struct crl_set *set)
{
	X509 *leaf = sk_X509_value(chain, 0);
	int points = X509_get_ext_by_NID(leaf, NID_crl_distribution_points, -1);

	put_u64(key, set->count);
	for (size_t i = 0; i < set->count; i++)
		put_u64(key, set->indexes[i]->id);
	put_u32(key, (uint32_t)sk_X509_num(chain));
	for (int i = 1; i < sk_X509_num(chain); i++) {
		struct digest issuer = { { 0 } };

		if (!X509_digest(sk_X509_value(chain, i), EVP_sha256(), issuer.bytes, NULL))
			key->bad = true;
		put_raw(key, issuer.bytes, sizeof issuer.bytes);
	}
	put_u32(key, X509_get_extension_flags(leaf));
	if (points >= 0) {
		const ASN1_STRING *value = X509_EXTENSION_get_data(X509_get_ext(leaf, points));

		put_bytes(key, ASN1_STRING_get0_data(value), (size_t)ASN1_STRING_length(value));
	}
}

static void release_nothing(void *unused)
{
	(void)unused;
}

DEFINE_CACHE(covered, MEGABYTES(1), release_nothing);

/* verify_coverage() checks each signature of the chain again, so a success is remembered. */
static bool check_coverage(const struct trial *trial, certificates *chain, struct crl_set *set,
                           struct error *reason)
{
	uint8_t buffer[4096];
	struct message encoded = MESSAGE(buffer, sizeof buffer);

	put_coverage_key(&encoded, chain, set);
	if (encoded.bad)
		return verify_coverage(trial, chain, set, reason);

	struct span key = { encoded.data, encoded.at };
	if (cache_get(&covered, key))
		return true;
	if (!verify_coverage(trial, chain, set, reason))
		return false;
	return cache_put(&covered, key, "covered", 0, deadline_in(COVERAGE_MS), reason);
}

static bool check_chain(const struct trial *trial, certificates *chain, struct crl_set *set,
                        X509 **ret_revoked, struct error *reason)
{
	if (set->count == 0)
		return true;
	if (!check_unlisted(trial, trial->leaf, set, ret_revoked, reason))
		return false;
	if (sk_X509_num(chain) < 2)
		return true;
	for (int i = 1; i < sk_X509_num(chain); i++)
		if (!check_unlisted(trial, sk_X509_value(chain, i), set, ret_revoked, reason))
			return false;
	return check_coverage(trial, chain, set, reason);
}

bool crls_admit(const struct trial *trial, certificates *chain, X509 **ret_revoked,
                struct error *reason)
{
	AUTO_CRL_SET program = { NULL, 0 };
	AUTO_CRL_SET policy = { NULL, 0 };

	if (!crl_set_add_program(&program, trial->verification, reason) ||
	    !check_chain(trial, chain, &program, ret_revoked, reason))
		return false;
	if (!crl_set_add_policy(&policy, trial->verification, reason))
		return false;
	return check_chain(trial, chain, &policy, ret_revoked, reason);
}

/* anchored says whether the leaf may do without an issuer, by being an anchor itself. */
static bool check_peer(const struct trial *trial, struct crl_set *set, bool anchored,
                       struct error *reason)
{
	struct verification *verification = trial->verification;
	X509 *revoked = NULL;

	if (set->count == 0)
		return true;
	if (!check_chain(trial, verification->chain, set, &revoked, reason)) {
		if (revoked)
			X509_STORE_CTX_set_error(trial->presented, X509_V_ERR_CERT_REVOKED);
		return false;
	}
	/* Whoever has stolen a pinned key can put it in a certificate of their own. */
	if (sk_X509_num(verification->chain) < 2 && !anchored)
		return fail_untrusted(reason,
		                      "cannot tell whether the certificate for %s is revoked, "
		                      "since it comes without an issuer",
		                      trial->subject);

	/* A session must not outlive the CRLs that it rests on. */
	for (int i = 0; i < sk_X509_num(verification->chain); i++) {
		int64_t end = covered_until(sk_X509_value(verification->chain, i), set);

		verification->expires = MIN(verification->expires, end);
	}
	return true;
}

bool check_crls(const struct trial *trial, unsigned passed, struct error *reason)
{
	struct verification *verification = trial->verification;
	unsigned anchoring = passed & METHOD(METHOD_CA);
	AUTO_CRL_SET program = { NULL, 0 };
	AUTO_CRL_SET policy = { NULL, 0 };

	if (verification->supplied && verification->supplied->anchors)
		anchoring |= passed & METHOD(METHOD_APPLICATION);
	if (!complete_chain(trial, reason))
		return false;
	if (!crl_set_add_program(&program, verification, reason) ||
	    !check_peer(trial, &program, anchoring != 0, reason))
		return false;

	/* For the policy's CRLs, only an anchor counts that the policy lets vote. */
	anchoring &= verification->trust.quorum.methods;
	if (!crl_set_add_policy(&policy, verification, reason))
		return false;
	return check_peer(trial, &policy, anchoring != 0, reason);
}
