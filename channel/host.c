#include "channel/host.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>

#define DIGITS "0123456789"
#define LETTERS "abcdefghijklmnopqrstuvwxyz"
#define SPACE " \t\r\n"

/* These return what is wrong, or NULL. The locale is the application's, so no <ctype.h>. */

static const char *parse_port(const char *text, struct host *host)
{
	size_t digits = strspn(text, DIGITS);
	unsigned long port = strtoul(text, NULL, 10);

	if (digits == 0 || text[digits] || port == 0 || port > UINT16_MAX)
		return "the port is not a number from 1 to 65535";
	host->port = (uint16_t)port;
	return NULL;
}

static const char *parse_ipv6(char *text, bool from_url, struct host *host)
{
	char *zone = strchr(text, '%');

	if (zone) {
		*zone++ = '\0';
		if (from_url && strncmp(zone, "25", 2) == 0 && zone[2])
			zone += 2;
		if (!*zone || strlen(zone) >= sizeof host->zone)
			return "the zone is empty or too long";
		memcpy(host->zone, zone, strlen(zone) + 1);
	}
	if (inet_pton(AF_INET6, text, host->address) != 1)
		return "it is not a valid IPv6 address";
	host->address_size = 16;
	inet_ntop(AF_INET6, host->address, host->name, sizeof host->name);
	return NULL;
}

/* Resolvers take "127.1" and "0x7f000001" for addresses; no top-level domain looks like that. */
static bool is_number(const char *label)
{
	if (strncmp(label, "0x", 2) == 0)
		return !label[2 + strspn(label + 2, DIGITS "abcdef")];
	return !label[strspn(label, DIGITS)];
}

static const char *parse_name(char *text, struct host *host)
{
	size_t length = strlen(text);

	host->rooted = length > 0 && text[length - 1] == '.';
	if (host->rooted)
		text[--length] = '\0';
	if (length == 0)
		return "it is empty";
	if (length > 253)
		return "it is longer than 253 bytes";
	for (size_t i = 0; i < length; i++) {
		if ((unsigned char)text[i] > 127)
			return "it is not ASCII; write an international name in its xn-- form";
		host->name[i] = (char)(text[i] >= 'A' && text[i] <= 'Z' ? text[i] | 0x20 : text[i]);
	}

	const char *label = host->name;
	for (;;) {
		size_t size = strspn(label, DIGITS LETTERS "-_");

		if (label[size] == '*')
			return "it holds a wildcard";
		if (label[size] && label[size] != '.')
			return "it holds a character other than a letter, a digit, '-' or '_'";
		if (size == 0)
			return "it has an empty label";
		if (size > 63)
			return "it has a label longer than 63 bytes";
		if (!label[size])
			break;
		label += size + 1;
	}
	if (inet_pton(AF_INET, host->name, host->address) == 1)
		host->address_size = 4;
	else if (is_number(label))
		return "it ends in a number, but is not four plain decimals from 0 to 255";
	return NULL;
}

static const char *parse_authority(char *text, struct host *host)
{
	char *colon = strchr(text, ':');

	if (strpbrk(text, "/@"))
		return "give the host alone, with no scheme, user or path";
	if (text[0] == '[') {
		char *end = strchr(text, ']');

		if (!end || (end[1] && end[1] != ':'))
			return "its brackets do not enclose an IPv6 address";
		*end = '\0';
		const char *fault = parse_ipv6(text + 1, true, host);
		if (fault || !end[1])
			return fault;
		return parse_port(end + 2, host);
	}
	if (colon && strchr(colon + 1, ':'))
		return parse_ipv6(text, false, host);
	if (colon)
		*colon = '\0';
	const char *fault = parse_name(text, host);
	if (fault || !colon)
		return fault;
	return parse_port(colon + 1, host);
}

bool host_parse(const char *untrusted, struct host *ret, struct error *error)
{
	struct host host = { .name = "" };
	char text[2 * TLSSEP_MAX_NAME_SIZE] = "";

	if (!untrusted)
		return fail(error, TLSSEP_STATUS_NAME,
		            "no name was given to verify the peer against");

	const char *start = untrusted + strspn(untrusted, SPACE);
	size_t length = strlen(start);
	while (length > 0 && strchr(SPACE, start[length - 1]))
		length--;

	const char *fault = "it is longer than 253 bytes";
	if (length < sizeof text) {
		memcpy(text, start, length);
		text[length] = '\0';
		fault = parse_authority(text, &host);
	}
	if (fault)
		return fail(error, TLSSEP_STATUS_NAME, "\"%.80s\" is no host name or address: %s",
		            untrusted, fault);
	*ret = host;
	return true;
}

bool is_uri(const char *untrusted)
{
	if (!untrusted || strncmp(untrusted, "http:", 5) == 0 ||
	    strncmp(untrusted, "https:", 6) == 0)
		return false;
	size_t scheme = strspn(untrusted, LETTERS DIGITS "+-.");

	return scheme > 0 && strncmp(untrusted + scheme, "://", 3) == 0;
}

bool host_parse_uri(const char *untrusted, struct host *ret, struct error *error)
{
	char authority[TLSSEP_MAX_NAME_SIZE];

	if (strlen(untrusted) >= TLSSEP_MAX_NAME_SIZE)
		return fail(error, TLSSEP_STATUS_NAME, "the expected URI is longer than 255 bytes");
	for (const char *at = untrusted; *at; at++)
		if ((unsigned char)*at <= ' ' || (unsigned char)*at > '~')
			return fail(error, TLSSEP_STATUS_NAME,
			            "the expected URI holds a space, or is not printable ASCII");

	const char *start = strstr(untrusted, "://") + 3;
	const char *end = start + strcspn(start, "/?#");
	const char *at_sign = memrchr(start, '@', (size_t)(end - start));

	if (at_sign)
		start = at_sign + 1;
	(void)snprintf(authority, sizeof authority, "%.*s", (int)(end - start), start);
	if (!host_parse(authority, ret, error))
		return fail(error, TLSSEP_STATUS_NAME, "in the expected URI, %s", error->text);
	return true;
}

enum match host_match(const char *pattern, const char *name)
{
	const char *parent = strchr(name, '.');

	if (pattern[0] != '*')
		return strcmp(pattern, name) == 0 ? MATCH_EXACT : MATCH_NONE;
	if (parent && strcmp(pattern + 1, parent) == 0)
		return MATCH_WILDCARD;
	return MATCH_NONE;
}
