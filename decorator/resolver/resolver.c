/*
 * TLSA look-ups for one worker, validated by libunbound. Only this process ever loads that library,
 * and it gives up opening files before the first packet.
 */
#include "decorator/resolver/resolver.h"

#include "decorator/process/process.h"
#include "decorator/process/sandbox.h"
#include "decorator/rpc/questions.h"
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
	struct message settings = MESSAGE(buffer, sizeof buffer);
	struct ub_ctx *dns = CALL(ub_ctx_create)();

	if (!dns || !message_receive(CONTEXT_FD, &settings, NULL, 0))
		die_errno("cannot start the resolver");
	const char *anchors = get_string(&settings);
	struct message servers = get_bytes(&settings);

	check_or_die(CALL(ub_ctx_async)(dns, true), "a thread");
	if (servers.size == 0)
		check_or_die(CALL(ub_ctx_resolvconf)(dns, NULL), "/etc/resolv.conf");
	while (servers.at < servers.size) {
		const char *server = get_string(&servers);

		if (!server)
			break;
		check_or_die(CALL(ub_ctx_set_fwd)(dns, server), server);
	}
	if (!anchors || !message_done(&servers) || !message_done(&settings))
		die(TLSSEP_STATUS_LOST, "the resolver's settings are malformed");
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

static void answer(void *name, int failure, struct ub_result *result)
{
	struct message reply = MESSAGE(buffer, sizeof buffer);
	const char *fault = distrust(failure, result);

	if (fault)
		die_if_memory_is_short("the resolver");
	put_u32(&reply, TLSSEP_STATUS_OK);
	put_string(&reply, name);
	put_u32(&reply, fault ? 0 : (uint32_t)result->ttl);
	put_string(&reply, fault);
	if (!fault && result->secure && result->havedata)
		for (size_t i = 0; result->data[i]; i++)
			put_bytes(&reply, result->data[i], (size_t)result->len[i]);
	if (!message_send(CONTEXT_FD, &reply, NULL, 0))
		_exit(0);
	CALL(ub_resolve_free)(result);
	free(name);
}

/* A hostile worker gains the TLSA records of any name. */
static void look_up_or_die(struct ub_ctx *dns)
{
	struct message untrusted = MESSAGE(buffer, sizeof buffer);

	if (!message_receive(CONTEXT_FD, &untrusted, NULL, 0))
		_exit(0);
	const char *asked = get_string(&untrusted);
	if (!asked || !message_done(&untrusted))
		die(TLSSEP_STATUS_LOST, "the look-up is malformed");
	char *name = strndup(asked, TLSSEP_MAX_NAME_SIZE);
	if (!name)
		die_errno("cannot look up a name");
	errno = 0;
	int failure = CALL(ub_resolve_async)(dns, name, ns_t_tlsa, ns_c_in, name, answer, NULL);
	if (failure)
		answer(name, failure, NULL);
	else
		check_thread_or_die();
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
