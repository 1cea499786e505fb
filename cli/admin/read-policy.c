#include "cli/admin/read-policy.h"

#include <string.h>

void texts_clear(struct texts *texts)
{
	text_free(texts->main);
	for (size_t i = 0; i < texts->drop_in_count; i++)
		text_free(texts->drop_ins[i]);
	free(texts->drop_ins);
	free(texts->last_fault);
}

static struct text *candidate_text(const struct file *candidate)
{
	struct text *text = text_new(candidate->path);
	char *copy = malloc(candidate->size + 1);

	if (!text || !copy)
		exit((int)refuse(EXIT_OTHER, "out of memory"));
	memcpy(copy, candidate->data, candidate->size + 1);
	text->in_force = (struct file){ text->path, copy, candidate->size };
	text->is_candidate = true;
	return text;
}

struct config *policy_read(const struct caller *caller, const struct file *main_file,
                           const struct file *drop_in, struct error *error)
{
	AUTO_TEXTS texts = { .caller = caller };
	bool changed;

	if (main_file)
		texts.main = candidate_text(main_file);
	if (drop_in) {
		texts.drop_ins = malloc(sizeof(struct text *));
		if (!texts.drop_ins) {
			fail_memory(error);
			return NULL;
		}
		texts.drop_ins[texts.drop_in_count++] = candidate_text(drop_in);
	}
	if (!texts_look(&texts, &changed, error))
		return NULL;
	return policy_build(&texts, NULL, &(bool){ false }, error);
}
