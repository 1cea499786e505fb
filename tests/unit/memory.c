/* decorator/pki/memory.c. The linker's --wrap shows us each block as it is freed. */
#include "check.h"

#include <openssl/crypto.h>
#include <openssl/err.h>
#include <string.h>
#include <sys/wait.h>

#undef COUNT
#undef fail /* cmocka's */
#include "decorator/pki/memory.h"

#define SECRET "a secret that OpenSSL's decoders left behind"

void __real_free(void *block);
void __wrap_free(void *block);
void *__real_malloc(size_t size);
void *__wrap_malloc(size_t size);

static const void *watched;
static bool was_wiped, out_of_memory;

void __wrap_free(void *block)
{
	if (block && block == watched)
		was_wiped = memcmp(block, (char[sizeof SECRET]){ 0 }, sizeof SECRET) == 0;
	__real_free(block);
}

void *__wrap_malloc(size_t size)
{
	return out_of_memory ? NULL : __real_malloc(size);
}

static char *new_secret(void)
{
	char *secret = OPENSSL_strdup(SECRET);

	watched = secret;
	was_wiped = false;
	return secret;
}

static void a_block_is_wiped_when_it_is_freed_or_moved(void **state)
{
	(void)state;
	OPENSSL_free(new_secret());
	assert_true(was_wiped);

	char *moved = OPENSSL_realloc(new_secret(), (size_t)MIB);
	assert_true(was_wiped);
	assert_string_equal(moved, SECRET);
	OPENSSL_free(moved);
}

static void a_shortage_is_named_once_in_place_of_damage(void **state)
{
	const struct error damage = { TLSSEP_STATUS_IDENTITY, "damaged" };
	struct error error = damage;

	(void)state;
	/* OpenSSL 4 hangs if it has no memory while it sets up its queue of errors. */
	ERR_clear_error();
	out_of_memory = true;
	void *block = OPENSSL_malloc(1);
	out_of_memory = false;
	assert_null(block);
	memory_blame("/key", &error);
	assert_int_equal(error.status, TLSSEP_STATUS_LIMIT);
	assert_string_equal(error.text, "out of memory or address space for /key");

	error = damage;
	memory_blame("/key", &error);
	assert_string_equal(error.text, "damaged");
}

static bool late_hook_fails(void)
{
	pid_t child = fork_child();
	int status;

	if (child == 0) {
		OPENSSL_free(OPENSSL_malloc(1));
		_exit(memory_hook() ? 1 : 0);
	}
	return waitpid(child, &status, 0) == child && status == 0;
}

/* This one comes first, since it needs an OpenSSL that has allocated nothing. */
static void hooks_are_set_only_before_the_first_allocation(void **state)
{
	(void)state;
	assert_true(late_hook_fails());
	assert_true(memory_hook());
	memory_start_wiping();
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(hooks_are_set_only_before_the_first_allocation),
		cmocka_unit_test(a_block_is_wiped_when_it_is_freed_or_moved),
		cmocka_unit_test(a_shortage_is_named_once_in_place_of_damage),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
