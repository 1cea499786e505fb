/* SPDX-License-Identifier: ISC */
#ifndef TLSSEP_PORT_H
#define TLSSEP_PORT_H

#include <stdbool.h>
#include <tlssep.h>

/* Adds wget's TLS options to ret, for good. Logs why, and gives false, if one cannot be honoured.
 */
bool translate_options(tlssep_options_t *ret);

#endif
