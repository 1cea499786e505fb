#include "cli/proxy/probe.h"

#include <errno.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/socket.h>

enum input peek_at(int client)
{
	ssize_t size = recv(client, &(char){ 0 }, 1, MSG_PEEK | MSG_DONTWAIT);

	if (size > 0)
		return INPUT_WAITING;
	if (size == 0)
		return INPUT_ENDED;
	return errno == EAGAIN ? INPUT_NOT_YET : INPUT_RESET;
}

bool never_spoke(int client)
{
	struct tcp_info info = { .tcpi_data_segs_in = 1 }; /* if the kernel does not count them */

	getsockopt(client, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){ sizeof info });
	return info.tcpi_data_segs_in == 0;
}
