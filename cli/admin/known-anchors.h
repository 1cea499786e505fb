/* tlssep check: the entries of capath, each read once however often it is asked for. */
#ifndef ADMIN_KNOWN_ANCHORS_H
#define ADMIN_KNOWN_ANCHORS_H

#include "cli/admin/admin.h"

#include "decorator/load/anchors.h"

/* As anchors_find(). path must last. */
MUST_CHECK bool find_anchors(const struct caller *caller, const char *path, uint32_t hash,
                             struct message *answer, struct error *error);

#endif
