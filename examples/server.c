/* Serves one page to a browser, with a process for each connection. */
#include "listen.h"

#include <signal.h>
#include <tlssep.h>
#include <unistd.h>

static const char response[] = "HTTP/1.0 200 OK\r\n"
			       "Content-Type: text/html\r\n"
			       "\r\n"
			       "<!doctype html><title>libtlssep</title>\n"
			       "<p>This server has never seen its own private key.\n";

static void check(tlssep_status_t status)
{
	if (status != TLSSEP_STATUS_OK)
		errx(1, "%s", tlssep_detail());
}

static _Noreturn void serve(tlssep_context_t *context, int fd)
{
	tlssep_desc_t client;
	char request[8192];
	int n;

	check(tlssep_accept(context, fd, NULL, NULL, &client));
	check(tlssep_settimeout(&client, TLSSEP_READ, 30000));
	check(tlssep_read(&client, request, sizeof request, &n));
	if (n > 0)
		check(tlssep_write(&client, response, sizeof response - 1, NULL));
	check(tlssep_close(&client));
	exit(0);
}

int main(int argc, char **argv)
{
	tlssep_context_t context;

	if (argc != 2 && argc != 3)
		errx(2, "usage: server PORT [ADDRESS]");
	check(tlssep_init(&context));
	check(tlssep_check_identity(&context, NULL));

	int listener = listen_on(argv[2], argv[1]);
	signal(SIGCHLD, SIG_IGN); /* leaves no zombies */
	for (;;) {
		int fd = accept(listener, NULL, NULL);
		if (fd < 0) {
			warn("accept");
			continue;
		}
		pid_t child = fork();
		if (child == 0) {
			close(listener);
			serve(&context, fd);
		}
		if (child < 0)
			warn("fork");
		close(fd);
	}
}
