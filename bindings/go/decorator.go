// Package tlssep gives TLS connections whose keys and verification stay outside the program, in
// the decorator of libtlssep and under the administrator's policy.
//
// [Dial] and [Listen] work like those of package net. [NewTransport] and [ListenAndServe] put net/http
// on them. [Certificate] is for programs that keep crypto/tls and give up only their key.
package tlssep

// #cgo pkg-config: install-the-package-libtlssep-dev.pc
// #include <stdlib.h>
// #include <tlssep.h>
import "C"

import (
	"errors"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"unsafe"
)

// Settings apply to the whole process. The zero value of each field is its default.
type Settings struct {
	Profile string // selects a stanza of the policy; the default is $TLSSEP_PROFILE
	Lanes   uint16 // the number of workers that share the connections; the default is 1
}

// A decorator is a context of the C library that starts when it is first used.
type decorator struct {
	lock    sync.RWMutex // held for reading during each call on the context
	context *C.tlssep_context_t
}

var (
	settings       atomic.Pointer[Settings]
	forConnections decorator
	forKeys        decorator // never ends, since a key needs its context
)

// Init starts the decorator now, with the rights that the process has now. Without it, the first
// connection starts one with the default settings.
func Init(wanted Settings) error {
	forConnections.lock.Lock()
	defer forConnections.lock.Unlock()
	if forConnections.context != nil {
		return &Error{ErrInvalid, "the decorator has already been started"}
	}
	settings.Store(&wanted)
	return forConnections.start()
}

// Terminate waits until all that was written has been sent, cuts the connections that are still
// open, and ends the decorator. A later connection starts another.
func Terminate() error {
	forConnections.lock.Lock()
	defer forConnections.lock.Unlock()
	return forConnections.stop()
}

// start needs the lock.
func (d *decorator) start() error {
	if d.context != nil {
		return nil
	}
	var texts cStrings
	defer texts.free()
	var options C.tlssep_context_options_t
	if wanted := settings.Load(); wanted != nil {
		options.profile = texts.add(wanted.Profile)
		options.lanes = C.uint(wanted.Lanes)
	}
	if texts.err != nil {
		return texts.err
	}
	context := new(C.tlssep_context_t)
	err := check(func() C.tlssep_status_t { return C.tlssep_init_with(context, &options) })
	if err == nil {
		d.context = context
	}
	return err
}

// stop needs the lock.
func (d *decorator) stop() error {
	context := d.context
	if context == nil {
		return nil
	}
	d.context = nil
	return check(func() C.tlssep_status_t { return C.tlssep_terminate(context) })
}

// use makes a call on the context, which it starts if need be.
func (d *decorator) use(call func(*C.tlssep_context_t) C.tlssep_status_t) error {
	d.lock.RLock()
	for d.context == nil {
		d.lock.RUnlock()
		d.lock.Lock()
		err := d.start()
		d.lock.Unlock()
		if err != nil {
			return err
		}
		d.lock.RLock()
	}
	defer d.lock.RUnlock()
	return check(func() C.tlssep_status_t { return call(d.context) })
}

// useForConnections also forgets a decorator that is gone, so that the next call starts another.
func useForConnections(call func(*C.tlssep_context_t) C.tlssep_status_t) error {
	d := &forConnections
	err := d.use(call)
	if errors.Is(err, ErrLost) {
		d.lock.Lock()
		defer d.lock.Unlock()
		if d.context != nil && C.tlssep_mode(d.context, nil) == C.TLSSEP_STATUS_LOST {
			d.stop()
		}
	}
	return err
}

// cStrings holds the strings of one call. Look at err before making that call.
type cStrings struct {
	made []*C.char
	err  error
}

// add gives NULL, which stands for the default, if the text is empty.
func (s *cStrings) add(text string) *C.char {
	if text == "" {
		return nil
	}
	if strings.ContainsRune(text, 0) {
		s.err = &Error{ErrInvalid, strconv.Quote(text) + " has a NUL byte"}
	}
	copied := C.CString(text)
	s.made = append(s.made, copied)
	return copied
}

func (s *cStrings) free() {
	for _, text := range s.made {
		C.free(unsafe.Pointer(text))
	}
}
