/* Noticing that a file has changed, without reading it unless it may have. */
#ifndef LOAD_WATCH_H
#define LOAD_WATCH_H

#include "decorator/load/files.h"
#include "decorator/pki/digest.h"

/* Whoever keeps something that came from a file looks at that file no more often than this. */
#define LOOK_INTERVAL_MS 500

/* What stat(2) said about a path just before it was read. Zeros if it could not be reached. */
struct stamp {
	dev_t device;
	ino_t inode;
	off_t size;
	struct timespec changed;
	bool is_directory;
	bool too_recent; /* a second change could still get the same time */
	bool waited;     /* for an editor, at the last look */
};

struct stamp stamp_of(const char *path);

/* Whether the path should be read again. A file that an editor is in the middle of saving waits. */
bool stamp_outdated(struct stamp *stamp, const char *path);

/* A file, and what it held when it was last read. Set path and kind, and zero the rest. */
struct watched {
	const char *path;
	enum file_kind kind;
	bool is_read; /* false at first, and after a failure */
	struct stamp stamp;
	struct digest digest; /* zeros unless is_read */
	struct file text;     /* the owner may take or wipe it, and must in the end */
};

enum look { LOOK_SAME, LOOK_CHANGED, LOOK_FAILED };

/* Reads the file if it may have changed or the last try failed, and compares the content. */
MUST_CHECK enum look watched_look(const struct caller *caller, struct watched *watched,
                                  struct error *error);

/*
 * Keeps the text of a fault in *last, which begins as NULL and needs free(). Returns whether it
 * differs from the one before, so that a fault that lasts is logged once.
 */
bool is_new_fault(char **last, const struct error *fault);

#endif
