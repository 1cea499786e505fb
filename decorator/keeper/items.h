/*
 * What the keeper has loaded from files, by name and by number. Items are never freed. Each has a
 * lock of its own, so a thread that is reading one holds up only those that need the same one.
 */
#ifndef KEEPER_ITEMS_H
#define KEEPER_ITEMS_H

#include "channel/error.h"
#include "decorator/process/lock.h"

/* The first member of a larger struct, whose other members begin as zeros. */
struct item {
	const char *name;
	uint32_t number; /* counts from 0 in its table */

	pthread_mutex_t lock; /* for the rest, and held while the files are read and decoded */
	int64_t next_look;
	struct error fault; /* of the last look, unless its status is OK */
};

/* Its lock is held only to search and to add. */
struct items {
	size_t item_size;
	pthread_mutex_t lock;
	void *by_name;
	struct item **by_number;
	uint32_t count, capacity;
};

#define ITEMS_OF(type) \
	{ \
		.item_size = sizeof(type), .lock = PTHREAD_MUTEX_INITIALIZER \
	}

/* If there is none of that name, adds one if asked to. NULL also if memory has run out. */
void *items_find(struct items *items, const char *name, bool add);

/* NULL past the last. */
void *items_at(struct items *items, uint32_t number);

/* Whether it is time to look at an item's files again. Needs its lock. */
bool item_is_due(struct item *item);

#endif
