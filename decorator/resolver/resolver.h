/* The resolver, which looks up TLSA records for one worker. */
#ifndef DECORATOR_RESOLVER_RESOLVER_H
#define DECORATOR_RESOLVER_RESOLVER_H

#include <stdnoreturn.h>

noreturn void resolver_run(void);

#endif
