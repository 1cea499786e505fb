/*
 * Our side of the OpenSSL that has loaded us. That may be another copy than the libcrypto that we
 * link, so errors and input go through the functions that it has given us.
 */
#ifndef PROVIDER_CORE_H
#define PROVIDER_CORE_H

#include "standin/key.h"

/* The provider's context. */
struct core {
	struct standin_host host; /* comes first, so that a key's host leads here */
	const OSSL_CORE_HANDLE *handle;
	const OSSL_DISPATCH *functions;
	bool follows_ordinary_keys; /* it was activated after a provider of ordinary keys */
};

/* Some servers log only an error's fixed reason, and not its text, so each status has one. */
extern const OSSL_ITEM core_reasons[];

/* Puts an error on the calling thread's queue. */
void core_report(const struct core *core, tlssep_status_t status, const char *cause);

/* Puts the thread's last error on its queue again, unless it has been forgotten since. */
void core_repeat_report(const struct core *core);
void core_forget_report(void);

/* Whether a provider of ordinary keys is active already. Call it only while we are being loaded. */
bool core_has_ordinary_keys(const struct core *core);

/* Like BIO_gets(). */
int core_read_line(const struct core *core, OSSL_CORE_BIO *in, char *ret, int capacity);

/* Reads until the end or the capacity, and gives the size. */
size_t core_read(const struct core *core, OSSL_CORE_BIO *in, uint8_t *ret, size_t capacity);

#endif
