/* Seeing the system as someone else does: a user, or the decorator. */
#include "cli/admin/admin.h"

#include "decorator/boot/privilege.h"

#include <grp.h>
#include <string.h>
#include <sys/wait.h>

#define NO_GROUP 65534

/* In place of the keeper's own, which would bring its threads along. */
struct served served;

const struct passwd *find_user(const char *user)
{
	static struct passwd nameless = { .pw_gid = NO_GROUP };

	if (!parse_id(user, &nameless.pw_uid))
		return getpwnam(user);
	return getpwuid(nameless.pw_uid) ?: &nameless;
}

bool find_group(const char *group, gid_t *ret)
{
	if (parse_id(group, ret))
		return true;
	const struct group *entry = getgrnam(group);
	if (entry)
		*ret = entry->gr_gid;
	return entry;
}

bool become_user(const struct passwd *user, struct error *error)
{
	uid_t uid = user->pw_uid;
	gid_t gid = user->pw_gid;

	if (uid == getuid())
		return true;
	if (geteuid() != 0)
		return fail(error, TLSSEP_STATUS_DENIED, "only root can act as another user");
	if ((user->pw_name ? initgroups(user->pw_name, gid) : setgroups(0, NULL)) < 0 ||
	    setresgid(gid, gid, gid) < 0 || setresuid(uid, uid, uid) < 0)
		return fail_errno(error, "cannot change user");
	return true;
}

bool imitate_decorator(void)
{
	const char *own = secure_getenv("TLSSEP_CONFIG");
	static char path[2 * PATH_MAX];
	char directory[PATH_MAX];

	if (own && *own) {
		bool relative = *own != '/' && getcwd(directory, sizeof directory);

		snprintf(path, sizeof path, "%s%s%s", relative ? directory : "",
		         relative ? "/" : "", own);
		served.caller.config = path;
	}
	bool isolated = !served.caller.config && service_account(&(uid_t){ 0 }, &(gid_t){ 0 });
	served.caller.mode = isolated ? TLSSEP_MODE_SETUID : TLSSEP_MODE_SAME_USER;
	return isolated;
}

bool become_decorator(struct error *error)
{
	uid_t uid;
	gid_t gid;

	if (!imitate_decorator())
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
	/* This kind has no rule about owners. */
	bool read = file_read(absolute, FILE_SYSTEM, ret, error);
	ret->path = path;
	return read;
}
