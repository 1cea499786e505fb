/*
 * The first-use store. An entry is written whole under another name and then linked into place, and
 * never changed. So there is no lock, no crash can spoil it, and of two racers exactly one wins.
 */
#include "decorator/load/store.h"

#include "decorator/load/files.h"
#include "paths.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>

#define FORMAT "tlssep-pin 1 "
#define ENTRY_MAX 512
#define ENTRIES_MAX 100000
#define ABANDONED_SECONDS 3600

static bool has_pin(const struct keyring *keyring)
{
	for (size_t i = 0; i < keyring->count; i++)
		if (file_with_pin(&keyring->item[i]))
			return true;
	return false;
}

static bool needs_state(const struct config *config)
{
	for (size_t i = 0; i <= config->stanza_count; i++) {
		const struct stanza *stanza = config_level(config, i);

		if (stanza->quorum.methods & METHOD(METHOD_FIRST_USE))
			return true;
		for (enum role role = 0; role < ROLE_COUNT; role++)
			if (has_own_keyring(config, stanza, role) &&
			    has_pin(&stanza->keyring[role]))
				return true;
	}
	return false;
}

void store_prepare(struct store *ret, const struct caller *caller, const struct config *config)
{
	const char *named = config->globals.state_directory;

	ret->caller = caller;
	ret->count = 0;
	if (caller->config && !named)
		(void)snprintf(ret->directory, sizeof ret->directory, "%s.state", caller->config);
	else
		(void)snprintf(ret->directory, sizeof ret->directory, "%s",
		               named ?: STATE_DIRECTORY);
	if (caller->config && needs_state(config))
		mkdirat(AT_FDCWD, ret->directory, 0700);
	ret->existed = access(ret->directory, F_OK) == 0;
}

struct digest_text store_entry_name(const char *host, unsigned port)
{
	char text[ENTRY_MAX];

	(void)snprintf(text, sizeof text, "%s %u", host, port);
	return digest_in_hex(text);
}

/* Keeps errno. */
static bool fail_store(const struct store *store, const char *what, struct error *error)
{
	int cause = errno;

	error_set_errno(error, what);
	error_set(error, error->status, "the first-use store in %s: %s", store->directory,
	          error->text);
	errno = cause;
	return false;
}

/* A store that we cannot see must never pass for an empty one. */
static bool check_state_directory(const struct store *store, int fd, struct error *error)
{
	bool same_user = store->caller->mode == TLSSEP_MODE_SAME_USER;
	struct stat node;
	bool seen = fd >= 0 && fstat(fd, &node) == 0;
	bool is_anothers = seen ? node.st_uid != geteuid() : errno == EACCES;

	if (same_user && !store->caller->config && is_anothers)
		return fail(error, TLSSEP_STATUS_ISOLATION,
		            "cannot use the first-use store in %s, because " NOT_ISOLATED,
		            store->directory);
	if (!store->existed)
		return fail(error, TLSSEP_STATUS_CONFIG,
		            "first-use needs the directory %s, which was not there when the "
		            "program started",
		            store->directory);
	if (!seen)
		return fail_store(store, "cannot open it", error);
	if (!check_path(store->caller, store->directory, FILE_PUBLIC, error))
		return fail(error, TLSSEP_STATUS_CONFIG, "%s", error->text);
	if (!same_user && is_anothers)
		return fail(error, TLSSEP_STATUS_CONFIG, "%s is unsafe: it must belong to tlssep",
		            store->directory);
	return true;
}

int store_open_state(const struct store *store, struct error *error)
{
	AUTO_CLOSE int state = open(store->directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	return check_state_directory(store, state, error) ? take_fd(&state) : -1;
}

int store_open(const struct store *store, bool make, struct error *error)
{
	const struct caller *caller = store->caller;
	AUTO_CLOSE int state = store_open_state(store, error);
	char name[sizeof STORE_PREFIX "profile-" + sizeof(struct digest_text)];

	if (state < 0) {
		errno = EINVAL;
		return -1;
	}
	if (caller->bound_profile)
		(void)snprintf(name, sizeof name, STORE_PREFIX "profile-%s",
		               digest_in_hex(caller->bound_profile).text);
	else
		(void)snprintf(name, sizeof name, STORE_PREFIX "%u", caller->uid);
	if (make && ((mkdirat(state, name, 0700) < 0 && errno != EEXIST) || fsync(state) < 0)) {
		fail_store(store, "cannot make a directory", error);
		return -1;
	}
	int directory = openat(state, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	if (directory < 0)
		fail_store(store, name, error);
	return directory;
}

static size_t encode(const struct stored *entry, char ret[static ENTRY_MAX])
{
	return (size_t)snprintf(ret, ENTRY_MAX, FORMAT "%s %u %s %lld\n", entry->host, entry->port,
	                        entry->pin.text, (long long)entry->since);
}

/* Accepts only the text that we would have written, under the name that we would have given it. */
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

bool store_read(const struct store *store, int directory, const char *name, struct stored *ret,
                struct error *error)
{
	AUTO_CLOSE int fd = openat(directory, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
	char text[ENTRY_MAX] = "";
	struct stored entry;

	ret->pin.text[0] = '\0';
	if (fd < 0 && errno == ENOENT && *name)
		return true;
	ssize_t size = fd < 0 ? -1 : read(fd, text, sizeof text - 1);
	if (size < 0)
		return fail_store(store, name, error);
	if (!decode(name, text, (size_t)size, &entry))
		return fail(error, TLSSEP_STATUS_CONFIG,
		            "the first-use entry %s in %s is damaged, or of a later format; see "
		            "tlssep pins",
		            name, store->directory);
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
	for (const struct dirent *entry = readdir(listing); entry; entry = readdir(listing)) {
		struct stat node;

		count++;
		if (strncmp(entry->d_name, ".new-", 5) == 0 &&
		    fstatat(directory, entry->d_name, &node, 0) == 0 &&
		    node.st_mtime < time(NULL) - ABANDONED_SECONDS)
			unlinkat(directory, entry->d_name, 0);
	}
	closedir(listing);
	return count;
}

static bool check_room(struct store *store, int directory, struct error *error)
{
	/* We count again now and then, because other keepers add entries too. */
	if (store->count % 1024 == 0 || store->count >= ENTRIES_MAX + 2)
		store->count = count_entries(directory);
	if (store->count == 0)
		return fail_store(store, "cannot count the entries", error);
	if (store->count++ >= ENTRIES_MAX + 2)
		return fail(error, TLSSEP_STATUS_LIMIT,
		            "the first-use store in %s is at its limit of %d entries",
		            store->directory, ENTRIES_MAX);
	return true;
}

/* Losing the race to another entry of the same name is no failure. Sets errno. */
static bool write_and_link(int directory, int fd, const char *draft, const char *name,
                           const struct stored *entry)
{
	char text[ENTRY_MAX];
	size_t size = encode(entry, text);

	errno = ENOSPC; /* for a short write */
	if (write(fd, text, size) != (ssize_t)size || fsync(fd) < 0)
		return false;
	if (linkat(directory, draft, directory, name, 0) < 0 && errno != EEXIST)
		return false;
	return fsync(directory) == 0;
}

static bool add(const struct store *store, int directory, const char *name,
                const struct stored *entry, struct error *error)
{
	char draft[32];
	unsigned long long number;

	if (getrandom(&number, sizeof number, 0) < 0)
		return fail_store(store, "no randomness", error);
	(void)snprintf(draft, sizeof draft, ".new-%llx", number);
	AUTO_CLOSE int fd = openat(directory, draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	if (fd < 0)
		return fail_store(store, "cannot add an entry", error);

	bool added = write_and_link(directory, fd, draft, name, entry);
	if (!added)
		fail_store(store, "cannot add an entry", error);
	unlinkat(directory, draft, 0);
	return added;
}

bool store_settle(struct store *store, const char *pin, struct stored *ret, bool *ret_added,
                  struct error *error)
{
	struct digest_text name = store_entry_name(ret->host, ret->port);
	AUTO_CLOSE int directory = store_open(store, pin, error);
	struct stored fresh = *ret;

	*ret_added = false;
	ret->pin.text[0] = '\0';
	if (directory < 0)
		return errno == ENOENT && !pin;
	if (!store_read(store, directory, name.text, ret, error))
		return false;
	if (ret->pin.text[0] || !pin)
		return true;

	memcpy(fresh.pin.text, pin, sizeof fresh.pin.text);
	fresh.since = time(NULL);
	if (!check_room(store, directory, error) ||
	    !add(store, directory, name.text, &fresh, error) ||
	    !store_read(store, directory, name.text, ret, error))
		return false;
	*ret_added = strcmp(ret->pin.text, pin) == 0;
	return true;
}
