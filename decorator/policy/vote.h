/* The methods that judge a certificate, and how their votes add up. */
#ifndef POLICY_VOTE_H
#define POLICY_VOTE_H

#include <stdbool.h>

enum method { METHOD_CA, METHOD_SELF_SIGNED, METHOD_COUNT };

/* Sets of methods are bit masks. */
#define METHOD(method) (1U << (method))

struct quorum {
	unsigned methods;
	unsigned enough;
};

const char *method_name(enum method method);
enum method method_named(const char *name); /* METHOD_COUNT if there is none */
unsigned method_count(unsigned methods);

bool quorum_met(const struct quorum *quorum, unsigned passed);

#endif
