/*
 * An index of the CRLs in a file, in which a certificate can be looked up with no entry decoded.
 * It never leaves the decorator. For each CRL it holds three fields, written by put_bytes():
 *
 *   header   the CRL in DER, without its entries
 *   body     the contents of the whole CRL in DER, which begin with the part that is signed
 *   serials  the serial_digest() of each revoked certificate, sorted by compare_serials()
 */
#ifndef PKI_CRL_H
#define PKI_CRL_H

#include "decorator/pki/digest.h"
#include "decorator/pki/pem.h"

/* Refuses a CRL that is not one issuer's whole list, or whose entries we cannot interpret. */
MUST_CHECK bool crl_check_kind(X509_CRL *list, const char *path, struct error *error);

/* Decodes a file of CRLs, checks their kinds and indexes them. The caller frees ret->data. */
MUST_CHECK bool crl_index_make(const struct file *file, struct file *ret, struct error *error);

/* Serial numbers differ in length, so the index holds their digests. */
MUST_CHECK bool serial_digest(const ASN1_INTEGER *serial, struct digest *ret);
int compare_serials(const void *first, const void *second);

#endif
