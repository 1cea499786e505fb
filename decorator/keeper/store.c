/*
 * The first-use store. An entry is written whole under another name and then linked into place, and
 * never changed. So there is no lock, no crash can spoil it, and of two racers exactly one wins.
 */
#include "decorator/keeper/keeper.h"

#include "paths.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>

#define FORMAT "tlssep-pin 1 "
#define ENTRY_MAX 512
#define ENTRIES_MAX 100000
#define ABANDONED_SECONDS 3600

static char state_directory[PATH_MAX];
static bool existed; /* in time for Landlock to let us write there */

static bool uses_first_use(const struct config *config)
{
	unsigned methods = 0;

	for (size_t i = 0; i <= config->stanza_count; i++)
		methods |= config_level(config, i)->quorum.methods;
	return methods & METHOD(METHOD_FIRST_USE);
}

const char *store_prepare(const struct config *config)
{
	const char *named = config->globals.state_directory, *own = served.caller.config;

	(void)snprintf(state_directory, sizeof state_directory, "%s%s",
	               named ?: own ?: STATE_DIRECTORY, own && !named ? ".state" : "");
	if (own && uses_first_use(config))
		mkdirat(AT_FDCWD, state_directory, 0700);
	existed = access(state_directory, F_OK) == 0;
	return state_directory;
}

static struct entry_name hash_of(const char *text)
{
	uint8_t hash[SHA256_DIGEST_LENGTH];
	struct entry_name name = { "" };

	if (SHA256((const uint8_t *)text, strlen(text), hash))
		for (size_t i = 0; i < sizeof hash; i++)
			(void)snprintf(name.text + 2 * i, 3, "%02x", hash[i]);
	return name;
}

struct entry_name store_entry_name(const char *host, unsigned port)
{
	char text[ENTRY_MAX];

	(void)snprintf(text, sizeof text, "%s %u", host, port);
	return hash_of(text);
}

static bool fail_store(struct error *error, const char *what)
{
	int cause = errno;

	error_set_errno(error, what);
	error_set(error, error->status, "the first-use store in %s: %s", state_directory,
	          error->text);
	errno = cause;
	return false;
}

/* A store that we cannot see must never pass for an empty one. */
static bool check_state_directory(int fd, struct error *error)
{
	struct stat node;
	bool seen = fd >= 0 && fstat(fd, &node) == 0;

	if (served.caller.mode == TLSSEP_MODE_SAME_USER && !served.caller.config &&
	    (seen ? node.st_uid != geteuid() : errno == EACCES))
		return fail(error, TLSSEP_STATUS_ISOLATION,
		            "cannot use the first-use store in %s, because " NOT_ISOLATED,
		            state_directory);
	if (!existed)
		return fail(error, TLSSEP_STATUS_CONFIG,
		            "first-use needs the directory %s, which was not there when the "
		            "program started",
		            state_directory);
	if (!seen)
		return fail_store(error, "cannot open it");
	if (!check_path(state_directory, FILE_PUBLIC, error))
		return fail(error, TLSSEP_STATUS_CONFIG, "%s", error->text);
	return served.caller.mode == TLSSEP_MODE_SAME_USER || node.st_uid == geteuid() ||
	       fail(error, TLSSEP_STATUS_CONFIG, "%s is unsafe: it must belong to tlssep",
	            state_directory);
}

int store_open(bool make, struct error *error)
{
	AUTO_CLOSE int state = open(state_directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	char name[sizeof STORE_PREFIX "profile-" + sizeof(struct entry_name)];

	if (!check_state_directory(state, error)) {
		errno = EINVAL;
		return -1;
	}
	if (served.caller.bound_profile)
		(void)snprintf(name, sizeof name, STORE_PREFIX "profile-%s",
		               hash_of(served.caller.bound_profile).text);
	else
		(void)snprintf(name, sizeof name, STORE_PREFIX "%u", served.caller.uid);
	if (make && ((mkdirat(state, name, 0700) < 0 && errno != EEXIST) || fsync(state) < 0)) {
		fail_store(error, "cannot make a directory");
		return -1;
	}
	int directory = openat(state, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	if (directory < 0)
		fail_store(error, name);
	return directory;
}

static size_t encode(const struct stored *entry, char ret[static ENTRY_MAX])
{
	return (size_t)snprintf(ret, ENTRY_MAX, FORMAT "%s %u %s %lld\n", entry->host, entry->port,
	                        entry->pin.text, (long long)entry->since);
}

/* Only the text that we would have written, under the name that we would have given it. */
static bool decode(const char *name, const char *text, size_t size, struct stored *ret)
{
	char port[6], since[20], again[ENTRY_MAX];

	if (sscanf(text, FORMAT "%255s %5s %52s %19s", ret->host, port, ret->pin.text, since) != 4)
		return false;
	ret->port = (unsigned)strtoul(port, NULL, 10);
	ret->since = strtoll(since, NULL, 10);
	return encode(ret, again) == size && memcmp(again, text, size) == 0 &&
	       is_pin(ret->pin.text) &&
	       strcmp(store_entry_name(ret->host, ret->port).text, name) == 0;
}

bool store_read(int directory, const char *name, struct stored *ret, struct error *error)
{
	AUTO_CLOSE int fd = openat(directory, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
	char text[ENTRY_MAX] = "";
	struct stored entry;

	ret->pin.text[0] = '\0';
	if (fd < 0 && errno == ENOENT && *name)
		return true;
	ssize_t size = fd < 0 ? -1 : read(fd, text, sizeof text - 1);
	if (size < 0)
		return fail_store(error, name);
	if (!decode(name, text, (size_t)size, &entry))
		return fail(error, TLSSEP_STATUS_CONFIG,
		            "the first-use entry %s in %s is damaged, or of a later format; see "
		            "tlssep pins",
		            name, state_directory);
	*ret = entry;
	return true;
}

/* Also clears away the unfinished writes of keepers that were killed. */
static size_t count_entries(int directory)
{
	AUTO_CLOSE int fd = openat(directory, ".", O_RDONLY | O_CLOEXEC);
	DIR *listing = fdopendir(fd);
	size_t count = 0;

	if (!listing)
		return 0;
	take_fd(&fd);
	for (const struct dirent *entry; (entry = readdir(listing)); count++) {
		struct stat node;

		if (strncmp(entry->d_name, ".new-", 5) == 0 &&
		    fstatat(directory, entry->d_name, &node, 0) == 0 &&
		    node.st_mtime < time(NULL) - ABANDONED_SECONDS)
			unlinkat(directory, entry->d_name, 0);
	}
	closedir(listing);
	return count;
}

static bool has_room(int directory, struct error *error)
{
	static _Atomic size_t count; /* with "." and "..", so 0 until we have looked */

	/* Other keepers add to it too. */
	if (count % 1024 == 0 || count >= ENTRIES_MAX + 2)
		count = count_entries(directory);
	if (count == 0)
		return fail_store(error, "cannot count the entries");
	return count++ < ENTRIES_MAX + 2 ||
	       fail(error, TLSSEP_STATUS_LIMIT,
	            "the first-use store in %s is at its limit of %d entries", state_directory,
	            ENTRIES_MAX);
}

/* Losing the race to another entry is no failure. */
static bool add(int directory, const char *name, const struct stored *entry, struct error *error)
{
	char draft[32], text[ENTRY_MAX];
	size_t size = encode(entry, text);
	unsigned long long number;

	if (getrandom(&number, sizeof number, 0) < 0)
		return fail_store(error, "no randomness");
	(void)snprintf(draft, sizeof draft, ".new-%llx", number);
	AUTO_CLOSE int fd = openat(directory, draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	if (fd < 0)
		return fail_store(error, "cannot add an entry");

	errno = ENOSPC; /* for a short write */
	bool added = (write(fd, text, size) == (ssize_t)size && fsync(fd) == 0 &&
	              (linkat(directory, draft, directory, name, 0) == 0 || errno == EEXIST) &&
	              fsync(directory) == 0) ||
	             fail_store(error, "cannot add an entry");
	unlinkat(directory, draft, 0);
	return added;
}

bool store_settle(const char *pin, struct stored *ret, bool *ret_added, struct error *error)
{
	struct entry_name name = store_entry_name(ret->host, ret->port);
	AUTO_CLOSE int directory = store_open(pin, error);
	struct stored fresh = *ret;

	*ret_added = false;
	ret->pin.text[0] = '\0';
	if (directory < 0)
		return errno == ENOENT && !pin;
	if (!store_read(directory, name.text, ret, error))
		return false;
	if (ret->pin.text[0] || !pin)
		return true;

	memcpy(fresh.pin.text, pin, sizeof fresh.pin.text);
	fresh.since = time(NULL);
	if (!has_room(directory, error) || !add(directory, name.text, &fresh, error) ||
	    !store_read(directory, name.text, ret, error))
		return false;
	*ret_added = strcmp(ret->pin.text, pin) == 0;
	return true;
}
