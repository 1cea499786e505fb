/* A worker's questions, one in each part, to the real keeper. */
#include "fuzz.h"

#include "decorator/keeper/keys.h"

#include <openssl/core_names.h>
#include <string.h>
#include <sys/socket.h>

static uint8_t secret[32];

void fuzz_prepare(void)
{
	BIGNUM *number = NULL;
	struct error error;

	keeper_prepare();
	AUTO(snapshot_s) policy = state_last();
	/* So the keys have the same numbers for every input. */
	for (enum role role = 0; role < ROLE_COUNT; role++) {
		const struct keyring *keyring = &policy->config->top.keyring[role];
		struct wanted_key wanted = { policy->config, policy->version,
			                     keyring,        keyring->item,
			                     role,           .afresh = false };
		AUTO(key_s) key = keys_load(&wanted, &error);

		require(key && EVP_PKEY_get_bn_param(key->credential.private,
		                                     OSSL_PKEY_PARAM_PRIV_KEY, &number));
	}
	require(BN_bn2binpad(number, secret, sizeof secret) == sizeof secret);
	BN_free(number);
}

static bool ask(struct message question)
{
	static uint8_t buffer[QUESTION_MAX];
	struct message answer = MESSAGE(buffer, sizeof buffer);
	struct error error = { 0 };

	require(send(KEEPER_FD, question.data, question.size, 0) >= 0);
	keeper_answer();
	if (!message_receive(KEEPER_FD, &answer, NULL, 0))
		return false;
	require(!answer.bad && !memmem(answer.data, answer.size, secret, sizeof secret));
	get_u32(&answer); /* the id */
	return check_outcome(get_success(&answer, &error), &error);
}

bool fuzz_one(struct message input)
{
	bool answered = false;

	pass_time(1);
	while (input.at < input.size)
		answered = ask(next_part(&input));
	return answered;
}
