/* Reading the administrator's files, once it is clear that nobody else could have written them. */
#ifndef LOAD_FILES_H
#define LOAD_FILES_H

#include "decorator/pki/pem.h"
#include "decorator/process/caller.h"

#include <dirent.h>

#define NOT_ISOLATED \
	"the decorator runs as the caller: its setuid bit is missing or has no effect " \
	"(no_new_privs, nosuid, a tracer or a user namespace), and the tlssep service is not " \
	"running"

/* Who must own a file, unless the caller's mode is same-user. */
enum file_kind {
	FILE_POLICY, /* the configuration and CAs: root */
	FILE_PUBLIC, /* our certificates: root or ourselves */
	FILE_SECRET, /* the same, and not everyone may read it */
	FILE_SYSTEM, /* the distribution's CAs: anyone */
};

/* Checks each directory and link on the way to a path, and the file or directory at its end. */
MUST_CHECK bool check_path(const struct caller *caller, const char *path, enum file_kind kind,
                           struct error *error);

/* ret->path is the given pointer. After a failure, ret holds nothing. */
MUST_CHECK bool file_read(const struct caller *caller, const char *path, enum file_kind kind,
                          struct file *ret, struct error *error);

/* True only if there is certainly nothing at the path, not even a link that leads nowhere. */
bool file_absent(const char *path);

/* The entries of a directory, sorted as by strcmp(). */
struct listing {
	struct dirent **entry;
	size_t count;
};

#define AUTO_LISTING __attribute__((cleanup(listing_clear))) struct listing
void listing_clear(struct listing *listing);

/* Lists the entries for which wanted() is not 0. */
MUST_CHECK bool list_directory(const struct caller *caller, const char *path, enum file_kind kind,
                               int (*wanted)(const struct dirent *), struct listing *ret,
                               struct error *error);

#endif
