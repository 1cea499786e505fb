#include "decorator/policy/vote.h"

#include <string.h>

static const char *const names[METHOD_COUNT] = {
	[METHOD_CA] = "ca",
	[METHOD_PIN] = "pin",
	[METHOD_FIRST_USE] = "first-use",
	[METHOD_APPLICATION] = "application",
	[METHOD_SELF_SIGNED] = "self-signed",
	[METHOD_DANE] = "dane",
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

bool verdict(const struct quorum *quorum, unsigned passed, unsigned vetoed)
{
	passed &= quorum->methods;
	return !vetoed && passed && method_count(passed) >= quorum->enough &&
	       (passed & quorum->required) == quorum->required;
}

bool is_pin(const char *untrusted)
{
	static const char base64[] =
		"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

	if (strlen(untrusted) != PIN_LENGTH ||
	    strncmp(untrusted, PIN_PREFIX, strlen(PIN_PREFIX)) != 0)
		return false;
	const char *hash = untrusted + strlen(PIN_PREFIX);

	/* The last digit has two bits to spare, which are zero. */
	return strspn(hash, base64) == 43 && hash[43] == '=' &&
	       (strchr(base64, hash[42]) - base64) % 4 == 0;
}
