/* Greets each client, one at a time, by the name in its certificate. */
#include "listen.h"

#include <tlssep.h>

static tlssep_status_t greet(tlssep_desc_t *client, const char *name)
{
	char buf[8192];
	int n;

	tlssep_status_t status = tlssep_settimeout(client, TLSSEP_READ, 5000);
	if (status == TLSSEP_STATUS_OK)
		status = tlssep_read(client, buf, sizeof buf, &n);
	if (status != TLSSEP_STATUS_OK)
		return status;
	n = snprintf(buf, sizeof buf,
	             "HTTP/1.0 200 OK\r\nContent-Type: text/plain\r\n\r\nHello, %s.\n", name);
	return tlssep_write(client, buf, n, NULL);
}

int main(int argc, char **argv)
{
	tlssep_context_t context;
	tlssep_desc_t client;
	char name[TLSSEP_MAX_NAME_SIZE];

	if (argc != 2 && argc != 3)
		errx(2, "usage: greeter PORT [ADDRESS]");
	if (tlssep_init(&context) != TLSSEP_STATUS_OK ||
	    tlssep_check_identity(&context, NULL) != TLSSEP_STATUS_OK)
		errx(1, "%s", tlssep_detail());

	int listener = listen_on(argv[2], argv[1]);
	for (;;) {
		int fd = accept(listener, NULL, NULL);
		if (fd < 0) {
			warn("accept");
			continue;
		}
		/* Asking for the name is what demands a verified certificate. */
		tlssep_status_t status = tlssep_accept(&context, fd, NULL, name, &client);
		if (status == TLSSEP_STATUS_LOST)
			errx(1, "%s", tlssep_detail());
		if (status != TLSSEP_STATUS_OK || greet(&client, name) != TLSSEP_STATUS_OK)
			warnx("%s", tlssep_detail());
		if (tlssep_close(&client) != TLSSEP_STATUS_OK)
			warnx("%s", tlssep_detail());
	}
}
