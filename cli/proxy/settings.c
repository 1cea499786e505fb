#include "cli/proxy/settings.h"

#define MAX_SECONDS 1000000 /* in milliseconds it fits an int */

bool take_options(int argc, char **argv, const struct option *known, option_taker *take,
                  struct settings *settings, struct error *error)
{
	for (;;) {
		int option = next_option(argc, argv, known);

		if (option == -1)
			return true;
		if (!take(option, settings, error))
			return false;
	}
}

static bool take_milliseconds(const char *option, int *ret, struct error *error)
{
	char *end;
	double seconds = strtod(optarg, &end);
	bool in_range = seconds >= 0.001 && seconds <= MAX_SECONDS; /* "nan" is not */

	if (*end || !in_range)
		return fail(error, TLSSEP_STATUS_INVALID,
		            "%s takes seconds from 0.001 to %d, not \"%s\"", option, MAX_SECONDS,
		            optarg);
	*ret = (int)(seconds * 1000);
	return true;
}

bool take_count(const char *option, unsigned most, unsigned *ret, struct error *error)
{
	char *end;
	long count = strtol(optarg, &end, 10);

	if (*end || count < 1 || count > (long)most)
		return fail(error, TLSSEP_STATUS_INVALID,
		            "%s takes a number from 1 to %u, not \"%s\"", option, most, optarg);
	*ret = (unsigned)count;
	return true;
}

bool take_shared_option(int option, struct settings *settings, struct error *error)
{
	int milliseconds;

	switch (option) {
	case 'a':
		settings->tls.alpn = optarg;
		return true;
	case 'g':
		return take_milliseconds("--grace", &settings->grace, error);
	case 'i':
		settings->tls.identity = optarg;
		return true;
	case 'I':
		if (!take_milliseconds("--idle-timeout", &milliseconds, error))
			return false;
		settings->tls.idle_timeout = (unsigned long)milliseconds;
		return true;
	case 'l':
		return take_count("--lanes", TLSSEP_MAX_LANES, &settings->context.lanes, error);
	case 'p':
		settings->context.profile = optarg;
		return true;
	default:
		if (!take_milliseconds("--timeout", &milliseconds, error))
			return false;
		settings->tls.handshake_timeout = (unsigned)milliseconds;
		return true;
	}
}

int settings_timeout(const struct settings *settings)
{
	return (int)settings->tls.handshake_timeout ?: DEFAULT_TIMEOUT;
}
