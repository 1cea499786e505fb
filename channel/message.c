#include "channel/message.h"

#include <poll.h>
#include <string.h>
#include <sys/socket.h>

#define PAUSE_MAX_MS 32
#define IN_FLIGHT_MS 10000

union control {
	struct cmsghdr header;
	char space[CMSG_SPACE(MESSAGE_MAX_FDS * sizeof(int))];
};

uint8_t *message_claim(struct message *message, size_t size)
{
	if (message->bad || size > message->size - message->at) {
		message->bad = true;
		return NULL;
	}
	message->at += size;
	return message->data + message->at - size;
}

void put_raw(struct message *message, const void *bytes, size_t size)
{
	uint8_t *place = message_claim(message, size);

	if (place && size > 0)
		memcpy(place, bytes, size);
}

void put_u32(struct message *message, uint32_t value)
{
	put_raw(message, &value, sizeof value);
}

void put_u64(struct message *message, uint64_t value)
{
	put_raw(message, &value, sizeof value);
}

void put_bytes(struct message *message, const void *bytes, size_t size)
{
	put_u32(message, (uint32_t)size);
	put_raw(message, bytes, size);
}

void put_string(struct message *message, const char *string)
{
	put_bytes(message, string, string ? strlen(string) + 1 : 0);
}

void put_strings(struct message *message, const char *const *strings, size_t count)
{
	size_t size = 0;

	for (size_t i = 0; i < count; i++)
		size += sizeof(uint32_t) + strlen(strings[i]) + 1;
	put_u32(message, (uint32_t)size);
	for (size_t i = 0; i < count; i++)
		put_string(message, strings[i]);
}

void put_error(struct message *message, const struct error *error)
{
	put_u32(message, error->status);
	if (error->status != TLSSEP_STATUS_OK)
		put_string(message, error->text);
}

void get_raw(struct message *message, void *ret, size_t size)
{
	const uint8_t *place = message_claim(message, size);

	if (place)
		memcpy(ret, place, size);
	else
		memset(ret, 0, size);
}

uint32_t get_u32(struct message *message)
{
	uint32_t value;

	get_raw(message, &value, sizeof value);
	return value;
}

uint64_t get_u64(struct message *message)
{
	uint64_t value;

	get_raw(message, &value, sizeof value);
	return value;
}

struct message get_bytes(struct message *message)
{
	size_t size = get_u32(message);
	uint8_t *place = message_claim(message, size);

	return (struct message){ .data = place, .size = place ? size : 0, .bad = !place };
}

const char *get_string(struct message *message)
{
	struct message bytes = get_bytes(message);

	if (bytes.size == 0)
		return NULL;
	if (memchr(bytes.data, '\0', bytes.size) != bytes.data + bytes.size - 1) {
		message->bad = true;
		return NULL;
	}
	return (const char *)bytes.data;
}

bool get_success(struct message *reply, struct error *error)
{
	uint32_t status = get_u32(reply);

	if (status == TLSSEP_STATUS_OK && !reply->bad)
		return true;
	const char *text = get_string(reply);
	if (!text || !message_done(reply))
		return fail(error, TLSSEP_STATUS_LOST, "the decorator sent a malformed reply");
	error_import(error, status, text, strlen(text));
	return false;
}

bool message_done(const struct message *message)
{
	return !message->bad && message->at == message->size;
}

static bool send_packet(int socket, const struct message *message, const int *fds, size_t fd_count,
                        int flags)
{
	struct iovec body = { .iov_base = message->data, .iov_len = message->at };
	struct msghdr packet = { .msg_iov = &body, .msg_iovlen = 1 };
	union control control = { .space = { 0 } };

	if (message->bad || fd_count > MESSAGE_MAX_FDS) {
		errno = EMSGSIZE;
		return false;
	}
	if (fd_count > 0) {
		control.header.cmsg_len = CMSG_LEN(fd_count * sizeof *fds);
		control.header.cmsg_level = SOL_SOCKET;
		control.header.cmsg_type = SCM_RIGHTS;
		memcpy(control.space + CMSG_LEN(0), fds, fd_count * sizeof *fds);
		packet.msg_control = &control;
		packet.msg_controllen = CMSG_SPACE(fd_count * sizeof *fds);
	}
	return TEMP_FAILURE_RETRY(sendmsg(socket, &packet, flags | MSG_NOSIGNAL)) >= 0;
}

/*
 * ETOOMANYREFS means that this user has more descriptors on their way than RLIMIT_NOFILE. It passes
 * as they are received, but no event tells when. A full socket polls writable only once it is
 * nearly empty. So in both cases we try again, at growing intervals.
 */
static bool send_patiently(int socket, const struct message *message, const int *fds,
                           size_t fd_count, int flags, int64_t deadline)
{
	for (int pause = 1; !send_packet(socket, message, fds, fd_count, flags);
	     pause = MIN(2 * pause, PAUSE_MAX_MS)) {
		bool full = errno == EAGAIN && flags & MSG_DONTWAIT;
		struct pollfd room = { .fd = full ? socket : -1, .events = POLLOUT };

		if ((!full && errno != ETOOMANYREFS) || now_ms() >= deadline)
			return false;
		poll(&room, 1, MIN(pause, ms_until(deadline)));
	}
	return true;
}

bool message_send(int socket, const struct message *message, const int *fds, size_t fd_count)
{
	if (fd_count == 0)
		return send_packet(socket, message, NULL, 0, 0);
	return send_patiently(socket, message, fds, fd_count, 0, deadline_in(IN_FLIGHT_MS));
}

bool message_send_by(int socket, const struct message *message, const int *fds, size_t fd_count,
                     int64_t deadline)
{
	return send_patiently(socket, message, fds, fd_count, MSG_DONTWAIT, deadline);
}

void fds_close(struct fds *fds)
{
	while (fds->count > 0)
		close_fd(&fds->fd[--fds->count]);
}

/* Padding lets the kernel install more descriptors than the buffer was sized for. */
static void collect_fds(struct msghdr *packet, struct fds *ret)
{
	*ret = (struct fds){ .dropped = packet->msg_flags & MSG_CTRUNC };
	for (struct cmsghdr *c = CMSG_FIRSTHDR(packet); c; c = CMSG_NXTHDR(packet, c)) {
		if (c->cmsg_level != SOL_SOCKET || c->cmsg_type != SCM_RIGHTS)
			continue;
		for (size_t at = 0; CMSG_LEN(at + sizeof(int)) <= c->cmsg_len; at += sizeof(int)) {
			int fd;

			memcpy(&fd, CMSG_DATA(c) + at, sizeof fd);
			if (ret->count < MESSAGE_MAX_FDS) {
				ret->fd[ret->count++] = fd;
			} else {
				close(fd);
				ret->dropped = true;
			}
		}
	}
}

bool message_receive(int socket, struct message *message, struct fds *ret_fds, int flags)
{
	struct iovec body = { .iov_base = message->data, .iov_len = message->size };
	union control control;
	struct msghdr packet = {
		.msg_iov = &body,
		.msg_iovlen = 1,
		.msg_control = ret_fds ? &control : NULL,
		.msg_controllen = ret_fds ? sizeof control : 0,
	};
	ssize_t size;

	/* A peer that left with packets unread causes one ECONNRESET, ahead of its last words. */
	do
		size = recvmsg(socket, &packet, flags | MSG_CMSG_CLOEXEC);
	while (size < 0 && (errno == EINTR || errno == ECONNRESET));
	if (size < 0)
		return false;
	if (ret_fds)
		collect_fds(&packet, ret_fds);
	if (size == 0) {
		errno = EPIPE;
		return false;
	}
	*message = MESSAGE(message->data, (size_t)size);
	message->bad = packet.msg_flags & MSG_TRUNC;
	return true;
}

bool descriptor_send(int socket, int fd)
{
	struct message nothing = { .data = (uint8_t *)"", .size = 1, .at = 1 };

	return message_send(socket, &nothing, &fd, 1);
}

bool descriptor_receive(int socket, int *ret)
{
	AUTO_FDS fds = { .count = 0 };
	bool received = message_receive(socket, &MESSAGE(&(char){ 0 }, 1), &fds, 0);

	*ret = fds.count == 1 ? take_fd(&fds.fd[0]) : -1;
	return received;
}
