/* Asks two servers for their front page, and reads from whichever has something to say. */
#include <err.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/select.h>
#include <tlssep.h>

struct server {
	const char *host;
	tlssep_desc_t desc;
	long long received;
	bool done;
};

static void check(tlssep_status_t status)
{
	if (status != TLSSEP_STATUS_OK)
		errx(1, "%s", tlssep_detail());
}

static void ask(tlssep_context_t *context, struct server *server)
{
	char request[512];

	check(tlssep_dial(context, server->host, "443", NULL, &server->desc));
	if (server->desc.notificationfd >= FD_SETSIZE)
		errx(1, "too many open descriptors for select");
	int n = snprintf(request, sizeof request, "GET / HTTP/1.0\r\nHost: %.300s\r\n\r\n",
	                 server->host);
	check(tlssep_write(&server->desc, request, n, NULL));
}

/* The connection is a blocking one, but a readable notificationfd promises one read. */
static void receive(struct server *server)
{
	char buf[16384];
	int n;

	check(tlssep_read(&server->desc, buf, sizeof buf, &n));
	server->received += n;
	if (n == 0) {
		server->done = true;
		check(tlssep_close(&server->desc));
		printf("%s sent %lld bytes\n", server->host, server->received);
		fflush(stdout);
	}
}

int main(int argc, char **argv)
{
	tlssep_context_t context;

	if (argc != 3)
		errx(2, "usage: select HOST[:PORT] HOST[:PORT]");
	struct server servers[2] = { { .host = argv[1] }, { .host = argv[2] } };

	check(tlssep_init(&context));
	for (int i = 0; i < 2; i++)
		ask(&context, &servers[i]);

	while (!servers[0].done || !servers[1].done) {
		fd_set readable;

		FD_ZERO(&readable);
		for (int i = 0; i < 2; i++)
			if (!servers[i].done)
				FD_SET(servers[i].desc.notificationfd, &readable);
		if (select(FD_SETSIZE, &readable, NULL, NULL, NULL) < 0)
			err(1, "select");
		for (int i = 0; i < 2; i++)
			if (!servers[i].done && FD_ISSET(servers[i].desc.notificationfd, &readable))
				receive(&servers[i]);
	}
	check(tlssep_terminate(&context));
	return 0;
}
