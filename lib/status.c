/* Statuses and the detail of the last failure. */
#include "lib/internal.h"

_Thread_local struct error last_error;

static const char *const descriptions[] = {
	[TLSSEP_STATUS_OK] = "success",
	[TLSSEP_STATUS_AGAIN] = "the call would block",
	[TLSSEP_STATUS_TIMEOUT] = "timed out",
	[TLSSEP_STATUS_TRUNCATED] = "the stream was cut short",
	[TLSSEP_STATUS_CLOSED] = "the connection is closed for writing",
	[TLSSEP_STATUS_UNTRUSTED] = "the peer is not trusted",
	[TLSSEP_STATUS_REFUSED] = "the peer refused the connection",
	[TLSSEP_STATUS_PROTOCOL] = "TLS protocol failure",
	[TLSSEP_STATUS_NETWORK] = "cannot reach the host",
	[TLSSEP_STATUS_NAME] = "not a host name or address",
	[TLSSEP_STATUS_CONFIG] = "fault in the configuration",
	[TLSSEP_STATUS_IDENTITY] = "no usable certificate and key",
	[TLSSEP_STATUS_DENIED] = "denied by the policy",
	[TLSSEP_STATUS_ISOLATION] = "the decorator is not isolated from its caller",
	[TLSSEP_STATUS_FILE] = "cannot send the file",
	[TLSSEP_STATUS_LIMIT] = "a limit was reached",
	[TLSSEP_STATUS_DIED] = "the connection's worker died",
	[TLSSEP_STATUS_LOST] = "the decorator is not running",
	[TLSSEP_STATUS_VERSION] = "the library and the decorator differ in version",
	[TLSSEP_STATUS_FORKED] = "the connection belongs to another process",
	[TLSSEP_STATUS_ABSENT] = "no such fact",
	[TLSSEP_STATUS_INVALID] = "invalid argument or call",
	[TLSSEP_STATUS_SYSTEM] = "a system call failed",
	[TLSSEP_STATUS_CANCELLED] = "cancelled",
};

const char *tlssep_strerror(tlssep_status_t error)
{
	return (size_t)error < COUNT(descriptions) ? descriptions[error] : "unknown status";
}

const char *tlssep_detail(void)
{
	return last_error.text[0] ? last_error.text : "no failure";
}

tlssep_status_t report_errno(const char *what)
{
	error_set_errno(&last_error, what);
	return last_error.status;
}

tlssep_status_t keep_detail(tlssep_desc_t *desc, enum side side, tlssep_status_t status)
{
	if (status == TLSSEP_STATUS_OK || status == TLSSEP_STATUS_AGAIN || !desc || !desc->opaque)
		return status;
	struct connection *connection = desc->opaque;

	if (!connection->details[side])
		connection->details[side] = malloc(sizeof last_error);
	if (connection->details[side])
		*connection->details[side] = last_error;
	connection->failures[side] = status;
	return status;
}

const char *tlssep_detail_of(tlssep_desc_t *desc, unsigned int side)
{
	const struct connection *connection = desc ? desc->opaque : NULL;
	enum side which = side == TLSSEP_WRITE ? SIDE_WRITE : SIDE_READ;

	if (!connection)
		return "the connection is not open";
	if (connection->details[which])
		return connection->details[which]->text;
	/* There was no memory for the text. */
	if (connection->failures[which] != TLSSEP_STATUS_OK)
		return tlssep_strerror(connection->failures[which]);
	return "no failure";
}
