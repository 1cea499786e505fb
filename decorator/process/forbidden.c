/* All that the signal handler reaches here is async-signal-safe: no lock, heap or stdio. */
#include "decorator/process/forbidden.h"

#include "decorator/process/process.h"

#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <syslog.h>
#include <ucontext.h>

/* A note holds the call's number and the process. The list fills from its start; 0 is free. */
#define NOTES_MAX 32
#define NOTE_USED 0x80000000U
#define NOTE_PROCESS_SHIFT 24
#define NOTE_CALL_MASK 0xffffffU

struct line {
	size_t size;
	char text[640];
};

struct log {
	int socket;
	struct sockaddr_un address;
	char who[sizeof(struct error)];
};

static _Atomic uint32_t *notes;
static _Atomic unsigned notes_logged;
static const struct log *_Atomic current_log; /* NULL outside the keeper */
static enum sandbox own_process;
static bool is_fatal;

static void append(struct line *line, const char *text)
{
	size_t size = MIN(strlen(text), sizeof line->text - line->size);

	memcpy(line->text + line->size, text, size);
	line->size += size;
}

static void append_number(struct line *line, uint32_t number)
{
	char digits[sizeof "4294967295"] = "";
	size_t first = sizeof digits - 1;

	do {
		digits[--first] = (char)('0' + number % 10);
		number /= 10;
	} while (number > 0);
	append(line, digits + first);
}

static void append_note(struct line *line, uint32_t untrusted)
{
	static const char *const names[] = {
		[SANDBOX_SPAWNER] = "spawner",
		[SANDBOX_KEEPER] = "keeper",
		[SANDBOX_WORKER] = "worker",
		[SANDBOX_RESOLVER] = "resolver",
	};

	append(line, "the ");
	append(line, names[(untrusted >> NOTE_PROCESS_SHIFT) % COUNT(names)]);
	append(line, " made the forbidden system call ");
	append_number(line, untrusted & NOTE_CALL_MASK);
}

static void log_note(const struct log *log, uint32_t untrusted)
{
	struct line line = { 0 };

	append(&line, "<");
	append_number(&line, LOG_AUTHPRIV | LOG_ERR);
	append(&line, ">tlssep[");
	append_number(&line, (uint32_t)getpid());
	append(&line, "]: ");
	append(&line, log->who);
	append(&line, ": ");
	append_note(&line, untrusted);
	sendto(log->socket, line.text, line.size, MSG_DONTWAIT,
	       (const struct sockaddr *)&log->address, sizeof log->address);
}

void forbidden_log_new(void)
{
	const struct log *log = current_log;

	if (!log || !notes)
		return;
	for (unsigned next = notes_logged; next < NOTES_MAX; next = notes_logged) {
		uint32_t untrusted = notes[next];

		if (untrusted == 0)
			return;
		/* Whichever thread moves the count on writes the line. */
		if (atomic_compare_exchange_strong(&notes_logged, &next, next + 1))
			log_note(log, untrusted);
	}
}

void forbidden_log_to(int socket, const struct sockaddr_un *address, const char *who)
{
	/* The two take turns, so that a handler does not read the one that is being written. */
	static struct log logs[2];
	struct log *log = current_log == &logs[0] ? &logs[1] : &logs[0];

	*log = (struct log){ .socket = socket, .address = *address };
	memcpy(log->who, who, strnlen(who, sizeof log->who - 1));
	current_log = log;
}

static void add_note(uint32_t note)
{
	for (size_t i = 0; i < NOTES_MAX; i++) {
		uint32_t found = 0;

		if (atomic_compare_exchange_strong(&notes[i], &found, note) || found == note)
			return;
	}
}

static noreturn void die_of(uint32_t note)
{
	struct line line = { 0 };

	append(&line, "tlssep-decorator: ");
	append_note(&line, note);
	append(&line, "\n");
	(void)!write(STDERR_FILENO, line.text, line.size);
	_exit(1);
}

static void set_result(mcontext_t *registers, int result)
{
#if defined(__x86_64__)
	registers->gregs[REG_RAX] = result;
#elif defined(__aarch64__)
	registers->regs[0] = (unsigned long long)result;
#elif defined(__arm__)
	registers->arm_r0 = (unsigned long)result;
#else
	(void)registers, (void)result;
#endif
}

static void on_forbidden_call(int signal, siginfo_t *info, void *interrupted)
{
	ucontext_t *context = interrupted;
	int saved = errno;

	(void)signal;
	/* A signal that another process sent has a code of 0 or less, and is about no call. */
	if (info->si_code <= 0)
		return;

	uint32_t call = (uint32_t)info->si_syscall & NOTE_CALL_MASK;
	uint32_t note = NOTE_USED | (uint32_t)own_process << NOTE_PROCESS_SHIFT | call;
	add_note(note);
	forbidden_log_new();
	if (is_fatal)
		die_of(note);
	set_result(&context->uc_mcontext, -ENOSYS);
	errno = saved;
}

void forbidden_prepare_or_die(void)
{
	struct sigaction action = {
		.sa_sigaction = on_forbidden_call,
		.sa_flags = SA_SIGINFO | SA_RESTART,
	};

	notes = mmap(NULL, NOTES_MAX * sizeof *notes, PROT_READ | PROT_WRITE,
	             MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (notes == MAP_FAILED)
		die_errno("cannot map the list of forbidden calls");
	if (sigaction(SIGSYS, &action, NULL) < 0)
		die_errno("cannot handle SIGSYS");
}

void forbidden_set_process(enum sandbox process)
{
	own_process = process;
}

void forbidden_make_fatal(void)
{
	is_fatal = true;
}
