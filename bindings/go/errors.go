package tlssep

// #include <tlssep.h>
import "C"

import "runtime"

// A Status is a kind of failure, for use with [errors.Is]. tlssep.h describes each.
type Status int

const (
	ErrTimeout   Status = C.TLSSEP_STATUS_TIMEOUT
	ErrTruncated Status = C.TLSSEP_STATUS_TRUNCATED
	ErrClosed    Status = C.TLSSEP_STATUS_CLOSED
	ErrUntrusted Status = C.TLSSEP_STATUS_UNTRUSTED
	ErrRefused   Status = C.TLSSEP_STATUS_REFUSED
	ErrProtocol  Status = C.TLSSEP_STATUS_PROTOCOL
	ErrName      Status = C.TLSSEP_STATUS_NAME
	ErrConfig    Status = C.TLSSEP_STATUS_CONFIG
	ErrIdentity  Status = C.TLSSEP_STATUS_IDENTITY
	ErrDenied    Status = C.TLSSEP_STATUS_DENIED
	ErrIsolation Status = C.TLSSEP_STATUS_ISOLATION
	ErrLimit     Status = C.TLSSEP_STATUS_LIMIT
	ErrDied      Status = C.TLSSEP_STATUS_DIED
	ErrLost      Status = C.TLSSEP_STATUS_LOST
	ErrVersion   Status = C.TLSSEP_STATUS_VERSION
	ErrInvalid   Status = C.TLSSEP_STATUS_INVALID
	ErrSystem    Status = C.TLSSEP_STATUS_SYSTEM
)

func (s Status) Error() string {
	return C.GoString(C.tlssep_strerror(C.tlssep_status_t(s)))
}

// An Error is a failure of the C library or of the decorator.
type Error struct {
	Status Status
	Detail string // the cause, such as "certificate for a.test expired on 2026-03-01"
}

func (e *Error) Error() string { return "tlssep: " + e.Detail }
func (e *Error) Unwrap() error { return e.Status }
func (e *Error) Timeout() bool { return e.Status == ErrTimeout }

// Temporary tells whether a later connection may succeed. If so, net/http goes on accepting.
func (e *Error) Temporary() bool {
	switch e.Status {
	case ErrTimeout, ErrLimit, ErrDied, ErrLost:
		return true
	}
	return false
}

// check makes a call that leaves the cause of its failure with the calling thread.
func check(call func() C.tlssep_status_t) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	status := call()
	if status == C.TLSSEP_STATUS_OK {
		return nil
	}
	return &Error{Status(status), C.GoString(C.tlssep_detail())}
}
