/* The options that tlssep connect and tlssep serve both take. */
#include "cli/proxy/proxy.h"

#define MAX_SECONDS 1000000 /* in milliseconds it fits an int */

static int parse_milliseconds(const char *option)
{
	char *end;
	double seconds = strtod(optarg, &end);

	if (*end || !(seconds >= 0.001 && seconds <= MAX_SECONDS))
		exit((int)fail(EXIT_USAGE, "%s takes seconds from 0.001 to %d, not \"%s\"", option,
		               MAX_SECONDS, optarg));
	return (int)(seconds * 1000);
}

unsigned parse_count(const char *option, unsigned most)
{
	char *end;
	long count = strtol(optarg, &end, 10);

	if (*end || count < 1 || count > (long)most)
		exit((int)fail(EXIT_USAGE, "%s takes a number from 1 to %u, not \"%s\"", option,
		               most, optarg));
	return (unsigned)count;
}

void take_shared_option(int option, struct tunnel *settings)
{
	if (option == 'a')
		settings->tls.alpn = optarg;
	else if (option == 'g')
		settings->grace = parse_milliseconds("--grace");
	else if (option == 'i')
		settings->tls.identity = optarg;
	else if (option == 'l')
		settings->context.lanes = parse_count("--lanes", TLSSEP_MAX_LANES);
	else if (option == 'p')
		settings->context.profile = optarg;
	else
		settings->tls.handshake_timeout = (unsigned)parse_milliseconds("--timeout");
}
