/* What the administrator's commands share. They judge files with the keeper's own code. */
#ifndef ADMIN_ADMIN_H
#define ADMIN_ADMIN_H

#include "cli/admin/commands.h"

#include "decorator/keeper/keeper.h"

#include <fcntl.h>
#include <limits.h>
#include <pwd.h>
#include <stdio.h>

DEFINE_AUTO(BIO, BIO_free)

#define AUTO_KEY __attribute__((cleanup(identity_free))) struct key

/* text.c */

/* Whether it is safe in a configuration, on a terminal and in JSON: UTF-8 with no controls. */
bool is_plain_text(const char *text);

/* optarg, or an exit if it is empty or not plain text. */
const char *text_argument(void);

/* The same for a program, as an absolute path with its links resolved. */
const char *program_argument(void);

/* A string as the configuration spells it. */
void print_quoted(FILE *out, const char *text);

/* One line of a stanza, unless value is NULL or the list is empty. */
void print_setting(FILE *out, const char *name, const char *value);
void print_list(FILE *out, const char *name, const struct strings *list);

/* account.c */

/* By name or number. A number needs no entry, and then has no groups. NULL if it is unknown. */
const struct passwd *find_user(const char *user);
MUST_CHECK bool find_group(const char *group, gid_t *ret);

/* For good, with that user's groups. */
MUST_CHECK bool become_user(const struct passwd *user, struct error *error);

/* Sets served to the mode and the policy that a decorator would have. True if it is isolated. */
bool imitate_decorator(void);

/* If it is isolated, becomes the tlssep user for good, which takes root. */
MUST_CHECK bool become_decorator(struct error *error);

/* Runs a function in a child, which may change its user. Gives its result, or -1. */
int in_child(int (*function)(const void *), const void *argument);

/* Reads a file of the caller's, wherever it is and whoever owns it. */
MUST_CHECK bool read_own_file(const char *path, struct file *ret, struct error *error);

/* suggest.c */

/* A line of TLSSEP_INFO_EXPLANATION. Fields that it lacks are empty. */
struct line {
	const char *kind, *what, *result, *reason;
};

struct inquiry {
	const char *target, *program, *profile, *user; /* as given; all but target may be NULL */
	const char *name; /* to verify in place of the target's, or NULL */
	tlssep_status_t status;
	char detail[sizeof(struct error)];
	certificates *chain;
	struct line lines[32];
	size_t line_count;
	char explanation[16384];
};

/* Connects under the policy in force. False if there is no verdict, but only status and detail. */
bool inquire(struct inquiry *inquiry);

/* The first such line, or NULL. what and result may be NULL for any. */
const struct line *find_line(const struct inquiry *inquiry, const char *kind, const char *what,
                             const char *result);

/* A drop-in that has been seen to admit the refused server; or NULL, and why there is none. */
char *suggest(const struct inquiry *refused, struct error *error);

#endif
