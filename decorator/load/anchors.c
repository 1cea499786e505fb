#include "decorator/load/anchors.h"

#include "decorator/pki/bundle.h"
#include "decorator/pki/memory.h"

#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#define HEX "[0-9a-f]"
#define HASHED_NAME HEX HEX HEX HEX HEX HEX HEX HEX ".[0-9]*"
#define NAME_ROOM sizeof "01234567.4294967295"

/* A file of certificates. It is read at a look, and decoded when it is first needed. */
struct ca_file {
	struct ca_file *next;
	struct watched watched;
	struct bundle bundle;
	struct error fault; /* unless its status is OK; it stands until the next look */
	char path[];
};

static struct ca_file *ca_file_new(const char *path, enum file_kind kind)
{
	struct ca_file *file = calloc(1, sizeof *file + strlen(path) + 1);

	if (!file)
		return NULL;
	file->watched.path = memcpy(file->path, path, strlen(path) + 1);
	file->watched.kind = kind;
	return file;
}

/* Returns whether its content has changed. */
static bool ca_file_look(const struct caller *caller, struct ca_file *file)
{
	struct digest before = file->watched.digest;

	file->fault.status = TLSSEP_STATUS_OK;
	if (watched_look(caller, &file->watched, &file->fault) != LOOK_SAME)
		bundle_clear(&file->bundle);
	return !digests_equal(&before, &file->watched.digest);
}

static void ca_file_decode(struct ca_file *file)
{
	bool decoded;

	if (file->watched.kind == FILE_SYSTEM)
		decoded = bundle_skim(&file->bundle, &file->watched.text, &file->fault);
	else
		decoded = bundle_decode(&file->bundle, &file->watched.text, &file->fault);
	if (decoded) {
		file_wipe(&file->watched.text);
		return;
	}
	bundle_clear(&file->bundle);
	memory_blame(file->path, &file->fault);
	if (file->fault.status == TLSSEP_STATUS_IDENTITY)
		file->fault.status = TLSSEP_STATUS_CONFIG;
}

static bool ca_file_find(struct ca_file *file, uint32_t hash, struct message *answer,
                         struct error *error)
{
	if (file->fault.status == TLSSEP_STATUS_OK && file->watched.text.data)
		ca_file_decode(file);
	if (file->fault.status != TLSSEP_STATUS_OK) {
		*error = file->fault;
		return false;
	}
	bundle_put(&file->bundle, hash, answer);
	return true;
}

struct anchors anchors_at(const struct caller *caller, const char *path)
{
	if (strcmp(path, SYSTEM_TRUST) != 0)
		return (struct anchors){ caller, FILE_POLICY, path, .file_path = path };
	return (struct anchors){ caller, FILE_SYSTEM, X509_get_default_cert_dir(),
		                 .file_path = X509_get_default_cert_file() };
}

int is_hashed_name(const struct dirent *entry)
{
	return fnmatch(HASHED_NAME, entry->d_name, 0) == 0;
}

static bool digest_names(struct anchors *anchors, struct error *error)
{
	AUTO_LISTING names = { NULL, 0 };

	if (!list_directory(anchors->caller, anchors->directory_path, anchors->kind, is_hashed_name,
	                    &names, error))
		return false;
	if (names.count == 0)
		return fail(error, TLSSEP_STATUS_CONFIG,
		            "the directory %s has no certificate under a hashed name; run: openssl "
		            "rehash DIR",
		            anchors->directory_path);
	AUTO_FREE char(*all)[NAME_ROOM] = calloc(names.count, NAME_ROOM);
	if (!all)
		return fail_memory(error);
	for (size_t i = 0; i < names.count; i++)
		OPENSSL_strlcpy(all[i], names.entry[i]->d_name, NAME_ROOM);
	return digest_add(&anchors->names, all, names.count * NAME_ROOM, error);
}

bool anchors_look(struct anchors *anchors, struct digest *ret, struct error *error)
{
	if (!anchors->has_hashed_names ||
	    stamp_outdated(&anchors->stamp, anchors->directory_path)) {
		anchors->stamp = stamp_of(anchors->directory_path);
		anchors->names = (struct digest){ { 0 } };
		anchors->has_hashed_names =
			anchors->stamp.is_directory && digest_names(anchors, error);
		/* The system's bundle can do without the directory. */
		if (anchors->stamp.is_directory && !anchors->has_hashed_names &&
		    (anchors->kind != FILE_SYSTEM || error->status == TLSSEP_STATUS_LIMIT))
			return false;
	}
	/* Counting the changes to the files in use spares us reading the others. */
	for (struct ca_file *member = anchors->members; member; member = member->next)
		if (ca_file_look(anchors->caller, member))
			anchors->member_changes++;
	*ret = anchors->names;
	return digest_add(ret, &anchors->member_changes, sizeof anchors->member_changes, error);
}

static struct ca_file *member_at(struct anchors *anchors, const char *path)
{
	for (struct ca_file *member = anchors->members; member; member = member->next)
		if (strcmp(member->path, path) == 0)
			return member;

	struct ca_file *added = ca_file_new(path, anchors->kind);
	if (!added)
		return NULL;
	ca_file_look(anchors->caller, added);
	added->next = anchors->members;
	anchors->members = added;
	return added;
}

bool anchors_find(struct anchors *anchors, uint32_t hash, struct message *answer,
                  struct error *error)
{
	size_t before = answer->at;

	for (unsigned suffix = 0; anchors->has_hashed_names; suffix++) {
		char path[PATH_MAX];
		struct stat node;

		(void)snprintf(path, sizeof path, "%s/%08x.%u", anchors->directory_path, hash,
		               suffix);
		if (file_absent(path))
			break;
		/* Peers choose the hash, so only a name that exists may become a member. */
		if (lstat(path, &node) < 0)
			return fail(error, TLSSEP_STATUS_CONFIG, "cannot read %s: %m", path);
		struct ca_file *member = member_at(anchors, path);
		if (!member)
			return fail_memory(error);
		/* Removing a certificate leaves its hashed link dangling until the next rehash. */
		bool dangles = access(path, F_OK) < 0 && errno == ENOENT;
		if (!dangles && !ca_file_find(member, hash, answer, error))
			return false;
	}
	bool has_file = anchors->kind == FILE_SYSTEM || !anchors->stamp.is_directory;
	if (answer->at > before || !has_file)
		return true;

	struct ca_file *file = member_at(anchors, anchors->file_path);
	if (!file)
		return fail_memory(error);
	if (ca_file_find(file, hash, answer, error))
		return true;
	/* A system that has a hashed directory needs no bundle beside it. */
	return anchors->has_hashed_names && error->status != TLSSEP_STATUS_LIMIT;
}

bool check_dnssec_anchors(const struct caller *caller, const char *path, struct error *error)
{
	AUTO_FILE file = { 0 };

	if (!file_read(caller, path, FILE_POLICY, &file, error))
		return false;
	/* With no anchor, every zone would look unsigned. */
	if (!has_trust_anchor(file.data))
		return fail(error, TLSSEP_STATUS_CONFIG, "%s holds no DNSKEY or DS record", path);
	return true;
}

bool has_trust_anchor(char *zone)
{
	while (zone) {
		char *line = strsep(&zone, "\n");

		line[strcspn(line, ";")] = '\0';
		while (line) {
			const char *word = strsep(&line, " \t");

			if (strcasecmp(word, "DNSKEY") == 0 || strcasecmp(word, "DS") == 0)
				return true;
		}
	}
	return false;
}
