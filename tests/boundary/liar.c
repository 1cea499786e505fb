#include "liar.h"

#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>

static tlssep_context_t *honest;
static struct pair bystander;

int liar_setup(void **state)
{
	fixture_setup(state);
	honest = *state;
	pair_open(honest, &bystander);
	return 0;
}

int liar_teardown(void **state)
{
	pair_talk(&bystander);
	pair_close(&bystander);
	assert_context_works(honest);
	assert_soon(own_processes("tlssep-worker").count == 1);
	return fixture_teardown(state);
}

/* The context is what a forked child would have. */
void liar_begin(struct liar *liar)
{
	const struct context *original = honest->opaque;
	struct context *copy = calloc(1, sizeof *copy + sizeof(struct lane *));

	if (!copy)
		abort();
	*copy = *original;
	copy->socket = must(fcntl(original->socket, F_DUPFD_CLOEXEC, 0));
	*liar = (struct liar){ .context = { copy } };
	assert_ok(tlssep_check_identity(&liar->context, NULL));
	liar->lane = copy->lanes[0];
}

void liar_connect(struct liar *liar)
{
	int fds[2];

	tcp_pair(fds);
	start(honest, fds[1], TLSSEP_SERVER, &liar->peer);
	assert_ok(tlssep_connect(&liar->context, fds[0], "localhost", NULL, &liar->desc));
	assert_ok(tlssep_handshake(&liar->peer));
	assert_ok(tlssep_setnonblock(&liar->desc));
}

void liar_end(struct liar *liar)
{
	tlssep_close(&liar->desc);
	tlssep_close(&liar->peer);
	assert_ok(tlssep_terminate(&liar->context));
	pair_talk(&bystander);
}

void send_packet(int socket, const struct message *message, const int *fds, size_t count)
{
	alignas(struct cmsghdr) char control[CMSG_SPACE(16 * sizeof(int))] = { 0 };
	struct msghdr packet = {
		.msg_iov = &(struct iovec){ message->data, message->at },
		.msg_iovlen = 1,
	};

	assert_in_range(count, 0, 16);
	if (count > 0) {
		packet.msg_control = control;
		packet.msg_controllen = CMSG_SPACE(count * sizeof *fds);
		*(struct cmsghdr *)control = (struct cmsghdr){
			.cmsg_len = CMSG_LEN(count * sizeof *fds),
			.cmsg_level = SOL_SOCKET,
			.cmsg_type = SCM_RIGHTS,
		};
		memcpy(control + CMSG_LEN(0), fds, count * sizeof *fds);
	}
	if (sendmsg(socket, &packet, MSG_NOSIGNAL) < 0)
		assert_true(errno == EPIPE || errno == ECONNRESET);
}

/* Gives "" for a success. */
static struct error hear(int socket)
{
	uint8_t buffer[REPLY_MAX];
	struct message reply = MESSAGE(buffer, sizeof buffer);
	struct error error = { .text = "no word" };

	assert_true(polls(socket, POLLIN, PATIENCE));
	if (message_receive(socket, &reply, NULL, 0) && get_success(&reply, &error))
		error.text[0] = '\0';
	return error;
}

void assert_last_words(int socket, const char *words)
{
	struct error error = hear(socket);

	assert_has(error.text, words);
	assert_true(polls(socket, POLLRDHUP, PATIENCE));
}

bool survives_or_objects(const struct liar *liar)
{
	send_packet(liar->lane->socket, &WORDS(REQUEST_CHECK, 0, 0, 0), NULL, 0);
	struct error error = hear(liar->lane->socket);

	if (error.text[0])
		assert_has(error.text, "the application broke the protocol");
	return !error.text[0];
}
