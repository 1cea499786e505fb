#include "preload/gnutls/transport.h"

#include <gnutls/socket.h>
#include <poll.h>
#include <sys/socket.h>

#define DEFAULT_HANDSHAKE_MS 40000 /* as in GnuTLS */

/* What a transport's callback said through gnutls_transport_set_errno(). */
static _Thread_local int given_errno;

HOOK void gnutls_transport_set_errno(gnutls_session_t real, int number)
{
	(void)real;
	given_errno = number;
}

HOOK void gnutls_transport_set_errno_function(gnutls_session_t real, gnutls_errno_func function)
{
	struct session *session = session_of(real);

	if (session)
		session->get_errno = function;
}

HOOK void gnutls_transport_set_pull_function(gnutls_session_t real, gnutls_pull_func function)
{
	struct session *session = session_of(real);

	if (session)
		session->pull = function;
}

static void set_push(struct session *session, gnutls_push_func plain, gnutls_vec_push_func vector)
{
	if (session) {
		session->push = plain;
		session->vector_push = vector;
	}
}

HOOK void gnutls_transport_set_push_function(gnutls_session_t real, gnutls_push_func function)
{
	set_push(session_of(real), function, NULL);
}

HOOK void gnutls_transport_set_vec_push_function(gnutls_session_t real,
                                                 gnutls_vec_push_func function)
{
	set_push(session_of(real), NULL, function);
}

HOOK void gnutls_transport_set_pull_timeout_function(gnutls_session_t real,
                                                     gnutls_pull_timeout_func function)
{
	struct session *session = session_of(real);

	if (session)
		session->wait = function;
}

/* We need the server's address before the hello, so this connects in the usual way. */
HOOK void gnutls_transport_set_fastopen(gnutls_session_t real, int fd, struct sockaddr *address,
                                        socklen_t size, unsigned int flags)
{
	(void)flags;
	(void)connect(fd, address, size); /* The first write reports a failure. */
	REAL(gnutls_transport_set_int2)(real, fd, fd);
}

HOOK void gnutls_handshake_set_timeout(gnutls_session_t real, unsigned int timeout)
{
	struct session *session = session_of(real);

	if (timeout == GNUTLS_DEFAULT_HANDSHAKE_TIMEOUT)
		timeout = DEFAULT_HANDSHAKE_MS;
	if (session)
		session->handshake_timeout = timeout == GNUTLS_INDEFINITE_TIMEOUT ? 0 : timeout;
}

HOOK void gnutls_record_set_timeout(gnutls_session_t real, unsigned int timeout)
{
	struct session *session = session_of(real);

	if (session)
		session->record_timeout = timeout == GNUTLS_INDEFINITE_TIMEOUT ? 0 : timeout;
}

/* The argument of the program's function, or the socket if it has set no function. */
static void *transport_of(const struct session *session, bool sending)
{
	gnutls_transport_ptr_t in, out;

	REAL(gnutls_transport_get_ptr2)(session->real, &in, &out);
	return sending ? out : in;
}

int transport_socket(const struct session *session)
{
	if (session->push || session->vector_push)
		return -1;
	return (int)(intptr_t)transport_of(session, true);
}

/* Gives the result of one of the program's functions, with its cause of failure in errno. */
static ssize_t with_errno(const struct session *session, void *transport, ssize_t result)
{
	if (result < 0 && given_errno)
		errno = given_errno;
	else if (result < 0 && session->get_errno)
		errno = session->get_errno(transport);
	return result;
}

/* How long a read may wait, in milliseconds, or -1 if the program has set no limit. */
static int time_allowed(const struct session *session)
{
	if (session->flags & GNUTLS_NONBLOCK)
		return -1;
	if (session->tunnel.stage != STAGE_OPEN)
		return ms_until(session->handshake_deadline);
	return session->record_timeout > 0 ? (int)MIN(session->record_timeout, INT_MAX) : -1;
}

/* Like poll(2). If the program has a function to read but none to wait, the read waits. */
static ssize_t wait_for_input(const struct session *session, void *transport, int timeout)
{
	struct pollfd input = { .fd = (int)(intptr_t)transport, .events = POLLIN };

	if (session->wait)
		return with_errno(session, transport, session->wait(transport, (unsigned)timeout));
	return session->pull ? 1 : poll(&input, 1, timeout);
}

static ssize_t pull(void *owner, void *data, size_t size)
{
	const struct session *session = owner;
	void *transport = transport_of(session, false);
	int timeout = time_allowed(session);

	given_errno = 0;
	if (timeout >= 0) {
		ssize_t ready = wait_for_input(session, transport, timeout);

		if (ready == 0)
			errno = ETIME;
		if (ready <= 0)
			return -1;
	}
	if (session->pull)
		return with_errno(session, transport, session->pull(transport, data, size));
	return recv((int)(intptr_t)transport, data, size, 0);
}

static ssize_t push(void *owner, const void *data, size_t size)
{
	const struct session *session = owner;
	void *transport = transport_of(session, true);
	giovec_t vector = { (void *)data, size };

	given_errno = 0;
	if (session->push)
		return with_errno(session, transport, session->push(transport, data, size));
	if (session->vector_push)
		return with_errno(session, transport, session->vector_push(transport, &vector, 1));
	return send((int)(intptr_t)transport, data, size, MSG_NOSIGNAL);
}

const struct transport session_transport = { pull, push };
