/* The configuration: a main file, and after a form feed a drop-in. */
#include "fuzz.h"

#include "decorator/pki/suites.h"

#include <string.h>

const char *__lsan_default_suppressions(void);

/* libconfig 1.5 loses a string that it meets where its grammar has none. */
const char *__lsan_default_suppressions(void)
{
	return "leak:strbuf_append\nleak:libconfig_yylex";
}

void fuzz_prepare(void)
{
}

static bool add(struct config *config, struct message text, bool drop_in, struct error *error)
{
	AUTO_FILE file = file_of(text);

	return config_add(config, file.path, file.data, file.size, drop_in, error);
}

static void consult(const struct config *config, const char *host)
{
	struct error error = { 0 };
	const struct stanza *stanza = select_stanza(config, host, &error);
	struct choice choice;

	if (!check_outcome(stanza, &error))
		return;
	/* No text gives a policy that would trust a peer with no vote. */
	require(!verdict(&stanza->quorum, 0, 0));
	for (enum role role = 0; role < ROLE_COUNT; role++)
		for (int named = 0; named < 2; named++)
			check_outcome(select_identities(&stanza->keyring[role],
			                                named ? "shop" : NULL, host, &choice,
			                                &error),
			              &error);
}

bool fuzz_one(struct message input)
{
	const uint8_t *feed = memchr(input.data, '\f', input.size);
	size_t size = feed ? (size_t)(feed - input.data) : input.size;
	AUTO(config_s) config = config_new();
	struct error error = { 0 };

	bool loaded =
		add(config, MESSAGE(input.data, size), false, &error) &&
		(!feed || add(config, MESSAGE(feed + 1, input.size - size - 1), true, &error)) &&
		config_finish(config, &error) && suites_check(&config->top, &error);
	if (!check_outcome(loaded, &error))
		return false;
	for (size_t i = 0; i < config->stanza_count; i++)
		check_outcome(suites_check(&config->stanzas[i], &error), &error);
	consult(config, NULL);
	consult(config, "a.test");
	consult(config, "www.shop.test");
	return true;
}
