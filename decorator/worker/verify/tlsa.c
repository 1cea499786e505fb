/* DANE: waiting for TLSA records from the resolver, and matching a chain against them. */
#include "decorator/worker/verify/trial.h"

#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>

#define LOOKUP_MS 5000
#define TTL_MAX 3600
#define USAGE_DANE_EE 3

/* One answer, which the cache and any number of handshakes share. */
struct tlsa {
	unsigned references;
	int64_t expires;
	SSL *records; /* NULL if none is usable. OpenSSL keeps them only in an SSL. */
	bool needs_anchors;
	struct error fault; /* OK unless the answer cannot be trusted */
};

struct query {
	char name[sizeof "_65535._tcp." + TLSSEP_MAX_NAME_SIZE];
};

static LIST_HEAD(, connection) waiting;
static int resolver = -1;
static uint64_t resolver_generation;

static void tlsa_release(void *pointer)
{
	struct tlsa *tlsa = pointer;

	if (!tlsa || --tlsa->references > 0)
		return;
	SSL_free(tlsa->records);
	free(tlsa);
}

static struct query query_of(const struct handshake *handshake)
{
	struct query query;

	(void)snprintf(query.name, sizeof query.name, "_%u._tcp.%s", handshake->server_port,
	               handshake->host.name);
	return query;
}

static struct message cache_key(const char *name)
{
	struct message key = ask_begin(CACHED_TLSA);

	put_string(&key, name);
	return key;
}

bool tlsa_pending(void)
{
	return !LIST_EMPTY(&waiting);
}

void tlsa_forget(struct connection *connection)
{
	struct handshake *handshake = connection->handshake;

	if (handshake->awaiting)
		LIST_REMOVE(connection, handshake->waiting);
	handshake->awaiting = false;
	tlsa_release(TAKE(handshake->tlsa));
}

static void settle(struct connection *connection, struct tlsa *tlsa)
{
	tlsa_forget(connection);
	connection->handshake->tlsa = tlsa;
	tlsa->references++;
	lane_set_deadline(connection, connection->handshake->deadline);
	lane_schedule(connection);
}

void tlsa_give_up(struct connection *connection)
{
	static struct tlsa late = { .references = 1,
		                    .fault = { TLSSEP_STATUS_UNTRUSTED, "the look-up timed out" } };

	settle(connection, &late);
}

/* What the socket does not take now is sent at its next event. */
static void send_queries(void)
{
	struct connection *connection;

	LIST_FOREACH(connection, &waiting, handshake->waiting)
	{
		struct message query = MESSAGE(&(uint8_t[2 * sizeof(struct query)]){ 0 },
		                               2 * sizeof(struct query));

		if (connection->handshake->asked)
			continue;
		put_string(&query, query_of(connection->handshake).name);
		if (send(resolver, query.data, query.at, MSG_DONTWAIT | MSG_NOSIGNAL) < 0)
			return;
		connection->handshake->asked = true;
	}
}

static void close_resolver(void)
{
	epoll_ctl(lane.epoll, EPOLL_CTL_DEL, resolver, NULL);
	close_fd(&resolver);
}

/* A change of policy may have changed its settings. */
static bool open_resolver(const char *host, struct error *error)
{
	struct connection *each;

	if (resolver >= 0 && resolver_generation == keeper_state.generation)
		return true;
	close_resolver();
	LIST_FOREACH(each, &waiting, handshake->waiting)
	each->handshake->asked = false;

	struct message question = ask_begin(ASK_RESOLVER);
	put_string(&question, host);
	AUTO_CLOSE int socket = ask_descriptor(&question, error);
	if (socket < 0)
		return false;
	if (!lane_watch_resolver(socket))
		return fail_errno(error, "cannot watch the resolver");
	resolver = take_fd(&socket);
	resolver_generation = keeper_state.generation;
	return true;
}

bool tlsa_request(struct connection *connection, struct error *error)
{
	struct handshake *handshake = connection->handshake;
	struct query query = query_of(handshake);

	if (handshake->host.address_size || strlen(query.name) > 253)
		return true;
	if (handshake->server_port == 0)
		return fail(error, TLSSEP_STATUS_NAME,
		            "dane needs the server's port, and the socket has none: give it in the "
		            "name");
	struct message key = cache_key(query.name);
	struct tlsa *cached = cache_get(&key);
	if (cached) {
		settle(connection, cached);
		return true;
	}
	if (!open_resolver(handshake->host.name, error))
		return false;
	handshake->awaiting = true;
	LIST_INSERT_HEAD(&waiting, connection, handshake->waiting);
	lane_set_deadline(connection, MIN(deadline_in(LOOKUP_MS), handshake->deadline));
	send_queries();
	return true;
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
	if (!get_success(untrusted, error))
		return false;
	const char *name = get_string(untrusted) ?: "";
	int64_t ttl = get_u32(untrusted);
	const char *fault = get_string(untrusted);
	struct tlsa *tlsa = calloc(1, sizeof *tlsa);

	if (!tlsa)
		return fail_memory(error);
	ttl = MIN(ttl, TTL_MAX);
	*tlsa = (struct tlsa){ .references = 1, .expires = time(NULL) + ttl };
	if (fault || !add_records(tlsa, untrusted))
		fail_untrusted(&tlsa->fault, "%s", fault ?: "the records cannot be read");

	for (struct connection *each = LIST_FIRST(&waiting), *next; each; each = next) {
		next = LIST_NEXT(each, handshake->waiting);
		if (strcmp(query_of(each->handshake).name, name) == 0)
			settle(each, tlsa);
	}
	struct message key = cache_key(name);
	if (cache_get(&key))
		tlsa_release(tlsa);
	else if (cache_put(&key, tlsa, tlsa_release, error))
		cache_limit(&key, deadline_in(ttl * 1000));
	return true;
}

void tlsa_serve_resolver(void)
{
	static uint8_t buffer[LOOKUP_MAX];
	struct error error = { TLSSEP_STATUS_DIED, "the decorator's resolver died" };

	while (resolver >= 0) {
		struct message untrusted = MESSAGE(buffer, sizeof buffer);
		bool received = message_receive(resolver, &untrusted, NULL, MSG_DONTWAIT);

		if (!received && errno == EAGAIN) {
			send_queries();
			return;
		}
		if (!received || !take_answer(&untrusted, &error))
			close_resolver();
	}
	while (!LIST_EMPTY(&waiting)) {
		lane_schedule(LIST_FIRST(&waiting));
		connection_fail(LIST_FIRST(&waiting), &error);
	}
}

enum vote vote_dane(const struct trial *trial, struct error *reason)
{
	struct handshake *handshake = trial->handshake;
	const struct tlsa *tlsa = handshake->tlsa;
	uint8_t usage;

	if (tlsa && tlsa->fault.status) {
		fail_untrusted(reason, "no trustworthy answer on the TLSA records of %s: %s",
		               query_of(handshake).name, tlsa->fault.text);
		return VOTE_VETO;
	}
	if (tlsa)
		handshake->expires = MIN(handshake->expires, tlsa->expires);
	if (!tlsa || !tlsa->records) {
		fail_untrusted(reason, "%s has no usable TLSA record in a signed zone",
		               trial->subject);
		return VOTE_FAIL;
	}

	AUTO(certificates) anchors = tlsa->needs_anchors ? find_anchors(trial, reason) : NULL;
	AUTO(X509_STORE_CTX)
	path = anchors || !tlsa->needs_anchors ? path_new(trial, anchors, reason) : NULL;
	if (!path)
		return VOTE_VETO;
	X509_STORE_CTX_set0_dane(path, SSL_get0_dane(tlsa->records));
	if (path_check(trial, path, reason) &&
	    SSL_get0_dane_tlsa(tlsa->records, &usage, NULL, NULL, NULL, NULL) >= 0)
		return usage == USAGE_DANE_EE ? VOTE_PASS_ANY_NAME : VOTE_PASS;
	fail_untrusted(reason, "the TLSA records of %s do not match: %s", query_of(handshake).name,
	               reason->text);
	return VOTE_VETO;
}
