/* Sets that all threads share. An entry is a structure whose first member, a word, is its key. */
#ifndef PRELOAD_TABLE_H
#define PRELOAD_TABLE_H

#include "channel/util.h"

struct table {
	void *root;
};

/* False if memory runs out. */
MUST_CHECK bool table_add(struct table *table, void *entry);

/* Both give the entry, or NULL. The caller must see to it that no other thread frees it. */
void *table_find(struct table *table, uintptr_t key);
void *table_remove(struct table *table, uintptr_t key);

#endif
