/* The whole policy, from its files. */
#ifndef LOAD_POLICY_H
#define LOAD_POLICY_H

#include "decorator/load/match.h"
#include "decorator/load/texts.h"

/*
 * Reads the policy once, with every stanza; those of drop-ins may be faulty. To try a file out,
 * give it in place of the main one, or of a drop-in. Either may be NULL.
 */
struct config *policy_read(const struct caller *caller, const struct file *main_file,
                           const struct file *drop_in, struct error *error);

/*
 * Builds the policy of one program from the latest texts, and puts them in force. A file whose
 * latest text is faulty for this program is reported, and keeps its last good text.
 *
 * A stanza that may or may not select the program, because a look-up failed, is kept as a faulty
 * one. *ret_in_doubt is then true, and building again may give another result.
 */
struct config *policy_build(struct texts *texts, struct program *program, bool *ret_in_doubt,
                            struct error *error);

#endif
