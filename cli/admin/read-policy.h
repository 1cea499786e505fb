/* Reading the policy once, perhaps with files that are not installed yet. */
#ifndef ADMIN_READ_POLICY_H
#define ADMIN_READ_POLICY_H

#include "cli/admin/admin.h"

#include "decorator/load/policy.h"

/*
 * Gives every stanza; those of drop-ins may be faulty. To try a file out, give it in place of the
 * main one, or of the drop-in with its name. Either may be NULL.
 */
struct config *policy_read(const struct caller *caller, const struct file *main_file,
                           const struct file *drop_in, struct error *error);

#define AUTO_TEXTS __attribute__((cleanup(texts_clear))) struct texts
void texts_clear(struct texts *texts);

#endif
