/* decorator/policy/: from text to stanzas, and from stanzas to one connection's choice. */
#include "check.h"

#include <stdio.h>
#include <string.h>

#undef COUNT
#undef fail /* cmocka's */
#include "decorator/policy/select.h"

#define PIN "sha256//AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA="
#define PAIR(name) "certpath = \"/" name "\"; privkeypath = \"/key\";"

static struct config *try_load(const char *main_file, const char *drop_in, struct error *error)
{
	AUTO(config_s) config = config_new();

	if (!config_add(config, "main", main_file, strlen(main_file), false, error))
		return NULL;
	if (drop_in && !config_add(config, "drop-in", drop_in, strlen(drop_in), true, error))
		return NULL;
	return config_finish(config, error) ? TAKE(config) : NULL;
}

static struct config *load(const char *main_file, const char *drop_in)
{
	struct error error;
	struct config *config = try_load(main_file, drop_in, &error);

	assert_string_equal(config ? "" : error.text, "");
	return config;
}

static void assert_says(const struct error *error, const char *words)
{
	assert_string_equal(strstr(error->text, words) ? words : error->text, words);
}

static void assert_refused(const char *main_file, const char *drop_in, const char *words)
{
	struct error error;

	assert_null(try_load(main_file, drop_in, &error));
	assert_int_equal(error.status, TLSSEP_STATUS_CONFIG);
	assert_says(&error, words);
}

static const struct stanza *stanza_for(const struct config *config, const char *host)
{
	struct error error;
	const struct stanza *stanza = select_stanza(config, host, &error);

	assert_string_equal(stanza ? "" : error.text, "");
	return stanza;
}

static void assert_stopped(const struct config *config, const char *host, const char *words)
{
	struct error error;

	assert_null(select_stanza(config, host, &error));
	assert_says(&error, words);
}

static void an_empty_policy_trusts_the_system_and_has_no_keys(void **state)
{
	AUTO(config_s) config = load("", NULL);
	const struct stanza *top = stanza_for(config, "a.test");

	(void)state;
	assert_int_equal(top->quorum.methods, METHOD(METHOD_CA));
	assert_string_equal(top->capath.item[0], SYSTEM_TRUST);
	assert_int_equal(top->keyring[ROLE_SERVER].count + top->keyring[ROLE_CLIENT].count, 0);
	assert_int_equal(top->stall_timeout, 900);
	assert_false(top->exempt_from_run);
	assert_false(hosts_matter(config));
}

static void faults_name_their_line_and_cause(void **state)
{
	static const char *const cases[][2] = {
		{ "\ncapth = 1;", "main:2: unknown setting \"capth\"" },
		{ "capath = \"ca.pem\";", "absolute path" },
		{ "debug = \"true\";", "true or false" },
		{ "enough = 2;", "lists only 1" },
		{ "required = \"pin\";", "does not list" },
		{ "pins = \"" PIN "\";", "would be ignored" },
		{ "users = ( \"a\", \"a\" );", "twice" },
		{ "certpath = \"/a\";", "needs both" },
		{ PAIR("a") "pinpath = \"/pin\";", "hardware key" },
		{ "client_capath = \"system\";", "cannot be" },
		{ "/* open", "never closed" },
		{ "users = ( \"a\" \"b\" );", "no comma" },
		{ "profile = \"a\\n\";", "backslash" },
		{ "@include \"/a\"", "not allowed" },
		{ "programs = ({ debug = true; });", "needs a selector" },
		{ "programs = ({ profile = \"p\"; users = \"a\"; });", "names none" },
		{ "programs = ({ host = \"a.test\"; " PAIR("a") " });", "is for servers" },
		{ "programs = ({ user = \"a\"; },\n{ user = \"a\"; });",
		  "main:2: this stanza has the same" },
	};

	(void)state;
	for (size_t i = 0; i < COUNT(cases); i++)
		assert_refused(cases[i][0], NULL, cases[i][1]);
}

static void stall_timeout_is_inherited_and_positive(void **state)
{
	AUTO(config_s)
	config = load("stall_timeout = 60; programs = ({ host = \"a.test\"; }, { host = "
	              "\"b.test\"; stall_timeout = 5; });",
	              NULL);

	(void)state;
	assert_int_equal(stanza_for(config, "a.test")->stall_timeout, 60);
	assert_int_equal(stanza_for(config, "b.test")->stall_timeout, 5);
	assert_refused("stall_timeout = 0;", NULL, "from 1 up");
	assert_refused("stall_timeout = \"5\";", NULL, "without quotes");
	assert_refused("stall_timeout = 4294967297;", NULL, "nine decimal digits");
}

static void only_a_programs_stanza_exempts_from_run(void **state)
{
	AUTO(config_s)
	config = load("programs = ({ path = \"/a\"; exempt_from_run = true; });", NULL);

	(void)state;
	assert_true(stanza_for(config, NULL)->exempt_from_run);
	assert_refused("exempt_from_run = true;", NULL, "not allowed at the top level");
	assert_refused("programs = ({ profile = \"p\"; exempt_from_run = true; });", NULL,
	               "selects by path");
	assert_refused(
		"programs = ({ path = \"/a\"; host = \"a.test\"; exempt_from_run = true; });", NULL,
		"not by host");
}

static void a_stanza_gains_nothing_by_inheritance(void **state)
{
	AUTO(config_s)
	config = load(
		"verification = ( \"ca\", \"self-signed\" ); enough = 1; users = \"alice\";" PAIR(
			"top") "programs = ({ profile = \"p\"; verification = ( \"ca\", "
			       "\"first-use\" );" PAIR("own") "});",
		NULL);
	const struct stanza *stanza = stanza_for(config, NULL);

	(void)state;
	assert_int_equal(stanza->quorum.enough, 2);
	assert_int_equal(stanza->keyring[ROLE_SERVER].count, 1);
	assert_int_equal(stanza->keyring[ROLE_SERVER].users.count, 0);
}

static void the_most_specific_stanza_applies(void **state)
{
	AUTO(config_s)
	config = load("programs = ({ profile = \"p\"; },\n"
	              "{ profile = \"p\"; host = \"*.a.test\"; },\n"
	              "{ profile = \"p\"; host = \"x.a.test\"; },\n"
	              "{ host = \"b.test\"; });",
	              NULL);

	(void)state;
	assert_int_equal(stanza_for(config, NULL)->place.line, 1);
	assert_int_equal(stanza_for(config, "a.test")->place.line, 1);
	assert_int_equal(stanza_for(config, "y.a.test")->place.line, 2);
	assert_int_equal(stanza_for(config, "z.y.a.test")->place.line, 1);
	assert_int_equal(stanza_for(config, "x.a.test")->place.line, 3);
	assert_stopped(config, "b.test", "both apply");
	assert_true(hosts_matter(config));
}

static void a_faulty_stanza_in_a_drop_in_stops_what_it_selects(void **state)
{
	AUTO(config_s)
	config = load("programs = ({ host = \"x.a.test\"; }, { host = \"twin.test\"; });",
	              "programs = ({ host = \"*.a.test\"; oops = 1; }, { host = \"b.test\"; }, { "
	              "host = \"twin.test\"; });");

	(void)state;
	assert_stopped(config, "y.a.test", "drop-in:1: unknown setting");
	assert_stopped(config, "x.a.test", "drop-in:1: unknown setting");
	assert_stopped(config, "twin.test", "same selectors");
	assert_string_equal(stanza_for(config, "b.test")->host, "b.test");
	assert_ptr_equal(stanza_for(config, NULL), &config->top);
}

static void a_drop_in_with_unknown_selectors_adds_nothing(void **state)
{
	static const char *const texts[] = {
		"programs = ({ user = \"a\"; }, { hots = \"a.test\"; });",
		"programs = ({ user = \"a\"; }, { user = \"b\"; path = \"relative\"; });",
		"programs = ({ user = \"a\"; }); debug = true;",
		"programs = ({ user = \"a\"; }",
	};
	AUTO(config_s) config = config_new();
	struct error error;

	(void)state;
	for (size_t i = 0; i < COUNT(texts); i++)
		assert_false(
			config_add(config, "drop-in", texts[i], strlen(texts[i]), true, &error));
	assert_int_equal(config->stanza_count, 0);
}

/* The chosen certificates' paths, end to end, or the error. */
static const char *chosen(const struct config *config, const char *name, const char *host)
{
	static struct error result;
	struct choice choice;

	result.text[0] = '\0';
	if (select_identities(&config->top.keyring[ROLE_SERVER], name, host, &choice, &result))
		for (size_t i = 0; i < choice.count; i++)
			error_set(&result, TLSSEP_STATUS_OK, "%s%s", result.text,
			          choice.item[i]->certpath);
	return result.text;
}

static void identities_go_by_name_then_host_then_default(void **state)
{
	AUTO(config_s)
	config = load(
		PAIR("default") "identities = ("
				"{ hosts = \"*.a.test\";" PAIR(
					"wild") "},"
						"{ hosts = ( \"x.a.test\", \"b.test\" );" PAIR(
							"ec") "},"
							      "{ name = \"n\"; hosts = "
							      "\"x.a.test\";" PAIR(
								      "rsa") "},"
									     "{ name = \"n\";" PAIR(
										     "named") "});",
		NULL);

	(void)state;
	assert_string_equal(chosen(config, NULL, NULL), "/default");
	assert_string_equal(chosen(config, NULL, "localhost"), "/default");
	assert_string_equal(chosen(config, NULL, "y.a.test"), "/wild");
	assert_string_equal(chosen(config, NULL, "x.a.test"), "/ec/rsa");
	assert_string_equal(chosen(config, "n", "x.a.test"), "/rsa");
	assert_string_equal(chosen(config, "n", "y.a.test"), "/rsa/named");
	assert_string_equal(chosen(config, "", NULL), "the policy has no identity named \"\"");
}

/* If each look-up went through the whole list, this would outlast the watchdog. */
static void each_of_the_most_identities_is_found(void **state)
{
	AUTO_FREE char *text = NULL;
	char host[32], path[32];
	size_t size;
	FILE *out = open_memstream(&text, &size);

	(void)state;
	fputs("identities = (", out);
	for (int i = 0; i < CONFIG_MAX_ENTRIES; i++)
		fprintf(out, "{ hosts = \"h%d.test\"; " PAIR("%d") " },", i, i);
	fputs(");", out);
	assert_int_equal(fclose(out), 0);

	AUTO(config_s) config = load(text, NULL);
	for (int i = 0; i < CONFIG_MAX_ENTRIES; i++) {
		snprintf(host, sizeof host, "h%d.test", i);
		snprintf(path, sizeof path, "/%d", i);
		assert_string_equal(chosen(config, NULL, host), path);
	}
}

static void a_veto_outweighs_any_votes(void **state)
{
	const unsigned ca = METHOD(METHOD_CA), pin = METHOD(METHOD_PIN), dane = METHOD(METHOD_DANE);

	(void)state;
	assert_true(verdict(&(struct quorum){ ca | pin, 1, 0 }, pin, 0));
	assert_false(verdict(&(struct quorum){ ca | pin, 1, 0 }, ca | pin, dane));
	assert_false(verdict(&(struct quorum){ ca | pin, 1, 0 }, dane, 0));
	assert_false(verdict(&(struct quorum){ ca | pin, 1, ca }, pin, 0));
	assert_false(verdict(&(struct quorum){ ca | pin, 2, 0 }, ca, 0));
	assert_false(verdict(&(struct quorum){ ca, 0, 0 }, 0, 0));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(an_empty_policy_trusts_the_system_and_has_no_keys),
		cmocka_unit_test(faults_name_their_line_and_cause),
		cmocka_unit_test(stall_timeout_is_inherited_and_positive),
		cmocka_unit_test(only_a_programs_stanza_exempts_from_run),
		cmocka_unit_test(a_stanza_gains_nothing_by_inheritance),
		cmocka_unit_test(the_most_specific_stanza_applies),
		cmocka_unit_test(a_faulty_stanza_in_a_drop_in_stops_what_it_selects),
		cmocka_unit_test(a_drop_in_with_unknown_selectors_adds_nothing),
		cmocka_unit_test(identities_go_by_name_then_host_then_default),
		cmocka_unit_test(each_of_the_most_identities_is_found),
		cmocka_unit_test(a_veto_outweighs_any_votes),
	};

	alarm(WATCHDOG);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
