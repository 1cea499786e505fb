// Package tlssep gives TLS connections whose keys and verification stay outside the program, in
// libtlssep's decorator and under the administrator's policy.
//
// [Dial] and [Listen] work like those of package net. [NewTransport] and [ListenAndServe] put
// net/http on them. [Certificate] is for programs that keep crypto/tls.
package tlssep

// #cgo pkg-config: install-the-package-libtlssep-dev.pc
// #include <tlssep.h>
import "C"

import (
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"unsafe"
)

// Settings apply to the whole process.
type Settings struct {
	Profile string // selects a stanza of the policy; default: $TLSSEP_PROFILE
	Lanes   uint16 // workers that share the connections; default: 1
}

// A decorator is a context of the C library that starts when it is first used.
type decorator struct {
	sync.Mutex
	context *C.tlssep_context_t
}

var (
	settings       atomic.Pointer[Settings]
	forConnections decorator
	forKeys        decorator // never ends, since a key needs its context
)

// Init starts the decorator now, with the process's present rights. Otherwise the first
// connection starts one.
func Init(wanted Settings) error {
	forConnections.Lock()
	defer forConnections.Unlock()
	if forConnections.context != nil {
		return &Error{ErrInvalid, "the decorator has already been started"}
	}
	settings.Store(&wanted)
	return forConnections.start()
}

// Terminate waits until all that was written has been sent, cuts the open connections, and ends
// the decorator.
func Terminate() {
	forConnections.Lock()
	defer forConnections.Unlock()
	forConnections.stop()
}

func (d *decorator) start() error {
	var texts cStrings
	defer texts.Unpin()
	var options C.tlssep_context_options_t
	if wanted := settings.Load(); wanted != nil {
		options.profile = texts.add(wanted.Profile)
		options.lanes = C.uint(wanted.Lanes)
	}
	context := new(C.tlssep_context_t)
	err := texts.check(func() status { return C.tlssep_init_with(context, &options) })
	if err == nil {
		d.context = context
	}
	return err
}

func (d *decorator) stop() {
	C.tlssep_terminate(d.context)
	d.context = nil
}

// use makes a call on the context, with strings from texts.
func (d *decorator) use(texts *cStrings, call func(*C.tlssep_context_t) status) error {
	d.Lock()
	defer d.Unlock()
	// The library itself replaces a decorator that only signs.
	if d == &forConnections && C.tlssep_mode(d.context, nil) != C.TLSSEP_STATUS_OK {
		d.stop()
	}
	if d.context == nil {
		if err := d.start(); err != nil {
			return err
		}
	}
	return texts.check(func() status { return call(d.context) })
}

// cStrings pins the strings of one call.
type cStrings struct {
	runtime.Pinner
	err error
}

// add gives NULL, the default, for an empty text.
func (s *cStrings) add(text string) *C.char {
	bytes, err := syscall.BytePtrFromString(text)
	if err != nil {
		s.err = &Error{ErrInvalid, strconv.Quote(text) + " has a NUL byte"}
	}
	if err != nil || text == "" {
		return nil
	}
	s.Pin(bytes)
	return (*C.char)(unsafe.Pointer(bytes))
}

// check makes the call, unless a string was unfit.
func (s *cStrings) check(call func() status) error {
	if s.err != nil {
		return s.err
	}
	return check(call)
}
