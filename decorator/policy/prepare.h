/* A pass over a configuration's text before libconfig sees it. */
#ifndef POLICY_PREPARE_H
#define POLICY_PREPARE_H

#include "channel/error.h"

/*
 * Returns a copy of the text that every version of libconfig reads alike and as it was meant, or
 * NULL where one of them would misread it in silence.
 */
char *config_prepare(const char *file, const char *text, size_t size, struct error *error);

#endif
