#include "stream.h"

#include <string.h>
#include <sys/socket.h>

const uint8_t *stream_at(size_t position)
{
	static uint8_t bytes[STREAM_PERIOD + STREAM_PIECE_MAX];
	static bool filled;

	for (size_t i = 0; !filled && i < sizeof bytes; i++)
		bytes[i] = (uint8_t)(i % STREAM_PERIOD * 2654435761U >> 13);
	filled = true;
	return bytes + position % STREAM_PERIOD;
}

void stream_receive(struct tally *tally, const uint8_t *bytes, size_t size)
{
	require(!tally->received_clean_end);
	require(memcmp(bytes, stream_at(tally->received), size) == 0);
	tally->received += size;
}

void small_socket_pair(int *ret_ours, int *ret_theirs)
{
	int pair[2], size = 16 * 1024;

	require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair) == 0);
	require(setsockopt(pair[0], SOL_SOCKET, SO_SNDBUF, &size, sizeof size) == 0);
	require(setsockopt(pair[1], SOL_SOCKET, SO_SNDBUF, &size, sizeof size) == 0);
	*ret_ours = pair[0];
	*ret_theirs = pair[1];
}
