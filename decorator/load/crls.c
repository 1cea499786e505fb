#include "decorator/load/crls.h"

#include "decorator/pki/memory.h"

#include <fcntl.h>
#include <sys/mman.h>

#define ALL_SEALS (F_SEAL_SEAL | F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_WRITE)

static bool write_crl(int fd, const X509_CRL *crl)
{
	uint8_t *der = NULL;
	int size = i2d_X509_CRL(crl, &der);

	errno = ENOMEM; /* if it could not be encoded, or the write is short */
	bool written = size > 0 && write(fd, der, (size_t)size) == size;
	OPENSSL_free(der);
	return written;
}

/* We pass on what we have decoded and never the file, which might hold a key as well. */
int crls_seal(const struct file *file, struct error *error)
{
	AUTO(crls) lists = decode_crls(file, error);

	if (!lists) {
		memory_blame(file->path, error);
		if (error->status == TLSSEP_STATUS_IDENTITY)
			error->status = TLSSEP_STATUS_CONFIG;
		return -1;
	}
	AUTO_CLOSE int fd = memfd_create("tlssep-crls", MFD_CLOEXEC | MFD_ALLOW_SEALING);
	bool made = fd >= 0;
	for (int i = 0; made && i < sk_X509_CRL_num(lists); i++)
		made = write_crl(fd, sk_X509_CRL_value(lists, i));
	if (!made || fcntl(fd, F_ADD_SEALS, ALL_SEALS) < 0) {
		fail_errno(error, file->path);
		return -1;
	}
	return take_fd(&fd);
}
