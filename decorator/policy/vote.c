#include "decorator/policy/vote.h"

#include <string.h>

static const char *const names[METHOD_COUNT] = {
	[METHOD_CA] = "ca",
	[METHOD_SELF_SIGNED] = "self-signed",
};

const char *method_name(enum method method)
{
	return names[method];
}

enum method method_named(const char *name)
{
	enum method method = 0;

	while (method < METHOD_COUNT && strcmp(names[method], name) != 0)
		method++;
	return method;
}

unsigned method_count(unsigned methods)
{
	return (unsigned)__builtin_popcount(methods);
}

bool quorum_met(const struct quorum *quorum, unsigned passed)
{
	return quorum->enough > 0 && method_count(passed & quorum->methods) >= quorum->enough;
}
