/*
 * SPDX-License-Identifier: ISC
 *
 * wget's TLS back end on libtlssep. wget goes on using its socket as a name for the connection and
 * for getpeername(), so the library gets a duplicate.
 */
#include "wget.h"

#include "connect.h"
#include "port.h"
#include "ssl.h"
#include "utils.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct transport {
	tlssep_desc_t desc;
	bool verified; /* if not, desc is closed */
	char *error;
};

static tlssep_context_t context;
static tlssep_options_t options;
static int origin_port;

/* wget's time-outs are in seconds, and 0 is none. */
static int milliseconds(double seconds)
{
	return seconds <= 0 || seconds >= INT_MAX / 1000 ? -1 : (int)(seconds * 1000) + 1;
}

static bool log_failure(void)
{
	logprintf(LOG_NOTQUIET, "libtlssep: %s\n", tlssep_detail());
	return false;
}

/* A status as wget's transports give it: result, or -1 with errno. */
static int outcome(struct transport *transport, tlssep_status_t status, int result)
{
	if (status == TLSSEP_STATUS_OK)
		return result;
	free(transport->error);
	transport->error = status == TLSSEP_STATUS_TIMEOUT ? NULL : xstrdup(tlssep_detail());
	errno = status == TLSSEP_STATUS_TIMEOUT ? ETIMEDOUT : EIO;
	return -1;
}

static int receive(__typeof__(tlssep_read) *call, struct transport *transport, char *buf, int size,
                   double timeout)
{
	int limit = milliseconds(timeout < 0 ? opt.read_timeout : timeout), got = 0;
	tlssep_status_t status = tlssep_settimeout(&transport->desc, TLSSEP_READ, limit)
	                                 ?: call(&transport->desc, buf, size, &got);

	return outcome(transport, status, got);
}

static int transport_read(int fd, char *buf, int size, void *transport, double timeout)
{
	return receive(tlssep_read, transport, buf, size, timeout);
}

static int transport_peek(int fd, char *buf, int size, void *transport, double timeout)
{
	return receive(tlssep_peek, transport, buf, size, timeout);
}

static int transport_write(int fd, char *buf, int size, void *argument)
{
	struct transport *transport = argument;

	return outcome(transport, tlssep_write(&transport->desc, buf, size, NULL), size);
}

static int transport_poll(int fd, double timeout, int wait_for, void *argument)
{
	struct transport *transport = argument;
	unsigned int events = (wait_for & WAIT_FOR_READ ? TLSSEP_READ : 0U) |
	                      (wait_for & WAIT_FOR_WRITE ? TLSSEP_WRITE : 0U);
	tlssep_status_t status = tlssep_wait(&transport->desc, events, milliseconds(timeout), NULL);

	return status == TLSSEP_STATUS_TIMEOUT ? 0 : outcome(transport, status, 1);
}

static const char *transport_error(int fd, void *argument)
{
	return ((struct transport *)argument)->error;
}

static void transport_close(int fd, void *argument)
{
	struct transport *transport = argument;

	tlssep_close(&transport->desc);
	free(transport->error);
	free(transport);
	close(fd);
}

static struct transport_implementation implementation = {
	.reader = transport_read,
	.writer = transport_write,
	.poller = transport_poll,
	.peeker = transport_peek,
	.errstr = transport_error,
	.closer = transport_close,
};

/* wget calls this before each request. */
bool ssl_init(void)
{
	static bool tried, translated;

	if (!tried) {
		tried = true;
		translated = translate_options(&options);
		options.handshake_timeout = (unsigned int)milliseconds(opt.read_timeout);
	}
	if (!translated)
		return false;
	if (tlssep_mode(&context, NULL) == TLSSEP_STATUS_OK)
		return true;
	tlssep_terminate(&context);
	return tlssep_init(&context) == TLSSEP_STATUS_OK || log_failure();
}

void ssl_cleanup(void)
{
	tlssep_terminate(&context);
}

void ssl_set_origin_port(int port)
{
	origin_port = port;
}

static tlssep_status_t handshake(int fd, const char *host, tlssep_desc_t *desc)
{
	char *name = aprintf(strchr(host, ':') ? "[%s]:%d" : "%s:%d", host, origin_port);
	tlssep_options_t named = options;

	named.expected_name = name;
	tlssep_status_t status =
		tlssep_start(&context, fcntl(fd, F_DUPFD_CLOEXEC, 0), &named, desc);
	free(name);
	return status ?: tlssep_handshake(desc)
	              ?: tlssep_settimeout(desc, TLSSEP_WRITE, milliseconds(opt.read_timeout))
	              ?: tlssep_settimeout(desc, TLSSEP_CLOSE, 0);
}

/* The decorator resumes sessions by name, so FTPS has no use for control_fd. */
bool ssl_connect_wget(int fd, const char *host, int *control_fd)
{
	struct transport *transport = xcalloc(1, sizeof *transport);
	tlssep_status_t status = handshake(fd, host, &transport->desc);

	transport->verified = status == TLSSEP_STATUS_OK;
	if (!transport->verified) {
		log_failure();
		tlssep_close(&transport->desc);
	}
	/* wget takes its exit status for a bad certificate or pin from ssl_check_certificate(). */
	if (transport->verified || status == TLSSEP_STATUS_UNTRUSTED ||
	    status == TLSSEP_STATUS_DENIED || status == TLSSEP_STATUS_INVALID) {
		fd_register_transport(fd, &implementation, transport);
		return true;
	}
	free(transport);
	return false;
}

bool ssl_check_certificate(int fd, const char *host)
{
	const struct transport *transport = fd_transport_context(fd);

	return transport->verified;
}

bool ssl_is_idle(int fd)
{
	struct transport *transport = fd_transport_context(fd);

	return tlssep_poll(&transport->desc, 0) == TLSSEP_STATUS_TIMEOUT;
}
