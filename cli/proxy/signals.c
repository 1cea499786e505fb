#include "cli/proxy/signals.h"

#include "cli/proxy/log.h"

#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/time.h>

#define IMPATIENT "tlssep: stopping without waiting: the last connections are cut\n"

static int wake_ups = -1;

/* Handlers use these, on any thread. */
static const char *_Atomic last_line;
static _Atomic enum exit_code last_code;
static _Atomic int grace_period;
static _Atomic bool stop_asked;

static void handle(int number, void (*handler)(int))
{
	struct sigaction action = { .sa_handler = handler, .sa_flags = SA_RESTART };
	sigset_t set;

	sigaction(number, &action, NULL);
	sigemptyset(&set);
	sigaddset(&set, number);
	pthread_sigmask(SIG_UNBLOCK, &set, NULL);
}

static void exit_now(int number)
{
	(void)number;
	if (log_has_room())
		(void)!write(STDERR_FILENO, last_line, strlen(last_line));
	_exit((int)last_code);
}

void exit_after(int timeout, enum exit_code code, const char *line)
{
	struct itimerval timer = { 0 };

	if (timeout > 0) {
		timer.it_value.tv_sec = timeout / 1000;
		timer.it_value.tv_usec = (suseconds_t)(timeout % 1000) * 1000;
	}
	last_code = code;
	last_line = line;
	handle(SIGALRM, exit_now);
	setitimer(ITIMER_REAL, &timer, NULL);
}

void wake_loop(void)
{
	int saved = errno;

	(void)!write(wake_ups, &(uint64_t){ 1 }, sizeof(uint64_t));
	errno = saved;
}

void clear_wake_ups(void)
{
	(void)!read(wake_ups, &(uint64_t){ 0 }, sizeof(uint64_t));
}

static void on_stop(int number)
{
	if (grace_period == 0)
		_exit(EXIT_OK);
	if (stop_asked)
		exit_now(number);
	exit_after(grace_period, EXIT_OK, IMPATIENT);
	stop_asked = true;
	wake_loop();
}

static void on_other_signal(int number)
{
	(void)number;
	wake_loop();
}

/* None is set to be ignored, as a command would inherit that. */
int signals_catch(void)
{
	wake_ups = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	handle(SIGTERM, on_stop);
	handle(SIGINT, on_stop);
	handle(SIGCHLD, on_other_signal);
	handle(SIGPIPE, on_other_signal);
	/* Scripts send these to have a proxy reload, which the decorator does unasked. */
	handle(SIGHUP, on_other_signal);
	handle(SIGUSR1, on_other_signal);
	return wake_ups;
}

void signals_allow_grace(int grace)
{
	grace_period = grace;
}

bool stop_was_asked(void)
{
	return stop_asked;
}
