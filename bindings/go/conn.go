package tlssep

// #cgo noescape tlssep_read
// #cgo nocallback tlssep_read
// #cgo noescape tlssep_write
// #cgo nocallback tlssep_write
// #include <tlssep.h>
import "C"

import (
	"context"
	"errors"
	"io"
	"math"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"
)

// A Conn is a [net.Conn] on which no byte moves before the peer is verified. It must be closed.
type Conn struct {
	// lock is held for reading during each call on desc, and no such call waits for the peer.
	lock sync.RWMutex
	desc *C.tlssep_desc_t // nil once closed

	handshaking sync.Mutex
	overdue     *time.Timer // see handshakePatience
	established atomic.Bool
	midWrite    atomic.Bool // the last Write has handed over only a part

	reading, writing side
	local, remote    net.Addr
}

// A side is the reading or the writing half of a connection.
type side struct {
	turn     sync.Mutex // held for a whole Read or Write, so only one goroutine waits
	woken    chan struct{}
	deadline atomic.Pointer[time.Time] // nil if there is none
}

// errAgain is TLSSEP_STATUS_AGAIN, which no caller of the package sees.
var errAgain = errors.New("the call would block")

// A stuck worker wakes nobody. After this long, the library itself reports a handshake's time-out.
const handshakePatience = 32 * time.Second

func (c *Conn) wakeBoth() {
	c.reading.wake()
	c.writing.wake()
}

func newConn(local, remote net.Addr) *Conn {
	conn := &Conn{local: local, remote: remote}
	conn.reading.woken = make(chan struct{}, 1)
	conn.writing.woken = make(chan struct{}, 1)
	return conn
}

// wake makes the goroutine that waits on the side, or the next one to do so, look again.
func (s *side) wake() {
	select {
	case s.woken <- struct{}{}:
	default:
	}
}

func (s *side) sleep() {
	deadline := s.deadline.Load()
	if deadline == nil {
		<-s.woken
		return
	}
	timer := time.NewTimer(time.Until(*deadline))
	defer timer.Stop()
	select {
	case <-s.woken:
	case <-timer.C:
	}
}

func (s *side) setDeadline(deadline time.Time) {
	if deadline.IsZero() {
		s.deadline.Store(nil)
		return
	}
	s.deadline.Store(&deadline)
	s.wake()
}

// result turns the status of a call on TLSSEP_READ's or TLSSEP_WRITE's side into an error.
func (c *Conn) result(status C.tlssep_status_t, which C.uint) error {
	switch status {
	case C.TLSSEP_STATUS_OK:
		return nil
	case C.TLSSEP_STATUS_AGAIN:
		return errAgain
	}
	return &Error{Status(status), C.GoString(C.tlssep_detail_of(c.desc, which))}
}

// establish collects the result of the handshake, which only one thread may do at a time.
func (c *Conn) establish() error {
	if c.established.Load() {
		return nil
	}
	c.handshaking.Lock()
	defer c.handshaking.Unlock()
	if c.established.Load() {
		return nil
	}
	err := c.result(C.tlssep_handshake(c.desc), C.TLSSEP_READ)
	if err == nil {
		c.established.Store(true)
		c.overdue.Stop()
		c.wakeBoth() // The set need not report a result that has been collected.
	}
	return err
}

func (c *Conn) attempt(s *side, call func() error) error {
	c.lock.RLock()
	defer c.lock.RUnlock()
	if c.desc == nil {
		return net.ErrClosed
	}
	if deadline := s.deadline.Load(); deadline != nil && time.Until(*deadline) <= 0 {
		return os.ErrDeadlineExceeded
	}
	if err := c.establish(); err != nil {
		return err
	}
	return call()
}

// await repeats a call until it no longer gives errAgain. The caller has the side's turn.
func (c *Conn) await(s *side, call func() error) error {
	for {
		if err := c.attempt(s, call); err != errAgain {
			return err
		}
		s.sleep()
	}
}

func (c *Conn) describe(op string, err error) error {
	if err == nil {
		return nil
	}
	return &net.OpError{Op: op, Net: c.local.Network(), Source: c.local, Addr: c.remote, Err: err}
}

// HandshakeContext waits until the peer is verified, as Read and Write do by themselves. If the
// context ends first, it closes the connection. The write deadline applies too.
func (c *Conn) HandshakeContext(ctx context.Context) error {
	if c.established.Load() {
		return nil
	}
	stop := context.AfterFunc(ctx, func() { c.Close() })
	c.writing.turn.Lock()
	defer c.writing.turn.Unlock()
	err := c.await(&c.writing, func() error { return nil })
	if !stop() {
		err = ctx.Err()
	}
	return c.describe("handshake", err)
}

// Read gives [io.EOF] only at a clean end. A cut stream gives [ErrTruncated].
func (c *Conn) Read(buffer []byte) (int, error) {
	if len(buffer) == 0 {
		return 0, nil
	}
	c.reading.turn.Lock()
	defer c.reading.turn.Unlock()
	var count C.int
	err := c.await(&c.reading, func() error {
		size := C.int(min(len(buffer), math.MaxInt32))
		status := C.tlssep_read(c.desc, unsafe.Pointer(&buffer[0]), size, &count)
		return c.result(status, C.TLSSEP_READ)
	})
	if err == nil && count == 0 {
		return 0, io.EOF
	}
	return int(count), c.describe("read", err)
}

// Write hands the bytes to the decorator, which sends them even if the program exits at once.
// The connection stays usable after a deadline has passed.
func (c *Conn) Write(data []byte) (int, error) {
	c.writing.turn.Lock()
	defer c.writing.turn.Unlock()
	done := 0
	err := c.await(&c.writing, func() error {
		for done < len(data) {
			var count C.int
			size := C.int(min(len(data)-done, math.MaxInt32))
			status := C.tlssep_write(c.desc, unsafe.Pointer(&data[done]), size, &count)
			done += int(count)
			if count > 0 {
				c.midWrite.Store(done < len(data))
			}
			if status != C.TLSSEP_STATUS_OK {
				return c.result(status, C.TLSSEP_WRITE)
			}
		}
		return nil
	})
	return done, c.describe("write", err)
}

// CloseWrite ends our half of the stream cleanly. Reading goes on.
func (c *Conn) CloseWrite() error {
	c.writing.turn.Lock()
	defer c.writing.turn.Unlock()
	err := c.await(&c.writing, func() error {
		return c.result(C.tlssep_shutdown(c.desc), C.TLSSEP_WRITE)
	})
	return c.describe("close", err)
}

// Close ends the connection cleanly, and the decorator sends what is left. But during a Write, or
// after one that stopped halfway, it cuts the stream, so that the peer cannot take a part for the
// whole.
func (c *Conn) Close() error {
	c.lock.Lock()
	defer c.lock.Unlock()
	if c.desc == nil {
		return c.describe("close", net.ErrClosed)
	}
	if c.midWrite.Load() {
		C.tlssep_cancel(c.desc)
	}
	err := leave(c.desc)
	c.desc = nil
	c.overdue.Stop()
	c.wakeBoth()
	return c.describe("close", err)
}

func (c *Conn) LocalAddr() net.Addr  { return c.local }
func (c *Conn) RemoteAddr() net.Addr { return c.remote }

func (c *Conn) SetDeadline(deadline time.Time) error {
	c.reading.setDeadline(deadline)
	c.writing.setDeadline(deadline)
	return nil
}

func (c *Conn) SetReadDeadline(deadline time.Time) error {
	c.reading.setDeadline(deadline)
	return nil
}

func (c *Conn) SetWriteDeadline(deadline time.Time) error {
	c.writing.setDeadline(deadline)
	return nil
}
