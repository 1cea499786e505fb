#include "decorator/worker/verify/path.h"

#include "decorator/worker/base/ask.h"
#include "decorator/worker/base/cache.h"
#include "decorator/worker/base/certificates.h"
#include "decorator/worker/verify/names.h"

#include <stdio.h>

static void anchors_release(void *anchors)
{
	certificates_free(anchors);
}

DEFINE_CACHE(anchor_cache, MEGABYTES(16), anchors_release);

struct anchors_key {
	struct source_id source;
	uint32_t subject_hash;
};

/* The result belongs to the cache. */
static certificates *anchors_in(struct verification *verification, struct anchors_key key,
                                struct error *error)
{
	certificates *found = cache_get(&anchor_cache, KEY_OF(key));
	struct anchors_question question = { key.source.number, key.subject_hash };
	struct anchors_answer anchors;

	if (found)
		return found;
	AUTO(answer_t) answer = ask_anchors(question, &anchors, error);
	if (!answer)
		return NULL;
	note_source_digest(verification, &key.source, &anchors.digest);
	key.source.digest = anchors.digest;

	/* Another handshake may have decoded them while we waited. */
	found = cache_get(&anchor_cache, KEY_OF(key));
	if (found)
		return found;
	found = get_certificates(&anchors.certificates);
	if (!found) {
		fail_memory(error);
		return NULL;
	}
	if (!cache_put(&anchor_cache, KEY_OF(key), found, 4 * answer->size, NEVER, error))
		return NULL;
	return found;
}

static bool add_anchors(const struct trial *trial, certificates *anchors, const X509_NAME *subject,
                        struct error *error)
{
	struct message sources = trial->verification->trust.ca_sources;
	struct anchors_key key = {
		.subject_hash = (uint32_t)X509_NAME_hash_ex(subject, NULL, NULL, NULL),
	};

	while (!sources.bad && sources.at < sources.size) {
		code_source_id(DECODER(&sources), &key.source);
		certificates *found = anchors_in(trial->verification, key, error);
		if (!found)
			return false;
		if (!X509_add_certs(anchors, found, X509_ADD_FLAG_UP_REF | X509_ADD_FLAG_NO_DUP))
			return fail_memory(error);
	}
	return true;
}

certificates *find_anchors(const struct trial *trial, struct error *reason)
{
	AUTO(certificates) anchors = sk_X509_new_null();

	if (!anchors) {
		fail_memory(reason);
		return NULL;
	}
	if (!add_anchors(trial, anchors, X509_get_subject_name(trial->leaf), reason))
		return NULL;
	for (int i = 0; i < sk_X509_num(trial->sent); i++) {
		const X509_NAME *issuer = X509_get_issuer_name(sk_X509_value(trial->sent, i));

		if (!add_anchors(trial, anchors, issuer, reason))
			return NULL;
	}
	return TAKE(anchors);
}

static void describe_fault(const struct trial *trial, X509_STORE_CTX *path, struct error *ret)
{
	X509 *at = X509_STORE_CTX_get_current_cert(path) ?: trial->leaf;
	int fault = X509_STORE_CTX_get_error(path);
	char who[sizeof ret->text];

	if (X509_STORE_CTX_get_error_depth(path) == 0)
		(void)snprintf(who, sizeof who, "certificate for %s", trial->subject);
	else
		(void)snprintf(who, sizeof who, "issuer \"%s\" of the certificate for %s",
		               label_of(X509_get_subject_name(at)).text, trial->subject);

	ret->status = TLSSEP_STATUS_UNTRUSTED;
	switch (fault) {
	case X509_V_ERR_CERT_HAS_EXPIRED:
		error_set(ret, ret->status, "%s expired on %s", who,
		          date_of(certificate_time(X509_get0_notAfter(at))).text);
		break;
	case X509_V_ERR_CERT_NOT_YET_VALID:
		error_set(ret, ret->status, "%s is not valid until %s", who,
		          date_of(certificate_time(X509_get0_notBefore(at))).text);
		break;
	case X509_V_ERR_DEPTH_ZERO_SELF_SIGNED_CERT:
		error_set(ret, ret->status, "%s is self-signed, and not a trusted anchor", who);
		break;
	case X509_V_ERR_SELF_SIGNED_CERT_IN_CHAIN:
	case X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT:
	case X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY:
	case X509_V_ERR_UNABLE_TO_VERIFY_LEAF_SIGNATURE:
		error_set(ret, ret->status, "certificate for %s comes from an unknown CA, \"%s\"",
		          trial->subject, label_of(X509_get_issuer_name(at)).text);
		break;
	case X509_V_ERR_INVALID_CA:
	case X509_V_ERR_KEYUSAGE_NO_CERTSIGN:
		error_set(ret, ret->status, "%s is not a CA", who);
		break;
	case X509_V_ERR_INVALID_PURPOSE:
		error_set(ret, ret->status, "%s has the wrong purpose: it is not for a TLS %s", who,
		          trial->verification->role == ROLE_CLIENT ? "server" : "client");
		break;
	default:
		error_set(ret, ret->status, "%s is refused: %s", who,
		          X509_verify_cert_error_string(fault));
	}
}

X509_STORE_CTX *path_new(const struct trial *trial, certificates *anchors, struct error *reason)
{
	AUTO(X509_STORE_CTX) path = X509_STORE_CTX_new();

	if (!path || !X509_STORE_CTX_init(path, NULL, trial->leaf, trial->sent) ||
	    !X509_VERIFY_PARAM_set1(X509_STORE_CTX_get0_param(path),
	                            X509_STORE_CTX_get0_param(trial->presented))) {
		fail_memory(reason);
		return NULL;
	}
	X509_STORE_CTX_set0_trusted_stack(path, anchors);
	X509_STORE_CTX_set_flags(path, X509_V_FLAG_PARTIAL_CHAIN);
	return TAKE(path);
}

bool path_check(const struct trial *trial, X509_STORE_CTX *path, struct error *reason)
{
	struct verification *verification = trial->verification;

	if (X509_verify_cert(path) <= 0) {
		describe_fault(trial, path, reason);
		X509_STORE_CTX_set_error(trial->presented, X509_STORE_CTX_get_error(path));
		return false;
	}
	const certificates *chain = X509_STORE_CTX_get0_chain(path);
	for (int i = 0; i < sk_X509_num(chain); i++)
		verification->expires =
			MIN(verification->expires,
		            certificate_time(X509_get0_notAfter(sk_X509_value(chain, i))));
	if (sk_X509_num(chain) <= sk_X509_num(verification->chain))
		return true;
	certificates_free(verification->chain);
	verification->chain = X509_STORE_CTX_get1_chain(path);
	return verification->chain || fail_memory(reason);
}
