/* tlssep check: whom a stanza is for, whom it trusts, and the files that say so. */
#include "cli/admin/check.h"

#include <dirent.h>
#include <fnmatch.h>
#include <string.h>

/* Raises *latest to the end of the certificate that lasts longest. */
static bool read_anchors(const char *path, int64_t *latest, struct error *error)
{
	AUTO_FILE file = { 0 };
	AUTO(certificates)
	anchors = file_read(path, FILE_POLICY, &file, error) ? decode_certificates(&file, error)
	                                                     : NULL;

	for (int i = 0; i < sk_X509_num(anchors); i++)
		*latest = MAX(*latest,
		              certificate_time(X509_get0_notAfter(sk_X509_value(anchors, i))));
	return anchors;
}

static int is_hashed(const struct dirent *entry)
{
	return fnmatch("????????.[0-9]*", entry->d_name, 0) == 0;
}

static void check_anchors(const char *path, struct place place)
{
	AUTO_FREE struct dirent **entries = NULL;
	int64_t latest = INT64_MIN;
	struct error error;
	uint32_t number;

	if (!source_number(path, &number, &error) ||
	    !source_anchors(&(struct message){ 0 }, number, 0, &error))
		return finding(ERROR, place, "%s", error.text);
	if (strcmp(path, SYSTEM_TRUST) == 0)
		return;

	int count = scandir(path, &entries, is_hashed, alphasort);
	if (count < 0 && !read_anchors(path, &latest, &error))
		finding(ERROR, place, "%s", error.text);
	for (int i = 0; i < count; i++) {
		char inner[PATH_MAX];

		snprintf(inner, sizeof inner, "%s/%s", path, entries[i]->d_name);
		if (!read_anchors(inner, &latest, &error))
			finding(ERROR, place, "%s", error.text);
		free(entries[i]);
	}
	if (latest != INT64_MIN && latest < horizon)
		finding(latest < time(NULL) ? ERROR : WARNING, place,
		        "no certificate in %s lasts beyond %s", path, date_of(latest).text);
}

/* CRLs are short-lived by design, so only a stale one is a finding. */
static void check_crls(const char *path, struct place place)
{
	AUTO_FILE file = { 0 };
	struct error error;
	AUTO(crls)
	lists = file_read(path, FILE_POLICY, &file, &error) ? decode_crls(&file, &error) : NULL;

	if (!lists)
		finding(ERROR, place, "%s", error.text);
	for (int i = 0; i < sk_X509_CRL_num(lists); i++) {
		int64_t end =
			certificate_time(X509_CRL_get0_nextUpdate(sk_X509_CRL_value(lists, i)));

		if (end && end < time(NULL))
			finding(ERROR, place, "a CRL in %s has been stale since %s", path,
			        date_of(end).text);
	}
}

static void each_path(const struct strings *paths, void (*check)(const char *, struct place))
{
	for (size_t i = 0; i < paths->count; i++)
		check(paths->item[i], paths->place);
}

/* Each of these is shared, so it is checked for the first stanza that needs it. */
static void check_needs(const struct stanza *stanza)
{
	static unsigned seen;
	unsigned fresh = stanza->quorum.methods & ~seen;
	struct error error;

	seen |= fresh;
	if (fresh & METHOD(METHOD_FIRST_USE)) {
		store_prepare(policy);
		AUTO_CLOSE int store = store_open(false, &error);
		if (store < 0 && errno != ENOENT)
			finding(ERROR, stanza->place, "%s", error.text);
	}
	if (fresh & METHOD(METHOD_DANE)) {
		AUTO_FILE anchors = { 0 };

		if (!file_read(policy->globals.dane_anchors ?: ROOT_ANCHORS, FILE_POLICY, &anchors,
		               &error))
			finding(ERROR, stanza->place, "%s", error.text);
		else if (!has_trust_anchor(anchors.data))
			finding(ERROR, stanza->place, "%s holds no DNSKEY or DS record",
			        anchors.path);
	}
}

static void check_risks(const struct stanza *stanza)
{
	const struct stanza *top = &policy->top;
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
	if (stanza->path && access(stanza->path, F_OK) < 0 && errno != EACCES)
		finding(WARNING, stanza->place, "this stanza matches nothing: %s: %m",
		        stanza->path);
	if (stanza->user && !find_user(stanza->user))
		finding(WARNING, stanza->place,
		        "this stanza matches nothing: there is no user \"%s\"", stanza->user);
}

void check_trust(const struct stanza *stanza)
{
	check_risks(stanza);
	check_needs(stanza);
	if (IS_OWN(stanza, capath))
		each_path(&stanza->capath, check_anchors);
	if (IS_OWN(stanza, client_capath))
		each_path(&stanza->client_capath, check_anchors);
	if (IS_OWN(stanza, crlpath))
		each_path(&stanza->crlpath, check_crls);
	if (IS_OWN(stanza, client_crlpath))
		each_path(&stanza->client_crlpath, check_crls);
}

static bool fits(const char *selector, const char *value)
{
	return !selector || (value && strcmp(selector, value) == 0);
}

/* Whether a caller with this stanza's program, as this user, gets one stanza for every host. */
static bool is_unambiguous(const struct stanza *stanza, const char *user, struct error *error)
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
void check_conflicts(const struct stanza *stanza)
{
	struct error error;

	if (!stanza->path && !stanza->profile && !stanza->user)
		return;
	bool sound = is_unambiguous(stanza, stanza->user, &error);
	for (size_t i = 0; sound && !stanza->user && i < policy->stanza_count; i++) {
		const struct stanza *other = &policy->stanzas[i];

		if (other->user && fits(other->path, stanza->path) &&
		    fits(other->profile, stanza->profile))
			sound = is_unambiguous(stanza, other->user, &error);
	}
	if (!sound)
		finding(WARNING, (struct place){ 0 }, "%s", error.text);
}
