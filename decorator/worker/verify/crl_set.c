#include "decorator/worker/verify/crl_set.h"

#include "decorator/worker/base/ask.h"
#include "decorator/worker/base/cache.h"
#include "decorator/worker/verify/supplied.h"

/* The latest content of a source. It is cached by number, so a new index unmaps the old one. */
struct mapped_source {
	struct digest digest;
	struct crl_index *index;
};

static void mapped_source_free(void *value)
{
	struct mapped_source *mapped = value;

	crl_index_release(mapped->index);
	free(mapped);
}

DEFINE_CACHE(mapped_sources, MEGABYTES(256), mapped_source_free);

/* The results of these three belong to the cache. */

static struct crl_index *find_mapped(struct source_id source)
{
	const struct mapped_source *mapped = cache_get(&mapped_sources, KEY_OF(source.number));

	if (!mapped || !digests_equal(&mapped->digest, &source.digest))
		return NULL;
	return mapped->index;
}

static struct crl_index *map_source(struct source_id source, int fd, struct error *error)
{
	AUTO_FREE struct mapped_source *mapped = malloc(sizeof *mapped);

	if (!mapped) {
		fail_memory(error);
		return NULL;
	}
	struct crl_index *index = crl_index_map(fd, error);
	if (!index)
		return NULL;
	*mapped = (struct mapped_source){ source.digest, index };
	if (!cache_put(&mapped_sources, KEY_OF(source.number), TAKE(mapped), index->size, NEVER,
	               error))
		return NULL;
	return index;
}

static struct crl_index *index_of(struct source_id source, struct digest *ret_used,
                                  struct error *error)
{
	struct crl_index *index = find_mapped(source);
	struct crls_answer latest;

	*ret_used = source.digest;
	if (index)
		return index;
	AUTO(answer_t) answer = ask_crls(source.number, &latest, error);
	if (!answer)
		return NULL;
	*ret_used = latest.digest;
	source.digest = latest.digest;

	/* Another handshake may have mapped it while we waited. */
	index = find_mapped(source);
	if (index)
		return index;
	return map_source(source, answer->fd, error);
}

static bool add_index(struct crl_set *set, struct crl_index *index, struct error *error)
{
	struct crl_index **grown =
		reallocarray(set->indexes, set->count + 1, sizeof(struct crl_index *));

	if (!grown)
		return fail_memory(error);
	set->indexes = grown;
	set->indexes[set->count++] = index;
	index->references++;
	return true;
}

bool crl_set_add_source(struct crl_set *set, struct source_id source, struct digest *ret_used,
                        struct error *error)
{
	struct crl_index *index = index_of(source, ret_used, error);

	return index && add_index(set, index, error);
}

bool crl_set_add_policy(struct crl_set *set, struct verification *verification, struct error *error)
{
	struct message sources = verification->trust.crl_sources;

	while (!sources.bad && sources.at < sources.size) {
		struct source_id source;
		struct digest used;

		code_source_id(DECODER(&sources), &source);
		if (!crl_set_add_source(set, source, &used, error))
			return false;
		note_source_digest(verification, &source, &used);
	}
	return true;
}

bool crl_set_add_program(struct crl_set *set, const struct verification *verification,
                         struct error *error)
{
	const struct supplied *supplied = verification->supplied;

	if (!supplied || !supplied->crls)
		return true;
	return add_index(set, supplied->crls, error);
}

void crl_set_clear(struct crl_set *set)
{
	for (size_t i = 0; i < set->count; i++)
		crl_index_release(set->indexes[i]);
	free(set->indexes);
}

struct indexed_crl *crl_next(struct crl_cursor *cursor)
{
	while (cursor->index < cursor->set->count) {
		struct crl_index *index = cursor->set->indexes[cursor->index];

		if (cursor->list < index->count)
			return &index->lists[cursor->list++];
		cursor->index++;
		cursor->list = 0;
	}
	return NULL;
}
