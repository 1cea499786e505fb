/* Questions to the keeper, and a cache of its answers and of what we make from them. */
#include "decorator/worker/worker.h"

#include <search.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* With the keeper's half second, a change applies within two. */
#define STATE_MS 1000
/* Peers choose some of the keys: server names and issuers. */
#define CACHE_MAX 16384

struct keeper_state keeper_state;

struct cached {
	struct message key;
	void *value;
	void (*release)(void *);
	int64_t deadline;
	uint8_t key_bytes[];
};

static void *cache;
static size_t cache_count;

static int compare_entries(const void *first, const void *second)
{
	const struct message *a = first, *b = second;

	if (a->at != b->at)
		return a->at < b->at ? -1 : 1;
	return memcmp(a->data, b->data, a->at);
}

static void entry_free(void *node)
{
	struct cached *entry = node;

	entry->release(entry->value);
	free(entry);
}

static struct cached *cache_find(const struct message *key)
{
	struct cached **found = tfind(key, &cache, compare_entries);

	return found ? *found : NULL;
}

void *cache_get(const struct message *key)
{
	struct cached *entry = cache_find(key);

	if (entry && entry->deadline != NEVER && now_ms() >= entry->deadline) {
		tdelete(key, &cache, compare_entries);
		entry_free(TAKE(entry));
		cache_count--;
	}
	return entry ? entry->value : NULL;
}

void cache_charge(size_t bytes)
{
	cache_count += bytes / 1024;
}

void cache_limit(const struct message *key, int64_t deadline)
{
	struct cached *entry = cache_find(key);

	if (entry)
		entry->deadline = MIN(entry->deadline, deadline);
}

bool cache_put(const struct message *key, void *value, void (*release)(void *), struct error *error)
{
	struct cached *entry = malloc(sizeof *entry + key->at);

	if (entry) {
		*entry = (struct cached){ *key, value, release, NEVER };
		entry->key.data = memcpy(entry->key_bytes, key->data, key->at);
		if (tsearch(entry, &cache, compare_entries)) {
			cache_count++;
			return true;
		}
	}
	free(entry);
	release(value);
	return fail_memory(error);
}

const char *ask_host(const char *host)
{
	return keeper_state.hosts_matter ? host : ANY_HOST;
}

bool ask_again(struct error *error)
{
	if (error->status != TLSSEP_STATUS_AGAIN || keeper_state.hosts_matter)
		return false;
	error->status = TLSSEP_STATUS_OK;
	return keeper_state.hosts_matter = true;
}

struct message ask_begin(uint32_t question)
{
	static uint8_t buffer[QUESTION_MAX];
	struct message message = MESSAGE(buffer, sizeof buffer);

	put_u32(&message, question);
	return message;
}

static bool exchange(const struct message *question, struct message *ret, struct fds *ret_fds,
                     struct error *error)
{
	static uint8_t buffer[QUESTION_MAX];

	*ret = MESSAGE(buffer, sizeof buffer);
	if (question->bad)
		return fail(error, TLSSEP_STATUS_LIMIT, "the handshake is too large to be signed");
	if (!message_send(KEEPER_FD, question, NULL, 0) ||
	    !message_receive(KEEPER_FD, ret, ret_fds, 0))
		return fail(error, TLSSEP_STATUS_LOST, "the decorator's keeper is gone");
	return get_success(ret, error);
}

bool ask(const struct message *question, struct message *ret, struct error *error)
{
	return exchange(question, ret, NULL, error);
}

int ask_descriptor(const struct message *question, struct error *error)
{
	AUTO_FDS fds = { .count = 0 };

	if (!exchange(question, &(struct message){ 0 }, &fds, error))
		return -1;
	if (fds.count == 1)
		return take_fd(&fds.fd[0]);
	error_set(error, TLSSEP_STATUS_LIMIT, "the decorator has no descriptor left");
	return -1;
}

bool ask_cached(const struct message *question, struct message *ret, struct error *error)
{
	struct message *kept = cache_get(question);

	if (kept) {
		*ret = *kept;
		return true;
	}
	if (!ask(question, ret, error))
		return false;
	kept = malloc(sizeof *kept + ret->size);
	if (!kept)
		return fail_memory(error);
	*kept = *ret;
	kept->data = memcpy(kept + 1, ret->data, ret->size);
	*ret = *kept;
	return cache_put(question, kept, free, error);
}

bool ask_state(struct error *error)
{
	static int64_t next;
	uint64_t generation = keeper_state.generation;

	if (now_ms() >= next) {
		struct message question = ask_begin(ASK_STATE), answer;

		if (!ask(&question, &answer, error))
			return false;
		next = now_ms() + STATE_MS;
		keeper_state.generation = get_u64(&answer);
		keeper_state.mode = (tlssep_mode_t)get_u32(&answer);
		get_raw(&answer, keeper_state.ticket_keys, sizeof keeper_state.ticket_keys);
		keeper_state.hosts_matter = get_u32(&answer);
	}
	if (generation != keeper_state.generation || cache_count > CACHE_MAX) {
		tdestroy(TAKE(cache), entry_free);
		cache_count = 0;
	}
	return true;
}

void ask_log(int priority, const char *format, ...)
{
	struct message line = ask_begin(ASK_LOG);
	char text[sizeof(struct error)];
	va_list arguments;

	va_start(arguments, format);
	(void)vsnprintf(text, sizeof text, format, arguments);
	va_end(arguments);
	put_u32(&line, (uint32_t)priority);
	put_string(&line, text);
	(void)!message_send(KEEPER_FD, &line, NULL, 0);
}
