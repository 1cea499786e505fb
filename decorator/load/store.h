/* The state directory, and the first-use keys in it, in the format that docs/trust.md fixes. */
#ifndef LOAD_STORE_H
#define LOAD_STORE_H

#include "decorator/pki/digest.h"
#include "decorator/policy/config.h"
#include "decorator/process/caller.h"

#include <limits.h>

#define STORE_PREFIX "pins-" /* of each caller's directory */

/* One caller's store. Any thread may use it. */
struct store {
	const struct caller *caller;
	char directory[PATH_MAX]; /* the state directory, which all callers share */
	bool existed;             /* in time for Landlock to let us write there */
	_Atomic size_t count;     /* of entries, with "." and "..", so 0 until we have looked */
};

struct stored {
	char host[TLSSEP_MAX_NAME_SIZE];
	unsigned port;
	struct pin pin; /* empty if the host is unknown */
	int64_t since;
};

struct digest_text store_entry_name(const char *host, unsigned port);

/* Fixes the state directory for good. Beside a caller's own policy, makes it if it is needed. */
void store_prepare(struct store *ret, const struct caller *caller, const struct config *config);

/* Opens the state directory, if it is safe. */
int store_open_state(const struct store *store, struct error *error);

/* Opens the caller's directory of entries, and makes it if asked to. ENOENT: it has none. */
int store_open(const struct store *store, bool make, struct error *error);
MUST_CHECK bool store_read(const struct store *store, int directory, const char *name,
                           struct stored *ret, struct error *error);

/* Finds the entry for ret->host and ret->port. If there is none and pin is not NULL, adds it. */
MUST_CHECK bool store_settle(struct store *store, const char *pin, struct stored *ret,
                             bool *ret_added, struct error *error);

#endif
