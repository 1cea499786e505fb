/* The methods that judge a certificate, and how their votes add up. */
#ifndef POLICY_VOTE_H
#define POLICY_VOTE_H

#include <stdbool.h>

/* In the order of voting: a later method may rest on the chain that an earlier one verified. */
enum method {
	METHOD_CA,
	METHOD_PIN,
	METHOD_FIRST_USE,
	METHOD_APPLICATION,
	METHOD_SELF_SIGNED,
	METHOD_DANE,
	METHOD_COUNT
};

/* Sets of methods are bit masks. */
#define METHOD(method) (1U << (method))

struct quorum {
	unsigned methods, enough, required;
};

const char *method_name(enum method method);
enum method method_named(const char *name); /* METHOD_COUNT if there is none */
unsigned method_count(unsigned methods);

/* Only listed methods can pass a peer, but any can veto it. */
bool verdict(const struct quorum *quorum, unsigned passed, unsigned vetoed);

/* A key's SHA-256 in curl's spelling. There is only one way to write it, so texts are compared. */
#define PIN_PREFIX "sha256//"
#define PIN_LENGTH (sizeof PIN_PREFIX - 1 + 44)
#define PIN_FORM "\"" PIN_PREFIX "\" and 44 characters of base64"

struct pin {
	char text[PIN_LENGTH + 1];
};

bool is_pin(const char *untrusted);

#endif
