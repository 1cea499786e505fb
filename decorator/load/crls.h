/* A file of CRLs, in the form that workers get. */
#ifndef LOAD_CRLS_H
#define LOAD_CRLS_H

#include "decorator/pki/pem.h"

/* Gives a sealed memfd that holds the index of the file (see pki/crl.h), or -1. */
int crls_seal(const struct file *file, struct error *error);

#endif
