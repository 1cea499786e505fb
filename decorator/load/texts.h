/* The policy's files: for each, the text that is in force, and any newer one. */
#ifndef LOAD_TEXTS_H
#define LOAD_TEXTS_H

#include "decorator/load/watch.h"
#include "paths.h"

#define MAIN_FILE CONFIG_DIRECTORY "/tlssep.cfg"
#define DROP_INS CONFIG_DIRECTORY "/tlssep.d"

struct text {
	struct watched latest;  /* its text has data while it is newer than the one in force */
	struct file in_force;   /* has no data if the file is absent, or has never been accepted */
	bool is_candidate;      /* put in by a tool before the first look, and never read */
	bool has_faulty_stanza; /* The text in force is not a good one to fall back on. */
	bool held_back;         /* The latest text is faulty. */
	char *last_fault;
	char path[];
};

/* Set caller, and report if there will be a second look. Zero the rest. */
struct texts {
	const struct caller *caller;
	void (*report)(const struct error *fault); /* of a file that keeps its last good text */
	struct text *main;
	struct text **drop_ins; /* sorted by file name */
	size_t drop_in_count;
	struct stamp directory;
	bool is_listed;   /* The last try to list the directory succeeded. */
	bool has_looked;  /* so there are texts to fall back on */
	char *last_fault; /* of the directory */
};

/* NULL if memory has run out. */
struct text *text_new(const char *path);
void text_free(struct text *text);

/*
 * Reads whatever has changed, or failed before, and sets *changed if there is a new text or one is
 * gone. The first look fails on any file that it cannot read. Later ones report it and go on,
 * unless the cause is a shortage: a caller could arrange that, to keep a grant that is withdrawn.
 */
MUST_CHECK bool texts_look(struct texts *texts, bool *changed, struct error *error);

/* Reports a fault in a file, unless it was also the last one. */
void texts_report(const struct texts *texts, struct text *text, const struct error *fault);

/* Puts the latest text in force, if there is one. */
void text_accept(struct text *text);

/* The drop-in with the same file name as path, or NULL. */
struct text *texts_find_drop_in(const struct texts *texts, const char *path);

#endif
