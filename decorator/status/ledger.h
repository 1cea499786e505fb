/*
 * Counters that outlive their contexts. Each user has two files, and each is a hash table of a
 * fixed number of records, in the machine's byte order. A file's name ends in its format's number.
 * Nothing here is synced to disk: a lost file is only a reset.
 */
#ifndef STATUS_LEDGER_H
#define STATUS_LEDGER_H

#include "channel/util.h"
#include "decorator/status/tally.h"

enum ledger { LEDGER_PROGRAMS, LEDGER_KEYS, LEDGER_COUNT };

/* The last record takes the counts of all that found no place of their own. */
#define LEDGER_RECORDS 513
#define LEDGER_OTHERS "(other)"

/* Each text is padded with zeros. The program is empty only in a record that is not in use. */
struct labels_text {
	char program[256], profile[256];
	char key[256]; /* its certpath, in LEDGER_KEYS */
};

struct ledger_record {
	struct labels_text labels;
	uint64_t counts[COUNTERS];
};

/* Either may be NULL. What is too long is cut short. */
struct labels_text labels_text_of(const char *program, const char *profile);

/* Adds the counts to the record with the same labels. No count ever wraps around. */
MUST_CHECK bool ledger_add(int directory, enum ledger ledger, const struct ledger_record *more);

/* Fills in LEDGER_RECORDS records. A missing file has none in use. Sets errno on failure. */
MUST_CHECK bool ledger_read(int directory, enum ledger ledger, struct ledger_record *ret);

#endif
