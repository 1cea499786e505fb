package tlssep

// #include <stdlib.h>
// #include <tlssep.h>
import "C"

import (
	"os"
	"runtime"
	"sync"
	"syscall"
	"unsafe"
)

// All connections are in one set of the C library. One goroutine waits for that set in Go's
// poller and wakes the others, so a connection takes no thread and no descriptor.
var poller struct {
	lock    sync.Mutex // held to wait on the set, and to start or close a connection
	set     *C.tlssep_set_t
	members map[unsafe.Pointer]*Conn // by their set_data
}

// duplicate gives a descriptor that the caller owns.
func duplicate(fd uintptr) (int, error) {
	const aboveStderr = 3
	copied, _, errno := syscall.Syscall(syscall.SYS_FCNTL, fd, syscall.F_DUPFD_CLOEXEC, aboveStderr)
	if errno != 0 {
		return -1, os.NewSyscallError("fcntl", errno)
	}
	return int(copied), nil
}

// startPoller opens the set, the first time that it is called.
func startPoller() error {
	poller.lock.Lock()
	defer poller.lock.Unlock()
	if poller.set != nil {
		return nil
	}
	set := (*C.tlssep_set_t)(C.malloc(C.sizeof_tlssep_set_t))
	err := check(func() C.tlssep_status_t { return C.tlssep_set_open(set) })
	var waitable syscall.RawConn
	if err == nil {
		waitable, err = addToGoPoller(uintptr(set.fd))
	}
	if err != nil {
		C.tlssep_set_close(set)
		C.free(unsafe.Pointer(set))
		return err
	}
	poller.set = set
	poller.members = make(map[unsafe.Pointer]*Conn)
	go poll(waitable)
	return nil
}

func addToGoPoller(fd uintptr) (syscall.RawConn, error) {
	// os.NewFile takes only non-blocking descriptors into the poller.
	if err := syscall.SetNonblock(int(fd), true); err != nil {
		return nil, err
	}
	copied, err := duplicate(fd)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(copied), "tlssep set").SyscallConn()
}

// poll runs for the life of the process.
func poll(waitable syscall.RawConn) {
	events := make([]C.tlssep_event_t, 256)
	err := waitable.Read(func(uintptr) bool {
		for wakeReady(events) > 0 {
			// More events gather while those goroutines run, which saves a sleep.
			runtime.Gosched()
		}
		return false // Read waits until the set is readable, and calls us again.
	})
	panic("tlssep: cannot wait for the decorator: " + err.Error())
}

func wakeReady(events []C.tlssep_event_t) int {
	poller.lock.Lock()
	defer poller.lock.Unlock()
	var count C.int
	C.tlssep_set_wait(poller.set, &events[0], C.int(len(events)), 0, &count)
	for _, event := range events[:count] {
		conn := poller.members[event.data]
		if event.events&C.TLSSEP_READ != 0 {
			conn.reading.wake()
		}
		if event.events&C.TLSSEP_WRITE != 0 {
			conn.writing.wake()
		}
	}
	clear(events[:count])
	return int(count)
}

// join begins the handshake on a socket, which it owns from the call on.
func join(conn *Conn, socket int, options *C.tlssep_options_t) error {
	desc := (*C.tlssep_desc_t)(C.malloc(C.sizeof_tlssep_desc_t))
	handedOver := false
	err := useForConnections(func(context *C.tlssep_context_t) C.tlssep_status_t {
		poller.lock.Lock()
		defer poller.lock.Unlock()
		options.set = poller.set
		options.set_data = unsafe.Pointer(desc)
		handedOver = true
		status := C.tlssep_start(context, C.int(socket), options, desc)
		if status == C.TLSSEP_STATUS_OK {
			conn.desc = desc
			poller.members[options.set_data] = conn
		}
		return status
	})
	if !handedOver {
		syscall.Close(socket)
	}
	if err != nil {
		C.free(unsafe.Pointer(desc))
	}
	return err
}

// leave closes a connection and frees desc. It does not wait for the peer.
func leave(desc *C.tlssep_desc_t) error {
	poller.lock.Lock()
	defer poller.lock.Unlock()
	defer C.free(unsafe.Pointer(desc))
	delete(poller.members, unsafe.Pointer(desc))
	return check(func() C.tlssep_status_t { return C.tlssep_close(desc) })
}
