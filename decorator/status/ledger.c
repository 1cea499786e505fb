#include "decorator/status/ledger.h"

#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>

#define PROBES_MAX 32
#define LOCK_PATIENCE_MS 500

static const char *const names[LEDGER_COUNT] = { "programs.1", "keys.1" };

struct labels_text labels_text_of(const char *program, const char *profile)
{
	struct labels_text labels = { .program = "" };

	if (!program || !program[0])
		program = "unknown";
	(void)snprintf(labels.program, sizeof labels.program, "%s", program);
	(void)snprintf(labels.profile, sizeof labels.profile, "%s", profile ?: "");
	return labels;
}

/* The lock is held for microseconds, unless its holder has been stopped. */
static bool lock(int fd, int kind)
{
	int64_t deadline = deadline_in(LOCK_PATIENCE_MS);

	while (flock(fd, kind | LOCK_NB) < 0) {
		if (errno != EWOULDBLOCK || now_ms() >= deadline)
			return false;
		poll(NULL, 0, 1);
	}
	return true;
}

/* What lies past the end of the file reads as zeros. */
static bool read_records(int fd, size_t first, size_t count, struct ledger_record *ret)
{
	memset(ret, 0, count * sizeof *ret);
	return pread(fd, ret, count * sizeof *ret, (off_t)(first * sizeof *ret)) >= 0;
}

static uint32_t hash_of(const struct labels_text *labels)
{
	const uint8_t *bytes = (const uint8_t *)labels;
	uint32_t hash = 0;

	for (size_t i = 0; i < sizeof *labels; i++)
		hash = (hash * 31 + bytes[i]) % 1000003;
	return hash;
}

static bool find_record(int fd, const struct labels_text *labels, size_t *ret_index,
                        struct ledger_record *ret)
{
	const size_t last = LEDGER_RECORDS - 1, home = hash_of(labels);

	for (size_t probe = 0; probe < PROBES_MAX; probe++) {
		*ret_index = (home + probe) % last;
		if (!read_records(fd, *ret_index, 1, ret))
			return false;
		if (!ret->labels.program[0])
			*ret = (struct ledger_record){ .labels = *labels };
		if (memcmp(&ret->labels, labels, sizeof *labels) == 0)
			return true;
	}
	*ret_index = last;
	if (!read_records(fd, last, 1, ret))
		return false;
	ret->labels = (struct labels_text){ .program = LEDGER_OTHERS };
	return true;
}

bool ledger_add(int directory, enum ledger ledger, const struct ledger_record *more)
{
	AUTO_CLOSE int fd = openat(directory, names[ledger], O_RDWR | O_CREAT | O_CLOEXEC, 0600);
	struct ledger_record record;
	size_t index;

	if (fd < 0 || !lock(fd, LOCK_EX) || !find_record(fd, &more->labels, &index, &record))
		return false;
	for (enum counter counter = 0; counter < COUNTERS; counter++)
		record.counts[counter] +=
			MIN(more->counts[counter], UINT64_MAX - record.counts[counter]);
	return pwrite(fd, &record, sizeof record, (off_t)(index * sizeof record)) == sizeof record;
}

bool ledger_read(int directory, enum ledger ledger, struct ledger_record *ret)
{
	AUTO_CLOSE int fd = openat(directory, names[ledger], O_RDONLY | O_CLOEXEC);

	if (fd < 0) {
		memset(ret, 0, LEDGER_RECORDS * sizeof *ret);
		return errno == ENOENT;
	}
	/* A keeper that was stopped while it held the lock is not in the middle of a write. */
	(void)lock(fd, LOCK_SH);
	return read_records(fd, 0, LEDGER_RECORDS, ret);
}
