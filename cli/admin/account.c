#include "cli/admin/account.h"

#include "decorator/boot/privilege.h"

#include <grp.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>

#define NO_GROUP 65534

const struct caller ourselves = { .mode = TLSSEP_MODE_SAME_USER, .config = "" };

static bool check_found(enum tristate exists, const char *kind, const char *name,
                        struct error *error)
{
	if (exists == IS_FALSE)
		error_set(error, TLSSEP_STATUS_INVALID, "there is no %s \"%s\"", kind, name);
	return exists == IS_TRUE;
}

const struct passwd *find_user(const char *user, struct error *error)
{
	static struct passwd nameless = { .pw_gid = NO_GROUP };

	if (parse_id(user, &nameless.pw_uid))
		return getpwuid(nameless.pw_uid) ?: &nameless;
	if (!check_found(find_uid(user, &nameless.pw_uid, error), "user", user, error))
		return NULL;
	return getpwnam(user) ?: &nameless;
}

bool find_group(const char *group, gid_t *ret, struct error *error)
{
	return check_found(find_gid(group, ret, error), "group", group, error);
}

bool become_user(const struct passwd *user, struct error *error)
{
	uid_t uid = user->pw_uid;
	gid_t gid = user->pw_gid;

	if (uid == getuid())
		return true;
	if (geteuid() != 0)
		return fail(error, TLSSEP_STATUS_DENIED, "only root can act as another user");
	int grouped = user->pw_name ? initgroups(user->pw_name, gid) : setgroups(0, NULL);
	if (grouped < 0 || setresgid(gid, gid, gid) < 0 || setresuid(uid, uid, uid) < 0)
		return fail_errno(error, "cannot change user");
	return true;
}

struct caller usual_caller(void)
{
	static char path[2 * PATH_MAX];
	struct caller caller = { .mode = TLSSEP_MODE_SAME_USER };
	const char *own = secure_getenv("TLSSEP_CONFIG");
	char directory[PATH_MAX];

	if (!own || !*own) {
		if (service_account(&(uid_t){ 0 }, &(gid_t){ 0 }))
			caller.mode = TLSSEP_MODE_SETUID;
	} else if (*own != '/' && getcwd(directory, sizeof directory)) {
		snprintf(path, sizeof path, "%s/%s", directory, own);
		caller.config = path;
	} else {
		caller.config = own;
	}
	return caller;
}

bool become_decorator(const struct caller *caller, struct error *error)
{
	uid_t uid;
	gid_t gid;

	if (!is_isolated(caller))
		return true;
	if (geteuid() != 0 || !service_account(&uid, &gid))
		return fail(error, TLSSEP_STATUS_DENIED,
		            "this needs root, or a policy of your own in TLSSEP_CONFIG");
	become_or_die(uid, gid);
	forbid_inspection_or_die();
	return true;
}

int in_child(int (*function)(const void *), const void *argument)
{
	int status;

	signal(SIGCHLD, SIG_DFL);
	fflush(stdout);
	pid_t child = fork();
	if (child == 0)
		_exit(function(argument));
	if (child < 0 || waitpid(child, &status, 0) != child || !WIFEXITED(status))
		return -1;
	return WEXITSTATUS(status);
}

bool read_own_file(const char *path, struct file *ret, struct error *error)
{
	AUTO_FREE char *absolute = realpath(path, NULL);

	if (!absolute)
		return fail(error, TLSSEP_STATUS_CONFIG, "cannot read %s: %m", path);
	bool read = file_read(&ourselves, absolute, FILE_POLICY, ret, error);
	ret->path = path;
	return read;
}
