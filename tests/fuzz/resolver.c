/*
 * The keeper's settings for a resolver, and then pairs of parts: a worker's look-up, and what DNS
 * says of it. This file stands in for libunbound, so that no input makes a packet.
 */
#include "fuzz.h"

#include "decorator/resolver/resolver.c" /* NOLINT(bugprone-suspicious-include) */

#include <sys/socket.h>

#define RECORDS_MAX 8

enum { SECURE = 1, HAS_DATA = 2, BOGUS = 4, FAILS = 8, ALIAS = 16 };

static int worker;
static struct message outcome; /* the flags above, the rcode, and a part for each record */
static bool proved;

static int read_text(struct ub_ctx *dns, const char *text)
{
	require(dns && text);
	return strlen(text) > PATH_MAX;
}

struct ub_ctx *ub_ctx_create(void)
{
	return (struct ub_ctx *)&outcome;
}

int ub_ctx_async(struct ub_ctx *dns, int threaded)
{
	return !dns || !threaded;
}

int ub_ctx_resolvconf(struct ub_ctx *dns, const char *path)
{
	return read_text(dns, path ?: "");
}

int ub_ctx_set_fwd(struct ub_ctx *dns, const char *server)
{
	return read_text(dns, server);
}

int ub_ctx_add_ta_file(struct ub_ctx *dns, const char *path)
{
	return read_text(dns, path);
}

int ub_ctx_zone_remove(struct ub_ctx *dns, const char *zone)
{
	return read_text(dns, zone);
}

const char *ub_strerror(int failure)
{
	return failure ? "a failure" : NULL;
}

void ub_resolve_free(struct ub_result *result)
{
	(void)result;
}

int ub_resolve_async(struct ub_ctx *dns, const char *name, int type, int class, void *argument,
                     ub_callback_type callback, int *ret_id)
{
	struct message said = outcome; /* DNS says the same to each question of a look-up. */
	char *records[RECORDS_MAX + 1] = { NULL };
	int sizes[RECORDS_MAX], flags = next_byte(&said);
	struct ub_result result = {
		.data = records,
		.len = sizes,
		.rcode = next_byte(&said),
		.canonname = flags & ALIAS ? "Target.test." : NULL,
		.secure = flags & SECURE,
		.havedata = flags & HAS_DATA,
		.bogus = flags & BOGUS,
	};

	require(read_text(dns, name) == 0 && class == ns_c_in && !ret_id);
	require(type == ns_t_a || type == ns_t_tlsa);
	for (size_t i = 0; i < RECORDS_MAX && said.at < said.size; i++) {
		struct message record = next_part(&said);

		records[i] = (char *)record.data;
		sizes[i] = (int)record.size;
	}
	proved = (flags & (SECURE | BOGUS | FAILS)) == SECURE;
	if (!(flags & FAILS))
		callback(argument, 0, &result);
	return flags & FAILS;
}

void fuzz_prepare(void)
{
	library = dlopen(NULL, RTLD_NOW);
	worker = new_context_socket();
}

static void configure(void)
{
	configure_or_die();
}

static void look_up(void)
{
	look_up_or_die(ub_ctx_create());
}

/* An empty packet would be the worker's leaving, and so ours. */
static bool serve(struct message packet, void (*function)(void))
{
	return packet.size > 0 && send(worker, packet.data, packet.size, 0) > 0 &&
	       survives(function);
}

/* Each look-up has one answer, with records only if DNSSEC has proved them. */
static void check_answer(void)
{
	static uint8_t bytes[LOOKUP_MAX];
	struct message reply = MESSAGE(bytes, sizeof bytes);
	struct lookup_answer answer;

	require(message_receive(worker, &reply, NULL, 0));
	require(get_u32(&reply) == TLSSEP_STATUS_OK);
	code_lookup_answer(DECODER(&reply), &answer);
	require(answer.records.size == 0 || (proved && !answer.fault));
	require(message_done(&reply) && recv(worker, bytes, 1, 0) < 0);
}

bool fuzz_one(struct message input)
{
	if (!serve(next_part(&input), configure))
		return false;
	while (input.at < input.size) {
		struct message packet = next_part(&input);

		outcome = next_part(&input);
		if (!serve(packet, look_up))
			return false;
		check_answer();
	}
	return true;
}
