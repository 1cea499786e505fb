#include "decorator/load/texts.h"

#include <stdio.h>
#include <string.h>

struct text *text_new(const char *path)
{
	struct text *text = calloc(1, sizeof *text + strlen(path) + 1);

	if (!text)
		return NULL;
	memcpy(text->path, path, strlen(path) + 1);
	text->latest = (struct watched){ .path = text->path, .kind = FILE_POLICY };
	return text;
}

void text_free(struct text *text)
{
	if (!text)
		return;
	file_wipe(&text->latest.text);
	file_wipe(&text->in_force);
	free(text->last_fault);
	free(text);
}

void text_accept(struct text *text)
{
	if (!text->latest.text.data)
		return;
	file_wipe(&text->in_force);
	text->in_force = text->latest.text;
	text->latest.text.data = NULL;
	free(TAKE(text->last_fault));
}

void texts_report(const struct texts *texts, struct text *text, const struct error *fault)
{
	if (is_new_fault(&text->last_fault, fault))
		texts->report(fault);
}

static int compare_with_path(const void *path, const void *element)
{
	const struct text *const *text = element;

	return strcmp(basename(path), basename((*text)->path));
}

static int compare_texts(const void *first, const void *second)
{
	const struct text *const *text = first;

	return compare_with_path((*text)->path, second);
}

struct text *texts_find_drop_in(const struct texts *texts, const char *path)
{
	if (texts->drop_in_count == 0)
		return NULL;
	struct text **found = bsearch(path, texts->drop_ins, texts->drop_in_count,
	                              sizeof(struct text *), compare_with_path);
	return found ? *found : NULL;
}

/* Leaves out what editors and package managers put beside a file. */
static int is_drop_in(const struct dirent *entry)
{
	const char *suffix = strrchr(entry->d_name, '.');

	return entry->d_name[0] != '.' && suffix && strcmp(suffix, ".cfg") == 0;
}

/* Only adds. A drop-in goes when its own file is seen to be gone, even if listing fails. */
static bool add_new_drop_ins(struct texts *texts, struct error *error)
{
	AUTO_LISTING listing = { NULL, 0 };
	size_t count = texts->drop_in_count;
	bool added = true;

	if (file_absent(DROP_INS))
		return true;
	if (!list_directory(texts->caller, DROP_INS, FILE_POLICY, is_drop_in, &listing, error))
		return false;
	struct text **grown =
		reallocarray(texts->drop_ins, count + listing.count + 1, sizeof(struct text *));
	if (!grown)
		return fail_memory(error);
	texts->drop_ins = grown;
	for (size_t i = 0; added && i < listing.count; i++) {
		char path[sizeof DROP_INS + sizeof listing.entry[i]->d_name];

		(void)snprintf(path, sizeof path, "%s/%s", DROP_INS, listing.entry[i]->d_name);
		if (texts_find_drop_in(texts, path))
			continue;
		texts->drop_ins[count] = text_new(path);
		if (texts->drop_ins[count])
			count++;
		else
			added = fail_memory(error);
	}
	texts->drop_in_count = count;
	qsort(texts->drop_ins, count, sizeof(struct text *), compare_texts);
	return added;
}

static bool can_fall_back(const struct texts *texts, const struct error *fault)
{
	return texts->has_looked && fault->status != TLSSEP_STATUS_LIMIT;
}

static bool look_at_directory(struct texts *texts, struct error *error)
{
	if (texts->is_listed && !stamp_outdated(&texts->directory, DROP_INS))
		return true;
	texts->directory = stamp_of(DROP_INS);
	texts->is_listed = add_new_drop_ins(texts, error);
	if (texts->is_listed) {
		free(TAKE(texts->last_fault));
		return true;
	}
	if (!can_fall_back(texts, error))
		return false;
	if (is_new_fault(&texts->last_fault, error))
		texts->report(error);
	return true;
}

/* The system's files may be absent, but not one that the caller has named. */
static bool is_gone(const struct texts *texts, const struct text *text)
{
	return !text->is_candidate && !text->latest.is_read && !texts->caller->config &&
	       file_absent(text->path);
}

static bool look_at_file(struct texts *texts, struct text *text, bool *changed, struct error *error)
{
	if (text->is_candidate)
		return true;
	enum look look = watched_look(texts->caller, &text->latest, error);

	if (look == LOOK_SAME)
		return true;
	if (look == LOOK_CHANGED) {
		*changed = true;
		if (!texts->has_looked)
			text_accept(text);
		return true;
	}
	if (is_gone(texts, text)) {
		if (text->in_force.data)
			*changed = true;
		file_wipe(&text->in_force);
		return true;
	}
	if (!can_fall_back(texts, error))
		return false;
	texts_report(texts, text, error);
	return true;
}

static void forget_gone_drop_ins(struct texts *texts)
{
	size_t kept = 0;

	for (size_t i = 0; i < texts->drop_in_count; i++) {
		struct text *text = texts->drop_ins[i];

		if (!text->in_force.data && is_gone(texts, text))
			text_free(text);
		else
			texts->drop_ins[kept++] = text;
	}
	texts->drop_in_count = kept;
}

bool texts_look(struct texts *texts, bool *changed, struct error *error)
{
	if (!texts->main)
		texts->main = text_new(texts->caller->config ?: MAIN_FILE);
	if (!texts->main)
		return fail_memory(error);
	if (!look_at_file(texts, texts->main, changed, error))
		return false;
	if (!texts->caller->config && !look_at_directory(texts, error))
		return false;
	for (size_t i = 0; i < texts->drop_in_count; i++)
		if (!look_at_file(texts, texts->drop_ins[i], changed, error))
			return false;
	forget_gone_drop_ins(texts);
	texts->has_looked = true;
	return true;
}
