/* Judging a peer's chain. This replaces OpenSSL's own verdict, and no option leads around it. */
#include "decorator/worker/worker.h"

#include <openssl/err.h>
#include <openssl/x509v3.h>
#include <stdio.h>
#include <string.h>

DEFINE_AUTO(X509_STORE_CTX, X509_STORE_CTX_free)

/* One peer before the methods. */
struct trial {
	X509_STORE_CTX *presented;
	X509 *leaf;
	struct handshake *handshake;
	char subject[TLSSEP_MAX_NAME_SIZE]; /* for messages */
};

static void anchors_release(void *anchors)
{
	certificates_free(anchors);
}

static bool add_anchors(certificates *anchors, struct message sources, const X509_NAME *subject,
                        struct error *error)
{
	uint32_t hash = (uint32_t)X509_NAME_hash_ex(subject, NULL, NULL, NULL);

	while (sources.at < sources.size) {
		struct message question = ask_begin(ASK_ANCHORS), answer;

		put_u32(&question, get_u32(&sources));
		put_u32(&question, hash);
		certificates *found = cache_get(&question);
		if (!found) {
			if (!ask(&question, &answer, error))
				return false;
			found = get_certificates(&answer);
			if (!found || !cache_put(&question, found, anchors_release, error))
				return fail_memory(error);
		}
		if (!X509_add_certs(anchors, found, X509_ADD_FLAG_UP_REF | X509_ADD_FLAG_NO_DUP))
			return fail_memory(error);
	}
	return true;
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
		          trial->handshake->role == ROLE_CLIENT ? "server" : "client");
		break;
	default:
		error_set(ret, ret->status, "%s is refused: %s", who,
		          X509_verify_cert_error_string(fault));
	}
}

/* Checks signatures, dates and purpose up to one of these anchors. Each method has its own try. */
static bool check_path(const struct trial *trial, certificates *anchors, struct error *reason)
{
	AUTO(X509_STORE_CTX) path = X509_STORE_CTX_new();

	if (!path ||
	    !X509_STORE_CTX_init(path, NULL, trial->leaf,
	                         X509_STORE_CTX_get0_untrusted(trial->presented)) ||
	    !X509_VERIFY_PARAM_set1(X509_STORE_CTX_get0_param(path),
	                            X509_STORE_CTX_get0_param(trial->presented)))
		return fail_memory(reason);
	X509_STORE_CTX_set0_trusted_stack(path, anchors);
	X509_STORE_CTX_set_flags(path, X509_V_FLAG_PARTIAL_CHAIN);
	if (X509_verify_cert(path) <= 0) {
		describe_fault(trial, path, reason);
		X509_STORE_CTX_set_error(trial->presented, X509_STORE_CTX_get_error(path));
		return false;
	}

	const certificates *chain = X509_STORE_CTX_get0_chain(path);
	for (int i = 0; i < sk_X509_num(chain); i++)
		trial->handshake->expires =
			MIN(trial->handshake->expires,
		            certificate_time(X509_get0_notAfter(sk_X509_value(chain, i))));
	return true;
}

static bool vote_ca(const struct trial *trial, struct error *reason)
{
	const certificates *sent = X509_STORE_CTX_get0_untrusted(trial->presented);
	struct message sources = trial->handshake->rule.sources;
	AUTO(certificates) anchors = sk_X509_new_null();

	if (!anchors)
		return fail_memory(reason);
	if (!add_anchors(anchors, sources, X509_get_subject_name(trial->leaf), reason))
		return false;
	for (int i = 0; i < sk_X509_num(sent); i++)
		if (!add_anchors(anchors, sources, X509_get_issuer_name(sk_X509_value(sent, i)),
		                 reason))
			return false;
	return check_path(trial, anchors, reason);
}

static bool vote_self_signed(const struct trial *trial, struct error *reason)
{
	AUTO(certificates) itself = sk_X509_new_null();

	if (X509_self_signed(trial->leaf, 1) != 1)
		return fail(reason, TLSSEP_STATUS_UNTRUSTED,
		            "certificate for %s is not self-signed", trial->subject);
	if (!itself || !X509_add_cert(itself, trial->leaf, X509_ADD_FLAG_UP_REF))
		return fail_memory(reason);
	return check_path(trial, itself, reason);
}

static bool (*const votes[METHOD_COUNT])(const struct trial *, struct error *) = {
	[METHOD_CA] = vote_ca,
	[METHOD_SELF_SIGNED] = vote_self_signed,
};

static bool hold_vote(const struct trial *trial, struct error *error)
{
	const struct quorum *quorum = &trial->handshake->rule.quorum;
	struct error reasons = { TLSSEP_STATUS_UNTRUSTED, "" };
	unsigned passed = 0;

	for (enum method method = 0; method < METHOD_COUNT; method++) {
		if (!(quorum->methods & METHOD(method)))
			continue;
		if (votes[method](trial, error))
			passed |= METHOD(method);
		else if (error->status != TLSSEP_STATUS_UNTRUSTED)
			return false; /* A method that cannot vote is not outvoted. */
		else
			error_set(&reasons, reasons.status, "%s%s%s", reasons.text,
			          reasons.text[0] ? "; " : "", error->text);
	}
	*error = reasons;
	if (!quorum_met(quorum, passed))
		return false;
	if (passed == METHOD(METHOD_SELF_SIGNED))
		ask_log(LOG_WARNING,
		        "accepted %s on a self-signed certificate, which anyone can make",
		        trial->subject);
	trial->handshake->methods = passed;
	return true;
}

static bool judge(struct trial *trial, struct error *error)
{
	struct handshake *handshake = trial->handshake;

	if (sk_X509_num(X509_STORE_CTX_get0_untrusted(trial->presented)) > CHAIN_MAX)
		return fail(error, TLSSEP_STATUS_UNTRUSTED,
		            "the peer sent more than %d certificates", CHAIN_MAX);
	if (handshake->role == ROLE_SERVER) {
		(void)snprintf(trial->subject, sizeof trial->subject, "client \"%s\"",
		               label_of(X509_get_subject_name(trial->leaf)).text);
		return hold_vote(trial, error) &&
		       check_client_name(trial->leaf, handshake->expected_client,
		                         handshake->peer_name, error);
	}
	memcpy(trial->subject, handshake->host.name, sizeof trial->subject);
	memcpy(handshake->peer_name, handshake->host.name, sizeof handshake->peer_name);
	return check_server_name(trial->leaf, &handshake->host, error) && hold_vote(trial, error);
}

int verify_peer(X509_STORE_CTX *presented, void *unused)
{
	const SSL *ssl =
		X509_STORE_CTX_get_ex_data(presented, SSL_get_ex_data_X509_STORE_CTX_idx());
	const struct connection *connection = SSL_get_app_data(ssl);
	struct trial trial = { presented, X509_STORE_CTX_get0_cert(presented),
		               connection->handshake, "" };
	struct error error;

	(void)unused;
	if (!trial.handshake)
		return 0;
	/* This chooses the alert. A method that fails may put a better one in its place. */
	X509_STORE_CTX_set_error(presented, X509_V_ERR_CERT_REJECTED);
	ERR_set_mark();
	bool trusted = judge(&trial, &error);
	ERR_pop_to_mark();
	if (trusted)
		X509_STORE_CTX_set_error(presented, X509_V_OK);
	else
		trial.handshake->error = error;
	return trusted;
}
