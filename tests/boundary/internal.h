/* The tests' support, in a form that can stand beside the product's own headers. */
#ifndef BOUNDARY_INTERNAL_H
#define BOUNDARY_INTERNAL_H

#include <string.h>

#include "support.h"

#undef COUNT
#undef fail /* cmocka's */
#include "channel/message.h"
#include "channel/protocol.h"
#include "channel/socket.h"

/* A message, ready to send, of the given u32 words. */
#define WORDS(...) \
	((struct message){ .data = (uint8_t *)(uint32_t[]){ __VA_ARGS__ }, \
	                   .size = sizeof((uint32_t[]){ __VA_ARGS__ }), \
	                   .at = sizeof((uint32_t[]){ __VA_ARGS__ }) })

#define assert_has(string, words) \
	assert_string_equal(strstr(string, words) ? (words) : (string), words)

/* Listens where the fixture's decorators log. */
static inline int open_log(void)
{
	int log = must(socket(AF_UNIX, SOCK_DGRAM, 0));
	struct sockaddr_un address;

	assert_true(unix_address(scratch("log").text, &address, &(struct error){ 0 }));
	unlink(address.sun_path);
	must(bind(log, (struct sockaddr *)&address, sizeof address));
	return log;
}

/* The next line has these words. */
static inline void assert_logged(int log, const char *words)
{
	char line[1024] = "";

	assert_true(polls(log, POLLIN, PATIENCE));
	must(recv(log, line, sizeof line - 1, 0));
	assert_has(line, words);
}

#endif
