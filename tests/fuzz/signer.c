/* The questions of a caller that does its own TLS, one in each part, to the real keeper. */
#include "fuzz.h"

#include "decorator/keeper/signers.c" /* NOLINT: for answer_signer() */

static int sockets[2];

void fuzz_prepare(void)
{
	keeper_prepare();
	require(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, sockets) == 0);
}

/* An answer holds the fields of its kind, and nothing more. */
static void check_answer(struct message question, struct message answer)
{
	struct key_description description;

	if (get_u32(&question) == SIGNING_OPEN)
		code_key_description(DECODER(&answer), &description);
	else
		require(get_bytes(&answer).size <= TLSSEP_MAX_SIGNATURE_SIZE);
	require(message_done(&answer));
}

static bool ask(struct message question)
{
	static struct workspace workspace;
	static uint8_t buffer[SIGNING_MAX];
	struct message answer = MESSAGE(buffer, sizeof buffer);
	struct error error = { 0 };

	require(send(sockets[0], question.data, question.size, 0) >= 0);
	bool stays_open = answer_signer(sockets[1], &workspace);
	require(message_receive(sockets[0], &answer, NULL, 0) == stays_open);
	if (!stays_open || !check_outcome(get_success(&answer, &error), &error))
		return false;
	check_answer(question, answer);
	return true;
}

bool fuzz_one(struct message input)
{
	bool answered = false;

	pass_time(1);
	loans_expire();
	while (input.at < input.size)
		answered = ask(next_part(&input));
	return answered;
}
