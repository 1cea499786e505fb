/* What the fuzz targets share. seed.py makes their inputs, and the files in $TLSSEP_FUZZ_HOME. */
#ifndef FUZZ_FUZZ_H
#define FUZZ_FUZZ_H

#include "decorator/keeper/keeper.h"
#include "decorator/keeper/state.h"
#include "decorator/pki/pem.h"
#include "decorator/process/process.h"
#include "decorator/rpc/questions.h"

#include <limits.h>

/* Each target defines these two. An input tells whether it got all the way through. */
void fuzz_prepare(void);
bool fuzz_one(struct message input);

#define require(condition) ((condition) ? (void)0 : fuzz_fail(#condition, __FILE__, __LINE__))
noreturn void fuzz_fail(const char *condition, const char *file, int line);

/* A failure must have a status, and a line of printable ASCII. Returns succeeded. */
bool check_outcome(bool succeeded, const struct error *error);

/* Calls it, and returns false if that would have ended the process. Any other end is a finding. */
bool survives(void (*function)(void));

/* Closes what a process that ended would have left open, given what was open at its start. */
uint64_t open_descriptors(void);
void close_descriptors_but(uint64_t kept);

/* Puts one end of a new socket pair on CONTEXT_FD, and returns the other. Neither blocks. */
int new_context_socket(void);

/* The next part of an input: two bytes of size, high first, and that many bytes or the rest. */
struct message next_part(struct message *input);
uint8_t next_byte(struct message *input);
void copy_rest(void *to, size_t capacity, struct message bytes);

/* A copy with a NUL after it and nothing more, so that a sanitizer sees any overrun. */
struct file file_of(struct message bytes);

struct home_path {
	char text[PATH_MAX];
};
struct home_path home_path(const char *name);

/* Loads the home's policy into a keeper in this process, which has no sandbox and no resolver. */
const struct store *keeper_prepare(void);

/* Has the keeper send a notice, as it does before its first answer to a worker. */
void keeper_notify(void);

/* Has the keeper answer what has been sent to the socket that keeper_prepare() put on KEEPER_FD. */
void keeper_answer(void);

/* The end of the socket that the keeper last meant for a resolver, or -1. */
extern int resolver_end;

/* The monotonic clock moves only by this, so that an input does the same every time. */
void pass_time(int seconds);

#endif
