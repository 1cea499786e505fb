#include "decorator/worker/verify/revocation.h"

#include "channel/file.h"
#include "decorator/pki/pem.h"
#include "decorator/worker/base/ask.h"
#include "decorator/worker/base/cache.h"
#include "decorator/worker/verify/names.h"
#include "decorator/worker/verify/path.h"
#include "decorator/worker/verify/supplied.h"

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

DEFINE_CACHE(crl_cache, MEGABYTES(256), crls_release);

static crls *decode_shared_crls(int fd, size_t *ret_size, struct error *error)
{
	AUTO_FILE der = { .path = "a CRL" };
	struct stat node;

	if (!stat_descriptor(fd, &node)) {
		fail_errno(error, "cannot read a CRL");
		return NULL;
	}
	*ret_size = der.size = (size_t)node.st_size;
	der.data = calloc(1, der.size + 1);
	if (!der.data || pread(fd, der.data, der.size, 0) != node.st_size) {
		fail_errno(error, "cannot read a CRL");
		return NULL;
	}
	return decode_crls(&der, error);
}

/* The result belongs to the cache. */
static crls *crls_in(struct verification *verification, struct source_id source,
                     struct error *error)
{
	crls *found = cache_get(&crl_cache, KEY_OF(source));
	struct crls_answer lists;
	size_t size = 0;

	if (found)
		return found;
	AUTO(answer_t) answer = ask_crls(source.number, &lists, error);
	if (!answer)
		return NULL;
	note_source_digest(verification, &source, &lists.digest);
	source.digest = lists.digest;
	found = cache_get(&crl_cache, KEY_OF(source));
	if (found)
		return found;
	found = decode_shared_crls(answer->fd, &size, error);
	if (!found || !cache_put(&crl_cache, KEY_OF(source), found, 10 * size, NEVER, error))
		return NULL;
	return found;
}

static bool add_crls(const struct trial *trial, crls *all, struct message *sources,
                     struct error *error)
{
	struct source_id source;

	code_source_id(DECODER(sources), &source);
	crls *found = crls_in(trial->verification, source, error);
	if (!found)
		return false;
	for (int i = 0; i < sk_X509_CRL_num(found); i++) {
		if (!sk_X509_CRL_push(all, sk_X509_CRL_value(found, i)))
			return fail_memory(error);
		X509_CRL_up_ref(sk_X509_CRL_value(found, i));
	}
	return true;
}

static X509 *issuer_of_peer(const struct verification *verification)
{
	return sk_X509_num(verification->chain) > 1 ? sk_X509_value(verification->chain, 1) : NULL;
}

/* A method that trusts the leaf's key has not looked for its issuer. */
static bool complete_chain(const struct trial *trial, struct error *error)
{
	certificates **chain = &trial->verification->chain;

	for (int i = 1; !issuer_of_peer(trial->verification) && i < sk_X509_num(trial->sent); i++) {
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
	trial->verification->expires = MIN(trial->verification->expires, latest ?: NEVER);
	return true;
}

/* All that check_coverage() depends on, but for the time. */
static struct message coverage_key(const struct trial *trial, const crls *lists)
{
	const certificates *chain = trial->verification->chain;
	static uint8_t buffer[16384];
	struct message key = MESSAGE(buffer, sizeof buffer);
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

DEFINE_CACHE(covered, MEGABYTES(1), keep);

/* Whether the issuers' CRLs are there, current and genuine. That hashes them, so not every time. */
static bool check_coverage(const struct trial *trial, crls *lists, struct error *reason)
{
	certificates *chain = trial->verification->chain;
	struct message key = coverage_key(trial, lists);

	if (!key.bad && cache_get(&covered, (struct span){ key.data, key.at }))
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
	if (!key.bad)
		(void)!cache_put(&covered, (struct span){ key.data, key.at }, "covered", 0,
		                 deadline_in(COVERAGE_MS), reason);
	return true;
}

/* OpenSSL looks only in the best CRL of each issuer, so it cannot be left to find the listings. */
static bool check_against(const struct trial *trial, crls *lists, bool anchored,
                          struct error *reason)
{
	const certificates *chain = trial->verification->chain;

	if (!check_unlisted(trial, trial->leaf, lists, reason))
		return false;
	for (int i = 1; i < sk_X509_num(chain); i++)
		if (!check_unlisted(trial, sk_X509_value(chain, i), lists, reason))
			return false;
	if (issuer_of_peer(trial->verification))
		return check_coverage(trial, lists, reason);
	/* Whoever has stolen a pinned key can put it in a certificate of their own. */
	return anchored || fail_untrusted(reason,
	                                  "cannot tell whether the certificate for %s is revoked, "
	                                  "since it comes without an issuer",
	                                  trial->subject);
}

bool check_crls(const struct trial *trial, unsigned passed, struct error *reason)
{
	const struct supplied *supplied = trial->verification->supplied;
	struct message sources = trial->verification->trust.crl_sources;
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
	while (!sources.bad && sources.at < sources.size)
		if (!add_crls(trial, lists, &sources, reason))
			return false;
	return check_against(trial, lists, anchoring & trial->verification->trust.quorum.methods,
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
static const char *judge_staple(struct verification *verification, const X509 *leaf,
                                OCSP_BASICRESP *response)
{
	X509 *issuer = issuer_of_peer(verification);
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
		verification->expires = MIN(verification->expires, expires);
		return NULL;
	}
	return "is for another certificate";
}

bool verify_staple(struct verification *verification, SSL *ssl, struct error *error)
{
	const X509 *leaf = SSL_get0_peer_certificate(ssl);
	const uint8_t *untrusted = NULL;
	long size = SSL_get_tlsext_status_ocsp_resp(ssl, &untrusted);
	const char *fault = NULL;

	if (SSL_session_reused(ssl) || !leaf)
		return true;
	if (size > 0 && issuer_of_peer(verification)) {
		AUTO(OCSP_BASICRESP) response = decode_staple(untrusted, size);

		fault = judge_staple(verification, leaf, response);
		if (!fault)
			explain(verification,
			        "vote\trevocation\tpass\tthe stapled OCSP response says good");
	} else if (must_staple(leaf)) {
		fault = size > 0 ? "cannot be checked without the issuer"
		                 : "is missing, and the certificate is must-staple";
	}
	if (!fault)
		return true;
	fail_untrusted(error, "the stapled OCSP response on the certificate for %s %s",
	               verification->host.name, fault);
	explain(verification, "vote\trevocation\tveto\t%s", error->text);
	return false;
}
