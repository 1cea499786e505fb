/* fstat(2) proper. The C library's uses a call that takes a path, which the worker may not make. */
#ifndef CHANNEL_STAT_H
#define CHANNEL_STAT_H

#include "channel/util.h"

MUST_CHECK bool mode_and_size(int fd, mode_t *ret_mode, off_t *ret_size);

#endif
