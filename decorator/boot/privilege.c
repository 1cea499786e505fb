/* Who is calling, and whom we run as. */
#include "decorator/boot/privilege.h"

#include "channel/socket.h"
#include "decorator/process/process.h"
#include "paths.h"

#include <grp.h>
#include <limits.h>
#include <linux/capability.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

/*
 * We look at the installed file, and not at whether our real and effective ids differ, because
 * they also differ when the caller is itself set-id.
 */
bool service_account(uid_t *ret_uid, gid_t *ret_gid)
{
	struct stat binary;

	if (stat(DECORATOR_PATH, &binary) < 0)
		return false;
	if (!(binary.st_mode & S_ISUID) || !(binary.st_mode & S_ISGID))
		return false;
	if (binary.st_uid == 0 || binary.st_gid == 0)
		return false;
	*ret_uid = binary.st_uid;
	*ret_gid = binary.st_gid;
	return true;
}

/* Records the user and the primary group. Returns the room for the supplementary groups. */
static gid_t *begin_caller(struct caller *caller, uid_t uid, gid_t gid)
{
	static gid_t groups[1 + NGROUPS_MAX];

	caller->uid = uid;
	caller->groups = groups;
	groups[0] = gid;
	return groups + 1;
}

/*
 * Our real ids are the caller's. SO_PEERCRED would give the ids of the moment when the socket pair
 * was made, and the caller may have dropped root since.
 */
void identify_parent_or_die(struct caller *ret)
{
	int count = getgroups(NGROUPS_MAX, begin_caller(ret, getuid(), getgid()));

	if (count < 0)
		die_errno("cannot read the caller's groups");
	ret->group_count = 1 + (size_t)count;
}

void identify_peer_or_die(int socket, struct caller *ret)
{
	struct ucred peer;
	socklen_t groups_size = NGROUPS_MAX * sizeof(gid_t);

	if (!socket_peer(socket, &peer))
		die_errno("cannot identify the caller");
	gid_t *groups = begin_caller(ret, peer.uid, peer.gid);
	if (getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, groups, &groups_size) < 0)
		die_errno("cannot read the caller's groups");
	ret->group_count = 1 + groups_size / sizeof(gid_t);
}

void become_or_die(uid_t uid, gid_t gid)
{
	uid_t uids[3];
	gid_t gids[3];

	/* Only root can drop supplementary groups. We keep another caller's, which it has anyway.
	 */
	if (getuid() == 0 && seteuid(0) < 0)
		die_errno("cannot return to root");
	if (getuid() == 0 && uid != 0 && setgroups(0, NULL) < 0 && errno != EPERM)
		die_errno("cannot drop root's groups");
	if (setresgid(gid, gid, gid) < 0 || setresuid(uid, uid, uid) < 0)
		die_errno("cannot change user");

	if (getresgid(&gids[0], &gids[1], &gids[2]) < 0 ||
	    getresuid(&uids[0], &uids[1], &uids[2]) < 0)
		die_errno("cannot check the change of user");
	for (size_t i = 0; i < COUNT(uids); i++)
		if (uids[i] != uid || gids[i] != gid)
			die(TLSSEP_STATUS_SYSTEM, "the change of user did not take");
}

/* Leaving root clears them too, unless the caller has set the securebits that say otherwise. */
void drop_capabilities_or_die(void)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = { 0 };

	if (syscall(SYS_capset, &header, none) < 0)
		die_errno("cannot drop capabilities");
}

/* Comes last: a change of user resets the dumpable flag to the system's default. */
void forbid_inspection_or_die(void)
{
	if (prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) < 0 || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
		die_errno("cannot make the decorator undumpable");
}
