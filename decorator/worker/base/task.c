#include "decorator/worker/base/task.h"

#include <openssl/err.h>
#include <sys/mman.h>
#include <ucontext.h>

/* Only the pages that a task touches take memory. */
#define GUARD_SIZE ((size_t)64 * 1024)
#define STACK_SIZE ((size_t)256 * 1024)
#define SPARE_STACKS 4

struct stack {
	uint8_t *mapping; /* the guard, and then the stack */
	ucontext_t context;
};

static struct stack *spares[SPARE_STACKS];
static size_t spare_count;

static struct task *current;
static ucontext_t loop_context;
static bool work_returned;
static size_t unfinished_count;

/* AddressSanitizer must be told of each change of stack. In other builds these two are absent. */
void __sanitizer_start_switch_fiber(void **save, const void *bottom, size_t size)
	__attribute__((weak));
void __sanitizer_finish_switch_fiber(void *saved, const void **ret_bottom, size_t *ret_size)
	__attribute__((weak));

static const void *loop_stack;
static size_t loop_stack_size;

static void announce_departure(void **save, const void *stack, size_t size)
{
	if (__sanitizer_start_switch_fiber)
		__sanitizer_start_switch_fiber(save, stack, size);
}

static void announce_arrival(void *saved, const void **ret_stack, size_t *ret_size)
{
	if (__sanitizer_finish_switch_fiber)
		__sanitizer_finish_switch_fiber(saved, ret_stack, ret_size);
}

static void stack_free(struct stack *stack)
{
	if (stack->mapping != MAP_FAILED)
		munmap(stack->mapping, GUARD_SIZE + STACK_SIZE);
	free(stack);
}

static struct stack *stack_take(void)
{
	if (spare_count > 0)
		return spares[--spare_count];

	struct stack *stack = malloc(sizeof *stack);
	if (!stack)
		return NULL;
	stack->mapping = mmap(NULL, GUARD_SIZE + STACK_SIZE, PROT_READ | PROT_WRITE,
	                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
	if (stack->mapping == MAP_FAILED || mprotect(stack->mapping, GUARD_SIZE, PROT_NONE) < 0) {
		stack_free(stack);
		return NULL;
	}
	return stack;
}

static void stack_give_back(struct stack *stack)
{
	if (spare_count < SPARE_STACKS)
		spares[spare_count++] = stack;
	else
		stack_free(stack);
}

/* The first function on a task's stack. Returning from it continues at loop_context. */
static void enter_task(void)
{
	announce_arrival(NULL, &loop_stack, &loop_stack_size);
	current->work(current->owner);
	work_returned = true;
	announce_departure(NULL, loop_stack, loop_stack_size);
}

static void prepare_context(struct stack *stack)
{
	getcontext(&stack->context);
	stack->context.uc_stack.ss_sp = stack->mapping + GUARD_SIZE;
	stack->context.uc_stack.ss_size = STACK_SIZE;
	stack->context.uc_link = &loop_context;
	makecontext(&stack->context, enter_task, 0);
}

/* This does what swapcontext() does, of which AddressSanitizer would warn on standard error. */
static void switch_stacks(ucontext_t *from, const ucontext_t *to)
{
	volatile bool has_left = false;

	getcontext(from);
	if (has_left)
		return;
	has_left = true;
	setcontext(to);
}

static void switch_to(struct task *task)
{
	void *saved = NULL;

	current = task;
	work_returned = false;
	ERR_clear_error();
	announce_departure(&saved, task->stack->mapping + GUARD_SIZE, STACK_SIZE);
	switch_stacks(&loop_context, &task->stack->context);
	announce_arrival(saved, NULL, NULL);
	current = NULL;

	if (work_returned) {
		stack_give_back(TAKE(task->stack));
		unfinished_count--;
	}
}

bool task_run(struct task *task, struct error *error)
{
	if (task->waiting)
		return true;
	if (!task->stack) {
		task->stack = stack_take();
		if (!task->stack)
			return fail(error, TLSSEP_STATUS_LIMIT,
			            "the worker is out of memory or address space for a handshake");
		prepare_context(task->stack);
		unfinished_count++;
	}
	switch_to(task);
	return true;
}

void task_cancel(struct task *task)
{
	task->cancelled = true;
	task->waiting = false;
	if (task->stack)
		switch_to(task);
}

struct task *task_current(void)
{
	return current;
}

bool task_wait(int64_t deadline, struct error *error)
{
	struct task *task = current;
	void *saved = NULL;

	if (!task->cancelled) {
		task->waiting = true;
		task->deadline = deadline;
		announce_departure(&saved, loop_stack, loop_stack_size);
		switch_stacks(&task->stack->context, &loop_context);
		announce_arrival(saved, &loop_stack, &loop_stack_size);
	}
	if (task->cancelled)
		return fail(error, TLSSEP_STATUS_CLOSED, "the handshake was cancelled");
	return true;
}

void task_wake(struct task *task)
{
	if (!task->waiting)
		return;
	task->waiting = false;
	task->woken(task->owner);
}

bool tasks_unfinished(void)
{
	return unfinished_count > 0;
}
