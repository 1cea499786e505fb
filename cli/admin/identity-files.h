/* Where tlssep identity keeps its files, and how it writes them. */
#ifndef ADMIN_IDENTITY_FILES_H
#define ADMIN_IDENTITY_FILES_H

#include "cli/admin/admin.h"

#include "decorator/load/texts.h"

#define KEYS CONFIG_DIRECTORY "/tlssep"
#define IDENTITIES KEYS "/identities"
#define NAME_LENGTH_MAX 200

/* Whether it can be part of a file's name. */
bool is_name(const char *name);

struct path {
	char text[PATH_MAX];
};

/* The identity's file with this suffix, such as ".pem". */
struct path identity_path(const char *name, const char *suffix);

/* Waits for any other run, and gives a descriptor that holds the lock, or -1. */
int lock_identities(struct error *error);

/* Each of these needs that lock. */

MUST_CHECK bool make_directory(const char *path, struct error *error);

enum secrecy { FOR_EVERYONE, FOR_DECORATOR };
MUST_CHECK bool write_file(const char *path, const char *data, size_t size, enum secrecy secrecy,
                           struct error *error);

/* Renames a file into the directory, and waits until that is on the disk. */
MUST_CHECK bool commit(const char *from, const char *to, const char *directory,
                       struct error *error);

/* Both of those: no reader sees a part of the file. */
MUST_CHECK bool replace_file(const char *path, const char *data, size_t size, enum secrecy secrecy,
                             const char *directory, struct error *error);

/* Deletes a file or an empty directory, if there is one, and says so. */
MUST_CHECK bool delete_file(const char *path, struct error *error);

#endif
