/* The identities and the files of CRLs that the keeper has used, for tlssep status to show. */
#ifndef STATUS_USAGE_H
#define STATUS_USAGE_H

#include <stdbool.h>
#include <stdint.h>

enum usage_kind { USAGE_SERVER_KEY, USAGE_CLIENT_KEY, USAGE_CRLS, USAGE_KINDS };

/* It is never freed, and any thread may use it. */
struct usage {
	uint32_t number; /* from 1; an identity keeps it through renewals */
	enum usage_kind kind;
	const char *path; /* an identity's certpath */
	const char *name; /* may be NULL */
	struct usage *older;

	_Atomic int64_t expires;     /* in seconds since 1970, or 0 while nothing is loaded */
	_Atomic uint64_t signatures; /* that are not yet in the ledger */
	_Atomic bool is_lent;        /* It signs for a program that does its own TLS. */
	_Atomic bool is_stopped;     /* tlssep disconnect has put an end to that. */
};

/* Returns NULL if memory has run out. */
struct usage *usage_add(enum usage_kind kind, const char *path, const char *name);

struct usage *usage_newest(void);

#endif
