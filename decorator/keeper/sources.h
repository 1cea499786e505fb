/*
 * The public files that the policy names: CAs, CRLs, staples and DNSSEC anchors. Each is read again
 * only when it has changed, and a thread waits only for another that needs the same one.
 */
#ifndef KEEPER_SOURCES_H
#define KEEPER_SOURCES_H

#include "decorator/pki/digest.h"
#include "decorator/pki/x509.h"
#include "decorator/process/caller.h"

enum source_kind { SOURCE_ANCHORS, SOURCE_CRLS, SOURCE_STAPLE, SOURCE_DNSSEC, SOURCE_KINDS };

/* caller must last. */
void sources_prepare(const struct caller *caller);

/*
 * Gives the number by which workers know a source, which never changes, and a digest of its
 * content. A source that is unusable has a digest too, and fails only the question that needs it.
 */
MUST_CHECK bool source_identify(enum source_kind kind, const char *path, uint32_t *ret_number,
                                struct digest *ret_digest, struct error *error);

/* Adds the CAs whose subject has this hash, as put_certificate() does. */
MUST_CHECK bool source_anchors(uint32_t number, uint32_t hash, struct message *answer,
                               struct digest *ret_digest, struct error *error);

/* A new descriptor of a sealed memfd that holds the CRLs, or -1. They are decoded once. */
int source_crls(uint32_t number, struct digest *ret_digest, struct error *error);

/* Takes up changes to CRLs while no handshake asks. Skips any that another thread is reading. */
void sources_look_at_crls(void);

/* Rises whenever the content of a file of CRLs is seen to have changed. */
unsigned sources_crl_changes(void);

/* Adds an OCSP response if it is current and for this leaf, and otherwise logs why not. */
MUST_CHECK bool source_staple(const char *path, const X509 *leaf, struct message *answer,
                              int64_t *ret_expires, struct error *error);

#endif
