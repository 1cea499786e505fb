#include "decorator/worker/verify/tlsa.h"

#include "decorator/rpc/lookups.h"
#include "decorator/worker/base/ask.h"
#include "decorator/worker/base/cache.h"
#include "decorator/worker/base/events.h"
#include "decorator/worker/base/task.h"

#include <string.h>
#include <sys/socket.h>

#define LOOKUP_MS 5000
#define TTL_MAX 3600

/* A handshake that is waiting for an answer. It lies on that task's stack. */
struct waiter {
	LIST_ENTRY(waiter) link;
	struct task *task;
	struct lookup lookup;
	bool asked;
	struct tlsa *answer;  /* NULL until it has come */
	struct error failure; /* OK unless the resolver has failed */
};

/* An answer holds only under the settings that the resolver had. */
struct tlsa_key {
	struct digest settings;
	struct tlsa_name name;
};

static LIST_HEAD(, waiter) waiters;
static int resolver = -1;
static struct digest settings_in_use;
static bool resolver_requested; /* One waiter is asking the keeper, for all of them. */

void tlsa_release(struct tlsa *tlsa)
{
	if (!tlsa || --tlsa->references > 0)
		return;
	SSL_free(tlsa->records);
	free(tlsa);
}

static void release_cached(void *tlsa)
{
	tlsa_release(tlsa);
}

DEFINE_CACHE(tlsa_cache, MEGABYTES(16), release_cached);

static struct tlsa *share(struct tlsa *tlsa)
{
	tlsa->references++;
	return tlsa;
}

/* Without a reference name, OpenSSL leaves the name to us. */
static SSL *record_holder_new(void)
{
	static SSL_CTX *context;

	if (!context)
		context = SSL_CTX_new(TLS_client_method());
	if (!context || SSL_CTX_dane_enable(context) <= 0)
		return NULL;
	AUTO(SSL) holder = SSL_new(context);
	if (!holder || SSL_dane_enable(holder, NULL) <= 0)
		return NULL;
	return TAKE(holder);
}

static bool add_records(struct tlsa *tlsa, struct message untrusted)
{
	enum { USAGE, SELECTOR, MATCHING_TYPE, DATA }; /* where each field of a record is */
	enum { USAGE_PKIX_TA, USAGE_PKIX_EE };
	bool any_usable = false;

	if (untrusted.size == 0)
		return true;
	AUTO(SSL) holder = record_holder_new();
	if (!holder)
		return false;
	while (!message_done(&untrusted)) {
		struct message record = get_bytes(&untrusted);
		const uint8_t *field = record.data;

		if (record.bad)
			return false;
		if (record.size <= DATA)
			continue;
		int added =
			SSL_dane_tlsa_add(holder, field[USAGE], field[SELECTOR],
		                          field[MATCHING_TYPE], field + DATA, record.size - DATA);
		if (added < 0)
			return false;
		if (added == 0)
			continue;
		any_usable = true;
		if (field[USAGE] == USAGE_PKIX_TA || field[USAGE] == USAGE_PKIX_EE)
			tlsa->needs_anchors = true;
	}
	if (any_usable)
		tlsa->records = TAKE(holder);
	return true;
}

static bool is_same_lookup(struct lookup a, struct lookup b)
{
	return a.port == b.port && strcmp(a.host, b.host) == 0;
}

static bool take_answer(struct message *untrusted, struct error *error)
{
	struct lookup_answer answer;
	struct waiter *waiter;
	struct host base;

	if (!get_success(untrusted, error))
		return false;
	code_lookup_answer(DECODER(untrusted), &answer);
	if (!message_done(untrusted) || !host_parse(answer.base, &base, error))
		return fail(error, TLSSEP_STATUS_LOST, "the resolver sent a malformed answer");

	int64_t ttl = MIN(answer.ttl, TTL_MAX);
	struct tlsa *tlsa = calloc(1, sizeof *tlsa);
	if (!tlsa)
		return fail_memory(error);
	*tlsa = (struct tlsa){ .references = 1, .expires = time(NULL) + ttl, .base = base };
	if (answer.fault)
		fail_untrusted(&tlsa->fault, "%s", answer.fault);
	else if (!add_records(tlsa, answer.records))
		fail_untrusted(&tlsa->fault, "the records cannot be read");

	LIST_FOREACH(waiter, &waiters, link)
	{
		if (!waiter->answer && is_same_lookup(waiter->lookup, answer.asked)) {
			waiter->answer = share(tlsa);
			task_wake(waiter->task);
		}
	}
	struct tlsa_key key = { settings_in_use,
		                tlsa_name_of(answer.asked.host, answer.asked.port) };
	return cache_put(&tlsa_cache, KEY_OF(key), tlsa, 8192 + untrusted->size,
	                 deadline_in(ttl * 1000), error);
}

/* What the socket does not take now is sent at its next event. */
static void send_queries(void)
{
	struct waiter *waiter;

	LIST_FOREACH(waiter, &waiters, link)
	{
		uint8_t buffer[2 * TLSSEP_MAX_NAME_SIZE];
		struct message query = MESSAGE(buffer, sizeof buffer);

		if (waiter->asked)
			continue;
		code_lookup(ENCODER(&query), &waiter->lookup);
		if (send(resolver, query.data, query.at, MSG_DONTWAIT | MSG_NOSIGNAL) < 0)
			return;
		waiter->asked = true;
	}
}

static void close_resolver(void)
{
	struct waiter *waiter;

	events_forget(resolver);
	close_fd(&resolver);
	LIST_FOREACH(waiter, &waiters, link)
	{
		waiter->asked = false;
	}
}

/* Given a failure, the waiters give up. Given NULL, the first of them asks for a new resolver. */
static void wake_waiters(const struct error *failure)
{
	struct waiter *waiter;

	LIST_FOREACH(waiter, &waiters, link)
	{
		if (failure)
			waiter->failure = *failure;
		task_wake(waiter->task);
	}
}

static void on_resolver_event(void *unused, uint32_t events)
{
	static uint8_t buffer[LOOKUP_MAX];
	struct error error = { TLSSEP_STATUS_DIED, "the decorator's resolver died" };

	(void)unused, (void)events;
	while (resolver >= 0) {
		struct message untrusted = MESSAGE(buffer, sizeof buffer);
		bool received = message_receive(resolver, &untrusted, NULL, MSG_DONTWAIT);

		if (!received && errno == EAGAIN) {
			send_queries();
			return;
		}
		if (!received || !take_answer(&untrusted, &error)) {
			close_resolver();
			wake_waiters(&error);
		}
	}
}

static bool open_resolver(const struct verification *verification, struct error *error)
{
	static struct watch watch = { .ready = on_resolver_event };

	resolver_requested = true;
	AUTO_CLOSE int socket = ask_resolver(verification->host.name, error);
	resolver_requested = false;
	if (socket < 0)
		return false;
	if (!events_watch(socket, EPOLLIN | EPOLLOUT | EPOLLET, &watch))
		return fail_errno(error, "cannot watch the resolver");
	resolver = take_fd(&socket);
	settings_in_use = verification->trust.dane;
	return true;
}

static bool await_answer(const struct verification *verification, struct waiter *waiter,
                         struct error *error)
{
	static struct tlsa late = {
		.references = 1,
		.fault = { TLSSEP_STATUS_UNTRUSTED, "the look-up timed out" },
	};
	int64_t deadline = deadline_in(LOOKUP_MS);

	while (!waiter->answer) {
		if (waiter->failure.status != TLSSEP_STATUS_OK) {
			*error = waiter->failure;
			return false;
		}
		if (now_ms() >= deadline) {
			waiter->answer = share(&late);
			break;
		}
		if (resolver < 0 && !resolver_requested && !open_resolver(verification, error))
			return false;
		if (resolver >= 0)
			send_queries();
		if (!task_wait(deadline, error))
			return false;
	}
	return true;
}

bool tlsa_look_up(struct verification *verification, struct error *error)
{
	struct lookup lookup = { verification->host.name, verification->server_port };
	struct tlsa_key key = { verification->trust.dane, tlsa_name_of(lookup.host, lookup.port) };
	struct waiter waiter = { .task = task_current(), .lookup = lookup };

	if (!(verification->trust.quorum.methods & METHOD(METHOD_DANE)))
		return true;
	/* Only a host name can have records. */
	if (verification->host.address_size || verification->uri || !key.name.text[0])
		return true;
	if (verification->server_port == 0)
		return fail(error, TLSSEP_STATUS_NAME,
		            "dane needs the server's port, and the socket has none: give it in the "
		            "name");
	struct tlsa *cached = cache_get(&tlsa_cache, KEY_OF(key));
	if (cached) {
		verification->tlsa = share(cached);
		return true;
	}

	if (memcmp(&key.settings, &settings_in_use, sizeof settings_in_use) != 0)
		close_resolver();
	LIST_INSERT_HEAD(&waiters, &waiter, link);
	bool answered = await_answer(verification, &waiter, error);
	LIST_REMOVE(&waiter, link);
	if (resolver < 0 && !resolver_requested)
		wake_waiters(NULL);
	verification->tlsa = waiter.answer;
	return answered;
}
