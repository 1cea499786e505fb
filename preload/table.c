#include "preload/table.h"

#include "preload/preload.h"

#include <search.h>
#include <string.h>

static int compare_keys(const void *one, const void *other)
{
	return memcmp(one, other, sizeof(uintptr_t));
}

bool table_add(struct table *table, void *entry)
{
	process_lock();
	void *node = tsearch(entry, &table->root, compare_keys);
	process_unlock();
	return node != NULL;
}

void *table_find(struct table *table, uintptr_t key)
{
	process_lock();
	void **node = tfind(&key, &table->root, compare_keys);
	void *entry = node ? *node : NULL;
	process_unlock();
	return entry;
}

void *table_remove(struct table *table, uintptr_t key)
{
	void *entry = table_find(table, key);

	process_lock();
	tdelete(&key, &table->root, compare_keys);
	process_unlock();
	return entry;
}
