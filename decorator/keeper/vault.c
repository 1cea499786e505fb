#include "decorator/keeper/vault.h"

#include <string.h>
#include <sys/random.h>

#ifndef SECURE_HEAP_KIB
#define SECURE_HEAP_KIB 8192
#endif

#define SECURE_HEAP ((size_t)SECURE_HEAP_KIB * 1024)
#define SMALLEST_BLOCK 64
#define SECRET_SIZE 32

DEFINE_AUTO(EVP_CIPHER_CTX, EVP_CIPHER_CTX_free)

static uint8_t *secret; /* in the secure heap */
static bool locked;

bool vault_prepare(struct error *error)
{
	/* 1 is success, and 2 a heap that is not locked. */
	int result = CRYPTO_secure_malloc_init(SECURE_HEAP, SMALLEST_BLOCK);

	if (result != 0)
		secret = OPENSSL_secure_malloc(SECRET_SIZE);
	if (!secret)
		return fail(error, TLSSEP_STATUS_LIMIT,
		            "out of memory or address space for the heap of keys");
	if (getrandom(secret, SECRET_SIZE, 0) != SECRET_SIZE)
		return fail_errno(error, "no randomness");
	locked = result == 1;
	return true;
}

bool vault_is_locked(void)
{
	return locked;
}

/* The last quarter is for the keys that are being decoded, and for the work of signing. */
bool vault_has_room(void)
{
	return CRYPTO_secure_used() < SECURE_HEAP / 4 * 3;
}

/* In counter mode, encrypting and decrypting are the same. No two keys have one number. */
bool vault_crypt(const struct file *file, uint32_t number, struct file *ret, struct error *error)
{
	AUTO(EVP_CIPHER_CTX) cipher = EVP_CIPHER_CTX_new();
	uint8_t counter[16] = { 0 };
	int size;

	memcpy(counter, &number, sizeof number);
	*ret = (struct file){ "a key", calloc(1, file->size + 1), file->size };
	if (!cipher || !ret->data ||
	    !EVP_EncryptInit_ex(cipher, EVP_aes_256_ctr(), NULL, secret, counter) ||
	    !EVP_EncryptUpdate(cipher, (uint8_t *)ret->data, &size, (const uint8_t *)file->data,
	                       (int)file->size))
		return fail_memory(error);
	return true;
}
