#include "decorator/keeper/sources.h"

#include "decorator/keeper/items.h"
#include "decorator/keeper/log.h"
#include "decorator/load/anchors.h"
#include "decorator/load/crls.h"
#include "decorator/load/identity.h"
#include "decorator/status/usage.h"

#include <fcntl.h>
#include <stdatomic.h>

/* Its name is the path. All of it is under the item's lock. */
struct source {
	struct item item;
	struct digest digest;
	struct anchors anchors; /* for SOURCE_ANCHORS */
	struct watched file;    /* for the other kinds */
	int crls;               /* the memfd, or -1 until they are needed */
	struct usage *usage;    /* NULL until they have been needed */
	char *last_logged;      /* for is_new_fault() */
};

static struct items tables[SOURCE_KINDS] = { ITEMS_OF(struct source), ITEMS_OF(struct source),
	                                     ITEMS_OF(struct source), ITEMS_OF(struct source) };
static const struct caller *caller;
static atomic_uint crl_changes;

void sources_prepare(const struct caller *served)
{
	caller = served;
}

/* Takes up any change, and fails if the source is unusable. Needs its lock. */
static bool look(struct source *source, enum source_kind kind, struct error *error)
{
	struct error *fault = &source->item.fault;
	bool is_new = !source->file.path;

	if (is_new) {
		source->file.path = source->item.name;
		source->file.kind = kind == SOURCE_STAPLE ? FILE_PUBLIC : FILE_POLICY;
		source->anchors = anchors_at(caller, source->item.name);
		source->crls = -1;
	}
	if (item_is_due(&source->item)) {
		fault->status = TLSSEP_STATUS_OK;
		if (kind != SOURCE_ANCHORS) {
			if (watched_look(caller, &source->file, fault) != LOOK_SAME)
				close_fd(&source->crls);
			if (kind == SOURCE_CRLS && !is_new &&
			    !digests_equal(&source->digest, &source->file.digest))
				crl_changes++;
			source->digest = source->file.digest;
		} else if (!anchors_look(&source->anchors, &source->digest, error)) {
			source->digest = (struct digest){ { 0 } };
			*fault = *error;
		}
	}
	*error = *fault;
	return fault->status == TLSSEP_STATUS_OK;
}

void sources_look_at_crls(void)
{
	struct error reported_when_needed;

	for (uint32_t number = 0; items_at(&tables[SOURCE_CRLS], number); number++) {
		struct source *source = items_at(&tables[SOURCE_CRLS], number);

		if (pthread_mutex_trylock(&source->item.lock) != 0)
			continue;
		look(source, SOURCE_CRLS, &reported_when_needed);
		pthread_mutex_unlock(&source->item.lock);
	}
}

unsigned sources_crl_changes(void)
{
	return crl_changes;
}

static struct source *numbered(enum source_kind kind, uint32_t number, struct error *error)
{
	struct source *source = items_at(&tables[kind], number);

	if (!source)
		error_set(error, TLSSEP_STATUS_DENIED, "no rule has named such a file");
	return source;
}

bool source_identify(enum source_kind kind, const char *path, uint32_t *ret_number,
                     struct digest *ret_digest, struct error *error)
{
	struct source *source = items_find(&tables[kind], path, true);
	struct error reported_when_needed;

	if (!source)
		return fail_memory(error);
	HOLD(&source->item.lock);
	look(source, kind, &reported_when_needed);
	*ret_number = source->item.number;
	*ret_digest = source->digest;
	return true;
}

bool source_anchors(uint32_t number, uint32_t hash, struct message *answer,
                    struct digest *ret_digest, struct error *error)
{
	struct source *source = numbered(SOURCE_ANCHORS, number, error);

	if (!source)
		return false;
	HOLD(&source->item.lock);
	if (!look(source, SOURCE_ANCHORS, error))
		return false;
	*ret_digest = source->digest;
	return anchors_find(&source->anchors, hash, answer, error);
}

/* Needs the source's lock. */
static int seal(struct source *source, struct error *error)
{
	int64_t expires = 0;
	int sealed = crls_seal(&source->file.text, &expires, error);

	if (!source->usage)
		source->usage = usage_add(USAGE_CRLS, source->item.name, NULL);
	if (source->usage && sealed >= 0)
		source->usage->expires = expires;
	return sealed;
}

int source_crls(uint32_t number, struct digest *ret_digest, struct error *error)
{
	struct source *source = numbered(SOURCE_CRLS, number, error);

	if (!source)
		return -1;
	HOLD(&source->item.lock);
	if (!look(source, SOURCE_CRLS, error))
		return -1;
	if (source->crls < 0)
		source->crls = seal(source, error);
	if (source->crls < 0) {
		source->item.fault = *error;
		return -1;
	}
	file_wipe(&source->file.text);
	*ret_digest = source->digest;

	int copy = fcntl(source->crls, F_DUPFD_CLOEXEC, 0);
	if (copy < 0)
		fail_errno(error, source->item.name);
	return copy;
}

bool source_staple(const char *path, const X509 *leaf, struct message *answer, int64_t *ret_expires,
                   struct error *error)
{
	struct source *source = items_find(&tables[SOURCE_STAPLE], path, true);
	struct error fault;

	if (!source)
		return fail_memory(error);
	HOLD(&source->item.lock);
	if (look(source, SOURCE_STAPLE, &fault) &&
	    check_staple(&source->file.text, leaf, ret_expires, &fault)) {
		put_raw(answer, source->file.text.data, source->file.text.size);
		return true;
	}
	*ret_expires = 0;
	if (is_new_fault(&source->last_logged, &fault))
		log_line(LOG_WARNING, "not stapling: %s", fault.text);
	return true;
}
