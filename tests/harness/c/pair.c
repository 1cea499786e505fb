#include "pair.h"

#include <string.h>
#include <sys/param.h>

#include "check.h"
#include "random.h"
#include "sockets.h"

void start(tlssep_context_t *context, int fd, unsigned int flags, tlssep_desc_t *desc)
{
	tlssep_options_t options = { .flags = flags,
		                     .expected_name = flags & TLSSEP_SERVER ? NULL : "localhost" };

	assert_ok(tlssep_start(context, fd, &options, desc));
}

void pair_open_on(tlssep_context_t *context, const int fds[2], struct pair *pair)
{
	start(context, fds[1], TLSSEP_SERVER, &pair->server);
	assert_ok(tlssep_connect(context, fds[0], "localhost", NULL, &pair->client));
	assert_ok(tlssep_handshake(&pair->server));
}

void pair_open(tlssep_context_t *context, struct pair *pair)
{
	int fds[2];

	tcp_pair(fds);
	pair_open_on(context, fds, pair);
}

void pair_talk(struct pair *pair)
{
	write_text(&pair->client, "ping");
	expect_text(&pair->server, "ping");
	write_text(&pair->server, "pong");
	expect_text(&pair->client, "pong");
}

void pair_close(struct pair *pair)
{
	assert_ok(tlssep_shutdown(&pair->client));
	expect_end(&pair->server);
	assert_ok(tlssep_close(&pair->server));
	expect_end(&pair->client);
	assert_ok(tlssep_close(&pair->client));
}

void assert_context_works(tlssep_context_t *context)
{
	struct pair pair;

	pair_open(context, &pair);
	pair_talk(&pair);
	pair_close(&pair);
}

void write_text(tlssep_desc_t *desc, const char *text)
{
	int written;

	assert_ok(tlssep_write(desc, text, (int)strlen(text), &written));
	assert_int_equal(written, strlen(text));
}

int write_until_full(tlssep_desc_t *desc)
{
	for (int total = 0;;) {
		int written;
		tlssep_status_t status =
			tlssep_write(desc, payload() + total, PAYLOAD_SIZE - total, &written);

		if (status == TLSSEP_STATUS_AGAIN) {
			if (!polls(desc->notificationfd, POLLOUT, MOMENT))
				return total;
			continue;
		}
		assert_ok(status);
		assert_in_range(written, 1, PAYLOAD_SIZE - total - 1);
		total += written;
	}
}

static tlssep_status_t read_waiting(tlssep_desc_t *desc, void *buf, int size, int *got)
{
	tlssep_status_t status = tlssep_read(desc, buf, size, got);

	if (status != TLSSEP_STATUS_AGAIN)
		return status;
	assert_true(polls(desc->notificationfd, POLLIN, PATIENCE));
	return tlssep_read(desc, buf, size, got);
}

void expect_bytes(tlssep_desc_t *desc, const void *bytes, int size)
{
	char buf[64 * KIB];

	for (int done = 0, got; done < size; done += got) {
		int wanted = MIN(size - done, (int)sizeof buf);

		assert_ok(read_waiting(desc, buf, wanted, &got));
		assert_in_range(got, 1, wanted);
		assert_true(memcmp(buf, (const char *)bytes + done, (size_t)got) == 0);
	}
}

void expect_text(tlssep_desc_t *desc, const char *text)
{
	expect_bytes(desc, text, (int)strlen(text));
}

void expect_end(tlssep_desc_t *desc)
{
	int total;

	assert_ok(read_payload_to_end(desc, &total));
	assert_int_equal(total, 0);
}

tlssep_status_t read_payload_to_end(tlssep_desc_t *desc, int *total)
{
	char buf[64 * KIB];
	int got;

	for (*total = 0;; *total += got) {
		tlssep_status_t status = read_waiting(desc, buf, sizeof buf, &got);

		if (status != TLSSEP_STATUS_OK || got == 0)
			return status;
		assert_in_range(got, 1, PAYLOAD_SIZE - *total);
		assert_true(memcmp(buf, payload() + *total, (size_t)got) == 0);
	}
}

tlssep_status_t read_nothing(tlssep_desc_t *desc)
{
	char byte;
	int got = 0;
	tlssep_status_t status = tlssep_read(desc, &byte, 1, &got);

	assert_int_equal(got, 0);
	return status;
}

tlssep_status_t write_byte(tlssep_desc_t *desc)
{
	return tlssep_write(desc, "x", 1, &(int){ 0 });
}
