#include "cli/proxy/route.h"

#include <stdio.h>
#include <string.h>

#define ANY_NAME "*"

static bool add(struct route **routes, struct route route, const char *target, struct error *error)
{
	for (const struct route *other = *routes; other; other = other->next)
		if (strcmp(other->name, route.name) == 0 &&
		    strcmp(other->protocol, route.protocol) == 0)
			return fail(error, TLSSEP_STATUS_INVALID,
			            "%s and %s are backends for the same clients",
			            target_text(other->target), target);
	route.next = *routes;
	route.target = target_new(target, error);
	if (!route.target)
		return false;
	struct route *added = malloc(sizeof *added);
	if (!added)
		return fail_memory(error);
	*added = route;
	*routes = added;
	return true;
}

bool route_add_default(struct route **routes, const char *target, struct error *error)
{
	return add(routes, (struct route){ .name = ANY_NAME }, target, error);
}

static bool parse_name(const char *text, struct route *route, struct error *error)
{
	const char *wildcard = strncmp(text, "*.", 2) == 0 ? "*." : "";
	struct host host;

	if (strcmp(text, ANY_NAME) == 0) {
		snprintf(route->name, sizeof route->name, ANY_NAME);
		return true;
	}
	if (!host_parse(text + strlen(wildcard), &host, error))
		return false;
	if (host.address_size || host.port)
		return fail(error, TLSSEP_STATUS_INVALID,
		            "--route cannot match \"%s\": the SNI holds no address and no port",
		            text);
	snprintf(route->name, sizeof route->name, "%s%s", wildcard, host.name);
	return true;
}

bool route_add(struct route **routes, const char *text, struct error *error)
{
	const char *equals = strchr(text, '=');
	struct route route = { .next = NULL };

	if (!equals)
		return fail(error, TLSSEP_STATUS_INVALID,
		            "--route takes NAME[,PROTOCOL]=BACKEND, not \"%s\"", text);
	AUTO_FREE char *name = strndup(text, (size_t)(equals - text));
	if (!name)
		return fail_memory(error);

	char *protocol = strchr(name, ',');
	if (protocol) {
		*protocol++ = '\0';
		if (!*protocol || strlen(protocol) >= sizeof route.protocol)
			return fail(error, TLSSEP_STATUS_INVALID,
			            "a protocol in --route has 1 to %zu bytes",
			            sizeof route.protocol - 1);
		snprintf(route.protocol, sizeof route.protocol, "%s", protocol);
	}
	if (!parse_name(name, &route, error))
		return false;
	return add(routes, route, equals + 1, error);
}

static bool is_listed(const char *list, const char *word)
{
	for (;;) {
		size_t length = strcspn(list, ",");

		if (length == strlen(word) && memcmp(list, word, length) == 0)
			return true;
		if (!list[length])
			return false;
		list += length + 1;
	}
}

bool routes_check_protocols(const struct route *routes, const char *alpn, struct error *error)
{
	for (const struct route *route = routes; route; route = route->next)
		if (route->protocol[0] && !is_listed(alpn ?: "", route->protocol))
			return fail(error, TLSSEP_STATUS_INVALID,
			            "--route names the protocol \"%s\", which --alpn does not list",
			            route->protocol);
	return true;
}

/* In rising order. */
enum closeness { NO_MATCH, ANY, WILDCARD, EXACT };

static enum closeness closeness_of(const struct route *route, const char *name,
                                   const char *protocol)
{
	if (route->protocol[0] && strcmp(route->protocol, protocol) != 0)
		return NO_MATCH;
	if (strcmp(route->name, ANY_NAME) == 0)
		return ANY;
	switch (host_match(route->name, name)) {
	case MATCH_EXACT:
		return EXACT;
	case MATCH_WILDCARD:
		return WILDCARD;
	default:
		return NO_MATCH;
	}
}

struct target *route_choose(const struct route *routes, const char *name, const char *protocol)
{
	enum closeness best = NO_MATCH;
	struct target *chosen = NULL;

	for (const struct route *route = routes; route; route = route->next) {
		enum closeness closeness = closeness_of(route, name, protocol);

		if (closeness == NO_MATCH || closeness < best)
			continue;
		if (closeness > best || route->protocol[0]) {
			best = closeness;
			chosen = route->target;
		}
	}
	return chosen;
}
