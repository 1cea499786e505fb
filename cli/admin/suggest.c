#include "cli/admin/suggest.h"

#include "channel/host.h"
#include "cli/admin/account.h"
#include "cli/admin/read-policy.h"
#include "cli/admin/text.h"
#include "decorator/worker/base/certificates.h"

#include <string.h>

static void read_chain(tlssep_desc_t *desc, struct inquiry *inquiry)
{
	static uint8_t der[128 * 1024];
	size_t size;

	inquiry->chain = sk_X509_new_null();
	if (tlssep_info(desc, TLSSEP_INFO_PEER_CHAIN, der, sizeof der, &size) != TLSSEP_STATUS_OK)
		return;
	for (const uint8_t *at = der; at < der + size;) {
		AUTO(X509) certificate = d2i_X509(NULL, &at, der + size - at);

		if (!certificate ||
		    !X509_add_cert(inquiry->chain, certificate, X509_ADD_FLAG_UP_REF))
			return;
	}
}

static void read_explanation(tlssep_desc_t *desc, struct inquiry *inquiry)
{
	char *rest = inquiry->explanation;

	tlssep_info(desc, TLSSEP_INFO_EXPLANATION, rest, sizeof inquiry->explanation - 1, NULL);
	while (rest && *rest && inquiry->line_count < COUNT(inquiry->lines)) {
		struct line *line = &inquiry->lines[inquiry->line_count++];
		char *fields = strsep(&rest, "\n");

		line->kind = strsep(&fields, "\t");
		line->what = strsep(&fields, "\t") ?: "";
		line->result = strsep(&fields, "\t") ?: "";
		line->reason = fields ?: "";
	}
}

/* The forwarding tlssep leaves its path in argv[0]. */
static const char *program_of(const struct inquiry *inquiry)
{
	if (inquiry->program)
		return inquiry->program;
	return *program_invocation_name == '/' ? program_invocation_name : NULL;
}

bool inquire(struct inquiry *inquiry)
{
	tlssep_context_options_t who = { .profile = inquiry->profile,
		                         .program = program_of(inquiry) };
	tlssep_options_t options = { .flags = TLSSEP_EXPLAIN };
	tlssep_context_t context;
	tlssep_desc_t desc = { .notificationfd = -1 };

	if (inquiry->name)
		expect_server(&options, inquiry->target, inquiry->name);
	inquiry->status = tlssep_init_with(&context, &who);
	if (inquiry->status == TLSSEP_STATUS_OK)
		inquiry->status = tlssep_dial(&context, inquiry->target, NULL, &options, &desc);
	bool reached = inquiry->status == TLSSEP_STATUS_OK;
	if (reached)
		inquiry->status = tlssep_handshake(&desc);
	if (inquiry->status != TLSSEP_STATUS_OK)
		snprintf(inquiry->detail, sizeof inquiry->detail, "%s", tlssep_detail());
	if (reached) {
		read_chain(&desc, inquiry);
		read_explanation(&desc, inquiry);
	}
	tlssep_close(&desc);
	tlssep_terminate(&context);
	return reached;
}

const struct line *find_line(const struct inquiry *inquiry, const char *kind, const char *what,
                             const char *result)
{
	for (const struct line *line = inquiry->lines; line < inquiry->lines + inquiry->line_count;
	     line++)
		if (strcmp(line->kind, kind) == 0 && (!what || strcmp(line->what, what) == 0) &&
		    (!result || strcmp(line->result, result) == 0))
			return line;
	return NULL;
}

/* place is FILE:LINE. */
static const struct stanza *stanza_at(const struct config *config, const char *place)
{
	for (size_t i = 0; config && i < config->stanza_count; i++) {
		const struct stanza *stanza = &config->stanzas[i];
		struct error spelt;

		error_set(&spelt, TLSSEP_STATUS_OK, "%s:%u", stanza->place.file,
		          stanza->place.line);
		if (strcmp(spelt.text, place) == 0)
			return stanza;
	}
	return NULL;
}

static void print_stanza(FILE *out, const struct config *config, const struct inquiry *refused,
                         const struct host *host)
{
	const struct line *applied = find_line(refused, "stanza", NULL, NULL);
	const struct stanza *old = applied ? stanza_at(config, applied->what) : NULL;

	/* To win, it needs every selector of the stanza that applies now. */
	const char *path = old && old->path ? old->path : refused->program;
	const char *profile = old && old->profile ? old->profile : refused->profile;
	const char *user = old && old->user ? old->user : refused->user;

	if (find_line(refused, "vote", NULL, "veto"))
		fputs("# A veto can mean an attack.\n", out);
	fputs("# Confirm this pin with the server's owner. It lasts as long as their key.\n", out);
	if (old && old->host && strcmp(old->host, host->name) == 0 && path == old->path &&
	    profile == old->profile && user == old->user)
		fprintf(out, "# This replaces %s; keep its other settings.\n", applied->what);
	else if (old)
		fprintf(out, "# This outranks %s; copy its other settings.\n", applied->what);
	fputs("programs = ({\n", out);
	print_setting(out, "path", path);
	print_setting(out, "profile", profile);
	print_setting(out, "user", user);
	print_setting(out, "host", host->name);
	print_setting(out, "verification", "pin");
	print_setting(out, "pins", pin_of(sk_X509_value(refused->chain, 0)).text);
	fputs("});\n", out);
}

static bool is_factory_made(X509 *leaf)
{
	return X509_self_signed(leaf, 1) == 1 &&
	       X509_get_ext_by_NID(leaf, NID_subject_alt_name, -1) < 0;
}

/* Only the decorator knows all that a certificate must satisfy, so it gets the last word. */
static bool try_out(const char *stanza, const struct config *config, const struct inquiry *refused,
                    struct error *error)
{
	static struct inquiry trial;
	char path[] = P_tmpdir "/tlssep-explain-XXXXXX";
	FILE *out = fdopen(mkostemp(path, O_CLOEXEC), "w");

	if (!out)
		return fail_errno(error, "cannot make a file to try a stanza in");
	/* Of all that the stanza would inherit, only this bears on a pinned certificate. */
	if (config)
		print_list(out, "crlpath", &config->top.crlpath);
	fprintf(out, "log_socket = \"/dev/null\";\n%s", stanza);

	trial = (struct inquiry){ refused->target, refused->program, .profile = refused->profile };
	trial.name = refused->name;
	bool written = fclose(out) == 0 && setenv("TLSSEP_CONFIG", path, true) == 0 &&
	               unsetenv("TLSSEP_SOCKET") == 0;
	if (written)
		inquire(&trial);
	unlink(path);
	certificates_free(trial.chain);
	if (!written)
		return fail_errno(error, "cannot write a file to try a stanza in");
	/* A server that wants a client certificate refuses us after we have admitted it. */
	if (trial.status == TLSSEP_STATUS_UNTRUSTED || !find_line(&trial, "vote", "pin", "pass"))
		return fail(error, trial.status, "even with its key pinned: %s", trial.detail);

	/* A wrong name or date is a fault to mend, unless a device has made its own certificate. */
	const struct line *waived = find_line(&trial, "waived", NULL, NULL);
	if (waived && !is_factory_made(sk_X509_value(refused->chain, 0)))
		return fail(error, TLSSEP_STATUS_UNTRUSTED, "a pin would hide a fault: %s",
		            waived->what);
	return true;
}

char *suggest(const struct inquiry *refused, struct error *error)
{
	AUTO_FREE char *stanza = NULL;
	struct host host;
	size_t size;

	if (sk_X509_num(refused->chain) < 1 || find_line(refused, "vote", "revocation", "veto")) {
		error_set(error, refused->status, "%s", refused->detail);
		return NULL;
	}
	if (find_line(refused, "chain", "incomplete", NULL)) {
		error_set(error, refused->status,
		          "the server should send its intermediate certificates after its own");
		return NULL;
	}
	if (is_uri(refused->name)) {
		error_set(error, refused->status, "a pin is for a host, and not for one URI");
		return NULL;
	}
	if (!host_parse(refused->name ?: refused->target, &host, error))
		return NULL;

	/* NULL if this user may not read it, and then the stanza rests on what was given. */
	const struct caller caller = usual_caller();
	AUTO(config_s) config = policy_read(&caller, NULL, NULL, error);
	FILE *out = open_memstream(&stanza, &size);
	if (out)
		print_stanza(out, config, refused, &host);
	if (!out || fclose(out) != 0) {
		fail_memory(error);
		return NULL;
	}
	return try_out(stanza, config, refused, error) ? TAKE(stanza) : NULL;
}
