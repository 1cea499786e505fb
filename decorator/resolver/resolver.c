/*
 * TLSA look-ups for one worker, validated by libunbound. Only this process ever loads that library,
 * and it gives up opening files before the first packet.
 */
#include "decorator/resolver/resolver.h"

#include "channel/host.h"
#include "decorator/process/process.h"
#include "decorator/process/sandbox.h"
#include "decorator/rpc/lookups.h"
#include "paths.h"

#if WITH_DANE

#include <arpa/nameser.h>
#include <dlfcn.h>
#include <malloc.h>
#include <poll.h>
#include <pthread.h>
#include <string.h>
#include <unbound.h>

#define LIBRARY "libunbound.so.8"
#define CALL(function) ((__typeof__(function) *)find_or_die(#function))

#define THREAD_STACK ((size_t)2 * 1024 * 1024) /* the least that libunbound takes */

/*
 * One look-up, which takes up to three questions (RFC 7671, 7). The one for the host's address
 * shows whether the host is a signed alias. If so, the target's records come before the host's own.
 */
struct search {
	struct ub_ctx *dns;
	struct host host, base;
	uint32_t port;
	uint32_t ttl; /* the least of all its answers so far */
};

static void *library;
static uint8_t buffer[LOOKUP_MAX];

static void *find_or_die(const char *name)
{
	void *function = NULL;

	if (!library)
		library = dlopen(LIBRARY, RTLD_NOW);
	if (library)
		function = dlsym(library, name);
	if (!function) {
		die_if_memory_is_short("the resolver");
		die(TLSSEP_STATUS_CONFIG, "dane needs %s", dlerror());
	}
	return function;
}

static void check_or_die(int failure, const char *what)
{
	if (!failure)
		return;
	die_if_memory_is_short("the resolver");
	die(TLSSEP_STATUS_CONFIG, "dane cannot use %s: %s", what, CALL(ub_strerror)(failure));
}

/*
 * libunbound starts its thread at the first look-up. If it cannot, it still reports success and
 * never answers. The only sign is the errno of the call that failed.
 */
static void check_thread_or_die(void)
{
	static bool checked;

	if (!checked && (errno == EAGAIN || errno == ENOMEM))
		die_fork("the resolver cannot start its thread");
	checked = true;
}

/* By default libunbound's thread would reserve 8 MiB for its stack and 64 MiB for a heap. */
static void keep_thread_small(void)
{
	pthread_attr_t attributes;

	mallopt(M_ARENA_MAX, 1);
	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, THREAD_STACK);
	pthread_setattr_default_np(&attributes);
	pthread_attr_destroy(&attributes);
}

static struct ub_ctx *configure_or_die(void)
{
	struct message message = MESSAGE(buffer, sizeof buffer);
	struct ub_ctx *dns = CALL(ub_ctx_create)();
	struct resolver_settings settings;

	if (!dns || !message_receive(CONTEXT_FD, &message, NULL, 0))
		die_errno("cannot start the resolver");
	code_resolver_settings(DECODER(&message), &settings);
	if (!message_done(&message))
		die(TLSSEP_STATUS_LOST, "the resolver's settings are malformed");

	check_or_die(CALL(ub_ctx_async)(dns, true), "a thread");
	if (settings.servers.size == 0)
		check_or_die(CALL(ub_ctx_resolvconf)(dns, NULL), "/etc/resolv.conf");
	while (!message_done(&settings.servers)) {
		const char *server = get_string(&settings.servers);

		if (!server)
			die(TLSSEP_STATUS_LOST, "the resolver's settings are malformed");
		check_or_die(CALL(ub_ctx_set_fwd)(dns, server), server);
	}
	const char *anchors = settings.anchors;
	check_or_die(CALL(ub_ctx_add_ta_file)(dns, anchors), anchors);

	/*
	 * libunbound would answer for these private zones itself, without asking a server. The
	 * first of these calls also makes it read the anchors, so a failure is about that file.
	 */
	check_or_die(CALL(ub_ctx_zone_remove)(dns, "test."), anchors);
	check_or_die(CALL(ub_ctx_zone_remove)(dns, "home.arpa."), anchors);
	return dns;
}

/* Why this result cannot be trusted, or NULL if it can. */
static const char *distrust(int failure, const struct ub_result *result)
{
	if (failure || !result)
		return CALL(ub_strerror)(failure) ?: "the look-up failed";
	if (result->bogus)
		return "the DNSSEC answer is bogus";
	if (result->rcode != ns_r_noerror && result->rcode != ns_r_nxdomain)
		return "the name server failed to answer";
	return NULL;
}

/* Sends the answer, and frees the search. proved is NULL if there are no records. */
static void finish(struct search *search, const char *fault, const struct ub_result *proved)
{
	static uint8_t record_bytes[LOOKUP_MAX];
	struct message records = MESSAGE(record_bytes, sizeof record_bytes);
	struct message reply = MESSAGE(buffer, sizeof buffer);

	for (size_t i = 0; proved && proved->data[i]; i++)
		put_bytes(&records, proved->data[i], (size_t)proved->len[i]);
	if (records.bad)
		fault = "there are too many records";
	if (fault)
		die_if_memory_is_short("the resolver");

	struct lookup_answer answer = {
		.asked = { search->host.name, search->port },
		.base = search->base.name,
		.ttl = fault ? 0 : search->ttl,
		.fault = fault,
		.records = message_since(&records, 0),
	};
	put_u32(&reply, TLSSEP_STATUS_OK);
	code_lookup_answer(ENCODER(&reply), &answer);
	if (!message_send(CONTEXT_FD, &reply, NULL, 0))
		_exit(0);
	free(search);
}

static void ask(struct search *search, const char *name, int type, ub_callback_type callback)
{
	errno = 0;
	int failure =
		CALL(ub_resolve_async)(search->dns, name, type, ns_c_in, search, callback, NULL);
	if (failure)
		finish(search, distrust(failure, NULL), NULL);
	else
		check_thread_or_die();
}

/* Whether the search may go on. If not, it has been finished. */
static bool take_result(struct search *search, int failure, const struct ub_result *result)
{
	const char *fault = distrust(failure, result);

	if (fault) {
		finish(search, fault, NULL);
		return false;
	}
	search->ttl = MIN(search->ttl, (uint32_t)result->ttl);
	return true;
}

typedef struct ub_result result_t;

static void result_free(result_t *result)
{
	CALL(ub_resolve_free)(result);
}

DEFINE_AUTO(result_t, result_free)

static void on_records(void *pointer, int failure, struct ub_result *given)
{
	AUTO(result_t) result = given;
	struct search *search = pointer;

	if (!take_result(search, failure, result))
		return;
	if (result->secure && result->havedata) {
		finish(search, NULL, result);
	} else if (strcmp(search->base.name, search->host.name) != 0) {
		search->base = search->host;
		ask(search, tlsa_name_of(search->base.name, search->port).text, ns_t_tlsa,
		    on_records);
	} else {
		finish(search, NULL, NULL);
	}
}

static bool read_target(const struct ub_result *result, uint32_t port, struct host *ret)
{
	struct error ignored;

	if (!result->secure || !result->canonname || !host_parse(result->canonname, ret, &ignored))
		return false;
	return ret->address_size == 0 && ret->port == 0 && tlsa_name_of(ret->name, port).text[0];
}

static void on_address(void *pointer, int failure, struct ub_result *given)
{
	AUTO(result_t) result = given;
	struct search *search = pointer;
	struct host target;

	if (!take_result(search, failure, result))
		return;
	if (read_target(result, search->port, &target))
		search->base = target;
	ask(search, tlsa_name_of(search->base.name, search->port).text, ns_t_tlsa, on_records);
}

/* A hostile worker gains the TLSA records of any host, and the target of its alias. */
static void look_up_or_die(struct ub_ctx *dns)
{
	struct message untrusted = MESSAGE(buffer, sizeof buffer);
	struct lookup lookup;
	struct error ignored;
	struct host host;

	if (!message_receive(CONTEXT_FD, &untrusted, NULL, 0))
		_exit(0);
	code_lookup(DECODER(&untrusted), &lookup);
	if (!message_done(&untrusted) || !host_parse(lookup.host, &host, &ignored))
		die(TLSSEP_STATUS_LOST, "the look-up is malformed");

	struct search *search = malloc(sizeof *search);
	if (!search)
		die_errno("cannot look up a name");
	*search = (struct search){ dns, host, host, lookup.port, UINT32_MAX };
	ask(search, host.name, ns_t_a, on_address);
}

void resolver_run(void)
{
	struct ub_ctx *dns = configure_or_die();
	struct pollfd watch[] = { { CONTEXT_FD, POLLIN, 0 }, { CALL(ub_fd)(dns), POLLIN, 0 } };

	keep_thread_small();
	enter_sandbox_or_die(SANDBOX_RESOLVER);
	while (TEMP_FAILURE_RETRY(poll(watch, COUNT(watch), -1)) > 0) {
		if (watch[1].revents)
			check_or_die(CALL(ub_process)(dns), "its thread");
		if (watch[0].revents)
			look_up_or_die(dns);
	}
	die_errno("the resolver cannot wait for events");
}

#else

void resolver_run(void)
{
	die(TLSSEP_STATUS_CONFIG, "this decorator was built without dane");
}

#endif
