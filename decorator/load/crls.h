/* A file of CRLs, in the form that workers get. */
#ifndef LOAD_CRLS_H
#define LOAD_CRLS_H

#include "decorator/pki/pem.h"

/*
 * Gives a sealed memfd that holds the index of the file (see pki/crl.h), or -1. *ret_expires is the
 * earliest next update of its CRLs, or 0 if none has one.
 */
int crls_seal(const struct file *file, int64_t *ret_expires, struct error *error);

#endif
