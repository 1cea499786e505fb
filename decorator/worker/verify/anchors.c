#include "decorator/worker/verify/anchors.h"

#include "decorator/worker/base/ask.h"
#include "decorator/worker/base/cache.h"
#include "decorator/worker/base/certificates.h"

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

void prefetch_anchors(const struct trust *trust)
{
	static bool done;
	struct message sources = trust->ca_sources;
	struct source_id source;

	if (done || !(trust->quorum.methods & METHOD(METHOD_CA)))
		return;
	done = true;
	while (!sources.bad && sources.at < sources.size) {
		code_source_id(DECODER(&sources), &source);
		ask_to_load_anchors(source.number);
	}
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
