#include "provider/core.h"

#include <stdarg.h>
#include <string.h>

/* Every OpenSSL from 3.0 on gives all the functions that this file asks for. */
static const OSSL_DISPATCH *find(const struct core *core, int id)
{
	const OSSL_DISPATCH *entry = core->functions;

	while (entry->function_id != 0 && entry->function_id != id)
		entry++;
	return entry;
}

const OSSL_ITEM core_reasons[] = {
	{ TLSSEP_STATUS_TIMEOUT, "tlssep: the keeper did not answer in time" },
	{ TLSSEP_STATUS_CONFIG, "tlssep: the configuration is faulty" },
	{ TLSSEP_STATUS_IDENTITY, "tlssep: the identity is missing, unusable or replaced" },
	{ TLSSEP_STATUS_DENIED, "tlssep: this use of the key is not granted" },
	{ TLSSEP_STATUS_ISOLATION, "tlssep: the key needs the setuid decorator or the service" },
	{ TLSSEP_STATUS_LIMIT, "tlssep: out of descriptors, memory or processes" },
	{ TLSSEP_STATUS_LOST, "tlssep: the keeper is gone or cannot start" },
	{ TLSSEP_STATUS_VERSION, "tlssep: the provider and the decorator differ in version" },
	{ TLSSEP_STATUS_INVALID, "tlssep: the key reference or the request is invalid" },
	{ TLSSEP_STATUS_SYSTEM, "tlssep: cannot use the key" },
	{ 0, NULL },
};

static uint32_t reason_of(tlssep_status_t status)
{
	for (const OSSL_ITEM *reason = core_reasons; reason->id != 0; reason++)
		if (reason->id == status)
			return status;
	return TLSSEP_STATUS_SYSTEM;
}

PRINTF(3, 4)
static void queue_error(const struct core *core, tlssep_status_t status, const char *format, ...)
{
	OSSL_FUNC_core_new_error_fn *new_error =
		OSSL_FUNC_core_new_error(find(core, OSSL_FUNC_CORE_NEW_ERROR));
	OSSL_FUNC_core_vset_error_fn *set_error =
		OSSL_FUNC_core_vset_error(find(core, OSSL_FUNC_CORE_VSET_ERROR));
	va_list arguments;

	new_error(core->handle);
	va_start(arguments, format);
	set_error(core->handle, reason_of(status), format, arguments);
	va_end(arguments);
}

static _Thread_local struct error last_report;

void core_report(const struct core *core, tlssep_status_t status, const char *cause)
{
	error_set(&last_report, status, "%s", cause);
	queue_error(core, status, "%s", cause);
}

void core_repeat_report(const struct core *core)
{
	if (last_report.status != TLSSEP_STATUS_OK)
		queue_error(core, last_report.status, "%s", last_report.text);
}

void core_forget_report(void)
{
	last_report.status = TLSSEP_STATUS_OK;
}

struct survey {
	OSSL_FUNC_provider_name_fn *name_of;
	bool found;
};

static int note_provider(const OSSL_CORE_HANDLE *provider, void *argument)
{
	struct survey *survey = argument;
	const char *name = survey->name_of(provider);

	if (strcmp(name, "default") == 0 || strcmp(name, "fips") == 0)
		survey->found = true;
	return 1;
}

static int ignore_properties(const char *properties, void *argument)
{
	(void)properties;
	(void)argument;
	return 1;
}

/* OpenSSL tells a new subscriber at once of each provider that is active. */
bool core_has_ordinary_keys(const struct core *core)
{
	OSSL_FUNC_provider_register_child_cb_fn *subscribe = OSSL_FUNC_provider_register_child_cb(
		find(core, OSSL_FUNC_PROVIDER_REGISTER_CHILD_CB));
	OSSL_FUNC_provider_deregister_child_cb_fn *unsubscribe =
		OSSL_FUNC_provider_deregister_child_cb(
			find(core, OSSL_FUNC_PROVIDER_DEREGISTER_CHILD_CB));
	struct survey survey = { OSSL_FUNC_provider_name(find(core, OSSL_FUNC_PROVIDER_NAME)),
		                 false };

	if (!subscribe(core->handle, note_provider, note_provider, ignore_properties, &survey))
		return false;
	unsubscribe(core->handle);
	return survey.found;
}

int core_read_line(const struct core *core, OSSL_CORE_BIO *in, char *ret, int capacity)
{
	OSSL_FUNC_BIO_gets_fn *read_line = OSSL_FUNC_BIO_gets(find(core, OSSL_FUNC_BIO_GETS));

	return read_line(in, ret, capacity);
}

size_t core_read(const struct core *core, OSSL_CORE_BIO *in, uint8_t *ret, size_t capacity)
{
	OSSL_FUNC_BIO_read_ex_fn *read_some =
		OSSL_FUNC_BIO_read_ex(find(core, OSSL_FUNC_BIO_READ_EX));
	size_t size = 0, more;

	while (size < capacity && read_some(in, ret + size, capacity - size, &more))
		size += more;
	return size;
}
