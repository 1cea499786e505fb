/* tlssep explain: the stanza, the chain, the votes and the verdict, for people or as JSON. */
#include "cli/admin/candidates.h"
#include "cli/admin/suggest.h"
#include "cli/admin/text.h"
#include "cli/json.h"
#include "decorator/worker/base/certificates.h"

#include <openssl/x509v3.h>
#include <string.h>

/* What is shown of a certificate. Each is printable ASCII, whatever the server put there. */
enum field { SUBJECT, NAMES, ISSUER, NOT_BEFORE, NOT_AFTER, PIN, FIELD_COUNT };
static const char *const field_names[FIELD_COUNT] = { "subject",    "names",     "issuer",
	                                              "not_before", "not_after", "pin" };

static void write_field(BIO *out, X509 *certificate, enum field field)
{
	int names = X509_get_ext_by_NID(certificate, NID_subject_alt_name, -1);

	if (field == SUBJECT || field == ISSUER)
		X509_NAME_print_ex(out,
		                   field == SUBJECT ? X509_get_subject_name(certificate)
		                                    : X509_get_issuer_name(certificate),
		                   0, XN_FLAG_RFC2253);
	else if (field == NOT_BEFORE || field == NOT_AFTER)
		ASN1_TIME_print_ex(out,
		                   field == NOT_BEFORE ? X509_get0_notBefore(certificate)
		                                       : X509_get0_notAfter(certificate),
		                   ASN1_DTFLGS_ISO8601);
	else if (field == PIN)
		BIO_puts(out, pin_of(certificate).text);
	else if (names >= 0)
		X509V3_EXT_print(out, X509_get_ext(certificate, names), X509V3_EXT_ERROR_UNKNOWN,
		                 0);
}

/* Valid until the next call. */
static const char *field_of(X509 *certificate, enum field field)
{
	static char text[65536];
	AUTO(BIO) raw = BIO_new(BIO_s_mem());
	char *end = text;

	write_field(raw, certificate, field);
	for (uint8_t c; end + sizeof "\\xff" < text + sizeof text && BIO_read(raw, &c, 1) == 1;) {
		if (c >= ' ' && c <= '~')
			*end++ = (char)c;
		else
			end += sprintf(end, "\\x%02x", c);
	}
	*end = '\0';
	return text;
}

static const char *value_of(const struct inquiry *inquiry, const char *kind)
{
	const struct line *line = find_line(inquiry, kind, NULL, NULL);

	return line ? line->what : NULL;
}

static const char *verdict_of(const struct inquiry *inquiry)
{
	if (inquiry->status == TLSSEP_STATUS_OK)
		return "trusted";
	return inquiry->status == TLSSEP_STATUS_UNTRUSTED ? "refused" : "failed";
}

static void print_text(const struct inquiry *inquiry, const char *stanza, const char *why_none)
{
	for (int i = 0; i < sk_X509_num(inquiry->chain); i++) {
		printf("certificate %d\n", i + 1);
		for (enum field field = 0; field < FIELD_COUNT; field++) {
			const char *text = field_of(sk_X509_value(inquiry->chain, i), field);

			if (*text)
				printf("  %-12s%s\n", field_names[field], text);
		}
	}
	for (size_t i = 0; i < inquiry->line_count; i++) {
		const struct line *line = &inquiry->lines[i];
		const char *number = strrchr(line->what, ':');

		if (strcmp(line->kind, "stanza") == 0 && number && strcmp(number, ":0") == 0)
			printf("%-14snone: the top level of %.*s\n", line->kind,
			       (int)(number - line->what), line->what);
		else
			printf("%-14s%s%s%s%s%s\n", line->kind, line->what,
			       *line->result ? ": " : "", line->result, *line->reason ? ": " : "",
			       line->reason);
	}
	printf("%-14s%s%s%s\n", "verdict", verdict_of(inquiry), *inquiry->detail ? ": " : "",
	       inquiry->detail);
	if (stanza)
		printf("\n# The narrowest stanza that admits this server.\n%s", stanza);
	else if (why_none)
		printf("\nNo stanza is suggested: %s\n", why_none);
}

static void print_json_lines(const struct inquiry *inquiry, const char *kind, bool votes)
{
	const char *separator = "";

	for (size_t i = 0; i < inquiry->line_count; i++) {
		const struct line *line = &inquiry->lines[i];

		if (strcmp(line->kind, kind) != 0)
			continue;
		fputs(separator, stdout);
		separator = ", ";
		print_json_string(votes ? "{\"method\": " : "", line->what);
		if (votes) {
			print_json_string(", \"result\": ", line->result);
			print_json_string(", \"reason\": ", line->reason);
			putchar('}');
		}
	}
}

static void print_json(const struct inquiry *inquiry, const char *stanza)
{
	print_json_string("{\"verdict\": ", verdict_of(inquiry));
	print_json_string(", \"reason\": ", *inquiry->detail ? inquiry->detail : NULL);
	print_json_string(", \"stanza\": ", value_of(inquiry, "stanza"));
	printf(", \"enough\": %ld, \"required\": [",
	       strtol(value_of(inquiry, "enough") ?: "0", NULL, 10));
	print_json_lines(inquiry, "required", false);
	fputs("], \"votes\": [", stdout);
	print_json_lines(inquiry, "vote", true);
	fputs("], \"chain\": [", stdout);
	for (int i = 0; i < sk_X509_num(inquiry->chain); i++) {
		fputs(i ? ", {" : "{", stdout);
		for (enum field field = 0; field < FIELD_COUNT; field++) {
			print_json_string(field ? ", " : "", field_names[field]);
			print_json_string(": ", field_of(sk_X509_value(inquiry->chain, i), field));
		}
		putchar('}');
	}
	print_json_string("], \"suggestion\": ", stanza);
	puts("}");
}

enum exit_code run_explain(int argc, char **argv)
{
	static const struct option known[] = {
		{ "candidate", required_argument, NULL, 'c' },
		{ "drop-in", required_argument, NULL, 'D' },
		{ "json", no_argument, NULL, 'j' },
		{ "name", required_argument, NULL, 'n' },
		{ "profile", required_argument, NULL, 'p' },
		{ "program", required_argument, NULL, 'P' },
		{ "user", required_argument, NULL, 'u' },
		{ "help", no_argument, NULL, 'h' },
		{ 0 },
	};
	static struct inquiry inquiry;
	static struct candidates candidates;
	const struct caller caller = usual_caller();
	const char *profile = secure_getenv("TLSSEP_PROFILE");
	struct error error;
	bool json = false;

	inquiry.profile = profile && *profile && is_plain_text(profile) ? profile : NULL;
	for (;;) {
		int option = next_option(argc, argv, known);

		if (option == -1)
			break;
		if (option == 'j')
			json = true;
		else if (option == 'c' || option == 'D')
			read_candidate(&caller, &candidates, option == 'D');
		else if (option == 'n')
			inquiry.name = optarg;
		else if (option == 'P')
			inquiry.program = program_argument();
		else if (option == 'p')
			inquiry.profile = text_argument();
		else
			inquiry.user = text_argument();
	}
	inquiry.target = only_argument(argc, argv);
	if (has_candidates(&candidates) && !stage_candidates(&caller, &candidates, &error))
		return refuse_with(&error);
	if (inquiry.user) {
		const struct passwd *user = find_user(inquiry.user, &error);

		if (!user || !become_user(user, &error))
			return refuse_with(&error);
	}

	if (!inquire(&inquiry) && !json)
		return refuse(exit_code_of(inquiry.status), "%s", inquiry.detail);
	bool refused = inquiry.status == TLSSEP_STATUS_UNTRUSTED;
	AUTO_FREE char *stanza = refused ? suggest(&inquiry, &error) : NULL;
	if (json)
		print_json(&inquiry, stanza);
	else
		print_text(&inquiry, stanza, refused ? error.text : NULL);
	return exit_code_of(inquiry.status);
}
