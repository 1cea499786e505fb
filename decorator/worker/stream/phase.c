#include "decorator/worker/stream/phase.h"

/* clang-format off */
static const enum phase transitions[PHASE_COUNT][EVENT_COUNT] = {
	[PHASE_HANDSHAKE] = {
		[EVENT_ESTABLISHED] = PHASE_OPEN,
		[EVENT_TLS_FAILED] = PHASE_FLUSHING,
		[EVENT_RELEASED] = PHASE_DROPPED,
		[EVENT_GIVEN_UP] = PHASE_DROPPED,
	},
	[PHASE_OPEN] = {
		[EVENT_TLS_FAILED] = PHASE_FLUSHING,
		[EVENT_RELEASED] = PHASE_FLUSHING,
		[EVENT_GIVEN_UP] = PHASE_DROPPED,
	},
	[PHASE_FLUSHING] = {
		[EVENT_TLS_FAILED] = PHASE_FLUSHING,
		[EVENT_RELEASED] = PHASE_FLUSHING,
		[EVENT_ALL_SENT] = PHASE_LINGERING,
		[EVENT_GIVEN_UP] = PHASE_DROPPED,
	},
	[PHASE_LINGERING] = {
		[EVENT_TLS_FAILED] = PHASE_LINGERING,
		[EVENT_RELEASED] = PHASE_LINGERING,
		[EVENT_DELIVERED] = PHASE_CLOSED,
		[EVENT_GIVEN_UP] = PHASE_DROPPED,
	},
	/* A relay may still be delivering to its plain socket, and may be given up on. */
	[PHASE_CLOSED] = {
		[EVENT_TLS_FAILED] = PHASE_CLOSED,
		[EVENT_RELEASED] = PHASE_CLOSED,
		[EVENT_GIVEN_UP] = PHASE_DROPPED,
	},
	[PHASE_DROPPED] = {
		[EVENT_TLS_FAILED] = PHASE_DROPPED,
		[EVENT_RELEASED] = PHASE_DROPPED,
		[EVENT_GIVEN_UP] = PHASE_DROPPED,
	},
};
/* clang-format on */

enum phase phase_after(enum phase phase, enum event event)
{
	return transitions[phase][event];
}
