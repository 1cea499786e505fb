#include "decorator/keeper/notice.h"

#include "decorator/keeper/sources.h"
#include "decorator/keeper/state.h"

#include <string.h>
#include <sys/random.h>
#include <sys/socket.h>

#ifndef TICKET_KEY_SECONDS
#define TICKET_KEY_SECONDS 3600
#endif

#define NO_PERIOD INT64_MIN

static int64_t period = NO_PERIOD; /* for which the newest ticket key was made */

/* Counts from the first call, so periods end just before a tick of the keeper's timer. */
static int64_t current_period(void)
{
	static int64_t start;
	struct timespec clock;

	clock_gettime(CLOCK_BOOTTIME, &clock);
	int64_t now = (int64_t)clock.tv_sec * 1000 + clock.tv_nsec / 1000000;
	if (start == 0)
		start = now;
	return (now - start) / 1000 / TICKET_KEY_SECONDS;
}

/* A key seals tickets for one period, and opens them for one more. */
static bool turn_ticket_keys(struct ticket_key keys[static 2], bool *changed, struct error *error)
{
	int64_t now = current_period();
	size_t fresh = now == period + 1 ? 1 : 2;

	if (now == period)
		return true;
	keys[1] = keys[0];
	if (getrandom(keys, fresh * sizeof *keys, 0) != (ssize_t)(fresh * sizeof *keys))
		return fail_errno(error, "no randomness");
	period = now;
	*changed = true;
	return true;
}

void notice_drop_ticket_keys(void)
{
	period = NO_PERIOD;
}

bool notice_update(struct notice *notice, bool *changed, struct error *error)
{
	AUTO(snapshot_s) policy = state_last();
	uint64_t changes = policy->version + sources_crl_changes();

	if (notice->changes != changes)
		*changed = true;
	notice->changes = changes;
	notice->hosts_matter = policy->hosts_matter;
	return turn_ticket_keys(notice->ticket_keys, changed, error);
}

static bool send_now(int socket, const struct message *message)
{
	return send(socket, message->data, message->at, MSG_DONTWAIT | MSG_NOSIGNAL) >= 0;
}

bool notice_send(int socket, const struct notice *notice)
{
	uint8_t buffer[2 * sizeof *notice];
	struct message message = MESSAGE(buffer, sizeof buffer);

	put_u32(&message, NOTICE_ID);
	put_u32(&message, TLSSEP_STATUS_OK);
	code_notice(ENCODER(&message), (struct notice *)notice);
	bool sent = send_now(socket, &message);
	explicit_bzero(buffer, sizeof buffer);
	return sent;
}

void notice_send_refusal(int socket, const struct error *cause)
{
	uint8_t buffer[2 * sizeof *cause];
	struct message message = MESSAGE(buffer, sizeof buffer);

	put_u32(&message, NOTICE_ID);
	put_error(&message, cause);
	send_now(socket, &message);
}
