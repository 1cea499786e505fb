#include "cli/admin/candidates.h"

#include "cli/admin/identity-files.h"
#include "cli/admin/read-policy.h"

#include <sched.h>
#include <string.h>
#include <sys/mount.h>

/* The decorator passes over names that begin with a dot. */
#define STAGED_MAIN_FILE DROP_INS "/.main"

void read_candidate(const struct caller *caller, struct candidates *candidates, bool is_drop_in)
{
	struct file *file = is_drop_in ? &candidates->drop_in : &candidates->main_file;
	struct error error;

	if (file->data)
		exit((int)refuse(EXIT_USAGE, "--candidate and --drop-in each take one file"));
	if (!read_own_file(optarg, file, &error))
		exit((int)refuse(EXIT_SETUP, "%s", error.text));
	if (is_drop_in && caller->config)
		exit((int)refuse(EXIT_USAGE, "a policy in TLSSEP_CONFIG has no drop-ins"));
}

static const struct file *if_given(const struct file *file)
{
	return file->data ? file : NULL;
}

struct config *policy_with(const struct caller *caller, const struct candidates *candidates,
                           struct error *error)
{
	return policy_read(caller, if_given(&candidates->main_file), if_given(&candidates->drop_in),
	                   error);
}

static bool stage_drop_in(const struct file *file, struct error *error)
{
	char path[sizeof DROP_INS + PATH_MAX];

	snprintf(path, sizeof path, "%s/%s", DROP_INS, basename(file->path));
	return write_file(path, file->data, file->size, FOR_DECORATOR, error);
}

/*
 * The real decorator must judge, as only it has the keys and the first-use stores, and it reads no
 * policy but the system's. So we cover the system's files in a mount namespace of our own.
 */
static bool cover_system_policy(const struct caller *caller, const struct candidates *candidates,
                                struct error *error)
{
	const struct file *main_file = &candidates->main_file;
	AUTO_TEXTS installed = { .caller = caller };

	if (!texts_look(&installed, &(bool){ false }, error))
		return false;
	if (unshare(CLONE_NEWNS) < 0 || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0)
		return fail(
			error, TLSSEP_STATUS_DENIED,
			"to try a file needs root with the right to mount, or a policy of your own "
			"in TLSSEP_CONFIG: %m");
	if (mount("tmpfs", DROP_INS, "tmpfs", MS_NOSUID | MS_NODEV, "mode=755") < 0)
		return fail(error, TLSSEP_STATUS_CONFIG,
		            "cannot cover " DROP_INS ", which must exist: %m");
	for (size_t i = 0; i < installed.drop_in_count; i++)
		if (!stage_drop_in(&installed.drop_ins[i]->in_force, error))
			return false;
	if (candidates->drop_in.data && !stage_drop_in(&candidates->drop_in, error))
		return false;
	if (!main_file->data)
		return true;
	if (!write_file(STAGED_MAIN_FILE, main_file->data, main_file->size, FOR_DECORATOR, error))
		return false;
	if (mount(STAGED_MAIN_FILE, MAIN_FILE, NULL, MS_BIND, NULL) < 0)
		return fail(error, TLSSEP_STATUS_CONFIG,
		            "cannot cover " MAIN_FILE ", which must exist: %m");
	return true;
}

static bool would_be_read(const char *drop_in)
{
	const char *name = basename(drop_in), *suffix = strrchr(name, '.');

	return name[0] != '.' && suffix && strcmp(suffix, ".cfg") == 0;
}

bool stage_candidates(const struct caller *caller, const struct candidates *candidates,
                      struct error *error)
{
	if (caller->config) {
		if (setenv("TLSSEP_CONFIG", candidates->main_file.path, true) < 0)
			return fail_memory(error);
		return true;
	}
	if (candidates->drop_in.data && !would_be_read(candidates->drop_in.path))
		return fail(error, TLSSEP_STATUS_INVALID,
		            "a drop-in's name ends in .cfg, and does not begin with a dot");

	/* The service would not see our mounts. */
	if (unsetenv("TLSSEP_SOCKET") < 0 || setenv("TLSSEP_DECORATOR", DECORATOR_PATH, false) < 0)
		return fail_memory(error);
	return cover_system_policy(caller, candidates, error);
}
