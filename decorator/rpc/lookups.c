#include "decorator/rpc/lookups.h"

#include <stdio.h>

void code_resolver_settings(struct codec codec, struct resolver_settings *settings)
{
	code_string(codec, &settings->anchors);
	code_bytes(codec, &settings->servers);
	code_require(codec, settings->anchors != NULL);
}

void code_lookup(struct codec codec, struct lookup *lookup)
{
	code_string(codec, &lookup->host);
	code_u32(codec, &lookup->port);
	code_require(codec, lookup->host != NULL && lookup->port <= UINT16_MAX);
}

void code_lookup_answer(struct codec codec, struct lookup_answer *answer)
{
	code_lookup(codec, &answer->asked);
	code_string(codec, &answer->base);
	code_u32(codec, &answer->ttl);
	code_string(codec, &answer->fault);
	code_bytes(codec, &answer->records);
	code_require(codec, answer->base != NULL);
}

struct tlsa_name tlsa_name_of(const char *host, uint32_t port)
{
	struct tlsa_name name = { "" };

	if (snprintf(name.text, sizeof name.text, "_%u._tcp.%s", port, host) >=
	    (int)sizeof name.text)
		name.text[0] = '\0';
	return name;
}
