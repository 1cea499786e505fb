/* A caller's greeting, and the stanzas that it selects. The first byte may bind the socket. */
#include "fuzz.h"

#include "decorator/keeper/greeting.h"

#include <string.h>
#include <sys/socket.h>

static int application;
static struct caller caller;
static struct program program;

void fuzz_prepare(void)
{
	caller = *keeper_prepare()->caller;
	application = new_context_socket();
}

static void read_greeting(void)
{
	read_greeting_or_die(&caller, &program);
}

bool fuzz_one(struct message input)
{
	const char *bound = next_byte(&input) & 1 ? "bound" : NULL;
	struct error error = { 0 };

	caller.bound_profile = bound;
	require(send(application, input.data + input.at, input.size - input.at, 0) >= 0);
	if (!survives(read_greeting) ||
	    !check_outcome(state_load(&caller, &program, &error), &error))
		return false;

	AUTO(snapshot_s) policy = state_last();

	/* No greeting gets from a bound socket the stanza of another profile, or of a program. */
	for (size_t i = 0; bound && i < policy->config->stanza_count; i++) {
		const struct stanza *stanza = &policy->config->stanzas[i];

		require(!stanza->path && strcmp(stanza->profile ?: bound, bound) == 0);
	}
	return true;
}
