/*
 * The public files that workers know by number: CRLs, and trust anchors, which are found by the
 * hash of their subject so that no handshake loads them all.
 */
#include "decorator/keeper/keeper.h"

#include <dirent.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#define HEX "[0-9a-f]"
#define HASHED_NAME HEX HEX HEX HEX HEX HEX HEX HEX ".[0-9]*"

#define FAULT_MS 1000

struct fault {
	struct error error;
	int64_t until;
};

/* Its number outlives reloads; what we know of it does not. */
static struct source {
	char *path;
	const char *directory;   /* if it is a hashed one */
	certificates *bundle;    /* if it is a file of CAs */
	struct fault *faults[2]; /* as CAs and as CRLs, so as not to decode for each handshake */
	BIO *crls;               /* in DER, end to end, if it is a file of those */
} * sources;

static uint32_t source_count;

bool source_number(const char *path, uint32_t *ret, struct error *error)
{
	for (*ret = 0; *ret < source_count; ++*ret)
		if (strcmp(sources[*ret].path, path) == 0)
			return true;

	AUTO_FREE char *copy = strdup(path);
	struct source *grown = copy ? reallocarray(sources, source_count + 1, sizeof *grown) : NULL;
	if (!grown)
		return fail_memory(error);
	sources = grown;
	sources[source_count++] = (struct source){ .path = TAKE(copy) };
	return true;
}

const char *source_path(uint32_t number, struct error *error)
{
	if (number < source_count)
		return sources[number].path;
	error_set(error, TLSSEP_STATUS_DENIED, "no rule has named such a file");
	return NULL;
}

void sources_forget(void)
{
	for (uint32_t i = 0; i < source_count; i++) {
		sources[i].directory = NULL;
		certificates_free(TAKE(sources[i].bundle));
		BIO_free(TAKE(sources[i].crls));
		free(TAKE(sources[i].faults[0]));
		free(TAKE(sources[i].faults[1]));
	}
}

static enum file_kind kind_of(const struct source *source)
{
	return strcmp(source->path, SYSTEM_TRUST) == 0 ? FILE_SYSTEM : FILE_POLICY;
}

static certificates *read_anchors(const char *path, enum file_kind kind, struct error *error)
{
	AUTO_FILE file = { 0 };

	if (!file_read(path, kind, &file, error))
		return NULL;
	certificates *stack = decode_certificates(&file, error);
	if (!stack && error->status == TLSSEP_STATUS_IDENTITY)
		error->status = TLSSEP_STATUS_CONFIG;
	return stack;
}

enum shape { SHAPE_UNUSABLE, SHAPE_FILE, SHAPE_HASHED };

static enum shape shape_of(const char *path, enum file_kind kind, struct error *error)
{
	AUTO_CLOSE int fd = file_open(path, kind, error);

	if (fd < 0)
		return SHAPE_UNUSABLE;
	DIR *directory = fdopendir(fd);
	if (!directory)
		return SHAPE_FILE;
	take_fd(&fd);

	const struct dirent *entry;
	while ((entry = readdir(directory)) && fnmatch(HASHED_NAME, entry->d_name, 0) != 0)
		continue;
	closedir(directory);
	if (entry)
		return SHAPE_HASHED;
	error_set(
		error, TLSSEP_STATUS_CONFIG,
		"the directory %s has no certificate under a hashed name; run: openssl rehash DIR",
		path);
	return SHAPE_UNUSABLE;
}

/* Some systems keep a hashed directory, and some only a bundle, which is far slower to load. */
static bool open_source(struct source *source, struct error *error)
{
	enum file_kind kind = kind_of(source);
	const char *path = kind == FILE_SYSTEM ? X509_get_default_cert_dir() : source->path;
	enum shape shape = shape_of(path, kind, error);

	if (shape == SHAPE_HASHED)
		source->directory = path;
	else if (kind == FILE_SYSTEM)
		source->bundle = read_anchors(X509_get_default_cert_file(), kind, error);
	else if (shape == SHAPE_FILE)
		source->bundle = read_anchors(path, kind, error);
	return source->directory || source->bundle;
}

static bool load(struct source *source, bool (*reader)(struct source *, struct error *),
                 struct error *error)
{
	struct fault **fault = &source->faults[reader != open_source];

	if (*fault && now_ms() < (*fault)->until) {
		*error = (*fault)->error;
		return false;
	}
	free(TAKE(*fault));
	if (reader(source, error))
		return true;
	if (error->status != TLSSEP_STATUS_LIMIT && (*fault = malloc(sizeof **fault)))
		**fault = (struct fault){ *error, deadline_in(FAULT_MS) };
	return false;
}

static void put_matching(struct message *answer, const certificates *stack, uint32_t hash)
{
	for (int i = 0; i < sk_X509_num(stack); i++) {
		X509 *anchor = sk_X509_value(stack, i);

		if (X509_NAME_hash_ex(X509_get_subject_name(anchor), NULL, NULL, NULL) == hash)
			put_certificate(answer, anchor);
	}
}

bool source_anchors(struct message *answer, uint32_t number, uint32_t hash, struct error *error)
{
	if (!source_path(number, error))
		return false;
	struct source *source = &sources[number];
	if (!source->directory && !source->bundle && !load(source, open_source, error))
		return false;
	put_matching(answer, source->bundle, hash);

	for (unsigned suffix = 0; source->directory; suffix++) {
		char path[PATH_MAX];

		/* Peers choose the hash, so absent names are not watched; the directory is. */
		(void)snprintf(path, sizeof path, "%s/%08x.%u", source->directory, hash, suffix);
		if (access(path, F_OK) < 0 && errno == ENOENT)
			break;
		AUTO(certificates) stack = read_anchors(path, kind_of(source), error);
		if (!stack)
			return false;
		put_matching(answer, stack, hash);
	}
	return true;
}

/* We pass on what we have decoded and never the file, which might hold a key as well. */
static bool read_crls(struct source *source, struct error *error)
{
	AUTO_FILE file = { 0 };

	if (!file_read(source->path, FILE_POLICY, &file, error))
		return false;
	AUTO(crls) stack = decode_crls(&file, error);
	if (!stack)
		return fail(error, TLSSEP_STATUS_CONFIG, "%s", error->text);
	source->crls = BIO_new(BIO_s_mem());
	for (int i = 0; source->crls && i < sk_X509_CRL_num(stack); i++)
		if (!i2d_X509_CRL_bio(source->crls, sk_X509_CRL_value(stack, i)))
			BIO_free(TAKE(source->crls));
	return source->crls || fail_memory(error);
}

bool source_crls(struct message *answer, uint32_t number, uint32_t offset, struct error *error)
{
	char *der;

	if (!source_path(number, error) ||
	    (!sources[number].crls && !load(&sources[number], read_crls, error)))
		return false;
	size_t size = (size_t)BIO_get_mem_data(sources[number].crls, &der),
	       from = MIN(offset, size);
	put_u32(answer, (uint32_t)size);
	put_raw(answer, der + from, MIN(size - from, CRL_CHUNK));
	return true;
}

bool has_trust_anchor(char *zone)
{
	for (char *line; (line = strsep(&zone, "\n"));) {
		line = strsep(&line, ";");
		for (const char *word; (word = strsep(&line, " \t"));)
			if (strcasecmp(word, "DNSKEY") == 0 || strcasecmp(word, "DS") == 0)
				return true;
	}
	return false;
}
