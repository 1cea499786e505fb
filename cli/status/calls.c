#include "cli/status/calls.h"

#include "channel/start.h"
#include "cli/cli.h"
#include "decorator/boot/privilege.h"
#include "lib/internal.h"

#include <grp.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>

#define NOBODY 65534
#define AT_ONCE 256 /* Each call has a descriptor, and the usual limit is 1,024. */
#define RETRY_PAUSE_MS 2
#define AGENT_PATIENCE_MS 30000
#define ANSWER_MAX ((size_t)256 * 1024 * 1024)

static struct context *agent;
static int patience;

static _Noreturn void exit_with(const struct error *error)
{
	exit((int)refuse_with(error));
}

void *resize_or_exit(void *array, size_t count, size_t item_size)
{
	void *resized = reallocarray(array, MAX(count, (size_t)1), item_size);

	if (!resized)
		exit((int)refuse(EXIT_OTHER, "out of memory"));
	return resized;
}

void *append_or_exit(void **array, size_t *count, size_t item_size)
{
	/* The array is full whenever its count is zero or a power of two. */
	if ((*count & (*count - 1)) == 0)
		*array = resize_or_exit(*array, 2 * *count, item_size);
	(*count)++;
	return memset((char *)*array + (*count - 1) * item_size, 0, item_size);
}

/* The root of a container may have no other user to become, or no right to. */
void give_up_root(void)
{
	if (geteuid() != 0)
		return;
	(void)!setgroups(0, NULL);
	(void)!setresgid(NOBODY, NOBODY, NOBODY);
	if (setresuid(NOBODY, NOBODY, NOBODY) < 0 && errno != EINVAL && errno != EPERM)
		exit((int)refuse(EXIT_OTHER, "cannot change user: %m"));
}

void calls_begin(int patience_ms)
{
	patience = patience_ms;
	agent = resize_or_exit(NULL, 1, sizeof *agent);
	*agent = (struct context){ .socket = -1 };
	unsetenv("TLSSEP_PROFILE");
	if (!launch((tlssep_context_options_t){ .program = AGENT_PROGRAM }, agent))
		exit_with(&last_error);
	if (agent->mode == TLSSEP_MODE_SAME_USER && !variable("TLSSEP_CONFIG") &&
	    service_account(&(uid_t){ 0 }, &(gid_t){ 0 }))
		refuse(EXIT_OK,
		       "the setuid bit has no effect here and no service runs, so programs "
		       "in setuid mode are out of reach");
}

/* An agent that has given up has left its reason. */
static _Noreturn void exit_without_agent(void)
{
	uint8_t buffer[REPLY_MAX];
	struct message last_words = MESSAGE(buffer, sizeof buffer);
	struct error error = { TLSSEP_STATUS_LOST, "the decorator's answer broke off" };

	if (message_receive(agent->socket, &last_words, NULL, MSG_DONTWAIT))
		(void)!get_success(&last_words, &error);
	exit_with(&error);
}

static void send_request(struct call *call)
{
	uint8_t buffer[CONTROL_MAX];
	struct message request = MESSAGE(buffer, sizeof buffer);
	int pair[2];

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
		exit((int)refuse(EXIT_OTHER, "cannot make a socket pair: %m"));
	AUTO_CLOSE int theirs = pair[1];
	call->socket = pair[0];
	call->tries++;
	call->untrusted = MESSAGE(NULL, 0);
	error_set(&call->result, TLSSEP_STATUS_TIMEOUT, "no answer came in time");
	code_control_request(ENCODER(&request), &call->request);
	if (message_send_by(agent->socket, &request, &theirs, 1, deadline_in(AGENT_PATIENCE_MS)))
		return;
	if (errno == EPIPE || errno == ECONNRESET)
		exit_without_agent();
	exit((int)refuse(EXIT_OTHER, "cannot send a request to the decorator: %m"));
}

static void finish_call(struct call *call)
{
	close_fd(&call->socket);
	if (call->untrusted.size == 0)
		error_set(&call->result, TLSSEP_STATUS_DIED, "no answer came");
	else if (get_success(&call->untrusted, &call->result))
		call->result.status = TLSSEP_STATUS_OK;
}

/* A worker gets one packet, so that it can neither flood us nor keep us waiting afterwards. */
static void receive_packet(struct call *call)
{
	static uint8_t buffer[PACKET_MAX];
	struct message packet = MESSAGE(buffer, sizeof buffer), *answer = &call->untrusted;
	bool is_workers = call->request.control >= CONTROL_CONNECTIONS;

	if (!message_receive(call->socket, &packet, NULL, MSG_DONTWAIT)) {
		if (errno != EAGAIN)
			finish_call(call);
		return;
	}
	answer->data = resize_or_exit(answer->data, answer->size + packet.size, 1);
	memcpy(answer->data + answer->size, packet.data, packet.size);
	answer->size += packet.size;
	if (is_workers || answer->size > ANSWER_MAX)
		finish_call(call);
}

/*
 * A keeper's queue may hold only ten requests, and the agent does not wait for room. A keeper or a
 * worker that is just ending takes its request with it; asked again, it is known to be gone.
 */
static bool deserves_retry(const struct call *call)
{
	tlssep_status_t status = call->result.status;

	if (call->socket >= 0)
		return false;
	if (status == TLSSEP_STATUS_LIMIT)
		return true;
	return (status == TLSSEP_STATUS_DIED || status == TLSSEP_STATUS_SYSTEM) && call->tries < 3;
}

/* Returns how many calls are still open. */
static size_t retry_where_deserved(struct call *calls, size_t count)
{
	bool has_paused = false;
	size_t open = 0;

	for (struct call *call = calls; call < calls + count; call++) {
		if (deserves_retry(call)) {
			if (!has_paused)
				poll(NULL, 0, RETRY_PAUSE_MS);
			has_paused = true;
			free(call->untrusted.data);
			send_request(call);
		}
		if (call->socket >= 0)
			open++;
	}
	return open;
}

static void make_batch(struct call *calls, size_t count, int patience_ms)
{
	struct pollfd watch[AT_ONCE];

	for (size_t i = 0; i < count; i++) {
		calls[i].tries = 0;
		send_request(&calls[i]);
	}
	int64_t began = now_ms(), deadline = deadline_in(patience_ms);
	while (now_ms() < deadline && retry_where_deserved(calls, count) > 0) {
		for (size_t i = 0; i < count; i++)
			watch[i] = (struct pollfd){ .fd = calls[i].socket, .events = POLLIN };
		poll(watch, count, ms_until(deadline));
		for (size_t i = 0; i < count; i++) {
			if (watch[i].revents) {
				receive_packet(&calls[i]);
				calls[i].took_ms = now_ms() - began;
			}
		}
	}
	for (size_t i = 0; i < count; i++)
		close_fd(&calls[i].socket);
}

void calls_make(struct call *calls, size_t count)
{
	for (size_t first = 0; first < count; first += AT_ONCE)
		make_batch(calls + first, MIN(count - first, (size_t)AT_ONCE), patience);
}

struct message call_agent(enum control control)
{
	struct call call = { .request = { .control = control, .keeper.name = "" } };

	make_batch(&call, 1, AGENT_PATIENCE_MS);
	if (call.result.status != TLSSEP_STATUS_OK)
		exit_without_agent();
	return call.untrusted;
}

bool list_has_more(struct message *list)
{
	bool has_more = get_u32(list) != 0;

	if (list->bad)
		exit_without_agent();
	return has_more;
}
