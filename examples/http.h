/* Just enough HTTP/1.1 for the file server. No TLS here. */
#ifndef HTTP_H
#define HTTP_H

#include <stdbool.h>
#include <stdint.h>

struct response {
	char header[256];
	int header_size;
	int file; /* the body, which the caller closes; -1 if there is none */
	uint64_t file_size;
	bool keep_alive;
};

/*
 * Answers from the directory root. untrusted is a request's lines, each with its CRLF, and is
 * overwritten. NULL stands for a request that was too long.
 */
struct response http_answer(int root, char *untrusted);

#endif
