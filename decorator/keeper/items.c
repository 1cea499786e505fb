#include "decorator/keeper/items.h"

#include "decorator/load/watch.h"

#include <search.h>
#include <string.h>

static int compare_names(const void *first, const void *second)
{
	const struct item *a = first, *b = second;

	return strcmp(a->name, b->name);
}

static struct item *add_item(struct items *items, const char *name)
{
	if (items->count == items->capacity) {
		uint32_t capacity = 2 * items->capacity + 1;
		struct item **grown =
			reallocarray(items->by_number, capacity, sizeof(struct item *));

		if (!grown)
			return NULL;
		items->by_number = grown;
		items->capacity = capacity;
	}
	AUTO_FREE struct item *item = calloc(1, items->item_size + strlen(name) + 1);
	if (!item)
		return NULL;
	item->name = memcpy((char *)item + items->item_size, name, strlen(name) + 1);
	item->number = items->count;
	pthread_mutex_init(&item->lock, NULL);
	if (!tsearch(item, &items->by_name, compare_names))
		return NULL;
	items->by_number[items->count++] = item;
	return TAKE(item);
}

void *items_find(struct items *items, const char *name, bool add)
{
	HOLD(&items->lock);
	struct item **found = tfind(&(struct item){ .name = name }, &items->by_name, compare_names);

	if (found)
		return *found;
	return add ? add_item(items, name) : NULL;
}

void *items_at(struct items *items, uint32_t number)
{
	HOLD(&items->lock);
	return number < items->count ? items->by_number[number] : NULL;
}

bool item_is_due(struct item *item)
{
	if (now_ms() < item->next_look)
		return false;
	item->next_look = deadline_in(LOOK_INTERVAL_MS);
	return true;
}
