/* Sending requests through the agent, many at once, and collecting the answers. */
#ifndef CLI_STATUS_CALLS_H
#define CLI_STATUS_CALLS_H

#include "decorator/status/messages.h"

/* How long a keeper or a worker has to answer, before it is taken to be stopped or hostile. */
#define STATUS_PATIENCE_MS 1500
#define DISCONNECT_PATIENCE_MS 3000

struct call {
	struct control_request request;
	void *owner; /* for the caller's own use */

	/* OK if the answer came. ABSENT if the keeper or the worker has ended meanwhile. */
	struct error result;
	struct message
		untrusted; /* all the packets of the answer, to be read from after its status */
	int64_t took_ms;

	/* For calls.c. */
	int socket;
	unsigned tries;
};

/* Starts an agent, or exits. */
void calls_begin(int patience_ms);

/* Root becomes nobody. Do this before reading what workers say; the agent knows who is asking. */
void give_up_root(void);

void calls_make(struct call *calls, size_t count);

/* Makes one call to the agent itself, and exits if it fails. */
struct message call_agent(enum control control);

/* Steps to the next item of the agent's list. Exits if the list is not whole. */
bool list_has_more(struct message *list);

/* These commands are short-lived, so they free little, and exit if memory runs out. */
void *resize_or_exit(void *array, size_t count, size_t item_size);

/* Adds an item of zeros to the end of an array that only this has grown, and gives the item. */
#define APPEND(array, count) \
	((__typeof__(array))append_or_exit((void **)&(array), &(count), sizeof *(array)))
void *append_or_exit(void **array, size_t *count, size_t item_size);

#endif
