#include "channel/socket.h"

#include <string.h>

int socket_option(int fd, int option)
{
	int value;
	socklen_t size = sizeof value;

	return getsockopt(fd, SOL_SOCKET, option, &value, &size) == 0 ? value : -1;
}

bool unix_address(const char *path, struct sockaddr_un *ret, struct error *error)
{
	*ret = (struct sockaddr_un){ .sun_family = AF_UNIX };
	if (!*path || strlen(path) >= sizeof ret->sun_path)
		return fail(error, TLSSEP_STATUS_INVALID,
		            "a socket's path has 1 to %zu bytes: \"%s\"", sizeof ret->sun_path - 1,
		            path);
	memcpy(ret->sun_path, path, strlen(path));
	return true;
}
