#include "decorator/status/presence.h"

#include "decorator/process/lock.h"
#include "decorator/status/ledger.h"
#include "decorator/status/usage.h"

#include <stdatomic.h>
#include <stdio.h>
#include <sys/random.h>

/* One keeper in this many removes the sockets of killed ones, at its first tick. */
#define SWEEPER_ODDS 16

static int directory = -1;
static struct place_path path;
static char name[64];
static atomic_bool must_sweep;
static struct labels_text labels;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static uint64_t saved[COUNTERS]; /* how much of the tally is in the ledger */

int presence_begin(const struct caller *caller, const char *program, const char *profile,
                   struct error *error)
{
	struct sockaddr_un address;
	uint32_t number = 0;

	labels = labels_text_of(program, profile);

	/* A pid alone could be that of a killed keeper, or of one in another namespace. */
	(void)!getrandom(&number, sizeof number, 0);
	(void)snprintf(name, sizeof name, SOCKET_PREFIX "%d-%08x", getpid(), number);
	must_sweep = number % SWEEPER_ODDS == 0;

	directory = place_open(caller, caller->uid, true, &path, error);
	if (directory < 0 || !place_address(&path, name, &address, error))
		return -1;
	AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof address) < 0) {
		error_set_errno(error, address.sun_path);
		return -1;
	}
	return take_fd(&fd);
}

const char *presence_directory(void)
{
	return directory < 0 ? "" : path.text;
}

/* A count that a worker has lowered is passed over until it is back above what was saved. */
static void save_tally(void)
{
	struct ledger_record more = { .labels = labels };
	uint64_t untrusted[COUNTERS];
	bool has_news = false;

	tally_read(untrusted);
	for (enum counter counter = 0; counter < COUNTERS; counter++) {
		if (untrusted[counter] > saved[counter]) {
			more.counts[counter] = untrusted[counter] - saved[counter];
			has_news = true;
		}
	}
	if (!has_news || !ledger_add(directory, LEDGER_PROGRAMS, &more))
		return;
	for (enum counter counter = 0; counter < COUNTERS; counter++)
		saved[counter] += more.counts[counter];
}

static bool save_signatures(struct usage *usage)
{
	struct ledger_record more = { .labels = labels };

	more.counts[COUNT_SIGNATURES] = usage->signatures;
	(void)snprintf(more.labels.key, sizeof more.labels.key, "%s", usage->path);
	if (!ledger_add(directory, LEDGER_KEYS, &more))
		return false;
	usage->signatures -= more.counts[COUNT_SIGNATURES];
	return true;
}

void presence_save(void)
{
	if (directory < 0)
		return;
	HOLD(&lock);
	save_tally();
	for (struct usage *usage = usage_newest(); usage; usage = usage->older)
		if (usage->signatures > 0 && !save_signatures(usage))
			return;
}

void presence_tick(void)
{
	presence_save();
	if (directory >= 0 && atomic_exchange(&must_sweep, false))
		place_scan(directory, &path, NULL, NULL);
}

void presence_end(void)
{
	presence_save();
	if (directory >= 0)
		unlinkat(directory, name, 0);
}
