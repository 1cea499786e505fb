/* A caller's greeting, and the stanzas that it selects. The first byte may bind the socket. */
#include "fuzz.h"

#include "decorator/keeper/keeper.c" /* NOLINT(bugprone-suspicious-include) */

static int application;

void fuzz_prepare(void)
{
	keeper_prepare();
	application = new_context_socket();
}

bool fuzz_one(struct message input)
{
	const char *bound = next_byte(&input) & 1 ? "bound" : NULL;
	struct error error = { 0 };

	served.caller.bound_profile = bound;
	require(send(application, input.data + input.at, input.size - input.at, 0) >= 0);
	if (!survives(read_greeting_or_die) || !check_outcome(state_load(&error), &error))
		return false;

	/* No greeting gets from a bound socket the stanza of another profile, or of a program. */
	for (size_t i = 0; bound && i < state_config()->stanza_count; i++) {
		const struct stanza *stanza = &state_config()->stanzas[i];

		require(!stanza->path && strcmp(stanza->profile ?: bound, bound) == 0);
	}
	return true;
}
