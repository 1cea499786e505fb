#include "http.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define INDEX "index.html"

static const char *content_type(const char *path)
{
	static const char *const types[][2] = {
		{ ".html", "text/html" },     { ".txt", "text/plain" },    { ".css", "text/css" },
		{ ".js", "text/javascript" }, { ".svg", "image/svg+xml" }, { ".png", "image/png" },
		{ ".jpg", "image/jpeg" },
	};
	const char *extension = strrchr(path, '.');

	for (size_t i = 0; extension && i < sizeof types / sizeof *types; i++)
		if (strcmp(extension, types[i][0]) == 0)
			return types[i][1];
	return "application/octet-stream";
}

/* Turns "/a%20b/?q" into "./a b/index.html". */
static bool decode_path(const char *target, char path[PATH_MAX])
{
	size_t length = 0;

	if (*target != '/')
		return false;
	path[length++] = '.';
	for (; *target && *target != '?'; target++) {
		char c = *target;
		if (c == '%') {
			if (!isxdigit((unsigned char)target[1]) ||
			    !isxdigit((unsigned char)target[2]))
				return false;
			c = (char)strtol((char[]){ target[1], target[2], '\0' }, NULL, 16);
			target += 2;
		}
		if (c == '\0' || length + sizeof INDEX >= PATH_MAX)
			return false;
		path[length++] = c;
	}
	snprintf(path + length, sizeof INDEX, "%s", path[length - 1] == '/' ? INDEX : "");
	return true;
}

/* The kernel keeps ".." and links from leaving root. Without O_NONBLOCK a FIFO would stall us. */
static int open_beneath(int root, const char *path)
{
	struct open_how how = { .flags = O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC,
		                .resolve = RESOLVE_BENEATH | RESOLVE_NO_MAGICLINKS };

	return (int)syscall(SYS_openat2, root, path, &how, sizeof how);
}

static const char *open_body(int root, const char *path, struct response *response)
{
	struct stat file;
	int fd = open_beneath(root, path);

	if (fd < 0 && (errno == EMFILE || errno == ENFILE || errno == ENOMEM || errno == EAGAIN))
		return "503 Service Unavailable";
	if (fd < 0)
		return errno == ENOSYS ? "500 Needs Linux 5.6" : "404 Not Found";
	if (fstat(fd, &file) < 0 || !S_ISREG(file.st_mode)) {
		close(fd);
		return "404 Not Found";
	}
	response->file = fd;
	response->file_size = (uint64_t)file.st_size;
	return "200 OK";
}

/* We read no request bodies, so a request that may have one is the connection's last. */
static bool allows_another(char *fields)
{
	for (const char *line; (line = strsep(&fields, "\n"));)
		if (strcasestr(line, "Content-Length") == line ||
		    strcasestr(line, "Transfer-Encoding") == line ||
		    (strcasestr(line, "Connection:") == line && strcasestr(line, "close")))
			return false;
	return true;
}

struct response http_answer(int root, char *untrusted)
{
	struct response response = { .file = -1 };
	char path[PATH_MAX];
	const char *status;

	char *line = strsep(&untrusted, "\r");
	const char *method = strsep(&line, " "), *target = strsep(&line, " "), *version = line;
	bool head = method && strcmp(method, "HEAD") == 0;

	if (!method) {
		status = "431 Request Header Fields Too Large";
	} else if (!untrusted || !version || strncmp(version, "HTTP/1.", 7) != 0 ||
	           !decode_path(target, path)) {
		status = "400 Bad Request";
	} else if (!head && strcmp(method, "GET") != 0) {
		status = "501 Not Implemented";
	} else {
		response.keep_alive = strcmp(version, "HTTP/1.1") == 0 && allows_another(untrusted);
		status = open_body(root, path, &response);
	}

	response.header_size =
		snprintf(response.header, sizeof response.header,
	                 "HTTP/1.1 %s\r\nContent-Type: %s\r\nContent-Length: %" PRIu64 "\r\n%s\r\n",
	                 status, response.file < 0 ? "text/plain" : content_type(path),
	                 response.file_size, response.keep_alive ? "" : "Connection: close\r\n");

	if (response.file >= 0 && (response.file_size == 0 || head)) {
		close(response.file);
		response.file = -1;
	}
	return response;
}
