#include "decorator/load/policy.h"

#include "decorator/pki/memory.h"
#include "decorator/pki/suites.h"

/* One try to build a policy. If it holds back a file that it had used, another try follows. */
struct attempt {
	struct texts *texts;
	struct config *config;
	bool must_repeat;
	bool in_doubt;
};

/* The main file, and then each drop-in: index runs from 0 to drop_in_count inclusive. */
static struct text *text_at(const struct texts *texts, size_t index)
{
	return index ? texts->drop_ins[index - 1] : texts->main;
}

static struct text *text_of(const struct texts *texts, const struct stanza *stanza)
{
	return stanza->in_drop_in ? texts_find_drop_in(texts, stanza->place.file) : texts->main;
}

static bool uses_latest(const struct text *text)
{
	return text->latest.text.data && !text->held_back;
}

/* Returns false if there is no earlier text to go back to, or the fault is not the file's. */
static bool hold_back(struct attempt *attempt, struct text *text, const struct error *fault)
{
	if (!uses_latest(text) || fault->status != TLSSEP_STATUS_CONFIG)
		return false;
	text->held_back = true;
	attempt->must_repeat = true;
	texts_report(attempt->texts, text, fault);
	return true;
}

static bool add_text(struct attempt *attempt, struct text *text, struct error *error)
{
	const struct file *file = uses_latest(text) ? &text->latest.text : &text->in_force;
	bool drop_in = text != attempt->texts->main;

	if (!file->data)
		return true;
	return config_add(attempt->config, text->path, file->data, file->size, drop_in, error);
}

/* Finds the names in ciphers and key_exchange that OpenSSL does not know. */
static bool check_suites(struct config *config, struct error *error)
{
	if (!suites_check(&config->top, error))
		return memory_blame("the policy", error);
	for (size_t i = 0; i < config->stanza_count; i++) {
		struct stanza *stanza = &config->stanzas[i];
		bool inherited = stanza->ciphers.item == config->top.ciphers.item &&
		                 stanza->key_exchange.item == config->top.key_exchange.item;

		if (inherited || suites_check(stanza, error))
			continue;
		memory_blame("the policy", error);
		if (!stanza->in_drop_in || error->status != TLSSEP_STATUS_CONFIG)
			return false;
		if (!config_mark_faulty(config, stanza, error))
			return false;
	}
	return true;
}

static bool add_texts(struct attempt *attempt, struct error *error)
{
	struct texts *texts = attempt->texts;

	if (!attempt->config)
		return fail_memory(error);
	if (!add_text(attempt, texts->main, error))
		return hold_back(attempt, texts->main, error);
	for (size_t i = 0; i < texts->drop_in_count; i++)
		if (!add_text(attempt, texts->drop_ins[i], error) &&
		    !hold_back(attempt, texts->drop_ins[i], error))
			return false;
	/* These two mark a drop-in's faults in its stanzas, and fail only for the main file's. */
	if (!config_finish(attempt->config, error) || !check_suites(attempt->config, error))
		return hold_back(attempt, texts->main, error);
	return true;
}

static bool keep_own_stanzas(struct attempt *attempt, struct program *program, struct error *error)
{
	struct config *config = attempt->config;
	size_t kept = 0;

	for (size_t i = 0; i < config->stanza_count; i++) {
		struct stanza *stanza = &config->stanzas[i];
		enum tristate ours = stanza_selects(stanza, attempt->texts->caller, program, error);

		if (ours == IS_FALSE)
			continue;
		if (ours == IS_UNKNOWN)
			attempt->in_doubt = true;
		if (stanza->fault) {
			struct text *text = text_of(attempt->texts, stanza);

			if (!text->has_faulty_stanza)
				hold_back(attempt, text, stanza->fault);
		} else if (ours == IS_UNKNOWN && !config_mark_faulty(config, stanza, error)) {
			return false;
		}
		config->stanzas[kept++] = *stanza;
	}
	config->stanza_count = kept;
	return true;
}

static void accept_texts(struct texts *texts, const struct config *config)
{
	for (size_t i = 0; i <= texts->drop_in_count; i++) {
		struct text *text = text_at(texts, i);

		if (uses_latest(text))
			text_accept(text);
		text->has_faulty_stanza = false;
	}
	for (size_t i = 0; i < config->stanza_count; i++)
		if (config->stanzas[i].fault)
			text_of(texts, &config->stanzas[i])->has_faulty_stanza = true;
}

struct config *policy_build(struct texts *texts, struct program *program, bool *ret_in_doubt,
                            struct error *error)
{
	/* A change to one file may have mended another, as by taking away a stanza's twin. */
	for (size_t i = 0; i <= texts->drop_in_count; i++)
		text_at(texts, i)->held_back = false;

	for (;;) {
		AUTO(config_s) config = config_new();
		struct attempt attempt = { .texts = texts, .config = config };

		if (!add_texts(&attempt, error))
			return NULL;
		if (program && !attempt.must_repeat && !keep_own_stanzas(&attempt, program, error))
			return NULL;
		if (attempt.must_repeat)
			continue;
		accept_texts(texts, config);
		*ret_in_doubt = attempt.in_doubt;
		return TAKE(config);
	}
}
