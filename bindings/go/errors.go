package tlssep

// #include <tlssep.h>
import "C"

import (
	"runtime"
	"slices"
)

type status = C.tlssep_status_t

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

func (s Status) Error() string { return C.GoString(C.tlssep_strerror(status(s))) }

// An Error is a failure of the C library or of the decorator.
type Error struct {
	Status Status
	Detail string // the cause, such as "certificate for a.test expired on 2026-03-01"
}

func (e *Error) Error() string { return "tlssep: " + e.Detail }
func (e *Error) Unwrap() error { return e.Status }
func (e *Error) Timeout() bool { return e.Status == ErrTimeout }

// Temporary makes net/http go on accepting where a later connection may succeed.
func (e *Error) Temporary() bool {
	return slices.Contains([]Status{ErrTimeout, ErrLimit, ErrDied, ErrLost}, e.Status)
}

// check makes a call that leaves the cause of its failure with the thread.
func check(call func() status) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if result := call(); result != C.TLSSEP_STATUS_OK {
		return &Error{Status(result), C.GoString(C.tlssep_detail())}
	}
	return nil
}
