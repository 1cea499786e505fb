#include "decorator/worker/base/cache.h"

#include <search.h>
#include <string.h>

struct cache_entry {
	struct span key; /* comes first, so that an entry can be compared with a bare key */
	TAILQ_ENTRY(cache_entry) by_use;
	void *value;
	size_t cost;
	int64_t deadline;
	uint8_t key_bytes[];
};

static int compare_keys(const void *first, const void *second)
{
	const struct span *a = first, *b = second;

	if (a->size != b->size)
		return a->size < b->size ? -1 : 1;
	return memcmp(a->data, b->data, a->size);
}

static struct cache_entry *find(struct cache *cache, struct span key)
{
	struct cache_entry **found = tfind(&key, &cache->tree, compare_keys);

	return found ? *found : NULL;
}

static void forget(struct cache *cache, struct cache_entry *entry)
{
	tdelete(entry, &cache->tree, compare_keys);
	TAILQ_REMOVE(&cache->by_use, entry, by_use);
	cache->cost -= entry->cost;
	cache->release(entry->value);
	free(entry);
}

void *cache_get(struct cache *cache, struct span key)
{
	struct cache_entry *entry = find(cache, key);

	if (!entry)
		return NULL;
	if (entry->deadline != NEVER && now_ms() >= entry->deadline) {
		forget(cache, entry);
		return NULL;
	}
	TAILQ_REMOVE(&cache->by_use, entry, by_use);
	TAILQ_INSERT_TAIL(&cache->by_use, entry, by_use);
	return entry->value;
}

bool cache_put(struct cache *cache, struct span key, void *value, size_t cost, int64_t deadline,
               struct error *error)
{
	struct cache_entry *old = find(cache, key);
	size_t size = sizeof(struct cache_entry) + key.size;

	if (old)
		forget(cache, old);
	while (!TAILQ_EMPTY(&cache->by_use) && cache->cost + size + cost > cache->budget)
		forget(cache, TAILQ_FIRST(&cache->by_use));

	struct cache_entry *entry = malloc(size);
	if (entry) {
		*entry = (struct cache_entry){
			.key = { entry->key_bytes, key.size },
			.value = value,
			.cost = size + cost,
			.deadline = deadline,
		};
		memcpy(entry->key_bytes, key.data, key.size);
	}
	if (!entry || !tsearch(entry, &cache->tree, compare_keys)) {
		free(entry);
		cache->release(value);
		return fail_memory(error);
	}
	TAILQ_INSERT_TAIL(&cache->by_use, entry, by_use);
	cache->cost += entry->cost;
	return true;
}

void cache_clear(struct cache *cache)
{
	while (!TAILQ_EMPTY(&cache->by_use))
		forget(cache, TAILQ_FIRST(&cache->by_use));
}
