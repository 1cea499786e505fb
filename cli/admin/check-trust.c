#include "cli/admin/check-trust.h"

#include "cli/admin/known-anchors.h"
#include "cli/admin/rehearsal.h"
#include "decorator/pki/crl.h"
#include "decorator/policy/select.h"

#include <string.h>

/* Raises *latest to the end of the certificate that lasts longest. */
static void check_ca_file(const struct inspection *inspection, const char *path, struct place place,
                          int64_t *latest)
{
	AUTO_FILE file = { 0 };
	AUTO(certificates) anchors = NULL;
	struct error error;

	if (file_read(inspection->caller, path, FILE_POLICY, &file, &error))
		anchors = decode_certificates(&file, &error);
	if (!anchors)
		finding(ERROR, place, "%s", error.text);
	for (int i = 0; i < sk_X509_num(anchors); i++)
		*latest = MAX(*latest,
		              certificate_time(X509_get0_notAfter(sk_X509_value(anchors, i))));
}

/* A handshake reads only the anchors that it needs, so here we read each. */
static void check_anchors(const struct inspection *inspection, const char *path, struct place place)
{
	AUTO_LISTING names = { NULL, 0 };
	int64_t latest = INT64_MIN;
	struct error error;

	if (!find_anchors(inspection->caller, path, 0, &MESSAGE(NULL, 0), &error)) {
		finding(ERROR, place, "%s", error.text);
		return;
	}
	if (strcmp(path, SYSTEM_TRUST) == 0)
		return;

	if (!list_directory(inspection->caller, path, FILE_POLICY, is_hashed_name, &names, &error))
		check_ca_file(inspection, path, place, &latest);
	for (size_t i = 0; i < names.count; i++) {
		char member[PATH_MAX];

		snprintf(member, sizeof member, "%s/%s", path, names.entry[i]->d_name);
		check_ca_file(inspection, member, place, &latest);
	}
	if (latest != INT64_MIN && latest < inspection->horizon)
		finding(latest < time(NULL) ? ERROR : WARNING, place,
		        "no certificate in %s lasts beyond %s", path, date_of(latest).text);
}

/* CRLs are short-lived by design, so one that is about to end is no finding. */
static void check_crls(const struct inspection *inspection, const char *path, struct place place)
{
	AUTO_FILE file = { 0 };
	AUTO(crls) lists = NULL;
	struct error error;

	if (file_read(inspection->caller, path, FILE_POLICY, &file, &error))
		lists = decode_crls(&file, &error);
	if (!lists)
		finding(ERROR, place, "%s", error.text);
	for (int i = 0; i < sk_X509_CRL_num(lists); i++) {
		X509_CRL *list = sk_X509_CRL_value(lists, i);
		int64_t start = certificate_time(X509_CRL_get0_lastUpdate(list));
		int64_t end = certificate_time(X509_CRL_get0_nextUpdate(list));

		if (!crl_check_kind(list, path, &error))
			finding(ERROR, place, "%s", error.text);
		else if (end && end < time(NULL))
			finding(ERROR, place, "a CRL in %s has been stale since %s", path,
			        date_of(end).text);
		else if (start > time(NULL))
			finding(ERROR, place, "a CRL in %s is not valid until %s", path,
			        date_of(start).text);
	}
}

static void each_path(const struct inspection *inspection, const struct strings *paths,
                      void (*check)(const struct inspection *, const char *, struct place))
{
	for (size_t i = 0; i < paths->count; i++)
		check(inspection, paths->item[i], paths->place);
}

static bool check_store(const struct store *store, struct error *error)
{
	AUTO_CLOSE int state = store_open_state(store, error);

	if (state < 0)
		return false;
	if (access(store->directory, W_OK) < 0)
		return fail(error, TLSSEP_STATUS_CONFIG, "cannot store first-use keys in %s: %m",
		            store->directory);
	return true;
}

/* Each of these is shared, so it is checked for the first stanza that needs it. */
static void check_needs(const struct inspection *inspection, const struct stanza *stanza)
{
	static unsigned seen;
	unsigned fresh = stanza->quorum.methods & ~seen;
	struct error error;

	seen |= fresh;
	if (fresh & METHOD(METHOD_FIRST_USE) && !check_store(inspection->hardware->store, &error))
		finding(ERROR, stanza->place, "%s", error.text);
	if (fresh & METHOD(METHOD_DANE) &&
	    !check_dnssec_anchors(inspection->caller, inspection->policy->globals.dane_anchors,
	                          &error))
		finding(ERROR, stanza->place, "%s", error.text);
}

static void check_risks(const struct stanza *top, const struct stanza *stanza)
{
	const char *level = stanza == top ? "the top level" : "this stanza";
	bool own_quorum =
		stanza == top || memcmp(&stanza->quorum, &top->quorum, sizeof top->quorum) != 0;

	if (own_quorum && verdict(&stanza->quorum, METHOD(METHOD_SELF_SIGNED), 0))
		finding(WARNING, stanza->place,
		        "%s admits a self-signed certificate, which anyone can make", level);
	if (stanza == top && verdict(&stanza->quorum, METHOD(METHOD_APPLICATION), 0))
		finding(WARNING, stanza->place,
		        "the top level lets every program choose whom it trusts");
	if (stanza->debug && (stanza == top || !top->debug))
		finding(WARNING, stanza->place, "%s has debug on", level);
}

/* These are faults in a stanza. The top level may leave them for its stanzas to complete. */
static void check_top_level(const struct stanza *top)
{
	if (top->require_client_cert && top->client_capath.count == 0)
		finding(WARNING, NOWHERE,
		        "the top level admits no client: require_client_cert needs client_capath");
	if (top->pins.count == 0 && !verdict(&top->quorum, ~METHOD(METHOD_PIN), 0))
		finding(WARNING, NOWHERE,
		        "the top level admits no server: verification needs \"pin\", and there are "
		        "no pins");
}

static void check_selectors(const struct stanza *stanza)
{
	struct error error;

	if (stanza->path && access(stanza->path, F_OK) < 0) {
		if (errno == ENOENT || errno == ENOTDIR)
			finding(WARNING, stanza->place, "this stanza matches nothing: %s: %m",
			        stanza->path);
		else if (errno != EACCES)
			finding(ERROR, stanza->place, "cannot resolve the path: %m");
	}
	if (stanza->user && !find_user(stanza->user, &error))
		account_finding(stanza->place, &error);
}

void check_trust(const struct inspection *inspection, const struct stanza *stanza)
{
	const struct stanza *top = &inspection->policy->top;
	bool own_suites = stanza == top || stanza->ciphers.item != top->ciphers.item ||
	                  stanza->key_exchange.item != top->key_exchange.item ||
	                  stanza->min_version != top->min_version;
	struct error error;

	if (stanza == top)
		check_top_level(top);
	check_risks(top, stanza);
	check_selectors(stanza);
	check_needs(inspection, stanza);
	if (own_suites && !rehearse_suites(stanza, &error))
		finding(ERROR, stanza->place, "%s", error.text);
	if (IS_OWN(inspection, stanza, capath))
		each_path(inspection, &stanza->capath, check_anchors);
	if (IS_OWN(inspection, stanza, client_capath))
		each_path(inspection, &stanza->client_capath, check_anchors);
	if (IS_OWN(inspection, stanza, crlpath))
		each_path(inspection, &stanza->crlpath, check_crls);
	if (IS_OWN(inspection, stanza, client_crlpath))
		each_path(inspection, &stanza->client_crlpath, check_crls);
}

static bool fits(const char *selector, const char *value)
{
	return !selector || (value && strcmp(selector, value) == 0);
}

/* Whether a caller with this stanza's program, as this user, gets one stanza for every host. */
static bool is_unambiguous(const struct config *policy, const struct stanza *stanza,
                           const char *user, struct error *error)
{
	AUTO_FREE struct stanza *kept = reallocarray(NULL, policy->stanza_count, sizeof *kept);
	struct config view = { .top = policy->top, .stanzas = kept };

	if (!kept)
		return fail_memory(error);
	for (size_t i = 0; i < policy->stanza_count; i++) {
		const struct stanza *other = &policy->stanzas[i];

		if (fits(other->path, stanza->path) && fits(other->profile, stanza->profile) &&
		    fits(other->user, user))
			kept[view.stanza_count++] = *other;
	}
	if (stanza->host)
		return select_stanza(&view, stanza->host, error);
	for (size_t i = 0; i < view.stanza_count; i++)
		if (!select_stanza(&view, kept[i].host, error))
			return false;
	return true;
}

/* A conflict is only a warning: the program and the host may never meet. */
void check_conflicts(const struct inspection *inspection, const struct stanza *stanza)
{
	const struct config *policy = inspection->policy;
	struct error error;

	if (!stanza->path && !stanza->profile && !stanza->user)
		return;
	bool sound = is_unambiguous(policy, stanza, stanza->user, &error);
	for (size_t i = 0; sound && !stanza->user && i < policy->stanza_count; i++) {
		const struct stanza *other = &policy->stanzas[i];

		if (other->user && fits(other->path, stanza->path) &&
		    fits(other->profile, stanza->profile))
			sound = is_unambiguous(policy, stanza, other->user, &error);
	}
	if (!sound)
		finding(WARNING, NOWHERE, "%s", error.text);
}
