#include "preload/guard/exempt.h"

#include "channel/util.h"
#include "preload/guard/list.h"
#include "tlssep.h"

#include <stdio.h>

bool exempt_by_option(const char *program)
{
	const char *list = secure_getenv(EXEMPT_VARIABLE);

	return list && list_holds(list, ":", program);
}

bool exempt_by_stanza(const char *program)
{
	tlssep_context_options_t options = { .program = program, .flags = TLSSEP_PREFER_SERVICE };
	tlssep_context_t context;

	if (tlssep_init_with(&context, &options) != TLSSEP_STATUS_OK)
		return false;
	bool exempt = tlssep_check_exempt(&context) == TLSSEP_STATUS_OK;
	tlssep_terminate(&context);
	return exempt;
}

bool is_exempt(const char *path, char ret_program[static PATH_MAX])
{
	if (!realpath(path, ret_program)) {
		snprintf(ret_program, PATH_MAX, "%s", path);
		return false;
	}
	return exempt_by_option(ret_program) || exempt_by_stanza(ret_program);
}
