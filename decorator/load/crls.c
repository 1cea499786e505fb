#include "decorator/load/crls.h"

#include "decorator/pki/crl.h"
#include "decorator/pki/memory.h"

#include <fcntl.h>
#include <malloc.h>
#include <sys/mman.h>

#define ALL_SEALS (F_SEAL_SEAL | F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_WRITE)

static bool fill_and_seal(int fd, const struct file *index)
{
	errno = ENOMEM; /* A short write sets no error of its own. */
	if (write(fd, index->data, index->size) != (ssize_t)index->size)
		return false;
	return fcntl(fd, F_ADD_SEALS, ALL_SEALS) == 0;
}

static int64_t first_expiry(struct message index)
{
	int64_t first = NEVER;

	while (!index.bad && index.at < index.size) {
		struct message header = get_bytes(&index);
		const uint8_t *der = header.data;
		AUTO(X509_CRL) list = d2i_X509_CRL(NULL, &der, (long)header.size);

		get_bytes(&index); /* the body */
		get_bytes(&index); /* the serials */
		if (list && X509_CRL_get0_nextUpdate(list))
			first = MIN(first, certificate_time(X509_CRL_get0_nextUpdate(list)));
	}
	return first == NEVER ? 0 : first;
}

/* We pass on what we have decoded and never the file, which might hold a key as well. */
int crls_seal(const struct file *file, int64_t *ret_expires, struct error *error)
{
	AUTO_FILE index = { 0 };
	bool made = crl_index_make(file, &index, error);

	/* The decoded entries took ten times the size of the file, which malloc(3) would keep. */
	malloc_trim(0);
	if (!made) {
		memory_blame(file->path, error);
		if (error->status == TLSSEP_STATUS_IDENTITY)
			error->status = TLSSEP_STATUS_CONFIG;
		return -1;
	}
	AUTO_CLOSE int fd = memfd_create("tlssep-crls", MFD_CLOEXEC | MFD_ALLOW_SEALING);
	if (fd < 0 || !fill_and_seal(fd, &index)) {
		fail_errno(error, file->path);
		return -1;
	}
	*ret_expires = first_expiry(MESSAGE(index.data, index.size));
	return take_fd(&fd);
}
