#include "preload/guard/route.h"

#include "preload/guard/lock.h"

#include <sys/mman.h>
#include <sys/stat.h>

/* Routes are kept by descriptor, in blocks that are mapped on first use and never move. */
#define BLOCK_ROUTES 1024
#define BLOCKS_MAX 16384

static struct route *_Atomic blocks[BLOCKS_MAX];
static _Atomic int limit;

struct route *route_last(int fd)
{
	if (fd < 0 || fd >= limit)
		return NULL;
	struct route *block = blocks[fd / BLOCK_ROUTES];
	if (!block)
		return NULL;
	return &block[fd % BLOCK_ROUTES];
}

int route_limit(void)
{
	return limit;
}

/* This uses no malloc(), because a signal handler may call connect(). */
static struct route *make_room(int fd)
{
	int index = fd / BLOCK_ROUTES;

	if (index >= BLOCKS_MAX)
		return NULL;
	guard_lock();
	if (!blocks[index]) {
		void *block = mmap(NULL, BLOCK_ROUTES * sizeof(struct route),
		                   PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

		if (block != MAP_FAILED)
			blocks[index] = block;
	}
	if (fd >= limit)
		limit = fd + 1;
	guard_unlock();
	return route_last(fd);
}

/* 0 if the descriptor is no socket. */
static ino_t socket_inode(int fd)
{
	struct stat file;

	if (fstat(fd, &file) < 0 || !S_ISSOCK(file.st_mode))
		return 0;
	return file.st_ino;
}

static bool is_current(int fd, const struct route *route)
{
	return route && route->inode != 0 && route->inode == socket_inode(fd);
}

struct route *route_new(int fd)
{
	ino_t inode = socket_inode(fd);

	if (inode == 0)
		return NULL;
	struct route *route = route_last(fd);
	if (!route)
		route = make_room(fd);
	if (route)
		*route = (struct route){ .inode = inode };
	return route;
}

struct route *route_of(int fd)
{
	struct route *route = route_last(fd);
	struct endpoint peer;

	if (is_current(fd, route))
		return route;
	route = route_new(fd);
	if (route && endpoint_of_peer(fd, &peer))
		route->server = peer;
	return route;
}

struct route *route_unsettled(int fd)
{
	struct route *route = route_last(fd);

	if (!route || route->stage == ROUTE_SETTLED)
		return NULL;
	if (is_current(fd, route))
		return route;
	route->stage = ROUTE_SETTLED;
	return NULL;
}

bool route_server(int fd, struct endpoint *ret)
{
	const struct route *route = route_of(fd);

	if (!route || !route->server.host[0])
		return false;
	*ret = route->server;
	return true;
}

void route_bar(int fd, struct route *route)
{
	if (!is_current(fd, route))
		return;
	route->stage = ROUTE_BARRED;
	/* This keeps off the network what no hook sees, such as stdio and copies of the descriptor.
	 */
	if (route->server.host[0])
		shutdown(fd, SHUT_RDWR);
}
