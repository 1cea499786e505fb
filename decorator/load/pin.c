#include "decorator/load/pin.h"

#include "decorator/load/watch.h"

#include <fcntl.h>
#include <openssl/err.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>

struct refusal {
	struct refusal *next;
	struct pin_version pin;
};

bool pin_version_of(const char *path, struct pin_version *ret, struct error *error)
{
	struct stamp stamp = stamp_of(path);
	char version[64];

	(void)snprintf(version, sizeof version, "%llu %lld.%09ld", (unsigned long long)stamp.inode,
	               (long long)stamp.changed.tv_sec, stamp.changed.tv_nsec);
	struct digest_text hash = digest_in_hex(version);
	if (!hash.text[0])
		return fail_memory(error);
	*ret = (struct pin_version){ .has_worked = false };
	(void)snprintf(ret->marker, sizeof ret->marker, "wrong-pin-1-%s", hash.text);
	return true;
}

bool pin_begin_try(const struct store *store, const struct refusal *refusals,
                   const struct pin_version *pin, int *ret_state, struct error *error)
{
	struct error cause;

	*ret_state = store_open_state(store, &cause);
	/* A caller that used up our descriptors must not get to try again. */
	if (*ret_state < 0 && cause.status == TLSSEP_STATUS_LIMIT) {
		*error = cause;
		return false;
	}
	for (const struct refusal *refusal = refusals; refusal; refusal = refusal->next)
		if (strcmp(refusal->pin.marker, pin->marker) == 0)
			return fail(error, TLSSEP_STATUS_IDENTITY, WRONG_PIN);
	if (*ret_state < 0)
		return true;
	if (!pin->has_worked && flock(*ret_state, LOCK_EX) < 0)
		return fail_errno(error, "cannot lock the state directory");
	if (faccessat(*ret_state, pin->marker, F_OK, 0) == 0)
		return fail(error, TLSSEP_STATUS_IDENTITY, WRONG_PIN);
	return true;
}

static bool speaks_of_pin(const char *text)
{
	static const char *const words[] = { "PIN",   "authoriz", "authentic", "Login",
		                             "login", "password", "passphrase" };

	for (size_t i = 0; text && i < COUNT(words); i++)
		if (strstr(text, words[i]))
			return true;
	return false;
}

/* Providers share no error code for a wrong PIN. Other failures, such as a busy device, pass. */
static bool errors_blame_pin(void)
{
	bool blamed = false;

	while (ERR_peek_error()) {
		const char *detail;
		unsigned long code = ERR_get_error_all(NULL, NULL, NULL, &detail, NULL);

		/* The detail of a system call's failure quotes the URI, which may hold any word. */
		if (ERR_SYSTEM_ERROR(code))
			continue;
		if (speaks_of_pin(ERR_reason_error_string(code)) || speaks_of_pin(detail))
			blamed = true;
	}
	return blamed;
}

bool pin_note_failure(struct refusal **refusals, const struct pin_version *pin, int state)
{
	if (!errors_blame_pin())
		return false;

	struct refusal *refusal = malloc(sizeof *refusal);
	if (refusal) {
		*refusal = (struct refusal){ *refusals, *pin };
		*refusals = refusal;
	}
	/* The marker is empty, and made without a descriptor, so no limit of the caller's stops it.
	 */
	if (state >= 0 && mkdirat(state, pin->marker, 0700) == 0)
		fsync(state);
	return true;
}
