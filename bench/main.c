/*
 * One end of one run: workload-CONTESTANT server|client WORKLOAD [NAME=VALUE]...
 *
 * At each point where the driver samples CPU time and memory, the program prints a line and waits
 * for one on its standard input. With /dev/null there, it runs straight through.
 */
#include "bench.h"
#include "workloads.h"

#include <err.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

struct settings settings = {
	.ca = "system",
	.cert = "",
	.key = "",
	.send = "write",
	.wait = "block",
	.methods = "ca",
	.size = 1,
	.count = 1,
	.read = 65536,
	.connections = 1,
	.threads = 1,
	.runs = 1,
	.lanes = 1,
};

struct extras extras;

static const struct {
	const char *name;
	const char **text;
	size_t *number;
} arguments[] = {
	{ "ca", .text = &settings.ca },
	{ "cert", .text = &settings.cert },
	{ "key", .text = &settings.key },
	{ "send", .text = &settings.send },
	{ "wait", .text = &settings.wait },
	{ "methods", .text = &settings.methods },
	{ "port", .number = &settings.port },
	{ "size", .number = &settings.size },
	{ "count", .number = &settings.count },
	{ "read", .number = &settings.read },
	{ "connections", .number = &settings.connections },
	{ "threads", .number = &settings.threads },
	{ "work", .number = &settings.work },
	{ "buffers", .number = &settings.buffers },
	{ "peek", .number = &settings.peek },
	{ "nonblock", .number = &settings.nonblock },
	{ "fresh", .number = &settings.fresh },
	{ "forget", .number = &settings.forget },
	{ "cold", .number = &settings.cold },
	{ "runs", .number = &settings.runs },
	{ "tls12", .number = &settings.tls12 },
	{ "lanes", .number = &settings.lanes },
	{ "feed", .number = &settings.feed },
	{ "dial", .number = &settings.dial },
	{ "detach", .number = &settings.detach },
	{ "own_key", .number = &settings.own_key },
};

static const struct workload *workload;
static pthread_barrier_t barrier;
static double began;
static atomic_size_t resumed;

static void parse_setting(char *argument)
{
	char *value = argument, *end = NULL;
	const char *name = strsep(&value, "=");

	for (size_t i = 0; value && i < sizeof arguments / sizeof *arguments; i++) {
		if (!is(name, arguments[i].name))
			continue;
		if (arguments[i].text)
			*arguments[i].text = value;
		else
			*arguments[i].number = strtoul(value, &end, 10);
		if (end && (end == value || *end || *value == '-'))
			errx(2, "%s needs a number", name);
		return;
	}
	errx(2, "%s is no NAME=VALUE setting", name);
}

/* The driver cannot see the processes that we have reaped, such as a decorator's first. */
static double reaped_cpu(void)
{
	struct rusage usage;

	getrusage(RUSAGE_CHILDREN, &usage);
	return (double)(usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) +
	       (double)(usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) / 1e6;
}

void await_driver(void)
{
	(void)getchar();
}

/* Waits for all threads, and is true in one of them. */
static bool gather(void)
{
	return pthread_barrier_wait(&barrier) != 0;
}

void timing_begin(void)
{
	if (gather() && !settings.cold) {
		puts("ready");
		await_driver();
		resumed = 0;
		began = now();
	}
	gather();
}

void timing_end(void)
{
	if (gather()) {
		double ended = now();

		printf("done seconds=%.9f clock=%.9f reaped=%.6f resumed=%zu\n", ended - began,
		       ended, reaped_cpu(), (size_t)resumed);
		await_driver();
	}
	gather();
}

void count_resumed(void)
{
	resumed++;
}

static void *run(void *unused)
{
	if (settings.server)
		for (size_t i = 0; i < settings.runs; i++)
			workload->server();
	else
		workload->client();
	return unused;
}

int main(int argc, char **argv)
{
	began = now();
	if (argc < 3 || (!is(argv[1], "server") && !is(argv[1], "client")))
		errx(2, "usage: server|client WORKLOAD [NAME=VALUE]...");
	settings.server = is(argv[1], "server");
	for (int i = 3; i < argc; i++)
		parse_setting(argv[i]);
	if (!settings.size || !settings.read || !settings.connections || !settings.threads)
		errx(2, "size, read, connections and threads must be positive");
	workload = workload_prepare(argv[2]);
	if (!workload)
		errx(2, "%s is no workload", argv[2]);

	(void)signal(SIGPIPE, SIG_IGN);
	setlinebuf(stdout);
	backend_start();
	if (settings.server) {
		tcp_listen();
		puts("listening");
	}

	pthread_t *threads = allocate(settings.threads, sizeof *threads);

	pthread_barrier_init(&barrier, NULL, (unsigned int)settings.threads);
	for (size_t i = 1; i < settings.threads; i++)
		if (pthread_create(&threads[i], NULL, run, NULL) != 0)
			errx(1, "cannot start a thread");
	run(NULL);
	for (size_t i = 1; i < settings.threads; i++)
		pthread_join(threads[i], NULL);
	free(threads);

	if (settings.server)
		await_driver();
	backend_stop();
	return 0;
}
