#include "decorator/worker/verify/verification.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void explain(struct verification *verification, const char *format, ...)
{
	char line[2 * sizeof(struct error)];
	va_list arguments;

	if (!verification->explanation)
		return;
	va_start(arguments, format);
	(void)vsnprintf(line, sizeof line, format, arguments);
	va_end(arguments);
	OPENSSL_strlcat(verification->explanation, line, EXPLANATION_MAX);
	OPENSSL_strlcat(verification->explanation, "\n", EXPLANATION_MAX);
}

void note_source_digest(struct verification *verification, const struct source_id *source,
                        const struct digest *used)
{
	if (memcmp(&source->digest, used, sizeof *used) != 0)
		verification->expires = 0;
}
