/*
 * An HTTPS file server on one thread. Its connections are in a set, and epoll watches that set and
 * the listener. It never sees its key.
 */
#include "http.h"
#include "listen.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/queue.h>
#include <sys/resource.h>
#include <time.h>
#include <tlssep.h>
#include <unistd.h>

#define USAGE "usage: fileserver [-a ADDRESS] [-t IDLE_SECONDS] PORT DIRECTORY"
#define BATCH 256
#define TURN 16         /* steps or accepts in a row, so that no peer can starve the rest */
#define CHUNK (1 << 20) /* a file goes in pieces, so that a slow download does not look idle */

struct client {
	TAILQ_ENTRY(client) link, due_link;
	tlssep_desc_t desc;
	time_t last_active;
	bool is_due;
	enum { READING, SENDING_HEADER, SENDING_FILE, FINISHED } state;
	struct response response;
	int header_sent;
	uint64_t file_sent;
	int received;
	char request[8192];
};

static tlssep_context_t context;
static TAILQ_HEAD(, client) clients = TAILQ_HEAD_INITIALIZER(clients); /* longest idle first */
static TAILQ_HEAD(, client) due = TAILQ_HEAD_INITIALIZER(due);         /* waiting for a turn */
static size_t due_count;
static tlssep_set_t set;
static int poller, listener, root;
static time_t idle_limit = 120, now;
static time_t paused_at = -1; /* when we stopped accepting */

static tlssep_status_t read_request(struct client *client)
{
	char *request = client->request;
	char *end = memmem(request, (size_t)client->received, "\r\n\r\n", 4);
	int room = (int)sizeof client->request - client->received;

	if (!end && room > 0) {
		int n;
		/* This gives AGAIN during the handshake too, so that needs no state of its own. */
		tlssep_status_t status =
			tlssep_read(&client->desc, request + client->received, room, &n);
		if (status != TLSSEP_STATUS_OK)
			return status;
		client->received += n;
		if (n == 0)
			client->state = FINISHED;
		return TLSSEP_STATUS_OK;
	}

	if (end)
		end[2] = '\0';
	client->response = http_answer(root, end ? request : NULL);
	client->header_sent = 0;
	client->file_sent = 0;
	client->state = SENDING_HEADER;
	if (end) {
		client->received -= (int)(end + 4 - request);
		memmove(request, end + 4, (size_t)client->received);
	}
	return TLSSEP_STATUS_OK;
}

static void end_response(struct client *client)
{
	if (client->response.file >= 0)
		close(client->response.file);
	client->response.file = -1;
	client->state = client->response.keep_alive ? READING : FINISHED;
}

static tlssep_status_t send_header(struct client *client)
{
	const struct response *response = &client->response;
	int n;

	tlssep_status_t status = tlssep_write(&client->desc, response->header + client->header_sent,
	                                      response->header_size - client->header_sent, &n);
	if (status != TLSSEP_STATUS_OK)
		return status;
	client->header_sent += n;
	if (client->header_sent < response->header_size)
		return TLSSEP_STATUS_OK;
	if (response->file >= 0)
		client->state = SENDING_FILE;
	else
		end_response(client);
	return TLSSEP_STATUS_OK;
}

static tlssep_status_t send_file(struct client *client)
{
	uint64_t left = client->response.file_size - client->file_sent;
	uint64_t length = left < CHUNK ? left : CHUNK;

	tlssep_status_t status =
		tlssep_sendfile(&client->desc, client->response.file, client->file_sent, length);
	if (status != TLSSEP_STATUS_OK)
		return status;
	client->file_sent += length;
	if (length == left)
		end_response(client);
	return TLSSEP_STATUS_OK;
}

static tlssep_status_t step(struct client *client)
{
	if (client->state == READING)
		return read_request(client);
	return client->state == SENDING_HEADER ? send_header(client) : send_file(client);
}

static void report(tlssep_status_t status)
{
	if (status == TLSSEP_STATUS_LOST)
		errx(1, "%s", tlssep_detail());
	/* HTTP clients leave without a word all the time. */
	if (status != TLSSEP_STATUS_OK && status != TLSSEP_STATUS_TRUNCATED &&
	    status != TLSSEP_STATUS_CLOSED)
		warnx("%s: %s", tlssep_strerror(status), tlssep_detail());
}

static void set_due(struct client *client, bool is_due)
{
	if (is_due && !client->is_due) {
		TAILQ_INSERT_TAIL(&due, client, due_link);
		due_count++;
	}
	if (!is_due && client->is_due) {
		TAILQ_REMOVE(&due, client, due_link);
		due_count--;
	}
	client->is_due = is_due;
}

static void drop(struct client *client)
{
	end_response(client);
	set_due(client, false);
	/* This does not wait: the decorator sends what is left, and nobody is there to be told. */
	(void)tlssep_close(&client->desc);
	TAILQ_REMOVE(&clients, client, link);
	free(client);
}

/* The set reports a client again only after AGAIN. One whose turn ends before that stays due. */
static void serve(struct client *client)
{
	tlssep_status_t status = TLSSEP_STATUS_OK;

	set_due(client, false);
	client->last_active = now;
	TAILQ_REMOVE(&clients, client, link);
	TAILQ_INSERT_TAIL(&clients, client, link);

	for (int i = 0; i < TURN && status == TLSSEP_STATUS_OK && client->state != FINISHED; i++)
		status = step(client);

	if (client->state == FINISHED ||
	    (status != TLSSEP_STATUS_OK && status != TLSSEP_STATUS_AGAIN)) {
		report(status);
		drop(client);
	} else {
		set_due(client, status == TLSSEP_STATUS_OK);
	}
}

static void admit(int fd)
{
	struct client *client = calloc(1, sizeof *client);
	tlssep_options_t options = { .flags = TLSSEP_SERVER, .set = &set, .set_data = client };

	if (!client) {
		warn("calloc");
		close(fd);
		return;
	}
	tlssep_status_t status = tlssep_start(&context, fd, &options, &client->desc);
	if (status != TLSSEP_STATUS_OK) {
		report(status);
		free(client);
		return;
	}
	client->last_active = now;
	client->response.file = -1;
	TAILQ_INSERT_TAIL(&clients, client, link);
}

static void watch_listener(int operation)
{
	struct epoll_event event = { .events = EPOLLIN, .data.fd = listener };

	if (epoll_ctl(poller, operation, listener, &event) < 0)
		err(1, "epoll_ctl");
	paused_at = operation == EPOLL_CTL_DEL ? now : -1;
}

static void accept_some(void)
{
	for (int i = 0; i < TURN; i++) {
		int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);

		if (fd >= 0) {
			admit(fd);
			continue;
		}
		/* Out of descriptors, the listener stays readable, and we would spin. */
		if (errno == EMFILE || errno == ENFILE || errno == ENOMEM || errno == ENOBUFS) {
			warn("accept");
			watch_listener(EPOLL_CTL_DEL);
		}
		return;
	}
}

/* False if there was none. Only then does the set's descriptor announce the next. */
static bool take_events(void)
{
	tlssep_event_t events[BATCH];
	int count;

	if (tlssep_set_wait(&set, events, BATCH, 0, &count) != TLSSEP_STATUS_OK)
		errx(1, "%s", tlssep_detail());
	for (int i = 0; i < count; i++)
		set_due(events[i].data, true);
	return count > 0;
}

static void run_once(void)
{
	struct epoll_event ready[2];
	struct timespec clock;
	bool busy = take_events() || due_count > 0;

	int count = epoll_wait(poller, ready, 2, busy ? 0 : 1000);
	if (count < 0 && errno != EINTR)
		err(1, "epoll_wait");
	clock_gettime(CLOCK_MONOTONIC, &clock);
	now = clock.tv_sec;

	if (paused_at >= 0 && paused_at < now)
		watch_listener(EPOLL_CTL_ADD);
	for (int i = 0; i < count; i++)
		if (ready[i].data.fd == listener)
			accept_some();
	for (size_t turns = due_count; turns > 0 && !TAILQ_EMPTY(&due); turns--)
		serve(TAILQ_FIRST(&due));
	for (struct client *next, *client = TAILQ_FIRST(&clients);
	     client && now - client->last_active > idle_limit; client = next) {
		next = TAILQ_NEXT(client, link);
		drop(client);
	}
}

/* Before tlssep_init(), so that the decorator inherits it. */
static void raise_descriptor_limit(void)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_NOFILE, &limit) < 0)
		err(1, "getrlimit");
	limit.rlim_cur = limit.rlim_max;
	if (setrlimit(RLIMIT_NOFILE, &limit) < 0)
		err(1, "setrlimit");
}

int main(int argc, char **argv)
{
	const char *address = NULL;
	char *end = "";

	for (int option; (option = getopt(argc, argv, "a:t:")) != -1;) {
		if (option == 'a')
			address = optarg;
		else if (option == 't')
			idle_limit = strtol(optarg, &end, 10);
		else
			errx(2, USAGE);
	}
	if (argc - optind != 2 || *end || idle_limit < 1)
		errx(2, USAGE);

	root = open(argv[optind + 1], O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (root < 0)
		err(1, "cannot open the directory");
	raise_descriptor_limit();
	if (tlssep_init(&context) != TLSSEP_STATUS_OK ||
	    tlssep_check_identity(&context, NULL) != TLSSEP_STATUS_OK ||
	    tlssep_set_open(&set) != TLSSEP_STATUS_OK)
		errx(1, "%s", tlssep_detail());

	poller = epoll_create1(EPOLL_CLOEXEC);
	struct epoll_event event = { .events = EPOLLIN, .data.fd = set.fd };
	if (poller < 0 || epoll_ctl(poller, EPOLL_CTL_ADD, set.fd, &event) < 0)
		err(1, "epoll");
	listener = listen_on(address, argv[optind]);
	if (fcntl(listener, F_SETFL, O_NONBLOCK) < 0)
		err(1, "fcntl");
	watch_listener(EPOLL_CTL_ADD);
	for (;;)
		run_once();
}
