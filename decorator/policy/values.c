/* The value of one setting: its type and its form. */
#include "decorator/policy/values.h"

#include "channel/host.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>

struct place place_of(const struct parser *parser, const config_setting_t *setting)
{
	return (struct place){ parser->file, config_setting_source_line(setting) };
}

void *allocate(struct parser *parser, size_t size)
{
	struct allocation *block = calloc(1, sizeof *block + size);

	if (!block) {
		fail_memory(parser->error);
		return NULL;
	}
	block->next = parser->config->allocations;
	parser->config->allocations = block;
	return block->data;
}

bool keep(struct parser *parser, const char *string, const char **ret)
{
	char *copy = allocate(parser, strlen(string) + 1);

	if (!copy)
		return false;
	*ret = memcpy(copy, string, strlen(string) + 1);
	return true;
}

const char *name_of(const config_setting_t *setting)
{
	return config_setting_name(setting) ?: config_setting_name(config_setting_parent(setting));
}

bool read_string(struct parser *parser, const config_setting_t *setting, void *ret)
{
	const char *value = config_setting_get_string(setting);

	if (!value)
		return fault(parser, setting, "%s takes text in double quotes", name_of(setting));
	if (!*value || *value == ' ' || value[strlen(value) - 1] == ' ')
		return fault(parser, setting,
		             "a value of %s is empty, or begins or ends with a space",
		             name_of(setting));
	return keep(parser, value, ret);
}

bool read_path(struct parser *parser, const config_setting_t *setting, void *ret)
{
	const char **path = ret;

	if (!read_string(parser, setting, path))
		return false;
	if (**path != '/')
		return fault(parser, setting, "%s must be an absolute path", name_of(setting));
	return true;
}

/* A path, or else a URI. */
bool read_key_path(struct parser *parser, const config_setting_t *setting, void *ret)
{
	const char *value = config_setting_get_string(setting) ?: "";
	size_t scheme = strspn(value, "abcdefghijklmnopqrstuvwxyz0123456789+-.");

	if (scheme > 1 && value[scheme] == ':')
		return read_string(parser, setting, ret);
	return read_path(parser, setting, ret);
}

bool read_pin(struct parser *parser, const config_setting_t *setting, void *ret)
{
	const char **pin = ret;

	if (!read_string(parser, setting, pin))
		return false;
	if (!is_pin(*pin))
		return fault(parser, setting, "a pin is %s", PIN_FORM);
	return true;
}

bool read_resolver(struct parser *parser, const config_setting_t *setting, void *ret)
{
	char address[INET6_ADDRSTRLEN] = "", *end = "";
	struct in6_addr ignored;

	if (!read_string(parser, setting, ret))
		return false;
	const char *value = *(const char **)ret, *at = strchrnul(value, '@');
	long port = *at ? strtol(at + 1, &end, 10) : 1;

	(void)snprintf(address, sizeof address, "%.*s", (int)(at - value), value);
	int family = strchr(address, ':') ? AF_INET6 : AF_INET;
	if (inet_pton(family, address, &ignored) != 1 || *end || port < 1 || port > UINT16_MAX)
		return fault(parser, setting, "a resolver is \"ADDRESS\" or \"ADDRESS@PORT\"");
	return true;
}

bool read_anchor(struct parser *parser, const config_setting_t *setting, void *ret)
{
	const char *value = config_setting_get_string(setting);

	if (!value || strcmp(value, SYSTEM_TRUST) != 0)
		return read_path(parser, setting, ret);
	if (strcmp(name_of(setting), "client_capath") == 0)
		return fault(
			parser, setting,
			"client_capath cannot be \"system\": public CAs do not vouch for clients");
	return keep(parser, value, ret);
}

bool read_host(struct parser *parser, const config_setting_t *setting, void *ret)
{
	const char *value;
	struct host host;
	char plain[sizeof "*." + sizeof host.name];

	if (!read_string(parser, setting, &value))
		return false;
	int prefix = strncmp(value, "*.", 2) == 0 ? 2 : 0;
	if (!host_parse(value + prefix, &host, parser->error))
		return fault(parser, setting, "%s", parser->error->text);
	if (host.port || host.zone[0] || (prefix && host.address_size))
		return fault(parser, setting,
		             "%s takes no port, no zone, and no wildcard on an address",
		             name_of(setting));
	(void)snprintf(plain, sizeof plain, "%.*s%s", prefix, value, host.name);
	return keep(parser, plain, ret);
}

bool read_bool(struct parser *parser, const config_setting_t *setting, void *ret)
{
	if (config_setting_type(setting) != CONFIG_TYPE_BOOL)
		return fault(parser, setting, "%s takes true or false, without quotes",
		             name_of(setting));
	*(bool *)ret = config_setting_get_bool(setting);
	return true;
}

bool read_count(struct parser *parser, const config_setting_t *setting, void *ret)
{
	if (config_setting_type(setting) != CONFIG_TYPE_INT || config_setting_get_int(setting) < 1)
		return fault(parser, setting, "%s takes a whole number from 1 up, without quotes",
		             name_of(setting));
	*(unsigned *)ret = (unsigned)config_setting_get_int(setting);
	return true;
}

bool read_version(struct parser *parser, const config_setting_t *setting, void *ret)
{
	const char *value = config_setting_get_string(setting) ?: "";

	if (strncmp(value, "TLSv", 4) == 0)
		value += 4;
	if (strcmp(value, "1.2") != 0 && strcmp(value, "1.3") != 0)
		return fault(parser, setting, "min_version takes \"1.2\" or \"1.3\", in quotes");
	*(unsigned *)ret = value[2] == '2' ? 0x0303 : 0x0304;
	return true;
}

static int compare_strings(const void *a, const void *b)
{
	return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static bool check_distinct(struct parser *parser, const config_setting_t *setting,
                           const struct strings *list)
{
	if (list->count < 2)
		return true;
	AUTO_FREE const char **sorted = calloc(list->count, sizeof *sorted);
	if (!sorted)
		return fail_memory(parser->error);
	memcpy(sorted, list->item, list->count * sizeof *sorted);
	qsort(sorted, list->count, sizeof *sorted, compare_strings);
	for (size_t i = 1; i < list->count; i++)
		if (strcmp(sorted[i - 1], sorted[i]) == 0)
			return fault(parser, setting, "%s lists \"%s\" twice", name_of(setting),
			             sorted[i]);
	return true;
}

bool check_length(struct parser *parser, const config_setting_t *setting, size_t length)
{
	if (length > CONFIG_MAX_ENTRIES)
		return fault(parser, setting, "%s has more than %d entries", name_of(setting),
		             CONFIG_MAX_ENTRIES);
	return true;
}

bool read_list(struct parser *parser, const config_setting_t *setting, reader *read_item,
               bool may_be_empty, struct strings *ret)
{
	bool several = config_setting_is_list(setting) || config_setting_is_array(setting);
	size_t count = several ? (size_t)config_setting_length(setting) : 1;

	if (count == 0 && !may_be_empty)
		return fault(parser, setting, "%s must not be empty", name_of(setting));
	if (!check_length(parser, setting, count))
		return false;
	*ret = (struct strings){ allocate(parser, count * sizeof *ret->item), count,
		                 place_of(parser, setting) };
	if (!ret->item)
		return false;
	for (unsigned i = 0; i < count; i++)
		if (!read_item(parser, several ? config_setting_get_elem(setting, i) : setting,
		               &ret->item[i]))
			return false;
	return check_distinct(parser, setting, ret);
}

bool read_methods(struct parser *parser, const config_setting_t *setting, void *ret)
{
	struct strings names;

	if (!read_list(parser, setting, read_string, false, &names))
		return false;
	for (size_t i = 0; i < names.count; i++) {
		enum method method = method_named(names.item[i]);

		if (method == METHOD_COUNT)
			return fault(parser, setting, "unknown verification method \"%s\"",
			             names.item[i]);
		*(unsigned *)ret |= METHOD(method);
	}
	return true;
}

/* Only checks the shape: the groups are read once their level is complete. */
bool read_groups(struct parser *parser, const config_setting_t *setting, void *ret)
{
	bool fits = config_setting_is_list(setting);

	for (int i = 0; fits && i < config_setting_length(setting); i++)
		fits = config_setting_is_group(config_setting_get_elem(setting, (unsigned)i));
	if (!fits)
		return fault(parser, setting, "%s takes a list of groups: ( { ... }, { ... } )",
		             name_of(setting));
	*(const config_setting_t **)ret = setting;
	return check_length(parser, setting, (size_t)config_setting_length(setting));
}
