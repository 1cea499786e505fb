/*
 * The client in the rows about stock nginx. Each thread makes full handshakes, one after another,
 * and fetches a page over each. It sleeps while it waits, and so leaves the cores to the server.
 */
#include <arpa/inet.h>
#include <err.h>
#include <netinet/tcp.h>
#include <openssl/ssl.h>
#include <pthread.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define THREADS 4
#define REQUEST "GET / HTTP/1.0\r\n\r\n"
#define ANSWER "HTTP/1.1 200"

static SSL_CTX *tls;
static struct sockaddr_in server = { .sin_family = AF_INET };
static long count;

static void fetch(void)
{
	int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
	char answer[1024] = "";

	if (fd < 0 || connect(fd, (struct sockaddr *)&server, sizeof server) < 0)
		err(1, "cannot connect");
	setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));

	SSL *ssl = SSL_new(tls);
	if (!ssl || SSL_set_fd(ssl, fd) != 1 || SSL_connect(ssl) != 1)
		errx(1, "a handshake has failed");
	if (SSL_write(ssl, REQUEST, strlen(REQUEST)) <= 0)
		errx(1, "cannot send the request");
	if (SSL_read(ssl, answer, sizeof answer) <= 0 ||
	    memcmp(answer, ANSWER, strlen(ANSWER)) != 0)
		errx(1, "the server gave no page");
	SSL_free(ssl);
	close(fd);
}

static void *fetch_often(void *unused)
{
	for (long i = 0; i < count; i++)
		fetch();
	return unused;
}

/* Gives the seconds for each handshake. */
static double run_threads(void)
{
	pthread_t threads[THREADS];
	struct timespec began, ended;

	clock_gettime(CLOCK_MONOTONIC, &began);
	for (int i = 0; i < THREADS; i++)
		if (pthread_create(&threads[i], NULL, fetch_often, NULL) != 0)
			errx(1, "cannot start a thread");
	for (int i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);
	clock_gettime(CLOCK_MONOTONIC, &ended);

	double seconds = (double)(ended.tv_sec - began.tv_sec);
	seconds += (double)(ended.tv_nsec - began.tv_nsec) / 1e9;
	return seconds / (double)(count * THREADS);
}

int main(int argc, char **argv)
{
	if (argc != 3)
		errx(2, "usage: workload-handshakes PORT COUNT_FOR_EACH_THREAD");
	server.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
	server.sin_port = htons((uint16_t)strtol(argv[1], NULL, 10));
	tls = SSL_CTX_new(TLS_client_method());
	if (!tls || SSL_CTX_set1_groups_list(tls, "X25519") != 1)
		errx(1, "cannot set up OpenSSL");

	/* This warms the workers up one at a time: SoftHSM can fail if two log in at once. */
	for (int i = 0; i < 20; i++)
		fetch();
	count = strtol(argv[2], NULL, 10);
	printf("%.9f\n", run_threads());
	return 0;
}
