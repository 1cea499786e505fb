/* CRLs and stapled OCSP responses. Whatever fails here is a veto. */
#include "decorator/worker/verify/trial.h"

#include <openssl/x509v3.h>
#include <string.h>

#define COVERAGE_MS 1000

DEFINE_AUTO(X509_STORE, X509_STORE_free)
DEFINE_AUTO(OCSP_CERTID, OCSP_CERTID_free)
DEFINE_AUTO(TLS_FEATURE, TLS_FEATURE_free)

static void crls_release(void *stack)
{
	crls_free(stack);
}

static struct message crl_question(uint32_t source, size_t offset)
{
	struct message question = ask_begin(ASK_CRLS);

	put_u32(&question, source);
	put_u32(&question, (uint32_t)offset);
	return question;
}

static bool download_crls(uint32_t source, struct file *ret, struct error *error)
{
	size_t size = 0;

	do {
		struct message question = crl_question(source, ret->size), answer;

		if (!ask(&question, &answer, error))
			return false;
		size_t announced = get_u32(&answer), part = answer.size - answer.at;
		if (!ret->data && !(ret->data = calloc(1, (size = announced) + 1)))
			return fail_memory(error);
		if (announced != size || part == 0 || part > size - ret->size)
			return fail(error, TLSSEP_STATUS_CONFIG,
			            "a CRL changed while it was being read");
		get_raw(&answer, ret->data + ret->size, part);
		ret->size += part;
	} while (ret->size < size);
	return true;
}

static bool add_crls(crls *all, uint32_t source, struct error *error)
{
	struct message key = crl_question(source, 0);
	crls *found = cache_get(&key);

	if (!found) {
		AUTO_FILE der = { .path = "a CRL" };

		if (!download_crls(source, &der, error) || !(found = decode_crls(&der, error)))
			return false;
		key = crl_question(source, 0);
		if (!cache_put(&key, found, crls_release, error))
			return false;
	}
	for (int i = 0; i < sk_X509_CRL_num(found); i++) {
		if (!sk_X509_CRL_push(all, sk_X509_CRL_value(found, i)))
			return fail_memory(error);
		X509_CRL_up_ref(sk_X509_CRL_value(found, i));
	}
	return true;
}

static X509 *issuer_of_peer(const struct handshake *handshake)
{
	return sk_X509_num(handshake->chain) > 1 ? sk_X509_value(handshake->chain, 1) : NULL;
}

/* A method that trusts the leaf's key has not looked for its issuer. */
static bool complete_chain(const struct trial *trial, struct error *error)
{
	certificates **chain = &trial->handshake->chain;

	for (int i = 1; !issuer_of_peer(trial->handshake) && i < sk_X509_num(trial->sent); i++) {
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

/* The methods have judged the path. Above the leaf, a CA need not publish a CRL. */
static int on_crl_fault(int ok, X509_STORE_CTX *path)
{
	int fault = X509_STORE_CTX_get_error(path), depth = X509_STORE_CTX_get_error_depth(path);
	bool is_anchor = depth > 0 && depth == sk_X509_num(X509_STORE_CTX_get0_chain(path)) - 1;

	return ok || (depth > 0 && fault == X509_V_ERR_UNABLE_TO_GET_CRL) ||
	       (is_anchor && fault != X509_V_ERR_CERT_REVOKED);
}

static bool fail_revoked(const struct trial *trial, const X509 *revoked, struct error *reason)
{
	X509_STORE_CTX_set_error(trial->presented, X509_V_ERR_CERT_REVOKED);
	if (X509_cmp(revoked, trial->leaf) == 0)
		return fail_untrusted(reason, "certificate for %s is revoked", trial->subject);
	return fail_untrusted(reason, "issuer \"%s\" of the certificate for %s is revoked",
	                      label_of(X509_get_subject_name(revoked)).text, trial->subject);
}

/* Also ends the session with the CRLs that vouch for it. */
static bool check_unlisted(const struct trial *trial, X509 *certificate, const crls *lists,
                           struct error *reason)
{
	int64_t latest = 0;

	for (int i = 0; i < sk_X509_CRL_num(lists); i++) {
		X509_CRL *list = sk_X509_CRL_value(lists, i);

		if (X509_NAME_cmp(X509_CRL_get_issuer(list), X509_get_issuer_name(certificate)) !=
		    0)
			continue;
		if (X509_CRL_get0_by_cert(list, NULL, certificate) == 1)
			return fail_revoked(trial, certificate, reason);
		latest = MAX(latest, certificate_time(X509_CRL_get0_nextUpdate(list)));
	}
	trial->handshake->expires = MIN(trial->handshake->expires, latest ?: NEVER);
	return true;
}

/* All that check_coverage() depends on, but for the time. */
static struct message coverage_key(const struct trial *trial, const crls *lists)
{
	const certificates *chain = trial->handshake->chain;
	struct message key = ask_begin(CACHED_COVERAGE);
	int points = X509_get_ext_by_NID(trial->leaf, NID_crl_distribution_points, -1);
	uint8_t hash[EVP_MAX_MD_SIZE] = { 0 };

	for (int i = 1; i < sk_X509_num(chain); i++) {
		key.bad |= !X509_digest(sk_X509_value(chain, i), EVP_sha256(), hash, NULL);
		put_raw(&key, hash, SHA256_DIGEST_LENGTH);
	}
	/* OpenSSL has this one at hand, and the files are the administrator's or the program's. */
	for (int i = 0; i < sk_X509_CRL_num(lists); i++) {
		key.bad |= !X509_CRL_digest(sk_X509_CRL_value(lists, i), EVP_sha1(), hash, NULL);
		put_raw(&key, hash, SHA_DIGEST_LENGTH);
	}
	if (points >= 0) {
		const ASN1_STRING *value =
			X509_EXTENSION_get_data(X509_get_ext(trial->leaf, points));

		put_bytes(&key, ASN1_STRING_get0_data(value), (size_t)ASN1_STRING_length(value));
	}
	return key;
}

static void keep(void *unused)
{
	(void)unused;
}

/* Whether the issuers' CRLs are there, current and genuine. That hashes them, so not every time. */
static bool check_coverage(const struct trial *trial, crls *lists, struct error *reason)
{
	certificates *chain = trial->handshake->chain;
	struct message key = coverage_key(trial, lists);

	if (!key.bad && cache_get(&key))
		return true;
	AUTO(certificates) anchor = sk_X509_new_null();
	if (!anchor || !X509_add_cert(anchor, sk_X509_value(chain, sk_X509_num(chain) - 1),
	                              X509_ADD_FLAG_UP_REF))
		return fail_memory(reason);
	AUTO(X509_STORE_CTX) path = path_new(trial, anchor, reason);
	if (!path)
		return false;
	X509_STORE_CTX_set0_untrusted(path, chain);
	X509_STORE_CTX_set0_crls(path, lists);
	X509_STORE_CTX_set_flags(path, X509_V_FLAG_CRL_CHECK | X509_V_FLAG_CRL_CHECK_ALL);
	X509_STORE_CTX_set_verify_cb(path, on_crl_fault);
	if (X509_verify_cert(path) <= 0)
		return fail_untrusted(
			reason,
			"cannot tell whether the certificate for %s is revoked by \"%s\": %s",
			trial->subject,
			label_of(X509_get_issuer_name(X509_STORE_CTX_get_current_cert(path)
		                                              ?: trial->leaf))
				.text,
			X509_verify_cert_error_string(X509_STORE_CTX_get_error(path)));
	if (!key.bad && cache_put(&key, "covered", keep, reason))
		cache_limit(&key, deadline_in(COVERAGE_MS));
	return true;
}

/* OpenSSL looks only in the best CRL of each issuer, so it cannot be left to find the listings. */
static bool check_against(const struct trial *trial, crls *lists, bool anchored,
                          struct error *reason)
{
	const certificates *chain = trial->handshake->chain;

	if (!check_unlisted(trial, trial->leaf, lists, reason))
		return false;
	for (int i = 1; i < sk_X509_num(chain); i++)
		if (!check_unlisted(trial, sk_X509_value(chain, i), lists, reason))
			return false;
	if (issuer_of_peer(trial->handshake))
		return check_coverage(trial, lists, reason);
	/* Whoever has stolen a pinned key can put it in a certificate of their own. */
	return anchored || fail_untrusted(reason,
	                                  "cannot tell whether the certificate for %s is revoked, "
	                                  "since it comes without an issuer",
	                                  trial->subject);
}

bool check_crls(const struct trial *trial, unsigned passed, struct error *reason)
{
	const struct supplied *supplied = trial->handshake->supplied;
	struct message sources = trial->handshake->rule.crl_sources;
	unsigned anchoring =
		passed & (METHOD(METHOD_CA) |
	                  (supplied && supplied->anchors ? METHOD(METHOD_APPLICATION) : 0));

	if (!complete_chain(trial, reason) ||
	    (supplied && supplied->crls &&
	     !check_against(trial, supplied->crls, anchoring, reason)))
		return false;
	if (sources.size == 0)
		return true;

	AUTO(crls) lists = sk_X509_CRL_new_null();
	if (!lists)
		return fail_memory(reason);
	while (sources.at < sources.size)
		if (!add_crls(lists, get_u32(&sources), reason))
			return false;
	return check_against(trial, lists, anchoring & trial->handshake->rule.quorum.methods,
	                     reason);
}

static bool must_staple(const X509 *leaf)
{
	AUTO(TLS_FEATURE) features = X509_get_ext_d2i(leaf, NID_tlsfeature, NULL, NULL);

	for (int i = 0; i < sk_ASN1_INTEGER_num(features); i++)
		if (ASN1_INTEGER_get(sk_ASN1_INTEGER_value(features, i)) ==
		    TLSEXT_TYPE_status_request)
			return true;
	return false;
}

/* The issuer or a responder that it has named, and nobody whom a CA above it has certified. */
static bool is_authentic(OCSP_BASICRESP *response, X509 *issuer)
{
	AUTO(X509_STORE) store = X509_STORE_new();
	AUTO(certificates) signers = sk_X509_new_null();

	return store && signers && X509_STORE_add_cert(store, issuer) &&
	       X509_STORE_set_flags(store, X509_V_FLAG_PARTIAL_CHAIN) &&
	       X509_add_cert(signers, issuer, X509_ADD_FLAG_UP_REF) &&
	       OCSP_basic_verify(response, signers, store, OCSP_NOEXPLICIT) > 0;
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

/* Returns what is wrong with the staple, or NULL. */
static const char *judge_staple(struct handshake *handshake, const X509 *leaf,
                                OCSP_BASICRESP *response)
{
	X509 *issuer = issuer_of_peer(handshake);
	int64_t expires;

	if (!response)
		return "is not a successful OCSP response";
	if (!is_authentic(response, issuer))
		return "is not signed by the issuer or its responder";
	for (int i = 0; i < OCSP_resp_count(response); i++) {
		OCSP_SINGLERESP *single = OCSP_resp_get0(response, i);
		int status = OCSP_single_get0_status(single, NULL, NULL, NULL, NULL);

		if (!is_about(single, leaf, issuer))
			continue;
		if (status != V_OCSP_CERTSTATUS_GOOD)
			return status == V_OCSP_CERTSTATUS_REVOKED ? "says that it is revoked"
			                                           : "says that it is unknown";
		if (!staple_current(single, &expires))
			return "is not current: it has expired, or is from the future";
		handshake->expires = MIN(handshake->expires, expires);
		return NULL;
	}
	return "is for another certificate";
}

int check_staple(SSL *ssl, struct handshake *handshake)
{
	const X509 *leaf = SSL_get0_peer_certificate(ssl);
	const uint8_t *untrusted = NULL;
	long size = SSL_get_tlsext_status_ocsp_resp(ssl, &untrusted);
	const char *fault = NULL;

	if (SSL_session_reused(ssl) || !leaf)
		return 1;
	if (size > 0 && issuer_of_peer(handshake)) {
		AUTO(OCSP_BASICRESP) response = decode_staple(untrusted, size);

		fault = judge_staple(handshake, leaf, response);
		if (!fault)
			explain(handshake,
			        "vote\trevocation\tpass\tthe stapled OCSP response says good");
	} else if (must_staple(leaf)) {
		fault = size > 0 ? "cannot be checked without the issuer"
		                 : "is missing, and the certificate is must-staple";
	}
	if (!fault)
		return 1;
	fail_untrusted(&handshake->error, "the stapled OCSP response on the certificate for %s %s",
	               handshake->host.name, fault);
	explain(handshake, "vote\trevocation\tveto\t%s", handshake->error.text);
	return 0;
}
