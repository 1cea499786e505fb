/*
 * A table from bytes to values, within a budget. Peers choose some of the keys, such as server
 * names and issuers, so the entries that have gone unused for longest make room for new ones.
 */
#ifndef WORKER_BASE_CACHE_H
#define WORKER_BASE_CACHE_H

#include "channel/error.h"
#include "channel/ring.h"

#include <sys/queue.h>

#define MEGABYTES(count) ((size_t)(count)*1024 * 1024)

struct cache {
	size_t budget; /* roughly in bytes */
	void (*release)(void *value);

	size_t cost;
	void *tree;
	TAILQ_HEAD(, cache_entry) by_use; /* the least recently used first */
};

#define DEFINE_CACHE(name, size, release_value) \
	static struct cache name = { \
		.budget = (size), \
		.release = (release_value), \
		.by_use = TAILQ_HEAD_INITIALIZER((name).by_use), \
	}

/* The key for an object whose bytes, padding included, are all set. */
#define KEY_OF(object) ((struct span){ (uint8_t *)&(object), sizeof(object) })

/* Returns the value or NULL. It stays valid until the next change to this cache, or wait. */
void *cache_get(struct cache *cache, struct span key);

/* Takes the value, on failure too, in place of any other. deadline is a now_ms(), or NEVER. */
MUST_CHECK bool cache_put(struct cache *cache, struct span key, void *value, size_t cost,
                          int64_t deadline, struct error *error);

void cache_clear(struct cache *cache);

#endif
