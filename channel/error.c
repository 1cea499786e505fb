#include "channel/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void error_set(struct error *error, tlssep_status_t status, const char *format, ...)
{
	char raw[sizeof error->text] = "";
	size_t used = 0;
	va_list arguments;

	va_start(arguments, format);
	(void)vsnprintf(raw, sizeof raw, format, arguments);
	va_end(arguments);

	for (const char *c = raw; *c && used + sizeof "\\xff" <= sizeof error->text; c++) {
		if (*c >= ' ' && *c <= '~')
			error->text[used++] = *c;
		else
			used += (size_t)snprintf(error->text + used, sizeof "\\xff", "\\x%02x",
			                         (unsigned char)*c);
	}
	error->text[used] = '\0';
	error->status = status;
}

void error_set_errno(struct error *error, const char *what)
{
	bool shortage = errno == EMFILE || errno == ENFILE || errno == ENOMEM || errno == ENOBUFS ||
	                errno == ETOOMANYREFS || errno == ENOSPC || errno == EAGAIN;

	/* The C library's words for this one say nothing of the cause. */
	if (errno == ETOOMANYREFS)
		error_set(error, TLSSEP_STATUS_LIMIT,
		          "%s: this user has more descriptors on their way between processes than "
		          "RLIMIT_NOFILE allows",
		          what);
	else
		error_set(error, shortage ? TLSSEP_STATUS_LIMIT : TLSSEP_STATUS_SYSTEM, "%s: %m",
		          what);
}

void error_import(struct error *error, uint32_t status, const char *untrusted, size_t size)
{
	char text[sizeof error->text] = "";

	memcpy(text, untrusted, MIN(size, sizeof text - 1));
	error_set(error, (tlssep_status_t)MIN(status, TLSSEP_STATUS_SYSTEM), "%s",
	          *text ? text : "the decorator gave no cause");
}
