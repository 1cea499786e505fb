/*
 * What the keeper tells a worker. The first byte chooses a question, which two tasks then ask. Each
 * part has a byte that says whether a descriptor comes along, and one message from the keeper.
 */
#include "fuzz.h"

/* A worker never recovers from the loss of its keeper, so each input has to reset this module. */
#include "decorator/worker/base/keeper_link.c" /* NOLINT(bugprone-suspicious-include) */

#include "decorator/worker/base/ask.h"

#include <fcntl.h>

#define MESSAGES_MAX 16
#define SMALL_BUFFER 16384

/* In place of the one question that has no answer: a signature that the socket cannot carry. */
#define ASK_TOO_MUCH ASK_LOG

struct asker {
	struct task task;
	bool answered;
};

static enum question chosen;
static int keeper;
static volatile uint8_t sink;

void fuzz_prepare(void)
{
	int pair[2];

	require(dup2(STDERR_FILENO, CONTEXT_FD) >= 0 && dup2(STDERR_FILENO, KEEPER_FD) >= 0);
	require(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, pair) == 0);
	move_fd_or_die(pair[0], KEEPER_FD);
	keeper = pair[1];
	require(setsockopt(KEEPER_FD, SOL_SOCKET, SO_SNDBUF, &(int){ SMALL_BUFFER }, sizeof(int)) ==
	        0);
	require(events_start());
}

/* Reads every byte of a view, so that a sanitizer sees one that leaves its answer. */
static void touch(struct message view)
{
	for (size_t i = 0; i < view.size; i++)
		sink = view.data[i];
}

static bool ask_for_rule(struct error *error)
{
	struct rule rule;
	AUTO(answer_t) answer = ask_rule("a.test", &rule, error);

	if (!answer)
		return false;
	touch(MESSAGE(rule.place.file, strlen(rule.place.file)));
	touch(rule.trust.ca_sources);
	touch(rule.trust.crl_sources);
	touch(rule.trust.pins);
	touch(rule.trust.narrowing.ciphers);
	touch(rule.trust.narrowing.groups);
	return true;
}

static bool ask_for_identities(struct error *error)
{
	struct identities_question question = { .role = ROLE_SERVER, .host = "a.test" };
	struct identities_answer identities;
	AUTO(answer_t) answer = ask_identities(question, &identities, error);

	if (!answer)
		return false;
	require(identities.count <= IDENTITIES_MAX);
	for (uint32_t i = 0; i < identities.count; i++) {
		touch(identities.item[i].chain);
		touch(identities.item[i].staple);
	}
	return true;
}

static bool ask_for_anchors(struct error *error)
{
	struct anchors_answer anchors;
	AUTO(answer_t) answer = ask_anchors((struct anchors_question){ 0 }, &anchors, error);

	if (answer)
		touch(anchors.certificates);
	return answer != NULL;
}

static bool ask_for_crls(struct error *error)
{
	struct crls_answer source;
	AUTO(answer_t) answer = ask_crls(0, &source, error);

	return answer != NULL;
}

static bool ask_for_signature(size_t size, struct error *error)
{
	static uint8_t bytes[QUESTION_MAX];
	struct sign_question question = { .message = MESSAGE(bytes, size) };
	struct sign_answer signature;
	AUTO(answer_t) answer = ask_sign(question, true, &signature, error);

	if (answer)
		touch(signature.signature);
	return answer != NULL;
}

static bool ask_for_resolver(struct error *error)
{
	AUTO_CLOSE int resolver = ask_resolver("a.test", error);

	return resolver >= 0;
}

static bool ask(struct error *error)
{
	switch (chosen) {
	case ASK_RULE:
		return ask_for_rule(error);
	case ASK_ANCHORS:
		return ask_for_anchors(error);
	case ASK_CRLS:
		return ask_for_crls(error);
	case ASK_IDENTITIES:
		return ask_for_identities(error);
	case ASK_SIGN:
		return ask_for_signature(100, error);
	case ASK_TOO_MUCH:
		return ask_for_signature(QUESTION_MAX / 2, error);
	case ASK_PIN:
		return ask_pin((struct pin_question){ "a.test", 443, NULL }, &(struct pin){ 0 },
		               error);
	default:
		return ask_for_resolver(error);
	}
}

static void work(void *owner)
{
	struct asker *asker = owner;
	struct error error = { .status = TLSSEP_STATUS_OK };

	asker->answered = ask(&error);
	/* A keeper may say AGAIN at any time, though an honest one says it only once. */
	if (error.status != TLSSEP_STATUS_AGAIN)
		check_outcome(asker->answered, &error);
}

static void ignore_waking(void *owner)
{
	(void)owner;
}

static void tell_worker(struct message part)
{
	bool with_descriptor = next_byte(&part) % 2;
	struct message packet = MESSAGE(part.data + part.at, part.size - part.at);
	AUTO_CLOSE int descriptor = open("/dev/null", O_RDONLY);

	packet.at = packet.size;
	require(message_send(keeper, &packet, &descriptor, with_descriptor ? 1 : 0));
	events_collect(0);
	events_dispatch();
	require(!events_collect(0)); /* or the worker would spin */
}

static void discard_packets(int socket)
{
	while (recv(socket, &(char){ 0 }, 1, MSG_DONTWAIT) >= 0)
		continue;
}

static void forget_keeper(void)
{
	lose_keeper(&(struct error){ .status = TLSSEP_STATUS_OK });
	notified = false;
	awaiting_room = false;
	keeper_notice = (struct notice){ .hosts_matter = true };
	discard_packets(KEEPER_FD);
	discard_packets(keeper);
}

bool fuzz_one(struct message input)
{
	uint64_t descriptors = open_descriptors();
	struct asker askers[2];

	require(keeper_link_start());
	chosen = next_byte(&input) % ASK_COUNT;
	for (size_t i = 0; i < COUNT(askers); i++) {
		askers[i] = (struct asker){
			{ .work = work, .woken = ignore_waking, .owner = &askers[i] }, false
		};
		require(task_run(&askers[i].task, &(struct error){ 0 }));
	}
	for (int count = 0; count < MESSAGES_MAX && input.at < input.size; count++) {
		tell_worker(next_part(&input));
		for (size_t i = 0; i < COUNT(askers); i++)
			if (task_unfinished(&askers[i].task))
				require(task_run(&askers[i].task, &(struct error){ 0 }));
	}
	for (size_t i = 0; i < COUNT(askers); i++)
		task_cancel(&askers[i].task);
	require(!tasks_unfinished());
	forget_keeper();
	require(open_descriptors() == descriptors);
	return askers[0].answered;
}
