/* Prints the response to an HTTPS request, as in: client localhost:8443 / */
#include <err.h>
#include <stdio.h>
#include <string.h>
#include <tlssep.h>

static void check(tlssep_status_t status)
{
	if (status != TLSSEP_STATUS_OK)
		errx(1, "%s", tlssep_detail());
}

int main(int argc, char **argv)
{
	tlssep_context_t context;
	tlssep_desc_t server;
	char buf[16384];

	if (argc != 3 || strpbrk(argv[2], " \r\n"))
		errx(2, "usage: client HOST[:PORT] PATH");
	int n = snprintf(buf, sizeof buf, "GET %s HTTP/1.0\r\nHost: %s\r\n\r\n", argv[2], argv[1]);
	if (n >= (int)sizeof buf)
		errx(2, "the request is too long");

	check(tlssep_init(&context));
	check(tlssep_dial(&context, argv[1], "443", NULL, &server)); /* verifies, or fails */
	check(tlssep_write(&server, buf, n, NULL));
	do {
		check(tlssep_read(&server, buf, sizeof buf, &n)); /* a cut stream fails too */
		if (fwrite(buf, 1, (size_t)n, stdout) != (size_t)n || fflush(stdout) != 0)
			err(1, "standard output");
	} while (n > 0);
	check(tlssep_close(&server));
	check(tlssep_terminate(&context));
	return 0;
}
