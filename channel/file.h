/* Which files may be sent by descriptor. */
#ifndef CHANNEL_FILE_H
#define CHANNEL_FILE_H

#include "channel/error.h"

#include <sys/stat.h>

/* Like fstat(2), and allowed in the worker, but fills in only st_mode and st_size. */
MUST_CHECK bool stat_descriptor(int fd, struct stat *ret);

/* A readable regular file that holds the range, and reads the same whoever reads it. */
MUST_CHECK bool file_sendable(int fd, uint64_t offset, uint64_t length, struct error *error);

#endif
