/*
 * A key reference: what a program's key file holds in place of a key. It is no secret and grants
 * nothing. It is a PEM block with the label REFERENCE_LABEL around this DER, which users store:
 *
 *	SEQUENCE {
 *		magic    UTF8String ("tlssep key reference"),
 *		version  INTEGER (1),
 *		role     ENUMERATED { server (0), client (1) },
 *		profile  UTF8String,  -- empty for none
 *		identity UTF8String   -- empty for the default one
 *	}
 *
 * A later format keeps the first two fields.
 */
#ifndef CHANNEL_REFERENCE_H
#define CHANNEL_REFERENCE_H

#include "channel/message.h"

#define REFERENCE_LABEL "TLSSEP KEY REFERENCE"
#define REFERENCE_MAX 1024 /* bytes of DER */

struct reference {
	bool client;
	char profile[TLSSEP_MAX_NAME_SIZE], identity[TLSSEP_MAX_NAME_SIZE];
};

/* Puts the DER. */
void reference_encode(const struct reference *reference, struct message *out);

/* Whether DER begins like a reference of any version. If not, it is somebody else's to decode. */
bool is_reference(const uint8_t *untrusted, size_t size);

MUST_CHECK bool reference_decode(const uint8_t *untrusted, size_t size, struct reference *ret,
                                 struct error *error);

#endif
