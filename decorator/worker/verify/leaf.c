#include "decorator/worker/verify/leaf.h"

#include "decorator/worker/verify/names.h"
#include "decorator/worker/verify/path.h"

/* A URI says more than its host, so the key of a host never stands for one. */
static bool key_names_host(const struct verification *verification)
{
	return verification->trust.for_one_host && !verification->uri;
}

bool check_leaf(const struct trial *trial, struct error *reason)
{
	/* An earlier path has checked all of this, unless it was allowed to ignore the dates. */
	if (trial->verification->chain && !key_names_host(trial->verification))
		return true;

	AUTO(certificates) itself = sk_X509_new_null();
	if (!itself || !X509_add_cert(itself, trial->leaf, X509_ADD_FLAG_UP_REF))
		return fail_memory(reason);
	return path_find(trial, (struct path_goal){ .anchors = itself }, reason);
}

static bool check_leaf_without_dates(const struct trial *trial, struct error *reason)
{
	/* Each path copies these parameters. */
	X509_VERIFY_PARAM *parameters = X509_STORE_CTX_get0_param(trial->presented);

	X509_VERIFY_PARAM_set_flags(parameters, X509_V_FLAG_NO_CHECK_TIME);
	bool passed = check_leaf(trial, reason);
	X509_VERIFY_PARAM_clear_flags(parameters, X509_V_FLAG_NO_CHECK_TIME);
	return passed;
}

static void explain_waiver(const struct trial *trial)
{
	struct verification *verification = trial->verification;
	struct error fault;

	if (!check_server_name(trial->leaf, &verification->host, &fault) ||
	    !check_leaf(trial, &fault))
		explain(verification, "waived\t%s", fault.text);
}

enum vote vote_on_known_key(const struct trial *trial, struct error *reason)
{
	if (!key_names_host(trial->verification))
		return check_leaf(trial, reason) ? VOTE_PASS : VOTE_FAIL;
	if (!check_leaf_without_dates(trial, reason))
		return VOTE_FAIL;
	if (trial->verification->explanation)
		explain_waiver(trial);
	return VOTE_PASS_ANY_NAME;
}
