/*
 * The worker's side of rpc/questions.h. All but ask_log() may wait, and so must be called in a
 * task.
 *
 * Those that return an answer return NULL on failure. The views in *ret point into the answer,
 * which the caller releases.
 */
#ifndef WORKER_BASE_ASK_H
#define WORKER_BASE_ASK_H

#include "decorator/worker/base/keeper_link.h"

#include <syslog.h>

/* host is the server that a client expects, or NULL for a server. */
struct answer *ask_rule(const char *host, struct rule *ret, struct error *error);

struct answer *ask_identities(struct identities_question question, struct identities_answer *ret,
                              struct error *error);

MUST_CHECK bool ask_standing(struct standing_question question, enum standing *ret,
                             struct error *error);

/* Has a peer logged. It waits, since a line that was only sent could be dropped in a burst. */
MUST_CHECK bool ask_admission(struct admission_question question, struct error *error);

/* Has the keeper read and decode a source's file, and does not wait for that. */
void ask_to_load_anchors(uint32_t source);

struct answer *ask_anchors(struct anchors_question question, struct anchors_answer *ret,
                           struct error *error);

/* The answer's fd is the memfd. */
struct answer *ask_crls(uint32_t source, struct crls_answer *ret, struct error *error);

struct answer *ask_sign(struct sign_question question, bool in_device, struct sign_answer *ret,
                        struct error *error);

/* Gives the stored pin, which is empty if there is none. */
MUST_CHECK bool ask_pin(struct pin_question question, struct pin *ret, struct error *error);

/* Returns a socket to a new resolver, or -1. */
int ask_resolver(const char *host, struct error *error);

void ask_log(int priority, const char *format, ...) PRINTF(2, 3);

#endif
