#include "preload/alpn.h"

#include <string.h>

bool alpn_add(struct alpn *alpn, const uint8_t *protocol, size_t size)
{
	size_t at = strlen(alpn->text);

	if (size == 0 || at + size + 2 > sizeof alpn->text || memchr(protocol, ',', size) ||
	    memchr(protocol, ' ', size) || memchr(protocol, '\0', size))
		return false;
	if (at > 0)
		alpn->text[at++] = ',';
	memcpy(alpn->text + at, protocol, size);
	alpn->text[at + size] = '\0';
	return true;
}
