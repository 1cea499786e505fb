#include "decorator/keeper/sources.h"

#include "decorator/keeper/log.h"
#include "decorator/load/anchors.h"
#include "decorator/load/crls.h"
#include "decorator/load/identity.h"

#include <fcntl.h>
#include <search.h>
#include <string.h>

/* It is never freed, so that its number stays valid. */
struct source {
	enum source_kind kind;
	const char *path;
	uint32_t number;

	/* Under this lock, which is held while the files are read and decoded. */
	pthread_mutex_t lock;
	int64_t next_look;
	struct digest digest;
	struct error fault;      /* unless its status is OK; it stands until the next look */
	struct anchors *anchors; /* for SOURCE_ANCHORS */
	struct watched file;     /* for the other kinds */
	int crls;                /* the memfd, or -1 until they are needed */
	char *last_logged;       /* for is_new_fault() */
	char path_text[];
};

/* The lock is held only to search and to add. */
static struct {
	pthread_mutex_t lock;
	void *by_path, *by_number;
	uint32_t count;
} table = { .lock = PTHREAD_MUTEX_INITIALIZER };

static const struct caller *caller;

void sources_prepare(const struct caller *served)
{
	caller = served;
}

static int compare_paths(const void *first, const void *second)
{
	const struct source *a = first, *b = second;

	if (a->kind != b->kind)
		return (int)a->kind - (int)b->kind;
	return strcmp(a->path, b->path);
}

static int compare_numbers(const void *first, const void *second)
{
	const struct source *a = first, *b = second;

	if (a->number == b->number)
		return 0;
	return a->number < b->number ? -1 : 1;
}

/* Needs the table's lock. */
static struct source *add_source(enum source_kind kind, const char *path)
{
	AUTO_FREE struct source *source = calloc(1, sizeof *source + strlen(path) + 1);

	if (!source)
		return NULL;
	source->kind = kind;
	source->path = memcpy(source->path_text, path, strlen(path) + 1);
	source->number = table.count;
	source->file.path = source->path;
	source->file.kind = kind == SOURCE_STAPLE ? FILE_PUBLIC : FILE_POLICY;
	source->crls = -1;
	pthread_mutex_init(&source->lock, NULL);
	if (!tsearch(source, &table.by_path, compare_paths))
		return NULL;
	if (!tsearch(source, &table.by_number, compare_numbers)) {
		tdelete(source, &table.by_path, compare_paths);
		return NULL;
	}
	table.count++;
	return TAKE(source);
}

static void look_at_anchors(struct source *source)
{
	if (!source->anchors)
		source->anchors = anchors_new(caller, source->path);
	if (!source->anchors)
		fail_memory(&source->fault);
	if (!source->anchors || !anchors_look(source->anchors, &source->digest, &source->fault))
		source->digest = (struct digest){ { 0 } };
}

/* Locks a source, and takes up any change to it. */
static struct source *enter(struct source *source)
{
	pthread_mutex_lock(&source->lock);
	if (now_ms() < source->next_look)
		return source;
	source->fault.status = TLSSEP_STATUS_OK;
	if (source->kind == SOURCE_ANCHORS) {
		look_at_anchors(source);
	} else {
		if (watched_look(caller, &source->file, &source->fault) != LOOK_SAME)
			close_fd(&source->crls);
		source->digest = source->file.digest;
	}
	source->next_look = deadline_in(LOOK_INTERVAL_MS);
	return source;
}

static void leave(struct source *source)
{
	if (source)
		pthread_mutex_unlock(&source->lock);
}

typedef struct source entered_source;
DEFINE_AUTO(entered_source, leave)

static struct source *enter_by_path(enum source_kind kind, const char *path, struct error *error)
{
	pthread_mutex_lock(&table.lock);
	struct source **found =
		tfind(&(struct source){ kind, .path = path }, &table.by_path, compare_paths);
	struct source *source = found ? *found : add_source(kind, path);
	pthread_mutex_unlock(&table.lock);

	if (!source) {
		fail_memory(error);
		return NULL;
	}
	return enter(source);
}

static struct source *enter_by_number(enum source_kind kind, uint32_t number, struct error *error)
{
	pthread_mutex_lock(&table.lock);
	struct source **found =
		tfind(&(struct source){ .number = number }, &table.by_number, compare_numbers);
	struct source *source = found ? *found : NULL;
	pthread_mutex_unlock(&table.lock);

	if (!source || source->kind != kind) {
		error_set(error, TLSSEP_STATUS_DENIED, "no rule has named such a file");
		return NULL;
	}
	return enter(source);
}

static bool check_usable(const struct source *source, struct error *error)
{
	if (source->fault.status == TLSSEP_STATUS_OK)
		return true;
	*error = source->fault;
	return false;
}

bool source_identify(enum source_kind kind, const char *path, uint32_t *ret_number,
                     struct digest *ret_digest, struct error *error)
{
	AUTO(entered_source) source = enter_by_path(kind, path, error);

	if (!source)
		return false;
	*ret_number = source->number;
	*ret_digest = source->digest;
	return true;
}

bool source_anchors(uint32_t number, uint32_t hash, struct message *answer,
                    struct digest *ret_digest, struct error *error)
{
	AUTO(entered_source) source = enter_by_number(SOURCE_ANCHORS, number, error);

	if (!source || !check_usable(source, error))
		return false;
	*ret_digest = source->digest;
	return anchors_find(source->anchors, hash, answer, error);
}

int source_crls(uint32_t number, struct digest *ret_digest, struct error *error)
{
	AUTO(entered_source) source = enter_by_number(SOURCE_CRLS, number, error);

	if (!source)
		return -1;
	if (source->crls < 0 && source->fault.status == TLSSEP_STATUS_OK)
		source->crls = crls_seal(&source->file.text, &source->fault);
	if (!check_usable(source, error))
		return -1;
	file_wipe(&source->file.text);
	*ret_digest = source->digest;

	int copy = fcntl(source->crls, F_DUPFD_CLOEXEC, 0);
	if (copy < 0)
		fail_errno(error, source->path);
	return copy;
}

bool source_staple(const char *path, const X509 *leaf, struct message *answer, int64_t *ret_expires,
                   struct error *error)
{
	AUTO(entered_source) source = enter_by_path(SOURCE_STAPLE, path, error);
	struct error fault;

	if (!source)
		return false;
	if (check_usable(source, &fault) &&
	    check_staple(&source->file.text, leaf, ret_expires, &fault)) {
		put_raw(answer, source->file.text.data, source->file.text.size);
		return true;
	}
	*ret_expires = 0;
	if (is_new_fault(&source->last_logged, &fault))
		log_line(LOG_WARNING, "not stapling: %s", fault.text);
	return true;
}
