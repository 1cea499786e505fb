#include "decorator/boot/spare.h"

#include "channel/socket.h"
#include "decorator/process/process.h"

#include <limits.h>
#include <openssl/x509.h>
#include <poll.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/stat.h>

/* The next spare starts this long after one was used, so as not to slow that one's handshake. */
#define PAUSE_AFTER_USE_MS 10
#define PAUSE_AFTER_FAILURE_MS 1000

/* This bounds how long a change to a file that openssl.cnf includes can go unnoticed. */
#define LIFETIME_MS 60000

static struct {
	pid_t pid;
	int link;
	bool is_ready;
	int64_t next_start;
} spare = { .link = -1 };

static struct stat configuration_at_start;

static void forget(int pause_ms)
{
	close_fd(&spare.link);
	spare.is_ready = false;
	spare.next_start = deadline_in(pause_ms);
}

/* The listener's own file is of its own version, even after an upgrade. */
static noreturn void become_spare(int link, const char *bound_profile)
{
	const char *arguments[] = { "tlssep-decorator", "--spare", bound_profile, NULL };
	char *no_environment[] = { NULL };

	move_fd_or_die(link, CONTEXT_FD);
	closefrom(CONTEXT_FD + 1);
	detach_from_stdio_but_log_or_die();
	execve("/proc/self/exe", (char **)arguments, no_environment);
	_exit(1);
}

static bool start(const char *bound_profile)
{
	int pair[2];

	if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair) < 0)
		return false;
	AUTO_CLOSE int ours = pair[0], theirs = pair[1];

	spare.link = above_fixed_fds(take_fd(&ours));
	if (spare.link < 0)
		return false;
	spare.pid = fork_named("tlssep-warming");
	if (spare.pid == 0)
		become_spare(theirs, bound_profile);
	return spare.pid > 0;
}

int64_t spare_tend(const char *bound_profile)
{
	if (spare.link < 0 && now_ms() >= spare.next_start && !start(bound_profile))
		forget(PAUSE_AFTER_FAILURE_MS);
	return spare.link < 0 ? spare.next_start : NEVER;
}

int spare_link(void)
{
	return spare.link;
}

/* A spare that fails leaves a longer message, which a caller will hear from its own decorator. */
void spare_hear(void)
{
	char bytes[2];

	if (spare.is_ready)
		forget(PAUSE_AFTER_USE_MS);
	else if (recv(spare.link, bytes, sizeof bytes, MSG_DONTWAIT) == 1)
		spare.is_ready = true;
	else
		forget(PAUSE_AFTER_FAILURE_MS);
}

pid_t spare_give(const struct spare_order *order)
{
	const int fds[] = { order->listener, order->accounts };
	uint32_t words[2];
	struct message message = MESSAGE(words, sizeof words);

	if (!spare.is_ready)
		return 0;
	put_u32(&message, order->account);
	put_u32(&message, order->user_limit);
	bool given = message_send_by(spare.link, &message, fds, COUNT(fds), now_ms());
	if (given)
		(void)!TEMP_FAILURE_RETRY(recv(spare.link, words, 1, 0));
	forget(PAUSE_AFTER_USE_MS);
	return given ? spare.pid : 0;
}

/* All zeros if there is none. The environment is empty, so this is the file that OpenSSL reads. */
static struct stat openssl_configuration(void)
{
	char path[PATH_MAX];
	struct stat file;

	(void)snprintf(path, sizeof path, "%s/openssl.cnf", X509_get_default_cert_area());
	if (stat(path, &file) < 0)
		return (struct stat){ 0 };
	return file;
}

static bool configuration_has_changed(void)
{
	const struct stat *before = &configuration_at_start;
	struct stat now = openssl_configuration();

	return now.st_ino != before->st_ino || now.st_ctim.tv_sec != before->st_ctim.tv_sec ||
	       now.st_ctim.tv_nsec != before->st_ctim.tv_nsec;
}

void spare_begin(void)
{
	prctl(PR_SET_NAME, "tlssep-warming", 0, 0, 0);
	configuration_at_start = openssl_configuration();
}

struct spare_order spare_await_order(void)
{
	uint32_t words[2];
	struct message message = MESSAGE(words, sizeof words);
	struct fds fds = { .count = 0 };

	if (send(CONTEXT_FD, "", 1, 0) != 1)
		_exit(0);
	prctl(PR_SET_NAME, "tlssep-spare", 0, 0, 0);
	if (poll(&(struct pollfd){ .fd = CONTEXT_FD, .events = POLLIN }, 1, LIFETIME_MS) <= 0)
		_exit(0);
	if (!message_receive(CONTEXT_FD, &message, &fds, 0) || fds.count != 2)
		_exit(0);
	if (configuration_has_changed())
		_exit(0);
	prctl(PR_SET_NAME, "tlssep-spawner", 0, 0, 0);

	struct spare_order order = { .listener = fds.fd[0], .accounts = fds.fd[1] };
	order.account = get_u32(&message);
	order.user_limit = get_u32(&message);
	return order;
}
