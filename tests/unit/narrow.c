/* decorator/worker/tls/narrow.c, given a context with every suite. Nothing here connects. */
#include "check.h"

#undef COUNT
#undef fail /* cmocka's */
#include "decorator/worker/tls/narrow.h"

static int count_dhe(const SSL_CTX *tls)
{
	STACK_OF(SSL_CIPHER) *suites = SSL_CTX_get_ciphers(tls);
	int count = 0;

	for (int i = 0; i < sk_SSL_CIPHER_num(suites); i++)
		if (SSL_CIPHER_get_kx_nid(sk_SSL_CIPHER_value(suites, i)) == NID_kx_dhe)
			count++;
	return count;
}

static void a_client_keeps_dhe_and_a_server_does_not(void **state)
{
	const struct narrowing floor = { 0 };
	struct error error;
	SSL_CTX *tls = SSL_CTX_new(TLS_method());

	(void)state;
	assert_true(tls && SSL_CTX_set_cipher_list(tls, "ALL"));
	if (count_dhe(tls) == 0) {
		SSL_CTX_free(tls);
		skip();
		return;
	}
	assert_true(suites_narrow(tls, &floor, &error));
	assert_true(count_dhe(tls) > 0);
	assert_true(suites_narrow_for_server(tls, &floor, &error));
	assert_int_equal(count_dhe(tls), 0);
	SSL_CTX_free(tls);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_client_keeps_dhe_and_a_server_does_not),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
