#include "fuzz.h"

#include "decorator/keeper/answers.h"
#include "decorator/keeper/notice.h"

#include <fcntl.h>
#include <openssl/err.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
int __real_clock_gettime(clockid_t clock, struct timespec *ret);
int __wrap_clock_gettime(clockid_t clock, struct timespec *ret);
bool __wrap_descriptor_send(int socket, int fd);
int __wrap_fsync(int fd);
int __real_shutdown(int socket, int how);
int __wrap_shutdown(int socket, int how);
noreturn void __wrap_die(tlssep_status_t status, const char *format, ...) PRINTF(2, 3);
noreturn void __wrap_die_errno(const char *what);
void __lsan_disable(void) __attribute__((weak));
void __lsan_enable(void) __attribute__((weak));

int resolver_end = -1;
static int keepers_end = -1;
static time_t monotonic = 1000;
static jmp_buf death;
static bool may_die;

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
	(void)argc, (void)argv;
	fuzz_prepare();
	return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	fuzz_one(MESSAGE(data, size));
	return 0;
}

void fuzz_fail(const char *condition, const char *file, int line)
{
	(void)fprintf(stderr, "%s:%d: failed: %s\n", file, line, condition);
	abort();
}

bool check_outcome(bool succeeded, const struct error *error)
{
	if (succeeded)
		return true;
	require(error->status > TLSSEP_STATUS_AGAIN && error->status <= TLSSEP_STATUS_SYSTEM);
	require(error->text[0] && memchr(error->text, '\0', sizeof error->text));
	for (const char *at = error->text; *at; at++)
		require(*at >= ' ' && *at <= '~');
	return false;
}

bool survives(void (*function)(void))
{
	may_die = true;
	if (setjmp(death) == 0)
		function();
	bool survived = may_die;
	may_die = false;
	return survived;
}

void __wrap_die(tlssep_status_t status, const char *format, ...)
{
	char text[sizeof(struct error)];
	va_list arguments;

	va_start(arguments, format);
	(void)vsnprintf(text, sizeof text, format, arguments);
	va_end(arguments);
	if (!may_die || status == TLSSEP_STATUS_OK)
		fuzz_fail(text, __FILE__, __LINE__);
	may_die = false;
	longjmp(death, 1);
}

void __wrap_die_errno(const char *what)
{
	__wrap_die(TLSSEP_STATUS_SYSTEM, "%s: %m", what);
}

uint64_t open_descriptors(void)
{
	uint64_t open = 0;

	for (int fd = 0; fd < 64; fd++)
		open |= fcntl(fd, F_GETFD) < 0 ? 0 : BIT(fd);
	return open;
}

void close_descriptors_but(uint64_t kept)
{
	for (int fd = 0; fd < 64; fd++)
		if (!(kept & BIT(fd)))
			close(fd);
}

int new_context_socket(void)
{
	int pair[2];

	require(dup2(STDERR_FILENO, CONTEXT_FD) >= 0);
	require(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, pair) == 0);
	move_fd_or_die(pair[0], CONTEXT_FD);
	return pair[1];
}

uint8_t next_byte(struct message *input)
{
	return input->at < input->size ? input->data[input->at++] : 0;
}

struct message next_part(struct message *input)
{
	size_t size = (size_t)next_byte(input) << 8;

	size |= next_byte(input);
	size = MIN(size, input->size - input->at);
	return MESSAGE(message_claim(input, size), size);
}

void copy_rest(void *to, size_t capacity, struct message bytes)
{
	if (bytes.at < bytes.size)
		memcpy(to, bytes.data + bytes.at, MIN(capacity, bytes.size - bytes.at));
}

struct file file_of(struct message bytes)
{
	size_t size = bytes.size - bytes.at;
	struct file file = { "input", malloc(size + 1), size };

	require(file.data);
	if (size > 0)
		memcpy(file.data, bytes.data + bytes.at, size);
	file.data[size] = '\0';
	return file;
}

struct home_path home_path(const char *name)
{
	const char *home = getenv("TLSSEP_FUZZ_HOME");
	struct home_path path;

	require(home && snprintf(path.text, sizeof path.text, "%s/%s", home, name) < PATH_MAX);
	return path;
}

const struct store *keeper_prepare(void)
{
	static struct home_path config;
	static struct caller caller = { .mode = TLSSEP_MODE_SAME_USER, .config = config.text };
	static struct program program = { .path = "/fuzz" };
	struct error error;
	int pair[2];

	/* Keeps our own descriptors clear of the two that have fixed numbers. */
	require(dup2(STDERR_FILENO, CONTEXT_FD) >= 0 && dup2(STDERR_FILENO, KEEPER_FD) >= 0);
	require(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, pair) == 0);
	move_fd_or_die(pair[0], KEEPER_FD);
	keepers_end = pair[1];

	config = home_path("tlssep.cfg");
	/* OpenSSL's generators hang off the secure heap, in which LeakSanitizer does not look. */
	if (__lsan_disable)
		__lsan_disable();
	const struct store *store = keeper_load(&caller, &program, &error);
	if (__lsan_enable)
		__lsan_enable();
	if (!store)
		fuzz_fail(error.text, __FILE__, __LINE__);
	return store;
}

void keeper_notify(void)
{
	static struct notice notice = { .mode = TLSSEP_MODE_SAME_USER };
	struct error error;
	bool changed;

	require(notice_update(&notice, &changed, &error) && notice_send(keepers_end, &notice));
}

int __wrap_shutdown(int socket, int how)
{
	/* The keeper cuts a worker off like this, and the next input needs the socket. */
	return socket == keepers_end ? 0 : __real_shutdown(socket, how);
}

void keeper_answer(void)
{
	static struct workspace workspace;

	for (;;) {
		struct message question = MESSAGE(workspace.question, sizeof workspace.question);

		if (!message_receive(keepers_end, &question, NULL, 0))
			break;
		answer_question(keepers_end, question, &workspace);
	}
	ERR_clear_error(); /* A real keeper does not share this queue with its worker. */
}

void pass_time(int seconds)
{
	monotonic += seconds;
}

int __wrap_clock_gettime(clockid_t clock, struct timespec *ret)
{
	if (clock != CLOCK_MONOTONIC)
		return __real_clock_gettime(clock, ret);
	*ret = (struct timespec){ .tv_sec = monotonic };
	return 0;
}

bool __wrap_descriptor_send(int socket, int fd)
{
	(void)socket;
	close_fd(&resolver_end);
	resolver_end = dup(fd);
	return true;
}

int __wrap_fsync(int fd)
{
	(void)fd;
	return 0;
}
