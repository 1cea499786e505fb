/*
 * What a worker tells the library. The parts are a reply, the facts, the ends of both directions,
 * and then changes to the start of the slot, each with two bytes of offset.
 */
#include "fuzz.h"

#include "lib/internal.h"

#include <sys/socket.h>

static int spawner;

void fuzz_prepare(void)
{
	spawner = new_context_socket();
	require(process_setup());
}

static bool check(tlssep_status_t status)
{
	return status != TLSSEP_STATUS_AGAIN && check_outcome(!status, &last_error);
}

static void write_slot(struct slot *slot, struct message *input)
{
	copy_rest(slot->facts, sizeof slot->facts, next_part(input));
	copy_rest(&slot->read_end, sizeof slot->read_end, next_part(input));
	slot->write_end = slot->read_end;
	while (input->at < input->size) {
		struct message change = next_part(input);
		size_t offset = (size_t)next_byte(&change) << 8;

		offset = (offset | next_byte(&change)) % offsetof(struct slot, facts);
		copy_rest((uint8_t *)slot + offset, offsetof(struct slot, facts) - offset, change);
	}
	slot->out.held =
		false; /* A worker that holds on can make us wait, as it can in any case. */
}

/* Returns whether it could feed and read. */
static bool use(tlssep_desc_t *desc)
{
	char buffer[64];
	int taken, made;
	size_t size;

	bool fed = check(tlssep_feed(desc, "a", 1, &taken, buffer, sizeof buffer, &made));
	require(taken >= 0 && taken <= 1);
	for (tlssep_info_t fact = 0; fact < FACT_COUNT; fact++)
		if (check(tlssep_info(desc, fact, buffer, sizeof buffer, &size)))
			require(size <= sizeof buffer);
	bool read = check(tlssep_read(desc, buffer, sizeof buffer, &made));
	require(made >= 0 && made <= (int)sizeof buffer);
	check(tlssep_write(desc, "plain", 5, &made));
	require(made >= 0 && made <= 5);
	check(tlssep_flush(desc));
	check(tlssep_close(desc));
	return fed && read;
}

bool fuzz_one(struct message input)
{
	struct context *made = calloc(1, sizeof *made + sizeof(struct lane *));
	struct message reply = next_part(&input);
	tlssep_context_t context = { .opaque = made };
	tlssep_options_t options = { .flags = TLSSEP_NO_SOCKET };
	tlssep_desc_t desc;
	AUTO_CLOSE int worker = -1;

	require(made);
	*made = (struct context){ .socket = dup(CONTEXT_FD), .lane_count = 1 };
	require(tlssep_start(&context, -1, &options, &desc) == TLSSEP_STATUS_OK);
	require(descriptor_receive(spawner, &worker));

	/* This closes the worker's end of every socket, so that no call waits. */
	while (recv(worker, &(char){ 0 }, 1, MSG_DONTWAIT) > 0)
		continue;
	require(send(worker, reply.data, reply.size, 0) >= 0 && shutdown(worker, SHUT_WR) == 0);
	write_slot(((struct connection *)desc.opaque)->slot, &input);

	bool used = use(&desc);
	tlssep_terminate(&context);
	return used;
}
