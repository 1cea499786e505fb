/* channel/message.c and error.c: bounds, descriptors, and text from another process. */
#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>

#include "channel/message.h"
#include "check.h"
#include "processes.h"
#include "random.h"

enum { FIELD_U32, FIELD_U64, FIELD_BYTES, FIELD_STRING, FIELD_NULL, FIELD_KINDS };

/* Puts the fields that the seed stands for, or gets them and tells whether all came back. */
static bool transcribe(struct message *message, uint64_t seed, bool put)
{
	bool same = true;

	for (int fields = 1 + random_below(&seed, 6); fields > 0; fields--) {
		int kind = random_below(&seed, FIELD_KINDS);
		size_t size = (size_t)random_below(&seed, 20);
		char bytes[21] = "";
		uint64_t number;

		random_fill(&seed, bytes, size);
		random_fill(&seed, &number, sizeof number);
		if (kind == FIELD_U32 && put) {
			put_u32(message, (uint32_t)number);
		} else if (kind == FIELD_U32) {
			same &= get_u32(message) == (uint32_t)number;
		} else if (kind == FIELD_U64 && put) {
			put_u64(message, number);
		} else if (kind == FIELD_U64) {
			same &= get_u64(message) == number;
		} else if (kind == FIELD_BYTES && put) {
			put_bytes(message, bytes, size);
		} else if (kind == FIELD_BYTES) {
			struct message view = get_bytes(message);
			same &= view.data && view.size == size &&
			        memcmp(view.data, bytes, size) == 0;
		} else if (put) {
			put_string(message, kind == FIELD_NULL ? NULL : bytes);
		} else {
			const char *string = get_string(message);
			same &= kind == FIELD_NULL ? !string : string && strcmp(string, bytes) == 0;
		}
	}
	return same;
}

static void only_a_message_of_the_exact_length_is_accepted(void **state)
{
	(void)state;
	for (uint64_t seed = 0; seed < 300; seed++) {
		uint8_t buffer[256] = { 0 };
		struct message whole = MESSAGE(buffer, sizeof buffer);

		transcribe(&whole, seed, true);
		assert_false(whole.bad);
		for (size_t size = 1; size <= whole.at + 1; size++) {
			/* On the heap, so that a sanitizer sees any step past the end. */
			AUTO_FREE uint8_t *copy = malloc(size);
			struct message reader = MESSAGE(copy, size), writer = reader;

			memcpy(copy, buffer, size);
			bool same = transcribe(&reader, seed, false);
			assert_true(same || size < whole.at);
			assert_int_equal(message_done(&reader), size == whole.at);
			transcribe(&writer, seed, true);
			assert_int_equal(writer.bad, size < whole.at);
		}
	}
}

static void a_bad_message_stays_bad_and_gives_zeros(void **state)
{
	uint32_t words[] = { UINT32_MAX, 7, 7 };
	struct message message = MESSAGE(words, sizeof words);

	(void)state;
	struct message view = get_bytes(&message);
	assert_true(view.bad);
	assert_int_equal(view.size, 0);
	assert_int_equal(get_u32(&message), 0);
	assert_int_equal(get_u64(&message), 0);
	assert_null(get_string(&message));
	assert_false(message_done(&message));

	message = MESSAGE(words, sizeof words);
	get_u32(&message);
	assert_null(message_claim(&message, SIZE_MAX));
}

static void a_string_has_one_nul_at_its_end(void **state)
{
	const char strings[][4] = { { 'a', 'b', 'c', 'd' }, "a\0c", "\0bc", { 'a', 0, 'c', 'd' } };

	(void)state;
	for (size_t i = 0; i < COUNT(strings); i++) {
		uint8_t buffer[8];
		struct message message = MESSAGE(buffer, sizeof buffer);

		put_bytes(&message, strings[i], 4);
		message.at = 0;
		assert_null(get_string(&message));
		assert_false(message_done(&message));
	}
}

static struct error reply_with(uint32_t status, const char *text, size_t cut)
{
	uint8_t buffer[4096];
	struct message reply = MESSAGE(buffer, sizeof buffer);
	struct error error;

	put_u32(&reply, status);
	put_string(&reply, text);
	reply = MESSAGE(buffer, reply.at - cut);
	assert_false(get_success(&reply, &error));
	return error;
}

static void a_reply_gives_a_known_status_and_printable_text(void **state)
{
	char flood[2000] = "";

	(void)state;
	struct error error = reply_with(TLSSEP_STATUS_DENIED, "a\n\x1b[0m\xe9%s", 0);
	assert_int_equal(error.status, TLSSEP_STATUS_DENIED);
	assert_string_equal(error.text, "a\\x0a\\x1b[0m\\xe9%s");
	assert_int_equal(reply_with(UINT32_MAX, "x", 0).status, TLSSEP_STATUS_SYSTEM);

	memset(flood, '\n', sizeof flood - 1);
	error = reply_with(TLSSEP_STATUS_DENIED, flood, 0);
	assert_in_range(strnlen(error.text, sizeof error.text), 400, sizeof error.text - 1);
	assert_int_equal(strlen(error.text) % strlen("\\x0a"), 0);

	for (size_t cut = 1; cut <= 10; cut++) {
		error = reply_with(TLSSEP_STATUS_DENIED, "x", cut);
		assert_int_equal(error.status, TLSSEP_STATUS_LOST);
		assert_non_null(strstr(error.text, "malformed"));
	}
}

static void packets_carry_descriptors_that_always_find_an_owner(void **state)
{
	uint32_t word = 7;
	struct message sent = { .data = (uint8_t *)&word, .size = sizeof word, .at = sizeof word };
	struct message received = MESSAGE(&(uint64_t){ 0 }, 8);
	struct fds fds;
	int pair[2];

	(void)state;
	must(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair));
	int descriptors = count_descriptors(getpid());
	const int passed[] = { pair[0], pair[0], pair[0], pair[0] };
	for (size_t count = 0; count <= MESSAGE_MAX_FDS; count++) {
		assert_true(message_send(pair[0], &sent, passed, count));
		assert_true(message_receive(pair[1], &received, &fds, 0));
		assert_int_equal(get_u32(&received), word);
		assert_true(message_done(&received));
		assert_int_equal(fds.count, count);
		assert_false(fds.dropped);
		for (size_t i = 0; i < count; i++)
			assert_int_equal(fcntl(fds.fd[i], F_GETFD), FD_CLOEXEC);
		fds_close(&fds);
	}
	assert_false(message_send(pair[0], &sent, passed, MESSAGE_MAX_FDS + 1));
	assert_int_equal(errno, EMSGSIZE);

	/* Too long for the buffer, and with a descriptor that nobody asked for. */
	received.size = sizeof word - 1;
	assert_true(message_send(pair[0], &sent, passed, 1));
	assert_true(message_receive(pair[1], &received, NULL, 0));
	assert_true(received.bad);
	assert_int_equal(count_descriptors(getpid()), descriptors);

	must(close(pair[0]));
	assert_false(message_receive(pair[1], &received, NULL, 0));
	assert_int_equal(errno, EPIPE);
	assert_false(message_send(pair[1], &sent, NULL, 0));
	assert_int_equal(errno, EPIPE);
	must(close(pair[1]));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(only_a_message_of_the_exact_length_is_accepted),
		cmocka_unit_test(a_bad_message_stays_bad_and_gives_zeros),
		cmocka_unit_test(a_string_has_one_nul_at_its_end),
		cmocka_unit_test(a_reply_gives_a_known_status_and_printable_text),
		cmocka_unit_test(packets_carry_descriptors_that_always_find_an_owner),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
