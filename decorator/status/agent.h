/*
 * What a keeper does in place of all else, if its caller is tlssep status or tlssep disconnect. It
 * loads no policy and no key. Root reaches every user's contexts through it, and others their own.
 */
#ifndef STATUS_AGENT_H
#define STATUS_AGENT_H

#include "decorator/process/caller.h"

#include <stdnoreturn.h>

/* Answers the greeting, and then the requests on CONTEXT_FD until that is closed. */
noreturn void agent_run(const struct caller *caller);

#endif
