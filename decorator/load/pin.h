/*
 * A device locks itself after a few wrong PINs. So a PIN that was refused is not tried again, by
 * any keeper, until the file that holds it changes. docs/configuration.md has the stored format.
 */
#ifndef LOAD_PIN_H
#define LOAD_PIN_H

#include "decorator/load/store.h"

/* One version of a file that holds a PIN. Nothing in it is derived from the PIN. */
struct pin_version {
	char marker[sizeof "wrong-pin-1-" + sizeof(struct digest_text)];
	bool has_worked; /* for a signature */
};

/* Call this before reading the file. */
MUST_CHECK bool pin_version_of(const char *path, struct pin_version *ret, struct error *error);

/* The refusals that this process has seen, for when they cannot be stored. Begins as NULL. */
struct refusal;

/*
 * Whether the PIN may be tried. Either way, *ret_state is a descriptor to close after the try, or
 * -1. Until a PIN has worked, that descriptor holds a lock that keeps other keepers from trying
 * too.
 */
MUST_CHECK bool pin_begin_try(const struct store *store, const struct refusal *refusals,
                              const struct pin_version *pin, int *ret_state, struct error *error);

/* After a failed try: empties OpenSSL's queue of errors and, if they blame the PIN, records that.
 */
bool pin_note_failure(struct refusal **refusals, const struct pin_version *pin, int state);

#define WRONG_PIN \
	"the device refused its PIN, which is not tried again until the file that holds it " \
	"changes"

#endif
