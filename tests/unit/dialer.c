/* channel/dialer.c: falling back from one address to the next, on ports that the test holds. */
#include <netinet/tcp.h>
#include <poll.h>

#include "channel/dialer.h"
#include "channel/socket.h"
#include "support.h"

enum kind { REFUSING, SILENT, LISTENING };

struct server {
	int fd, queued;
	struct address address;
};

/* A silent server's queue is full, so it drops every SYN. */
static struct server server_new(enum kind kind)
{
	struct server server = { tcp_bound(), -1, { .size = sizeof(struct sockaddr_in) } };

	must(getsockname(server.fd, &server.address.any, &server.address.size));
	if (kind != REFUSING)
		must(listen(server.fd, 0));
	if (kind == SILENT) {
		server.queued = must(socket(AF_INET, SOCK_STREAM, 0));
		must(connect(server.queued, &server.address.any, server.address.size));
		assert_true(polls(server.fd, POLLIN, PATIENCE));
	}
	return server;
}

struct rig {
	struct server servers[2];
	struct addresses *addresses;
	struct dialer dialer;
};

static struct rig rig_new(enum kind first, enum kind second, int timeout)
{
	struct rig rig = { .servers = { server_new(first), server_new(second) } };

	rig.addresses = addresses_new(2);
	assert_non_null(rig.addresses);
	for (size_t i = 0; i < 2; i++)
		rig.addresses->item[i] = rig.servers[i].address;
	rig.dialer = dialer_new(rig.addresses, deadline_in(timeout));
	return rig;
}

static void rig_free(struct rig *rig)
{
	for (size_t i = 0; i < 2; i++) {
		close_fd(&rig->servers[i].fd);
		close_fd(&rig->servers[i].queued);
	}
	close_fd(&rig->dialer.socket);
	free(rig->addresses);
}

static enum dial finish(struct dialer *dialer)
{
	for (;;) {
		enum dial state = dialer_step(dialer);

		if (state != DIAL_PENDING)
			return state;
		polls(dialer->socket, POLLOUT, ms_until(dialer->wake));
	}
}

static void assert_reaches(struct rig *rig, size_t server)
{
	struct address peer = { .size = sizeof peer.v4 };

	assert_int_equal(finish(&rig->dialer), DIAL_CONNECTED);
	must(getpeername(rig->dialer.socket, &peer.any, &peer.size));
	assert_int_equal(address_port(&peer), address_port(&rig->servers[server].address));
}

/* Leaves the dialer waiting on the first address, as if its patience had just run out. */
static void lose_patience(struct dialer *dialer)
{
	assert_int_equal(dialer_step(dialer), DIAL_PENDING);
	assert_true(dialer->wake < dialer->deadline);
	dialer->wake = now_ms();
}

static void an_address_that_refuses_gives_way(void **state)
{
	struct rig rig = rig_new(REFUSING, LISTENING, PATIENCE);
	int idle = 0;

	(void)state;
	assert_reaches(&rig, 1);
	assert_int_equal(socket_option(rig.dialer.socket, SO_KEEPALIVE), 1);
	must(getsockopt(rig.dialer.socket, IPPROTO_TCP, TCP_KEEPIDLE, &idle,
	                &(socklen_t){ sizeof idle }));
	assert_int_equal(idle, 120);
	rig_free(&rig);
}

static void a_silent_address_gives_way(void **state)
{
	struct rig rig = rig_new(SILENT, LISTENING, PATIENCE);

	(void)state;
	lose_patience(&rig.dialer);
	assert_reaches(&rig, 1);
	rig_free(&rig);
}

static void a_slow_address_is_tried_again_when_the_others_fail(void **state)
{
	struct rig rig = rig_new(SILENT, REFUSING, PATIENCE);

	(void)state;
	lose_patience(&rig.dialer);
	must(listen(rig.servers[0].fd, 8));
	assert_reaches(&rig, 0);
	rig_free(&rig);
}

static void a_failure_has_its_cause_and_leaves_no_socket(void **state)
{
	struct rig refusing = rig_new(REFUSING, REFUSING, PATIENCE);
	struct rig silent = rig_new(SILENT, SILENT, 100);

	(void)state;
	assert_int_equal(finish(&refusing.dialer), DIAL_FAILED);
	assert_int_equal(refusing.dialer.cause, ECONNREFUSED);
	assert_int_equal(finish(&silent.dialer), DIAL_FAILED);
	assert_int_equal(silent.dialer.cause, ETIMEDOUT);
	assert_int_equal(silent.dialer.socket, -1);
	rig_free(&refusing);
	rig_free(&silent);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(an_address_that_refuses_gives_way),
		cmocka_unit_test(a_silent_address_gives_way),
		cmocka_unit_test(a_slow_address_is_tried_again_when_the_others_fail),
		cmocka_unit_test(a_failure_has_its_cause_and_leaves_no_socket),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
