/*
 * The worker's socket to the keeper. Nothing here blocks: a task that asks a question waits for the
 * answer, and the worker goes on. ask.h has a function for each question.
 */
#ifndef WORKER_BASE_KEEPER_LINK_H
#define WORKER_BASE_KEEPER_LINK_H

#include "decorator/rpc/questions.h"

/* The keeper's latest notice. It has arrived once any question has been answered. */
extern struct notice keeper_notice;

/*
 * Questions wait in one of these queues, and only a few of each are with the keeper at a time. So a
 * flood of one kind, or a slow device or disk, does not hold up the other kinds.
 */
enum queue {
	QUEUE_GENERAL,
	QUEUE_SIGN,
	QUEUE_SIGN_IN_DEVICE,
	QUEUE_STORE,
	QUEUE_STANDING,
	QUEUE_COUNT
};

/* The body of a successful answer. Its users and the cache share it. */
typedef struct answer {
	unsigned references;
	int fd; /* that came with it, or -1 */
	size_t size;
	uint8_t body[];
} answer_t;

void answer_release(struct answer *answer);
DEFINE_AUTO(answer_t, answer_release)

MUST_CHECK bool keeper_link_start(void);

/* Sets what to call when the keeper passes on an order. The socket is closed afterwards. */
void keeper_link_on_order(void (*serve)(struct message untrusted, int socket));

/* Begins a question. The caller adds its body, and passes it on before doing anything else. */
struct message question_begin(enum question question);

/* In a task, waits for the answer. Returns NULL on failure, which includes the keeper's refusal. */
struct answer *keeper_ask(const struct message *question, enum queue queue, struct error *error);

/*
 * The same, but an answer is remembered for a second. It is forgotten sooner if the keeper tells of
 * a change, or at the deadline that expiry() finds in it. expiry may be NULL.
 */
struct answer *keeper_ask_cached(const struct message *question,
                                 int64_t (*expiry)(struct message body), struct error *error);

/* Asks only so that the keeper gets to work, and drops the answer. Does nothing if it is busy. */
void keeper_prompt(const struct message *question);

/* Sends a question that has no answer. It is dropped if the keeper is far behind. */
void keeper_tell(const struct message *question);

#endif
