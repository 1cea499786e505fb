/* The one convention for failure: a function fills in a struct error and returns false. */
#ifndef CHANNEL_ERROR_H
#define CHANNEL_ERROR_H

#include "channel/util.h"
#include "tlssep.h"

struct error {
	tlssep_status_t status;
	char text[508]; /* printable ASCII */
};

/* Escapes all else, so text from a peer or a user is safe to pass. May quote error->text. */
void error_set(struct error *error, tlssep_status_t status, const char *format, ...) PRINTF(3, 4);

/* Appends errno's description; the status is LIMIT for a shortage, and otherwise SYSTEM. */
void error_set_errno(struct error *error, const char *what);

/* Takes an error from another process, which may have put anything in it. */
void error_import(struct error *error, uint32_t status, const char *untrusted, size_t size);

/* Returns its argument. A call, so that "fail(...);" is no unused value and analysers see false. */
static inline bool error_result(bool result)
{
	return result;
}

#define fail(...) (error_set(__VA_ARGS__), error_result(false))
#define fail_errno(error, what) (error_set_errno(error, what), error_result(false))
#define fail_memory(error) fail(error, TLSSEP_STATUS_LIMIT, "out of memory")

#endif
