/* The whole policy, from its files. */
#ifndef LOAD_POLICY_H
#define LOAD_POLICY_H

#include "decorator/load/match.h"
#include "decorator/load/texts.h"

/*
 * Builds the policy of one program from the latest texts, and puts them in force. A file whose
 * latest text is faulty for this program is reported, and keeps its last good text. If program
 * is NULL, all stanzas are kept.
 *
 * A stanza that may or may not select the program, because a look-up failed, is kept as a faulty
 * one. *ret_in_doubt is then true, and building again may give another result.
 */
struct config *policy_build(struct texts *texts, struct program *program, bool *ret_in_doubt,
                            struct error *error);

#endif
