/* tlssep_dial(), always aimed at a port that the test holds. */
#include <netinet/in.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include "support.h"

struct target {
	tlssep_context_t *context;
	int fd;
	char port[8];
	tlssep_desc_t desc;
	tlssep_status_t status;
};

static struct target target_new(tlssep_context_t *context, bool listening)
{
	struct target target = { .context = context, .fd = tcp_bound() };

	if (listening)
		must(listen(target.fd, 0));
	must(snprintf(target.port, sizeof target.port, "%d", tcp_port(target.fd)));
	return target;
}

static void *accept_one(void *argument)
{
	struct target *target = argument;
	int fd = must(accept(target->fd, NULL, NULL));

	target->status = tlssep_accept(target->context, fd, NULL, NULL, &target->desc);
	return NULL;
}

static void assert_dials(struct target *target, const char *host, const char *port,
                         const char *verified)
{
	tlssep_options_t options = { .flags = TLSSEP_NONBLOCK };
	pthread_t thread = start_thread(accept_one, target);
	char name[TLSSEP_MAX_NAME_SIZE];
	struct pair pair;

	assert_ok(tlssep_dial(target->context, host, port, &options, &pair.client));
	join_thread(thread);
	assert_ok(target->status);
	pair.server = target->desc;
	assert_ok(tlssep_info(&pair.client, TLSSEP_INFO_PEER_NAME, name, sizeof name, NULL));
	assert_string_equal(name, verified);
	assert_again(read_nothing(&pair.client));
	pair_talk(&pair);
	pair_close(&pair);
}

static void the_port_comes_from_the_host_or_else_the_argument(void **state)
{
	struct target target = target_new(*state, true);
	struct target closed = target_new(*state, false);
	char host[32];

	must(snprintf(host, sizeof host, "127.0.0.1:%s", target.port));
	assert_dials(&target, "127.0.0.1", target.port, "127.0.0.1");
	assert_dials(&target, host, NULL, "127.0.0.1");
	assert_dials(&target, host, closed.port, "127.0.0.1");
	must(close(target.fd));
	must(close(closed.fd));
}

static void a_name_is_tried_past_an_address_that_refuses(void **state)
{
	struct target target = target_new(*state, true);
	struct sockaddr_in6 address = { .sin6_family = AF_INET6,
		                        .sin6_port = htons((uint16_t)tcp_port(target.fd)),
		                        .sin6_addr = IN6ADDR_LOOPBACK_INIT };
	int refusing = socket(AF_INET6, SOCK_STREAM, 0);

	if (refusing >= 0 && bind(refusing, (struct sockaddr *)&address, sizeof address) < 0)
		assert_int_equal(errno, EADDRNOTAVAIL);
	assert_dials(&target, "LocalHost", target.port, "localhost");
	must(close(target.fd));
	if (refusing >= 0)
		must(close(refusing));
}

static void a_refused_connection_names_the_port(void **state)
{
	struct target target = target_new(*state, false);
	tlssep_desc_t desc;
	char words[64];

	must(snprintf(words, sizeof words, "127.0.0.1 port %s: Connection refused", target.port));
	assert_fails(tlssep_dial(*state, "127.0.0.1", target.port, NULL, &desc), NETWORK, words);
	assert_ok(tlssep_close(&desc));
	must(close(target.fd));
}

static void the_time_limit_covers_the_handshake_and_connecting(void **state)
{
	tlssep_options_t options = { .handshake_timeout = 4 * MOMENT };
	struct target target = target_new(*state, true);
	tlssep_desc_t desc;

	/* The first attempt fills the listener's queue, so the second is never answered. */
	assert_fails(tlssep_dial(*state, "127.0.0.1", target.port, &options, &desc), TIMEOUT,
	             "handshake");
	assert_true(polls(target.fd, POLLIN, PATIENCE));
	assert_fails(tlssep_dial(*state, "127.0.0.1", target.port, &options, &desc), TIMEOUT,
	             "cannot connect");
	must(close(target.fd));
}

static void the_wrong_server_is_refused(void **state)
{
	tlssep_options_t options = { .expected_name = "other.test" };
	struct target target = target_new(*state, true);
	pthread_t thread = start_thread(accept_one, &target);
	tlssep_desc_t desc;

	assert_fails(tlssep_dial(*state, "127.0.0.1", target.port, &options, &desc), UNTRUSTED,
	             "other.test");
	join_thread(thread);
	assert_int_equal(target.status, TLSSEP_STATUS_REFUSED);
	must(close(target.fd));
}

static void running_out_of_descriptors_is_no_fault_of_the_network(void **state)
{
	struct target target = target_new(*state, true);
	tlssep_desc_t desc;

	if (in_child()) {
		must(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 3, 3 }));
		assert_fails(tlssep_dial(*state, "127.0.0.1", target.port, NULL, &desc), LIMIT,
		             "cannot connect");
		assert_fails(tlssep_dial(*state, "localhost", target.port, NULL, &desc), LIMIT,
		             "cannot resolve the host: Too many open files");
		_exit(0);
	}
	must(close(target.fd));
}

static void bad_arguments_make_no_connection(void **state)
{
	struct target target = target_new(*state, true);
	tlssep_options_t server = { .flags = TLSSEP_SERVER };
	tlssep_options_t no_socket = { .flags = TLSSEP_NO_SOCKET };
	const char *port = target.port;
	tlssep_desc_t desc;
	char wrapped[16];

	must(snprintf(wrapped, sizeof wrapped, "%d", 65536 + tcp_port(target.fd)));
	assert_fails(tlssep_dial(*state, NULL, port, NULL, &desc), NAME, "no name");
	assert_fails(tlssep_dial(*state, "", port, NULL, &desc), NAME, "empty");
	assert_fails(tlssep_dial(*state, "127.1", port, NULL, &desc), NAME, "four plain decimals");
	assert_fails(tlssep_dial(*state, "127.0.0.1", NULL, NULL, &desc), INVALID, "no port");
	assert_fails(tlssep_dial(*state, "127.0.0.1", "", NULL, &desc), INVALID, "no port");
	assert_fails(tlssep_dial(*state, "127.0.0.1", "0", NULL, &desc), INVALID, "1 to 65535");
	assert_fails(tlssep_dial(*state, "127.0.0.1", wrapped, NULL, &desc), INVALID, "1 to 65535");
	assert_fails(tlssep_dial(*state, "127.0.0.1", "no\nservice", NULL, &desc), NETWORK,
	             "cannot resolve 127.0.0.1 port no\\x0aservice");
	assert_fails(tlssep_dial(*state, "127.0.0.1", port, &server, &desc), INVALID,
	             "makes a client");
	assert_fails(tlssep_dial(*state, "127.0.0.1", port, &no_socket, &desc), INVALID,
	             "its socket");
	assert_fails(tlssep_dial(*state, "127.0.0.1", port, NULL, NULL), INVALID, "NULL");
	assert_fails(tlssep_dial(NULL, "127.0.0.1", port, NULL, &desc), INVALID, "context");
	assert_false(polls(target.fd, POLLIN, 0));
	must(close(target.fd));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(the_port_comes_from_the_host_or_else_the_argument),
		TEST(a_name_is_tried_past_an_address_that_refuses),
		TEST(a_refused_connection_names_the_port),
		TEST(the_time_limit_covers_the_handshake_and_connecting),
		TEST(the_wrong_server_is_refused),
		TEST(running_out_of_descriptors_is_no_fault_of_the_network),
		TEST(bad_arguments_make_no_connection),
	};

	return RUN_TESTS(tests);
}
