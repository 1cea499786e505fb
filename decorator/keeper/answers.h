/* The keeper's side of rpc/questions.h. A worker may have been taken over by its peer or its
 * caller. */
#ifndef KEEPER_ANSWERS_H
#define KEEPER_ANSWERS_H

#include "decorator/load/store.h"
#include "decorator/rpc/questions.h"

/* What one thread needs to answer a question. */
struct workspace {
	uint8_t question[QUESTION_MAX], answer[QUESTION_MAX];
	uint8_t parts[QUESTION_MAX]; /* of the answer, before it is encoded */
};

/* The store must last, and tells who the caller is. */
void answers_prepare(struct store *store);

bool is_log_question(struct message untrusted);

/* Sends the answer, if the question has one. After a malformed question, shuts the socket down. */
void answer_question(int socket, struct message untrusted, struct workspace *workspace);

#endif
