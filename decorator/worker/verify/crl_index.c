#include "decorator/worker/verify/crl_index.h"

#include "channel/file.h"

#include <sys/mman.h>

DEFINE_AUTO(ASN1_TYPE, ASN1_TYPE_free)

void crl_index_release(struct crl_index *index)
{
	if (!index)
		return;
	index->references--;
	if (index->references > 0)
		return;
	for (size_t i = 0; i < index->count; i++) {
		X509_CRL_free(index->lists[i].header);
		EVP_PKEY_free(index->lists[i].checked_key);
	}
	if (index->is_mapped)
		munmap(index->data, index->size);
	else
		free(index->data);
	free(index->lists);
	free(index);
}

static struct crl_index *index_new(struct error *error)
{
	static uint64_t next_id;
	struct crl_index *index = calloc(1, sizeof *index);

	if (!index) {
		fail_memory(error);
		return NULL;
	}
	index->references = 1;
	index->id = next_id++;
	return index;
}

static bool read_list(struct crl_index *index, struct message *fields, struct error *error)
{
	struct indexed_crl *lists = reallocarray(index->lists, index->count + 1, sizeof *lists);

	if (!lists)
		return fail_memory(error);
	index->lists = lists;

	struct indexed_crl list = { .header = NULL };
	struct message header = get_bytes(fields);
	const uint8_t *der = header.data;
	list.body = get_bytes(fields);
	list.serials = get_bytes(fields);
	if (!fields->bad && list.serials.size % sizeof(struct digest) == 0)
		list.header = d2i_X509_CRL(NULL, &der, (long)header.size);
	if (!list.header)
		return fail(error, TLSSEP_STATUS_SYSTEM, "cannot decode the index of a CRL");
	lists[index->count++] = list;
	return true;
}

static bool read_lists(struct crl_index *index, struct error *error)
{
	struct message fields = MESSAGE(index->data, index->size);

	while (!message_done(&fields))
		if (!read_list(index, &fields, error))
			return false;
	return true;
}

static bool map_data(struct crl_index *index, int fd, struct error *error)
{
	struct stat node;

	if (!stat_descriptor(fd, &node))
		return fail_errno(error, "cannot map a CRL");
	void *data = mmap(NULL, (size_t)node.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
	if (data == MAP_FAILED)
		return fail_errno(error, "cannot map a CRL");
	index->data = data;
	index->size = (size_t)node.st_size;
	index->is_mapped = true;
	return true;
}

struct crl_index *crl_index_map(int fd, struct error *error)
{
	AUTO(crl_index_s) index = index_new(error);

	if (!index || !map_data(index, fd, error) || !read_lists(index, error))
		return NULL;
	return TAKE(index);
}

struct crl_index *crl_index_decode(const struct file *file, struct error *error)
{
	AUTO(crl_index_s) index = index_new(error);
	AUTO_FILE made = { 0 };

	if (!index || !crl_index_make(file, &made, error))
		return NULL;
	index->data = (uint8_t *)TAKE(made.data);
	index->size = made.size;
	if (!read_lists(index, error))
		return NULL;
	return TAKE(index);
}

bool crl_lists(const struct indexed_crl *list, const struct digest *serial)
{
	size_t count = list->serials.size / sizeof *serial;

	return bsearch(serial, list->serials.data, count, sizeof *serial, compare_serials) != NULL;
}

bool crl_signed_by(struct indexed_crl *list, EVP_PKEY *key)
{
	const ASN1_BIT_STRING *signature;
	const X509_ALGOR *algorithm;
	const uint8_t *der = list->body.data;

	if (list->checked_key && EVP_PKEY_eq(list->checked_key, key) == 1)
		return list->signed_by_it;

	/* As a value of type ANY, the signed part stays as its bytes, with no entry decoded. */
	AUTO(ASN1_TYPE) signed_part = d2i_ASN1_TYPE(NULL, &der, (long)list->body.size);
	if (!signed_part)
		return false;
	X509_CRL_get0_signature(list->header, &signature, &algorithm);
	int result =
		ASN1_item_verify(ASN1_ITEM_rptr(ASN1_ANY), algorithm, signature, signed_part, key);

	/* A negative result may come from a lack of memory, so it is not kept. */
	if (result >= 0 && EVP_PKEY_up_ref(key)) {
		EVP_PKEY_free(list->checked_key);
		list->checked_key = key;
		list->signed_by_it = result == 1;
	}
	return result == 1;
}
