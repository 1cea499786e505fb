#include "decorator/worker/verify/tlsa.h"

#include "decorator/worker/base/ask.h"
#include "decorator/worker/base/cache.h"
#include "decorator/worker/base/events.h"
#include "decorator/worker/base/task.h"

#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#define LOOKUP_MS 5000
#define TTL_MAX 3600
#define DNS_NAME_MAX 253

/* A handshake that is waiting for an answer. It lies on that task's stack. */
struct waiter {
	LIST_ENTRY(waiter) link;
	struct task *task;
	struct tlsa_query query;
	bool asked;
	struct tlsa *answer;  /* NULL until it has come */
	struct error failure; /* OK unless the resolver has failed */
};

/* An answer holds only under the settings that the resolver had. */
struct tlsa_key {
	struct digest settings;
	struct tlsa_query query;
};

static LIST_HEAD(, waiter) waiters;
static int resolver = -1;
static struct digest resolver_settings;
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

struct tlsa_query tlsa_query_of(const struct verification *verification)
{
	struct tlsa_query query = { "" };

	(void)snprintf(query.name, sizeof query.name, "_%u._tcp.%s", verification->server_port,
	               verification->host.name);
	return query;
}

/* Without a reference name, OpenSSL leaves the name to us. */
static bool add_records(struct tlsa *tlsa, struct message *untrusted)
{
	static SSL_CTX *holder;
	bool usable = false;

	if (message_done(untrusted))
		return true;
	holder = holder ?: SSL_CTX_new(TLS_client_method());
	AUTO(SSL) records = holder && SSL_CTX_dane_enable(holder) > 0 ? SSL_new(holder) : NULL;
	if (!records || SSL_dane_enable(records, NULL) <= 0)
		return false;
	while (!message_done(untrusted)) {
		struct message record = get_bytes(untrusted);
		int added = record.size <= 3 ? 0
		                             : SSL_dane_tlsa_add(records, record.data[0],
		                                                 record.data[1], record.data[2],
		                                                 record.data + 3, record.size - 3);

		if (record.bad || added < 0)
			return false;
		usable |= added > 0;
		tlsa->needs_anchors |= added > 0 && record.data[0] < 2;
	}
	tlsa->records = usable ? TAKE(records) : NULL;
	return true;
}

static bool take_answer(struct message *untrusted, struct error *error)
{
	struct tlsa_key key = { .settings = resolver_settings };
	struct waiter *waiter;

	if (!get_success(untrusted, error))
		return false;
	OPENSSL_strlcpy(key.query.name, get_string(untrusted) ?: "", sizeof key.query.name);
	int64_t ttl = MIN(get_u32(untrusted), TTL_MAX);
	const char *fault = get_string(untrusted);
	struct tlsa *tlsa = calloc(1, sizeof *tlsa);

	if (!tlsa)
		return fail_memory(error);
	*tlsa = (struct tlsa){ .references = 1, .expires = time(NULL) + ttl };
	if (fault || !add_records(tlsa, untrusted))
		fail_untrusted(&tlsa->fault, "%s", fault ?: "the records cannot be read");

	LIST_FOREACH(waiter, &waiters, link)
	{
		if (!waiter->answer && strcmp(waiter->query.name, key.query.name) == 0) {
			waiter->answer = share(tlsa);
			task_wake(waiter->task);
		}
	}
	return cache_put(&tlsa_cache, KEY_OF(key), tlsa, 8192 + untrusted->size,
	                 deadline_in(ttl * 1000), error);
}

/* What the socket does not take now is sent at its next event. */
static void send_queries(void)
{
	struct waiter *waiter;

	LIST_FOREACH(waiter, &waiters, link)
	{
		uint8_t buffer[2 * sizeof waiter->query];
		struct message query = MESSAGE(buffer, sizeof buffer);

		if (waiter->asked)
			continue;
		put_string(&query, waiter->query.name);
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

/* With a failure, they give up. Without one, the first of them asks for a resolver. */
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
	resolver_settings = verification->trust.dane;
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
	struct tlsa_key key = { verification->trust.dane, tlsa_query_of(verification) };
	struct waiter waiter = { .task = task_current(), .query = key.query };

	if (!(verification->trust.quorum.methods & METHOD(METHOD_DANE)) ||
	    verification->host.address_size || strlen(key.query.name) > DNS_NAME_MAX)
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

	if (memcmp(&key.settings, &resolver_settings, sizeof resolver_settings) != 0)
		close_resolver();
	LIST_INSERT_HEAD(&waiters, &waiter, link);
	bool answered = await_answer(verification, &waiter, error);
	LIST_REMOVE(&waiter, link);
	if (resolver < 0 && !resolver_requested)
		wake_waiters(NULL);
	verification->tlsa = waiter.answer;
	return answered;
}
