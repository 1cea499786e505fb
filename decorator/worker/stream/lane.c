#include "decorator/worker/stream/lane.h"

#include "channel/requests.h"
#include "decorator/worker/base/ask.h"

#include <sys/mman.h>
#include <sys/socket.h>

struct lane lane = { .memory = -1, .next_timer = NEVER };

/* Like the board's doorbell: a bit for each slot, and a bit for each word of those. */
static uint64_t scheduled[SLOT_WORDS], scheduled_words[SLOT_WORDS / 64];

void die_lied_to(const char *how)
{
	ask_log(LOG_WARNING, "the application broke the protocol: %s", how);
	die(TLSSEP_STATUS_DIED, "the application broke the protocol: %s", how);
}

void *lane_map(size_t size, off_t offset)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, lane.memory, offset);

	return memory == MAP_FAILED ? NULL : memory;
}

struct slot *lane_map_slot(uint32_t index)
{
	lane.slots_used = MAX(lane.slots_used, index + 1);
	if (!lane.slots[index])
		lane.slots[index] = lane_map(sizeof(struct slot), slot_offset(index));
	return lane.slots[index];
}

void lane_free_slot(uint32_t index)
{
	lane.board->busy[index / 64] &= ~BIT(index);
}

int lane_keep_descriptor(int *fd)
{
	if (*fd >= 0)
		lane.descriptor_count++;
	return take_fd(fd);
}

void lane_close_descriptor(int *fd)
{
	if (*fd >= 0)
		lane.descriptor_count--;
	close_fd(fd);
}

void lane_schedule(uint32_t index)
{
	scheduled[index / 64] |= BIT(index);
	scheduled_words[index / 64 / 64] |= BIT(index / 64);
}

bool lane_has_work(void)
{
	for (unsigned group = 0; group < COUNT(scheduled_words); group++)
		if (scheduled_words[group] || lane.board->called_words[group])
			return true;
	return false;
}

/* Returns the bits of both words, and clears them. We write the shared one only if we must. */
static uint64_t take_bits(uint64_t *ours, _Atomic uint64_t *untrusted)
{
	uint64_t bits = *ours;

	*ours = 0;
	if (*untrusted)
		bits |= atomic_exchange(untrusted, 0);
	return bits;
}

void lane_for_each_due(void (*serve)(uint32_t index))
{
	struct board *board = lane.board;

	for (unsigned group = 0; group < COUNT(scheduled_words); group++) {
		uint64_t words = take_bits(&scheduled_words[group], &board->called_words[group]);

		while (words) {
			unsigned word = group * 64 + pop_lowest_bit(&words);
			uint64_t slots = take_bits(&scheduled[word], &board->called[word]);

			while (slots)
				serve(word * 64 + pop_lowest_bit(&slots));
		}
	}
}

void lane_reply(uint32_t serial, const struct error *result, const struct message *body)
{
	uint8_t buffer[REPLY_MAX];
	struct message reply = MESSAGE(buffer, sizeof buffer);

	code_reply_header(ENCODER(&reply), &(struct reply_header){ .serial = serial });
	put_error(&reply, result);
	if (body)
		put_raw(&reply, body->data, body->at);
	if (send(CONTEXT_FD, reply.data, reply.at, MSG_DONTWAIT | MSG_NOSIGNAL) < 0 &&
	    errno == EAGAIN)
		die_lied_to("it does not read its replies");
}
