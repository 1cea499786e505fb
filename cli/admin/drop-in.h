/* The drop-in that tlssep identity add writes, and that the administrator may then edit. */
#ifndef ADMIN_DROP_IN_H
#define ADMIN_DROP_IN_H

#include "cli/admin/admin.h"

#include "decorator/load/files.h"

#define SIGNING_LINE "    signing = true;\n"

/*
 * settings are the lines that the options ask for, as print_setting() writes them. Gives the new
 * text of the drop-in at ret->path, with any edits kept. It has no data if the installed one can
 * stay.
 */
MUST_CHECK bool compose_drop_in(const char *settings, struct file *ret, struct error *error);

/* Whether it holds all that tlssep identity add wrote, and nothing else. */
bool is_unedited_drop_in(const struct file *file);

/* Whether it loads with the rest of the policy, and overrides no stanza's trust settings. */
MUST_CHECK bool check_drop_in(const struct caller *caller, const struct file *drop_in,
                              struct error *error);

#endif
