/* What tlssep status and the agent read from parties that may lie. The first byte says which. */
#include "fuzz.h"

#include "cli/cli.h"
#include "cli/status/survey.h"
#include "cli/status/words.h"

#include <string.h>

/* The command calls these two only on its way out. */
enum exit_code refuse(enum exit_code code, const char *format, ...)
{
	(void)code;
	fuzz_fail(format, __FILE__, __LINE__);
}

enum exit_code refuse_with(const struct error *error)
{
	fuzz_fail(error->text, __FILE__, __LINE__);
}

void fuzz_prepare(void)
{
}

static void require_one_word(const char *text)
{
	AUTO_FREE char *word = as_word(text);

	require(word[0]);
	for (const char *c = word; *c; c++)
		require(*c > ' ' && *c <= '~');
}

static bool read_request(struct message input)
{
	struct control_request request;

	code_control_request(DECODER(&input), &request);
	if (!message_done(&input))
		return false;
	require(request.control < CONTROL_COUNT && request.keeper.name);
	return true;
}

static bool read_page(struct message input)
{
	struct live_worker worker = { .is_silent = false };

	require(survey_take_page(&worker, 0, input) > 0);
	require(worker.total <= TLSSEP_MAX_CONNECTIONS);
	for (size_t i = 0; i < worker.connection_count; i++) {
		require_one_word(worker.connections[i].address);
		require_one_word(worker.connections[i].peer_name);
	}
	free(worker.connections);
	return !worker.is_silent;
}

static bool read_record(struct message input)
{
	struct stored_counts stored;
	const struct labels_text *labels = &stored.record.labels;

	code_stored_counts(DECODER(&input), &stored);
	require(strlen(labels->program) < sizeof labels->program);
	require(strlen(labels->key) < sizeof labels->key);
	return message_done(&input);
}

bool fuzz_one(struct message input)
{
	switch (next_byte(&input) % 3) {
	case 0:
		return read_request(input);
	case 1:
		return read_page(input);
	default:
		return read_record(input);
	}
}
