/* A file of CRLs, in the form that workers get. */
#ifndef LOAD_CRLS_H
#define LOAD_CRLS_H

#include "decorator/pki/pem.h"

/* Decodes the file, and gives a sealed memfd that holds the CRLs in DER, end to end; or -1. */
int crls_seal(const struct file *file, struct error *error);

#endif
