#include "decorator/load/replaced.h"

struct digest_text key_id_of(const X509 *certificate)
{
	struct digest_text id = { "" };
	uint8_t *der = NULL;
	int size = i2d_X509_PUBKEY(X509_get_X509_PUBKEY(certificate), &der);

	if (size > 0)
		id = digest_bytes_in_hex(der, (size_t)size);
	OPENSSL_free(der);
	return id;
}

bool is_within_grace(time_t replaced)
{
	struct timespec now;

	/* time(2) can lag behind a file's time by a tick. */
	clock_gettime(CLOCK_REALTIME, &now);
	return replaced <= now.tv_sec && replaced > now.tv_sec - REPLACED_SECONDS;
}
