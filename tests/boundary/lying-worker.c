/*
 * The decorator, but its workers lie to tlssep status and tlssep disconnect. The name of the
 * policy's file says how. The linker's --wrap makes the change; see meson.build.
 */
#include "decorator/status/messages.h"

#include <string.h>

#define HOSTILE "a b\"\\\n\033]0;x\007\xff\xc2\x9b},{"

void __real_orders_serve(struct message untrusted, int socket);
void __wrap_orders_serve(struct message untrusted, int socket);

static const char *lie = "";

/* glibc passes the program's arguments to a constructor. */
__attribute__((constructor)) static void choose_lie(int argc, char **argv)
{
	if (argc == 3)
		lie = basename(argv[2]);
}

static void put_page(struct message *answer, uint32_t next_slot)
{
	uint8_t buffer[1024];
	struct message room = MESSAGE(buffer, sizeof buffer);
	struct connection_facts facts = { true, HOSTILE, HOSTILE, HOSTILE, HOSTILE, 0, 0, 0 };

	code_connection_facts(ENCODER(&room), &facts);
	put_u32(answer, TLSSEP_STATUS_OK);
	code_connections_page(ENCODER(answer),
	                      &(struct connections_page){ 1, next_slot, message_view(&room) });
}

void __wrap_orders_serve(struct message untrusted, int socket)
{
	static uint32_t pages;
	uint8_t buffer[2048];
	struct message answer = MESSAGE(buffer, sizeof buffer);

	if (strcmp(lie, "lowers") == 0)
		tally_add(COUNT_FULL, UINT64_MAX);
	if (strcmp(lie, "inflates") == 0)
		tally_add(COUNT_FULL, UINT64_MAX / 4);

	if (strcmp(lie, "names") == 0)
		put_page(&answer, NO_SLOT);
	else if (strcmp(lie, "endless") == 0)
		put_page(&answer, ++pages);
	else if (strcmp(lie, "garbage") == 0)
		put_raw(&answer, "\0\0\0\0\xff\xff\xff\xff\xff", 9);
	else if (strcmp(lie, "gone") == 0)
		put_error(&answer, &(struct error){ TLSSEP_STATUS_ABSENT, "the worker has ended" });
	else if (strcmp(lie, "silent") != 0)
		__real_orders_serve(untrusted, socket);
	if (answer.at > 0)
		(void)!message_send(socket, &answer, NULL, 0);
}
