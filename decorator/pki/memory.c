#include "decorator/pki/memory.h"

#include <malloc.h>
#include <openssl/crypto.h>
#include <string.h>

static bool wiping;
static _Thread_local bool ran_out;

static void *allocate_block(size_t size, const char *file, int line)
{
	(void)file, (void)line;
	if (size == 0)
		return NULL;
	void *block = malloc(size);
	if (!block)
		ran_out = true;
	return block;
}

static void free_block(void *block, const char *file, int line)
{
	(void)file, (void)line;
	if (block && wiping)
		explicit_bzero(block, malloc_usable_size(block));
	free(block);
}

static void *resize_block(void *block, size_t size, const char *file, int line)
{
	if (size == 0) {
		free_block(block, file, line);
		return NULL;
	}
	if (!wiping)
		return realloc(block, size);

	/* realloc(3) would leave the old bytes behind when it moves a block. */
	void *moved = allocate_block(size, file, line);
	if (moved && block) {
		memcpy(moved, block, MIN(size, malloc_usable_size(block)));
		free_block(block, file, line);
	}
	return moved;
}

bool memory_hook(void)
{
	return CRYPTO_set_mem_functions(allocate_block, resize_block, free_block) == 1;
}

void memory_start_wiping(void)
{
	wiping = true;
}

bool memory_blame(const char *path, struct error *error)
{
	if (ran_out)
		error_set(error, TLSSEP_STATUS_LIMIT, "out of memory or address space for %s",
		          path);
	ran_out = false;
	return false;
}
