/*
 * Keys that a renewal has replaced, and that still sign for servers which show the old certificate.
 *
 * They are in a directory whose path is the identity's certpath with REPLACED_SUFFIX. Each file has
 * a key and its chain in PEM. Its name is the SHA-256 of the SubjectPublicKeyInfo in hex, and its
 * modification time is that of the renewal. The suffix ends in the version of this format.
 */
#ifndef LOAD_REPLACED_H
#define LOAD_REPLACED_H

#include "decorator/pki/digest.h"
#include "decorator/pki/x509.h"

#define REPLACED_SUFFIX ".replaced-1"
#define REPLACED_SECONDS (24 * 60 * 60)

/* The name of the file for a certificate's key. Empty if memory has run out. */
struct digest_text key_id_of(const X509 *certificate);

/* Whether a key that was replaced at this time may still sign. */
bool is_within_grace(time_t replaced);

#endif
