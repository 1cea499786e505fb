/* channel/host.c: names and addresses as people type them. */
#include <string.h>

#include "channel/host.h"
#include "check.h"
#include "random.h"

static void assert_refused(const char *text, const char *words)
{
	struct error error;
	struct host host;

	if (host_parse(text, &host, &error))
		fail_msg("%s passed as %s", text, host.name);
	assert_int_equal(error.status, TLSSEP_STATUS_NAME);
	if (!strstr(error.text, words))
		fail_msg("\"%s\" is not in: %s", words, error.text);
}

static struct host parse(const char *text)
{
	struct host host = { .name = "" };
	struct error error;

	if (!host_parse(text, &host, &error))
		fail_msg("%s", error.text);
	return host;
}

static void each_form_has_one_plain_name(void **state)
{
	static const struct {
		const char *text, *name, *zone;
		int address_size, port;
	} cases[] = {
		{ "a.test", "a.test", "", 0, 0 },
		{ "A.Test.", "a.test", "", 0, 0 },
		{ " a.test.:8443\r\n", "a.test", "", 0, 8443 },
		{ "x_y.a.test", "x_y.a.test", "", 0, 0 },
		{ "xn--bcher-kva.test", "xn--bcher-kva.test", "", 0, 0 },
		{ "1.2.3.4.test", "1.2.3.4.test", "", 0, 0 },
		{ "127.0.0.1", "127.0.0.1", "", 4, 0 },
		{ "127.0.0.1:65535", "127.0.0.1", "", 4, 65535 },
		{ "::1", "::1", "", 16, 0 },
		{ "[0:0::0001]:443", "::1", "", 16, 443 },
		{ "FE80::A%eth0", "fe80::a", "eth0", 16, 0 },
		{ "[fe80::a%25eth0]:1", "fe80::a", "eth0", 16, 1 },
		{ "fe80::a%251", "fe80::a", "251", 16, 0 },
	};

	(void)state;
	for (size_t i = 0; i < COUNT(cases); i++) {
		struct host host = parse(cases[i].text);

		assert_string_equal(host.name, cases[i].name);
		assert_string_equal(host.zone, cases[i].zone);
		assert_int_equal(host.address_size, cases[i].address_size);
		assert_int_equal(host.port, cases[i].port);
	}
}

static void each_fault_is_named(void **state)
{
	static const char *const cases[][2] = {
		{ NULL, "no name" },
		{ "", "is empty" },
		{ ".", "is empty" },
		{ ":443", "is empty" },
		{ ".test", "empty label" },
		{ "a..test", "empty label" },
		{ "a.test..", "empty label" },
		{ "*.a.test", "wildcard" },
		{ "a b.test", "character" },
		{ "a\n.test", "\"a\\x0a.test\"" },
		{ "b\303\274cher.test", "xn--" },
		{ "https://a.test", "host alone" },
		{ "alice@a.test", "host alone" },
		{ "a.test:", "port" },
		{ "a.test:0", "port" },
		{ "a.test:65536", "port" },
		{ "a.test:+1", "port" },
		{ "a.test:18446744073709551617", "port" },
		{ "127.1", "four plain decimals" },
		{ "0x7f000001", "four plain decimals" },
		{ "127.0.0.01", "four plain decimals" },
		{ "256.0.0.1", "four plain decimals" },
		{ "[::1", "brackets" },
		{ "[::1]443", "brackets" },
		{ "[a.test]", "IPv6" },
		{ "1::2::3", "IPv6" },
		{ "fe80::1%", "zone" },
		{ "fe80::1%0123456789abcdef", "zone" },
	};

	(void)state;
	for (size_t i = 0; i < COUNT(cases); i++)
		assert_refused(cases[i][0], cases[i][1]);
}

static void names_and_labels_have_their_limits(void **state)
{
	char label[65] = "", name[1000] = "";

	(void)state;
	memset(label, 'a', 63);
	assert_string_equal(parse(label).name, label);
	label[63] = 'a';
	assert_refused(label, "longer than 63");

	for (size_t length = 1; length < sizeof name; length++) {
		name[length - 1] = length % 50 ? 'a' : '.';
		if (length == 253)
			assert_string_equal(parse(name).name, name);
		else if (length > 253)
			assert_refused(name, "longer than 253");
	}
}

static void whatever_passes_is_plain_and_passes_unchanged(void **state)
{
	static const char *const pieces[] = { "a", "Z", "0", "1", "255",  "0x",      "f",
		                              "-", "_", ".", ".", ":",    "::",      "[",
		                              "]", "%", " ", "*", "\xe9", "1.2.3.4", "\n" };
	uint64_t dice = 1;
	int passed[17] = { 0 };

	(void)state;
	for (int round = 0; round < 100000; round++) {
		char text[64] = "", *end = text;
		struct error error;
		struct host host;

		for (int count = random_below(&dice, 8); count > 0; count--)
			end = stpcpy(end, pieces[random_below(&dice, COUNT(pieces))]);
		if (!host_parse(text, &host, &error))
			continue;
		assert_int_equal(strspn(host.name, "abcdefghijklmnopqrstuvwxyz0123456789-_.:"),
		                 strlen(host.name));
		struct host again = parse(host.name);
		assert_string_equal(again.name, host.name);
		assert_int_equal(again.address_size, host.address_size);
		assert_memory_equal(again.address, host.address, sizeof host.address);
		assert_false(again.rooted || again.port || again.zone[0]);
		passed[host.address_size]++;
	}
	assert_true(passed[0] && passed[4] && passed[16]);
}

static void a_wildcard_stands_for_one_whole_label(void **state)
{
	(void)state;
	assert_int_equal(host_match("a.test", "a.test"), MATCH_EXACT);
	assert_int_equal(host_match("a.test", "x.a.test"), MATCH_NONE);
	assert_int_equal(host_match("*.a.test", "x.a.test"), MATCH_WILDCARD);
	assert_int_equal(host_match("*.a.test", "a.test"), MATCH_NONE);
	assert_int_equal(host_match("*.a.test", "xa.test"), MATCH_NONE);
	assert_int_equal(host_match("*.a.test", "y.x.a.test"), MATCH_NONE);
	assert_int_equal(host_match("*.test", "test"), MATCH_NONE);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(each_form_has_one_plain_name),
		cmocka_unit_test(each_fault_is_named),
		cmocka_unit_test(names_and_labels_have_their_limits),
		cmocka_unit_test(whatever_passes_is_plain_and_passes_unchanged),
		cmocka_unit_test(a_wildcard_stands_for_one_whole_label),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
