#include "decorator/load/anchors.h"

#include "decorator/pki/bundle.h"
#include "decorator/pki/memory.h"

#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

#define HEX "[0-9a-f]"
#define HASHED_NAME HEX HEX HEX HEX HEX HEX HEX HEX ".[0-9]*"

/* A file of certificates. It is read at a look, and decoded when it is first needed. */
struct ca_file {
	struct watched watched;
	struct bundle bundle;
	struct error fault; /* unless its status is OK; it stands until the next look */
	char path[];
};

struct anchors {
	const struct caller *caller;
	enum file_kind kind;
	struct ca_file *file;

	/* If the path is a directory, or the system's: */
	const char *directory;
	struct stamp stamp;
	struct error fault; /* of the listing, unless its status is OK */
	struct listing names;
	struct ca_file **members; /* one for each name, and NULL until it is needed */
	uint64_t changes;         /* of the names, and of those members' contents */
};

/* Its path is the directory and the name, or the first alone if name is NULL. */
static struct ca_file *ca_file_new(const char *directory, const char *name, enum file_kind kind)
{
	size_t size = strlen(directory) + strlen(name ?: "") + sizeof "/";
	struct ca_file *file = calloc(1, sizeof *file + size);

	if (!file)
		return NULL;
	(void)snprintf(file->path, size, "%s%s%s", directory, name ? "/" : "", name ?: "");
	file->watched = (struct watched){ .path = file->path, .kind = kind };
	return file;
}

static void ca_file_free(struct ca_file *file)
{
	if (!file)
		return;
	file_wipe(&file->watched.text);
	bundle_clear(&file->bundle);
	free(file);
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
	/* Skimming passes over a certificate that there was no memory for. */
	memory_blame(file->path, &file->fault);
	if (decoded && file->fault.status == TLSSEP_STATUS_OK) {
		file_wipe(&file->watched.text);
		return;
	}
	bundle_clear(&file->bundle);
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

struct anchors *anchors_new(const struct caller *caller, const char *path)
{
	AUTO(anchors_s) anchors = calloc(1, sizeof *anchors);

	if (!anchors)
		return NULL;
	anchors->caller = caller;
	if (strcmp(path, SYSTEM_TRUST) == 0) {
		anchors->kind = FILE_SYSTEM;
		anchors->directory = X509_get_default_cert_dir();
		anchors->file = ca_file_new(X509_get_default_cert_file(), NULL, FILE_SYSTEM);
	} else {
		anchors->kind = FILE_POLICY;
		anchors->directory = path;
		anchors->file = ca_file_new(path, NULL, FILE_POLICY);
	}
	return anchors->file ? TAKE(anchors) : NULL;
}

static void forget_members(struct anchors *anchors)
{
	for (size_t i = 0; i < anchors->names.count; i++)
		ca_file_free(anchors->members[i]);
	free(TAKE(anchors->members));
	listing_clear(&anchors->names);
}

void anchors_free(struct anchors *anchors)
{
	if (!anchors)
		return;
	forget_members(anchors);
	ca_file_free(anchors->file);
	free(anchors);
}

int is_hashed_name(const struct dirent *entry)
{
	return fnmatch(HASHED_NAME, entry->d_name, 0) == 0;
}

static bool same_names(const struct listing *a, const struct listing *b)
{
	if (a->count != b->count)
		return false;
	for (size_t i = 0; i < a->count; i++)
		if (strcmp(a->entry[i]->d_name, b->entry[i]->d_name) != 0)
			return false;
	return true;
}

static bool list_members(struct anchors *anchors, struct error *error)
{
	AUTO_LISTING names = { NULL, 0 };

	if (!list_directory(anchors->caller, anchors->directory, anchors->kind, is_hashed_name,
	                    &names, error))
		return false;
	if (names.count == 0)
		return fail(error, TLSSEP_STATUS_CONFIG,
		            "the directory %s has no certificate under a hashed name; run: openssl "
		            "rehash DIR",
		            anchors->directory);
	if (same_names(&names, &anchors->names))
		return true;

	forget_members(anchors);
	anchors->changes++;
	anchors->members = calloc(names.count, sizeof(struct ca_file *));
	if (!anchors->members)
		return fail_memory(error);
	anchors->names = names;
	names = (struct listing){ NULL, 0 };
	return true;
}

/* Only the members that have been asked for are looked at: nothing rests on the others. */
static void look_at_directory(struct anchors *anchors)
{
	if (anchors->names.count == 0 || stamp_outdated(&anchors->stamp, anchors->directory)) {
		anchors->stamp = stamp_of(anchors->directory);
		anchors->fault.status = TLSSEP_STATUS_OK;
		if (!anchors->stamp.is_directory || !list_members(anchors, &anchors->fault))
			forget_members(anchors);
	}
	for (size_t i = 0; i < anchors->names.count; i++)
		if (anchors->members[i] && ca_file_look(anchors->caller, anchors->members[i]))
			anchors->changes++;
}

static bool uses_file(const struct anchors *anchors)
{
	return anchors->kind == FILE_SYSTEM || !anchors->stamp.is_directory;
}

bool anchors_look(struct anchors *anchors, struct digest *ret, struct error *error)
{
	look_at_directory(anchors);
	*ret = (struct digest){ { 0 } };
	if (uses_file(anchors)) {
		ca_file_look(anchors->caller, anchors->file);
		*ret = anchors->file->watched.digest;
	}
	/* Counting a directory's changes spares us reading all of it. */
	if (anchors->names.count > 0)
		return digest_add(ret, &anchors->changes, sizeof anchors->changes, error);
	return true;
}

static int compare_with_name(const void *name, const void *element)
{
	const struct dirent *const *entry = element;

	return strcmp(name, (*entry)->d_name);
}

static bool find_in_directory(struct anchors *anchors, uint32_t hash, struct message *answer,
                              struct error *error)
{
	const struct listing *names = &anchors->names;

	for (unsigned suffix = 0; names->count > 0; suffix++) {
		char name[sizeof "01234567.4294967295"];

		(void)snprintf(name, sizeof name, "%08x.%u", hash, suffix);
		struct dirent **found = bsearch(name, names->entry, names->count,
		                                sizeof(struct dirent *), compare_with_name);
		if (!found)
			break;

		struct ca_file **member = &anchors->members[found - names->entry];
		if (!*member) {
			*member = ca_file_new(anchors->directory, name, anchors->kind);
			if (!*member)
				return fail_memory(error);
			ca_file_look(anchors->caller, *member);
		}
		/* Removing a certificate leaves its hashed link dangling until the next rehash. */
		if (!(*member)->watched.is_read && access((*member)->path, F_OK) < 0 &&
		    errno == ENOENT)
			continue;
		if (!ca_file_find(*member, hash, answer, error))
			return false;
	}
	return true;
}

bool anchors_find(struct anchors *anchors, uint32_t hash, struct message *answer,
                  struct error *error)
{
	bool has_members = anchors->names.count > 0;
	size_t before = answer->at;

	if (anchors->fault.status == TLSSEP_STATUS_LIMIT || (!has_members && !uses_file(anchors))) {
		*error = anchors->fault;
		return false;
	}
	if (!find_in_directory(anchors, hash, answer, error))
		return false;
	if (answer->at > before || !uses_file(anchors))
		return true;
	if (ca_file_find(anchors->file, hash, answer, error))
		return true;
	/* A system that has a hashed directory needs no bundle beside it. */
	return has_members && error->status != TLSSEP_STATUS_LIMIT;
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
