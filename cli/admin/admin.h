/* What every one of the administrator's commands needs. */
#ifndef ADMIN_ADMIN_H
#define ADMIN_ADMIN_H

#include "cli/admin/commands.h"

#include "decorator/pki/x509.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>

DEFINE_AUTO(BIO, BIO_free)

#endif
