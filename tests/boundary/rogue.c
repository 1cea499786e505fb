#include "rogue.h"

#include <sys/socket.h>

#include "decorator/boot/privilege.h"
#include "decorator/boot/spawner.h"
#include "decorator/keeper/answers.h"
#include "decorator/pki/memory.h"

void __real_answer_question(int socket, struct message untrusted, struct workspace *workspace);
void __wrap_answer_question(int socket, struct message untrusted, struct workspace *workspace);
void __real_enter_sandbox_or_die(enum sandbox sandbox);
void __wrap_enter_sandbox_or_die(enum sandbox sandbox);
bool __real_listener_account(unsigned processes);
bool __wrap_listener_account(unsigned processes);
noreturn void __wrap_worker_run(void);

static struct rogue current;

/* A test uses OpenSSL before it forks the spawner, which would then be too late to do this. */
__attribute__((constructor)) static void hook_openssl(void)
{
	if (!memory_hook())
		abort();
}

static void act_in(enum sandbox where)
{
	if (current.where == where && current.act)
		TAKE(current.act)();
}

bool __wrap_listener_account(unsigned processes)
{
	act_in(SANDBOX_SPAWNER);
	return __real_listener_account(processes);
}

void __wrap_answer_question(int socket, struct message untrusted, struct workspace *workspace)
{
	act_in(SANDBOX_KEEPER);
	__real_answer_question(socket, untrusted, workspace);
}

/* A resolver ends here, before it could look anything up. */
void __wrap_enter_sandbox_or_die(enum sandbox sandbox)
{
	__real_enter_sandbox_or_die(sandbox);
	if (sandbox == SANDBOX_RESOLVER) {
		act_in(sandbox);
		_exit(0);
	}
}

bool receive_answer(int keeper, struct message *answer, struct fds *ret_fds)
{
	const struct message empty = *answer;

	do {
		*answer = empty;
		if (!message_receive(keeper, answer, ret_fds, 0))
			return false;
	} while (get_u32(answer) == NOTICE_ID);
	return true;
}

/* The keeper's answer shows that it has acted too. */
void __wrap_worker_run(void)
{
	struct message question = WORDS(ASK_CRLS, 0, UINT32_MAX);
	uint8_t buffer[REPLY_MAX];

	act_in(SANDBOX_WORKER);
	_exit(!message_send(KEEPER_FD, &question, NULL, 0) ||
	      !receive_answer(KEEPER_FD, &MESSAGE(buffer, sizeof buffer), NULL) ||
	      !message_send(CONTEXT_FD, &question, &(int){ KEEPER_FD }, 1));
}

static void start_spawner(int context)
{
	pid_t child = fork_child();

	if (child > 0) {
		assert_child_passes(child);
		return;
	}
	current.caller.mode = current.caller.mode ?: TLSSEP_MODE_SAME_USER;
	current.caller.config = getenv("TLSSEP_CONFIG");
	move_fd_or_die(context, CONTEXT_FD);
	closefrom(CONTEXT_FD + 1);
	forbid_inspection_or_die();
	if (current.prepare)
		current.prepare();
	if (must(fork()) == 0) {
		spawner_prepare();
		spawner_run(&current.caller);
	}
	_exit(0);
}

static void run_resolver(int keeper)
{
	uint8_t buffer[REPLY_MAX];
	struct message message = MESSAGE(buffer, sizeof buffer);
	AUTO_FDS fds = { .count = 0 };

	code_question_header(ENCODER(&message), &(struct question_header){ ASK_RESOLVER, 0 });
	put_string(&message, "localhost");
	assert_true(message_send(keeper, &message, NULL, 0));
	assert_true(receive_answer(keeper, &MESSAGE(buffer, sizeof buffer), &fds));
	assert_int_equal(fds.count, 1);
	await_hangup(fds.fd[0]);
}

int rogue_run(const struct rogue *rogue)
{
	uint8_t buffer[REPLY_MAX];
	struct message message = MESSAGE(buffer, sizeof buffer);
	struct error error;
	struct fds fds;
	int context[2], lane[2];

	current = *rogue;
	must(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, context));
	start_spawner(context[1]);
	must(close(context[1]));

	put_u32(&message, PROTOCOL_VERSION);
	put_string(&message, "/rogue");
	put_string(&message, rogue->profile);
	assert_true(message_send(context[0], &message, NULL, 0));
	message = MESSAGE(buffer, sizeof buffer);
	assert_true(message_receive(context[0], &message, NULL, 0));
	assert_string_equal(get_success(&message, &error) ? "" : error.text, "");

	must(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, lane));
	assert_true(message_send(context[0], &WORDS(PROTOCOL_VERSION), &lane[1], 1));
	must(close(lane[1]));
	assert_true(message_receive(lane[0], &MESSAGE(buffer, sizeof buffer), &fds, 0));
	assert_int_equal(fds.count, 1);
	must(close(lane[0]));
	if (rogue->where == SANDBOX_RESOLVER)
		run_resolver(fds.fd[0]);
	must(close(context[0]));
	return fds.fd[0];
}
